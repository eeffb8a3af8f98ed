// The CUDA driver, or a shim, as a table of functions typed from cuda.h and found with dlopen.
#ifndef PEERMAP_TESTS_GPU_CUDA_API_H_
#define PEERMAP_TESTS_GPU_CUDA_API_H_

#include <cuda.h>

#include <functional>
#include <memory>
#include <source_location>

namespace peermap::testing {

// cuda.h renames some of these to their versioned symbols, here and where they are called.
#define PEERMAP_CUDA_API(X)             \
  X(cuInit)                             \
  X(cuGetErrorName)                     \
  X(cuDeviceGetCount)                   \
  X(cuDeviceGetUuid)                    \
  X(cuDeviceGetName)                    \
  X(cuDeviceGetAttribute)               \
  X(cuDeviceCanAccessPeer)              \
  X(cuDeviceGetDefaultMemPool)          \
  X(cuDevicePrimaryCtxGetState)         \
  X(cuDevicePrimaryCtxRetain)           \
  X(cuDevicePrimaryCtxRelease)          \
  X(cuDevicePrimaryCtxReset)            \
  X(cuCtxCreate)                        \
  X(cuCtxDestroy)                       \
  X(cuCtxPopCurrent)                    \
  X(cuCtxSetLimit)                      \
  X(cuDeviceGetDevResource)             \
  X(cuDevResourceGenerateDesc)          \
  X(cuGreenCtxCreate)                   \
  X(cuCtxFromGreenCtx)                  \
  X(cuStreamGetCtx_v2)                  \
  X(cuMemGetAccess)                     \
  X(cuMemcpyPeerAsync)                  \
  X(cuCtxGetId)                         \
  X(cuCtxGetCurrent)                    \
  X(cuCtxSetCurrent)                    \
  X(cuCtxGetDevice)                     \
  X(cuCtxSynchronize)                   \
  X(cuThreadExchangeStreamCaptureMode)  \
  X(cuPointerGetAttribute)              \
  X(cuPointerGetAttributes)             \
  X(cuMemGetAddressRange)               \
  X(cuMemGetInfo)                       \
  X(cuMemAlloc)                         \
  X(cuMemAllocManaged)                  \
  X(cuMemAllocHost)                     \
  X(cuMemFree)                          \
  X(cuMemFreeHost)                      \
  X(cuMemHostRegister)                  \
  X(cuMemHostGetDevicePointer)          \
  X(cuMemHostUnregister)                \
  X(cuStreamGetId)                      \
  X(cuStreamWaitValue64)                \
  X(cuStreamWriteValue64)               \
  X(cuStreamBatchMemOp)                 \
  X(cuMemcpy)                           \
  X(cuMemcpyAsync)                      \
  X(cuIpcGetMemHandle)                  \
  X(cuIpcOpenMemHandle)                 \
  X(cuIpcCloseMemHandle)                \
  X(cuMemGetAllocationGranularity)      \
  X(cuMemCreate)                        \
  X(cuMemRelease)                       \
  X(cuMemRetainAllocationHandle)        \
  X(cuMemExportToShareableHandle)       \
  X(cuMemImportFromShareableHandle)     \
  X(cuMemAddressReserve)                \
  X(cuMemAddressFree)                   \
  X(cuMemMap)                           \
  X(cuMemUnmap)                         \
  X(cuMemSetAccess)                     \
  X(cuMemPoolCreate)                    \
  X(cuMemPoolDestroy)                   \
  X(cuMemPoolTrimTo)                    \
  X(cuMemPoolSetAccess)                 \
  X(cuMemPoolExportToShareableHandle)   \
  X(cuMemPoolImportFromShareableHandle) \
  X(cuMemPoolExportPointer)             \
  X(cuMemPoolImportPointer)             \
  X(cuMemAllocAsync)                    \
  X(cuMemAllocFromPoolAsync)            \
  X(cuMemFreeAsync)                     \
  X(cuStreamCreate)                     \
  X(cuStreamDestroy)                    \
  X(cuStreamGetCtx)                     \
  X(cuStreamQuery)                      \
  X(cuStreamSynchronize)                \
  X(cuStreamWaitEvent)                  \
  X(cuStreamBeginCapture)               \
  X(cuStreamEndCapture)                 \
  X(cuStreamIsCapturing)                \
  X(cuGraphDestroy)                     \
  X(cuGraphInstantiate)                 \
  X(cuGraphLaunch)                      \
  X(cuGraphExecDestroy)                 \
  X(cuStreamWriteValue32)               \
  X(cuLaunchHostFunc)                   \
  X(cuLaunchKernel)                     \
  X(cuModuleLoadData)                   \
  X(cuModuleGetFunction)                \
  X(cuEventCreate)                      \
  X(cuEventDestroy)                     \
  X(cuEventRecord)                      \
  X(cuEventQuery)                       \
  X(cuEventSynchronize)                 \
  X(cuIpcGetEventHandle)                \
  X(cuIpcOpenEventHandle)

struct CudaApi {
// NOLINTNEXTLINE(bugprone-macro-parentheses)
#define PEERMAP_DECLARE(name) decltype(&::name) name = nullptr;
  PEERMAP_CUDA_API(PEERMAP_DECLARE)  // NOLINT(readability-identifier-naming)
#undef PEERMAP_DECLARE
};

// Loads libcuda.so.1 once, without initialising it. Throws std::runtime_error if it cannot, or if a
// function is missing.
const CudaApi& Cuda();

// A green context over the whole of the first device, as a context that can be made current.
CUcontext MakeGreenContext();

// The work that `body` enqueues on the stream, captured in global mode and ready to launch.
class Graph {
 public:
  Graph(void* stream, const std::function<void()>& body);
  void Launch(void* stream) const;
  void Destroy() { instance_ = nullptr; }

 private:
  std::shared_ptr<CUgraphExec_st> instance_;
};

// Throws std::runtime_error, naming the error and the caller, unless `result` is CUDA_SUCCESS.
void CheckCuda(CUresult result, std::source_location where = std::source_location::current());

}  // namespace peermap::testing

#endif  // PEERMAP_TESTS_GPU_CUDA_API_H_
