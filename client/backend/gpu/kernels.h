// Loads and launches the library's kernels.
#ifndef PEERMAP_CLIENT_BACKEND_GPU_KERNELS_H_
#define PEERMAP_CLIENT_BACKEND_GPU_KERNELS_H_

#include <map>

#include "client/backend/backend.h"
#include "common/os/mutex.h"

namespace peermap::internal {

class Gpu;

// Thread-safe. The device context, or a green part of it, must be current for a launch.
class Kernels {
 public:
  explicit Kernels(Gpu& gpu) : gpu_(gpu) {}

  bool RunIn(const DeviceContext& place);
  // Null if the device runs no kernels.
  Result<void*> Load(const DeviceContext& place, Module module);
  // Whether the module's kernel has been loaded.
  bool Has(const DeviceContext& place, Module module);
  // As Stream::ApplyStrided and ApplyReduction.
  Status Copy(const DeviceContext& place, void* stream, StridedCopy copy, uintptr_t guard,
              bool may_load);
  Status Reduce(const DeviceContext& place, void* stream, const Reduction& job, uintptr_t guard);
  // As Stream::ApplySmallPieces.
  Status ScatterSmall(const DeviceContext& place, void* stream, std::vector<Piece>* pieces);

 private:
  // `packed` is only for a reduction.
  Status Launch(void* kernel, void* stream, const void* job, size_t items, uintptr_t guard,
                size_t threads, bool packed = false);

  Gpu& gpu_;
  Mutex mutex_;
  // By device context id.
  std::map<std::pair<uint64_t, Module>, void*> loaded_ PEERMAP_GUARDED_BY(mutex_);
};

}  // namespace peermap::internal

#endif  // PEERMAP_CLIENT_BACKEND_GPU_KERNELS_H_
