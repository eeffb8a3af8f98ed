// The part of the HIP runtime's ABI that peermap uses, so that building needs no ROCm.
// tests/hip/check_real_rocm.sh checks it against HIP's headers and libraries.
#ifndef PEERMAP_CLIENT_BACKEND_HIP_HIP_ABI_H_
#define PEERMAP_CLIENT_BACKEND_HIP_HIP_ABI_H_

#include <array>
#include <cstddef>
#include <cstdint>

#include "client/backend/gpu/gpu_driver.h"

namespace peermap::internal::hip {

// As hipRuntimeGetVersion gives it, with a patch level of 0.
constexpr int Release(int major, int minor) { return (major * 10'000'000) + (minor * 100'000); }

inline constexpr int kAttributeMemoryType = 2;
inline constexpr int kAttributeBufferId = 7;
inline constexpr int kAttributeIsManaged = 8;
inline constexpr int kAttributeDeviceOrdinal = 9;
inline constexpr int kAttributeRangeStart = 11;

inline constexpr unsigned kMemoryTypeDeviceBefore6 = 1;
inline constexpr unsigned kMemoryTypeDevice = 2;
inline constexpr int kHandleTypeDescriptor = 1;
inline constexpr int kAllocationTypePinned = 1;
inline constexpr int kLocationDevice = 1;
inline constexpr int kAccessRead = 1;
inline constexpr int kAccessReadWrite = 3;
inline constexpr int kGranularityMinimum = 0;
inline constexpr int kPoolBytesInUse = 7;
inline constexpr int kCopyDefault = 4;
inline constexpr int kCaptureStatusNone = 0;
inline constexpr unsigned kLazyEnablePeerAccessBefore6 = 0;
inline constexpr unsigned kLazyEnablePeerAccess = 1;
inline constexpr unsigned kStreamNonBlocking = 1;
inline constexpr unsigned kEventDisableTiming = 2;
inline constexpr unsigned kEventInterprocess = 4;
inline constexpr unsigned kRegisterMapped = 2;
inline constexpr unsigned kWaitAtLeast = 0;
inline constexpr DriverCode kInvalidHandle = 400;
inline constexpr DriverCode kCaptureImplicit = 906;

struct Location {
  int type;
  int id;
};

// As in the releases that can share VMM memory; 5.2 has another layout.
struct AllocationProperties {
  int type;
  int handle_types;
  Location location;
  void* win32_metadata;
  std::array<unsigned char, 4> flags;
};

struct Access {
  Location location;
  int flags;
};

using Uuid = std::array<uint8_t, 16>;
using StreamCallback = void (*)(void* stream, DriverCode status, void* argument);
using GetErrorName = const char*(DriverCode code);

// A function that came with ROCm 7.0. It is never called: finding it tells those releases from
// older ones without initialising the runtime, as asking for the version would.
inline constexpr const char* kFunctionNewIn7 = "hipMemGetHandleForAddressRange";

// X(symbol, parameter types...). These cannot fail on a runtime that has a device, or have no
// part in the thread's last error.
#define PEERMAP_HIP_PLAIN_FUNCTIONS(X)                         \
  X(hipRuntimeGetVersion, int*)                                \
  X(hipGetLastError)                                           \
  X(hipPeekAtLastError)                                        \
  X(hipGetDevice, int*)                                        \
  X(hipDrvPointerGetAttributes, unsigned, int*, void**, void*) \
  X(hipGetStreamDeviceId, void*)

// A failure of one of these becomes the thread's last error.
#define PEERMAP_HIP_FALLIBLE_FUNCTIONS(X)                                             \
  X(hipGetDeviceCount, int*)                                                          \
  X(hipSetDevice, int)                                                                \
  X(hipDeviceGetUuid, Uuid*, int)                                                     \
  X(hipDeviceGetPCIBusId, char*, int, int)                                            \
  X(hipDeviceGetName, char*, int, int)                                                \
  X(hipDeviceCanAccessPeer, int*, int, int)                                           \
  X(hipDeviceEnablePeerAccess, int, unsigned)                                         \
  X(hipDevicePrimaryCtxGetState, int, unsigned*, int*)                                \
  X(hipThreadExchangeStreamCaptureMode, int*)                                         \
  X(hipMemGetAddressRange, void**, size_t*, void*)                                    \
  X(hipMalloc, void**, size_t)                                                        \
  X(hipFree, void*)                                                                   \
  X(hipIpcGetMemHandle, IpcHandle*, void*)                                            \
  X(hipIpcOpenMemHandle, void**, IpcHandle, unsigned)                                 \
  X(hipIpcCloseMemHandle, void*)                                                      \
  X(hipMemGetAllocationGranularity, size_t*, const AllocationProperties*, int)        \
  X(hipMemCreate, void**, size_t, const AllocationProperties*, uint64_t)              \
  X(hipMemRelease, void*)                                                             \
  X(hipMemRetainAllocationHandle, void**, void*)                                      \
  X(hipMemGetAllocationPropertiesFromHandle, AllocationProperties*, void*)            \
  X(hipMemExportToShareableHandle, void*, void*, int, uint64_t)                       \
  X(hipMemImportFromShareableHandle, void**, void*, int)                              \
  X(hipMemAddressReserve, void**, size_t, size_t, void*, uint64_t)                    \
  X(hipMemAddressFree, void*, size_t)                                                 \
  X(hipMemMap, void*, size_t, size_t, void*, uint64_t)                                \
  X(hipMemUnmap, void*, size_t)                                                       \
  X(hipMemGetAccess, uint64_t*, const Location*, void*)                               \
  X(hipMemSetAccess, void*, size_t, const Access*, size_t)                            \
  X(hipDeviceGetDefaultMemPool, void**, int)                                          \
  X(hipDeviceGetMemPool, void**, int)                                                 \
  X(hipMemPoolGetAttribute, void*, int, void*)                                        \
  X(hipStreamCreateWithFlags, void**, unsigned)                                       \
  X(hipStreamDestroy, void*)                                                          \
  X(hipStreamIsCapturing, void*, int*)                                                \
  X(hipStreamQuery, void*)                                                            \
  X(hipStreamSynchronize, void*)                                                      \
  X(hipStreamWaitEvent, void*, void*, unsigned)                                       \
  X(hipStreamAddCallback, void*, StreamCallback, void*, unsigned)                     \
  X(hipStreamWaitValue64, void*, void*, uint64_t, unsigned, uint64_t)                 \
  X(hipStreamWriteValue64, void*, void*, uint64_t, unsigned)                          \
  X(hipHostRegister, void*, size_t, unsigned)                                         \
  X(hipHostGetDevicePointer, void**, void*, unsigned)                                 \
  X(hipHostUnregister, void*)                                                         \
  X(hipMemcpyAsync, void*, const void*, size_t, int, void*)                           \
  X(hipMemcpy2DAsync, void*, size_t, const void*, size_t, size_t, size_t, int, void*) \
  X(hipEventCreateWithFlags, void**, unsigned)                                        \
  X(hipEventDestroy, void*)                                                           \
  X(hipIpcGetEventHandle, IpcHandle*, void*)                                          \
  X(hipIpcOpenEventHandle, void**, IpcHandle)                                         \
  X(hipEventRecord, void*, void*)                                                     \
  X(hipEventQuery, void*)

struct RocrChunk {
  uint64_t handle;
};

// From ROCr, the layer below HIP, which the HIP library links. They give 0 on success.
#define PEERMAP_ROCR_FUNCTIONS(X)                        \
  X(hsa_amd_vmem_retain_alloc_handle, RocrChunk*, void*) \
  X(hsa_amd_vmem_handle_release, RocrChunk)

}  // namespace peermap::internal::hip

#endif  // PEERMAP_CLIENT_BACKEND_HIP_HIP_ABI_H_
