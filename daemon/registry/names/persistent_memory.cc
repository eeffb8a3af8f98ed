#include "daemon/registry/names/persistent_memory.h"

#include <algorithm>
#include <unordered_set>
#include <utility>

namespace peermap::internal {
namespace {

uint64_t HostBytes(const Object& piece) {
  return piece.backend == BackendKind::kHost ? piece.size : 0;
}

}  // namespace

Status PersistentMemory::CheckRoom(uint32_t user, const Contents& contents,
                                   const Edition* replaced) {
  uint64_t bytes = 0;
  uint64_t host_bytes = 0;
  std::map<Uuid, uint64_t> by_gpu;
  std::unordered_set<ObjectId> reused;
  for (const Object& piece : contents.pieces) {
    if (allocations_.contains(piece.id)) {
      reused.insert(piece.id);
    } else {
      bytes += piece.size;
      host_bytes += HostBytes(piece);
      by_gpu[piece.device_uuid] += piece.size - HostBytes(piece);
    }
  }
  if (replaced != nullptr) {
    for (const Object& piece : replaced->contents.pieces) {
      if (reused.contains(piece.id) || allocations_.at(piece.id).names > 1) continue;
      bytes -= std::min(bytes, piece.size);
      host_bytes -= std::min(host_bytes, HostBytes(piece));
      uint64_t& on_gpu = by_gpu[piece.device_uuid];
      on_gpu -= std::min(on_gpu, piece.size - HostBytes(piece));
    }
  }
  PEERMAP_TRY(quotas_.Check(user, Resource::kPersistentBytes, bytes));
  for (const auto& [gpu, more] : by_gpu) {
    const auto used = bytes_by_gpu_.find(gpu);
    PEERMAP_TRY(quotas_.CheckGpu(gpu, used == bytes_by_gpu_.end() ? 0 : used->second, more));
  }
  return quotas_.Check(user, Resource::kPersistentHostBytes, host_bytes);
}

void PersistentMemory::Add(const Edition& edition) {
  for (const Object& piece : edition.contents.pieces) {
    Allocation& allocation = allocations_[piece.id];
    if (allocation.names++ != 0) continue;
    bytes_by_gpu_[piece.device_uuid] += piece.size - HostBytes(piece);
    allocation.charge = quotas_.Use(edition.user(), Resource::kPersistentBytes, piece.size);
    allocation.host_charge =
        quotas_.Use(edition.user(), Resource::kPersistentHostBytes, HostBytes(piece));
  }
  for (const auto& [id, descriptor] : edition.descriptors) Supply(id, descriptor);
}

void PersistentMemory::Remove(const Edition& edition) {
  for (const Object& piece : edition.contents.pieces) {
    if (--allocations_.at(piece.id).names != 0) continue;
    allocations_.erase(piece.id);
    uint64_t& on_gpu = bytes_by_gpu_[piece.device_uuid];
    on_gpu -= piece.size - HostBytes(piece);
    if (on_gpu == 0) bytes_by_gpu_.erase(piece.device_uuid);
    changed_.insert(piece.id);
  }
}

void PersistentMemory::Supply(ObjectId id, const SharedDescriptor& descriptor) {
  const auto found = allocations_.find(id);
  if (found == allocations_.end() || found->second.descriptor) return;
  found->second.descriptor = descriptor;
  changed_.insert(id);
}

PersistentDescriptors PersistentMemory::List() const {
  PersistentDescriptors kept;
  for (const auto& [id, allocation] : allocations_) {
    if (allocation.descriptor) kept.emplace(id, allocation.descriptor);
  }
  return kept;
}

PersistentDescriptors PersistentMemory::TakeChanges() {
  PersistentDescriptors changes;
  for (const ObjectId id : std::exchange(changed_, {})) {
    const auto found = allocations_.find(id);
    changes.emplace(id, found == allocations_.end() ? nullptr : found->second.descriptor);
  }
  return changes;
}

}  // namespace peermap::internal
