// Memory with a legacy IPC handle. It belongs to a context, and goes with it.
#include <algorithm>

#include "client/backend/gpu/parts.h"

namespace peermap::internal {
namespace {

class LegacyMemory final : public Memory {
 public:
  LegacyMemory(Gpu& gpu, const DeviceContext& place, uintptr_t base)
      : gpu_(gpu), place_(place), base_(base) {}
  LegacyMemory(const LegacyMemory&) = delete;
  LegacyMemory& operator=(const LegacyMemory&) = delete;
  ~LegacyMemory() override {
    if (!freed_) gpu_.ReleaseAt(place_, [this] { gpu_->mem_free(base_); });
  }
  bool FreeQuietly() override {
    gpu_.ReleaseAt(place_, [this] {
      void* stream = nullptr;
      if (gpu_->stream_create(&stream) != kDriverOk) return;
      freed_ = gpu_->mem_free_in_stream(base_, stream) == kDriverOk;
      gpu_->stream_synchronize(stream);
      gpu_->stream_destroy(stream);
    });
    return freed_;
  }
  uintptr_t base() const override { return base_; }
  Kind kind() const override { return Kind::kLegacy; }

 private:
  Gpu& gpu_;
  DeviceContext place_;
  uintptr_t base_;
  bool freed_ = false;
};

class LegacyImported final : public Imported {
 public:
  LegacyImported(Gpu& gpu, const Object& object, int device)
      : gpu_(gpu), handle_(FromHandle(object.handle)), device_(device) {}
  LegacyImported(const LegacyImported&) = delete;
  LegacyImported& operator=(const LegacyImported&) = delete;
  ~LegacyImported() override {
    for (const Opened& opened : opened_) {
      gpu_.ReleaseAt(opened.place, [&] { gpu_->legacy_close(opened.base); });
    }
  }

  bool HasClashed() const override { return clashed_; }

  std::optional<DeviceContext> BlockedPlace() const override {
    const auto found = FirstLiving();
    return found != opened_.end() ? std::optional(found->place) : std::nullopt;
  }

  void CloseFrom(const SideContext& side) override {
    const auto found = FirstLiving();
    if (found == opened_.end()) return;
    const Gpu::Scope scope(gpu_, side.native());
    // If a driver should refuse this, the mapping's own context must do it after all.
    if (gpu_->legacy_close(found->base) != kDriverOk) {
      gpu_.ReleaseAt(found->place, [&] { gpu_->legacy_close(found->base); });
    }
    opened_.erase(found);
  }

  Result<Placement> Map(const DeviceContext& place, bool /*read_only*/,
                        const Descriptor& /*descriptor*/) override {
    clashed_ = false;
    PEERMAP_TRY(gpu_.CheckPeerAccess(place, device_));
    for (const Opened& opened : opened_) {
      if (opened.place.id == place.id ||
          (gpu_->legacy_open_is_process_wide && gpu_.Exists(opened.place))) {
        return Placement{.address = opened.base};
      }
      if (opened.place.device == place.device && gpu_.Exists(opened.place)) {
        return Fail(Code::kUnsupported, "it is open in another context of this device, and ",
                    gpu_->name, " allows legacy memory only one; allocate with peermap_alloc");
      }
    }
    opened_.reserve(opened_.size() + 1);
    const Gpu::Scope scope(gpu_, place.context);
    uintptr_t base = 0;
    const DriverCode code = gpu_->legacy_open(&base, handle_);
    const Status status = gpu_.Check(code, "open its handle");
    clashed_ = code == kDriverAlreadyMapped;
    if (clashed_) {
      return Fail(status.code(), status.message(),
                  "; close this process's views of the memory that its owner has freed");
    }
    if (status.code() == Code::kUnsupported || device_ == kHiddenDevice) PEERMAP_TRY(status);
    if (!status.ok()) return Fail(status.code(), status.message(), "; has its owner freed it?");
    opened_.push_back({place, base});
    ++gpu_.imports;
    return Placement{.address = base};
  }

 private:
  struct Opened {
    DeviceContext place;
    uintptr_t base;
  };

  std::vector<Opened>::const_iterator FirstLiving() const {
    return std::ranges::find_if(opened_, [this](auto& one) { return gpu_.Exists(one.place); });
  }

  Gpu& gpu_;
  IpcHandle handle_;
  int device_;
  std::vector<Opened> opened_;
  bool clashed_ = false;
};

}  // namespace

Result<std::unique_ptr<Memory>> AllocLegacy(Gpu& gpu, const DeviceContext& place, size_t size) {
  uintptr_t base = 0;
  PEERMAP_TRY(gpu.Check(gpu->mem_alloc(&base, size), "allocate it"));
  return std::make_unique<LegacyMemory>(gpu, place, base);
}

std::unique_ptr<Imported> ImportLegacy(Gpu& gpu, const Object& object, int device) {
  return std::make_unique<LegacyImported>(gpu, object, device);
}

}  // namespace peermap::internal
