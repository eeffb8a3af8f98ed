// libcuda's streams, and what goes on them: copies, kernels and events.
#include <bit>
#include <cstring>
#include <span>
#include <string>
#include <vector>

#include "tests/fake_gpu/cuda/shim.h"

namespace gpu = peermap::fake_gpu;
using gpu::cuda::Out;

CUresult cuStreamCreate(CUstream* stream, unsigned flags) {
  if (gpu::cuda::Setting("FAKE_GPU_NEW_STREAMS_WAIT", 0) != 0) SHIM_TRY(gpu::ModuleLoad());
  SHIM_FORWARD(gpu::StreamCreate(Out<void*>(stream), flags == CU_STREAM_NON_BLOCKING));
}

CUresult cuStreamDestroy(CUstream stream) { SHIM_FORWARD(gpu::StreamDestroy(stream)); }

CUresult cuStreamGetCtx(CUstream stream, CUcontext* context) {
  SHIM_ENTER();
  void* whole = nullptr;
  void* green = nullptr;
  SHIM_TRY(gpu::StreamGetContext(&whole, &green, stream));
  *context = static_cast<CUcontext>(green != nullptr ? green : whole);
  return CUDA_SUCCESS;
}

CUresult cuStreamGetCtx_v2(CUstream stream, CUcontext* context, CUgreenCtx* green) {
  SHIM_FORWARD(gpu::StreamGetContext(Out<void*>(context), Out<void*>(green), stream));
}

CUresult cuStreamGetId(CUstream stream, unsigned long long* id) {
  SHIM_FORWARD(gpu::StreamGetId(Out<uint64_t>(id), stream));
}

CUresult cuStreamBatchMemOp(CUstream stream, unsigned count, CUstreamBatchMemOpParams* batch,
                            unsigned) {
  SHIM_ENTER();
  if (count == 1 && batch[0].operation == CU_STREAM_MEM_OP_FLUSH_REMOTE_WRITES) {
    gpu::Enter("a flush in a stream");
    return (gpu::cuda::FlushOptions() & CU_FLUSH_GPU_DIRECT_RDMA_WRITES_OPTION_MEMOPS) != 0
               ? CUDA_SUCCESS
               : CUDA_ERROR_NOT_SUPPORTED;
  }
  std::vector<gpu::WordStep> steps;
  for (const CUstreamBatchMemOpParams& step : std::span(batch, count)) {
    const bool waits = step.operation == CU_STREAM_MEM_OP_WAIT_VALUE_64;
    const bool narrow = step.operation == CU_STREAM_MEM_OP_WRITE_VALUE_32;
    if ((!waits && !narrow && step.operation != CU_STREAM_MEM_OP_WRITE_VALUE_64) ||
        step.waitValue.flags != 0) {
      return CUDA_ERROR_INVALID_VALUE;
    }
    steps.push_back({step.waitValue.address, step.waitValue.value64, waits, narrow});
  }
  return static_cast<CUresult>(gpu::StreamSteps(stream, steps.data(), steps.size()));
}

CUresult cuStreamWaitValue64(CUstream stream, CUdeviceptr address, cuuint64_t value,
                             unsigned flags) {
  const gpu::WordStep step{address, value, true};
  SHIM_FORWARD(flags == CU_STREAM_WAIT_VALUE_GEQ ? gpu::StreamSteps(stream, &step, 1)
                                                 : gpu::kNotSupported);
}

CUresult cuStreamWriteValue64(CUstream stream, CUdeviceptr address, cuuint64_t value, unsigned) {
  const gpu::WordStep step{address, value, false};
  SHIM_FORWARD(gpu::StreamSteps(stream, &step, 1));
}

CUresult cuStreamWriteValue32(CUstream stream, CUdeviceptr address, cuuint32_t value, unsigned) {
  const gpu::WordStep step{address, value, false, true};
  SHIM_FORWARD(gpu::StreamSteps(stream, &step, 1));
}

CUresult cuStreamQuery(CUstream stream) { SHIM_FORWARD(gpu::StreamQuery(stream)); }

CUresult cuStreamSynchronize(CUstream stream) { SHIM_FORWARD(gpu::StreamSynchronize(stream)); }

CUresult cuStreamWaitEvent(CUstream stream, CUevent event, unsigned) {
  SHIM_FORWARD(gpu::StreamWaitEvent(stream, event));
}

CUresult cuStreamBeginCapture(CUstream stream, CUstreamCaptureMode mode) {
  SHIM_FORWARD(gpu::StreamBeginCapture(stream, static_cast<gpu::CaptureMode>(mode)));
}

CUresult cuStreamIsCapturing(CUstream stream, CUstreamCaptureStatus* status) {
  SHIM_ENTER();
  gpu::CaptureStatus answer{};
  SHIM_TRY(gpu::StreamGetCaptureStatus(&answer, stream));
  *status = static_cast<CUstreamCaptureStatus>(answer);
  return CUDA_SUCCESS;
}

CUresult cuThreadExchangeStreamCaptureMode(CUstreamCaptureMode* mode) {
  SHIM_ENTER();
  auto exchanged = static_cast<gpu::CaptureMode>(*mode);
  SHIM_TRY(gpu::ExchangeCaptureMode(&exchanged));
  *mode = static_cast<CUstreamCaptureMode>(exchanged);
  return CUDA_SUCCESS;
}

CUresult cuMemcpy(CUdeviceptr to, CUdeviceptr from, size_t size) {
  SHIM_FORWARD(gpu::Copy(to, from, size));
}

CUresult cuMemcpyAsync(CUdeviceptr to, CUdeviceptr from, size_t size, CUstream stream) {
  SHIM_FORWARD(gpu::StreamCopy(stream, to, from, size));
}

CUresult cuMemcpyPeerAsync(CUdeviceptr to, CUcontext to_context, CUdeviceptr from,
                           CUcontext from_context, size_t size, CUstream stream) {
  SHIM_ENTER();
  for (const auto& [address, context] :
       {std::pair(to, to_context), std::pair(from, from_context)}) {
    gpu::PointerInfo info;
    int device = 0;
    SHIM_TRY(gpu::PointerDescribe(&info, address));
    SHIM_TRY(gpu::ContextGetDevice(&device, context));
    if (device != info.device && context != info.context) return CUDA_ERROR_INVALID_VALUE;
  }
  return static_cast<CUresult>(gpu::StreamCopy(stream, to, from, size, /*peer_form=*/true));
}

CUresult cuMemcpy2DAsync(const CUDA_MEMCPY2D* copy, CUstream stream) {
  const bool unified =
      copy->srcMemoryType == CU_MEMORYTYPE_UNIFIED && copy->dstMemoryType == CU_MEMORYTYPE_UNIFIED;
  SHIM_FORWARD(unified
                   ? gpu::StreamCopyRows(stream, copy->dstDevice, copy->dstPitch, copy->srcDevice,
                                         copy->srcPitch, copy->WidthInBytes, copy->Height)
                   : gpu::kNotSupported);
}

CUresult cuLaunchHostFunc(CUstream stream, CUhostFn function, void* argument) {
  SHIM_FORWARD(gpu::StreamCall(stream, function, argument));
}

// A module is its PTX text, which has to outlive it.
CUresult cuModuleLoadData(CUmodule* module, const void* image) {
  SHIM_ENTER();
  SHIM_TRY(gpu::ModuleLoad());
  *module = static_cast<CUmodule>(const_cast<void*>(image));
  return CUDA_SUCCESS;
}

CUresult cuModuleGetFunction(CUfunction* function, CUmodule module, const char* name) {
  SHIM_ENTER();
  const std::string entry = std::string(".entry ") + name + "(";
  if (std::strstr(reinterpret_cast<const char*>(module), entry.c_str()) == nullptr) {
    return CUDA_ERROR_NOT_FOUND;
  }
  SHIM_TRY(gpu::KernelFind(Out<const void*>(function), name));
  return CUDA_SUCCESS;
}

CUresult cuLaunchKernel(CUfunction function, unsigned, unsigned, unsigned, unsigned, unsigned,
                        unsigned, unsigned, CUstream stream, void** parameters, void**) {
  SHIM_FORWARD(gpu::KernelLaunch(function, stream, parameters));
}

CUresult cuEventCreate(CUevent* event, unsigned flags) {
  SHIM_ENTER();
  const bool interprocess = (flags & CU_EVENT_INTERPROCESS) != 0;
  if (interprocess && (flags & CU_EVENT_DISABLE_TIMING) == 0) return CUDA_ERROR_INVALID_VALUE;
  SHIM_TRY(gpu::EventCreate(Out<void*>(event), interprocess));
  return CUDA_SUCCESS;
}

CUresult cuEventDestroy(CUevent event) { SHIM_FORWARD(gpu::EventDestroy(event)); }

CUresult cuEventRecord(CUevent event, CUstream stream) {
  SHIM_FORWARD(gpu::EventRecord(event, stream));
}

CUresult cuEventQuery(CUevent event) { SHIM_FORWARD(gpu::EventQuery(event)); }

CUresult cuEventSynchronize(CUevent event) { SHIM_FORWARD(gpu::EventSynchronize(event)); }

CUresult cuIpcGetEventHandle(CUipcEventHandle* handle, CUevent event) {
  SHIM_FORWARD(gpu::EventExport(Out<gpu::Handle>(handle), event));
}

CUresult cuIpcOpenEventHandle(CUevent* event, CUipcEventHandle handle) {
  SHIM_FORWARD(gpu::EventOpen(Out<void*>(event), std::bit_cast<gpu::Handle>(handle)));
}
