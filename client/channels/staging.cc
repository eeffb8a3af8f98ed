#include "client/channels/staging.h"

#include <bit>

namespace peermap::internal {
namespace {

// Few sizes, so that rings are used again.
size_t RoundedUp(size_t size) { return std::bit_ceil(std::max<size_t>(size, 64 << 10)); }

}  // namespace

Result<std::shared_ptr<Region>> Staging::Take(size_t size) {
  MutexLock lock(mutex_);
  auto spare = spare_.extract(RoundedUp(size));
  if (spare) spare_bytes_ -= spare.key();
  // This comes first, so that a peer finds the dropped rings stale when it opens the new one.
  if (RoundedUp(size) <= kept_bytes_) MakeRoom(RoundedUp(size));
  lock.unlock();
  std::shared_ptr<Region> ring = spare ? std::move(spare.mapped()) : nullptr;
  if (!ring) {
    PEERMAP_LET(ring, Region::Create(client_, RoundedUp(size)));
  }
  if (ring->size() > kept_bytes_) return ring;
  return std::shared_ptr<Region>(ring.get(), [self = shared_from_this(), ring](Region* /*lent*/) {
    const MutexLock relock(self->mutex_);
    self->MakeRoom(ring->size());
    self->spare_.emplace(ring->size(), ring);
    self->spare_bytes_ += ring->size();
  });
}

void Staging::MakeRoom(size_t bytes) {
  while (spare_bytes_ > kept_bytes_ - bytes) spare_bytes_ -= spare_.extract(spare_.begin()).key();
}

Result<std::shared_ptr<Region>> Staging::OpenPeers(const Token& token, size_t size,
                                                   Deadline deadline) {
  MutexLock lock(mutex_);
  if (kept_bytes_ != kKeepsAll)
    std::erase_if(peers_, [](const auto& peers) { return !peers.second->Lives(); });
  const auto known = peers_.find(token.id);
  if (known != peers_.end() && known->second->size() >= size) return known->second;
  lock.unlock();
  PEERMAP_LET(auto ring,
              Region::Open(client_, token, Token::Names::kMemory, RoundedUp(size), deadline));
  lock.lock();
  if (ring->size() <= kept_bytes_) peers_[token.id] = ring;
  return ring;
}

}  // namespace peermap::internal
