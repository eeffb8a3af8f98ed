// Legacy memory handles: identity and lifetime.
#include <cstring>
#include <utility>
#include <vector>

#include "tests/contract/contract.h"

namespace peermap::testing {
namespace {

constexpr size_t kSmall = 4096;

bool SameBytes(const CUipcMemHandle& a, const CUipcMemHandle& b) {
  return std::memcmp(a.reserved, b.reserved, sizeof a.reserved) == 0;
}

// Frees `data` and allocates its address again.
void Reallocate(CUdeviceptr data, size_t size, uint32_t seed) {
  const uint64_t old_id = BufferId(data);
  Gpu().Free(Pointer(data));
  ASSERT_EQ(Allocate(size, seed), data);
  EXPECT_NE(BufferId(data), old_id);
}

TEST(Legacy, BothSidesSeeEachOthersWritesAndOpensAreCounted) {
  OnGpu(
      [](Peer& importer) {
        const CUdeviceptr data = Allocate(kChunk, 1);
        EXPECT_EQ(TryOpen(LegacyHandle(data)), CUDA_ERROR_INVALID_CONTEXT);
        EXPECT_TRUE(SameBytes(LegacyHandle(data), LegacyHandle(data + 512)));
        importer.Send(LegacyHandle(data));
        importer.Sync();
        EXPECT_TRUE(Holds(data, kChunk, 6));
      },
      [](Peer& owner) {
        const auto handle = owner.Receive<CUipcMemHandle>();
        const CUdeviceptr data = Open(handle);
        EXPECT_EQ(Open(handle), data);
        CheckCuda(Cuda().cuIpcCloseMemHandle(data));
        EXPECT_EQ(Gpu().CountMismatches(nullptr, Pointer(data), 1000, 2), 1000);
        Gpu().LaunchAdd(nullptr, Pointer(data), kChunk / 4, 5);
        CheckCuda(Cuda().cuIpcCloseMemHandle(data));
        EXPECT_EQ(BufferId(data), 0);
        owner.Sync();
      });
}

TEST(Legacy, SmallAllocationsOfOneBlockOpenAndCloseApart) {
  OnGpu(
      [](Peer& importer) {
        for (const uint32_t seed : {1, 2}) importer.Send(LegacyHandle(Allocate(kSmall, seed)));
        importer.Sync();
      },
      [](Peer& owner) {
        const CUdeviceptr first = Open(owner.Receive<CUipcMemHandle>());
        const CUdeviceptr second = Open(owner.Receive<CUipcMemHandle>());
        EXPECT_TRUE(Holds(first, kSmall, 1));
        CheckCuda(Cuda().cuIpcCloseMemHandle(first));
        EXPECT_TRUE(Holds(second, kSmall, 2));
        owner.Sync();
      });
}

TEST(Legacy, InALivingBlockANewAllocationHasTheOldHandle) {
  OnGpu(
      [](Peer& importer) {
        Allocate(kSmall, 0);
        const CUdeviceptr data = Allocate(kSmall, 1);
        importer.Send(LegacyHandle(data));
        importer.Sync();
        Reallocate(data, kSmall, 2);
        importer.Send(LegacyHandle(data));
        importer.Sync();
      },
      [](Peer& owner) {
        const auto old_handle = owner.Receive<CUipcMemHandle>();
        const CUdeviceptr data = Open(old_handle);
        owner.Sync();
        const auto new_handle = owner.Receive<CUipcMemHandle>();
        EXPECT_TRUE(SameBytes(old_handle, new_handle));
        EXPECT_EQ(Open(new_handle), data);
        EXPECT_TRUE(Holds(data, kSmall, 2));
        owner.Sync();
      });
}

// The driver refuses only some of these opens, so this pins what the library does about a refusal.
TEST(Legacy, AHandleThatClashesWithFreedMemoryOpensOnceThatIsClosed) {
  static constexpr size_t kLargestSmall = 256 << 10;
  OnGpu(
      [](Peer& importer) {
        Allocate(kSmall, 0);
        for (size_t size = 32; size <= kLargestSmall; size *= 2) {
          const CUdeviceptr data = Allocate(size, size);
          importer.Send(LegacyHandle(data));
          importer.Sync();
          Gpu().Free(Pointer(data));
        }
      },
      [](Peer& owner) {
        std::vector<CUdeviceptr> freed;
        for (size_t size = 32; size <= kLargestSmall; size *= 2) {
          const auto handle = owner.Receive<CUipcMemHandle>();
          CUdeviceptr data = 0;
          const CUresult result =
              Cuda().cuIpcOpenMemHandle(&data, handle, CU_IPC_MEM_LAZY_ENABLE_PEER_ACCESS);
          if (result != CUDA_SUCCESS) {
            EXPECT_EQ(result, CUDA_ERROR_ALREADY_MAPPED);
            for (const CUdeviceptr old : std::exchange(freed, {}))
              CheckCuda(Cuda().cuIpcCloseMemHandle(old));
            data = Open(handle);
          }
          EXPECT_TRUE(Holds(data, size, size));
          freed.push_back(data);
          owner.Sync();
        }
      },
      {}, {.environment = {{"FAKE_GPU_CLASHES", "1"}}});
}

TEST(Legacy, AnOpenMappingKeepsItsDataWhenTheAddressComesAgain) {
  OnGpu(
      [](Peer& importer) {
        NewStream();
        const CUdeviceptr data = Allocate(kLarge, 1);
        importer.Send(LegacyHandle(data));
        importer.Sync();
        Reallocate(data, kLarge, 2);
        importer.Send(LegacyHandle(data));
        importer.Sync();
      },
      [](Peer& owner) {
        const CUdeviceptr old_data = Open(owner.Receive<CUipcMemHandle>());
        owner.Sync();
        EXPECT_TRUE(Holds(Open(owner.Receive<CUipcMemHandle>()), kChunk, 2));
        EXPECT_TRUE(Holds(old_data, kChunk, 1));
        owner.Sync();
      });
}

TEST(Legacy, AStaleHandleOpensOntoTheNewData) {
  OnGpu(
      [](Peer& importer) {
        NewStream();
        const CUdeviceptr data = Allocate(kLarge, 1);
        const CUipcMemHandle stale = LegacyHandle(data);
        Reallocate(data, kLarge, 2);
        LegacyHandle(data);
        importer.Send(stale);
        importer.Sync();
      },
      [](Peer& owner) {
        EXPECT_TRUE(Holds(Open(owner.Receive<CUipcMemHandle>()), kChunk, 2));
        owner.Sync();
      });
}

TEST(Legacy, TheHandleOfFreedMemoryOrOfTheDeadDoesNotOpen) {
  OnGpu(
      [](Peer& importer) {
        const CUdeviceptr freed = Allocate(kLarge, 1);
        const CUipcMemHandle handle = LegacyHandle(freed);
        importer.Send(LegacyHandle(Allocate(kChunk, 2)));
        Gpu().Free(Pointer(freed));
        importer.Send(handle);
        importer.Sync();
        DieNow();
      },
      [](Peer& owner) {
        const auto kept = owner.Receive<CUipcMemHandle>();
        EXPECT_EQ(TryOpen(owner.Receive<CUipcMemHandle>()), CUDA_ERROR_INVALID_VALUE);
        EXPECT_EQ(TryOpen(CUipcMemHandle{}), CUDA_ERROR_INVALID_VALUE);
        owner.Sync();
        owner.AwaitExit();
        EXPECT_EQ(TryOpen(kept), CUDA_ERROR_INVALID_HANDLE);
      });
}

TEST(Legacy, ASecondContextOnTheDeviceCannotOpenItToo) {
  OnGpu(
      [](Peer& importer) {
        importer.Send(LegacyHandle(Allocate(kChunk, 1)));
        importer.Sync();
      },
      [](Peer& owner) {
        const auto handle = owner.Receive<CUipcMemHandle>();
        Open(handle);
        CUcontext second = nullptr;
        CheckCuda(Cuda().cuCtxCreate(&second, nullptr, 0, 0));
        EXPECT_EQ(TryOpen(handle), CUDA_ERROR_INVALID_HANDLE);
        owner.Sync();
      });
}

TEST(Legacy, AMappingAlonePinsTheMemoryOfTheDead) {
  OnGpu(
      [](Peer& importer) {
        importer.Send(LegacyHandle(Allocate(kLarge, 1)));
        importer.Sync();
        DieNow();
      },
      [](Peer& owner) {
        const CUdeviceptr data = Open(owner.Receive<CUipcMemHandle>());
        owner.Sync();
        owner.AwaitExit();
        EXPECT_TRUE(Holds(data, kChunk, 1));
        const size_t before = Gpu().FreeMemory();
        CheckCuda(Cuda().cuIpcCloseMemHandle(data));
        EXPECT_TRUE(Eventually([&] { return CameBack(before); }));
      });
}

}  // namespace
}  // namespace peermap::testing
