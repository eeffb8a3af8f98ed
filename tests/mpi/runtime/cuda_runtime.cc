// The calls of the CUDA runtime that the OSU benchmarks and MPICH's tests make, over the fake
// driver. The real runtime needs undocumented tables from the driver.
#include <cuda.h>

#include <string>

namespace {

CUdeviceptr Address(const void* pointer) { return reinterpret_cast<CUdeviceptr>(pointer); }

// The runtime gives each thread the primary context on its first call.
void Enter() {
  CUcontext context = nullptr;
  cuInit(0);
  if (cuCtxGetCurrent(&context) == CUDA_SUCCESS && context != nullptr) return;
  cuDevicePrimaryCtxRetain(&context, 0);
  cuCtxSetCurrent(context);
}

}  // namespace

#pragma GCC visibility push(default)
// NOLINTBEGIN(readability-identifier-naming, bugprone-reserved-identifier): CUDA has named them.
extern "C" {

// The fake driver lacks it, since its devices are their ordinals.
CUresult cuDeviceGet(CUdevice* device, int ordinal) { return *device = ordinal, CUDA_SUCCESS; }

int cudaGetDeviceCount(int* count) { return *count = 1, 0; }
int cudaSetDevice(int /*device*/) { return Enter(), 0; }
int cudaDeviceReset() { return cuDevicePrimaryCtxReset(0); }
int cudaDeviceSynchronize() { return Enter(), cuCtxSynchronize(); }
const char* cudaGetErrorString(int /*error*/) { return "the fake GPU has refused a call"; }

int cudaMalloc(CUdeviceptr* data, size_t size) {
  return Enter(), *data = 0, size ? cuMemAlloc(data, size) : 0;
}
int cudaMallocManaged(CUdeviceptr* data, size_t size, unsigned flags) {
  return Enter(), *data = 0, size ? cuMemAllocManaged(data, size, flags) : 0;
}
int cudaFree(void* data) { return Enter(), data != nullptr ? cuMemFree(Address(data)) : 0; }
int cudaMemcpy(void* to, const void* from, size_t size, int /*direction*/) {
  return Enter(), size != 0 ? cuMemcpy(Address(to), Address(from), size) : 0;
}
int cudaMemcpyAsync(void* to, const void* from, size_t size, int /*direction*/, CUstream stream) {
  return Enter(), cuMemcpyAsync(Address(to), Address(from), size, stream);
}
int cudaMallocHost(void** data, size_t size) {
  return Enter(), *data = nullptr, size != 0 ? cuMemAllocHost(data, size) : 0;
}
int cudaFreeHost(void* data) { return Enter(), data != nullptr ? cuMemFreeHost(data) : 0; }
int cudaMemset(void* to, int value, size_t size) {
  return cudaMemcpy(to, std::string(size, static_cast<char>(value)).data(), size, 0);
}
int cudaStreamCreate(CUstream* stream) { return Enter(), cuStreamCreate(stream, 0); }
int cudaStreamDestroy(CUstream stream) { return cuStreamDestroy(stream); }
int cudaStreamSynchronize(CUstream stream) { return cuStreamSynchronize(stream); }

// The benchmarks' kernels only take time, or touch managed memory.
#define PEERMAP_IGNORED(name) \
  int name() { return 0; }
PEERMAP_IGNORED(__cudaInitModule)
PEERMAP_IGNORED(__cudaPopCallConfiguration)
PEERMAP_IGNORED(__cudaPushCallConfiguration)
PEERMAP_IGNORED(__cudaRegisterFatBinary)
PEERMAP_IGNORED(__cudaRegisterFatBinaryEnd)
PEERMAP_IGNORED(__cudaRegisterFunction)
PEERMAP_IGNORED(__cudaUnregisterFatBinary)
PEERMAP_IGNORED(cudaEventCreate)
PEERMAP_IGNORED(cudaEventDestroy)
PEERMAP_IGNORED(cudaEventElapsedTime)
PEERMAP_IGNORED(cudaEventRecord)
PEERMAP_IGNORED(cudaEventSynchronize)
PEERMAP_IGNORED(cudaLaunchKernel)
PEERMAP_IGNORED(cudaMemPrefetchAsync)
}
// NOLINTEND(readability-identifier-naming, bugprone-reserved-identifier)
#pragma GCC visibility pop
