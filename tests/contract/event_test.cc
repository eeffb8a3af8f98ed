// Interprocess events.
#include <thread>

#include "tests/contract/contract.h"

namespace peermap::testing {
namespace {

CUevent OpenEvent(const CUipcEventHandle& handle) {
  CUevent event = nullptr;
  CheckCuda(Cuda().cuIpcOpenEventHandle(&event, handle));
  return event;
}

TEST(Event, AnImportersStreamWaitsForTheRecord) {
  OnGpu(
      [](Peer& importer) {
        const CUdeviceptr data = Allocate(kChunk, 1);
        CUevent event = NewIpcEvent();
        EXPECT_EQ(TryOpen(EventHandle(event)), CUDA_ERROR_INVALID_CONTEXT);
        importer.Send(LegacyHandle(data));
        Gate gate;
        Gpu().LaunchFill(gate.stream(), Pointer(data), kChunk / 4, 2);
        CheckCuda(Cuda().cuEventRecord(event, gate.stream()));
        importer.Send(EventHandle(event));
        importer.Sync();
        gate.Open();
        importer.Sync();
      },
      [](Peer& owner) {
        const CUdeviceptr data = Open(owner.Receive<CUipcMemHandle>());
        CUevent event = OpenEvent(owner.Receive<CUipcEventHandle>());
        CUstream stream = NewStream();
        CheckCuda(Cuda().cuStreamWaitEvent(stream, event, 0));
        std::this_thread::sleep_for(kWatch);
        EXPECT_EQ(Cuda().cuEventQuery(event), CUDA_ERROR_NOT_READY);
        EXPECT_EQ(Cuda().cuStreamQuery(stream), CUDA_ERROR_NOT_READY);
        owner.Sync();
        EXPECT_EQ(Gpu().CountMismatches(stream, Pointer(data), kChunk / 4, 2), 0);
        owner.Sync();
      });
}

TEST(Event, EachOpenGivesAnotherEventThatCanBeRecorded) {
  OnGpu(
      [](Peer& importer) {
        CUevent event = NewIpcEvent();
        importer.Send(EventHandle(event));
        importer.Sync();
        EXPECT_EQ(Cuda().cuEventQuery(event), CUDA_ERROR_NOT_READY);
        importer.Sync();
        EXPECT_EQ(Cuda().cuEventSynchronize(event), CUDA_SUCCESS);
        importer.Sync();
      },
      [](Peer& owner) {
        auto handle = owner.Receive<CUipcEventHandle>();
        CUevent first = OpenEvent(handle);
        CUevent second = OpenEvent(handle);
        EXPECT_NE(first, second);
        EXPECT_EQ(Cuda().cuIpcGetEventHandle(&handle, first), CUDA_ERROR_INVALID_HANDLE);
        CheckCuda(Cuda().cuEventDestroy(first));
        Gate gate;
        CheckCuda(Cuda().cuEventRecord(second, gate.stream()));
        owner.Sync();
        owner.Sync();
        gate.Open();
        owner.Sync();
      });
}

TEST(Event, ACompleteOneOutlivesItsCreator) {
  OnGpu(
      [](Peer& importer) {
        CUevent event = NewIpcEvent();
        CheckCuda(Cuda().cuEventRecord(event, nullptr));
        Gpu().Synchronize();
        importer.Send(EventHandle(event));
        importer.Sync();
      },
      [](Peer& owner) {
        CUevent event = OpenEvent(owner.Receive<CUipcEventHandle>());
        owner.Sync();
        owner.AwaitExit();
        EXPECT_EQ(Cuda().cuEventQuery(event), CUDA_SUCCESS);
        EXPECT_EQ(Cuda().cuStreamWaitEvent(nullptr, event, 0), CUDA_SUCCESS);
        EXPECT_EQ(Cuda().cuStreamSynchronize(nullptr), CUDA_SUCCESS);
        EXPECT_EQ(Cuda().cuEventDestroy(event), CUDA_SUCCESS);
      });
}

TEST(Event, APendingOneNeverCompletesOnceItsRecorderIsKilled) {
  OnGpu(
      [](Peer& importer) {
        CUevent event = NewIpcEvent();
        const Gate gate;
        CheckCuda(Cuda().cuEventRecord(event, gate.stream()));
        importer.Send(EventHandle(event));
        importer.Sync();
        DieNow();
      },
      [](Peer& owner) {
        CUevent event = OpenEvent(owner.Receive<CUipcEventHandle>());
        owner.Sync();
        owner.AwaitExit();
        std::this_thread::sleep_for(kWatch);
        EXPECT_EQ(Cuda().cuEventQuery(event), CUDA_ERROR_NOT_READY);
        EXPECT_EQ(Cuda().cuEventDestroy(event), CUDA_SUCCESS);
      });
}

}  // namespace
}  // namespace peermap::testing
