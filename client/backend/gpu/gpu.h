// A vendor's driver with its devices and contexts: what the parts of the GPU backend share.
#ifndef PEERMAP_CLIENT_BACKEND_GPU_GPU_H_
#define PEERMAP_CLIENT_BACKEND_GPU_GPU_H_

#include <atomic>
#include <optional>
#include <span>
#include <string_view>
#include <vector>

#include "client/backend/backend.h"
#include "client/backend/gpu/gpu_driver.h"
#include "client/backend/gpu/kernels.h"
#include "common/os/mutex.h"

namespace peermap::internal {

// Thread-safe.
class Gpu {
 public:
  // Makes a context current, and keeps the thread's calls from disturbing any graph capture. The
  // destructor restores both settings. A null context leaves the current context unchanged.
  class Scope {
   public:
    Scope(const Gpu& gpu, void* context);
    Scope(const Scope&) = delete;
    Scope& operator=(const Scope&) = delete;
    ~Scope();

   private:
    const GpuDriver& driver_;
    std::optional<void*> old_context_;
    std::optional<int> old_mode_;
  };

  Gpu(BackendKind kind, const GpuDriver& driver) : kind_(kind), driver_(driver) {}

  BackendKind kind() const { return kind_; }
  const GpuDriver* operator->() const { return &driver_; }

  // "CUDA cannot <what> (CUDA_ERROR_...)", unless the code is kDriverOk.
  Status Check(DriverCode code, std::string_view what) const;

  // Starts the driver. The devices' UUIDs, by ordinal; never empty. kUnsupported if the process has
  // no such GPU, and kDriverError if the driver is broken.
  Result<const std::vector<Uuid>*> Devices();
  Status CheckDevice(int device);
  std::optional<DeviceContext> Current() const;
  Result<DeviceContext> Resolve(std::optional<int> device);
  // False once the context has been reset or destroyed, which also destroys all its objects.
  bool Exists(const DeviceContext& place) const {
    return driver_.context_id(place.context) == place.id;
  }
  // These need the driver started.
  bool HasSeveralDevices() const { return devices_.size() > 1; }
  size_t queues() const { return queues_; }
  // Succeeds for kHiddenDevice, because only the driver's open call can tell whether such a device
  // is reachable.
  Status CheckPeerAccess(const DeviceContext& from, int device) const;
  // The other devices that can reach this device's memory.
  std::span<const int> PeersOf(int device) const {
    return device == kHiddenDevice ? std::span<const int>() : peers_.at(device);
  }
  // The calling thread's green context if it is a part of `place`, and otherwise `place.context`.
  void* CallersContext(const DeviceContext& place) const;
  Result<DeviceContext> Primary(int device);

  // Calls `release` in the device context, if that context still exists.
  template <typename Release>
  void ReleaseAt(const DeviceContext& place, Release release) const {
    if (!Exists(place)) return;
    const Scope scope(*this, place.context);
    release();
  }

  // Destroys a stream or an interprocess event. If the driver would wait for the object's work,
  // perhaps forever, the destruction is deferred until a later call of the same function finds that
  // work done.
  void DestroyStream(const DeviceContext& place, void* stream);
  void DestroyEvent(const DeviceContext& place, void* event);

  std::atomic<uint64_t> imports = 0;
  Kernels kernels{*this};

 private:
  using Unfinished = std::vector<std::pair<DeviceContext, void*>>;
  using Call = DriverCode (*)(void*);

  Status Start() PEERMAP_REQUIRES(mutex_);
  void Destroy(const DeviceContext& place, void* object, Unfinished* unfinished, Call query,
               Call destroy);

  const BackendKind kind_;
  const GpuDriver& driver_;
  Mutex mutex_;
  std::atomic<bool> started_ = false;
  std::vector<Uuid> devices_;
  std::vector<std::vector<int>> peers_;
  size_t queues_ = 0;
  // Retained for the life of the process, as the runtime API does.
  std::vector<void*> primaries_ PEERMAP_GUARDED_BY(mutex_);
  Unfinished streams_ PEERMAP_GUARDED_BY(mutex_);
  Unfinished events_ PEERMAP_GUARDED_BY(mutex_);
};

// Converts between the driver's 64 bytes and a handle string. Shorter handles are padded with
// zeros.
std::string ToHandle(const IpcHandle& handle);
IpcHandle FromHandle(std::string_view handle);

}  // namespace peermap::internal

#endif  // PEERMAP_CLIENT_BACKEND_GPU_GPU_H_
