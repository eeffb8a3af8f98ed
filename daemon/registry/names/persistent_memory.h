// The allocations that persistent names keep. Each is counted once, however many names point to it.
#ifndef PEERMAP_DAEMON_REGISTRY_NAMES_PERSISTENT_MEMORY_H_
#define PEERMAP_DAEMON_REGISTRY_NAMES_PERSISTENT_MEMORY_H_

#include <map>
#include <set>
#include <unordered_map>

#include "daemon/registry/names/edition.h"
#include "daemon/registry/quotas.h"

namespace peermap::internal {

class PersistentMemory {
 public:
  explicit PersistentMemory(Quotas& quotas) : quotas_(quotas) {}

  // Checks that the quotas have room for `contents`. `replaced` is the persistent edition
  // that would then end, or null.
  Status CheckRoom(uint32_t user, const Contents& contents, const Edition* replaced);
  // Call Add when a persistent edition gets its name, and Remove when it loses the name.
  void Add(const Edition& edition);
  void Remove(const Edition& edition);
  // Does nothing unless a persistent name points to the allocation and its descriptor is missing.
  void Supply(ObjectId id, const SharedDescriptor& descriptor);

  PersistentDescriptors List() const;
  // Makes the next TakeChanges report whether this allocation is kept.
  void MarkChanged(ObjectId id) { changed_.insert(id); }
  // Returns the allocations that may have changed since the last call. The descriptor is null for
  // an allocation that is no longer kept.
  PersistentDescriptors TakeChanges();

 private:
  struct Allocation {
    size_t names = 0;
    SharedDescriptor descriptor;
    Charge charge;
    Charge host_charge;
  };

  Quotas& quotas_;
  std::unordered_map<ObjectId, Allocation> allocations_;
  std::map<Uuid, uint64_t> bytes_by_gpu_;
  std::set<ObjectId> changed_;
};

}  // namespace peermap::internal

#endif  // PEERMAP_DAEMON_REGISTRY_NAMES_PERSISTENT_MEMORY_H_
