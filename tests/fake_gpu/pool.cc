// Stream-ordered pools. A pool is one sparse block, so its descriptor pins all that it ever holds.
#include <algorithm>
#include <utility>

#include "tests/fake_gpu/state.h"

namespace peermap::fake_gpu {
namespace {

constexpr size_t kPoolCapacity = size_t{4} << 30;

struct PoolPointer {
  uint64_t pool_id;
  uint64_t offset;
  uint64_t size;
};

// A destroyed pool lives on while it has allocations, but cannot be named.
Code FindPool(Mapping** mapping, void* handle) {
  const auto found = Gpu().pools.find(handle);
  if (found == Gpu().pools.end() || found->second->handles == 0) return kInvalidValue;
  *mapping = &Gpu().mappings.at(found->second->base);
  return kOk;
}

Code AddPool(Mapping** mapping, int device, std::shared_ptr<Block> block) {
  const uintptr_t base = block == nullptr ? 0 : Gpu().addresses.Take(kPoolCapacity);
  if (base == 0) return kOutOfMemory;
  auto pool = std::make_unique<Pool>(Pool{.base = base});
  Mapping& added = AddMapping(base, MemoryKind::kPool, device, std::move(block));
  added.pool = pool.get();
  added.access[device] = Access::kReadWrite;
  added.unused.Give(base, kPoolCapacity);
  Gpu().pools[added.pool] = std::move(pool);
  *mapping = &added;
  return kOk;
}

Code CreatePool(Mapping** mapping, int device) {
  return AddPool(
      mapping, device,
      Block::Create(
          {.size = kPoolCapacity, .kind = BlockKind::kPool, .node_device = Gpu().devices[device]}));
}

Code DefaultPool(Mapping** mapping, int device) {
  void*& handle = Gpu().default_pools[device];
  if (handle != nullptr) return FindPool(mapping, handle);
  FAKE_GPU_TRY(CreatePool(mapping, device));
  handle = (*mapping)->pool;
  return kOk;
}

// How much device memory the pool's present allocations need.
size_t Needed(const Mapping& mapping) {
  if (mapping.allocations.empty()) return 0;
  const Allocation& last = mapping.allocations.rbegin()->second;
  return RoundUp(last.base + last.size - mapping.base, kPoolStep);
}

// Gives back what the pool no longer needs, as with a release threshold of 0, or the pool itself.
void Settle(Mapping& mapping) {
  Pool* pool = mapping.pool;
  if (pool->pending_frees > 0) return;
  if (!pool->exported && !mapping.imported) mapping.block->SetCharge(Needed(mapping));
  if (pool->handles > 0 || !mapping.allocations.empty()) return;
  RemoveMapping(mapping);
  Gpu().pools.erase(pool);
}

}  // namespace

Code FreeFromPool(Mapping& mapping, const Allocation& allocation) {
  const uintptr_t base = allocation.base;
  if (!mapping.imported) mapping.unused.Give(base, RoundUp(allocation.size, kAlignment));
  mapping.allocations.erase(base);
  Settle(mapping);
  return kOk;
}

Code PoolCreate(void** pool, int device, bool exportable) {
  FAKE_GPU_LOCK();
  FAKE_GPU_TRY(CheckDevice(device));
  if (exportable && !Gpu().has_exportable_pools) return kNotSupported;
  Mapping* mapping = nullptr;
  FAKE_GPU_TRY(CreatePool(&mapping, device));
  mapping->pool->exportable = exportable;
  *pool = mapping->pool;
  return kOk;
}

Code PoolGetDefault(void** pool, int device) {
  FAKE_GPU_LOCK();
  FAKE_GPU_TRY(CheckDevice(device));
  Mapping* mapping = nullptr;
  FAKE_GPU_TRY(DefaultPool(&mapping, device));
  *pool = mapping->pool;
  return kOk;
}

Code PoolDestroy(void* pool) {
  FAKE_GPU_LOCK();
  FAKE_GPU_TRY(CheckNoCapture());
  Mapping* mapping = nullptr;
  FAKE_GPU_TRY(FindPool(&mapping, pool));
  if (pool == Gpu().default_pools[mapping->device]) return kInvalidValue;
  if (mapping->imported && mapping->pool->handles == 1 && !mapping->allocations.empty()) {
    return kInvalidValue;
  }
  --mapping->pool->handles;
  Settle(*mapping);
  return kOk;
}

Code PoolTrim(void* pool) {
  FAKE_GPU_LOCK();
  Mapping* mapping = nullptr;
  FAKE_GPU_TRY(FindPool(&mapping, pool));
  Settle(*mapping);
  return kOk;
}

Code PoolSetAccess(void* pool, int device, Access access) {
  FAKE_GPU_LOCK();
  Mapping* mapping = nullptr;
  FAKE_GPU_TRY(FindPool(&mapping, pool));
  FAKE_GPU_TRY(CheckDevice(device));
  if (access == Access::kRead) return kNotSupported;
  if (!CanReach(device, mapping->device)) return kInvalidDevice;
  mapping->access[device] = access;
  return kOk;
}

Code PoolAlloc(uintptr_t* base, size_t size, void* pool, void* stream) {
  FAKE_GPU_LOCK();
  std::shared_ptr<Stream> on;
  FAKE_GPU_TRY(FindStream(&on, stream));
  Mapping* mapping = nullptr;
  FAKE_GPU_TRY(pool == nullptr ? DefaultPool(&mapping, on->context->device)
                               : FindPool(&mapping, pool));
  if (size == 0 || mapping->imported) return kInvalidValue;
  FAKE_GPU_TRY(CheckRoom(mapping->device, size));
  const uintptr_t at = mapping->unused.Take(RoundUp(size, kAlignment));
  if (at == 0) return kOutOfMemory;
  *base = AddAllocation(*mapping, at, size).base;
  mapping->block->SetCharge(std::max(mapping->block->header().charge, Needed(*mapping)));
  return kOk;
}

Code PoolFree(uintptr_t base, void* stream) {
  FAKE_GPU_LOCK();
  std::shared_ptr<Stream> on;
  FAKE_GPU_TRY(FindStream(&on, stream));
  Mapping* mapping = nullptr;
  const Allocation* allocation = FindAllocationAt(base, &mapping);
  if (allocation == nullptr || mapping->pool == nullptr) return kInvalidValue;
  // The pointer is unknown from now on, but its addresses come again only in stream order.
  const size_t length = RoundUp(allocation->size, kAlignment);
  mapping->allocations.erase(base);
  ++mapping->pool->pending_frees;
  const Work finish = [mapping, base, length](Lock&) {
    --mapping->pool->pending_frees;
    if (!mapping->imported) mapping->unused.Give(base, length);
    Settle(*mapping);
  };
  bool enqueued = false;
  const Code code = Enqueue(lock, on, finish, [&] { enqueued = true; });
  if (!enqueued) finish(lock);
  return code;
}

Code PoolExport(int* descriptor, void* pool) {
  FAKE_GPU_LOCK();
  Mapping* mapping = nullptr;
  FAKE_GPU_TRY(FindPool(&mapping, pool));
  if (!mapping->pool->exportable) return kInvalidValue;
  FAKE_GPU_TRY(ExportBlock(descriptor, *mapping->block));
  mapping->pool->exported = true;
  return kOk;
}

Code PoolImport(void** pool, int descriptor) {
  FAKE_GPU_LOCK();
  if (!Gpu().has_exportable_pools) return kNotSupported;
  std::shared_ptr<Block> block;
  int device = 0;
  FAKE_GPU_TRY(ImportBlock(&block, &device, descriptor, BlockKind::kPool));
  for (const auto& [handle, known] : Gpu().pools) {
    const Mapping& mapping = Gpu().mappings.at(known->base);
    if (!mapping.imported || mapping.block->header().id != block->header().id) continue;
    ++known->handles;
    *pool = handle;
    return kOk;
  }
  Mapping* mapping = nullptr;
  FAKE_GPU_TRY(AddPool(&mapping, device, std::move(block)));
  mapping->imported = true;
  *pool = mapping->pool;
  return kOk;
}

Code PoolExportPointer(Handle* handle, uintptr_t base) {
  FAKE_GPU_LOCK();
  Mapping* mapping = nullptr;
  const Allocation* allocation = FindAllocationAt(base, &mapping);
  if (allocation == nullptr || mapping->pool == nullptr || !mapping->pool->exported) {
    return kInvalidValue;
  }
  *handle = Pack(PoolPointer{mapping->block->header().id, base - mapping->base, allocation->size});
  return kOk;
}

Code PoolImportPointer(uintptr_t* base, void* pool, const Handle& handle) {
  FAKE_GPU_LOCK();
  Mapping* mapping = nullptr;
  FAKE_GPU_TRY(FindPool(&mapping, pool));
  const auto named = Unpack<PoolPointer>(handle);
  if (!mapping->imported || named.pool_id != mapping->block->header().id ||
      named.offset >= mapping->size || named.size > mapping->size - named.offset) {
    return kInvalidValue;
  }
  *base = mapping->base + named.offset;
  // An address that is imported already keeps its old size, and is not counted again.
  if (!mapping->allocations.contains(*base)) AddAllocation(*mapping, *base, named.size);
  return kOk;
}

}  // namespace peermap::fake_gpu
