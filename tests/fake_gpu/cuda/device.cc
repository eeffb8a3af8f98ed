// libcuda's devices and contexts.
#include <atomic>
#include <cstdio>
#include <cstring>

#include "tests/fake_gpu/cuda/shim.h"

namespace gpu = peermap::fake_gpu;
using gpu::cuda::Out;

namespace {

// They are only remembered, and for all contexts together.
std::atomic<unsigned> context_flags = 0;

}  // namespace

CUresult cuInit(unsigned flags) {
  SHIM_TRY(gpu::Enter(__func__));
  SHIM_TRY(flags != 0 ? gpu::kInvalidValue : gpu::cuda::Setting("FAKE_GPU_INIT_ERROR", gpu::kOk));
  return static_cast<CUresult>(gpu::Init({.default_queues = gpu::cuda::UnderMps() ? 2 : 8}));
}

CUresult cuGetErrorName(CUresult error, const char** name) {
  SHIM_TRY(gpu::Enter(__func__));
#define SHIM_NAME(code) \
  case code:            \
    *name = #code;      \
    return CUDA_SUCCESS
  switch (error) {
    SHIM_NAME(CUDA_SUCCESS);
    SHIM_NAME(CUDA_ERROR_INVALID_VALUE);
    SHIM_NAME(CUDA_ERROR_OUT_OF_MEMORY);
    SHIM_NAME(CUDA_ERROR_NOT_INITIALIZED);
    SHIM_NAME(CUDA_ERROR_NO_DEVICE);
    SHIM_NAME(CUDA_ERROR_INVALID_DEVICE);
    SHIM_NAME(CUDA_ERROR_INVALID_CONTEXT);
    SHIM_NAME(CUDA_ERROR_MAP_FAILED);
    SHIM_NAME(CUDA_ERROR_ALREADY_MAPPED);
    SHIM_NAME(CUDA_ERROR_PEER_ACCESS_UNSUPPORTED);
    SHIM_NAME(CUDA_ERROR_OPERATING_SYSTEM);
    SHIM_NAME(CUDA_ERROR_INVALID_HANDLE);
    SHIM_NAME(CUDA_ERROR_ILLEGAL_STATE);
    SHIM_NAME(CUDA_ERROR_NOT_FOUND);
    SHIM_NAME(CUDA_ERROR_NOT_READY);
    SHIM_NAME(CUDA_ERROR_ILLEGAL_ADDRESS);
    SHIM_NAME(CUDA_ERROR_CONTEXT_IS_DESTROYED);
    SHIM_NAME(CUDA_ERROR_NOT_PERMITTED);
    SHIM_NAME(CUDA_ERROR_NOT_SUPPORTED);
    SHIM_NAME(CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED);
    SHIM_NAME(CUDA_ERROR_STREAM_CAPTURE_INVALIDATED);
    SHIM_NAME(CUDA_ERROR_STREAM_CAPTURE_IMPLICIT);
    SHIM_NAME(CUDA_ERROR_STUB_LIBRARY);
    SHIM_NAME(CUDA_ERROR_SYSTEM_DRIVER_MISMATCH);
    SHIM_NAME(CUDA_ERROR_UNKNOWN);
    default:
      *name = nullptr;
      return CUDA_ERROR_INVALID_VALUE;
  }
#undef SHIM_NAME
}

CUresult cuDeviceGetCount(int* count) { SHIM_FORWARD(gpu::DeviceCount(count)); }

CUresult cuDeviceGetUuid(CUuuid* uuid, CUdevice device) {
  SHIM_ENTER();
  gpu::DeviceInfo info{};
  SHIM_TRY(gpu::DeviceDescribe(&info, device));
  std::memcpy(uuid->bytes, info.uuid.data(), info.uuid.size());
  return CUDA_SUCCESS;
}

CUresult cuDeviceGetName(char* name, int size, CUdevice device) {
  SHIM_ENTER();
  gpu::DeviceInfo info{};
  SHIM_TRY(gpu::DeviceDescribe(&info, device));
  if (size <= 0) return CUDA_ERROR_INVALID_VALUE;
  std::snprintf(name, size, "%s", info.name);
  return CUDA_SUCCESS;
}

CUresult cuDriverGetVersion(int* version) {
  *version = gpu::cuda::Setting("FAKE_GPU_VERSION", CUDA_VERSION);
  return CUDA_SUCCESS;
}

CUresult cuDeviceGetAttribute(int* value, CUdevice_attribute attribute, CUdevice device) {
  SHIM_ENTER();
  gpu::DeviceInfo info{};
  SHIM_TRY(gpu::DeviceDescribe(&info, device));
  switch (attribute) {
    case CU_DEVICE_ATTRIBUTE_VIRTUAL_MEMORY_MANAGEMENT_SUPPORTED:
    case CU_DEVICE_ATTRIBUTE_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR_SUPPORTED:
      *value = info.has_vmm;
      return CUDA_SUCCESS;
    case CU_DEVICE_ATTRIBUTE_MEMPOOL_SUPPORTED_HANDLE_TYPES:
      *value = info.has_exportable_pools ? CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR : 0;
      return CUDA_SUCCESS;
    case CU_DEVICE_ATTRIBUTE_MPS_ENABLED:
      *value = gpu::cuda::UnderMps();
      return CUDA_SUCCESS;
    case CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR:
      *value = 9;
      return CUDA_SUCCESS;
    case CU_DEVICE_ATTRIBUTE_UNIFIED_ADDRESSING:
      *value = 1;
      return CUDA_SUCCESS;
    case CU_DEVICE_ATTRIBUTE_GPU_DIRECT_RDMA_FLUSH_WRITES_OPTIONS:
      *value = gpu::cuda::FlushOptions();
      return CUDA_SUCCESS;
    case CU_DEVICE_ATTRIBUTE_GPU_DIRECT_RDMA_WRITES_ORDERING:
      *value =
          gpu::cuda::Setting("FAKE_GPU_WRITES_ORDERING", CU_GPU_DIRECT_RDMA_WRITES_ORDERING_OWNER);
      return CUDA_SUCCESS;
    default:
      return CUDA_ERROR_INVALID_VALUE;
  }
}

CUresult cuFlushGPUDirectRDMAWrites(CUflushGPUDirectRDMAWritesTarget,
                                    CUflushGPUDirectRDMAWritesScope scope) {
  SHIM_ENTER();
  uint64_t context = 0;
  SHIM_TRY(gpu::ContextGetId(&context, nullptr));
  if (scope == CU_FLUSH_GPU_DIRECT_RDMA_WRITES_TO_ALL_DEVICES)
    gpu::Enter("a flush for all devices");
  return (gpu::cuda::FlushOptions() & CU_FLUSH_GPU_DIRECT_RDMA_WRITES_OPTION_HOST) != 0
             ? CUDA_SUCCESS
             : CUDA_ERROR_NOT_SUPPORTED;
}

CUresult cuDeviceCanAccessPeer(int* can, CUdevice device, CUdevice peer) {
  SHIM_ENTER();
  bool answer = false;
  SHIM_TRY(gpu::DeviceCanAccessPeer(&answer, device, peer));
  *can = answer;
  return CUDA_SUCCESS;
}

CUresult cuDevicePrimaryCtxGetState(CUdevice device, unsigned* flags, int* active) {
  SHIM_ENTER();
  bool answer = false;
  SHIM_TRY(gpu::PrimaryIsActive(&answer, device));
  *flags = 0;
  *active = answer;
  return CUDA_SUCCESS;
}

CUresult cuDevicePrimaryCtxRetain(CUcontext* context, CUdevice device) {
  SHIM_FORWARD(gpu::PrimaryRetain(Out<void*>(context), device));
}

CUresult cuDevicePrimaryCtxRelease(CUdevice device) { SHIM_FORWARD(gpu::PrimaryRelease(device)); }

CUresult cuDevicePrimaryCtxReset(CUdevice device) { SHIM_FORWARD(gpu::PrimaryReset(device)); }

CUresult cuCtxCreate(CUcontext* context, CUctxCreateParams*, unsigned, CUdevice device) {
  SHIM_FORWARD(gpu::ContextCreate(Out<void*>(context), device));
}

// NOLINTNEXTLINE(readability-identifier-naming)
extern "C" CUresult cuCtxCreate_v2(CUcontext* context, unsigned, CUdevice device) {
  SHIM_FORWARD(gpu::ContextCreate(Out<void*>(context), device));
}

CUresult cuCtxPopCurrent(CUcontext*) { SHIM_FORWARD(gpu::ContextPop()); }

CUresult cuCtxSetLimit(CUlimit limit, size_t value) {
  SHIM_FORWARD(limit == CU_LIMIT_STACK_SIZE && value == 0 ? gpu::ContextShrink() : gpu::kOk);
}

CUresult cuCtxEnablePeerAccess(CUcontext peer, unsigned) {
  SHIM_ENTER();
  int device = 0;
  SHIM_TRY(gpu::ContextGetDevice(&device, peer));
  return static_cast<CUresult>(gpu::ContextEnablePeerAccess(device));
}

// A green context gets the whole device, so its resources say nothing.
CUresult cuDeviceGetDevResource(CUdevice, CUdevResource*, CUdevResourceType) {
  SHIM_FORWARD(gpu::kOk);
}

CUresult cuDevResourceGenerateDesc(CUdevResourceDesc*, CUdevResource*, unsigned) {
  SHIM_FORWARD(gpu::kOk);
}

CUresult cuGreenCtxCreate(CUgreenCtx* green, CUdevResourceDesc, CUdevice device, unsigned) {
  SHIM_FORWARD(gpu::GreenContextCreate(Out<void*>(green), device));
}

CUresult cuCtxFromGreenCtx(CUcontext* context, CUgreenCtx green) {
  *context = reinterpret_cast<CUcontext>(green);
  SHIM_FORWARD(gpu::kOk);
}

CUresult cuCtxDestroy(CUcontext context) { SHIM_FORWARD(gpu::ContextDestroy(context)); }

CUresult cuCtxGetId(CUcontext context, unsigned long long* id) {
  static const bool kLacking = gpu::cuda::Setting("FAKE_GPU_NO_CONTEXT_IDS", 0) != 0;
  SHIM_FORWARD(kLacking ? gpu::kNotSupported : gpu::ContextGetId(Out<uint64_t>(id), context));
}

CUresult cuCtxGetCurrent(CUcontext* context) {
  SHIM_FORWARD(gpu::ContextGetCurrent(Out<void*>(context)));
}

CUresult cuCtxSetCurrent(CUcontext context) { SHIM_FORWARD(gpu::ContextSetCurrent(context)); }

CUresult cuCtxGetDevice(CUdevice* device) { SHIM_FORWARD(gpu::GetDevice(device)); }

CUresult cuCtxGetFlags(unsigned* flags) {
  SHIM_ENTER();
  int device = 0;
  SHIM_TRY(gpu::GetDevice(&device));
  *flags = context_flags;
  return CUDA_SUCCESS;
}

CUresult cuCtxSetFlags(unsigned flags) {
  SHIM_ENTER();
  int device = 0;
  SHIM_TRY(gpu::GetDevice(&device));
  context_flags = flags;
  return CUDA_SUCCESS;
}

CUresult cuCtxSynchronize() { SHIM_FORWARD(gpu::ContextSynchronize()); }
