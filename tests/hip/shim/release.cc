// The one file that is compiled anew for each shim.
#include "tests/hip/shim/shim.h"

int peermap::fake_gpu::hip::Version() { return PEERMAP_SHIM_VERSION; }

#if PEERMAP_SHIM_VERSION >= 70'000'000
// New in ROCm 7. The fake GPU has no dma-bufs.
extern "C" int hipMemGetHandleForAddressRange(void*, void*, size_t, int, uint64_t) {
  HIP_FORWARD(peermap::fake_gpu::kNotSupported);
}
#endif
