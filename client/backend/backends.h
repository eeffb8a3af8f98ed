#ifndef PEERMAP_CLIENT_BACKEND_BACKENDS_H_
#define PEERMAP_CLIENT_BACKEND_BACKENDS_H_

#include <array>
#include <atomic>
#include <memory>
#include <tuple>

#include "client/backend/backend.h"
#include "client/backend/gpu/gpu_driver.h"
#include "common/os/mutex.h"

namespace peermap::internal {

// Identifies one lifetime of an address. Both fields are 0 for an address that no backend knows.
struct Life {
  BackendKind backend = BackendKind::kNone;
  uint64_t id = 0;
};

// A process's backends, each loaded when it is first needed. Thread-safe.
class Backends {
 public:
  // GPUs first, since their pointers are the ones that a warm export must find quickly.
  static constexpr auto kAll = std::apply(
      [](auto... gpus) { return std::array{gpus..., BackendKind::kHost}; }, kGpuBackends);
  // So that host memory is found without a GPU call.
  static constexpr auto kHostFirst = std::apply(
      [](auto... gpus) { return std::array{BackendKind::kHost, gpus...}; }, kGpuBackends);

  struct Device {
    Backend* backend;
    int ordinal;
  };

  // Null if it has not been loaded.
  Backend* Loaded(BackendKind kind) const {
    return loaded_[static_cast<size_t>(kind)].load(std::memory_order_acquire);
  }
  // kUnsupported if the machine lacks that kind of GPU, and kDriverError if its driver is broken.
  Result<Backend*> Load(BackendKind kind, DriverLoad load = DriverLoad::kAlways);

  // Asks only the backends that have been loaded.
  Life LifeAt(uintptr_t address, const decltype(kAll)& order = kHostFirst) const {
    for (const BackendKind kind : order) {
      Backend* backend = Loaded(kind);
      if (const uint64_t id = backend != nullptr ? backend->LifeOf(address) : 0) return {kind, id};
    }
    return {};
  }
  // The backend that owns this memory, or null. It loads no driver that the application has not
  // loaded.
  Backend* OwnerOf(uintptr_t address);
  // The calling thread's GPU, or else the first GPU, or the host if there is no GPU. If the only
  // GPU drivers are broken, it fails instead of choosing the host.
  Result<Device> Default();

 private:
  Mutex mutex_;
  std::array<std::unique_ptr<Backend>, kBackendKinds> owned_ PEERMAP_GUARDED_BY(mutex_);
  std::array<std::atomic<Backend*>, kBackendKinds> loaded_{};
  // How many libraries the process had loaded when OwnerOf last looked for drivers.
  std::atomic<uint64_t> searched_at_ = 0;
};

}  // namespace peermap::internal

#endif  // PEERMAP_CLIENT_BACKEND_BACKENDS_H_
