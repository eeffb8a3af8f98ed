// What the files of the libcuda shim share. Besides the core's, the shim reads these variables:
//   FAKE_GPU_MPS=1             The process is a client of MPS.
//   FAKE_GPU_NO_CONTEXT_IDS=1  As before CUDA 12, there is no cuCtxGetId.
//   FAKE_GPU_INIT_ERROR        What cuInit gives.
//   FAKE_GPU_VERSION           What cuDriverGetVersion gives.
#ifndef PEERMAP_TESTS_FAKE_GPU_CUDA_SHIM_H_
#define PEERMAP_TESTS_FAKE_GPU_CUDA_SHIM_H_

#include <cuda.h>

#include <cstdlib>
#include <cstring>

#include "tests/fake_gpu/core.h"

// Returns from an entry point unless `call` gives kOk.
#define SHIM_TRY(call)                              \
  do {                                              \
    if (const int failure = (call); failure != 0) { \
      return static_cast<CUresult>(failure);        \
    }                                               \
  } while (false)

// Starts an entry point.
#define SHIM_ENTER()                              \
  SHIM_TRY(::peermap::fake_gpu::Enter(__func__)); \
  SHIM_TRY(::peermap::fake_gpu::CheckInitialized())

// The whole of an entry point that is one call of the core.
#define SHIM_FORWARD(call) \
  SHIM_ENTER();            \
  return static_cast<CUresult>(call)

namespace peermap::fake_gpu::cuda {

inline int Setting(const char* variable, int otherwise) {
  const char* text = std::getenv(variable);
  return text != nullptr ? static_cast<int>(std::strtol(text, nullptr, 10)) : otherwise;
}

inline bool UnderMps() { return Setting("FAKE_GPU_MPS", 0) != 0; }

// By default as an H100's.
inline int FlushOptions() {
  return Setting("FAKE_GPU_FLUSH_OPTIONS", CU_FLUSH_GPU_DIRECT_RDMA_WRITES_OPTION_HOST);
}

// An output parameter of one of CUDA's types, for a core function that writes a Raw of the same
// size. It is written when the full expression ends, and keeps its value if the core wrote nothing.
template <typename Raw>
class Output {
 public:
  explicit Output(void* target) : target_(target) { std::memcpy(&raw_, target, sizeof(Raw)); }
  Output(const Output&) = delete;
  Output& operator=(const Output&) = delete;
  ~Output() { std::memcpy(target_, &raw_, sizeof(Raw)); }
  operator Raw*() { return &raw_; }  // NOLINT(google-explicit-constructor)

 private:
  void* target_;
  Raw raw_;
};

template <typename Raw, typename T>
Output<Raw> Out(T* target) {
  static_assert(sizeof(Raw) == sizeof(T));  // NOLINT(bugprone-sizeof-expression)
  return Output<Raw>(target);
}

}  // namespace peermap::fake_gpu::cuda

#endif  // PEERMAP_TESTS_FAKE_GPU_CUDA_SHIM_H_
