// The interface between peermap and a kind of device. Everything here is thread-safe except
// Imported, whose owner must lock it. Destructors may block in a driver.
#ifndef PEERMAP_CLIENT_BACKEND_BACKEND_H_
#define PEERMAP_CLIENT_BACKEND_BACKEND_H_

#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "client/backend/gpu/gpu_driver.h"
#include "client/backend/kernels/modules.h"
#include "client/backend/kernels/shape.h"
#include "common/base/status.h"
#include "common/os/deadline.h"
#include "common/os/descriptor.h"
#include "common/protocol/protocol.h"

namespace peermap::internal {

// A device and, on a GPU, one lifetime of one context. A green context counts as the primary
// context that it is a part of.
struct DeviceContext {
  int device = 0;
  void* context = nullptr;
  // Never 0, and unique among a backend's device contexts.
  uint64_t id = 0;
};

// Used instead of an ordinal for a GPU that this process cannot see.
inline constexpr int kHiddenDevice = -1;

struct DeviceInfo {
  Uuid uuid{};
  std::string name;
};

// One lifetime of an allocation or VMM chunk in this process. `life` changes when the address is
// reused.
struct Allocation {
  Kind kind = Kind::kNone;
  int device = 0;
  Uuid device_uuid{};
  uint64_t life = 0;
  uintptr_t base = 0;
  size_t size = 0;
  uintptr_t reservation_base = 0;
  size_t reservation_size = 0;
  void* context = nullptr;
  void* pool = nullptr;
};

// What another process needs to open an object: either a handle or a file descriptor.
struct Shareable {
  std::string handle;
  Descriptor descriptor;
};

// Memory that peermap allocated. The destructor frees it.
class Memory {
 public:
  virtual ~Memory() = default;
  virtual uintptr_t base() const = 0;
  virtual Kind kind() const = 0;
  // Frees the memory now if that is possible without blocking the process's enqueues. The
  // destructor may block them.
  virtual bool FreeQuietly() { return false; }
};

class Event {
 public:
  virtual ~Event() = default;
  virtual BackendKind backend() const = 0;
  virtual int device() const = 0;
  // Only for an event that this process created.
  virtual Result<Shareable> Share() = 0;
  virtual Result<bool> Query() = 0;
  // Waits a while for a change: until the deadline at most, and perhaps not at all.
  virtual void Doze(Deadline deadline) = 0;
};

// Whether the creator of an event still lives. It must be cheap, and call no driver.
using LivenessCheck = std::function<bool()>;

// A point in a stream.
class Marker {
 public:
  virtual ~Marker() = default;
  // Also true if the stream has failed, and so will do no more.
  virtual bool Reached() = 0;
};

// The nodes of a captured graph that a stream's next operation will depend on.
using GraphTips = std::vector<void*>;

// Bytes in host memory, and where they are to go.
struct Piece {
  uintptr_t to = 0;
  const char* from = nullptr;
  size_t size = 0;
};

// The events must be of the stream's backend.
class Stream {
 public:
  virtual ~Stream() = default;
  virtual BackendKind backend() const = 0;
  virtual void* native() const = 0;
  virtual Status Copy(void* to, const void* from, size_t size) = 0;
  virtual Status Call(void (*function)(void*), void* argument) = 0;
  virtual Status Record(Event& event) = 0;
  virtual Status Wait(Event& event, LivenessCheck is_alive) = 0;
  virtual Result<std::unique_ptr<Marker>> Mark() = 0;
  virtual Status Synchronize(Deadline deadline) = 0;
  // The Apply calls skip some checks, so the calling thread must have just called Identify or
  // IdentifyCapture. The addresses must come from a Pinned of this stream's device context; a copy
  // or a reduction may also use device memory.
  virtual Status Apply(std::span<const CellStep> steps) = 0;
  virtual Status ApplyCopy(void* to, const void* from, size_t size) { return Copy(to, from, size); }
  virtual Status ApplyCall(void (*function)(void*), void* argument) {
    return Call(function, argument);
  }
  // `guard` is 0, or the address of a cell. The work is left undone if that cell is not 0 by then.
  // A guard, and a reduction on a GPU, need a device that runs kernels.
  // Loading a kernel waits for the queued work. Without `may_load`, only a loaded kernel is used.
  virtual Status ApplyStrided(const StridedCopy& copy, uintptr_t guard, bool may_load) = 0;
  virtual Status ApplyReduction(const Reduction& job, uintptr_t guard) = 0;
  // Enqueues and removes the pieces that a kernel writes faster than Copy would.
  virtual Status ApplySmallPieces(std::vector<Piece>* /*pieces*/, bool /*may_load*/) { return {}; }
  // Flushes remote writes to the stream's device.
  virtual Status Flush() = 0;
  // The result's `device` is not set.
  virtual DeviceContext place() const = 0;
  // Returns an id that is unique among the streams of the device context. Fails if nothing can be
  // enqueued now.
  virtual Result<uint64_t> Identify() = 0;
  // Returns the nonzero id of the graph capture that the stream is in, or 0 if it is in none. Fails
  // if the library's operations cannot be captured there.
  virtual Result<uint64_t> IdentifyCapture() { return 0; }
  // Keeps the object until the captured graph can no longer run. A driver's thread drops it.
  virtual Status KeepWithGraph(std::shared_ptr<void> /*kept*/) { return {}; }
  virtual Status GetTips(GraphTips* /*tips*/) { return {}; }
  virtual Status SetTips(const GraphTips& /*tips*/) { return {}; }
  // How many hardware queues the streams of the device context share.
  virtual size_t queues() const = 0;
};

// Shared host memory, pinned for the streams of one device context. The destructor waits for their
// work.
class Pinned {
 public:
  explicit Pinned(uintptr_t address) : address_(address) {}
  virtual ~Pinned() = default;
  uintptr_t address() const { return address_; }

 private:
  uintptr_t address_;
};

struct Placement {
  // For an event, the address of an Event object.
  uintptr_t address = 0;
  bool write_protected = false;
};

// A context that the library owns and never queues work in. Closing a legacy mapping blocks all
// enqueues in the current context, so the library makes this context current for the close.
// Destroying it waits for the process's queued work, but blocks no enqueue.
class SideContext {
 public:
  virtual ~SideContext() = default;
  virtual void* native() const = 0;
  // Whether the device has so little free memory that the context should not be kept unused.
  virtual bool IsInTheWay() const = 0;
};

// A peer's object, imported into this process. Its placements stay valid until it is destroyed.
class Imported {
 public:
  virtual ~Imported() = default;
  // Whether Map needs the object's descriptor.
  virtual bool NeedsDescriptor(bool /*read_only*/) const { return false; }
  // Whether a stale import should be closed before this one is mapped.
  virtual bool Clashes() const { return false; }
  // Whether the last Map failed because other memory of the same owner is still mapped.
  virtual bool HasClashed() const { return false; }
  // Called before destruction if other processes can still open the object.
  virtual void LeaveToOthers() {}
  // A device context whose enqueues the destructor would block, if there is one.
  virtual std::optional<DeviceContext> BlockedPlace() const { return std::nullopt; }
  // Closes the mapping in the device context that BlockedPlace returned. This waits for that
  // context's queued work, but blocks no enqueue.
  virtual void CloseFrom(const SideContext& /*side*/) {}
  // Makes the object usable in the device context, at no cost if it already is. The object's parts
  // must have been mapped.
  virtual Result<Placement> Map(const DeviceContext& place, bool read_only,
                                const Descriptor& descriptor) = 0;
};

// An address range that stays reserved while memory is mapped into it and unmapped. Its owner must
// lock it.
class Window {
 public:
  struct Pane {
    size_t offset = 0;
    size_t size = 0;
    const Descriptor* descriptor = nullptr;
  };
  virtual ~Window() = default;
  virtual uintptr_t base() const = 0;
  // The panes must fill the window in order, each rounded up to whole pages.
  virtual Status Map(std::span<const Pane> panes) = 0;
  virtual void Clear() = 0;
};

// Answers an export's queries about its memory. It is a backend, or the caller's description of a
// raw handle.
class Source {
 public:
  virtual ~Source() = default;
  virtual BackendKind kind() const = 0;
  // Returns an id that changes when the address is reused, or 0 if the address is not from this
  // source. It is on the warm path, and never starts a driver.
  virtual uint64_t LifeOf(uintptr_t address) = 0;
  // Refuses memory that cannot be shared, with the reason and the remedy.
  virtual Result<Allocation> Describe(uintptr_t address) = 0;
  // `kind` is the allocation's, or kPoolRoot for its pool, which must be shared first.
  virtual Result<Shareable> Share(const Allocation& allocation, Kind kind) = 0;
};

class Backend : public Source {
 public:
  // ---- Devices. These start the driver. ----

  virtual Result<int> DeviceCount() = 0;
  virtual Result<DeviceInfo> GetDeviceInfo(int device) = 0;
  // kUnreachable for a device that this process cannot see.
  virtual Result<int> FindDevice(const Uuid& uuid) = 0;
  // Only the first call for a device asks the driver.
  virtual Result<DeviceFacts> FactsOf(int device) = 0;
  virtual Result<bool> CanAccessPeer(int device, int peer) = 0;
  // Whether resolving the device would make no context that the application has not asked for.
  virtual bool IsInUse(int device) = 0;
  // Finds the device of a device context whose `device` is not set.
  virtual Result<int> DeviceOf(const DeviceContext& place) = 0;
  // Without a device, returns the calling thread's device context, or else the only possible one.
  virtual Result<DeviceContext> Resolve(std::optional<int> device) = 0;

  // ---- These never start the driver. The first is on the warm path. ----

  // The id of the calling thread's context, or 0. It equals the DeviceContext's id unless the
  // context is green.
  virtual uint64_t CurrentPlaceId() = 0;
  virtual std::optional<int> CurrentDevice() = 0;
  // Accepts any address. The buffer id is 0 unless the memory belongs to this backend.
  virtual PointerFacts Inspect(uintptr_t address) = 0;

  // Whether freeing or closing such an object waits for the process's queued work.
  virtual bool CloseWaits(Kind /*kind*/) const { return false; }
  // Whether that wait, and the one in destroying a Pinned, also block other threads' enqueues.
  virtual bool WaitingBlocksEnqueues() const { return false; }
  // Only for a backend where WaitingBlocksEnqueues is true. Returns kExhausted if the device has
  // too little free memory, and kTimeout if the caller should retry because another process is
  // making a side context. With `in_turn` false, it ignores other processes.
  virtual Result<std::unique_ptr<SideContext>> MakeSideContext(const DeviceContext& /*place*/,
                                                               bool /*in_turn*/) {
    return Fail(Code::kUnsupported, "this backend has no contexts");
  }
  // Waits for the work of all streams in the device context, and leaves graph captures intact.
  virtual Status Drain(const DeviceContext& /*place*/) {
    return Fail(Code::kUnsupported, "only a GPU can be synchronized as a whole");
  }

  // ---- Owning ----

  // Kind::kNone asks for the kind that can be shared most widely.
  virtual Result<std::unique_ptr<Memory>> Alloc(const DeviceContext& place, size_t size,
                                                Kind kind) = 0;
  // Gives kernels in the device context access to this process's own memory, which may be on
  // another device.
  virtual Status Admit(const DeviceContext& /*place*/, uintptr_t /*address*/, size_t /*size*/) {
    return {};
  }
  // The same for any memory and Stream::ApplyCopy, which can reach more than a kernel.
  virtual Status AdmitCopies(const DeviceContext& /*place*/, uintptr_t /*address*/,
                             size_t /*size*/) {
    return {};
  }

  // ---- Importing ----

  // `device` is where the object lies, as this process numbers them, or kHiddenDevice. The parts
  // must outlive it.
  virtual Result<std::unique_ptr<Imported>> Import(const Object& object, const Owner& owner,
                                                   int device, std::vector<Imported*> parts) = 0;
  // Reserves addresses for host or VMM memory of `device`, to be used from `place`. `place.context`
  // may be null.
  virtual Result<std::unique_ptr<Window>> Reserve(const DeviceContext& place, int device,
                                                  size_t size, bool read_only) = 0;
  // How many objects have been opened in the driver.
  virtual uint64_t imports() const = 0;

  // ---- Ordering ----

  virtual Result<std::unique_ptr<Stream>> CreateStream(const DeviceContext& place) = 0;
  virtual Result<std::unique_ptr<Stream>> BorrowStream(void* native) = 0;
  // These three use the calling thread's green context, if it is a part of the device context.
  virtual Result<std::unique_ptr<Stream>> CreateCallersStream(const DeviceContext& place) {
    return CreateStream(place);
  }
  virtual Result<std::unique_ptr<Stream>> BorrowDefaultStream(const DeviceContext& /*place*/) {
    return BorrowStream(nullptr);
  }
  // The result stands for the per-thread default stream of whichever thread uses it.
  virtual Result<std::unique_ptr<Stream>> BorrowPerThreadStream(const DeviceContext& /*place*/) {
    return BorrowStream(nullptr);
  }
  virtual Result<std::unique_ptr<Event>> CreateEvent(const DeviceContext& place) = 0;
  // The memory must be whole pages of a shared mapping, and must outlast the streams' use of it.
  virtual Result<std::unique_ptr<Pinned>> Pin(const DeviceContext& place, uintptr_t memory,
                                              size_t size) = 0;
  // Does nothing if the device runs no kernels. The first load of each module in a device context
  // waits for that context's queued work, so it must come before an operation's waits.
  virtual Status Load(const DeviceContext& /*place*/, Module /*module*/) { return {}; }
  virtual bool NeedsLoad(const DeviceContext& /*place*/, Module /*module*/) { return false; }
  // Whether a guarded copy can use that memory wherever a plain one can.
  virtual bool CanGuard(const DeviceContext& /*place*/, uintptr_t /*address*/) { return true; }
  virtual Status Flush(const DeviceContext& place, FlushScope scope) = 0;
  // False once the device context has been reset or has failed, and so runs no more work.
  virtual bool Works(const DeviceContext& place) = 0;
  // The devices whose memory can be mapped in the device context.
  virtual Result<std::vector<Uuid>> ReachableFrom(const DeviceContext& place) = 0;
};

// Tells this mount namespace's /dev/shm from another's. The drivers keep their events there.
uint64_t SharedMemoryFolderId();

}  // namespace peermap::internal

#endif  // PEERMAP_CLIENT_BACKEND_BACKEND_H_
