// Compiles only if hip_abi.h agrees with HIP's headers. Bazel does not build it:
// check_real_rocm.sh compiles it against each set of headers that it has.
#define __HIP_PLATFORM_AMD__
#define __HIP_DISABLE_CPP_FUNCTIONS__
#include <hip/hip_runtime_api.h>
#if HIP_VERSION_MAJOR >= 6
#include <hsa/hsa_ext_amd.h>
#endif

#include <cstddef>
#include <string_view>
#include <type_traits>

#include "client/backend/cuda/abi_testing.h"
#include "client/backend/gpu/gpu_driver.h"
#include "client/backend/hip/hip_abi.h"

namespace peermap::internal {

using namespace hip;  // NOLINT(google-build-using-namespace): every name of it is checked

STRUCT(IpcHandle, hipIpcMemHandle_t);
STRUCT(IpcHandle, hipIpcEventHandle_t);
STRUCT(Uuid, hipUUID);

STRUCT(Location, hipMemLocation);
FIELD(Location, type, hipMemLocation, type);
FIELD(Location, id, hipMemLocation, id);

STRUCT(Access, hipMemAccessDesc);
FIELD(Access, location, hipMemAccessDesc, location);
FIELD(Access, flags, hipMemAccessDesc, flags);

static_assert(Release(HIP_VERSION_MAJOR, HIP_VERSION_MINOR) + HIP_VERSION_PATCH == HIP_VERSION);

#if HIP_VERSION_MAJOR >= 6
STRUCT(AllocationProperties, hipMemAllocationProp);
FIELD(AllocationProperties, type, hipMemAllocationProp, type);
FIELD(AllocationProperties, handle_types, hipMemAllocationProp, requestedHandleType);
FIELD(AllocationProperties, location, hipMemAllocationProp, location);
FIELD(AllocationProperties, win32_metadata, hipMemAllocationProp, win32HandleMetaData);
static_assert(offsetof(AllocationProperties, flags) == offsetof(hipMemAllocationProp, allocFlags));
static_assert(sizeof(AllocationProperties::flags) == sizeof(hipMemAllocationProp::allocFlags));

STRUCT(RocrChunk, hsa_amd_vmem_alloc_handle_t);
FIELD(RocrChunk, handle, hsa_amd_vmem_alloc_handle_t, handle);
static_assert(kDriverOk == HSA_STATUS_SUCCESS);

static_assert(kMemoryTypeDevice == hipMemoryTypeDevice);
static_assert(kLazyEnablePeerAccess == hipIpcMemLazyEnablePeerAccess);
#else
// The backend never passes it to ROCm 5.
template <>
constexpr bool kMatches<AllocationProperties, hipMemAllocationProp> = true;

static_assert(kMemoryTypeDeviceBefore6 == hipMemoryTypeDevice);
static_assert(kLazyEnablePeerAccessBefore6 == hipIpcMemLazyEnablePeerAccess);
#endif

#define FUNCTION(symbol, ...) \
  static_assert(kMatches<DriverCode(__VA_ARGS__), decltype(::symbol)>, #symbol);
PEERMAP_HIP_PLAIN_FUNCTIONS(FUNCTION)
PEERMAP_HIP_FALLIBLE_FUNCTIONS(FUNCTION)
#if HIP_VERSION_MAJOR >= 6
PEERMAP_ROCR_FUNCTIONS(FUNCTION)
#endif
static_assert(kMatches<GetErrorName, decltype(::hipGetErrorName)>);

#if HIP_VERSION_MAJOR >= 7
static_assert(std::is_function_v<decltype(::hipMemGetHandleForAddressRange)>);
static_assert(std::string_view(kFunctionNewIn7) == "hipMemGetHandleForAddressRange");
#endif

static_assert(kAttributeMemoryType == HIP_POINTER_ATTRIBUTE_MEMORY_TYPE);
static_assert(kAttributeBufferId == HIP_POINTER_ATTRIBUTE_BUFFER_ID);
static_assert(kAttributeRangeStart == HIP_POINTER_ATTRIBUTE_RANGE_START_ADDR);
static_assert(kAttributeIsManaged == HIP_POINTER_ATTRIBUTE_IS_MANAGED);
static_assert(kAttributeDeviceOrdinal == HIP_POINTER_ATTRIBUTE_DEVICE_ORDINAL);
static_assert(kHandleTypeDescriptor == hipMemHandleTypePosixFileDescriptor);
static_assert(kAllocationTypePinned == hipMemAllocationTypePinned);
static_assert(kLocationDevice == hipMemLocationTypeDevice);
static_assert(kAccessRead == hipMemAccessFlagsProtRead);
static_assert(kAccessReadWrite == hipMemAccessFlagsProtReadWrite);
static_assert(kGranularityMinimum == hipMemAllocationGranularityMinimum);
static_assert(kPoolBytesInUse == hipMemPoolAttrUsedMemCurrent);
static_assert(kCopyDefault == hipMemcpyDefault);
static_assert(kCaptureStatusNone == hipStreamCaptureStatusNone);
static_assert(kRelaxedCaptureMode == hipStreamCaptureModeRelaxed);
static_assert(kStreamNonBlocking == hipStreamNonBlocking);
static_assert(kRegisterMapped == hipHostRegisterMapped);
static_assert(kWaitAtLeast == hipStreamWaitValueGte);
static_assert(kEventDisableTiming == hipEventDisableTiming);
static_assert(kEventInterprocess == hipEventInterprocess);

// hipStreamPerThread is a number cast to a pointer type, which no constant expression may be.
#define hipStream_t uintptr_t
static_assert(kStreamPerThread == hipStreamPerThread);
#undef hipStream_t

static_assert(kInvalidHandle == hipErrorInvalidHandle);
static_assert(kCaptureImplicit == hipErrorStreamCaptureImplicit);
static_assert(kDriverOk == hipSuccess);
static_assert(kDriverInvalidHandle == hipErrorInvalidHandle);
static_assert(kDriverInvalidValue == hipErrorInvalidValue);
static_assert(kDriverOutOfMemory == hipErrorOutOfMemory);
static_assert(kDriverNotInitialized == hipErrorNotInitialized);
static_assert(kDriverNoDevice == hipErrorNoDevice);
static_assert(kDriverInvalidDevice == hipErrorInvalidDevice);
static_assert(kDriverNoPeerAccess == hipErrorPeerAccessUnsupported);
static_assert(kDriverPeerAlreadyEnabled == hipErrorPeerAccessAlreadyEnabled);
static_assert(kDriverInvalidContext == hipErrorInvalidContext);
static_assert(kDriverMapFailed == hipErrorMapFailed);
static_assert(kDriverAlreadyMapped == hipErrorAlreadyMapped);
static_assert(kDriverOperatingSystem == hipErrorOperatingSystem);
static_assert(kDriverIllegalAddress == hipErrorIllegalAddress);
static_assert(kDriverLaunchFailed == hipErrorLaunchFailure);
static_assert(kDriverNotReady == hipErrorNotReady);
static_assert(kDriverNotSupported == hipErrorNotSupported);

}  // namespace peermap::internal
