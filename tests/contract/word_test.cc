// Streams' waits on, and writes to, words in registered host memory.
#include <sys/mman.h>

#include <array>
#include <atomic>
#include <future>
#include <thread>

#include "tests/contract/contract.h"

namespace peermap::testing {
namespace {

constexpr size_t kBytes = 4096;
constexpr std::chrono::milliseconds kWhile(100);

// A registered page of shared memory, and a stream. The process's end frees both.
struct Words {
  Words() {
    CheckCuda(Cuda().cuMemHostRegister(host, kBytes, CU_MEMHOSTREGISTER_DEVICEMAP));
    CheckCuda(Cuda().cuMemHostGetDevicePointer(&device, host, 0));
  }

  void Wait(uint64_t value) const {
    CheckCuda(Cuda().cuStreamWaitValue64(stream, device, value, CU_STREAM_WAIT_VALUE_GEQ));
  }
  void Write(uint64_t value) const {
    CheckCuda(Cuda().cuStreamWriteValue64(stream, device + sizeof value, value, 0));
  }
  bool Held() const {
    std::this_thread::sleep_for(kWhile);
    return Cuda().cuStreamQuery(stream) == CUDA_ERROR_NOT_READY;
  }

  // The first is waited on, and the second written.
  std::atomic<uint64_t>* host = static_cast<std::atomic<uint64_t>*>(
      mmap(nullptr, kBytes, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0));
  CUdeviceptr device = 0;
  CUstream stream = static_cast<CUstream>(Gpu().CreateStream());
};

TEST(Words, AWaitComparesCyclicallyAndAPlainStoreReleasesIt) {
  OnGpu([] {
    const Words words;
    words.Wait(5);
    words.Write(7);
    for (const uint64_t short_of_it : {uint64_t{4}, ~uint64_t{0}}) {
      words.host[0] = short_of_it;
      EXPECT_TRUE(words.Held());
    }
    EXPECT_EQ(words.host[1], 0);
    words.host[0] = uint64_t{1} << 62;
    Gpu().SynchronizeStream(words.stream);
    EXPECT_EQ(words.host[1], 7);
  });
}

TEST(Words, ABatchRunsInOrder) {
  OnGpu([] {
    const Words words;
    std::array<CUstreamBatchMemOpParams, 3> batch{};
    for (size_t i = 0; i < batch.size(); ++i) {
      batch[i].operation =
          i == 1 ? CU_STREAM_MEM_OP_WAIT_VALUE_64 : CU_STREAM_MEM_OP_WRITE_VALUE_64;
      batch[i].waitValue.address = words.device + (i == 1 ? 0 : sizeof(uint64_t));
      batch[i].waitValue.value64 = i + 1;
    }
    CheckCuda(Cuda().cuStreamBatchMemOp(words.stream, batch.size(), batch.data(), 0));
    EXPECT_TRUE(Eventually([&] { return words.host[1] == 1; }));
    EXPECT_TRUE(words.Held());
    words.host[0] = 2;
    Gpu().SynchronizeStream(words.stream);
    EXPECT_EQ(words.host[1], 3);
  });
}

TEST(Words, AThousandStepsFitBehindAHeldWaitButNotElevenHundred) {
  OnGpu([] {
    const Words words;
    words.Wait(1);
    for (int i = 0; i < 1000; ++i) words.Write(1);
    auto more = std::async(std::launch::async, [&] {
      Gpu().SetDevice(0);
      for (int i = 0; i < 100; ++i) words.Write(2);
    });
    EXPECT_EQ(more.wait_for(kWhile), std::future_status::timeout);
    words.host[0] = 1;
    more.get();
  });
}

TEST(Words, UnregisteringWaitsForTheContext) {
  OnGpu([] {
    const Words words;
    const Words other;
    words.Wait(1);
    auto unregistered = std::async(std::launch::async, [&] {
      Gpu().SetDevice(0);
      return Cuda().cuMemHostUnregister(other.host);
    });
    EXPECT_EQ(unregistered.wait_for(kWhile), std::future_status::timeout);
    words.host[0] = 1;
    EXPECT_EQ(unregistered.get(), CUDA_SUCCESS);
  });
}

}  // namespace
}  // namespace peermap::testing
