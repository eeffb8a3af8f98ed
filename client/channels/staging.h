// Pinned shared host memory that a message goes through, piece by piece, where it cannot go
// directly.
#ifndef PEERMAP_CLIENT_CHANNELS_STAGING_H_
#define PEERMAP_CLIENT_CHANNELS_STAGING_H_

#include <algorithm>
#include <map>
#include <memory>

#include "client/sync/region.h"
#include "common/os/mutex.h"

namespace peermap::internal {

// How a buffer is split into pieces. Both ends compute this from the offered size.
struct Pieces {
  // The pieces that a ring holds at once.
  static constexpr size_t kRing = 4;
  // Kept small, since each piece takes several entries in the driver's queue.
  static constexpr size_t kMost = 32;
  static constexpr size_t kUnit = size_t{1} << 20;

  static Pieces Of(size_t size) { return {DivideUp(size, kMost * kUnit) * kUnit}; }
  static size_t DivideUp(size_t a, size_t b) { return (a / b) + (a % b != 0 ? 1 : 0); }

  size_t CountIn(size_t size) const { return DivideUp(size, bytes); }
  size_t LengthOf(size_t index, size_t size) const {
    return std::min(bytes, size - (index * bytes));
  }
  size_t RingOffset(size_t index) const { return index % kRing * bytes; }
  size_t RingBytes(size_t size, bool captured) const {
    return captured ? size : std::min(size, kRing * bytes);
  }

  size_t bytes;
};

// The staging rings of one end and of its peer. Pinning is slow, so they are kept until the end is
// destroyed. Thread-safe.
class Staging : public std::enable_shared_from_this<Staging> {
 public:
  static constexpr size_t kKeepsAll = ~size_t{0};

  // Its unused rings take at most `kept_bytes` together.
  explicit Staging(std::shared_ptr<Client> client, size_t kept_bytes = kKeepsAll)
      : client_(std::move(client)), kept_bytes_(kept_bytes) {}

  // Returns a ring for the caller's exclusive use, until the caller drops it.
  Result<std::shared_ptr<Region>> Take(size_t size);
  Result<std::shared_ptr<Region>> OpenPeers(const Token& token, size_t size, Deadline deadline);

 private:
  // Drops unused rings until that many bytes more fit.
  void MakeRoom(size_t bytes) PEERMAP_REQUIRES(mutex_);

  const std::shared_ptr<Client> client_;
  const size_t kept_bytes_;
  Mutex mutex_;
  std::multimap<size_t, std::shared_ptr<Region>> spare_ PEERMAP_GUARDED_BY(mutex_);
  size_t spare_bytes_ PEERMAP_GUARDED_BY(mutex_) = 0;
  std::map<ObjectId, std::shared_ptr<Region>> peers_ PEERMAP_GUARDED_BY(mutex_);
};

}  // namespace peermap::internal

#endif  // PEERMAP_CLIENT_CHANNELS_STAGING_H_
