// How a kernel learns that the host has called its work off. The GPU's kernels compile this too.
#ifndef PEERMAP_CLIENT_BACKEND_KERNELS_GUARD_WORD_H_
#define PEERMAP_CLIENT_BACKEND_KERNELS_GUARD_WORD_H_

#include <cstdint>

namespace peermap::internal {

// The word lies in host memory, which the blocks of a kernel read one after another, at almost a
// microsecond each. So a large launch follows one that does nothing but relay the word to the GPU.
struct GuardWord {
  enum class Step : uint8_t { kRead, kRelay, kReadRelayed };

  // 0 if the work has no guard.
  uint64_t address = 0;
  Step step = Step::kRead;
};

}  // namespace peermap::internal

#endif  // PEERMAP_CLIENT_BACKEND_KERNELS_GUARD_WORD_H_
