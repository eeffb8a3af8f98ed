// What the driver says of each kind of pointer.
#include <unistd.h>

#include <array>
#include <cerrno>
#include <ostream>

#include "tests/contract/contract.h"

namespace peermap::testing {
namespace {

struct Kind {
  bool has_context = false;
  uint64_t memory_type = CU_MEMORYTYPE_DEVICE;
  bool managed = false;
  bool legacy = false;
  uint64_t handle_types = 0;
  bool has_pool = false;

  bool operator==(const Kind&) const = default;
};

std::ostream& operator<<(std::ostream& out, const Kind& kind) {
  return out << "context " << kind.has_context << ", type " << kind.memory_type << ", managed "
             << kind.managed << ", legacy " << kind.legacy << ", handle types " << kind.handle_types
             << ", pool " << kind.has_pool;
}

Kind KindOf(const void* pointer) {
  const CUdeviceptr at = Address(pointer);
  return {Attribute(CU_POINTER_ATTRIBUTE_CONTEXT, at) != 0,
          Attribute(CU_POINTER_ATTRIBUTE_MEMORY_TYPE, at),
          Attribute(CU_POINTER_ATTRIBUTE_IS_MANAGED, at) != 0,
          Attribute(CU_POINTER_ATTRIBUTE_IS_LEGACY_CUDA_IPC_CAPABLE, at) != 0,
          Attribute(CU_POINTER_ATTRIBUTE_ALLOWED_HANDLE_TYPES, at),
          Attribute(CU_POINTER_ATTRIBUTE_MEMPOOL_HANDLE, at) != 0};
}

TEST(Pointer, AttributesTellTheAllocatorsApart) {
  OnGpu([] {
    RawGpu& gpu = Gpu();
    EXPECT_EQ(KindOf(gpu.Malloc(5000)), (Kind{.has_context = true, .legacy = true}));
    EXPECT_EQ(KindOf(gpu.MallocManaged(5000)), (Kind{.has_context = true, .managed = true}));
    EXPECT_EQ(KindOf(gpu.MallocHost(5000)),
              (Kind{.has_context = true, .memory_type = CU_MEMORYTYPE_HOST}));
    EXPECT_EQ(KindOf(Pointer(NewChunk(kChunk, 1))), (Kind{.handle_types = kDescriptorType}));
    void* private_chunk = gpu.Reserve(kChunk);
    gpu.MapChunk(private_chunk, kChunk, false);
    EXPECT_EQ(KindOf(private_chunk), Kind{});
    EXPECT_EQ(KindOf(gpu.PoolAlloc(nullptr, 5000)), (Kind{.has_pool = true}));
    EXPECT_EQ(KindOf(gpu.PoolAlloc(gpu.CreateExportablePool(), 5000)),
              (Kind{.handle_types = kDescriptorType, .has_pool = true}));
  });
}

TEST(Pointer, ImportedMemoryCannotBeExportedAgain) {
  OnGpu(
      [](Peer& importer) {
        importer.Send(LegacyHandle(Allocate(kChunk, 1)));
        importer.SendDescriptor(ExportChunk(NewChunk(kChunk, 2)).get());
        importer.Sync();
      },
      [](Peer& owner) {
        const CUdeviceptr legacy = Open(owner.Receive<CUipcMemHandle>());
        const CUdeviceptr chunk = OpenChunk(kChunk, owner.ReceiveDescriptor());
        EXPECT_EQ(KindOf(Pointer(legacy)), (Kind{.has_context = true}));
        EXPECT_EQ(KindOf(Pointer(chunk)), Kind{});
        CUipcMemHandle handle{};
        EXPECT_EQ(Cuda().cuIpcGetMemHandle(&handle, legacy), CUDA_ERROR_INVALID_VALUE);
        EXPECT_THROW(ExportChunk(chunk), std::runtime_error);
        owner.Sync();
      });
}

TEST(Pointer, OnlyPlainAllocationsHaveALegacyHandle) {
  OnGpu([] {
    for (void* data : {Pointer(NewChunk(kChunk, 1)), Gpu().PoolAlloc(nullptr, kMiB),
                       Gpu().MallocManaged(kMiB)}) {
      CUipcMemHandle handle{};
      EXPECT_EQ(Cuda().cuIpcGetMemHandle(&handle, Address(data)), CUDA_ERROR_INVALID_VALUE);
    }
  });
}

TEST(Pointer, ALegacyRangeIsExactAndItsMappingIsTheBlock) {
  OnGpu([] {
    const CUdeviceptr data = Address(Gpu().Malloc(5000));
    EXPECT_EQ(Attribute(CU_POINTER_ATTRIBUTE_RANGE_START_ADDR, data + 4999), data);
    EXPECT_EQ(Attribute(CU_POINTER_ATTRIBUTE_RANGE_SIZE, data), 5000);
    EXPECT_EQ(Attribute(CU_POINTER_ATTRIBUTE_MAPPING_SIZE, data), kChunk);
    EXPECT_EQ(BufferId(data + 5000), 0);
  });
}

TEST(Pointer, AChunksRangeIsTheReservationAndItsMappingIsTheChunk) {
  OnGpu([] {
    const CUdeviceptr base = Address(Gpu().Reserve(3 * kChunk));
    const CUdeviceptr chunk = base + kChunk;
    Gpu().MapChunk(Pointer(chunk), kChunk, true);
    for (const CUdeviceptr at : {base + 8, chunk + 8}) {
      EXPECT_EQ(Attribute(CU_POINTER_ATTRIBUTE_RANGE_START_ADDR, at), base);
      EXPECT_EQ(Attribute(CU_POINTER_ATTRIBUTE_RANGE_SIZE, at), 3 * kChunk);
    }
    EXPECT_EQ(BufferId(base), 0);
    EXPECT_EQ(Attribute(CU_POINTER_ATTRIBUTE_MAPPING_BASE_ADDR, chunk + 8), chunk);
    EXPECT_EQ(Attribute(CU_POINTER_ATTRIBUTE_MAPPING_SIZE, chunk + 8), kChunk);
  });
}

TEST(Pointer, FreedAndHostAddressesAreUnknown) {
  OnGpu([] {
    void* freed = Gpu().Malloc(kChunk);
    Gpu().Free(freed);
    std::array<char, 8> host{};
    for (const CUdeviceptr at : {Address(freed), Address(host.data())}) {
      uint64_t id = 0;
      CUdeviceptr base = 0;
      size_t size = 0;
      EXPECT_EQ(BufferId(at), 0);
      EXPECT_EQ(static_cast<int>(Attribute(CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL, at)),
                CU_DEVICE_INVALID);
      EXPECT_EQ(Cuda().cuPointerGetAttribute(&id, CU_POINTER_ATTRIBUTE_BUFFER_ID, at),
                CUDA_ERROR_INVALID_VALUE);
      EXPECT_EQ(Cuda().cuMemGetAddressRange(&base, &size, at), CUDA_ERROR_NOT_FOUND);
    }
  });
}

TEST(Pointer, TheHostCannotReadDeviceMemory) {
  OnGpu([] {
    std::array<int, 2> ends{};
    CheckCall(pipe(ends.data()), "pipe");
    const Descriptor reader(ends[0]);
    const Descriptor writer(ends[1]);
    // The kernel reports the fault instead of raising it.
    EXPECT_EQ(write(writer.get(), Pointer(Allocate(kChunk, 1)), 4), -1);
    EXPECT_EQ(errno, EFAULT);
  });
}

}  // namespace
}  // namespace peermap::testing
