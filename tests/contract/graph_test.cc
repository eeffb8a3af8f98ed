// What captured operations and the library's kernels rely on.
#include <sys/mman.h>

#include <atomic>
#include <thread>

#include "tests/contract/contract.h"
#include "tests/gpu/kernels_ptx.h"

namespace peermap::testing {
namespace {

TEST(Graphs, AHalfWriteLeavesTheHighHalfToHoldOrReleaseEveryLaunch) {
  OnGpu([] {
    auto* word = static_cast<std::atomic<uint64_t>*>(
        mmap(nullptr, 4096, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0));
    CUdeviceptr device = 0;
    CheckCuda(Cuda().cuMemHostRegister(word, 4096, CU_MEMHOSTREGISTER_DEVICEMAP));
    CheckCuda(Cuda().cuMemHostGetDevicePointer(&device, word, 0));
    CUstream stream = NewStream();
    const Graph graph(stream, [&] {
      CheckCuda(Cuda().cuStreamWriteValue32(stream, device, 1, 0));
      CheckCuda(Cuda().cuStreamWaitValue64(stream, device, 1, CU_STREAM_WAIT_VALUE_GEQ));
      CheckCuda(Cuda().cuStreamWriteValue32(stream, device, 0, 0));
      CheckCuda(Cuda().cuStreamWaitValue64(stream, device, 1, CU_STREAM_WAIT_VALUE_GEQ));
    });
    *word = uint64_t{1} << 63;
    for (int launch = 0; launch < 3; ++launch) graph.Launch(stream);
    std::this_thread::sleep_for(kWatch);
    EXPECT_EQ(*word, (uint64_t{1} << 63) + 1);
    *word = uint64_t{1} << 32;
    Gpu().SynchronizeStream(stream);
    EXPECT_EQ(*word, uint64_t{1} << 32);
  });
}

TEST(Modules, LoadingOneWaitsForTheQueuedWorkAndHoldsUpLaunches) {
  OnGpu([] {
    CUstream idle = NewStream();
    Gate gate;
    std::future<CUresult> load = OnAnotherThread([] {
      CUmodule module = nullptr;
      return Cuda().cuModuleLoadData(&module, kKernelsPtx);
    });
    EXPECT_EQ(load.wait_for(5 * kWatch), std::future_status::timeout);
    std::future<CUresult> launch = OnAnotherThread([idle] {
      Gpu().LaunchDelay(idle, {});
      return CUDA_SUCCESS;
    });
    EXPECT_EQ(launch.wait_for(3 * kWatch), std::future_status::timeout);
    gate.Open();
    EXPECT_EQ(load.get(), CUDA_SUCCESS);
  });
}

}  // namespace
}  // namespace peermap::testing
