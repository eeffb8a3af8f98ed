// libcuda's graphs.
#include "tests/fake_gpu/cuda/shim.h"

namespace gpu = peermap::fake_gpu;
using gpu::cuda::Out;

// It has one reference, which is released or moved to a graph.
struct CUuserObject_st {
  void* object;
  CUhostFn release;
};

CUresult cuStreamEndCapture(CUstream stream, CUgraph* graph) {
  *graph = nullptr;
  SHIM_FORWARD(gpu::StreamEndCapture(stream, Out<void*>(graph)));
}

// NOLINTBEGIN(readability-identifier-naming)
extern "C" CUresult cuStreamGetCaptureInfo_v2(CUstream stream, CUstreamCaptureStatus* status,
                                              cuuint64_t* id, void** graph, void* const** tips,
                                              size_t* count) {
  SHIM_TRY(cuStreamIsCapturing(stream, status));
  if (*status != CU_STREAM_CAPTURE_STATUS_ACTIVE) return CUDA_SUCCESS;
  gpu::CaptureInfo info;
  SHIM_TRY(gpu::StreamGetCaptureInfo(&info, stream));
  if (id != nullptr) *id = info.id;
  if (graph != nullptr) *graph = info.graph;
  if (tips != nullptr) *tips = info.tips;
  if (count != nullptr) *count = info.tip_count;
  return CUDA_SUCCESS;
}

#undef cuStreamUpdateCaptureDependencies
extern "C" CUresult cuStreamUpdateCaptureDependencies(CUstream stream, void** tips, size_t count,
                                                      unsigned flags) {
  SHIM_FORWARD(flags == CU_STREAM_SET_CAPTURE_DEPENDENCIES ? gpu::StreamSetTips(stream, tips, count)
                                                           : gpu::kNotSupported);
}
// NOLINTEND(readability-identifier-naming)

CUresult cuUserObjectCreate(CUuserObject* made, void* object, CUhostFn release, unsigned references,
                            unsigned flags) {
  SHIM_ENTER();
  if (references != 1 || flags != CU_USER_OBJECT_NO_DESTRUCTOR_SYNC)
    return CUDA_ERROR_INVALID_VALUE;
  *made = new CUuserObject_st{object, release};
  return CUDA_SUCCESS;
}

CUresult cuUserObjectRelease(CUuserObject holder, unsigned) {
  holder->release(holder->object);
  delete holder;
  return CUDA_SUCCESS;
}

CUresult cuGraphRetainUserObject(CUgraph graph, CUuserObject holder, unsigned, unsigned flags) {
  const auto release = [](void* moved) {
    cuUserObjectRelease(static_cast<CUuserObject>(moved), 1);
  };
  SHIM_FORWARD(flags == CU_GRAPH_USER_OBJECT_MOVE ? gpu::GraphKeep(graph, release, holder)
                                                  : gpu::kNotSupported);
}

CUresult cuGraphInstantiate(CUgraphExec* instance, CUgraph graph, unsigned long long) {
  SHIM_FORWARD(gpu::GraphShare(Out<void*>(instance), graph));
}

CUresult cuGraphLaunch(CUgraphExec instance, CUstream stream) {
  SHIM_FORWARD(gpu::GraphLaunch(instance, stream));
}

CUresult cuGraphDestroy(CUgraph graph) { SHIM_FORWARD(gpu::GraphDestroy(graph)); }

CUresult cuGraphExecDestroy(CUgraphExec instance) { SHIM_FORWARD(gpu::GraphDestroy(instance)); }
