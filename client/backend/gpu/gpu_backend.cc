#include "client/backend/gpu/gpu_backend.h"

#include <fcntl.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <bit>

#include "client/backend/gpu/gpu.h"
#include "client/backend/gpu/parts.h"
#include "common/os/mutex.h"

namespace peermap::internal {
namespace {

using Origin = PointerFacts::Origin;

class GpuBackend final : public Backend {
 public:
  GpuBackend(BackendKind kind, const GpuDriver& driver) : gpu_(kind, driver) {}

  BackendKind kind() const override { return gpu_.kind(); }
  Result<DeviceContext> Resolve(std::optional<int> device) override { return gpu_.Resolve(device); }
  uint64_t CurrentPlaceId() override { return gpu_->context_id(nullptr); }
  uint64_t LifeOf(uintptr_t address) override { return gpu_->buffer_id(address); }
  uint64_t imports() const override { return gpu_.imports; }

  bool CloseWaits(Kind kind) const override {
    return kind == Kind::kLegacy || (gpu_->releases_wait && kind != Kind::kNone);
  }

  bool WaitingBlocksEnqueues() const override { return gpu_->waiting_blocks_enqueues; }

  Result<std::unique_ptr<SideContext>> MakeSideContext(const DeviceContext& place,
                                                       bool in_turn) override {
    return MakeGpuSideContext(gpu_, place, in_turn);
  }

  Status Admit(const DeviceContext& place, uintptr_t address, size_t size) override {
    return AdmitToKernels(gpu_, place, address, size);
  }
  Status AdmitCopies(const DeviceContext& place, uintptr_t address, size_t size) override {
    return AdmitToCopies(gpu_, place, address, size);
  }

  std::optional<int> CurrentDevice() override {
    const std::optional<DeviceContext> place = gpu_.Current();
    return place ? std::optional(place->device) : std::nullopt;
  }

  Result<int> DeviceCount() override {
    PEERMAP_LET(const auto* devices, gpu_.Devices());
    return static_cast<int>(devices->size());
  }

  Result<DeviceInfo> GetDeviceInfo(int device) override {
    PEERMAP_TRY(gpu_.CheckDevice(device));
    std::array<char, 256> name{};
    PEERMAP_TRY(gpu_.Check(gpu_->device_name(name.data(), name.size() - 1, device), "name a GPU"));
    return DeviceInfo{.uuid = (**gpu_.Devices())[device], .name = name.data()};
  }

  Result<int> FindDevice(const Uuid& uuid) override {
    PEERMAP_LET(const auto* devices, gpu_.Devices());
    const auto found = std::ranges::find(*devices, uuid);
    if (std::count(found, devices->end(), uuid) > 1) {
      return Fail(Code::kUnsupported, "several of this process's GPUs call themselves ",
                  UuidText(uuid), "; show it only one of them, by ", gpu_->name,
                  "_VISIBLE_DEVICES");
    }
    if (found != devices->end()) return static_cast<int>(found - devices->begin());
    return Fail(Code::kUnreachable, "this process cannot see ", UuidText(uuid),
                ", where it lies; add that GPU to ", gpu_->name,
                "_VISIBLE_DEVICES, or to the container");
  }

  Result<DeviceFacts> FactsOf(int device) override {
    PEERMAP_TRY(gpu_.CheckDevice(device));
    const MutexLock lock(mutex_);
    const auto [facts, unasked] = facts_.try_emplace(device);
    if (unasked) facts->second = gpu_->device_facts(device);
    return facts->second;
  }

  Result<bool> CanAccessPeer(int device, int peer) override {
    PEERMAP_TRY(gpu_.CheckDevice(device));
    PEERMAP_TRY(gpu_.CheckDevice(peer));
    return gpu_.CheckPeerAccess({.device = device}, peer).ok();
  }

  bool IsInUse(int device) override {
    bool active = false;
    gpu_->primary_is_active(&active, device);
    const Result<int> count = DeviceCount();
    return active || CurrentDevice() == device || (count.ok() && *count == 1);
  }

  Result<int> DeviceOf(const DeviceContext& place) override {
    const Gpu::Scope scope(gpu_, place.context);
    int device = 0;
    PEERMAP_TRY(gpu_.Check(gpu_->context_device(&device), "find the stream's device"));
    return device;
  }

  PointerFacts Inspect(uintptr_t address) override { return gpu_->describe(address); }

  Status Flush(const DeviceContext& place, FlushScope scope) override {
    const Gpu::Scope current(gpu_, place.context);
    return gpu_.Check(gpu_->flush(scope), "flush remote writes");
  }

  Result<std::unique_ptr<Memory>> Alloc(const DeviceContext& place, size_t size,
                                        Kind kind) override {
    const Gpu::Scope scope(gpu_, place.context);
    if (kind == Kind::kHost) {
      return Fail(Code::kUnsupported, "a GPU has no host memory; allocate on the host device");
    }
    if (kind == Kind::kLegacy) return AllocLegacy(gpu_, place, size);
    if (kind == Kind::kPool) return AllocFromPool(gpu_, place, size);
    // Devices claim what they cannot do, so VMM is probed by trying it.
    Result<std::unique_ptr<Memory>> memory = AllocVmm(gpu_, place, size);
    if (memory.ok() || kind == Kind::kVmm || memory.status().code() == Code::kExhausted) {
      return memory;
    }
    return AllocLegacy(gpu_, place, size);
  }

  Result<Allocation> Describe(uintptr_t address) override {
    const PointerFacts facts = gpu_->describe(address);
    PEERMAP_TRY(CheckShareable(facts));
    PEERMAP_TRY(gpu_.CheckDevice(facts.device));
    Kind kind = Kind::kLegacy;
    if (facts.origin == Origin::kVmm) kind = Kind::kVmm;
    if (facts.origin == Origin::kPool) kind = Kind::kPool;
    return Allocation{.kind = kind,
                      .device = facts.device,
                      .device_uuid = (**gpu_.Devices())[facts.device],
                      .life = facts.buffer_id,
                      .base = facts.base,
                      .size = facts.size,
                      .reservation_base = facts.reservation_base,
                      .reservation_size = facts.reservation_size,
                      .context = facts.context,
                      .pool = facts.pool};
  }

  Result<Shareable> Share(const Allocation& allocation, Kind kind) override {
    const Gpu::Scope scope(gpu_, allocation.context);
    if (kind == Kind::kVmm || kind == Kind::kPoolRoot) return ShareDescriptor(allocation, kind);
    IpcHandle handle{};
    const auto get = kind == Kind::kPool ? gpu_->pool_export_pointer : gpu_->legacy_export;
    PEERMAP_TRY(gpu_.Check(get(&handle, allocation.base), "make a handle for the allocation"));
    return Shareable{.handle = ToHandle(handle)};
  }

  Result<std::unique_ptr<Imported>> Import(const Object& object, const Owner& owner, int device,
                                           std::vector<Imported*> parts) override {
    switch (object.kind) {
      case Kind::kVmm:
        return ImportChunk(gpu_, mirrors_, object, device);
      case Kind::kRange:
        return ImportRange(gpu_, parts);
      case Kind::kPoolRoot:
        return ImportPool(gpu_, device);
      case Kind::kPool:
        return ImportPoolPointer(gpu_, pool_pointers_, object, *parts.at(0));
      case Kind::kEvent:
        PEERMAP_TRY(CheckPidsDiffer(owner, "share a PID namespace, or use a timeline"));
        // HIP would open it, and take it for complete.
        if (owner.shm_id != SharedMemoryFolderId()) {
          return Fail(
              Code::kUnsupported, "you and its owner do not share /dev/shm, where ", gpu_->name,
              " keeps its events; mount the same /dev/shm in both containers, or use a timeline");
        }
        return ImportGpuEvent(gpu_, object);
      default:
        PEERMAP_TRY(
            CheckPidsDiffer(owner, "share a PID namespace, or allocate with peermap_alloc"));
        return ImportLegacy(gpu_, object, device);
    }
  }

  Result<std::unique_ptr<Window>> Reserve(const DeviceContext& place, int device, size_t size,
                                          bool read_only) override {
    return ReserveVmm(gpu_, place, device, size, read_only);
  }

  Result<std::unique_ptr<Stream>> CreateStream(const DeviceContext& place) override {
    return CreateGpuStream(gpu_, spare_events_, place, place.context);
  }
  Result<std::unique_ptr<Stream>> CreateCallersStream(const DeviceContext& place) override {
    return CreateGpuStream(gpu_, spare_events_, place, gpu_.CallersContext(place));
  }
  Result<std::unique_ptr<Stream>> BorrowStream(void* native) override {
    return BorrowGpuStream(gpu_, spare_events_, native);
  }
  Result<std::unique_ptr<Stream>> BorrowDefaultStream(const DeviceContext& place) override {
    const Gpu::Scope scope(gpu_, gpu_.CallersContext(place));
    return BorrowStream(nullptr);
  }
  Result<std::unique_ptr<Stream>> BorrowPerThreadStream(const DeviceContext& place) override {
    const Gpu::Scope scope(gpu_, gpu_.CallersContext(place));
    return BorrowStream(std::bit_cast<void*>(kStreamPerThread));
  }
  Result<std::unique_ptr<Event>> CreateEvent(const DeviceContext& place) override {
    return CreateGpuEvent(gpu_, place);
  }
  Result<std::unique_ptr<Pinned>> Pin(const DeviceContext& place, uintptr_t memory,
                                      size_t size) override {
    return PinForGpu(gpu_, place, memory, size);
  }
  Status Drain(const DeviceContext& place) override { return DrainByUnpinning(gpu_, place); }

  Status Load(const DeviceContext& place, Module module) override {
    return gpu_.kernels.Load(place, module).status();
  }

  bool NeedsLoad(const DeviceContext& place, Module module) override {
    return !gpu_.kernels.Has(place, module) && gpu_.kernels.RunIn(place);
  }

  bool CanGuard(const DeviceContext& place, uintptr_t address) override {
    const PointerFacts facts = gpu_->describe(address);
    const bool foreign =
        facts.origin == PointerFacts::Origin::kLegacy && facts.context != place.context;
    return !foreign && gpu_.kernels.Has(place, Module::kCopy) &&
           LetKernelsReach(gpu_, place, address, 1);
  }

  bool Works(const DeviceContext& place) override {
    if (!gpu_.Exists(place)) return false;
    const Gpu::Scope scope(gpu_, place.context);
    void* event = nullptr;
    DriverCode code = gpu_->event_create(&event, false);
    if (code == kDriverOk) {
      code = gpu_->event_query(event);
      gpu_->event_destroy(event);
    }
    return !IsFatal(code);
  }

  Result<std::vector<Uuid>> ReachableFrom(const DeviceContext& place) override {
    PEERMAP_LET(const auto* devices, gpu_.Devices());
    std::vector<Uuid> reachable;
    for (int device = 0; device < std::ssize(*devices); ++device) {
      if (gpu_.CheckPeerAccess(place, device).ok()) reachable.push_back((*devices)[device]);
    }
    return reachable;
  }

 private:
  Status CheckShareable(const PointerFacts& facts) const {
    const std::string remedy = Concat("allocate with ", gpu_->prefix, "Malloc or peermap_alloc");
    switch (facts.origin) {
      case Origin::kUnknown:
        return Fail(Code::kInvalidArgument, "it is not GPU memory, or has just been freed; ",
                    remedy);
      case Origin::kManaged:
        return Fail(Code::kUnsupported, "it is managed memory, which ", gpu_->name,
                    " cannot share between processes; ", remedy);
      case Origin::kPinnedHost:
        return Fail(Code::kUnsupported, "it is pinned host memory, which has no handle; allocate",
                    " shareable host memory with peermap_alloc");
      case Origin::kOther:
        return Fail(Code::kUnsupported, gpu_->name,
                    " has no handle for it, as for memory that was opened from another process; ",
                    remedy);
      case Origin::kVmm:
        if (facts.exportable) return {};
        return Fail(Code::kUnsupported, "it is VMM memory that cannot be exported; create it with ",
                    "the POSIX file descriptor handle type, or allocate with peermap_alloc");
      case Origin::kPool:
        if (facts.exportable) return {};
        if (facts.pool == nullptr) {
          return Fail(Code::kUnsupported,
                      "it is, or cannot be told from, memory of a stream-ordered pool, ", "which ",
                      gpu_->name, " cannot share; allocate with peermap_alloc");
        }
        return Fail(Code::kUnsupported, "it is from a stream-ordered pool that cannot be exported,",
                    " such as the default pool of ", gpu_->prefix, "MallocAsync; use a pool with ",
                    "the POSIX file descriptor handle type, or ", remedy);
      case Origin::kLegacy:
        break;
    }
    return {};
  }

  Result<Shareable> ShareDescriptor(const Allocation& allocation, Kind kind) const {
    const MutexLock no_fork(Descriptor::slow_open_mutex);
    int number = -1;
    const DriverCode code = kind == Kind::kVmm ? gpu_->vmm_export(&number, allocation.base)
                                               : gpu_->pool_export(&number, allocation.pool);
    if (code == kDriverOk) {
      fcntl(number, F_SETFD, FD_CLOEXEC);
      return Shareable{.descriptor = Descriptor::From([number] { return number; })};
    }
    // The driver does not say when descriptors are what it lacks.
    const int spare = open("/", O_PATH | O_CLOEXEC);
    if (spare < 0) return SystemFailure("cannot export the memory");
    close(spare);
    const Status failure = gpu_.Check(code, "export it as a descriptor");
    if (code != kDriverInvalidValue && code != kDriverNotSupported) return failure;
    return Fail(Code::kUnsupported, failure.message(), "; create the ",
                kind == Kind::kVmm ? "VMM memory" : "pool",
                " with the POSIX file descriptor handle type, or allocate with peermap_alloc");
  }

  Status CheckPidsDiffer(const Owner& owner, std::string_view remedy) const {
    if (owner.own_pid != getpid()) return {};
    return Fail(Code::kUnsupported, "you and its owner are both PID ", owner.own_pid, ", which ",
                gpu_->name, "'s legacy IPC takes for one process; ", remedy);
  }

  Gpu gpu_;
  Mutex mutex_;
  std::map<int, DeviceFacts> facts_ PEERMAP_GUARDED_BY(mutex_);
  Mirrors mirrors_;
  PoolPointers pool_pointers_;
  SpareEvents spare_events_;
};

}  // namespace

std::unique_ptr<Backend> MakeGpuBackend(BackendKind kind, const GpuDriver& driver) {
  return std::make_unique<GpuBackend>(kind, driver);
}

}  // namespace peermap::internal
