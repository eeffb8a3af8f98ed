// An owner frees small allocations and makes others in their place, while this process still has
// the old ones mapped. The driver may then refuse the new handles.
#include "tests/conformance/ordering.h"

namespace peermap::testing {
namespace {

using Clashes = GpuTest;

constexpr size_t kSmallest = 32;
constexpr size_t kLargestSmall = 256 << 10;

RankOptions WithClashes() { return {.environment = {{"FAKE_GPU_CLASHES", "1"}}}; }

void ServeGrowingMemory(Rank& rank) {
  const Client client = Attach();
  // It keeps the backing block alive.
  const Memory neighbour(kSmallest);
  for (size_t size = kSmallest; rank.peer(1).Receive<bool>(); size *= 2) {
    const Memory memory(size);
    Fill(memory.data(), size, size);
    rank.peer(1).Send(client.Export(memory.data()));
    rank.peer(1).Sync();
  }
}

Token Next(Peer& owner) {
  owner.Send(true);
  return owner.Receive<Token>();
}

TEST_F(Clashes, IdleMappingsOfFreedMemoryKeepNoOpenOut) {
  const auto importer = [](Rank& rank) {
    const Client client = Attach();
    for (size_t size = kSmallest; size <= kLargestSmall; size *= 2) {
      EXPECT_TRUE(Holds(client.Open(Next(rank.peer(0))), size));
      rank.peer(0).Sync();
    }
    rank.peer(0).Send(false);
  };
  RunRanks({{ServeGrowingMemory}, {importer, WithClashes()}});
}

TEST_F(Clashes, TheCallersOwnViewOfFreedMemoryGivesAnErrorThatSaysSo) {
  const auto importer = [](Rank& rank) {
    RequireFakeCuda();
    const Client client = Attach();
    View freed = client.Open(Next(rank.peer(0)));
    rank.peer(0).Sync();
    const Token token = Next(rank.peer(0));
    EXPECT_REFUSED(TIMEOUT, "still mapped here", client.Open(token, {.timeout = kMoment}));
    // As Python waits, in slices.
    std::string error;
    EXPECT_EVENTUALLY([&] {
      try {
        client.Open(token, {.timeout = std::chrono::milliseconds(100)});
      } catch (const Error& failure) {
        error = failure.what();
        return failure.code() == PEERMAP_DRIVER_ERROR;
      }
      return false;
    }());
    EXPECT_NE(error.find("close this process's views"), std::string::npos);
    freed.Close();
    EXPECT_TRUE(Holds(client.Open(token), 2 * kSmallest));
    rank.peer(0).Sync();
    rank.peer(0).Send(false);
  };
  RunRanks({{ServeGrowingMemory}, {importer, WithClashes()}});
}

TEST_F(Clashes, AViewThatClosesBehindAStreamIsAwaitedAlthoughTheCallerMakesTheProgress) {
  const auto importer = [](Rank& rank) {
    TakeProgress();
    const Client client = Attach();
    const Stream stream = MakeStream();
    View freed = client.Open(Next(rank.peer(0)));
    Gpu().LaunchDelay(stream.native(), std::chrono::milliseconds(300));
    freed.CloseAfter(stream);
    rank.peer(0).Sync();
    EXPECT_TRUE(Holds(client.Open(Next(rank.peer(0)), {.timeout = kPatience}), 2 * kSmallest));
    rank.peer(0).Sync();
    rank.peer(0).Send(false);
  };
  RunRanks({{ServeGrowingMemory}, {importer, WithClashes()}});
}

// The worker still has the buffers of the last collective open when it posts the next.
TEST_F(Clashes, NorDoTheBuffersOfAFinishedCollective) {
  const auto member = [](Rank& rank) {
    const Party party(rank, FirstDevice());
    const Memory neighbour(kSmallest);
    for (size_t size = kSmallest; size <= kLargestSmall; size *= 2) {
      const Memory in(size);
      const Memory out(size);
      Put(in.data(), std::vector<uint32_t>(size / 4, rank.index() + 1));
      party.group.AllReduce(static_cast<const uint32_t*>(in.data()),
                            static_cast<uint32_t*>(out.data()), size / 4, PEERMAP_SUM,
                            party.stream);
      party.stream.Synchronize(kPatience);
      EXPECT_EQ(Get<uint32_t>(out.data(), size / 4), std::vector<uint32_t>(size / 4, 6));
    }
  };
  RunRanks(std::vector<RankSpec>(3, {member, WithClashes()}));
}

}  // namespace
}  // namespace peermap::testing
