#include "tests/contract/contract.h"

#include <algorithm>
#include <memory>
#include <utility>

namespace peermap::testing {

RawGpu& Gpu() {
  static const std::unique_ptr<RawGpu> kGpu = [] {
    auto gpu = OpenRawCuda();
    gpu->SetDevice(0);
    return gpu;
  }();
  return *kGpu;
}

void OnGpu(const std::function<void()>& body, const RankOptions& options) {
  RunAlone(
      [&] {
        Gpu();
        body();
      },
      options);
}

void OnGpu(const std::function<void(Peer&)>& owner, const std::function<void(Peer&)>& importer,
           const RankOptions& owner_options, const RankOptions& importer_options) {
  const auto on_gpu = [](const std::function<void(Peer&)>& body) {
    return [&body](Peer& peer) {
      Gpu();
      body(peer);
    };
  };
  RunPair(on_gpu(owner), on_gpu(importer), owner_options, importer_options);
}

void NeedTwoGpus() {
  if (Gpu().DeviceCount() < 2) SkipTest("needs two GPUs");
}

void NeedFakeGpu() {
  if (GetEnv("PEERMAP_TEST_REAL_GPU") == "1") SkipTest("needs the fake GPU");
}

CUcontext CurrentContext() {
  CUcontext context = nullptr;
  CheckCuda(Cuda().cuCtxGetCurrent(&context));
  return context;
}

CUstream NewStream() { return static_cast<CUstream>(Gpu().CreateStream()); }

std::future<CUresult> OnAnotherThread(std::function<CUresult()> call) {
  return std::async(std::launch::async, [call = std::move(call), context = CurrentContext()] {
    CheckCuda(Cuda().cuCtxSetCurrent(context));
    return call();
  });
}

void Fill(CUdeviceptr data, size_t size, uint32_t seed) {
  Gpu().LaunchFill(nullptr, Pointer(data), size / 4, seed);
  Gpu().SynchronizeStream(nullptr);
}

bool Holds(CUdeviceptr data, size_t size, uint32_t seed) {
  return Gpu().CountMismatches(nullptr, Pointer(data), size / 4, seed) == 0;
}

CUresult TryWrite(CUdeviceptr data) {
  Gpu().LaunchFill(nullptr, Pointer(data), 1, 0);
  return Cuda().cuStreamSynchronize(nullptr);
}

CUdeviceptr Allocate(size_t size, uint32_t seed) {
  const CUdeviceptr data = Address(Gpu().Malloc(size));
  Fill(data, std::min(size, kChunk), seed);
  return data;
}

CUipcMemHandle LegacyHandle(CUdeviceptr data) {
  CUipcMemHandle handle{};
  CheckCuda(Cuda().cuIpcGetMemHandle(&handle, data));
  return handle;
}

CUresult TryOpen(const CUipcMemHandle& handle) {
  CUdeviceptr data = 0;
  return Cuda().cuIpcOpenMemHandle(&data, handle, CU_IPC_MEM_LAZY_ENABLE_PEER_ACCESS);
}

CUdeviceptr Open(const CUipcMemHandle& handle) {
  CUdeviceptr data = 0;
  CheckCuda(Cuda().cuIpcOpenMemHandle(&data, handle, CU_IPC_MEM_LAZY_ENABLE_PEER_ACCESS));
  return data;
}

CUdeviceptr NewChunk(size_t size, uint32_t seed) {
  void* data = Gpu().Reserve(size);
  Gpu().MapChunk(data, size, true);
  Fill(Address(data), kChunk, seed);
  return Address(data);
}

Descriptor ExportChunk(CUdeviceptr data) {
  CUmemGenericAllocationHandle chunk = 0;
  int descriptor = -1;
  CheckCuda(Cuda().cuMemRetainAllocationHandle(&chunk, Pointer(data)));
  const CUresult result =
      Cuda().cuMemExportToShareableHandle(&descriptor, chunk, kDescriptorType, 0);
  CheckCuda(Cuda().cuMemRelease(chunk));
  CheckCuda(result);
  return Descriptor(descriptor);
}

void MapImported(CUdeviceptr at, size_t size, const Descriptor& descriptor) {
  CUmemGenericAllocationHandle chunk = 0;
  CheckCuda(Cuda().cuMemImportFromShareableHandle(&chunk, OsHandle(descriptor), kDescriptorType));
  CheckCuda(Cuda().cuMemMap(at, size, 0, chunk, 0));
  CheckCuda(Cuda().cuMemRelease(chunk));
}

CUresult SetAccess(CUdeviceptr data, size_t size, CUmemAccess_flags flags) {
  const CUmemAccessDesc access = AccessFrom(Gpu().CurrentDevice(), flags);
  return Cuda().cuMemSetAccess(data, size, &access, 1);
}

CUdeviceptr OpenChunk(size_t size, const Descriptor& descriptor) {
  const CUdeviceptr data = Address(Gpu().Reserve(size));
  MapImported(data, size, descriptor);
  CheckCuda(SetAccess(data, size));
  return data;
}

CUevent NewIpcEvent() {
  CUevent event = nullptr;
  CheckCuda(Cuda().cuEventCreate(&event, CU_EVENT_INTERPROCESS | CU_EVENT_DISABLE_TIMING));
  return event;
}

CUipcEventHandle EventHandle(CUevent event) {
  CUipcEventHandle handle{};
  CheckCuda(Cuda().cuIpcGetEventHandle(&handle, event));
  return handle;
}

CUresult TryOpen(const CUipcEventHandle& handle) {
  CUevent event = nullptr;
  return Cuda().cuIpcOpenEventHandle(&event, handle);
}

uint64_t Attribute(CUpointer_attribute attribute, CUdeviceptr address) {
  uint64_t value = 0;
  void* data = &value;
  CheckCuda(Cuda().cuPointerGetAttributes(1, &attribute, &data, address));
  return value;
}

bool CameBack(size_t before) { return Gpu().FreeMemory() >= before + kLarge * 3 / 4; }

Gate::Gate() {
  const auto wait = [](void* opened) {
    std::unique_ptr<std::future<void>>(static_cast<std::future<void>*>(opened))->wait();
  };
  CheckCuda(Cuda().cuLaunchHostFunc(stream_, wait, new std::future(opened_.get_future())));
}

Gate::~Gate() {
  Open();
  Cuda().cuStreamSynchronize(stream_);
}

void Gate::Open() {
  if (!std::exchange(is_open_, true)) opened_.set_value();
}

}  // namespace peermap::testing
