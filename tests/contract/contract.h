// What the tests of the CUDA driver's contract share. Each test states behaviour that peermap
// relies on or guards against, and must pass on both the real driver and the fake one.
#ifndef PEERMAP_TESTS_CONTRACT_CONTRACT_H_
#define PEERMAP_TESTS_CONTRACT_CONTRACT_H_

#include <gtest/gtest.h>

#include <chrono>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <future>

#include "tests/gpu/cuda_api.h"
#include "tests/gpu/cuda_properties.h"
#include "tests/support/ranks.h"
#include "tests/support/raw_gpu.h"

namespace peermap::testing {

inline constexpr size_t kMiB = size_t{1} << 20;
inline constexpr size_t kChunk = 2 * kMiB;
// Stands out from the noise in a device's free memory.
inline constexpr size_t kLarge = 256 * kMiB;
// How long a test watches something that must not happen.
inline constexpr std::chrono::milliseconds kWatch{100};

inline void* Pointer(CUdeviceptr address) { return reinterpret_cast<void*>(address); }
inline CUdeviceptr Address(const void* pointer) { return reinterpret_cast<CUdeviceptr>(pointer); }
inline void* OsHandle(const Descriptor& descriptor) { return Pointer(descriptor.get()); }

// The first call initialises the driver, and makes device 0 current on the calling thread.
RawGpu& Gpu();
// RunAlone and RunPair, with Gpu() called first.
void OnGpu(const std::function<void()>& body, const RankOptions& options = {});
void OnGpu(const std::function<void(Peer&)>& owner, const std::function<void(Peer&)>& importer,
           const RankOptions& owner_options = {}, const RankOptions& importer_options = {});

// Each skips the test if the need is not met.
void NeedTwoGpus();
void NeedFakeGpu();

CUcontext CurrentContext();
CUstream NewStream();
// Runs `call` on a thread that has the caller's context.
std::future<CUresult> OnAnotherThread(std::function<CUresult()> call);

// Both run a kernel on the default stream and wait for it.
void Fill(CUdeviceptr data, size_t size, uint32_t seed);
bool Holds(CUdeviceptr data, size_t size, uint32_t seed);
// The result of a kernel's write to one word.
CUresult TryWrite(CUdeviceptr data);

// This and NewChunk fill no more than the first kChunk bytes.
CUdeviceptr Allocate(size_t size, uint32_t seed);
CUipcMemHandle LegacyHandle(CUdeviceptr data);
CUresult TryOpen(const CUipcMemHandle& handle);
CUdeviceptr Open(const CUipcMemHandle& handle);

// One exportable chunk, in a reservation of its own.
CUdeviceptr NewChunk(size_t size, uint32_t seed);
Descriptor ExportChunk(CUdeviceptr data);
// Leaves it without access.
void MapImported(CUdeviceptr at, size_t size, const Descriptor& descriptor);
CUresult SetAccess(CUdeviceptr data, size_t size,
                   CUmemAccess_flags flags = CU_MEM_ACCESS_FLAGS_PROT_READWRITE);
// Reserves, maps and gives access.
CUdeviceptr OpenChunk(size_t size, const Descriptor& descriptor);

CUevent NewIpcEvent();
CUipcEventHandle EventHandle(CUevent event);
CUresult TryOpen(const CUipcEventHandle& handle);

// As cuPointerGetAttributes gives it; 0 for an unknown pointer.
uint64_t Attribute(CUpointer_attribute attribute, CUdeviceptr address);
inline uint64_t BufferId(CUdeviceptr address) {
  return Attribute(CU_POINTER_ATTRIBUTE_BUFFER_ID, address);
}

// Whether about kLarge bytes have come back since the device had `before` free.
bool CameBack(size_t before);

// Holds a new stream in a host function until it is opened or destroyed.
class Gate {
 public:
  Gate();
  Gate(const Gate&) = delete;
  Gate& operator=(const Gate&) = delete;
  ~Gate();

  CUstream stream() const { return stream_; }
  void Open();

 private:
  CUstream stream_ = NewStream();
  std::promise<void> opened_;
  bool is_open_ = false;
};

}  // namespace peermap::testing

#endif  // PEERMAP_TESTS_CONTRACT_CONTRACT_H_
