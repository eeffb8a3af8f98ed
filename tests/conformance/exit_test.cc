// A driver can crash if it shuts down while one of the library's threads is inside it.
#include <atomic>
#include <cstdlib>
#include <thread>

#include "tests/conformance/ordering.h"

namespace peermap::testing {
namespace {

using Exit = GpuTest;

void FreeAfterAnOpen(Rank& rank) {
  const Client client = Attach();
  Memory memory;
  rank.peer(1).Send(client.Export(memory.data()));
  rank.peer(1).Sync();
  memory.Free();
  rank.peer(1).AwaitExit();
}

TEST_F(Exit, ItWaitsForASlowContextAndThenClosesNothing) {
  const auto importer = [](Rank& rank) {
    RequireFakeCuda();
    static const Client& client = *new Client(Attach());
    client.Open(rank.peer(0).Receive<Token>());
    // It runs where the driver's own handlers do.
    static std::chrono::steady_clock::time_point freed;
    ASSERT_EQ(std::atexit([] {
                EXPECT_GT(std::chrono::steady_clock::now() - freed, std::chrono::seconds(2));
                std::this_thread::sleep_for(kMoment);
                EXPECT_EQ(DriverCalls("cuIpcCloseMemHandle"), 0U);
                if (HasFailure()) _exit(1);
              }),
              0);
    freed = std::chrono::steady_clock::now();
    rank.peer(0).Sync();
    EXPECT_EVENTUALLY(DriverCalls("cuCtxCreate_v2") == 1U);
  };
  RunRanks({{FreeAfterAnOpen}, {importer, {.environment = {{"FAKE_GPU_CONTEXT_MS", "2000"}}}}});
}

TEST_F(Exit, ItEndsThoughACloseIsBehindAStreamWait) {
  const auto importer = [](Rank& rank) {
    static const Client& client = *new Client(Attach());
    static const Timeline& timeline = *new Timeline(client.CreateTimeline());
    static const Stream& stream = *new Stream(MakeStream());
    client.Open(rank.peer(0).Receive<Token>());
    timeline.Wait(stream, 1);
    rank.peer(0).Sync();
    EXPECT_EVENTUALLY(client.GetStats().mappings == 0);
    std::this_thread::sleep_for(std::chrono::milliseconds(600));
  };
  RunRanks({{FreeAfterAnOpen}, {importer}}, std::chrono::seconds(25));
}

TEST_F(Exit, TheLibraryStopsBeforeADriverThatStartedAfterIt) {
  RunAlone([] {
    static std::atomic<bool> began = false;
    static std::atomic<bool> ended = false;
    static const Client& client = *new Client(Client::Connect());
    // This starts the background thread.
    client.Trim();
    // The driver registers its handlers later than this one, when it starts.
    ASSERT_EQ(std::atexit([] {
                if (!ended) _exit(1);
              }),
              0);
    static const Stream& stream = *new Stream(MakeStream());
    stream.Notify(
        [](void* /*argument*/) {
          began = true;
          std::this_thread::sleep_for(kMoment);
          ended = true;
        },
        nullptr);
    EXPECT_EVENTUALLY(began.load());
    EXPECT_EQ(client.GetStats().mappings, 0U);
  });
}

}  // namespace
}  // namespace peermap::testing
