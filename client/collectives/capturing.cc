// A collective in a graph. It is posted like any other while it is captured, which settles the
// buffers and the workers. Each rank then has a link to each share's worker, and needs no round.
#include "client/collectives/poster.h"

namespace peermap::internal {

Result<Poster::Capture> Poster::BeginCapture(StreamBatch& batch) {
  constexpr uint64_t kBothLeft = Link::kOffererLeft | Link::kWorkerLeft;
  Capture capture;
  size_t found = 0;
  for (size_t tried = 0; found < setting_.shares && tried < board_.links_each(); ++tried) {
    const size_t index = next_link_++ % board_.links_each();
    Cell& state = *board_.LinkOf(rank_, index, 0).state;
    if (index == used_links_) {
      state = kBothLeft;
      ++used_links_;
    }
    if ((state & kBothLeft) == kBothLeft) capture.links.at(found++) = index;
  }
  if (found < setting_.shares) {
    return Fail(Code::kExhausted, "the group's graphs may hold at most ",
                board_.links_each() / setting_.shares, " collectives; destroy some graphs");
  }
  Replay::Terms terms{
      .loss = [member = member_, number = posted_ + 1] { return member->LossAt(number); },
      .on_failure = [member = member_] { member->NoteLoss(); },
      .lives =
          [member = member_](int rank) {
            return rank < member->board().ranks() && !member->board().seats()[rank].Dead();
          }};
  PEERMAP_LET(capture.replay, Replay::Begin(batch, std::move(terms)));
  for (size_t share = 0; share < found; ++share)
    board_.LinkOf(rank_, capture.links.at(share), 0).Reset();
  return capture;
}

Link Poster::LinkOf(const Round& round, int rank, size_t share) const {
  return board_.LinkOf(rank, round.entry(rank).links.at(share), to_device_.value_or(0));
}

Status Poster::EndCapture(const Capture& capture, const Round& round, const Signature& signature,
                          Part part, StreamBatch& batch) const {
  std::vector<Link> offered;
  std::vector<Link> worked;
  for (size_t share = 0; share < setting_.shares; ++share) {
    const Link own = LinkOf(round, rank_, share);
    if ((part.shares >> share & 1U) == 0) {
      offered.push_back(own);
      continue;
    }
    *own.state = Link::kOffererLeft | Link::kWorkerLeft;
    for (int rank = 0; rank < board_.ranks(); ++rank) {
      if (rank == rank_) continue;
      worked.push_back(LinkOf(round, rank, share));
      *worked.back().state |= (rank_ + uint64_t{1}) << Link::kWorkerShift;
    }
  }
  const auto kept = std::make_shared<Part>(std::move(part));
  Replay& replay = *capture.replay;
  replay.Keep(kept);
  kept->offering.StageIn(replay.mover(), batch);
  replay.Offer(batch, offered, false);
  if (kept->shares != 0) {
    replay.AwaitOffers(batch, worked);
    kept->work.Enqueue(setting_, signature, kept->shares, replay.mover(), batch);
    replay.EndWork(batch);
  }
  replay.AwaitWork(batch);
  kept->offering.StageOut(replay.mover(), batch);
  return replay.End(batch);
}

}  // namespace peermap::internal
