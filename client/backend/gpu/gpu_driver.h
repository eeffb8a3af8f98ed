// All that peermap asks of a GPU driver, as one table of functions. Each vendor fills it in from
// its own library at run time, and the code that uses it knows no vendor.
#ifndef PEERMAP_CLIENT_BACKEND_GPU_GPU_DRIVER_H_
#define PEERMAP_CLIENT_BACKEND_GPU_GPU_DRIVER_H_

#include <array>
#include <atomic>
#include <cstddef>
#include <cstdint>
#include <string>

namespace peermap::internal {

// A driver's own error number. The vendors agree on those that peermap tells apart.
using DriverCode = int;
inline constexpr DriverCode kDriverOk = 0;
inline constexpr DriverCode kDriverInvalidValue = 1;
inline constexpr DriverCode kDriverOutOfMemory = 2;
inline constexpr DriverCode kDriverNotInitialized = 3;
inline constexpr DriverCode kDriverNoDevice = 100;
inline constexpr DriverCode kDriverInvalidDevice = 101;
inline constexpr DriverCode kDriverInvalidContext = 201;
inline constexpr DriverCode kDriverInvalidHandle = 400;
inline constexpr DriverCode kDriverMapFailed = 205;
inline constexpr DriverCode kDriverAlreadyMapped = 208;
inline constexpr DriverCode kDriverNoPeerAccess = 217;
inline constexpr DriverCode kDriverOperatingSystem = 304;
inline constexpr DriverCode kDriverNotReady = 600;
inline constexpr DriverCode kDriverNotSupported = 801;
inline constexpr DriverCode kDriverIllegalAddress = 700;
inline constexpr DriverCode kDriverPeerAlreadyEnabled = 704;
inline constexpr DriverCode kDriverTooManyPeers = 711;
inline constexpr DriverCode kDriverLaunchFailed = 719;

// Whether a context that gives this error will run no more work: a kernel's errors, a contained
// fault, a leak of tensor memory, and being ended by MPS or by another device.
constexpr bool IsFatal(DriverCode code) {
  return (code >= kDriverIllegalAddress && code <= kDriverLaunchFailed) || code == 226 ||
         code == 721 || code == 810 || code == 911;
}

// The handle of the per-thread default stream. Lower handles name the legacy default stream.
inline constexpr uintptr_t kStreamPerThread = 2;

// An id for that stream, where a driver has only its handle. No handle or driver's id is as large.
inline uint64_t PerThreadStreamId() {
  static constinit std::atomic<uint64_t> last = uint64_t{1} << 63;
  thread_local const uint64_t kOwn = ++last;
  return kOwn;
}

// What a device may do with VMM or pool memory.
enum class Permission : uint8_t { kNone, kRead, kReadWrite };

// A legacy memory handle, an event handle, or the export data of a pointer from a pool.
struct IpcHandle {
  std::array<char, 64> bytes;
};

// What a driver knows about the allocation or VMM chunk that contains a pointer.
struct PointerFacts {
  enum class Origin : uint8_t {
    kUnknown,
    kLegacy,
    kVmm,
    kPool,
    kManaged,
    kPinnedHost,
    // Device memory that has no handle of any kind, such as another process's legacy memory.
    kOther,
  };
  Origin origin = Origin::kUnknown;
  // False if the driver says that this VMM chunk or pool has no descriptor handle type.
  bool exportable = true;
  int device = 0;
  uint64_t buffer_id = 0;
  uintptr_t base = 0;
  size_t size = 0;
  uintptr_t reservation_base = 0;  // For VMM; the chunk itself if the driver does not say.
  size_t reservation_size = 0;
  void* context = nullptr;  // For legacy memory: the one in which to ask for its handle.
  void* pool = nullptr;
};

// What a stream does to a 64-bit word in pinned host memory: write the value, or wait until the
// word has at least that.
struct CellStep {
  uintptr_t address = 0;
  uint64_t value = 0;
  bool waits = false;
  // The write changes only the word's low half. Only a driver that can capture graphs has this.
  bool narrow = false;
  // No other stream or process waits for the write, so the host may put it off.
  bool quiet = false;
  // The word's SleepFlag, if all of its waiters use one. Only a host stream reads it.
  std::atomic<uint8_t>* sleep = nullptr;
};
inline constexpr size_t kMaxCellSteps = 16;

// Which devices must see a network adapter's writes. Each scope includes the ones before it.
enum class FlushScope : uint8_t { kNone, kOwner, kAllDevices };

struct DeviceFacts {
  bool ipc = true;
  // Who sees remote writes without a flush.
  FlushScope ordered_for = FlushScope::kNone;
  bool can_flush = false;
  bool can_flush_in_stream = false;
  // Whether GDRCopy, if it is installed, knows this vendor's memory.
  bool suits_gdrcopy = false;
  // Whether the device and its driver can run the library's kernels.
  bool runs_kernels = false;
};

// No entry is null: a function that the loaded release lacks returns kDriverNotSupported. A driver
// without contexts supplies a stand-in context for each device.
struct GpuDriver {
  // For messages: "CUDA", and the prefix of the runtime API's calls, "cuda".
  const char* name;
  const char* prefix;
  // The environment variable that says how many hardware queues a context's streams share.
  const char* queues_variable;
  // Whether one legacy open serves every device, and must not be repeated while it is open.
  bool legacy_open_is_process_wide;
  // How often an interprocess event may be recorded; 0 for no limit.
  uint32_t max_event_records;
  // Whether unmapping VMM memory, and destroying a stream or an interprocess event, wait for work.
  bool releases_wait;
  // Whether a close or free that waits for queued work also blocks other threads' enqueues.
  bool waiting_blocks_enqueues;
  // Whether closing an opened event makes it read as complete to all who open it later.
  bool event_close_spoils;
  // Whether querying an event touches the stream of its last record, which may have been destroyed,
  // or be capturing a graph.
  bool query_touches_stream;

  DriverCode (*init)();
  const char* (*error_name)(DriverCode code);
  DriverCode (*device_count)(int* count);
  DriverCode (*device_uuid)(std::array<uint8_t, 16>* uuid, int device);
  DriverCode (*device_name)(char* name, int size, int device);
  DriverCode (*device_can_access_peer)(int* can, int device, int peer);
  DeviceFacts (*device_facts)(int device);
  // How many hardware queues there are if `queues_variable` does not say.
  size_t (*default_queues)();
  // Whether the process should have a device, for a driver that finds none.
  bool (*misses_device)();

  // A unique id for one lifetime of a context, or of the current context if `context` is null. 0 if
  // there is no such context. Warm opens call this.
  uint64_t (*context_id)(void* context);
  DriverCode (*context_get)(void** context);
  DriverCode (*context_set)(void* context);
  DriverCode (*context_device)(int* device);
  DriverCode (*primary_is_active)(bool* active, int device);
  DriverCode (*primary_retain)(void** context, int device);
  // Makes the smallest context that there can be, and leaves the current one current.
  DriverCode (*context_create)(void** context, int device);
  DriverCode (*context_destroy)(void* context);
  // Lets the current context's kernels use the legacy memory of another device's context.
  DriverCode (*context_enable_peer)(void* peer, int device);
  // Of the current context's device.
  DriverCode (*free_memory)(size_t* bytes);
  // Sets the calling thread's capture mode and gives back the old one.
  DriverCode (*exchange_capture_mode)(int* mode);

  // Neither of these two needs a context, makes one, or disturbs the caller's last-error state.
  // 0 if the driver does not know the address. Warm exports call this.
  uint64_t (*buffer_id)(uintptr_t address);
  PointerFacts (*describe)(uintptr_t address);

  DriverCode (*mem_alloc)(uintptr_t* base, size_t size);
  // Also closes a pointer imported from a pool.
  DriverCode (*mem_free)(uintptr_t base);
  // Frees the same kinds of memory as `mem_free`. The free takes effect when the stream is
  // synchronised, and waits for no other stream.
  DriverCode (*mem_free_in_stream)(uintptr_t base, void* stream);
  DriverCode (*legacy_export)(IpcHandle* handle, uintptr_t base);
  // Enables peer access as needed.
  DriverCode (*legacy_open)(uintptr_t* base, const IpcHandle& handle);
  DriverCode (*legacy_close)(uintptr_t base);

  // Chunks are made with, and exported as, the descriptor handle type.
  DriverCode (*vmm_granularity)(size_t* granularity, int device);
  DriverCode (*vmm_create)(uint64_t* chunk, size_t size, int device);
  DriverCode (*vmm_release)(uint64_t chunk);
  // Exports the chunk that is mapped at `base`.
  DriverCode (*vmm_export)(int* descriptor, uintptr_t base);
  // The caller keeps the descriptor open until it has set access, and then closes it.
  DriverCode (*vmm_import)(uint64_t* chunk, int descriptor);
  DriverCode (*vmm_reserve)(uintptr_t* base, size_t size);
  DriverCode (*vmm_unreserve)(uintptr_t base, size_t size);
  DriverCode (*vmm_map)(uintptr_t base, size_t size, uint64_t chunk);
  DriverCode (*vmm_unmap)(uintptr_t base, size_t size);
  DriverCode (*vmm_set_access)(uintptr_t base, size_t size, int device, Permission permission);
  Permission (*vmm_get_access)(uintptr_t base, int device);

  // With the descriptor handle type.
  DriverCode (*pool_create)(void** pool, int device);
  DriverCode (*pool_alloc)(uintptr_t* base, size_t size, void* pool, void* stream);
  DriverCode (*pool_export)(int* descriptor, void* pool);
  DriverCode (*pool_import)(void** pool, int descriptor);
  DriverCode (*pool_destroy)(void* pool);
  DriverCode (*pool_set_access)(void* pool, int device, Permission permission);
  DriverCode (*pool_export_pointer)(IpcHandle* handle, uintptr_t base);
  DriverCode (*pool_import_pointer)(uintptr_t* base, void* pool, const IpcHandle& handle);

  // Streams are non-blocking.
  DriverCode (*stream_create)(void** stream);
  DriverCode (*stream_destroy)(void* stream);
  // For a default stream, the current context. A green context has no memory of its own: for its
  // streams `context` is the primary one, and `green` is set.
  DriverCode (*stream_context)(void** context, void** green, void* stream);
  DriverCode (*stream_is_capturing)(bool* capturing, void* stream);
  DriverCode (*stream_query)(void* stream);
  DriverCode (*stream_synchronize)(void* stream);
  DriverCode (*stream_copy)(void* stream, void* to, const void* from, size_t size);
  // Copies between two devices, which need not have access to each other's memory.
  DriverCode (*stream_copy_peer)(void* stream, void* to, void* to_context, const void* from,
                                 void* from_context, size_t size);
  DriverCode (*stream_copy_rows)(void* stream, void* to, size_t to_stride, const void* from,
                                 size_t from_stride, size_t bytes, size_t rows);
  DriverCode (*stream_call)(void* stream, void (*function)(void*), void* argument);
  DriverCode (*stream_wait_event)(void* stream, void* event);
  // At most kMaxCellSteps, in order.
  DriverCode (*stream_steps)(void* stream, const CellStep* steps, size_t count);
  // An id that differs from those of the context's other streams and, where the driver allows, from
  // those of destroyed streams.
  uint64_t (*stream_id)(void* stream);
  // For a capturing stream. The driver calls `release` once its graph, and every instance and
  // launch of that graph, has ended. It also does so after a failure.
  DriverCode (*capture_id)(uint64_t* id, void* stream);
  DriverCode (*capture_keep)(void* stream, void (*release)(void*), void* object);
  // The graph nodes that the stream's next operation will depend on.
  DriverCode (*capture_get_tips)(void* const** nodes, size_t* count, void* stream);
  DriverCode (*capture_set_tips)(void* stream, void* const* nodes, size_t count);

  // Loads PTX into the current context, after waiting for the context's queued work.
  DriverCode (*kernel_load)(void** kernel, const char* text, const char* name);
  DriverCode (*kernel_launch)(void* kernel, unsigned blocks, unsigned threads, void* stream,
                              void** parameters);

  // Gives the address at which the current context reaches the memory.
  DriverCode (*host_pin)(uintptr_t* address, void* memory, size_t size);
  DriverCode (*host_unpin)(void* memory);

  // Events are created with timing disabled.
  DriverCode (*event_create)(void** event, bool interprocess);
  DriverCode (*event_destroy)(void* event);
  DriverCode (*event_export)(IpcHandle* handle, void* event);
  DriverCode (*event_open)(void** event, const IpcHandle& handle);
  DriverCode (*event_record)(void* event, void* stream);
  DriverCode (*event_query)(void* event);

  // Flushes remote writes to the current context's device.
  DriverCode (*flush)(FlushScope scope);
  DriverCode (*stream_flush)(void* stream);
};

// The capture mode in which a thread's calls do not disturb other threads' graph captures.
inline constexpr int kRelaxedCaptureMode = 2;

enum class DriverLoad : uint8_t {
  // Only if the process has the library loaded already.
  kIfResident,
  kAlways,
};

struct LoadFailure {
  std::string reason;
  // Whether the process was meant to have this driver: it is installed but does not load, or its
  // GPU is there without it.
  bool broken = false;
};

// Each gives its table, which lives as long as the process, or null and the reason. Loading does
// not initialise the driver. Callers do not call these concurrently.
const GpuDriver* LoadCudaDriver(DriverLoad load, LoadFailure* failure);
const GpuDriver* LoadHipDriver(DriverLoad load, LoadFailure* failure);

}  // namespace peermap::internal

#endif  // PEERMAP_CLIENT_BACKEND_GPU_GPU_DRIVER_H_
