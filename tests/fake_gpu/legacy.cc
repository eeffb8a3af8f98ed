// Plain allocations, and the handles by which other processes open them.
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <string>
#include <utility>

#include "tests/fake_gpu/state.h"

namespace peermap::fake_gpu {
namespace {

constexpr size_t kLargestShared = kGranularity / 2;
constexpr size_t kPage = 4096;

struct LegacyHandle {
  uint64_t process;
  int64_t pid;
  uint64_t block_base;
  uint64_t offset;
  uint64_t size;
  // These only make the bytes differ: a handle opens whichever block is at its address now.
  uint64_t block_id;
  uint64_t salt;
};

std::string BlockName(uint64_t process, uintptr_t base) {
  return std::to_string(process) + "-" + std::to_string(base);
}

// The block that stands for the process itself.
std::string ProcessName(uint64_t process) { return BlockName(process, 0); }

Code AllocateHost(uintptr_t* base, size_t size, MemoryKind kind, Context& context) {
  if (size > kDeviceMemory) return kOutOfMemory;
  const size_t length = RoundUp(size, kPage);
  // The driver's memory never lies in the heap, and the MPI layer relies on that.
  void* pages = mmap(nullptr, length, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (pages == MAP_FAILED) return kOutOfMemory;
  const std::shared_ptr<std::byte> memory(static_cast<std::byte*>(pages),
                                          [length](std::byte* first) { munmap(first, length); });
  *base = reinterpret_cast<uintptr_t>(memory.get());
  Mapping& mapping = Gpu().mappings[*base];
  mapping = {.base = *base,
             .size = length,
             .kind = kind,
             .device = context.device,
             .memory = memory,
             .context = &context};
  AddAllocation(mapping, *base, size);
  return kOk;
}

bool AllocateInSharedBlock(uintptr_t* base, size_t size, const Context& context) {
  for (const uintptr_t block_base : Gpu().shared_blocks) {
    Mapping& mapping = Gpu().mappings.at(block_base);
    if (mapping.context != &context) continue;
    if (const uintptr_t taken = mapping.unused.Take(RoundUp(size, kAlignment))) {
      *base = AddAllocation(mapping, taken, size).base;
      return true;
    }
  }
  return false;
}

Code AllocateDevice(uintptr_t* base, size_t size, Context& context) {
  State& gpu = Gpu();
  if (size <= kLargestShared && AllocateInSharedBlock(base, size, context)) return kOk;
  FAKE_GPU_TRY(CheckRoom(context.device, size));
  const size_t length = RoundUp(size, kGranularity);
  const uintptr_t at = gpu.addresses.Take(length);
  if (at == 0) return kOutOfMemory;
  auto block = Block::Create({.size = length,
                              .charge = length,
                              .kind = BlockKind::kLegacy,
                              .node_device = gpu.devices[context.device]},
                             BlockName(gpu.process, at));
  if (block == nullptr) {
    gpu.addresses.Give(at, length);
    return kOutOfMemory;
  }
  Mapping& mapping = AddMapping(at, MemoryKind::kLegacy, context.device, std::move(block));
  mapping.context = &context;
  if (size <= kLargestShared) {
    gpu.shared_blocks.insert(at);
    mapping.unused.Give(at + RoundUp(size, kAlignment), length - RoundUp(size, kAlignment));
  }
  *base = AddAllocation(mapping, at, size).base;
  return kOk;
}

// Frees or closes the allocation at `base`, once its context's queued work has ended. Only a close
// has a `closer`, which is the current context.
Code Release(Lock& lock, uintptr_t base, Context* closer, bool waits = true) {
  const bool imported = closer != nullptr;
  Mapping* mapping = nullptr;
  Allocation* allocation = FindAllocationAt(base, &mapping);
  if (allocation == nullptr || mapping->context == nullptr || mapping->imported != imported) {
    return kInvalidValue;
  }
  if (allocation->opens == 1 && waits) {
    const uint64_t buffer_id = allocation->buffer_id;
    Drain(lock, *mapping->context, imported ? *closer : *mapping->context);
    allocation = FindAllocationAt(base, &mapping);
    if (allocation == nullptr || allocation->buffer_id != buffer_id) return kInvalidValue;
  }
  if (--allocation->opens > 0) return kOk;
  if (!imported) mapping->unused.Give(base, RoundUp(allocation->size, kAlignment));
  mapping->allocations.erase(base);
  if (mapping->allocations.empty()) RemoveMapping(*mapping);
  return kOk;
}

// Finds or makes the context's mapping of another process's block.
Code MapOpened(Mapping** mapping, std::shared_ptr<Block> block, int device, Context& context) {
  State& gpu = Gpu();
  const std::pair key(block->header().id, context.device);
  if (const auto found = gpu.opened_blocks.find(key); found != gpu.opened_blocks.end()) {
    *mapping = &gpu.mappings.at(found->second);
    return (*mapping)->context == &context ? kOk : kInvalidHandle;
  }
  const uintptr_t at = gpu.addresses.Take(block->header().size);
  if (at == 0) return kOutOfMemory;
  *mapping = &AddMapping(at, MemoryKind::kLegacy, device, std::move(block));
  (*mapping)->imported = true;
  (*mapping)->context = &context;
  if (gpu.traits.legacy_open_is_counted) gpu.opened_blocks[key] = at;
  return kOk;
}

}  // namespace

Code MemAlloc(uintptr_t* base, size_t size, MemoryKind kind) {
  FAKE_GPU_LOCK();
  Gpu().progress.wait(lock, [] { return Gpu().destroying_contexts == 0; });
  Context* context = nullptr;
  FAKE_GPU_TRY(CurrentContext(&context));
  FAKE_GPU_TRY(CheckNoCapture());
  if (size == 0) return kInvalidValue;
  return kind == MemoryKind::kLegacy ? AllocateDevice(base, size, *context)
                                     : AllocateHost(base, size, kind, *context);
}

Code MemFree(uintptr_t base) {
  FAKE_GPU_LOCK();
  if (base == 0) return kOk;
  FAKE_GPU_TRY(CheckNoCapture());
  Mapping* mapping = nullptr;
  const Allocation* allocation = FindAllocationAt(base, &mapping);
  if (allocation != nullptr && mapping->pool != nullptr) return FreeFromPool(*mapping, *allocation);
  return Release(lock, base, nullptr);
}

Code MemFreeAsync(uintptr_t base, void* stream) {
  if (const Code code = PoolFree(base, stream); code != kInvalidValue) return code;
  FAKE_GPU_TRY(StreamSynchronize(stream));
  FAKE_GPU_LOCK();
  return Release(lock, base, nullptr, /*waits=*/false);
}

Code LegacyExport(Handle* handle, uintptr_t address) {
  FAKE_GPU_LOCK();
  State& gpu = Gpu();
  Context* context = nullptr;
  FAKE_GPU_TRY(CurrentContext(&context));
  Mapping* mapping = nullptr;
  const Allocation* allocation = FindAllocation(address, &mapping);
  if (allocation == nullptr || mapping->kind != MemoryKind::kLegacy || mapping->imported) {
    return kInvalidValue;
  }
  if (gpu.presence == nullptr) {
    gpu.presence = Block::Create({.kind = BlockKind::kProcess}, ProcessName(gpu.process));
    if (gpu.presence == nullptr) return kOutOfMemory;
  }
  if (gpu.traits.legacy_export_pins) gpu.pinned_blocks.insert(mapping->block);
  *handle = Pack(LegacyHandle{.process = gpu.process,
                              .pid = getpid(),
                              .block_base = mapping->base,
                              .offset = allocation->base - mapping->base,
                              .size = allocation->size,
                              .block_id = mapping->block->header().id,
                              .salt = gpu.traits.legacy_handles_vary ? RandomId() : 0});
  return kOk;
}

Code LegacyOpen(uintptr_t* base, const Handle& handle, bool enable_peer_access) {
  FAKE_GPU_LOCK();
  Context* context = nullptr;
  FAKE_GPU_TRY(CurrentContext(&context));
  const auto named = Unpack<LegacyHandle>(handle);
  if (named.process == 0) return kInvalidValue;
  if (named.pid == getpid()) return kInvalidContext;
  if (!Block::InUse(ProcessName(named.process))) return kInvalidHandle;
  auto block = Block::Open(BlockName(named.process, named.block_base));
  if (block == nullptr || named.offset >= block->header().size) return kInvalidValue;

  int device = OrdinalOf(block->header().node_device);
  if (device < 0) {
    if (!Gpu().traits.opens_hidden_legacy) return kInvalidDevice;
    if (!enable_peer_access || !Gpu().has_peer_access) return kPeerAccessUnsupported;
    device = context->device;
  }
  if (device != context->device && !context->peers.contains(device)) {
    if (!enable_peer_access || !CanReach(context->device, device)) return kPeerAccessUnsupported;
    context->peers.insert(device);
  }
  Mapping* mapping = nullptr;
  FAKE_GPU_TRY(MapOpened(&mapping, std::move(block), device, *context));
  *base = mapping->base + named.offset;
  const size_t size = std::min(named.size, mapping->size - named.offset);
  const auto clashes = [&](const auto& known) {
    const Allocation& open = known.second;
    return open.base < *base + size && *base < open.base + open.size &&
           (open.base != *base || open.size != size);
  };
  if (Gpu().opens_clash && std::ranges::any_of(mapping->allocations, clashes))
    return kAlreadyMapped;
  if (const auto open = mapping->allocations.find(*base); open != mapping->allocations.end()) {
    ++open->second.opens;
    open->second.size = std::max(open->second.size, size);
  } else {
    AddAllocation(*mapping, *base, size);
  }
  return kOk;
}

Code LegacyClose(uintptr_t base) {
  FAKE_GPU_LOCK();
  Context* context = nullptr;
  FAKE_GPU_TRY(CurrentContext(&context));
  return Release(lock, base, context);
}

}  // namespace peermap::fake_gpu
