// Who has the fake GPUs' memory.
#ifndef PEERMAP_TESTS_FAKE_GPU_MONITORS_CENSUS_H_
#define PEERMAP_TESTS_FAKE_GPU_MONITORS_CENSUS_H_

#include <cstdint>
#include <map>

namespace peermap::fake_gpu {

struct Census {
  uint64_t total_bytes = uint64_t{64} << 30;
  uint64_t used_bytes = 0;
  // As in NVIDIA's driver, memory counts for its creator. Memory from cuMemAlloc that its creator
  // has let go of counts for its holder, if there is only one.
  std::map<int, uint64_t> bytes_by_pid;
};

// 0 if the test has no fake GPU.
unsigned CountNodeDevices();
Census TakeCensus(unsigned node_device);

}  // namespace peermap::fake_gpu

#endif  // PEERMAP_TESTS_FAKE_GPU_MONITORS_CENSUS_H_
