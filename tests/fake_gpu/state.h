// All that the fake driver knows in one process, under one mutex. Only the core includes this.
#ifndef PEERMAP_TESTS_FAKE_GPU_STATE_H_
#define PEERMAP_TESTS_FAKE_GPU_STATE_H_

#include <array>
#include <condition_variable>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <deque>
#include <functional>
#include <map>
#include <memory>
#include <mutex>
#include <set>
#include <thread>
#include <vector>

#include "tests/fake_gpu/block.h"
#include "tests/fake_gpu/core.h"
#include "tests/fake_gpu/range_allocator.h"

namespace peermap::fake_gpu {

inline constexpr int kMaxDevices = 8;
// Allocations start at multiples of this.
inline constexpr size_t kAlignment = 512;
// A pool takes device memory in steps of this.
inline constexpr size_t kPoolStep = size_t{32} << 20;

using Lock = std::unique_lock<std::mutex>;
// Runs on a stream's thread with the mutex held, and lets go of it for anything slow.
using Work = std::function<void(Lock&)>;

struct Stream;
struct Graph;
struct Pool;

// Never freed, so that a stale handle gives an error.
struct Context {
  int device = 0;
  // Of this life; 0 while it has none.
  uint64_t id = 0;
  // Of a green context, which has nothing but an id and a default stream: the primary one.
  Context* whole = nullptr;
  int next_shared_queue = 0;
  int retains = 0;
  // Sticks until the life ends.
  Code error = kOk;
  // Threads that wait for all its work, and meanwhile keep others from adding any.
  int draining = 0;
  std::set<int> peers;
  std::shared_ptr<Block> footprint;
  std::shared_ptr<Stream> default_stream;
  // Includes destroyed streams that still have work.
  std::set<std::shared_ptr<Stream>> streams;
};

struct Stream {
  Context* context = nullptr;
  uint64_t context_id = 0;
  uint64_t id = 0;
  Context* green = nullptr;
  // Its hardware queue while it has work, and the count of `enqueued` at its latest wait.
  int hardware_queue = 0;
  uint64_t last_wait = 0;
  // Whether it takes turns with the default stream.
  bool blocking = false;
  bool destroyed = false;
  bool has_thread = false;
  std::deque<Work> queue;
  std::condition_variable wake;
  uint64_t enqueued = 0;
  uint64_t finished = 0;
  CaptureStatus capture = CaptureStatus::kNone;
  CaptureMode capture_mode = CaptureMode::kGlobal;
  std::thread::id capturer;
  // While it is capturing: the graph, and the nodes on which its next work will depend.
  std::shared_ptr<Graph> graph;
  std::vector<void*> tips;

  // Whether its context has failed or ended, so that work is skipped.
  bool abandoned() const { return context->id != context_id || context->error != kOk; }
};

struct Allocation {
  uintptr_t base = 0;
  size_t size = 0;
  uint64_t buffer_id = 0;
  int opens = 1;
};

struct Chunk {
  std::shared_ptr<Block> block;
  int device = 0;
  bool exportable = false;
  bool imported = false;
  // What an imported one came from.
  int descriptor = -1;
  int handles = 0;
};

// Addresses with memory behind them. A kernel can reach all of one; the driver's own look-ups know
// only its allocations.
struct Mapping {
  uintptr_t base = 0;
  size_t size = 0;
  MemoryKind kind = MemoryKind::kLegacy;
  bool imported = false;
  int device = 0;
  // Keeps the memory alive; a running kernel holds a copy.
  std::shared_ptr<std::byte> memory;
  std::shared_ptr<Block> block;
  Context* context = nullptr;
  Pool* pool = nullptr;
  std::shared_ptr<Chunk> chunk;
  // For VMM and pools.
  std::array<Access, kMaxDevices> access{};
  std::map<uintptr_t, Allocation> allocations;
  RangeAllocator unused;
};

struct Pool {
  uintptr_t base = 0;
  bool exportable = false;
  bool exported = false;
  // Creations and imports, less destructions.
  int handles = 1;
  // Frees that streams have yet to reach.
  int pending_frees = 0;
};

struct Reservation {
  uintptr_t base = 0;
  size_t size = 0;
};

struct Event;

struct State {
  std::mutex mutex;
  // Notified whenever work ends.
  std::condition_variable progress;
  // Allocations and registrations wait for them.
  int destroying_contexts = 0;

  Traits traits;
  uint64_t process = 0;
  // Tells those who hold its legacy handles that this process lives.
  std::shared_ptr<Block> presence;
  // For each ordinal, the device's index on the node.
  std::vector<int> devices;
  int hardware_queues = 0;
  int context_milliseconds = 0;
  bool has_peer_access = true;
  bool has_vmm = true;
  bool opens_clash = false;
  bool has_exportable_pools = true;
  uint64_t last_id = 0;

  // The primary ones come first, by ordinal.
  std::deque<Context> contexts;
  std::map<void*, std::shared_ptr<Stream>> streams;
  std::map<void*, std::shared_ptr<Event>> events;
  // Their addresses are never used again, so that a stale handle is always noticed.
  std::map<void*, std::shared_ptr<Stream>> destroyed_streams;
  std::map<void*, std::shared_ptr<Graph>> graphs;

  // Device addresses, which the host cannot touch.
  Reservation arena;
  RangeAllocator addresses;
  std::map<uintptr_t, Mapping> mappings;
  std::map<uintptr_t, Reservation> reservations;
  // The bases of mappings that small allocations share.
  std::set<uintptr_t> shared_blocks;
  // From an opened block's id and the opener's device to its mapping's base.
  std::map<std::pair<uint64_t, int>, uintptr_t> opened_blocks;
  std::set<std::shared_ptr<Block>> pinned_blocks;
  std::map<uint64_t, std::shared_ptr<Chunk>> chunks;
  std::map<void*, std::unique_ptr<Pool>> pools;
  std::array<void*, kMaxDevices> default_pools{};
};

// Never destroyed: streams' threads may outlive main.
State& Gpu();

// Declares `lock` on the mutex, or returns why the driver cannot be called.
#define FAKE_GPU_LOCK()             \
  FAKE_GPU_TRY(CheckInitialized()); \
  Lock lock(Gpu().mutex)

#define FAKE_GPU_TRY(call)                                           \
  do {                                                               \
    if (const Code failure = (call); failure != kOk) return failure; \
  } while (false)

template <typename Contents>
Handle Pack(const Contents& contents) {
  static_assert(sizeof contents <= sizeof(Handle));
  static_assert(std::has_unique_object_representations_v<Contents>, "padding would vary");
  Handle handle{};
  std::memcpy(handle.data(), &contents, sizeof contents);
  return handle;
}

template <typename Contents>
Contents Unpack(const Handle& handle) {
  Contents contents{};
  std::memcpy(&contents, handle.data(), sizeof contents);
  return contents;
}

// The rest is called with the mutex held.

// device.cc
Code CheckDevice(int device);
// -1 if this process does not see it.
int OrdinalOf(int node_device);
bool CanReach(int device, int peer);
// While this is set, the thread's driver calls give kNotPermitted.
void SetInHostFunction(bool inside);

// context.cc
// kOk if the context lives and has not failed.
Code CheckContext(const Context& context);
// For a green context, the primary one.
Code CurrentContext(Context** context);
// Null unless the current context is green.
Context* CurrentGreenContext();

// stream.cc
std::shared_ptr<Stream> AddStream(Context& context, bool blocking);
void RemoveStream(const std::shared_ptr<Stream>& stream);
Code FindStream(std::shared_ptr<Stream>* stream, void* handle);
// Blocks while the context is draining. `on_enqueue`, if the work is accepted, runs just before.
Code Enqueue(Lock& lock, const std::shared_ptr<Stream>& stream, Work work,
             const std::function<void()>& on_enqueue = nullptr);
// The same for work that holds its hardware queue until it has ended.
Code EnqueueWait(Lock& lock, const std::shared_ptr<Stream>& stream, Work work);
Code AwaitStream(Lock& lock, const std::shared_ptr<Stream>& stream);
// For the work that the default streams of all contexts have now, and what those take turns with.
void AwaitDefaultStreams(Lock& lock);
// Both wait for the work that the context has now. Drain also blocks enqueues to `blocked`.
void AwaitContext(Lock& lock, Context& context);
void Drain(Lock& lock, Context& context, Context& blocked);

// capture.cc
// For calls that a graph capture forbids: invalidates the captures that this thread can disturb.
Code CheckNoCapture();
// The same, for a call that waits for or queries this stream.
Code CheckNoCapture(Stream& stream);
// kCaptureImplicit if this is a default stream that would wait for a capturing one.
Code CheckNoImplicitCapture(const Stream& stream);

// graph.cc
void BeginGraph(const std::shared_ptr<Stream>& stream);
void AddToGraph(Stream& stream, Work work);

// library_kernels.cc
Work LibraryKernel(std::string_view name, const Stream* stream, void** parameters);

// memory.cc
Allocation* FindAllocation(uintptr_t address, Mapping** mapping);
// Like FindAllocation, but only for an allocation's base.
Allocation* FindAllocationAt(uintptr_t base, Mapping** mapping);
Allocation& AddAllocation(Mapping& mapping, uintptr_t base, size_t size);
// Puts the block at `base`, which the caller has taken.
Mapping& AddMapping(uintptr_t base, MemoryKind kind, int device, std::shared_ptr<Block> block);
// Gives back its addresses too, unless they are a reservation's.
void RemoveMapping(Mapping& mapping);
Code CheckRoom(int device, size_t size);
Code ExportBlock(int* descriptor, const Block& block);
Code ImportBlock(std::shared_ptr<Block>* block, int* device, int descriptor, BlockKind kind);

// pool.cc
Code FreeFromPool(Mapping& mapping, const Allocation& allocation);

}  // namespace peermap::fake_gpu

#endif  // PEERMAP_TESTS_FAKE_GPU_STATE_H_
