// HIP's interface as the shims define it and RawGpu calls it. It shares nothing with the library's
// hip_abi.h, so that a mistake in one shows against the other.
#ifndef PEERMAP_TESTS_HIP_HIP_API_H_
#define PEERMAP_TESTS_HIP_HIP_API_H_

#include <cstddef>
#include <cstdint>

enum hipMemAllocationType { hipMemAllocationTypePinned = 1 };
enum hipMemAllocationHandleType {
  hipMemHandleTypeNone = 0,
  hipMemHandleTypePosixFileDescriptor = 1
};
enum hipMemLocationType { hipMemLocationTypeDevice = 1 };
enum hipMemAccessFlags { hipMemAccessFlagsProtRead = 1, hipMemAccessFlagsProtReadWrite = 3 };
enum hipMemPoolAttr { hipMemPoolAttrUsedMemCurrent = 7 };
enum hipMemcpyKind { hipMemcpyDefault = 4 };
enum hipStreamCaptureMode { hipStreamCaptureModeGlobal = 0 };
enum hipFlags {
  hipStreamNonBlocking = 1,
  hipMemAttachGlobal = 1,
  hipEventDisableTiming = 2,
  hipEventInterprocess = 4,
};
enum hipPointer_attribute {
  HIP_POINTER_ATTRIBUTE_MEMORY_TYPE = 2,
  HIP_POINTER_ATTRIBUTE_BUFFER_ID = 7,
  HIP_POINTER_ATTRIBUTE_IS_MANAGED = 8,
  HIP_POINTER_ATTRIBUTE_DEVICE_ORDINAL = 9,
};

struct hipIpcHandle {
  char reserved[64];
};
struct hipMemLocation {
  int type;
  int id;
};
struct hipMemAllocationProp {
  int type;
  int requested_handle_type;
  hipMemLocation location;
  void* win32_metadata;
  uint32_t allocation_flags;
};
struct hipMemAccessDesc {
  hipMemLocation location;
  int flags;
};

// What an application calls. X(function, parameters); each gives a hipError_t.
#define PEERMAP_HIP_API(X)                                                                        \
  X(hipRuntimeGetVersion, (int* version))                                                         \
  X(hipGetLastError, ())                                                                          \
  X(hipGetDeviceCount, (int* count))                                                              \
  X(hipGetDevice, (int* device))                                                                  \
  X(hipSetDevice, (int device))                                                                   \
  X(hipDevicePrimaryCtxGetState, (int device, unsigned* flags, int* active))                      \
  X(hipDeviceReset, ())                                                                           \
  X(hipDeviceSynchronize, ())                                                                     \
  X(hipMemGetInfo, (size_t* free, size_t* total))                                                 \
  X(hipMalloc, (void** data, size_t size))                                                        \
  X(hipMallocManaged, (void** data, size_t size, unsigned flags))                                 \
  X(hipHostMalloc, (void** data, size_t size, unsigned flags))                                    \
  X(hipFree, (void* data))                                                                        \
  X(hipHostFree, (void* data))                                                                    \
  X(hipMallocAsync, (void** data, size_t size, void* stream))                                     \
  X(hipFreeAsync, (void* data, void* stream))                                                     \
  X(hipMemcpy, (void* to, const void* from, size_t size, int kind))                               \
  X(hipMemGetAllocationGranularity, (size_t* size, const hipMemAllocationProp* prop, int which))  \
  X(hipMemAddressReserve,                                                                         \
    (void** base, size_t size, size_t alignment, void* wanted, uint64_t flags))                   \
  X(hipMemAddressFree, (void* base, size_t size))                                                 \
  X(hipMemCreate, (void** handle, size_t size, const hipMemAllocationProp* prop, uint64_t flags)) \
  X(hipMemRelease, (void* handle))                                                                \
  X(hipMemRetainAllocationHandle, (void** handle, void* address))                                 \
  X(hipMemImportFromShareableHandle, (void** handle, void* os_handle, int type))                  \
  X(hipMemMap, (void* base, size_t size, size_t offset, void* handle, uint64_t flags))            \
  X(hipMemUnmap, (void* base, size_t size))                                                       \
  X(hipMemSetAccess, (void* base, size_t size, const hipMemAccessDesc* access, size_t count))     \
  X(hipStreamCreateWithFlags, (void** stream, unsigned flags))                                    \
  X(hipStreamDestroy, (void* stream))                                                             \
  X(hipStreamSynchronize, (void* stream))                                                         \
  X(hipStreamBeginCapture, (void* stream, int mode))                                              \
  X(hipStreamEndCapture, (void* stream, void** graph))                                            \
  X(hipModuleLoadData, (void** module, const void* image))                                        \
  X(hipModuleGetFunction, (void** function, void* module, const char* name))                      \
  X(hipModuleLaunchKernel, (void* function, unsigned grid_x, unsigned grid_y, unsigned grid_z,    \
                            unsigned block_x, unsigned block_y, unsigned block_z,                 \
                            unsigned shared_bytes, void* stream, void** parameters, void** extra))

#define PEERMAP_DECLARE(function, parameters) extern "C" int function parameters;
PEERMAP_HIP_API(PEERMAP_DECLARE)
#undef PEERMAP_DECLARE

#endif  // PEERMAP_TESTS_HIP_HIP_API_H_
