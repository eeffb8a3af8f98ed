// Chunks of virtual memory management, and their descriptors.
#include <fcntl.h>

#include <cstdint>

#include "tests/contract/contract.h"

namespace peermap::testing {
namespace {

TEST(Vmm, OneCallGivesAccessToAdjacentImportedChunks) {
  constexpr size_t kChunks = 3;
  constexpr size_t kSize = kChunks * kChunk;
  OnGpu(
      [](Peer& importer) {
        const CUdeviceptr base = Address(Gpu().Reserve(kSize));
        for (size_t offset = 0; offset < kSize; offset += kChunk) {
          Gpu().MapChunk(Pointer(base + offset), kChunk, true);
          importer.SendDescriptor(ExportChunk(base + offset).get());
        }
        importer.Sync();
        EXPECT_TRUE(Holds(base, kSize, 7));
      },
      [](Peer& owner) {
        const CUdeviceptr base = Address(Gpu().Reserve(kSize));
        for (size_t offset = 0; offset < kSize; offset += kChunk) {
          MapImported(base + offset, kChunk, owner.ReceiveDescriptor());
        }
        CheckCuda(SetAccess(base, kSize));
        Fill(base, kSize, 7);
        uint32_t across[2] = {};
        Gpu().Copy(across, Pointer(base + kChunk - 4), sizeof across);
        EXPECT_EQ(across[1], 7 + kChunk / 4);
        EXPECT_EQ(Cuda().cuMemAddressFree(base, kSize), CUDA_ERROR_INVALID_VALUE);
        Gpu().UnmapChunk(Pointer(base), kSize);
        Gpu().Unreserve(Pointer(base), kSize);
        owner.Sync();
      });
}

TEST(Vmm, AChunkMapsOnlyWholeAndHasANewBufferIdEachTime) {
  OnGpu([] {
    const CudaApi& cu = Cuda();
    const CUdeviceptr data = NewChunk(2 * kChunk, 1);
    const uint64_t old_id = BufferId(data);
    CUmemGenericAllocationHandle chunk = 0;
    CheckCuda(cu.cuMemRetainAllocationHandle(&chunk, Pointer(data)));
    EXPECT_EQ(cu.cuMemMap(data, 2 * kChunk, 0, chunk, 0), CUDA_ERROR_INVALID_VALUE);
    Gpu().UnmapChunk(Pointer(data), 2 * kChunk);
    EXPECT_EQ(cu.cuMemMap(data, kChunk, 0, chunk, 0), CUDA_ERROR_NOT_SUPPORTED);
    CheckCuda(cu.cuMemMap(data, 2 * kChunk, 0, chunk, 0));
    EXPECT_NE(BufferId(data), old_id);

    uint32_t word = 0;
    EXPECT_EQ(cu.cuMemcpy(Address(&word), data, sizeof word), CUDA_ERROR_INVALID_VALUE);
    CheckCuda(SetAccess(data, 2 * kChunk));
    EXPECT_TRUE(Holds(data, kChunk, 1));
  });
}

TEST(Vmm, AWriteToAReadOnlyMappingEndsTheContextAlone) {
  OnGpu([] {
    const CUdeviceptr data = NewChunk(kChunk, 1);
    const CUdeviceptr alias = OpenChunk(kChunk, ExportChunk(data));
    CheckCuda(SetAccess(alias, kChunk, CU_MEM_ACCESS_FLAGS_PROT_READ));
    Fill(data, kChunk, 2);
    EXPECT_TRUE(Holds(alias, kChunk, 2));

    const uint32_t word = 0;
    EXPECT_EQ(Cuda().cuMemcpy(alias, Address(&word), sizeof word), CUDA_ERROR_INVALID_VALUE);
    EXPECT_EQ(TryWrite(alias), CUDA_ERROR_ILLEGAL_ADDRESS);
    unsigned long long id = 0;
    EXPECT_EQ(Cuda().cuCtxGetId(nullptr, &id), CUDA_ERROR_ILLEGAL_ADDRESS);
    EXPECT_EQ(Cuda().cuMemUnmap(alias, kChunk), CUDA_SUCCESS);
  });
}

TEST(Vmm, ADescriptorAlonePinsMemoryInAProcessWithoutTheDriver) {
  const auto owner = [](Rank& rank) {
    rank.peer(1).SendDescriptor(ExportChunk(NewChunk(kLarge, 1)).get());
    DieNow();
  };
  const auto holder = [](Rank& rank) {
    Descriptor held = rank.peer(0).ReceiveDescriptor();
    rank.peer(0).AwaitExit();
    rank.peer(2).SendDescriptor(held.get());
    rank.peer(2).Sync();
    held = {};
    rank.peer(2).Sync();
  };
  const auto importer = [](Rank& rank) {
    const CUdeviceptr data = OpenChunk(kLarge, rank.peer(1).ReceiveDescriptor());
    EXPECT_TRUE(Holds(data, kChunk, 1));
    const size_t before = Gpu().FreeMemory();
    Gpu().UnmapChunk(Pointer(data), kLarge);
    EXPECT_FALSE(CameBack(before));
    rank.peer(1).Sync();
    EXPECT_TRUE(Eventually([&] { return CameBack(before); }));
    rank.peer(1).Sync();
  };
  RunRanks({{owner}, {holder}, {importer}});
}

TEST(Vmm, AnotherKindOfDescriptorDoesNotImport) {
  OnGpu([] {
    const Descriptor null(CheckCall(open("/dev/null", O_RDWR | O_CLOEXEC), "open"));
    CUmemGenericAllocationHandle chunk = 0;
    EXPECT_EQ(Cuda().cuMemImportFromShareableHandle(&chunk, OsHandle(null), kDescriptorType),
              CUDA_ERROR_UNKNOWN);
  });
}

}  // namespace
}  // namespace peermap::testing
