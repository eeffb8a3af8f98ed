// What the layer does to a process's memory and GPU, and a job that is watched from outside.
#include <dlfcn.h>

#include <thread>

#include "tests/mpi/program.h"

namespace peermap::testing {
namespace {

TEST(Memory, ComesBackWhenTheProgramFreesIt) {
  constexpr int kWords = 8 << 20;
  Gpu();
  MPI_Barrier(MPI_COMM_WORLD);
  const size_t before = Gpu().FreeMemory();
  MPI_Barrier(MPI_COMM_WORLD);
  {
    const Array out(Words(kWords, 1));
    const Array in(Words(kWords, 0));
    MPI_Sendrecv(out.data(), kWords, MPI_INT, Next(), 0, in.data(), kWords, MPI_INT, Previous(), 0,
                 MPI_COMM_WORLD, MPI_STATUS_IGNORE);
  }
  const auto is_back = [&] { return Gpu().FreeMemory() + kWords > before; };
  MPI_Barrier(MPI_COMM_WORLD);
  for (int i = 0; i < 2000 && !is_back(); ++i) {
    std::this_thread::sleep_for(std::chrono::milliseconds(10));
  }
  EXPECT_TRUE(is_back());
}

TEST(Memory, ThatMpiHasSeenIsCopiedSynchronously) {
  constexpr int kSyncMemoryOperations = 6;
  const Array array({1});
  MPI_Bcast(array.data(), 1, MPI_INT, 0, MPI_COMM_WORLD);
  unsigned value = 0;
  reinterpret_cast<int (*)(void*, int, void*)>(
      dlsym(dlopen("libcuda.so.1", RTLD_NOW), "cuPointerGetAttribute"))(
      &value, kSyncMemoryOperations, array.data());
  EXPECT_EQ(value, 1);
}

TEST(Memory, OfVmmThatMpiHasSeenIsCopiedSynchronouslyToo) {
  constexpr unsigned kSyncMemoryOperations = 0x80;
  const std::shared_ptr<int> chunks = MakeChunks();
  MPI_Bcast(chunks.get(), 1, MPI_INT, 0, MPI_COMM_WORLD);
  unsigned flags = 0;
  reinterpret_cast<int (*)(unsigned*)>(dlsym(dlopen("libcuda.so.1", RTLD_NOW), "cuCtxGetFlags"))(
      &flags);
  EXPECT_NE(flags & kSyncMemoryOperations, 0);
}

TEST(Memory, InTheHeapOrOnTheStackNeedsNoQueryOfTheDriver) {
  Gpu();
  const auto calls = reinterpret_cast<uint64_t (*)(const char*)>(
      dlsym(dlopen("libcuda.so.1", RTLD_NOW), "fake_gpu_call_count"));
  if (calls == nullptr) GTEST_SKIP() << "needs the fake GPU";
  constexpr int kMessages = 1000;
  const Words in_heap{Rank()};
  int on_stack = -1;
  const uint64_t before = calls("cuPointerGetAttributes");
  for (int i = 0; i < kMessages; ++i) {
    MPI_Sendrecv(in_heap.data(), 1, MPI_INT, Rank(), 0, &on_stack, 1, MPI_INT, Rank(), 0,
                 MPI_COMM_WORLD, MPI_STATUS_IGNORE);
  }
  EXPECT_EQ(on_stack, Rank());
  // The library's own thread makes a few.
  EXPECT_LT(calls("cuPointerGetAttributes") - before, kMessages);
}

TEST(Reset, LeavesTheLayerUsable) {
  for (int round = 0; round < 2; ++round) {
    {
      const Array array({1, 2});
      MPI_Allreduce(MPI_IN_PLACE, array.data(), 1, MPI_INT, MPI_SUM, MPI_COMM_WORLD);
      MPI_Sendrecv(array.data(), 1, MPI_INT, Next(), 0, array.data() + 1, 1, MPI_INT, Previous(), 0,
                   MPI_COMM_WORLD, MPI_STATUS_IGNORE);
      EXPECT_EQ(array.Read(), Words(2, Size()));
    }
    MPI_Barrier(MPI_COMM_WORLD);
    Gpu().ResetDevice();
    Gpu().SetDevice(0);
  }
}

// For the cases that look at the job from outside.
TEST(Once, EachRankSendsAndReduces) {
  const Array out(Words(kLarge, 1));
  const Array in(Words(kLarge, 0));
  MPI_Sendrecv(out.data(), kLarge, MPI_INT, Next(), 0, in.data(), kLarge, MPI_INT, Previous(), 0,
               MPI_COMM_WORLD, MPI_STATUS_IGNORE);
  MPI_Allreduce(MPI_IN_PLACE, in.data(), kLarge, MPI_INT, MPI_SUM, MPI_COMM_WORLD);
  EXPECT_EQ(in.Read(), Words(kLarge, Size()));
  if (const char* command = std::getenv("PEERMAP_TEST_COMMAND");
      command != nullptr && Rank() == 0) {
    EXPECT_EQ(std::system(command), 0);  // NOLINT(bugprone-command-processor)
  }
}

}  // namespace
}  // namespace peermap::testing
