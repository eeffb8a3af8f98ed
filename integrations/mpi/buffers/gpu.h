// Finding and copying GPU memory.
#ifndef PEERMAP_INTEGRATIONS_MPI_BUFFERS_GPU_H_
#define PEERMAP_INTEGRATIONS_MPI_BUFFERS_GPU_H_

#include <array>
#include <memory>
#include <optional>
#include <vector>

#include "integrations/mpi/buffers/block.h"

namespace peermap::mpi {

using Uuid = std::array<uint8_t, 16>;

inline bool Same(const Device& a, const Device& b) {
  return a.backend == b.backend && a.ordinal == b.ordinal;
}

// Nothing for an address that is in no GPU's memory. Managed memory counts as a GPU's.
std::optional<Device> GpuAt(int64_t address);
// Whether the CPU would crash on reading the address.
bool IsOnlyForGpu(int64_t address);
// Zero for memory that no driver knows.
size_t BytesLeftInAllocation(int64_t address);
// How many bytes from the block's start lie in one allocation, at most its span. A datatype of
// addresses can make one block of several allocations.
size_t SpanInAllocation(const Block& block);

// What the layer keeps for a GPU.
struct Gpu {
  // Thread-safe. The first call uses the calling thread's context.
  static std::shared_ptr<const Gpu> Of(Device device);
  // Replaces a GPU whose stream has failed, as it does when the program resets the device.
  static std::shared_ptr<const Gpu> Renew(Device device);

  Stream stream;
  Uuid uuid{};
};

// Copies that run while more are added. It waits for them when it is destroyed.
class Copies {
 public:
  Copies() = default;
  Copies(const Copies&) = delete;
  Copies& operator=(const Copies&) = delete;
  ~Copies();

  // The blocks have the same size. Each lies in host memory, or where `device` can reach it.
  void Add(Device device, const Block& to, const Block& from);
  // The source must stay until Wait.
  void Scatter(Device device, const std::vector<Range>& to, const void* from);
  void Wait();

 private:
  template <typename Call>
  void OnStreamOf(Device device, const Call& call);

  std::vector<std::shared_ptr<const Gpu>> busy_;
};

}  // namespace peermap::mpi

#endif  // PEERMAP_INTEGRATIONS_MPI_BUFFERS_GPU_H_
