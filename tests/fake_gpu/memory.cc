// The process's address space: what lies where.
#include <algorithm>
#include <utility>

#include "tests/fake_gpu/state.h"

namespace peermap::fake_gpu {
namespace {

// Counting reads every block's file, which is too slow to do for each small allocation.
constexpr size_t kSmallestCounted = size_t{256} << 20;

size_t FreeOn(int device) {
  return kDeviceMemory - std::min(kDeviceMemory, Block::UsedOn(Gpu().devices[device]));
}

bool IsExportable(const Mapping& mapping) {
  if (mapping.chunk != nullptr) return mapping.chunk->exportable;
  if (mapping.pool != nullptr) return mapping.pool->exportable;
  return mapping.kind == MemoryKind::kLegacy && !mapping.imported;
}

}  // namespace

Allocation* FindAllocation(uintptr_t address, Mapping** mapping) {
  *mapping = FindRange(Gpu().mappings, address);
  return *mapping == nullptr ? nullptr : FindRange((*mapping)->allocations, address);
}

Allocation* FindAllocationAt(uintptr_t base, Mapping** mapping) {
  Allocation* allocation = FindAllocation(base, mapping);
  return allocation != nullptr && allocation->base == base ? allocation : nullptr;
}

Allocation& AddAllocation(Mapping& mapping, uintptr_t base, size_t size) {
  return mapping.allocations[base] = {.base = base, .size = size, .buffer_id = ++Gpu().last_id};
}

Mapping& AddMapping(uintptr_t base, MemoryKind kind, int device, std::shared_ptr<Block> block) {
  Mapping& mapping = Gpu().mappings[base];
  mapping = {.base = base,
             .size = block->header().size,
             .kind = kind,
             .device = device,
             .memory = {block, block->data()}};
  mapping.block = std::move(block);
  return mapping;
}

void RemoveMapping(Mapping& mapping) {
  State& gpu = Gpu();
  const uintptr_t base = mapping.base;
  if (mapping.kind == MemoryKind::kLegacy && mapping.imported) {
    gpu.opened_blocks.erase({mapping.block->header().id, mapping.context->device});
  } else if (mapping.kind == MemoryKind::kLegacy) {
    mapping.block->DropName();
    gpu.shared_blocks.erase(base);
  }
  if (mapping.kind == MemoryKind::kLegacy || mapping.kind == MemoryKind::kPool) {
    gpu.addresses.Give(base, mapping.size);
  }
  gpu.mappings.erase(base);
}

Code CheckRoom(int device, size_t size) {
  return size < kSmallestCounted || size <= FreeOn(device) ? kOk : kOutOfMemory;
}

Code ExportBlock(int* descriptor, const Block& block) {
  const int exported = block.Export();
  if (exported < 0) return kOperatingSystem;
  *descriptor = exported;
  return kOk;
}

Code ImportBlock(std::shared_ptr<Block>* block, int* device, int descriptor, BlockKind kind) {
  *block = Block::Import(descriptor);
  if (*block == nullptr || (*block)->header().kind != kind) return kUnknown;
  *device = OrdinalOf((*block)->header().node_device);
  return CheckDevice(*device);
}

Code PointerDescribe(PointerInfo* info, uintptr_t address) {
  *info = {};
  FAKE_GPU_LOCK();
  if (const Reservation* reservation = FindRange(Gpu().reservations, address)) {
    info->reservation_base = reservation->base;
    info->reservation_size = reservation->size;
  }
  Mapping* mapping = nullptr;
  const Allocation* allocation = FindAllocation(address, &mapping);
  if (allocation == nullptr) return kInvalidValue;
  info->kind = mapping->kind;
  info->imported = mapping->imported;
  info->exportable = IsExportable(*mapping);
  info->device = mapping->device;
  info->buffer_id = allocation->buffer_id;
  info->context = mapping->context;
  info->pool = mapping->pool;
  info->base = allocation->base;
  info->size = allocation->size;
  info->block_base = mapping->base;
  info->block_size = mapping->size;
  if (mapping->pool != nullptr) {
    info->block_base += (address - mapping->base) / kPoolStep * kPoolStep;
    info->block_size = kPoolStep;
  }
  return kOk;
}

Code MemGetInfo(size_t* free, size_t* total) {
  FAKE_GPU_LOCK();
  Context* context = nullptr;
  FAKE_GPU_TRY(CurrentContext(&context));
  *free = FreeOn(context->device);
  *total = kDeviceMemory;
  return kOk;
}

}  // namespace peermap::fake_gpu
