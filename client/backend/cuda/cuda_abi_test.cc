// Compiles only if cuda_abi.h agrees with NVIDIA's cuda.h.
#include "client/backend/cuda/cuda_abi.h"

#include <cuda.h>
#include <gtest/gtest.h>

#include <sstream>
#include <string>

#include "client/backend/cuda/abi_testing.h"
#include "tests/support/process.h"

// Every driver has them, but cuda.h now declares only later forms.
// NOLINTBEGIN(readability-identifier-naming)
CUresult cuCtxCreate_v2(CUcontext* context, unsigned flags, CUdevice device);
CUresult cuStreamGetCaptureInfo_v2(CUstream stream, CUstreamCaptureStatus* status, cuuint64_t* id,
                                   CUgraph* graph, const CUgraphNode** nodes, size_t* count);
#undef cuStreamUpdateCaptureDependencies
CUresult cuStreamUpdateCaptureDependencies(CUstream stream, CUgraphNode* nodes, size_t count,
                                           unsigned flags);
// NOLINTEND(readability-identifier-naming)

namespace peermap::internal {

using namespace cuda;  // NOLINT(google-build-using-namespace): every name of it is checked

STRUCT(IpcHandle, CUipcMemHandle);
STRUCT(IpcHandle, CUipcEventHandle);
STRUCT(IpcHandle, CUmemPoolPtrExportData);
STRUCT(Uuid, CUuuid);

STRUCT(Location, CUmemLocation);
FIELD(Location, type, CUmemLocation, type);
FIELD(Location, id, CUmemLocation, id);

STRUCT(Access, CUmemAccessDesc);
FIELD(Access, location, CUmemAccessDesc, location);
FIELD(Access, flags, CUmemAccessDesc, flags);

STRUCT(AllocationProperties, CUmemAllocationProp);
FIELD(AllocationProperties, type, CUmemAllocationProp, type);
FIELD(AllocationProperties, handle_types, CUmemAllocationProp, requestedHandleTypes);
FIELD(AllocationProperties, location, CUmemAllocationProp, location);
FIELD(AllocationProperties, win32_metadata, CUmemAllocationProp, win32HandleMetaData);
static_assert(offsetof(AllocationProperties, rdma_capable) ==
              offsetof(CUmemAllocationProp, allocFlags.gpuDirectRDMACapable));

STRUCT(PoolProperties, CUmemPoolProps);
FIELD(PoolProperties, type, CUmemPoolProps, allocType);
FIELD(PoolProperties, handle_types, CUmemPoolProps, handleTypes);
FIELD(PoolProperties, location, CUmemPoolProps, location);
FIELD(PoolProperties, win32_metadata, CUmemPoolProps, win32SecurityAttributes);
static_assert(offsetof(PoolProperties, rest) == offsetof(CUmemPoolProps, maxSize));

STRUCT(WordOperation, CUstreamBatchMemOpParams);
FIELD(WordOperation, operation, CUstreamBatchMemOpParams, operation);
FIELD(WordOperation, address, CUstreamBatchMemOpParams, waitValue.address);
FIELD(WordOperation, value, CUstreamBatchMemOpParams, waitValue.value64);
FIELD(WordOperation, flags, CUstreamBatchMemOpParams, waitValue.flags);
FIELD(WordOperation, address, CUstreamBatchMemOpParams, writeValue.address);
FIELD(WordOperation, value, CUstreamBatchMemOpParams, writeValue.value64);
FIELD(WordOperation, flags, CUstreamBatchMemOpParams, writeValue.flags);

STRUCT(PlaneCopy, CUDA_MEMCPY2D);
FIELD(PlaneCopy, bytes, CUDA_MEMCPY2D, WidthInBytes);
FIELD(PlaneCopy, rows, CUDA_MEMCPY2D, Height);
// STRUCT(Plane, the source's fields of CUDA_MEMCPY2D), which the target's repeat.
FIELD(Plane, memory_type, CUDA_MEMCPY2D, srcMemoryType);
FIELD(Plane, address, CUDA_MEMCPY2D, srcDevice);
FIELD(Plane, stride, CUDA_MEMCPY2D, srcPitch);
static_assert(offsetof(PlaneCopy, to) == offsetof(CUDA_MEMCPY2D, dstXInBytes));

static_assert(kOperationWriteHalf == CU_STREAM_MEM_OP_WRITE_VALUE_32);
static_assert(kMemoryTypeUnified == CU_MEMORYTYPE_UNIFIED);
static_assert(kDeviceComputeMajor == CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR);
static_assert(kCaptureActive == CU_STREAM_CAPTURE_STATUS_ACTIVE);
static_assert(kSetDependencies == CU_STREAM_SET_CAPTURE_DEPENDENCIES);
static_assert(kUserObjectNoSync == CU_USER_OBJECT_NO_DESTRUCTOR_SYNC);
static_assert(kUserObjectMove == CU_GRAPH_USER_OBJECT_MOVE);
static_assert(kRegisterDeviceMap == CU_MEMHOSTREGISTER_DEVICEMAP);
static_assert(kOperationWait == CU_STREAM_MEM_OP_WAIT_VALUE_64);
static_assert(kOperationWrite == CU_STREAM_MEM_OP_WRITE_VALUE_64);
static_assert(kWaitAtLeast == CU_STREAM_WAIT_VALUE_GEQ);

static_assert(kAttributeContext == CU_POINTER_ATTRIBUTE_CONTEXT);
static_assert(kAttributeMemoryType == CU_POINTER_ATTRIBUTE_MEMORY_TYPE);
static_assert(kAttributeBufferId == CU_POINTER_ATTRIBUTE_BUFFER_ID);
static_assert(kAttributeIsManaged == CU_POINTER_ATTRIBUTE_IS_MANAGED);
static_assert(kAttributeDeviceOrdinal == CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL);
static_assert(kAttributeIsLegacyIpcCapable == CU_POINTER_ATTRIBUTE_IS_LEGACY_CUDA_IPC_CAPABLE);
static_assert(kAttributeRangeStart == CU_POINTER_ATTRIBUTE_RANGE_START_ADDR);
static_assert(kAttributeRangeSize == CU_POINTER_ATTRIBUTE_RANGE_SIZE);
static_assert(kAttributeAllowedHandleTypes == CU_POINTER_ATTRIBUTE_ALLOWED_HANDLE_TYPES);
static_assert(kAttributePool == CU_POINTER_ATTRIBUTE_MEMPOOL_HANDLE);
static_assert(kAttributeMappingSize == CU_POINTER_ATTRIBUTE_MAPPING_SIZE);
static_assert(kAttributeMappingBase == CU_POINTER_ATTRIBUTE_MAPPING_BASE_ADDR);

static_assert(kMemoryTypeHost == CU_MEMORYTYPE_HOST);
static_assert(kHandleTypeDescriptor == CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR);
static_assert(kAllocationTypePinned == CU_MEM_ALLOCATION_TYPE_PINNED);
static_assert(kLocationDevice == CU_MEM_LOCATION_TYPE_DEVICE);
static_assert(kAccessRead == CU_MEM_ACCESS_FLAGS_PROT_READ);
static_assert(kAccessReadWrite == CU_MEM_ACCESS_FLAGS_PROT_READWRITE);
static_assert(kGranularityMinimum == CU_MEM_ALLOC_GRANULARITY_MINIMUM);
static_assert(kLazyEnablePeerAccess == CU_IPC_MEM_LAZY_ENABLE_PEER_ACCESS);
static_assert(kStreamNonBlocking == CU_STREAM_NON_BLOCKING);
static_assert(kEventDisableTiming == CU_EVENT_DISABLE_TIMING);
static_assert(kEventInterprocess == CU_EVENT_INTERPROCESS);
static_assert(kRelaxedCaptureMode == CU_STREAM_CAPTURE_MODE_RELAXED);

static_assert(kOperationFlush == CU_STREAM_MEM_OP_FLUSH_REMOTE_WRITES);
static_assert(kDeviceUnifiedAddressing == CU_DEVICE_ATTRIBUTE_UNIFIED_ADDRESSING);
static_assert(kDeviceRdmaWithVmm == CU_DEVICE_ATTRIBUTE_GPU_DIRECT_RDMA_WITH_CUDA_VMM_SUPPORTED);
static_assert(kDeviceFlushOptions == CU_DEVICE_ATTRIBUTE_GPU_DIRECT_RDMA_FLUSH_WRITES_OPTIONS);
static_assert(kDeviceWritesOrdering == CU_DEVICE_ATTRIBUTE_GPU_DIRECT_RDMA_WRITES_ORDERING);
static_assert(kFlushOnHost == CU_FLUSH_GPU_DIRECT_RDMA_WRITES_OPTION_HOST);
static_assert(kFlushInStream == CU_FLUSH_GPU_DIRECT_RDMA_WRITES_OPTION_MEMOPS);
static_assert(kFlushCurrentContext == CU_FLUSH_GPU_DIRECT_RDMA_WRITES_TARGET_CURRENT_CTX);
static_assert(kScopeOwner == CU_FLUSH_GPU_DIRECT_RDMA_WRITES_TO_OWNER);
static_assert(kScopeOwner == CU_GPU_DIRECT_RDMA_WRITES_ORDERING_OWNER);
static_assert(kScopeAllDevices == CU_FLUSH_GPU_DIRECT_RDMA_WRITES_TO_ALL_DEVICES);
static_assert(kScopeAllDevices == CU_GPU_DIRECT_RDMA_WRITES_ORDERING_ALL_DEVICES);

static_assert(kDeviceMpsEnabled == CU_DEVICE_ATTRIBUTE_MPS_ENABLED);
static_assert(kLimitStack == CU_LIMIT_STACK_SIZE);
static_assert(kLimitPrintf == CU_LIMIT_PRINTF_FIFO_SIZE);
static_assert(kLimitHeap == CU_LIMIT_MALLOC_HEAP_SIZE);

static_assert(kStubLibrary == CUDA_ERROR_STUB_LIBRARY);
static_assert(kDriverInvalidDevice == CUDA_ERROR_INVALID_DEVICE);
static_assert(kDriverNoPeerAccess == CUDA_ERROR_PEER_ACCESS_UNSUPPORTED);
static_assert(kDriverPeerAlreadyEnabled == CUDA_ERROR_PEER_ACCESS_ALREADY_ENABLED);
static_assert(kDriverTooManyPeers == CUDA_ERROR_TOO_MANY_PEERS);
static_assert(kCaptureImplicit == CUDA_ERROR_STREAM_CAPTURE_IMPLICIT);
static_assert(kDriverOk == CUDA_SUCCESS);
static_assert(kDriverInvalidValue == CUDA_ERROR_INVALID_VALUE);
static_assert(kDriverOutOfMemory == CUDA_ERROR_OUT_OF_MEMORY);
static_assert(kDriverNotInitialized == CUDA_ERROR_NOT_INITIALIZED);
static_assert(kDriverNoDevice == CUDA_ERROR_NO_DEVICE);
static_assert(kDriverInvalidContext == CUDA_ERROR_INVALID_CONTEXT);
static_assert(kDriverMapFailed == CUDA_ERROR_MAP_FAILED);
static_assert(kDriverAlreadyMapped == CUDA_ERROR_ALREADY_MAPPED);
static_assert(kDriverOperatingSystem == CUDA_ERROR_OPERATING_SYSTEM);
static_assert(kDriverIllegalAddress == CUDA_ERROR_ILLEGAL_ADDRESS);
static_assert(kDriverLaunchFailed == CUDA_ERROR_LAUNCH_FAILED);
static_assert(kDriverNotReady == CUDA_ERROR_NOT_READY);
static_assert(kDriverNotSupported == CUDA_ERROR_NOT_SUPPORTED);

// cuda.h renames a function by a macro when its ABI changes, while dlsym would find the old one.
#define EXPANDED_NAME(symbol) #symbol
#define FUNCTION(symbol, ...)                                                    \
  static_assert(kMatches<DriverCode(__VA_ARGS__), decltype(::symbol)>, #symbol); \
  static_assert(std::string_view(#symbol) == EXPANDED_NAME(symbol), #symbol);
PEERMAP_CUDA_FUNCTIONS(FUNCTION)

namespace {

TEST(CudaAbi, MistakesInASignatureAreCaught) {
  using Theirs = decltype(::cuMemAlloc_v2);
  EXPECT_TRUE((kMatches<int(uintptr_t*, size_t), Theirs>));
  EXPECT_FALSE((kMatches<int(uintptr_t*, unsigned), Theirs>));
  EXPECT_FALSE((kMatches<int(uintptr_t, size_t), Theirs>));
  EXPECT_FALSE((kMatches<int(uintptr_t*, size_t, int), Theirs>));
  EXPECT_FALSE((kMatches<int(void**, IpcHandle*), decltype(::cuIpcOpenEventHandle)>));
}

TEST(CudaAbi, EveryConstantAndStructHasACheck) {
  const std::string checks = testing::ReadFile("client/backend/cuda/cuda_abi_test.cc");
  std::istringstream header(testing::ReadFile("client/backend/cuda/cuda_abi.h"));
  int names = 0;
  for (std::string previous, word; header >> word; previous = word) {
    const bool constant = word == "=" && previous.starts_with('k');
    if (!constant && previous != "struct") continue;
    const std::string check = constant ? "(" + previous + " ==" : "STRUCT(" + word + ",";
    EXPECT_NE(checks.find(check), std::string::npos) << check;
    ++names;
  }
  EXPECT_GT(names, 0);
}

}  // namespace
}  // namespace peermap::internal
