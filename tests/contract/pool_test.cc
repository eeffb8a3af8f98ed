// Exportable stream-ordered pools.
#include <algorithm>
#include <cstdint>

#include "tests/contract/contract.h"

namespace peermap::testing {
namespace {

class OwnedPool {
 public:
  explicit OwnedPool(Peer& importer) : importer_(importer) {
    int descriptor = -1;
    CheckCuda(Cuda().cuMemPoolExportToShareableHandle(&descriptor, pool_, kDescriptorType, 0));
    importer.SendDescriptor(Descriptor(descriptor).get());
  }

  CUmemoryPool get() const { return pool_; }
  void* Allocate(size_t size) { return Gpu().PoolAlloc(pool_, size); }
  // Allocates, fills up to 4 MiB, and sends the pointer.
  void* Share(size_t size, uint32_t seed) {
    void* data = Allocate(size);
    Fill(Address(data), std::min(size, 4 * kMiB), seed);
    CUmemPoolPtrExportData handle{};
    CheckCuda(Cuda().cuMemPoolExportPointer(&handle, Address(data)));
    importer_.Send(handle);
    return data;
  }

 private:
  Peer& importer_;
  CUmemoryPool pool_ = static_cast<CUmemoryPool>(Gpu().CreateExportablePool());
};

CUmemoryPool ImportPool(const Descriptor& descriptor) {
  CUmemoryPool pool = nullptr;
  CheckCuda(
      Cuda().cuMemPoolImportFromShareableHandle(&pool, OsHandle(descriptor), kDescriptorType, 0));
  return pool;
}

CUdeviceptr Import(CUmemoryPool pool, CUmemPoolPtrExportData handle) {
  CUdeviceptr data = 0;
  CheckCuda(Cuda().cuMemPoolImportPointer(&data, pool, &handle));
  return data;
}

CUdeviceptr ImportNext(CUmemoryPool pool, Peer& owner) {
  return Import(pool, owner.Receive<CUmemPoolPtrExportData>());
}

void ShareOne(Peer& importer) {
  OwnedPool(importer).Share(kMiB, 1);
  importer.Sync();
}

TEST(Pool, APointerExportsOnlyFromAnExportedPoolUntilItsFreeIsEnqueued) {
  OnGpu([] {
    const CudaApi& cu = Cuda();
    auto* pool = static_cast<CUmemoryPool>(Gpu().CreateExportablePool());
    const CUdeviceptr data = Address(Gpu().PoolAlloc(pool, kMiB));
    CUmemPoolPtrExportData handle{};
    EXPECT_EQ(cu.cuMemPoolExportPointer(&handle, data), CUDA_ERROR_INVALID_VALUE);
    int number = -1;
    CheckCuda(cu.cuMemPoolExportToShareableHandle(&number, pool, kDescriptorType, 0));
    const Descriptor descriptor(number);
    EXPECT_EQ(cu.cuMemPoolExportPointer(&handle, data), CUDA_SUCCESS);
    EXPECT_EQ(cu.cuMemPoolExportPointer(&handle, data + 512), CUDA_ERROR_INVALID_VALUE);

    const Gate gate;
    CheckCuda(cu.cuMemFreeAsync(data, gate.stream()));
    EXPECT_EQ(BufferId(data), 0);
  });
}

TEST(Pool, ImportsOfAPointerAreNotCountedAndItsFreeDoesNotWait) {
  OnGpu(ShareOne, [](Peer& owner) {
    CUmemoryPool pool = ImportPool(owner.ReceiveDescriptor());
    auto handle = owner.Receive<CUmemPoolPtrExportData>();
    const CUdeviceptr data = Import(pool, handle);
    EXPECT_EQ(Import(pool, handle), data);
    EXPECT_TRUE(Holds(data, kMiB, 1));
    EXPECT_EQ(Cuda().cuMemPoolExportPointer(&handle, data), CUDA_ERROR_INVALID_VALUE);
    const CUmemAccessDesc read = AccessFrom(0, CU_MEM_ACCESS_FLAGS_PROT_READ);
    EXPECT_EQ(Cuda().cuMemPoolSetAccess(pool, &read, 1), CUDA_ERROR_NOT_SUPPORTED);

    const Gate gate;
    EXPECT_EQ(Cuda().cuMemFree(data), CUDA_SUCCESS);
    EXPECT_EQ(Cuda().cuMemFree(data), CUDA_ERROR_INVALID_VALUE);
    owner.Sync();
  });
}

TEST(Pool, ImportsOfAPoolAreCountedAndTheLastOutlivesItsPointers) {
  OnGpu(ShareOne, [](Peer& owner) {
    const Descriptor descriptor = owner.ReceiveDescriptor();
    CUmemoryPool pool = ImportPool(descriptor);
    EXPECT_EQ(ImportPool(descriptor), pool);
    EXPECT_EQ(Cuda().cuMemPoolDestroy(pool), CUDA_SUCCESS);
    const CUdeviceptr data = ImportNext(pool, owner);
    EXPECT_EQ(Cuda().cuMemPoolDestroy(pool), CUDA_ERROR_INVALID_VALUE);
    EXPECT_TRUE(Holds(data, kMiB, 1));
    EXPECT_EQ(Cuda().cuMemFree(data), CUDA_SUCCESS);
    EXPECT_EQ(Cuda().cuMemPoolDestroy(pool), CUDA_SUCCESS);
    owner.Sync();
  });
}

TEST(Pool, ALargerAllocationAtAnImportedAddressKeepsTheOldRecord) {
  OnGpu(
      [](Peer& importer) {
        OwnedPool pool(importer);
        pool.Allocate(512);
        void* first = pool.Share(kMiB, 1);
        importer.Sync();
        Gpu().PoolFree(first);
        EXPECT_EQ(pool.Share(4 * kMiB, 2), first);
        importer.Sync();
      },
      [](Peer& owner) {
        CUmemoryPool pool = ImportPool(owner.ReceiveDescriptor());
        const CUdeviceptr data = ImportNext(pool, owner);
        owner.Sync();
        const auto larger = owner.Receive<CUmemPoolPtrExportData>();
        EXPECT_EQ(Import(pool, larger), data);
        EXPECT_TRUE(Holds(data, 4 * kMiB, 2));
        EXPECT_EQ(Attribute(CU_POINTER_ATTRIBUTE_RANGE_SIZE, data), kMiB);
        EXPECT_EQ(BufferId(data + 3 * kMiB), 0);

        CheckCuda(Cuda().cuMemFree(data));
        EXPECT_EQ(Attribute(CU_POINTER_ATTRIBUTE_RANGE_SIZE, Import(pool, larger)), 4 * kMiB);
        owner.Sync();
      });
}

TEST(Pool, OverlappingImportsAreFreedApart) {
  OnGpu(
      [](Peer& importer) {
        OwnedPool pool(importer);
        pool.Allocate(512);
        void* first = pool.Share(4 * kMiB, 1);
        importer.Sync();
        Gpu().PoolFree(first);
        pool.Allocate(kMiB);
        pool.Share(4 * kMiB, 2);
        importer.Sync();
      },
      [](Peer& owner) {
        CUmemoryPool pool = ImportPool(owner.ReceiveDescriptor());
        const CUdeviceptr first = ImportNext(pool, owner);
        owner.Sync();
        const CUdeviceptr second = ImportNext(pool, owner);
        EXPECT_EQ(second, first + kMiB);
        CheckCuda(Cuda().cuMemFree(first));
        EXPECT_EQ(Attribute(CU_POINTER_ATTRIBUTE_RANGE_START_ADDR, second), second);
        EXPECT_TRUE(Holds(second, 4 * kMiB, 2));
        EXPECT_EQ(Cuda().cuMemFree(second), CUDA_SUCCESS);
        owner.Sync();
      });
}

TEST(Pool, ImportingAReusedAddressAgainShowsTheNewBytes) {
  OnGpu(
      [](Peer& importer) {
        OwnedPool pool(importer);
        void* first = pool.Share(kMiB, 1);
        importer.Sync();
        Gpu().PoolFree(first);
        EXPECT_EQ(pool.Share(kMiB, 2), first);
        importer.Sync();
      },
      [](Peer& owner) {
        CUmemoryPool pool = ImportPool(owner.ReceiveDescriptor());
        const CUdeviceptr data = ImportNext(pool, owner);
        owner.Sync();
        EXPECT_EQ(ImportNext(pool, owner), data);
        EXPECT_TRUE(Holds(data, kMiB, 2));
        owner.Sync();
      });
}

TEST(Pool, TheDescriptorAlonePinsWhatADeadOwnerExported) {
  OnGpu(
      [](Peer& importer) {
        OwnedPool pool(importer);
        pool.Share(kLarge, 1);
        importer.Sync();
        DieNow();
      },
      [](Peer& owner) {
        Descriptor descriptor = owner.ReceiveDescriptor();
        CUmemoryPool pool = ImportPool(descriptor);
        const auto handle = owner.Receive<CUmemPoolPtrExportData>();
        owner.Sync();
        owner.AwaitExit();
        const CUdeviceptr data = Import(pool, handle);
        EXPECT_TRUE(Holds(data, kMiB, 1));

        const size_t before = Gpu().FreeMemory();
        CheckCuda(Cuda().cuMemFree(data));
        CheckCuda(Cuda().cuMemPoolDestroy(pool));
        EXPECT_FALSE(CameBack(before));
        descriptor = {};
        EXPECT_TRUE(Eventually([&] { return CameBack(before); }));
      });
}

}  // namespace
}  // namespace peermap::testing
