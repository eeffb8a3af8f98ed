// A vendor-neutral GPU that several processes share, for driver shims to stand on. A shim only
// translates types; where the vendors differ in behaviour, it says so in its Traits.
//
// Environment, read by Init:
//   FAKE_GPU_DIR        A folder that all the processes can write. Unset, there is no device.
//   FAKE_GPU_DEVICES    How many devices the node has, at most 8. Default 2.
//   FAKE_GPU_NO_PEER=1  No device can reach another's memory.
//   FAKE_GPU_NO_VMM=1   No virtual memory management.
//   FAKE_GPU_NO_POOLS=1 No exportable pools.
//   FAKE_GPU_NEW_STREAMS_WAIT=1  Creating a stream waits for the context's work, as it can in CUDA.
//   FAKE_GPU_CLASHES=1  A legacy handle does not open while another that it overlaps is open. CUDA
//                       refuses some such opens, but which ones is not known.
//   FAKE_GPU_CONTEXT_MS How long making a context that is not the primary one takes. Default 0.
//
// Everything is thread-safe. Before Init, and in a child forked after it, every call gives
// kNotInitialized. A `device` is an ordinal among those that this process sees.
#ifndef PEERMAP_TESTS_FAKE_GPU_CORE_H_
#define PEERMAP_TESTS_FAKE_GPU_CORE_H_

#include <array>
#include <cstddef>
#include <cstdint>
#include <string_view>

namespace peermap::fake_gpu {

// The vendors agree on these numbers.
using Code = int;
inline constexpr Code kOk = 0;
inline constexpr Code kInvalidValue = 1;
inline constexpr Code kOutOfMemory = 2;
inline constexpr Code kNotInitialized = 3;
inline constexpr Code kNoDevice = 100;
inline constexpr Code kInvalidDevice = 101;
inline constexpr Code kInvalidContext = 201;
inline constexpr Code kMapFailed = 205;
inline constexpr Code kAlreadyMapped = 208;
inline constexpr Code kPeerAccessUnsupported = 217;
inline constexpr Code kOperatingSystem = 304;
inline constexpr Code kInvalidHandle = 400;
inline constexpr Code kIllegalState = 401;
inline constexpr Code kNotFound = 500;
inline constexpr Code kNotReady = 600;
inline constexpr Code kIllegalAddress = 700;
inline constexpr Code kPeerAccessAlreadyEnabled = 704;
inline constexpr Code kContextIsDestroyed = 709;
inline constexpr Code kNotPermitted = 800;
inline constexpr Code kNotSupported = 801;
inline constexpr Code kCaptureUnsupported = 900;
inline constexpr Code kCaptureInvalidated = 901;
inline constexpr Code kCaptureImplicit = 906;
inline constexpr Code kUnknown = 999;

inline constexpr size_t kGranularity = size_t{2} << 20;
// An enqueue blocks while its stream has this much unfinished work.
inline constexpr size_t kQueueDepth = 1020;
inline constexpr size_t kDeviceMemory = size_t{64} << 30;

using Handle = std::array<char, 64>;
using Uuid = std::array<uint8_t, 16>;

// The defaults are CUDA's.
struct Traits {
  // Lists the node's devices that this process sees, by index, in the order in which it sees them.
  const char* visible_devices_variable = "CUDA_VISIBLE_DEVICES";
  // Says how many hardware queues a context has. A stream takes a free one when it gets work, and
  // else shares one. A wait holds up all later work in its queue.
  const char* queues_variable = "CUDA_DEVICE_MAX_CONNECTIONS";
  int default_queues = 8;
  // While a free waits for a context's work, it blocks that context's enqueues. A legacy close
  // blocks those of the current context.
  bool waiting_blocks_enqueues = true;
  // A legacy handle opens on a GPU that the process cannot see, given peer access.
  bool opens_hidden_legacy = true;
  // Each thread has a device, at first 0, whose primary context is made when a call needs it.
  bool implicit_contexts = false;
  // If not, each open of a legacy handle gives another pointer, which one close ends.
  bool legacy_open_is_counted = true;
  // Opened legacy memory serves every device that has peer access, not only the opener's.
  bool legacy_open_is_process_wide = false;
  // Each export of one allocation gives other bytes.
  bool legacy_handles_vary = false;
  // Memory that was ever exported as a legacy handle stays in use until its owner exits.
  bool legacy_export_pins = false;
  // MemSetAccess on an imported chunk gives kInvalidValue once its descriptor has been closed.
  bool access_needs_open_descriptor = false;
  // A wait or query on an interprocess event recorded more often gives kInvalidValue. 0: no limit.
  uint32_t max_event_records = 0;
  // An event of another user or /dev/shm opens and always reads as complete, instead of kMapFailed.
  bool foreign_event_reads_complete = false;
  // Destroying an interprocess event waits for its latest record, and for its context's work.
  bool event_destroy_waits = false;
  // Once an importer has destroyed an event, later opens of it always read as complete.
  bool event_close_spoils = false;
  // A query invalidates a capture on the stream of the event's latest record in this process.
  bool query_touches_stream = false;
  // MemMap and MemUnmap wait for the default streams, and so for all blocking ones.
  bool mapping_waits = false;
  // A destroyed stream gives an error. Otherwise using it ends the process, as it may on CUDA.
  bool checks_streams = false;
};

// Each of a shim's entry points starts with this, under its exported name. It counts the call and
// gives the failure that a test has injected (hooks.h), or kOk. Needs no Init.
Code Enter(std::string_view function);

// Idempotent and cheap to repeat; the first call's traits hold.
Code Init(const Traits& traits);
// kOk once Init has succeeded in this process.
Code CheckInitialized();

// Devices.

struct DeviceInfo {
  Uuid uuid;
  const char* name;
  bool has_vmm;
  bool has_exportable_pools;
};

Code DeviceCount(int* count);
Code DeviceDescribe(DeviceInfo* info, int device);
Code DeviceCanAccessPeer(bool* can, int device, int peer);

// Contexts. A primary context keeps its handle for good.

Code PrimaryRetain(void** context, int device);
Code PrimaryRelease(int device);
Code PrimaryReset(int device);
Code PrimaryIsActive(bool* active, int device);
// The new context becomes current, until ContextPop.
Code ContextCreate(void** context, int device);
Code ContextPop();
// Halves the memory that the current context takes.
Code ContextShrink();
// A part of the primary context, with an id and streams of its own.
Code GreenContextCreate(void** context, int device);
// Waits for the work of all contexts, and blocks no enqueue.
Code ContextDestroy(void* context);
Code ContextGetCurrent(void** context);
Code ContextSetCurrent(void* context);
// Of the current context for null.
Code ContextGetId(uint64_t* id, void* context);
Code ContextSynchronize();
Code ContextEnablePeerAccess(int peer);
Code ContextGetDevice(int* device, void* context);
// The current context's device. SetDevice selects the primary context without activating it.
Code GetDevice(int* device);
Code SetDevice(int device);

// Pointers.

enum class MemoryKind : uint8_t { kLegacy, kVmm, kPool, kManaged, kPinnedHost };

struct PointerInfo {
  MemoryKind kind = MemoryKind::kLegacy;
  bool imported = false;
  // Legacy memory has a handle; a chunk or pool has the descriptor handle type.
  bool exportable = false;
  int device = -1;
  uint64_t buffer_id = 0;
  void* context = nullptr;  // Null for VMM and pools.
  void* pool = nullptr;
  // The allocation; for VMM, the chunk.
  uintptr_t base = 0;
  size_t size = 0;
  // The backing block; for VMM, the chunk.
  uintptr_t block_base = 0;
  size_t block_size = 0;
  uintptr_t reservation_base = 0;
  size_t reservation_size = 0;
};

// Needs no context. An unknown address gives kInvalidValue and an empty `info`, in which a hole in
// a reservation still has its reservation.
Code PointerDescribe(PointerInfo* info, uintptr_t address);
// For the current device, counting every process.
Code MemGetInfo(size_t* free, size_t* total);

// Legacy memory.

// `kind` is kLegacy, kManaged or kPinnedHost.
Code MemAlloc(uintptr_t* base, size_t size, MemoryKind kind);
// Takes any of those, and pointers from pools, imported or not.
Code MemFree(uintptr_t base);
// Likewise, but it waits for no other stream.
Code MemFreeAsync(uintptr_t base, void* stream);
Code LegacyExport(Handle* handle, uintptr_t address);
Code LegacyOpen(uintptr_t* base, const Handle& handle, bool enable_peer_access);
Code LegacyClose(uintptr_t base);

// Virtual memory management. None of it needs a context.

enum class Access : uint8_t { kNone, kRead, kReadWrite };

Code ChunkCreate(uint64_t* chunk, size_t size, int device, bool exportable);
Code ChunkRetain(uint64_t* chunk, uintptr_t address);
Code ChunkRelease(uint64_t chunk);
Code ChunkExport(int* descriptor, uint64_t chunk);
Code ChunkImport(uint64_t* chunk, int descriptor);
Code AddressReserve(uintptr_t* base, size_t size);
Code AddressFree(uintptr_t base, size_t size);
Code MemMap(uintptr_t base, size_t size, size_t offset, uint64_t chunk);
// Both take any number of whole chunks, and pass over holes.
Code MemUnmap(uintptr_t base, size_t size);
Code MemSetAccess(uintptr_t base, size_t size, int device, Access access);
Code MemGetAccess(Access* access, uintptr_t address, int device);

// Stream-ordered pools.

Code PoolCreate(void** pool, int device, bool exportable);
Code PoolGetDefault(void** pool, int device);
Code PoolDestroy(void* pool);
// An exported pool keeps all its memory.
Code PoolTrim(void* pool);
Code PoolSetAccess(void* pool, int device, Access access);
// From the default pool of the stream's device for null.
Code PoolAlloc(uintptr_t* base, size_t size, void* pool, void* stream);
Code PoolFree(uintptr_t base, void* stream);
Code PoolExport(int* descriptor, void* pool);
Code PoolImport(void** pool, int descriptor);
Code PoolExportPointer(Handle* handle, uintptr_t base);
Code PoolImportPointer(uintptr_t* base, void* pool, const Handle& handle);

// Streams. The handles 0 and 1 name the current context's default stream, and 2 the calling
// thread's, which takes turns with that one.

// Numbered as by both vendors.
enum class CaptureMode : uint8_t { kGlobal, kThreadLocal, kRelaxed };
enum class CaptureStatus : uint8_t { kNone, kActive, kInvalidated };

Code StreamCreate(void** stream, bool non_blocking);
Code StreamDestroy(void* stream);
// For a green context's stream `context` is the primary one, and `green` is set.
Code StreamGetContext(void** context, void** green, void* stream);
Code StreamGetDevice(int* device, void* stream);
Code StreamQuery(void* stream);
Code StreamSynchronize(void* stream);
Code StreamCall(void* stream, void (*function)(void*), void* argument);
// In any direction. Only the peer form reaches VMM or pool memory to which the stream's device has
// not been given access.
Code StreamCopy(void* stream, uintptr_t to, uintptr_t from, size_t size, bool peer_form = false);
// On the default stream; finished when it returns.
Code Copy(uintptr_t to, uintptr_t from, size_t size);
// A 2D copy.
Code StreamCopyRows(void* stream, uintptr_t to, size_t to_stride, uintptr_t from,
                    size_t from_stride, size_t bytes, size_t rows);
Code StreamBeginCapture(void* stream, CaptureMode mode);
// kCaptureInvalidated if the capture was no longer valid. Without `graph`, the work is dropped.
Code StreamEndCapture(void* stream, void** graph = nullptr);
Code StreamGetCaptureStatus(CaptureStatus* status, void* stream);
Code ExchangeCaptureMode(CaptureMode* mode);

// Graphs. Each handle, and each launch until it has ended, keeps the graph. Its branches run at the
// same time, and a launch does not hold a hardware queue.

struct CaptureInfo {
  uint64_t id = 0;
  void* graph = nullptr;
  void* const* tips = nullptr;
  size_t tip_count = 0;
};
Code StreamGetCaptureInfo(CaptureInfo* info, void* stream);
Code StreamSetTips(void* stream, void* const* tips, size_t count);
// `release` is called when the graph ends.
Code GraphKeep(void* graph, void (*release)(void*), void* object);
// Makes another handle.
Code GraphShare(void** copy, void* graph);
Code GraphDestroy(void* graph);
Code GraphLaunch(void* graph, void* stream);

// Words in registered host memory. A wait compares cyclically.
struct WordStep {
  uintptr_t address;
  uint64_t value;
  bool waits;
  // It writes the low half alone.
  bool narrow = false;
};
// They take one place in the queue together.
Code StreamSteps(void* stream, const WordStep* steps, size_t count);
Code StreamGetId(uint64_t* id, void* stream);
// Devices reach it at its own address. Unregistering waits for the context, as a free does.
Code HostRegister(uintptr_t base, size_t size);
Code HostUnregister(uintptr_t base);

// Kernels, run natively. `parameters` points to a pointer to each argument; the grid is ignored.
//   fill(u32* data, u64 words, u32 seed)                   data[i] = seed + i
//   add(u32* data, u64 words, u32 amount)                  data[i] += amount
//   count_mismatches(u32* data, u64 words, u32 seed, u64* count)   adds to *count
//   delay(u64 nanoseconds)
//   scribble(u32* data, u64 nanoseconds)                   keeps incrementing *data
// and the library's own, peermap_reduce and peermap_copy.

// Loading a module waits for the context's work, as a free does.
Code ModuleLoad();
Code KernelFind(const void** kernel, std::string_view name);
Code KernelLaunch(const void* kernel, void* stream, void** parameters);

// Events.

Code EventCreate(void** event, bool interprocess);
Code EventDestroy(void* event);
Code EventExport(Handle* handle, void* event);
Code EventOpen(void** event, const Handle& handle);
Code EventRecord(void* event, void* stream);
Code EventQuery(void* event);
Code EventSynchronize(void* event);
Code StreamWaitEvent(void* stream, void* event);

}  // namespace peermap::fake_gpu

#endif  // PEERMAP_TESTS_FAKE_GPU_CORE_H_
