#include "tests/gpu/cuda_api.h"

#include <dlfcn.h>

#include <stdexcept>
#include <string>

namespace peermap::testing {
namespace {

template <typename Function>
void Find(Function* function, void* library, const char* symbol) {
  *function = reinterpret_cast<Function>(dlsym(library, symbol));
  if (*function == nullptr) throw std::runtime_error(std::string("libcuda.so.1 lacks ") + symbol);
}

CudaApi Load() {
  void* library = dlopen("libcuda.so.1", RTLD_NOW);
  // NOLINTNEXTLINE(concurrency-mt-unsafe): per thread in glibc
  if (library == nullptr) throw std::runtime_error(dlerror());
  CudaApi api;
// Two steps, so that cuda.h's renaming comes first.
#define PEERMAP_SYMBOL(name) #name
#define PEERMAP_FIND(name) Find(&api.name, library, PEERMAP_SYMBOL(name));
  PEERMAP_CUDA_API(PEERMAP_FIND)
#undef PEERMAP_FIND
#undef PEERMAP_SYMBOL
  return api;
}

}  // namespace

const CudaApi& Cuda() {
  static const CudaApi kApi = Load();
  return kApi;
}

CUcontext MakeGreenContext() {
  CUdevResource processors{};
  CUdevResourceDesc description = nullptr;
  CUgreenCtx green = nullptr;
  CUcontext context = nullptr;
  CheckCuda(Cuda().cuDeviceGetDevResource(0, &processors, CU_DEV_RESOURCE_TYPE_SM));
  CheckCuda(Cuda().cuDevResourceGenerateDesc(&description, &processors, 1));
  CheckCuda(Cuda().cuGreenCtxCreate(&green, description, 0, CU_GREEN_CTX_DEFAULT_STREAM));
  CheckCuda(Cuda().cuCtxFromGreenCtx(&context, green));
  return context;
}

Graph::Graph(void* stream, const std::function<void()>& body) {
  const CudaApi& cu = Cuda();
  CUgraph graph = nullptr;
  CUgraphExec instance = nullptr;
  CheckCuda(cu.cuStreamBeginCapture(static_cast<CUstream>(stream), CU_STREAM_CAPTURE_MODE_GLOBAL));
  body();
  CheckCuda(cu.cuStreamEndCapture(static_cast<CUstream>(stream), &graph));
  CheckCuda(cu.cuGraphInstantiate(&instance, graph, 0));
  instance_ = {instance, cu.cuGraphExecDestroy};
  CheckCuda(cu.cuGraphDestroy(graph));
}

void Graph::Launch(void* stream) const {
  CheckCuda(Cuda().cuGraphLaunch(instance_.get(), static_cast<CUstream>(stream)));
}

void CheckCuda(CUresult result, std::source_location where) {
  if (result == CUDA_SUCCESS) return;
  const char* name = nullptr;
  if (Cuda().cuGetErrorName(result, &name) != CUDA_SUCCESS) name = "an unknown error";
  throw std::runtime_error(std::string(name) + " (" + std::to_string(result) + ") at " +
                           where.file_name() + ":" + std::to_string(where.line()));
}

}  // namespace peermap::testing
