// RawGpu on the CUDA driver API.
#include <atomic>
#include <bit>
#include <chrono>
#include <cstdint>
#include <map>
#include <memory>
#include <mutex>

#include "tests/gpu/cuda_api.h"
#include "tests/gpu/cuda_properties.h"
#include "tests/gpu/kernels_ptx.h"
#include "tests/support/raw_gpu.h"

namespace peermap::testing {
namespace {

constexpr unsigned kThreadsPerBlock = 256;
// So many calls of CountMismatches can run at once.
constexpr size_t kCounters = 512;

CUdeviceptr Address(const void* data) { return std::bit_cast<CUdeviceptr>(data); }
CUstream Stream(void* stream) { return static_cast<CUstream>(stream); }

// What launches need in one life of one context, which owns it all.
struct Kernels {
  CUfunction fill;
  CUfunction add;
  CUfunction count_mismatches;
  CUfunction delay;
  CUfunction scribble;
  CUdeviceptr counters;
  uint64_t* host_counters;
};

// Loading a function can wait for running kernels, and the driver would load each at its first
// launch. Asking for all of them before any is launched avoids that.
Kernels LoadKernels() {
  const CudaApi& cu = Cuda();
  CUmodule module = nullptr;
  CheckCuda(cu.cuModuleLoadData(&module, kKernelsPtx));
  Kernels kernels{};
  CheckCuda(cu.cuModuleGetFunction(&kernels.fill, module, "fill"));
  CheckCuda(cu.cuModuleGetFunction(&kernels.add, module, "add"));
  CheckCuda(cu.cuModuleGetFunction(&kernels.count_mismatches, module, "count_mismatches"));
  CheckCuda(cu.cuModuleGetFunction(&kernels.delay, module, "delay"));
  CheckCuda(cu.cuModuleGetFunction(&kernels.scribble, module, "scribble"));
  CheckCuda(cu.cuMemAlloc(&kernels.counters, kCounters * sizeof(uint64_t)));
  void* host = nullptr;
  CheckCuda(cu.cuMemAllocHost(&host, kCounters * sizeof(uint64_t)));
  kernels.host_counters = static_cast<uint64_t*>(host);
  return kernels;
}

template <typename... Arguments>
void Launch(CUfunction kernel, void* stream, size_t threads, Arguments... arguments) {
  if (threads == 0) return;
  void* parameters[] = {&arguments...};
  const unsigned width = threads < kThreadsPerBlock ? threads : kThreadsPerBlock;
  CheckCuda(Cuda().cuLaunchKernel(kernel, (threads + width - 1) / width, 1, 1, width, 1, 1, 0,
                                  Stream(stream), parameters, nullptr));
}

class RawCuda final : public RawGpu {
 public:
  RawCuda() { CheckCuda(cu_.cuInit(0)); }

  int DeviceCount() override {
    int count = 0;
    CheckCuda(cu_.cuDeviceGetCount(&count));
    return count;
  }
  void SetDevice(int device) override {
    CUcontext context = nullptr;
    CheckCuda(cu_.cuDevicePrimaryCtxRetain(&context, device));
    CheckCuda(cu_.cuCtxSetCurrent(context));
  }
  int CurrentDevice() override {
    CUcontext context = nullptr;
    CheckCuda(cu_.cuCtxGetCurrent(&context));
    return context == nullptr ? -1 : Device();
  }
  bool HasContext(int device) override {
    unsigned flags = 0;
    int active = 0;
    CheckCuda(cu_.cuDevicePrimaryCtxGetState(device, &flags, &active));
    return active != 0;
  }
  // As after cudaDeviceReset, the next call finds a fresh context.
  void ResetDevice() override {
    const int device = Device();
    CheckCuda(cu_.cuDevicePrimaryCtxReset(device));
    SetDevice(device);
  }
  size_t FreeMemory() override {
    size_t free = 0;
    size_t total = 0;
    CheckCuda(cu_.cuMemGetInfo(&free, &total));
    return free;
  }
  void Synchronize() override { CheckCuda(cu_.cuCtxSynchronize()); }

  void* Malloc(size_t size) override {
    CUdeviceptr data = 0;
    CheckCuda(cu_.cuMemAlloc(&data, size));
    return std::bit_cast<void*>(data);
  }
  void* MallocManaged(size_t size) override {
    CUdeviceptr data = 0;
    CheckCuda(cu_.cuMemAllocManaged(&data, size, CU_MEM_ATTACH_GLOBAL));
    return std::bit_cast<void*>(data);
  }
  void Free(void* data) override { CheckCuda(cu_.cuMemFree(Address(data))); }
  void* MallocHost(size_t size) override {
    void* data = nullptr;
    CheckCuda(cu_.cuMemAllocHost(&data, size));
    return data;
  }
  void FreeHost(void* data) override { CheckCuda(cu_.cuMemFreeHost(data)); }

  bool HasVmm() override {
    return Attribute(CU_DEVICE_ATTRIBUTE_VIRTUAL_MEMORY_MANAGEMENT_SUPPORTED) != 0;
  }
  size_t Granularity() override {
    const CUmemAllocationProp properties = ChunkProperties(Device(), true);
    size_t granularity = 0;
    CheckCuda(cu_.cuMemGetAllocationGranularity(&granularity, &properties,
                                                CU_MEM_ALLOC_GRANULARITY_MINIMUM));
    return granularity;
  }
  void* Reserve(size_t size) override {
    CUdeviceptr base = 0;
    CheckCuda(cu_.cuMemAddressReserve(&base, size, 0, 0, 0));
    return std::bit_cast<void*>(base);
  }
  void Unreserve(void* base, size_t size) override {
    CheckCuda(cu_.cuMemAddressFree(Address(base), size));
  }
  void MapChunk(void* at, size_t size, bool exportable) override {
    const int device = Device();
    const CUmemAllocationProp properties = ChunkProperties(device, exportable);
    CUmemGenericAllocationHandle chunk = 0;
    CheckCuda(cu_.cuMemCreate(&chunk, size, &properties, 0));
    const CUresult mapped = cu_.cuMemMap(Address(at), size, 0, chunk, 0);
    CheckCuda(cu_.cuMemRelease(chunk));
    CheckCuda(mapped);
    const CUmemAccessDesc access = AccessFrom(device);
    CheckCuda(cu_.cuMemSetAccess(Address(at), size, &access, 1));
  }
  void UnmapChunk(void* at, size_t size) override { CheckCuda(cu_.cuMemUnmap(Address(at), size)); }

  bool HasExportablePools() override {
    return (Attribute(CU_DEVICE_ATTRIBUTE_MEMPOOL_SUPPORTED_HANDLE_TYPES) & kDescriptorType) != 0;
  }
  void* CreateExportablePool() override {
    CUmemPoolProps properties{};
    properties.allocType = CU_MEM_ALLOCATION_TYPE_PINNED;
    properties.handleTypes = kDescriptorType;
    properties.location = {CU_MEM_LOCATION_TYPE_DEVICE, Device()};
    CUmemoryPool pool = nullptr;
    CheckCuda(cu_.cuMemPoolCreate(&pool, &properties));
    return pool;
  }
  void DestroyPool(void* pool) override {
    CheckCuda(cu_.cuMemPoolDestroy(static_cast<CUmemoryPool>(pool)));
  }
  void* PoolAlloc(void* pool, size_t size) override {
    CUdeviceptr data = 0;
    CheckCuda(pool == nullptr ? cu_.cuMemAllocAsync(&data, size, nullptr)
                              : cu_.cuMemAllocFromPoolAsync(
                                    &data, size, static_cast<CUmemoryPool>(pool), nullptr));
    SynchronizeStream(nullptr);
    return std::bit_cast<void*>(data);
  }
  void PoolFree(void* data) override {
    CheckCuda(cu_.cuMemFreeAsync(Address(data), nullptr));
    SynchronizeStream(nullptr);
  }

  void* CreateStream() override {
    // Loads them before there can be a capture or a blocked host function in the way.
    CurrentKernels();
    CUstream stream = nullptr;
    CheckCuda(cu_.cuStreamCreate(&stream, CU_STREAM_NON_BLOCKING));
    return stream;
  }
  void DestroyStream(void* stream) override { CheckCuda(cu_.cuStreamDestroy(Stream(stream))); }
  void SynchronizeStream(void* stream) override {
    CheckCuda(cu_.cuStreamSynchronize(Stream(stream)));
  }
  void BeginCapture(void* stream) override {
    CurrentKernels();
    CheckCuda(cu_.cuStreamBeginCapture(Stream(stream), CU_STREAM_CAPTURE_MODE_GLOBAL));
  }
  bool EndCapture(void* stream) override {
    CUgraph graph = nullptr;
    const CUresult result = cu_.cuStreamEndCapture(Stream(stream), &graph);
    if (result == CUDA_ERROR_STREAM_CAPTURE_INVALIDATED) return false;
    CheckCuda(result);
    CheckCuda(cu_.cuGraphDestroy(graph));
    return true;
  }

  void LaunchFill(void* stream, void* data, size_t words, uint32_t seed) override {
    Launch(CurrentKernels().fill, stream, words, data, words, seed);
  }
  void LaunchAdd(void* stream, void* data, size_t words, uint32_t amount) override {
    Launch(CurrentKernels().add, stream, words, data, words, amount);
  }
  void LaunchDelay(void* stream, std::chrono::nanoseconds duration) override {
    Launch(CurrentKernels().delay, stream, 1, duration.count());
  }
  void LaunchScribble(void* stream, void* data, std::chrono::nanoseconds duration) override {
    Launch(CurrentKernels().scribble, stream, 1, data, duration.count());
  }
  size_t CountMismatches(void* stream, const void* data, size_t words, uint32_t seed) override {
    const Kernels& kernels = CurrentKernels();
    const size_t slot = next_counter_++ % kCounters;
    const CUdeviceptr counter = kernels.counters + slot * sizeof(uint64_t);
    uint64_t& count = kernels.host_counters[slot];
    count = 0;
    CheckCuda(cu_.cuMemcpyAsync(counter, Address(&count), sizeof count, Stream(stream)));
    Launch(kernels.count_mismatches, stream, words, data, words, seed, counter);
    CheckCuda(cu_.cuMemcpyAsync(Address(&count), counter, sizeof count, Stream(stream)));
    SynchronizeStream(stream);
    return count;
  }
  void Copy(void* to, const void* from, size_t size) override {
    CheckCuda(cu_.cuMemcpy(Address(to), Address(from), size));
    SynchronizeStream(nullptr);
  }

 private:
  int Device() {
    CUdevice device = 0;
    CheckCuda(cu_.cuCtxGetDevice(&device));
    return device;
  }
  int Attribute(CUdevice_attribute attribute) {
    const int device = CurrentDevice();
    int value = 0;
    CheckCuda(cu_.cuDeviceGetAttribute(&value, attribute, device < 0 ? 0 : device));
    return value;
  }
  const Kernels& CurrentKernels() {
    unsigned long long context = 0;
    CheckCuda(cu_.cuCtxGetId(nullptr, &context));
    const std::lock_guard lock(mutex_);
    auto found = kernels_.find(context);
    if (found == kernels_.end()) found = kernels_.emplace(context, LoadKernels()).first;
    return found->second;
  }

  const CudaApi& cu_ = Cuda();
  std::mutex mutex_;
  std::map<uint64_t, Kernels> kernels_;
  std::atomic<size_t> next_counter_ = 0;
};

}  // namespace

std::unique_ptr<RawGpu> OpenRawCuda() { return std::make_unique<RawCuda>(); }

}  // namespace peermap::testing
