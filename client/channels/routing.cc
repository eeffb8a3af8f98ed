// Chooses a message's route: through a mapping of the first's buffer if that is possible, and
// otherwise through a staging ring.
#include <algorithm>

#include "client/channels/channel_end.h"

namespace peermap::internal {

Status ChannelEnd::RouteAsFirst(const Checked& message, Prepared* prepared, Deadline deadline) {
  const bool peer_is_current = memory_.revisions.at(1 - side_) != 0;
  if (message.captured && !peer_is_current) {
    return Fail(Code::kUnsupported, "the other end's library cannot capture graphs; upgrade it");
  }
  const size_t size = message.posting.size;
  if (size == 0) return {};
  if (peer_is_current || message.buffer.shape.contiguous()) {
    PEERMAP_LET(const std::optional<Token> direct,
                reach_.Export(message.extent, *audience_, deadline));
    if (direct) {
      prepared->token = *direct;
      return {};
    }
  }
  PEERMAP_TRY(audience_->CheckStaging());
  Route& route = prepared->route;
  PEERMAP_LET(route.ring, staging_->Take(Pieces::Of(size).RingBytes(size, message.captured)));
  PEERMAP_LET(route.far.base, route.ring->At(reach_.backend(), reach_.place()));
  PEERMAP_LET(prepared->token,
              route.ring->Export(Token::Names::kMemory, audience_->access, deadline));
  return {};
}

Result<Route> ChannelEnd::RouteAsSecond(const Slot& slot, const Offer& offer,
                                        const Checked& message, Deadline deadline) {
  Route route{.buffer = message.buffer};
  const size_t size = message.posting.size;
  const size_t offered = offer.posting.size;
  if (std::min(size, offered) == 0) return route;
  const auto unfit = [] { return Fail(Code::kInternal, "the offer does not fit the channel"); };
  const Shape shape = slot.shape;
  const Result<size_t> extent = ExtentOf(shape, offered);
  if (!extent.ok()) return unfit();
  Backend& backend = reach_.backend();
  const Pieces pieces = Pieces::Of(offered);
  if (slot.offers_ring != 0) {
    PEERMAP_LET(
        route.ring,
        staging_->OpenPeers(offer.token, pieces.RingBytes(offered, message.captured), deadline));
    PEERMAP_LET(route.far.base, route.ring->At(backend, reach_.place()));
    return route;
  }
  if (offer.token.length != *extent || offer.token.backend != backend.kind()) return unfit();
  const bool pageable = message.buffer.base.device == 0;
  if (pageable) PEERMAP_TRY(audience_->CheckStaging());
  if (!shape.contiguous()) PEERMAP_TRY(backend.Load(reach_.place(), Module::kCopy));
  route.far.shape = shape;
  PEERMAP_LET(route.far.base, reach_.Open(offer.token, deadline, &route.view));
  if (!pageable) return route;
  PEERMAP_LET(route.scratch_region, staging_->Take(std::min(size, pieces.bytes)));
  PEERMAP_LET(route.scratch.base, route.scratch_region->At(backend, reach_.place()));
  return route;
}

}  // namespace peermap::internal
