#include "client/backend/backends.h"

#include <link.h>
#include <sys/stat.h>

#include "client/backend/gpu/gpu_backend.h"
#include "client/backend/host/host_backend.h"

namespace peermap::internal {

// Indexed by BackendKind.
constexpr std::array<decltype(&LoadCudaDriver), 4> kDriverLoaders{nullptr, nullptr, LoadCudaDriver,
                                                                  LoadHipDriver};
static_assert(kDriverLoaders.size() == kBackendKinds);

uint64_t SharedMemoryFolderId() {
  struct stat facts{};
  return stat("/dev/shm", &facts) == 0 ? (facts.st_dev << 32) ^ facts.st_ino : 0;
}

Result<Backend*> Backends::Load(BackendKind kind, DriverLoad load) {
  if (Backend* loaded = Loaded(kind)) return loaded;
  const MutexLock lock(mutex_);
  const auto index = static_cast<size_t>(kind);
  if (!owned_[index] && kind == BackendKind::kHost) owned_[index] = MakeHostBackend();
  if (!owned_[index]) {
    LoadFailure failure;
    const GpuDriver* driver = kDriverLoaders.at(index)(load, &failure);
    if (driver == nullptr) {
      return Fail(failure.broken ? Code::kDriverError : Code::kUnsupported,
                  failure.broken ? "this process cannot load its " : "this process has no ",
                  FactsOf(kind).driver, " (", failure.reason, ")");
    }
    owned_[index] = MakeGpuBackend(kind, *driver);
  }
  loaded_[index] = owned_[index].get();
  return owned_[index].get();
}

Backend* Backends::OwnerOf(uintptr_t address) {
  const uint64_t searched = searched_at_;
  if (const Life life = LifeAt(address); life.id != 0) return Loaded(life.backend);
  // Looking for a driver takes microseconds, and most addresses here are plain host memory.
  uint64_t libraries = 0;
  dl_iterate_phdr(
      [](dl_phdr_info* first, size_t /*size*/, void* count) {
        *static_cast<uint64_t*>(count) = first->dlpi_adds;
        return 1;
      },
      &libraries);
  if (libraries == searched) return nullptr;
  for (const BackendKind kind : kAll) static_cast<void>(Load(kind, DriverLoad::kIfResident));
  searched_at_ = libraries;
  const Life life = LifeAt(address);
  return life.id != 0 ? Loaded(life.backend) : nullptr;
}

Result<Backends::Device> Backends::Default() {
  for (const BackendKind kind : kGpuBackends) {
    const Result<Backend*> backend = Load(kind, DriverLoad::kIfResident);
    if (!backend.ok()) continue;
    if (const auto device = (*backend)->CurrentDevice()) return Device{*backend, *device};
  }
  Status broken;
  for (const BackendKind kind : kGpuBackends) {
    const Result<Backend*> backend = Load(kind);
    const Status started = backend.ok() ? (*backend)->DeviceCount().status() : backend.status();
    if (started.ok()) return Device{*backend, 0};
    if (started.code() != Code::kUnsupported && broken.ok()) broken = started;
  }
  if (broken.ok()) return Device{*Load(BackendKind::kHost), 0};
  return Fail(broken.code(), broken.message(), "; to use host memory, name the host as the device");
}

}  // namespace peermap::internal
