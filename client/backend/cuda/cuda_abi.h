// The part of the CUDA driver's ABI that peermap uses, so that building needs no toolkit.
// cuda_abi_test.cc checks it against cuda.h.
#ifndef PEERMAP_CLIENT_BACKEND_CUDA_CUDA_ABI_H_
#define PEERMAP_CLIENT_BACKEND_CUDA_CUDA_ABI_H_

#include <array>
#include <cstddef>
#include <cstdint>

#include "client/backend/gpu/gpu_driver.h"

namespace peermap::internal::cuda {

inline constexpr int kAttributeContext = 1;
inline constexpr int kAttributeMemoryType = 2;
inline constexpr int kAttributeBufferId = 7;
inline constexpr int kAttributeIsManaged = 8;
inline constexpr int kAttributeDeviceOrdinal = 9;
inline constexpr int kAttributeIsLegacyIpcCapable = 10;
inline constexpr int kAttributeRangeStart = 11;
inline constexpr int kAttributeRangeSize = 12;
inline constexpr int kAttributeAllowedHandleTypes = 14;
inline constexpr int kAttributePool = 17;
inline constexpr int kAttributeMappingSize = 18;
inline constexpr int kAttributeMappingBase = 19;

inline constexpr unsigned kMemoryTypeHost = 1;
inline constexpr int kHandleTypeDescriptor = 1;
inline constexpr int kAllocationTypePinned = 1;
inline constexpr int kLocationDevice = 1;
inline constexpr int kAccessRead = 1;
inline constexpr int kAccessReadWrite = 3;
inline constexpr int kGranularityMinimum = 0;
inline constexpr unsigned kLazyEnablePeerAccess = 1;
inline constexpr unsigned kStreamNonBlocking = 1;
inline constexpr unsigned kEventDisableTiming = 2;
inline constexpr unsigned kEventInterprocess = 4;
inline constexpr unsigned kRegisterDeviceMap = 2;
inline constexpr int kOperationWait = 4;
inline constexpr int kOperationWrite = 5;
inline constexpr int kOperationWriteHalf = 2;
inline constexpr int kMemoryTypeUnified = 4;
inline constexpr int kDeviceComputeMajor = 75;
inline constexpr int kCaptureActive = 1;
inline constexpr unsigned kSetDependencies = 1;
inline constexpr unsigned kUserObjectNoSync = 1;
inline constexpr unsigned kUserObjectMove = 1;
inline constexpr unsigned kWaitAtLeast = 0;
inline constexpr int kOperationFlush = 3;
inline constexpr int kDeviceUnifiedAddressing = 41;
inline constexpr int kDeviceRdmaWithVmm = 110;
inline constexpr int kDeviceFlushOptions = 117;
inline constexpr int kDeviceWritesOrdering = 118;
inline constexpr int kDeviceMpsEnabled = 133;
inline constexpr int kFlushOnHost = 1;
inline constexpr int kFlushInStream = 2;
inline constexpr int kFlushCurrentContext = 0;
inline constexpr int kScopeOwner = 100;
inline constexpr int kScopeAllDevices = 200;
inline constexpr int kLimitStack = 0;
inline constexpr int kLimitPrintf = 1;
inline constexpr int kLimitHeap = 2;
inline constexpr DriverCode kStubLibrary = 34;
inline constexpr DriverCode kCaptureImplicit = 906;

struct Location {
  int type;
  int id;
};

struct AllocationProperties {
  int type;
  int handle_types;
  Location location;
  void* win32_metadata;
  unsigned char compression;
  unsigned char rdma_capable;
  std::array<unsigned char, 6> other_flags;
};

struct PoolProperties {
  int type;
  int handle_types;
  Location location;
  void* win32_metadata;
  std::array<unsigned char, 64> rest;
};

struct Access {
  Location location;
  int flags;
};

struct WordOperation {
  int operation;
  uintptr_t address;
  uint64_t value;
  unsigned flags;
  std::array<uint64_t, 2> rest;
};

// The source or the target of a 2D copy.
struct Plane {
  size_t x;
  size_t y;
  int memory_type;
  void* host;
  uintptr_t address;
  void* array;
  size_t stride;
};

struct PlaneCopy {
  Plane from;
  Plane to;
  size_t bytes;
  size_t rows;
};

using Uuid = std::array<uint8_t, 16>;
using HostFunction = void (*)(void*);

// X(symbol, parameter types...)
#define PEERMAP_CUDA_FUNCTIONS(X)                                                                \
  X(cuInit, unsigned)                                                                            \
  X(cuGetErrorName, int, const char**)                                                           \
  X(cuDriverGetVersion, int*)                                                                    \
  X(cuDeviceGetCount, int*)                                                                      \
  X(cuDeviceGetUuid_v2, Uuid*, int)                                                              \
  X(cuDeviceGetName, char*, int, int)                                                            \
  X(cuDeviceCanAccessPeer, int*, int, int)                                                       \
  X(cuDeviceGetAttribute, int*, int, int)                                                        \
  X(cuFlushGPUDirectRDMAWrites, int, int)                                                        \
  X(cuDevicePrimaryCtxGetState, int, unsigned*, int*)                                            \
  X(cuDevicePrimaryCtxRetain, void**, int)                                                       \
  X(cuCtxGetId, void*, uint64_t*)                                                                \
  X(cuCtxGetCurrent, void**)                                                                     \
  X(cuCtxSetCurrent, void*)                                                                      \
  X(cuCtxGetDevice, int*)                                                                        \
  X(cuCtxCreate_v2, void**, unsigned, int)                                                       \
  X(cuCtxDestroy_v2, void*)                                                                      \
  X(cuCtxPopCurrent_v2, void**)                                                                  \
  X(cuCtxSetLimit, int, size_t)                                                                  \
  X(cuCtxEnablePeerAccess, void*, unsigned)                                                      \
  X(cuMemGetInfo_v2, size_t*, size_t*)                                                           \
  X(cuMemAllocHost_v2, void**, size_t)                                                           \
  X(cuThreadExchangeStreamCaptureMode, int*)                                                     \
  X(cuPointerGetAttribute, void*, int, uintptr_t)                                                \
  X(cuPointerGetAttributes, unsigned, int*, void**, uintptr_t)                                   \
  X(cuMemAlloc_v2, uintptr_t*, size_t)                                                           \
  X(cuMemFree_v2, uintptr_t)                                                                     \
  X(cuMemFreeAsync, uintptr_t, void*)                                                            \
  X(cuIpcGetMemHandle, IpcHandle*, uintptr_t)                                                    \
  X(cuIpcOpenMemHandle_v2, uintptr_t*, IpcHandle, unsigned)                                      \
  X(cuIpcCloseMemHandle, uintptr_t)                                                              \
  X(cuMemGetAllocationGranularity, size_t*, const AllocationProperties*, int)                    \
  X(cuMemCreate, uint64_t*, size_t, const AllocationProperties*, uint64_t)                       \
  X(cuMemRelease, uint64_t)                                                                      \
  X(cuMemRetainAllocationHandle, uint64_t*, void*)                                               \
  X(cuMemExportToShareableHandle, void*, uint64_t, int, uint64_t)                                \
  X(cuMemImportFromShareableHandle, uint64_t*, void*, int)                                       \
  X(cuMemAddressReserve, uintptr_t*, size_t, size_t, uintptr_t, uint64_t)                        \
  X(cuMemAddressFree, uintptr_t, size_t)                                                         \
  X(cuMemMap, uintptr_t, size_t, size_t, uint64_t, uint64_t)                                     \
  X(cuMemUnmap, uintptr_t, size_t)                                                               \
  X(cuMemSetAccess, uintptr_t, size_t, const Access*, size_t)                                    \
  X(cuMemGetAccess, uint64_t*, const Location*, uintptr_t)                                       \
  X(cuMemPoolCreate, void**, const PoolProperties*)                                              \
  X(cuMemAllocFromPoolAsync, uintptr_t*, size_t, void*, void*)                                   \
  X(cuMemPoolExportToShareableHandle, void*, void*, int, uint64_t)                               \
  X(cuMemPoolImportFromShareableHandle, void**, void*, int, uint64_t)                            \
  X(cuMemPoolDestroy, void*)                                                                     \
  X(cuMemPoolSetAccess, void*, const Access*, size_t)                                            \
  X(cuMemPoolExportPointer, IpcHandle*, uintptr_t)                                               \
  X(cuMemPoolImportPointer, uintptr_t*, void*, IpcHandle*)                                       \
  X(cuStreamCreate, void**, unsigned)                                                            \
  X(cuStreamDestroy_v2, void*)                                                                   \
  X(cuStreamGetCtx, void*, void**)                                                               \
  X(cuStreamGetCtx_v2, void*, void**, void**)                                                    \
  X(cuStreamIsCapturing, void*, int*)                                                            \
  X(cuStreamQuery, void*)                                                                        \
  X(cuStreamSynchronize, void*)                                                                  \
  X(cuStreamWaitEvent, void*, void*, unsigned)                                                   \
  X(cuStreamGetId, void*, uint64_t*)                                                             \
  X(cuStreamBatchMemOp_v2, void*, unsigned, WordOperation*, unsigned)                            \
  X(cuMemHostRegister_v2, void*, size_t, unsigned)                                               \
  X(cuMemHostGetDevicePointer_v2, uintptr_t*, void*, unsigned)                                   \
  X(cuMemHostUnregister, void*)                                                                  \
  X(cuMemcpyAsync, uintptr_t, uintptr_t, size_t, void*)                                          \
  X(cuMemcpyPeerAsync, uintptr_t, void*, uintptr_t, void*, size_t, void*)                        \
  X(cuMemcpy2DAsync_v2, const PlaneCopy*, void*)                                                 \
  X(cuStreamGetCaptureInfo_v2, void*, int*, uint64_t*, void**, void* const**, size_t*)           \
  X(cuStreamUpdateCaptureDependencies, void*, void**, size_t, unsigned)                          \
  X(cuUserObjectCreate, void**, void*, HostFunction, unsigned, unsigned)                         \
  X(cuUserObjectRelease, void*, unsigned)                                                        \
  X(cuGraphRetainUserObject, void*, void*, unsigned, unsigned)                                   \
  X(cuModuleLoadData, void**, const void*)                                                       \
  X(cuModuleGetFunction, void**, void*, const char*)                                             \
  X(cuLaunchKernel, void*, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned, \
    void*, void**, void**)                                                                       \
  X(cuLaunchHostFunc, void*, HostFunction, void*)                                                \
  X(cuEventCreate, void**, unsigned)                                                             \
  X(cuEventDestroy_v2, void*)                                                                    \
  X(cuIpcGetEventHandle, IpcHandle*, void*)                                                      \
  X(cuIpcOpenEventHandle, void**, IpcHandle)                                                     \
  X(cuEventRecord, void*, void*)                                                                 \
  X(cuEventQuery, void*)

}  // namespace peermap::internal::cuda

#endif  // PEERMAP_CLIENT_BACKEND_CUDA_CUDA_ABI_H_
