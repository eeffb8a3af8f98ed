// Which calls wait for queued work, and which disturb a graph capture.
#include <atomic>
#include <thread>

#include "tests/contract/contract.h"

namespace peermap::testing {
namespace {

void ShareLegacy(Peer& importer) {
  importer.Send(LegacyHandle(Allocate(kChunk, 1)));
  importer.Sync();
}

bool StaysBlocked(const std::future<CUresult>& call) {
  return call.wait_for(kWatch) == std::future_status::timeout;
}

TEST(Blocking, ALegacyCloseWaitsForQueuedWorkAndBlocksEnqueuesButNotQueries) {
  OnGpu(ShareLegacy, [](Peer& owner) {
    const CudaApi& cu = Cuda();
    const CUdeviceptr own = Allocate(kChunk, 2);
    CUstream idle = NewStream();
    CUevent queried = NewIpcEvent();
    CUevent recorded = NewIpcEvent();
    std::future<CUresult> close;
    std::future<CUresult> record;
    Gate gate;
    const CUdeviceptr data = Open(owner.Receive<CUipcMemHandle>());
    close = OnAnotherThread([&] { return cu.cuIpcCloseMemHandle(data); });
    // Records pass until the close has begun.
    EXPECT_TRUE(Eventually([&] {
      record = OnAnotherThread([&] { return cu.cuEventRecord(recorded, idle); });
      return StaysBlocked(record);
    }));

    EXPECT_NE(BufferId(own), 0);
    EXPECT_EQ(cu.cuEventQuery(queried), CUDA_SUCCESS);
    EXPECT_EQ(cu.cuStreamQuery(gate.stream()), CUDA_ERROR_NOT_READY);
    EXPECT_TRUE(StaysBlocked(close));
    gate.Open();
    EXPECT_EQ(close.get(), CUDA_SUCCESS);
    EXPECT_EQ(record.get(), CUDA_SUCCESS);
    owner.Sync();
  });
}

TEST(Blocking, AFreeWaitsForQueuedWork) {
  OnGpu([] {
    const CUdeviceptr data = Allocate(kLarge, 1);
    Gate gate;
    auto freed = OnAnotherThread([&] { return Cuda().cuMemFree(data); });
    EXPECT_TRUE(StaysBlocked(freed));
    gate.Open();
    EXPECT_EQ(freed.get(), CUDA_SUCCESS);
  });
}

TEST(Blocking, AnUnmapAloneDoesNotProtectQueuedWork) {
  OnGpu([] {
    const CUdeviceptr data = NewChunk(kChunk, 1);
    Gate gate;
    Gpu().LaunchFill(gate.stream(), Pointer(data), 1, 2);
    Gpu().UnmapChunk(Pointer(data), kChunk);
    gate.Open();
    EXPECT_EQ(Cuda().cuStreamSynchronize(gate.stream()), CUDA_ERROR_ILLEGAL_ADDRESS);
  });
}

TEST(Stream, KernelsRunInOrderAndTakeTheirTime) {
  OnGpu([] {
    const CUdeviceptr data = Allocate(4, 0);
    CUstream stream = NewStream();
    const auto start = std::chrono::steady_clock::now();
    Gpu().LaunchDelay(stream, kWatch);
    Gpu().LaunchScribble(stream, Pointer(data), kWatch);
    EXPECT_EQ(Gpu().CountMismatches(stream, Pointer(data), 1, 0), 1);
    // The GPU has a clock of its own.
    EXPECT_GE(std::chrono::steady_clock::now() - start, kWatch * 3 / 2);
  });
}

TEST(Stream, AHostFunctionCannotCallTheDriver) {
  OnGpu([] {
    std::atomic<CUresult> result = CUDA_SUCCESS;
    const auto call = [](void* out) {
      CUcontext context = nullptr;
      *static_cast<std::atomic<CUresult>*>(out) = Cuda().cuCtxGetCurrent(&context);
    };
    CheckCuda(Cuda().cuLaunchHostFunc(nullptr, call, &result));
    Gpu().Synchronize();
    EXPECT_EQ(result, CUDA_ERROR_NOT_PERMITTED);
  });
}

// Whether a global capture survives what another thread does in the given mode.
bool CaptureSurvives(CUstreamCaptureMode mode, const std::function<CUresult()>& call) {
  CUstream stream = NewStream();
  Gpu().BeginCapture(stream);
  OnAnotherThread([&] {
    CheckCuda(Cuda().cuThreadExchangeStreamCaptureMode(&mode));
    return call();
  }).get();
  return Gpu().EndCapture(stream);
}

TEST(Capture, AQueryInvalidatesItUnlessTheThreadIsRelaxed) {
  OnGpu([] {
    CUevent event = NewIpcEvent();
    CheckCuda(Cuda().cuEventRecord(event, NewStream()));
    const auto query = [&] { return Cuda().cuEventQuery(event); };
    EXPECT_TRUE(CaptureSurvives(CU_STREAM_CAPTURE_MODE_RELAXED, query));
    EXPECT_FALSE(CaptureSurvives(CU_STREAM_CAPTURE_MODE_GLOBAL, query));
  });
}

TEST(Capture, OpenCloseMapAndUnmapLeaveItIntact) {
  OnGpu(ShareLegacy, [](Peer& owner) {
    const auto handle = owner.Receive<CUipcMemHandle>();
    const Descriptor chunk = ExportChunk(NewChunk(kChunk, 1));
    EXPECT_TRUE(CaptureSurvives(CU_STREAM_CAPTURE_MODE_GLOBAL, [&] {
      CheckCuda(Cuda().cuIpcCloseMemHandle(Open(handle)));
      CheckCuda(Cuda().cuMemUnmap(OpenChunk(kChunk, chunk), kChunk));
      return CUDA_SUCCESS;
    }));
    owner.Sync();
  });
}

}  // namespace
}  // namespace peermap::testing
