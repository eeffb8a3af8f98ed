#include "client/backend/gpu/gpu.h"

#include <algorithm>
#include <cstdlib>

#include "common/os/driver_exit.h"

namespace peermap::internal {
namespace {

// CUDA takes no more.
constexpr long kMostQueues = 32;

size_t CountQueues(const GpuDriver& driver) {
  const char* setting = std::getenv(driver.queues_variable);
  const long asked = setting != nullptr ? std::strtol(setting, nullptr, 10) : 0;
  return asked > 0 ? std::min(asked, kMostQueues) : driver.default_queues();
}

}  // namespace

Gpu::Scope::Scope(const Gpu& gpu, void* context) : driver_(gpu.driver_) {
  void* current = nullptr;
  if (context != nullptr && driver_.context_get(&current) == kDriverOk && current != context &&
      driver_.context_set(context) == kDriverOk) {
    old_context_ = current;
  }
  int mode = kRelaxedCaptureMode;
  if (driver_.exchange_capture_mode(&mode) == kDriverOk) old_mode_ = mode;
}

Gpu::Scope::~Scope() {
  if (old_mode_) driver_.exchange_capture_mode(&*old_mode_);
  if (old_context_) driver_.context_set(*old_context_);
}

Status Gpu::Check(DriverCode code, std::string_view what) const {
  if (code == kDriverOk) return {};
  Code kind = Code::kDriverError;
  if (code == kDriverOutOfMemory) kind = Code::kExhausted;
  if (code == kDriverNotSupported || code == kDriverNoPeerAccess || code == kDriverTooManyPeers) {
    kind = Code::kUnsupported;
  }
  return Fail(kind, driver_.name, " cannot ", what, " (", driver_.error_name(code), ")");
}

Result<const std::vector<Uuid>*> Gpu::Devices() {
  if (started_) return &devices_;
  const MutexLock lock(mutex_);
  if (!started_) PEERMAP_TRY(Start());
  started_ = true;
  return &devices_;
}

Status Gpu::Start() {
  int count = 0;
  DriverCode code = driver_.init();
  if (code == kDriverOk && before_driver_exit != nullptr) {
    static_cast<void>(std::atexit(before_driver_exit));
  }
  if (code == kDriverOk) code = driver_.device_count(&count);
  if (code == kDriverOk && count <= 0) code = kDriverNoDevice;
  if (code == kDriverNoDevice && !driver_.misses_device()) {
    return Fail(Code::kUnsupported, driver_.name, " finds no device (", driver_.error_name(code),
                ")");
  }
  if (code != kDriverOk) {
    return Fail(Code::kDriverError, driver_.name, " cannot start (", driver_.error_name(code),
                "); ",
                code == kDriverNotInitialized
                    ? "it does not work in a child forked after the parent started it"
                    : "check the driver's installation, and that its kernel module is loaded");
  }
  devices_.resize(count);
  primaries_.resize(count);
  peers_.assign(count, {});
  for (int device = 0; device < count; ++device) {
    PEERMAP_TRY(Check(driver_.device_uuid(&devices_[device], device), "read a device's UUID"));
    for (int peer = 0; peer < count; ++peer) {
      int can = 0;
      if (peer != device) driver_.device_can_access_peer(&can, peer, device);
      if (can != 0) peers_[device].push_back(peer);
    }
  }
  queues_ = CountQueues(driver_);
  return {};
}

Status Gpu::CheckDevice(int device) {
  PEERMAP_LET(const auto* devices, Devices());
  if (device >= 0 && device < std::ssize(*devices)) return {};
  return Fail(Code::kInvalidArgument, "there is no device ", DeviceName(kind_, device),
              "; this process sees ", devices->size());
}

std::optional<DeviceContext> Gpu::Current() const {
  DeviceContext place{.id = driver_.context_id(nullptr)};
  void* green = nullptr;
  if (place.id == 0 || driver_.stream_context(&place.context, &green, nullptr) != kDriverOk ||
      driver_.context_device(&place.device) != kDriverOk) {
    return std::nullopt;
  }
  if (green != nullptr) place.id = driver_.context_id(place.context);
  return place;
}

void* Gpu::CallersContext(const DeviceContext& place) const {
  void* context = place.context;
  if (const auto current = Current(); current && current->id == place.id) {
    driver_.context_get(&context);
  }
  return context;
}

Result<DeviceContext> Gpu::Resolve(std::optional<int> device) {
  PEERMAP_LET(const auto* devices, Devices());
  const std::optional<DeviceContext> current = Current();
  if (current && current->device == device.value_or(current->device)) return *current;
  if (device) {
    PEERMAP_TRY(CheckDevice(*device));
    return Primary(*device);
  }
  if (devices->size() == 1) return Primary(0);
  std::vector<int> active;
  for (int candidate = 0; candidate < std::ssize(*devices); ++candidate) {
    bool is_active = false;
    driver_.primary_is_active(&is_active, candidate);
    if (is_active) active.push_back(candidate);
  }
  if (active.size() == 1) return Primary(active[0]);
  return Fail(Code::kInvalidArgument, "this thread has no ", driver_.name,
              " context, and could use", " any of ", devices->size(), " GPUs; call ",
              driver_.prefix, "SetDevice first, or name the device in the options");
}

Result<DeviceContext> Gpu::Primary(int device) {
  const MutexLock lock(mutex_);
  void*& context = primaries_[device];
  // After a reset it has to be retained again.
  if (context == nullptr || driver_.context_id(context) == 0) {
    PEERMAP_TRY(Check(driver_.primary_retain(&context, device), "make a context"));
  }
  const uint64_t id = driver_.context_id(context);
  if (id != 0) return DeviceContext{.device = device, .context = context, .id = id};
  return Fail(Code::kDriverError, "the context of ", DeviceName(kind_, device),
              " has failed, as it does after a kernel's fault; restart the process");
}

Status Gpu::CheckPeerAccess(const DeviceContext& from, int device) const {
  if (from.device == device || device == kHiddenDevice ||
      std::ranges::count(PeersOf(device), from.device) != 0) {
    return {};
  }
  return Fail(Code::kUnsupported, DeviceName(kind_, from.device), " has no peer access to ",
              DeviceName(kind_, device), ", where the memory lies; open it on that device");
}

void Gpu::DestroyStream(const DeviceContext& place, void* stream) {
  Destroy(place, stream, &streams_, driver_.stream_query, driver_.stream_destroy);
}

void Gpu::DestroyEvent(const DeviceContext& place, void* event) {
  Destroy(place, event, &events_, driver_.event_query, driver_.event_destroy);
}

void Gpu::Destroy(const DeviceContext& place, void* object, Unfinished* unfinished, Call query,
                  Call destroy) {
  MutexLock lock(mutex_);
  Unfinished due = std::exchange(*unfinished, {});
  lock.unlock();
  due.emplace_back(place, object);
  std::erase_if(due, [&](const auto& one) {
    bool done = true;
    ReleaseAt(one.first, [&] {
      done = !driver_.releases_wait || query(one.second) != kDriverNotReady;
      if (done) destroy(one.second);
    });
    return done;
  });
  lock.lock();
  unfinished->insert(unfinished->end(), due.begin(), due.end());
}

std::string ToHandle(const IpcHandle& handle) { return std::string(AsBytes(handle)); }

IpcHandle FromHandle(std::string_view handle) {
  IpcHandle padded{};
  handle.copy(padded.bytes.data(), padded.bytes.size());
  return padded;
}

}  // namespace peermap::internal
