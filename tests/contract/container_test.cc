// What crosses the boundaries between users and containers.
#include "tests/contract/contract.h"

namespace peermap::testing {
namespace {

// A chunk crosses every boundary; the others give these results.
void ExpectAcross(const RankOptions& owner_options, const RankOptions& importer_options,
                  CUresult legacy, CUresult event) {
  OnGpu(
      [](Peer& importer) {
        importer.Send(LegacyHandle(Allocate(kChunk, 1)));
        importer.Send(EventHandle(NewIpcEvent()));
        importer.SendDescriptor(ExportChunk(NewChunk(kChunk, 2)).get());
        importer.Sync();
      },
      [&](Peer& owner) {
        EXPECT_EQ(TryOpen(owner.Receive<CUipcMemHandle>()), legacy);
        EXPECT_EQ(TryOpen(owner.Receive<CUipcEventHandle>()), event);
        EXPECT_TRUE(Holds(OpenChunk(kChunk, owner.ReceiveDescriptor()), kChunk, 2));
        owner.Sync();
      },
      owner_options, importer_options);
}

TEST(Containers, AnotherUserOpensMemoryButNoEvent) {
  ExpectAcross({}, {.uid = kOtherUser, .prepare = [] { Cuda(); }}, CUDA_SUCCESS,
               CUDA_ERROR_MAP_FAILED);
}

TEST(Containers, AnotherContainerOpensMemoryButNoEvent) {
  ExpectAcross({.container = Container{.pid = 1}}, {.container = Container{.pid = 20}},
               CUDA_SUCCESS, CUDA_ERROR_MAP_FAILED);
}

TEST(Containers, TheSamePidNumberIsTakenForTheSameProcess) {
  const RankOptions first_process{.container = Container{.pid = 1}};
  ExpectAcross(first_process, first_process, CUDA_ERROR_INVALID_CONTEXT,
               CUDA_ERROR_INVALID_CONTEXT);
}

}  // namespace
}  // namespace peermap::testing
