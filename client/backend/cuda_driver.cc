// The GpuDriver table for NVIDIA's driver API.
#include <array>
#include <bit>
#include <cstdint>
#include <string>

#include "client/backend/cuda_abi.h"
#include "client/backend/driver_library.h"
#include "client/backend/gpu_driver.h"

namespace peermap::internal {
namespace cuda {
namespace {

#define PEERMAP_DECLARE(symbol, ...) DriverFunction<__VA_ARGS__> symbol;
PEERMAP_CUDA_FUNCTIONS(PEERMAP_DECLARE)  // NOLINT(readability-identifier-naming)
#undef PEERMAP_DECLARE

AllocationProperties ChunkOn(int device) {
  return {.type = kAllocationTypePinned,
          .handle_types = kHandleTypeDescriptor,
          .location = {kLocationDevice, device}};
}

// Without the flag, neither GDRCopy nor a network adapter can pin it.
DriverCode CreateChunk(uint64_t* chunk, size_t size, int device) {
  AllocationProperties properties = ChunkOn(device);
  int can = 0;
  if (cuDeviceGetAttribute(&can, kDeviceRdmaWithVmm, device) == kDriverOk && can != 0) {
    properties.rdma_capable = 1;
    if (cuMemCreate(chunk, size, &properties, 0) == kDriverOk) return kDriverOk;
    properties.rdma_capable = 0;
  }
  return cuMemCreate(chunk, size, &properties, 0);
}

void* AsOsHandle(int descriptor) { return std::bit_cast<void*>(intptr_t{descriptor}); }

uint64_t ContextId(void* context) {
  uint64_t id = 0;
  // The driver may count from 0.
  if (cuCtxGetId.found()) return cuCtxGetId(context, &id) == kDriverOk ? id + 1 : 0;
  // Before CUDA 12 there is only the handle, which a device reset does not change.
  if (context == nullptr) cuCtxGetCurrent(&context);
  return std::bit_cast<uintptr_t>(context);
}

uint64_t BufferId(uintptr_t address) {
  uint64_t id = 0;
  auto name = kAttributeBufferId;
  void* value = &id;
  // A third faster than the call for one attribute. It leaves 0 for an unknown address.
  return cuPointerGetAttributes(1, &name, &value, address) == kDriverOk ? id : 0;
}

PointerFacts Describe(uintptr_t address) {
  using Origin = PointerFacts::Origin;
  PointerFacts facts;
  unsigned type = 0;
  unsigned managed = 0;
  unsigned legacy = 0;
  uint64_t handle_types = 0;
  std::array names{kAttributeContext,    kAttributeMemoryType,    kAttributeBufferId,
                   kAttributeIsManaged,  kAttributeDeviceOrdinal, kAttributeIsLegacyIpcCapable,
                   kAttributeRangeStart, kAttributeRangeSize,     kAttributeAllowedHandleTypes,
                   kAttributePool};
  std::array<void*, names.size()> values{&facts.context, &type,      &facts.buffer_id, &managed,
                                         &facts.device,  &legacy,    &facts.base,      &facts.size,
                                         &handle_types,  &facts.pool};
  if (cuPointerGetAttributes(names.size(), names.data(), values.data(), address) != kDriverOk ||
      facts.buffer_id == 0) {
    return {};
  }
  facts.exportable = (handle_types & kHandleTypeDescriptor) != 0;
  if (managed != 0) {
    facts.origin = Origin::kManaged;
  } else if (type == kMemoryTypeHost) {
    facts.origin = Origin::kPinnedHost;
  } else if (facts.pool != nullptr) {
    facts.origin = Origin::kPool;
  } else if (legacy != 0) {
    facts.origin = Origin::kLegacy;
  } else if (facts.context != nullptr) {
    facts.origin = Origin::kOther;
  } else {
    // For VMM memory the range is the reservation, and the mapping is the chunk.
    facts.reservation_base = facts.base;
    facts.reservation_size = facts.size;
    const bool known =
        cuPointerGetAttribute(&facts.base, kAttributeMappingBase, address) == kDriverOk &&
        cuPointerGetAttribute(&facts.size, kAttributeMappingSize, address) == kDriverOk;
    facts.origin = known ? Origin::kVmm : Origin::kOther;
  }
  return facts;
}

DriverCode ExportChunk(int* descriptor, uintptr_t base) {
  uint64_t chunk = 0;
  DriverCode code = cuMemRetainAllocationHandle(&chunk, std::bit_cast<void*>(base));
  if (code != kDriverOk) return code;
  code = cuMemExportToShareableHandle(descriptor, chunk, kHandleTypeDescriptor, 0);
  cuMemRelease(chunk);
  return code;
}

DriverCode IsCapturing(bool* capturing, void* stream) {
  int state = 0;
  const DriverCode code = cuStreamIsCapturing(stream, &state);
  // The legacy stream answers so while a stream that it would wait for is capturing.
  *capturing = state != 0 || code == kCaptureImplicit;
  return *capturing ? kDriverOk : code;
}

// One batch takes one place in the stream's queue, and little more time than one step. The driver
// refuses the flag that would spare a write its memory barrier.
DriverCode EnqueueSteps(void* stream, const CellStep* steps, size_t count) {
  std::array<WordOperation, kMaxCellSteps> batch{};
  for (size_t i = 0; i < count; ++i) {
    batch.at(i) = {.operation = steps[i].waits ? kOperationWait : kOperationWrite,
                   .address = steps[i].address,
                   .value = steps[i].value,
                   .flags = steps[i].waits ? kWaitAtLeast : 0};
  }
  return cuStreamBatchMemOp_v2(stream, count, batch.data(), 0);
}

uint64_t StreamId(void* stream) {
  uint64_t id = 0;
  // Before CUDA 12 there is only the handle.
  return cuStreamGetId(stream, &id) == kDriverOk ? id : std::bit_cast<uintptr_t>(stream);
}

DriverCode PinHost(uintptr_t* address, void* memory, size_t size) {
  DriverCode code = cuMemHostRegister_v2(memory, size, kRegisterDeviceMap);
  if (code != kDriverOk) return code;
  code = cuMemHostGetDevicePointer_v2(address, memory, 0);
  if (code != kDriverOk) cuMemHostUnregister(memory);
  return code;
}

DeviceFacts FactsOf(int device) {
  // What the driver does not know of, the device does not have.
  const auto attribute = [device](int name) {
    int value = 0;
    return cuDeviceGetAttribute(&value, name, device) == kDriverOk ? value : 0;
  };
  const int ordering = attribute(kDeviceWritesOrdering);
  const int options = attribute(kDeviceFlushOptions);
  DeviceFacts facts{.ipc = attribute(kDeviceUnifiedAddressing) != 0,
                    .can_flush = (options & kFlushOnHost) != 0,
                    .can_flush_in_stream = (options & kFlushInStream) != 0,
                    .suits_gdrcopy = true};
  if (ordering >= kScopeOwner) facts.ordered_for = FlushScope::kOwner;
  if (ordering >= kScopeAllDevices) facts.ordered_for = FlushScope::kAllDevices;
  return facts;
}

constexpr GpuDriver kDriver{
    .name = "CUDA",
    .prefix = "cuda",
    .legacy_open_is_process_wide = false,
    .max_event_records = 0,
    .releases_wait = false,
    .event_close_spoils = false,
    .query_touches_stream = false,

    .init = [] { return cuInit(0); },
    .error_name =
        [](DriverCode code) {
          const char* name = nullptr;
          return cuGetErrorName(code, &name) == kDriverOk ? name : "an unknown error";
        },
    .device_count = [](int* count) { return cuDeviceGetCount(count); },
    .device_uuid = [](Uuid* uuid, int device) { return cuDeviceGetUuid_v2(uuid, device); },
    .device_name = [](char* name, int size, int at) { return cuDeviceGetName(name, size, at); },
    .device_can_access_peer = [](int* can, int device,
                                 int peer) { return cuDeviceCanAccessPeer(can, device, peer); },
    .device_facts = FactsOf,

    .context_id = ContextId,
    .context_get = [](void** context) { return cuCtxGetCurrent(context); },
    .context_set = [](void* context) { return cuCtxSetCurrent(context); },
    .context_device = [](int* device) { return cuCtxGetDevice(device); },
    .primary_is_active =
        [](bool* active, int device) {
          unsigned flags = 0;
          int state = 0;
          const DriverCode code = cuDevicePrimaryCtxGetState(device, &flags, &state);
          *active = state != 0;
          return code;
        },
    .primary_retain = [](void** context, int at) { return cuDevicePrimaryCtxRetain(context, at); },
    .exchange_capture_mode = [](int* mode) { return cuThreadExchangeStreamCaptureMode(mode); },

    .buffer_id = BufferId,
    .describe = Describe,

    .mem_alloc = [](uintptr_t* base, size_t size) { return cuMemAlloc_v2(base, size); },
    .mem_free = [](uintptr_t base) { return cuMemFree_v2(base); },
    .legacy_export = [](IpcHandle* handle, uintptr_t at) { return cuIpcGetMemHandle(handle, at); },
    .legacy_open =
        [](uintptr_t* base, const IpcHandle& handle) {
          return cuIpcOpenMemHandle_v2(base, handle, kLazyEnablePeerAccess);
        },
    .legacy_close = [](uintptr_t base) { return cuIpcCloseMemHandle(base); },

    .vmm_granularity =
        [](size_t* granularity, int device) {
          const AllocationProperties properties = ChunkOn(device);
          return cuMemGetAllocationGranularity(granularity, &properties, kGranularityMinimum);
        },
    .vmm_create = CreateChunk,
    .vmm_release = [](uint64_t chunk) { return cuMemRelease(chunk); },
    .vmm_export = ExportChunk,
    .vmm_import =
        [](uint64_t* chunk, int descriptor) {
          return cuMemImportFromShareableHandle(chunk, AsOsHandle(descriptor),
                                                kHandleTypeDescriptor);
        },
    .vmm_reserve = [](uintptr_t* base,
                      size_t size) { return cuMemAddressReserve(base, size, 0, 0, 0); },
    .vmm_unreserve = [](uintptr_t base, size_t size) { return cuMemAddressFree(base, size); },
    .vmm_map = [](uintptr_t base, size_t size,
                  uint64_t chunk) { return cuMemMap(base, size, 0, chunk, 0); },
    .vmm_unmap = [](uintptr_t base, size_t size) { return cuMemUnmap(base, size); },
    .vmm_set_access =
        [](uintptr_t base, size_t size, int device, bool read_only) {
          const Access access{{kLocationDevice, device},
                              read_only ? kAccessRead : kAccessReadWrite};
          return cuMemSetAccess(base, size, &access, 1);
        },

    .pool_create =
        [](void** pool, int device) {
          const PoolProperties properties{.type = kAllocationTypePinned,
                                          .handle_types = kHandleTypeDescriptor,
                                          .location = {kLocationDevice, device}};
          return cuMemPoolCreate(pool, &properties);
        },
    .pool_alloc = [](uintptr_t* base, size_t size, void* pool,
                     void* stream) { return cuMemAllocFromPoolAsync(base, size, pool, stream); },
    .pool_export =
        [](int* descriptor, void* pool) {
          return cuMemPoolExportToShareableHandle(descriptor, pool, kHandleTypeDescriptor, 0);
        },
    .pool_import =
        [](void** pool, int descriptor) {
          return cuMemPoolImportFromShareableHandle(pool, AsOsHandle(descriptor),
                                                    kHandleTypeDescriptor, 0);
        },
    .pool_destroy = [](void* pool) { return cuMemPoolDestroy(pool); },
    .pool_set_access =
        [](void* pool, int device) {
          const Access access{{kLocationDevice, device}, kAccessReadWrite};
          return cuMemPoolSetAccess(pool, &access, 1);
        },
    .pool_export_pointer = [](IpcHandle* handle,
                              uintptr_t base) { return cuMemPoolExportPointer(handle, base); },
    .pool_import_pointer =
        [](uintptr_t* base, void* pool, const IpcHandle& handle) {
          IpcHandle copy = handle;
          return cuMemPoolImportPointer(base, pool, &copy);
        },

    .stream_create = [](void** stream) { return cuStreamCreate(stream, kStreamNonBlocking); },
    .stream_destroy = [](void* stream) { return cuStreamDestroy_v2(stream); },
    .stream_context = [](void** context, void* stream) { return cuStreamGetCtx(stream, context); },
    .stream_is_capturing = IsCapturing,
    .stream_query = [](void* stream) { return cuStreamQuery(stream); },
    .stream_synchronize = [](void* stream) { return cuStreamSynchronize(stream); },
    .stream_copy =
        [](void* stream, void* to, const void* from, size_t size) {
          return cuMemcpyAsync(std::bit_cast<uintptr_t>(to), std::bit_cast<uintptr_t>(from), size,
                               stream);
        },
    .stream_call = [](void* stream, HostFunction function,
                      void* argument) { return cuLaunchHostFunc(stream, function, argument); },
    .stream_wait_event = [](void* stream,
                            void* event) { return cuStreamWaitEvent(stream, event, 0); },
    .stream_steps = EnqueueSteps,
    .stream_id = StreamId,

    .host_pin = PinHost,
    .host_unpin = [](void* memory) { return cuMemHostUnregister(memory); },

    .event_create =
        [](void** event, bool interprocess) {
          return cuEventCreate(event,
                               kEventDisableTiming | (interprocess ? kEventInterprocess : 0));
        },
    .event_destroy = [](void* event) { return cuEventDestroy_v2(event); },
    .event_export = [](IpcHandle* handle, void* of) { return cuIpcGetEventHandle(handle, of); },
    .event_open = [](void** event,
                     const IpcHandle& handle) { return cuIpcOpenEventHandle(event, handle); },
    .event_record = [](void* event, void* stream) { return cuEventRecord(event, stream); },
    .event_query = [](void* event) { return cuEventQuery(event); },

    .flush =
        [](FlushScope scope) {
          return cuFlushGPUDirectRDMAWrites(
              kFlushCurrentContext, scope == FlushScope::kOwner ? kScopeOwner : kScopeAllDevices);
        },
    .stream_flush =
        [](void* stream) {
          WordOperation flush{.operation = kOperationFlush};
          return cuStreamBatchMemOp_v2(stream, 1, &flush, 0);
        },
};

const GpuDriver* Load(DriverLoad load, std::string* why_not) {
  void* library = OpenDriverLibrary({"libcuda.so.1"}, load, why_not);
  if (library == nullptr) return nullptr;
#define PEERMAP_FIND(symbol, ...) symbol.Find(library, #symbol);
  PEERMAP_CUDA_FUNCTIONS(PEERMAP_FIND)
#undef PEERMAP_FIND
  if (!cuDeviceGetUuid_v2.found()) {
    *why_not = "the driver is older than CUDA 11.4";
    return nullptr;
  }
  return &kDriver;
}

}  // namespace
}  // namespace cuda

const GpuDriver* LoadCudaDriver(DriverLoad load, std::string* why_not) {
  return cuda::Load(load, why_not);
}

}  // namespace peermap::internal
