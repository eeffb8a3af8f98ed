// A send or receive in a graph. It is matched once, while it is captured, and keeps its slot for as
// long as the graph lasts.
#include <algorithm>

#include "client/channels/channel_end.h"
#include "client/sync/replay.h"

namespace peermap::internal {
namespace {

// The second's part. A copy that needs no scratch memory is one piece.
void EnqueueCopy(Replay& replay, StreamBatch& batch, const Route& route, bool sends, size_t size,
                 size_t offered) {
  const Pieces pieces = route.scratch_region ? Pieces::Of(offered) : Pieces{size};
  for (size_t done = 0; done < size; done += pieces.bytes) {
    const Block own = route.buffer + done;
    const Block far = route.far + done;
    route.Move(replay.mover(), batch, sends ? far : own, sends ? own : far,
               std::min(pieces.bytes, size - done));
  }
}

}  // namespace

Result<std::shared_ptr<Posted>> CaptureTransfer(StreamBatch& batch, const Mooring& mooring,
                                                Matched matched, bool blocks) {
  Slot& slot = *matched.slot;
  const bool first = !matched.taken;
  const Link link = mooring.end->LinkOf(slot);
  const std::shared_ptr<void> use(nullptr, [&slot, first, end = mooring.end](void* /*none*/) {
    slot.users &= ~(first ? Slot::kFirst : Slot::kSecond);
  });
  const Result<std::shared_ptr<Replay>> begun =
      Replay::Begin(batch, {.loss = [&slot, end = mooring.end] { return end->LossOf(slot); },
                            .on_failure = mooring.end->on_graph_failure()});
  if (!begun.ok()) {
    *link.state |= Link::kFailed | (first ? Link::kOffererLeft : Link::kWorkerLeft);
    return begun.status();
  }
  Replay& replay = **begun;
  const auto route = std::make_shared<Route>(std::move(matched.route));
  replay.Keep(route);
  replay.Keep(use);
  const bool sends = matched.posting.sends != 0;
  const size_t size = matched.posting.size;
  if (first && !route->ring) {
    replay.Offer(batch, {&link, 1}, !blocks);
    if (blocks) replay.AwaitWork(batch);
    PEERMAP_TRY(replay.End(batch));
    return *begun;
  }

  if (!blocks) replay.Fork(batch);
  if (first) {
    // As for any staged receive, the bytes beyond the message must come back unchanged.
    replay.mover().Copy(batch, route->far, route->buffer, size);
    replay.Offer(batch, {&link, 1}, false);
    replay.AwaitWork(batch);
    if (!sends) replay.mover().Copy(batch, route->buffer, route->far, size);
  } else {
    const size_t offered = matched.taken->size;
    replay.AwaitOffers(batch, {&link, 1});
    EnqueueCopy(replay, batch, *route, sends, std::min(size, offered), offered);
    replay.EndWork(batch);
  }
  PEERMAP_TRY(replay.End(batch));
  return *begun;
}

}  // namespace peermap::internal
