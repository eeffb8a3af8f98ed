// The process's mappings and views. Warm opens and closes happen here, under no global lock and
// with no system call.
#ifndef PEERMAP_CLIENT_MEMORY_MAPPING_CACHE_H_
#define PEERMAP_CLIENT_MEMORY_MAPPING_CACHE_H_

#include <array>
#include <atomic>
#include <cstdint>
#include <functional>
#include <limits>
#include <memory>
#include <optional>
#include <unordered_map>
#include <vector>

#include "client/connection/ledger.h"
#include "client/memory/mapping.h"
#include "client/memory/spin_lock.h"
#include "common/token.h"

namespace peermap::internal {

// Never 0. Once closed it is not valid again, nor is it in a forked child.
using ViewId = uint64_t;

struct View {
  ViewId id = 0;
  uintptr_t address = 0;
  int device = 0;
  Kind kind = Kind::kNone;
  bool write_protected = false;
};

// "the view is not open: ...".
Status NoSuchView();

// Thread-safe.
class MappingCache {
 public:
  static constexpr uint64_t kDefaultMaxCount = 4096;

  struct Stats {
    uint64_t hits = 0;
    uint64_t views = 0;
    uint64_t mappings = 0;
    uint64_t idle_count = 0;
    uint64_t idle_bytes = 0;
  };

  MappingCache();

  // Bounds the idle mappings. What is not given stays as it is.
  void SetLimits(std::optional<uint64_t> count, std::optional<uint64_t> bytes);

  bool Contains(ObjectId id);
  // False for anything but a good token of a live mapping that has such a site.
  bool TryOpen(const Token& token, uint64_t place, bool read_only, View* view);
  // Opens a view whose token has been checked, caching the mapping and the site if need be.
  Result<View> Open(const std::shared_ptr<Mapping>& mapping, const Mapping::Site& site,
                    const Token& token);
  // False if there is no such view. With `unused`, its ticket can be taken again.
  bool Close(ViewId id, bool unused = false);
  Result<Token> PassOn(ViewId id);
  // Null if there is no such view.
  std::shared_ptr<Mapping> MappingOf(ViewId id);
  // Gives the view a new id, so that the old one counts as closed; 0 if there is no such view.
  ViewId Reissue(ViewId id);

  // For a mapping that is gone: drops it if it is idle. Else, once, gives its memory's addresses.
  std::vector<uintptr_t> DropOrTell(ObjectId id);
  // Drops the idle mappings that `pick` picks. With `also_later`, those in use go when they are
  // idle.
  void Drop(const std::function<bool(const Mapping&)>& pick, bool also_later = false);

  Stats GetStats();

 private:
  static constexpr int kShardBits = 6;

  struct Slot {
    Mapping* mapping = nullptr;
    uint32_t generation = 0;
    uint32_t next_free = 0;
    // Of its token.
    uint64_t offset = 0;
    uint64_t length = 0;
    uint64_t loan = 0;
    Tickets::Ticket* ticket = nullptr;
    bool reissued = false;
  };

  struct alignas(128) Shard {
    SpinLock lock;
    // One more than the index of the first free slot.
    uint32_t free_slot = 0;
    std::vector<Slot> slots;
    // The last that was looked up, which saves the table's division.
    Mapping* latest = nullptr;
    Mapping* oldest = nullptr;
    Mapping* newest = nullptr;
    // Written under the lock, and read without it.
    std::atomic<uint64_t> idle_count = 0;
    std::atomic<uint64_t> idle_bytes = 0;
    std::atomic<uint64_t> oldest_since = 0;
    uint64_t hits = 0;
    std::unordered_map<ObjectId, std::shared_ptr<Mapping>> mappings;

    void MakeIdle(Mapping& mapping, uint64_t now);
    void MakeBusy(Mapping& mapping);
    Slot* Find(ViewId id);
  };

  Shard& ShardOf(ObjectId id);
  Shard& ShardOfView(ViewId id) { return shards_[id % shards_.size()]; }
  // False if the token's loan has no ticket for it.
  bool AddView(Shard& shard, Mapping& mapping, const Mapping::Site& site, const Token& token,
               View* view) const;
  // For ordering closes. Reading the clock is a quarter of a warm open and close, so while eviction
  // is far off this is the time at which a mapping was last added.
  uint64_t Now() const;
  void DropIfIdle(ObjectId id);
  // The mapping must be neither idle nor in use. Its reference is to be dropped outside the lock.
  std::shared_ptr<Mapping> Remove(Shard& shard, const Mapping& mapping);
  void EvictOverLimits();

  std::array<Shard, size_t{1} << kShardBits> shards_;
  // By an id's low bits: one more than its shard's index, or 0. Shards are dealt out in turn, since
  // a hash would put two of 8 mappings under one lock a third of the time.
  std::array<std::atomic<uint8_t>, size_t{1} << 14> dealt_{};
  std::atomic<uint32_t> deals_ = 0;
  uint32_t first_generation_;
  std::atomic<uint64_t> max_count_ = kDefaultMaxCount;
  std::atomic<uint64_t> max_bytes_ = std::numeric_limits<uint64_t>::max();
  // Of all mappings. While these are within the limits so are the idle ones, and a close need not
  // look at other shards.
  std::atomic<uint64_t> count_ = 0;
  std::atomic<uint64_t> bytes_ = 0;
  std::atomic<uint64_t> last_added_ = 0;
};

}  // namespace peermap::internal

#endif  // PEERMAP_CLIENT_MEMORY_MAPPING_CACHE_H_
