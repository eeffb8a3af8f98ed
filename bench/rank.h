// A process that takes part in a benchmark, as an application would.
#ifndef PEERMAP_BENCH_RANK_H_
#define PEERMAP_BENCH_RANK_H_

#include <chrono>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <string>

#include "peermap.hpp"
#include "tests/gpu/cuda_api.h"

namespace peermap::bench {

inline constexpr size_t kAllocationSize = size_t{2} << 20;
inline constexpr std::chrono::seconds kPeerTimeout{120};

struct Setup {
  Device device = kHost;
  std::string socket;
  // Too few repetitions to be of use but as a test of the benchmark.
  bool quick = false;

  bool on_gpu() const { return device.backend != PEERMAP_BACKEND_HOST; }
};

// The bare driver. (peermap::Cuda names a device.)
inline const testing::CudaApi& Driver() { return testing::Cuda(); }
using testing::CheckCuda;

// Makes the device's primary context current on this thread, as cudaSetDevice does.
void UseDevice(const Setup& setup);

// cuMemAlloc on a GPU, and peermap_alloc on the host.
std::shared_ptr<void> Allocate(const Setup& setup, size_t size = kAllocationSize);

// A legacy handle at a new address. The daemon reads no handle, so this loads it as a GPU's would.
Raw InventRaw();

// To the hard limit, which it returns.
size_t RaiseDescriptorLimit();

inline CUdeviceptr DevicePointer(const void* data) { return reinterpret_cast<CUdeviceptr>(data); }

// Another process's allocation, opened by the bare driver.
class BareMapping {
 public:
  explicit BareMapping(const CUipcMemHandle& handle);
  BareMapping(BareMapping&& other) noexcept : base_(std::exchange(other.base_, 0)) {}
  ~BareMapping();

 private:
  CUdeviceptr base_ = 0;
};

class Rank {
 public:
  explicit Rank(const Setup& setup);

  const Client& client() const { return client_; }

  // Becomes a new client, which has exported nothing and which no importer knows.
  void Reconnect();

  // Closes idle mappings, lets the daemon catch up, and then leaves it idle for a moment. Every
  // cold step starts so, floors included, so that each finds the machine in the same state.
  void Settle() const;

  // Throws unless the driver has opened exactly this many of peers' allocations since the last
  // call. It keeps a cached open from passing for a cold one, and the reverse.
  void ExpectImports(uint64_t count);

 private:
  std::string socket_;
  Client client_;
  uint64_t imports_ = 0;
};

}  // namespace peermap::bench

#endif  // PEERMAP_BENCH_RANK_H_
