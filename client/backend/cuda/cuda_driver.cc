// The GpuDriver table for NVIDIA's driver API.
#include <array>
#include <atomic>
#include <bit>
#include <cstdint>
#include <map>
#include <string>

#include "client/backend/cuda/cuda_abi.h"
#include "client/backend/cuda/nvidia_presence.h"
#include "client/backend/gpu/driver_library.h"
#include "client/backend/gpu/gpu_driver.h"
#include "common/os/mutex.h"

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

// Without `rdma_capable`, neither GDRCopy nor a network adapter can pin the chunk.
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

uint64_t BufferId(uintptr_t address) {
  uint64_t id = 0;
  auto name = kAttributeBufferId;
  void* value = &id;
  // A third faster than the call for one attribute. It leaves 0 for an unknown address.
  return cuPointerGetAttributes(1, &name, &value, address) == kDriverOk ? id : 0;
}

// Before CUDA 12 a context has no id, and a device reset leaves its handle as it was. The reset
// frees the context's pinned memory, though, so the buffer id of one pinned byte stands in.
uint64_t IdOfWitness(void* context) {
  void* current = nullptr;
  if (cuCtxGetCurrent(&current) != kDriverOk) return 0;
  if (context == nullptr) context = current;
  if (context == nullptr) return 0;
  struct Witness {
    void* byte = nullptr;
    uint64_t id = 0;
  };
  static constinit Mutex mutex;
  static auto* const kWitnesses PEERMAP_POINTEE_GUARDED_BY(mutex) = new std::map<void*, Witness>;
  const MutexLock lock(mutex);
  Witness& witness = (*kWitnesses)[context];
  if (witness.id != 0 && BufferId(std::bit_cast<uintptr_t>(witness.byte)) == witness.id) {
    return witness.id;
  }
  int mode = kRelaxedCaptureMode;
  cuThreadExchangeStreamCaptureMode(&mode);
  const bool made =
      cuCtxSetCurrent(context) == kDriverOk && cuMemAllocHost_v2(&witness.byte, 1) == kDriverOk;
  cuCtxSetCurrent(current);
  cuThreadExchangeStreamCaptureMode(&mode);
  return witness.id = made ? BufferId(std::bit_cast<uintptr_t>(witness.byte)) : 0;
}

uint64_t ContextId(void* context) {
  uint64_t id = 0;
  const DriverCode code = cuCtxGetId(context, &id);
  // The driver may count from 0.
  if (code == kDriverOk) return id + 1;
  return code == kDriverNotSupported ? IdOfWitness(context) : 0;
}

// The limits halve what the context takes.
DriverCode CreateSmallContext(void** context, int device) {
  const DriverCode code = cuCtxCreate_v2(context, 0, device);
  if (code != kDriverOk) return code;
  for (const int limit : {kLimitStack, kLimitHeap, kLimitPrintf}) cuCtxSetLimit(limit, 0);
  cuCtxPopCurrent_v2(nullptr);
  return kDriverOk;
}

DriverCode AskStreamContext(void** context, void** green, void* stream) {
  const DriverCode code = cuStreamGetCtx_v2(stream, context, green);
  return code == kDriverNotSupported ? cuStreamGetCtx(stream, context) : code;
}

// Querying the legacy stream would break the graph capture of any blocking stream. The per-thread
// stream has the same context, but the query is refused in a green context. The query also creates
// that stream, so contexts that are not green are cached.
DriverCode DefaultStreamContext(void** context, void** green) {
  static constinit std::array<std::atomic<uint64_t>, 64> plain_ids{};
  const uint64_t id = ContextId(nullptr);
  std::atomic<uint64_t>& known = plain_ids.at(id % plain_ids.size());
  if (id != 0 && known == id) return cuCtxGetCurrent(context);
  const DriverCode code = AskStreamContext(context, green, std::bit_cast<void*>(kStreamPerThread));
  if (code == kDriverOk) known = id;
  return code == kDriverInvalidHandle ? AskStreamContext(context, green, nullptr) : code;
}

DriverCode StreamContext(void** context, void** green, void* stream) {
  *green = nullptr;
  return std::bit_cast<uintptr_t>(stream) < kStreamPerThread
             ? DefaultStreamContext(context, green)
             : AskStreamContext(context, green, stream);
}

Access AccessFor(int device, Permission permission) {
  constexpr std::array kFlags{0, kAccessRead, kAccessReadWrite};
  return {{kLocationDevice, device}, kFlags.at(static_cast<size_t>(permission))};
}

Permission GetAccess(uintptr_t base, int device) {
  const Location location{kLocationDevice, device};
  uint64_t flags = 0;
  if (cuMemGetAccess(&flags, &location, base) != kDriverOk || flags == 0) return Permission::kNone;
  return flags == kAccessRead ? Permission::kRead : Permission::kReadWrite;
}

size_t DefaultQueues() {
  int under_mps = 0;
  cuDeviceGetAttribute(&under_mps, kDeviceMpsEnabled, 0);
  return under_mps != 0 ? 2 : 8;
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

// A batch takes one entry in the stream's queue, and little more time than a single step. The
// driver refuses the flag that would skip a write's memory barrier.
DriverCode EnqueueSteps(void* stream, const CellStep* steps, size_t count) {
  std::array<WordOperation, kMaxCellSteps> batch{};
  for (size_t i = 0; i < count; ++i) {
    const int write = steps[i].narrow ? kOperationWriteHalf : kOperationWrite;
    batch.at(i) = {.operation = steps[i].waits ? kOperationWait : write,
                   .address = steps[i].address,
                   .value = steps[i].value,
                   .flags = steps[i].waits ? kWaitAtLeast : 0};
  }
  return cuStreamBatchMemOp_v2(stream, count, batch.data(), 0);
}

uint64_t StreamId(void* stream) {
  uint64_t id = 0;
  if (cuStreamGetId(stream, &id) == kDriverOk) return id;
  // Before CUDA 12 there is only the handle.
  const auto handle = std::bit_cast<uintptr_t>(stream);
  return handle == kStreamPerThread ? PerThreadStreamId() : handle;
}

DriverCode CopyRows(void* stream, void* to, size_t to_stride, const void* from, size_t from_stride,
                    size_t bytes, size_t rows) {
  const auto plane = [](const void* address, size_t stride) {
    return Plane{.memory_type = kMemoryTypeUnified,
                 .address = std::bit_cast<uintptr_t>(address),
                 .stride = stride};
  };
  const PlaneCopy copy{plane(from, from_stride), plane(to, to_stride), bytes, rows};
  return cuMemcpy2DAsync_v2(&copy, stream);
}

DriverCode FindCapture(uint64_t* id, void** graph, void* stream) {
  int state = 0;
  const DriverCode code = cuStreamGetCaptureInfo_v2(stream, &state, id, graph, nullptr, nullptr);
  return code != kDriverOk || state == kCaptureActive ? code : kDriverInvalidValue;
}

DriverCode KeepWithGraph(void* stream, HostFunction release, void* object) {
  uint64_t id = 0;
  void* graph = nullptr;
  void* holder = nullptr;
  DriverCode code = FindCapture(&id, &graph, stream);
  if (code == kDriverOk) code = cuUserObjectCreate(&holder, object, release, 1, kUserObjectNoSync);
  if (code != kDriverOk) {
    release(object);
    return code;
  }
  code = cuGraphRetainUserObject(graph, holder, 1, kUserObjectMove);
  if (code != kDriverOk) cuUserObjectRelease(holder, 1);
  return code;
}

// The module lasts as long as its context.
DriverCode LoadKernel(void** kernel, const char* text, const char* name) {
  void* module = nullptr;
  const DriverCode code = cuModuleLoadData(&module, text);
  return code == kDriverOk ? cuModuleGetFunction(kernel, module, name) : code;
}

DriverCode PinHost(uintptr_t* address, void* memory, size_t size) {
  DriverCode code = cuMemHostRegister_v2(memory, size, kRegisterDeviceMap);
  if (code != kDriverOk) return code;
  code = cuMemHostGetDevicePointer_v2(address, memory, 0);
  if (code != kDriverOk) cuMemHostUnregister(memory);
  return code;
}

DeviceFacts FactsOf(int device) {
  // An attribute that the driver does not know counts as unsupported.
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
  // The kernels are compiled by CUDA 12.0, for compute capability 7.0.
  int version = 0;
  cuDriverGetVersion(&version);
  facts.runs_kernels = version >= 12000 && attribute(kDeviceComputeMajor) >= 7;
  return facts;
}

constexpr GpuDriver kDriver{
    .name = "CUDA",
    .prefix = "cuda",
    .queues_variable = "CUDA_DEVICE_MAX_CONNECTIONS",
    .legacy_open_is_process_wide = false,
    .max_event_records = 0,
    .releases_wait = false,
    .waiting_blocks_enqueues = true,
    .event_close_spoils = false,
    .query_touches_stream = false,

    .init =
        [] {
          // The toolkit's stub is for linking on machines that have no GPU.
          const DriverCode code = cuInit(0);
          return code == kStubLibrary && !MayOpenNvidiaGpu() ? kDriverNoDevice : code;
        },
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
    .default_queues = DefaultQueues,
    .misses_device = [] { return MayOpenNvidiaGpu() || HasUnclaimedNvidiaGpu(); },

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
    .context_create = CreateSmallContext,
    .context_destroy = [](void* context) { return cuCtxDestroy_v2(context); },
    .context_enable_peer = [](void* peer,
                              int /*device*/) { return cuCtxEnablePeerAccess(peer, 0); },
    .free_memory =
        [](size_t* bytes) {
          size_t total = 0;
          return cuMemGetInfo_v2(bytes, &total);
        },
    .exchange_capture_mode = [](int* mode) { return cuThreadExchangeStreamCaptureMode(mode); },

    .buffer_id = BufferId,
    .describe = Describe,

    .mem_alloc = [](uintptr_t* base, size_t size) { return cuMemAlloc_v2(base, size); },
    .mem_free = [](uintptr_t base) { return cuMemFree_v2(base); },
    .mem_free_in_stream = [](uintptr_t base, void* stream) { return cuMemFreeAsync(base, stream); },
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
        [](uintptr_t base, size_t size, int device, Permission permission) {
          const Access access = AccessFor(device, permission);
          return cuMemSetAccess(base, size, &access, 1);
        },
    .vmm_get_access = GetAccess,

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
        [](void* pool, int device, Permission permission) {
          const Access access = AccessFor(device, permission);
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
    .stream_context = StreamContext,
    .stream_is_capturing = IsCapturing,
    .stream_query = [](void* stream) { return cuStreamQuery(stream); },
    .stream_synchronize = [](void* stream) { return cuStreamSynchronize(stream); },
    .stream_copy =
        [](void* stream, void* to, const void* from, size_t size) {
          return cuMemcpyAsync(std::bit_cast<uintptr_t>(to), std::bit_cast<uintptr_t>(from), size,
                               stream);
        },
    .stream_copy_peer =
        [](void* stream, void* to, void* to_context, const void* from, void* from_context,
           size_t size) {
          return cuMemcpyPeerAsync(std::bit_cast<uintptr_t>(to), to_context,
                                   std::bit_cast<uintptr_t>(from), from_context, size, stream);
        },
    .stream_copy_rows = CopyRows,
    .stream_call = [](void* stream, HostFunction function,
                      void* argument) { return cuLaunchHostFunc(stream, function, argument); },
    .stream_wait_event = [](void* stream,
                            void* event) { return cuStreamWaitEvent(stream, event, 0); },
    .stream_steps = EnqueueSteps,
    .stream_id = StreamId,
    .capture_id = [](uint64_t* id, void* stream) { return FindCapture(id, nullptr, stream); },
    .capture_keep = KeepWithGraph,
    .capture_get_tips =
        [](void* const** nodes, size_t* count, void* stream) {
          int state = 0;
          return cuStreamGetCaptureInfo_v2(stream, &state, nullptr, nullptr, nodes, count);
        },
    .capture_set_tips =
        [](void* stream, void* const* nodes, size_t count) {
          return cuStreamUpdateCaptureDependencies(stream, const_cast<void**>(nodes), count,
                                                   kSetDependencies);
        },

    .kernel_load = LoadKernel,
    .kernel_launch =
        [](void* kernel, unsigned blocks, unsigned threads, void* stream, void** parameters) {
          return cuLaunchKernel(kernel, blocks, 1, 1, threads, 1, 1, 0, stream, parameters,
                                nullptr);
        },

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

const GpuDriver* Load(DriverLoad load, LoadFailure* failure) {
  void* library = OpenDriverLibrary({"libcuda.so.1"}, load, failure);
  if (library == nullptr) {
    failure->broken |= load == DriverLoad::kAlways && MayOpenNvidiaGpu();
    return nullptr;
  }
#define PEERMAP_FIND(symbol, ...) symbol.Find(library, #symbol);
  PEERMAP_CUDA_FUNCTIONS(PEERMAP_FIND)
#undef PEERMAP_FIND
  if (!cuDeviceGetUuid_v2.found()) {
    *failure = {.reason = "the driver is older than CUDA 11.4", .broken = true};
    return nullptr;
  }
  return &kDriver;
}

}  // namespace
}  // namespace cuda

const GpuDriver* LoadCudaDriver(DriverLoad load, LoadFailure* failure) {
  return cuda::Load(load, failure);
}

}  // namespace peermap::internal
