// The GpuDriver table for AMD's HIP runtime. docs/hip.md lists how its releases differ.
#include <dlfcn.h>

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <string>

#include "client/backend/gpu/gpu_driver.h"
#include "client/backend/hip/hip_abi.h"
#include "client/backend/hip/hip_events.h"
#include "client/backend/hip/hip_ledger.h"
#include "client/backend/hip/hip_memory.h"
#include "client/backend/hip/hip_runtime.h"
#include "common/protocol/hip_uuid.h"

namespace peermap::internal {
namespace hip {
namespace {

// An interprocess event is a ring of this many slots, and ROCm 7 does not wrap round when it waits.
constexpr uint32_t kEventSlots = 32;

DriverCode Init() {
  // A library with no version in its name may be of any release.
  if (Version() < Release(5, 2) || Version() >= Release(8, 0)) {
    return HasDeviceFile() ? kDriverNotSupported : kDriverNoDevice;
  }
  // Without a GPU, what hipInit gives depends on the release; this gives kDriverNoDevice.
  int count = 0;
  return hipGetDeviceCount(&count);
}

DriverCode DeviceUuid(Uuid* uuid, int device) {
  Uuid bus{};
  DriverCode code = hipDeviceGetUuid(uuid, device);
  if (code == kDriverOk) {
    code = hipDeviceGetPCIBusId(reinterpret_cast<char*>(bus.data()), sizeof bus, device);
  }
  if (code == kDriverOk) *uuid = IdentifyHipDevice(*uuid, bus);
  return code;
}

DriverCode CurrentContext(void** context) {
  int device = 0;
  const DriverCode code = hipGetDevice(&device);
  *context = code == kDriverOk ? ContextOf(device) : nullptr;
  return code;
}

uint64_t ContextId(void* context) {
  if (context == nullptr && CurrentContext(&context) != kDriverOk) return 0;
  return (uint64_t{Ledger::Get().Resets(DeviceOf(context))} << 32U) | AsInteger(context);
}

DriverCode IsActive(bool* active, int device) {
  unsigned flags = 0;
  int allocated_on = 0;
  int current = -1;
  const DriverCode code = hipDevicePrimaryCtxGetState(device, &flags, &allocated_on);
  hipGetDevice(&current);
  *active = allocated_on != 0 || current == device;
  return code;
}

DriverCode RetainContext(void** context, int device) {
  int count = 0;
  const DriverCode code = hipGetDeviceCount(&count);
  if (code != kDriverOk) return code;
  if (device < 0 || device >= count) return kDriverInvalidValue;
  *context = ContextOf(device);
  return kDriverOk;
}

// hipStreamLegacy is the null stream, but not every call of ROCm 6.3 knows that.
void* Canonical(void* stream) { return AsInteger(stream) < kStreamPerThread ? nullptr : stream; }

uint64_t StreamId(void* stream) {
  return AsInteger(stream) == kStreamPerThread ? PerThreadStreamId() : AsInteger(Canonical(stream));
}

DriverCode StreamContext(void** context, void** green, void* stream) {
  *green = nullptr;
  if (AsInteger(stream) <= kStreamPerThread) return CurrentContext(context);
  const int device = hipGetStreamDeviceId(stream);
  if (device < 0) return kInvalidHandle;
  *context = ContextOf(device);
  return kDriverOk;
}

DriverCode IsCapturing(bool* capturing, void* stream) {
  int status = kCaptureStatusNone;
  const DriverCode code = hipStreamIsCapturing(stream, &status);
  *capturing = code == kCaptureImplicit || status != kCaptureStatusNone;
  return *capturing ? kDriverOk : code;
}

// hipLaunchHostFunc would do, but the early releases of ROCm 5 lack it.
DriverCode CallInStream(void* stream, void (*function)(void*), void* argument) {
  struct Call {
    void (*function)(void*);
    void* argument;
  };
  const StreamCallback run = [](void* /*stream*/, DriverCode /*status*/, void* erased) {
    const std::unique_ptr<Call> call(static_cast<Call*>(erased));
    call->function(call->argument);
  };
  auto* call = new Call{.function = function, .argument = argument};
  const DriverCode code = hipStreamAddCallback(stream, run, call, 0);
  if (code != kDriverOk) delete call;
  return code;
}

DriverCode EnqueueSteps(void* stream, const CellStep* steps, size_t count) {
  constexpr uint64_t kAllBits = ~uint64_t{0};
  DriverCode code = kDriverOk;
  for (size_t i = 0; i < count && code == kDriverOk; ++i) {
    void* word = AsPointer(steps[i].address);
    code = steps[i].waits
               ? hipStreamWaitValue64(stream, word, steps[i].value, kWaitAtLeast, kAllBits)
               : hipStreamWriteValue64(stream, word, steps[i].value, 0);
  }
  return code;
}

DriverCode PinHost(uintptr_t* address, void* memory, size_t size) {
  DriverCode code = hipHostRegister(memory, size, kRegisterMapped);
  if (code != kDriverOk) return code;
  // The library keeps some pinned memory and streams for good, and must learn when they are gone.
  Ledger::Get().KeepWitness();
  void* mapped = nullptr;
  code = hipHostGetDevicePointer(&mapped, memory, 0);
  if (code != kDriverOk) hipHostUnregister(memory);
  *address = AsInteger(mapped);
  return code;
}

DriverCode SetAccess(uintptr_t base, size_t size, int device, Permission permission) {
  constexpr std::array kFlags{0, kAccessRead, kAccessReadWrite};
  const Access access{.location = {.type = kLocationDevice, .id = device},
                      .flags = kFlags.at(static_cast<size_t>(permission))};
  return hipMemSetAccess(AsPointer(base), size, &access, 1);
}

Permission GetAccess(uintptr_t base, int device) {
  const Location location{.type = kLocationDevice, .id = device};
  uint64_t flags = 0;
  if (hipMemGetAccess(&flags, &location, AsPointer(base)) != kDriverOk) return Permission::kNone;
  // The runtime writes only the low half.
  if (static_cast<int>(flags) == kAccessRead) return Permission::kRead;
  return static_cast<int>(flags) == kAccessReadWrite ? Permission::kReadWrite : Permission::kNone;
}

template <typename... Arguments>
DriverCode Lacking(Arguments... /*arguments*/) {
  return kDriverNotSupported;
}

constinit GpuDriver driver{
    .name = "HIP",
    .prefix = "hip",
    .queues_variable = "GPU_MAX_HW_QUEUES",
    .legacy_open_is_process_wide = true,
    .max_event_records = 0,
    .releases_wait = true,
    .waiting_blocks_enqueues = false,
    .event_close_spoils = false,
    .query_touches_stream = true,

    .init = Init,
    .error_name = ErrorName,
    .device_count = [](int* count) { return hipGetDeviceCount(count); },
    .device_uuid = DeviceUuid,
    .device_name = [](char* name, int size, int at) { return hipDeviceGetName(name, size, at); },
    .device_can_access_peer = [](int* can, int device,
                                 int peer) { return hipDeviceCanAccessPeer(can, device, peer); },
    // HIP promises no order of remote writes, and has no flush.
    .device_facts = [](int /*device*/) { return DeviceFacts(); },
    .default_queues = [] { return size_t{4}; },
    // Integrated GPUs that ROCm does not support have a device file too.
    .misses_device = [] { return false; },

    .context_id = ContextId,
    .context_get = CurrentContext,
    // A thread cannot be without a device.
    .context_set =
        [](void* context) {
          return context == nullptr ? kDriverOk : hipSetDevice(DeviceOf(context));
        },
    .context_device = [](int* device) { return hipGetDevice(device); },
    .primary_is_active = IsActive,
    .primary_retain = RetainContext,
    .context_create = Lacking,
    .context_destroy = Lacking,
    .context_enable_peer = [](void* /*peer*/, int at) { return hipDeviceEnablePeerAccess(at, 0); },
    .free_memory = Lacking,
    .exchange_capture_mode = [](int* mode) { return hipThreadExchangeStreamCaptureMode(mode); },

    .buffer_id = BufferId,
    .describe = Describe,

    .mem_alloc = Allocate,
    .mem_free = Free,
    .mem_free_in_stream = Lacking,
    .legacy_export = [](IpcHandle* handle,
                        uintptr_t base) { return hipIpcGetMemHandle(handle, AsPointer(base)); },
    .legacy_open = OpenLegacy,
    .legacy_close = CloseLegacy,

    .vmm_granularity = Granularity,
    .vmm_create = CreateChunk,
    .vmm_release = ReleaseChunk,
    .vmm_export = ExportChunk,
    .vmm_import = ImportChunk,
    .vmm_reserve = Reserve,
    .vmm_unreserve = [](uintptr_t base,
                        size_t size) { return hipMemAddressFree(AsPointer(base), size); },
    .vmm_map =
        [](uintptr_t base, size_t size, uint64_t chunk) {
          return hipMemMap(AsPointer(base), size, 0, AsPointer(chunk), 0);
        },
    .vmm_unmap = Unmap,
    .vmm_set_access = SetAccess,
    .vmm_get_access = GetAccess,

    // No release says which pool a pointer is from, so Describe never reports an exportable one.
    .pool_create = Lacking,
    .pool_alloc = Lacking,
    .pool_export = Lacking,
    .pool_import = Lacking,
    .pool_destroy = Lacking,
    .pool_set_access = Lacking,
    .pool_export_pointer = Lacking,
    .pool_import_pointer = Lacking,

    .stream_create =
        [](void** stream) { return hipStreamCreateWithFlags(stream, kStreamNonBlocking); },
    .stream_destroy = [](void* stream) { return hipStreamDestroy(stream); },
    .stream_context = StreamContext,
    .stream_is_capturing = IsCapturing,
    .stream_query = [](void* stream) { return hipStreamQuery(stream); },
    .stream_synchronize = [](void* stream) { return hipStreamSynchronize(stream); },
    .stream_copy = [](void* stream, void* to, const void* from,
                      size_t size) { return hipMemcpyAsync(to, from, size, kCopyDefault, stream); },
    // hipMemcpyPeerAsync is the plain copy under another name.
    .stream_copy_peer = Lacking,
    .stream_copy_rows =
        [](void* stream, void* to, size_t to_stride, const void* from, size_t from_stride,
           size_t bytes, size_t rows) {
          return hipMemcpy2DAsync(to, to_stride, from, from_stride, bytes, rows, kCopyDefault,
                                  stream);
        },
    .stream_call = CallInStream,
    .stream_wait_event = WaitForEvent,
    .stream_steps = EnqueueSteps,
    .stream_id = StreamId,
    // The library has no kernels for AMD GPUs, and a captured operation needs them.
    .capture_id = Lacking,
    .capture_keep = Lacking,
    .capture_get_tips = Lacking,
    .capture_set_tips = Lacking,

    .kernel_load = Lacking,
    .kernel_launch = Lacking,

    .host_pin = PinHost,
    .host_unpin = [](void* memory) { return hipHostUnregister(memory); },

    .event_create = CreateEvent,
    .event_destroy = DestroyEvent,
    .event_export = [](IpcHandle* handle, void* of) { return hipIpcGetEventHandle(handle, of); },
    .event_open = OpenEvent,
    .event_record = [](void* event, void* stream) { return RecordEvent(event, Canonical(stream)); },
    .event_query = [](void* event) { return hipEventQuery(event); },

    .flush = [](FlushScope /*scope*/) { return kDriverNotSupported; },
    .stream_flush = [](void* /*stream*/) { return kDriverNotSupported; },
};

}  // namespace
}  // namespace hip

const GpuDriver* LoadHipDriver(DriverLoad load, LoadFailure* failure) {
  // Other threads may be using the table, so it is filled in only once.
  static bool loaded = false;
  if (!loaded) {
    void* library = hip::LoadRuntime(load, failure);
    if (library == nullptr) return nullptr;
    if (dlsym(library, hip::kFunctionNewIn7) != nullptr) {
      hip::driver.max_event_records = hip::kEventSlots;
      hip::driver.event_close_spoils = true;
    }
    loaded = true;
  }
  return &hip::driver;
}

}  // namespace peermap::internal
