// Timelines: order across processes.
#include <poll.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <csignal>
#include <filesystem>
#include <thread>

#include "tests/conformance/ordering.h"

namespace peermap::testing {
namespace {

using Timelines = DaemonTest;
using GpuTimelines = GpuTest;

// Whether an add that comes after `wait` lands on top of a fill that is long in coming.
bool AddFollowsADelayedFill(const Link& filler,
                            const std::function<void(const Timeline&, const Stream&)>& wait) {
  const Client client = Attach();
  const Stream stream = MakeStream();
  const View view = client.Open(filler.Receive<Token>());
  const Timeline timeline = client.OpenTimeline(filler.Receive<Token>());
  wait(timeline, stream);
  EnqueueAdd(stream, view.data(), kChunk, 1);
  const bool held =
      peermap_stream_synchronize(stream.get(), Timeout(kMoment).count()) == PEERMAP_TIMEOUT;
  if (!held) stream.Synchronize(kPatience);
  filler.Sync();
  timeline.Wait(1, kPatience);
  stream.Synchronize(kPatience);
  const bool follows = Holds(view, 11);
  filler.Sync();
  return follows;
}

TEST_F(Timelines, AStreamWaitOrdersKernelsThatWouldOtherwiseCross) {
  RunPair(
      [](Peer& adder) {
        const Client client = Attach();
        const Stream stream = MakeStream();
        for (int round = 0; round < 2; ++round) {
          const Memory memory;
          const Timeline timeline = client.CreateTimeline();
          adder.Send(ExportFilled(client, memory, 0));
          adder.Send(timeline.Export());
          adder.Sync();
          EnqueueDelay(stream);
          EnqueueFill(stream, memory.data(), kChunk, 10);
          timeline.Signal(stream, 1);
          adder.Sync();
          client.Retire(memory.data(), kPatience);
        }
      },
      [](Peer& filler) {
        EXPECT_TRUE(AddFollowsADelayedFill(
            filler, [](auto& timeline, auto& stream) { timeline.Wait(stream, 1); }));
        EXPECT_FALSE(AddFollowsADelayedFill(filler, [](auto& /*timeline*/, auto& /*stream*/) {}));
      });
}

TEST_F(Timelines, HostsAndStreamsSignalAndWaitWithoutTheDaemon) {
  RunPair(
      [](Peer& other) {
        const Client client = Attach();
        const Stream stream = MakeStream();
        const Timeline timeline = client.CreateTimeline();
        other.Send(timeline.Export());
        other.Sync();
        timeline.Wait(stream, 1);
        timeline.Signal(stream, 2);
        timeline.Wait(uint64_t{1} << 61, kPatience);
        stream.Synchronize(kPatience);
        other.Sync();
      },
      [&](Peer& creator) {
        const Client client = Attach();
        const Timeline timeline = client.OpenTimeline(creator.Receive<Token>(), PEERMAP_SIGNALLER);
        daemon_.Kill();
        creator.Sync();
        EXPECT_REFUSED(TIMEOUT, "at 0, not yet at 2", timeline.Wait(2, kMoment));
        timeline.Signal(1);
        timeline.Wait(2, kPatience);
        EXPECT_EQ(timeline.GetValue(), 2);
        timeline.Signal(uint64_t{1} << 61);
        creator.Sync();
        daemon_.Restart();
      });
}

// Each adds 1 to shared memory in its turn, all enqueued ahead, and a copy shows what each turn
// saw.
void TakeTurns(const Link& other, bool creates, const ExportOptions& options) {
  constexpr uint64_t kTurns = 200;
  const Client client = Attach();
  const Stream stream = MakeStream();
  const Buffer own = Buffer::Alloc(kPage, FirstDevice());
  const Memory seen(kPage);
  Timeline timeline;
  View view;
  if (creates) {
    Fill(own.data(), kPage, 0);
    timeline = client.CreateTimeline();
    other.SendVector<Token>({timeline.Export(options), client.Export(own, options)});
  } else {
    const auto tokens = other.ReceiveVector<Token>();
    timeline = client.OpenTimeline(tokens[0], PEERMAP_SIGNALLER);
    view = client.Open(tokens[1]);
  }
  void* counter = creates ? own.data() : view.data();
  for (uint64_t turn = creates ? 0 : 1; turn < kTurns; turn += 2) {
    timeline.Wait(stream, turn);
    stream.Copy(At(seen.data(), turn / 2 * sizeof(uint32_t)), counter, sizeof(uint32_t));
    EnqueueAdd(stream, counter, sizeof(uint32_t), 1);
    timeline.Signal(stream, turn + 1);
  }
  std::vector<uint32_t> counts(kTurns / 2);
  stream.Copy(counts.data(), seen.data(), counts.size() * sizeof(uint32_t));
  stream.Synchronize(kPatience);
  for (size_t i = 0; i < counts.size(); ++i) ASSERT_EQ(counts[i], (2 * i) + (creates ? 0 : 1));
  other.Sync();
}

TEST_F(Timelines, TwoProcessesThatAreBothPid1TakeTurnsInOrder) {
  const RankOptions contained{.container = Container{.unprivileged = true}};
  const auto rank = [](bool creates) {
    return [creates](Peer& other) {
      if (!OnHost()) RequireVmm();
      TakeTurns(other, creates, {});
    };
  };
  RunPair(rank(true), rank(false), contained, contained);
}

TEST_F(Timelines, AnotherUserTakesPartOnlyIfAdmitted) {
  RunPair(
      [](Peer& guest) {
        const Client client = Attach();
        const Timeline closed = client.CreateTimeline();
        guest.Send(closed.Export());
        TakeTurns(guest, true, {.access = {.users = {kOtherUser}}});
      },
      [](Peer& creator) {
        EXPECT_REFUSED(DENIED, "admit", Attach().OpenTimeline(creator.Receive<Token>()));
        TakeTurns(creator, false, {});
      },
      {}, AsOtherUser());
}

TEST_F(Timelines, BadInputIsNamedAndHarmsNothing) {
  RunAlone([] {
    const Client client = Attach();
    const Stream stream = MakeStream();
    const Timeline timeline = client.CreateTimeline();
    const Token token = timeline.Export();
    std::vector<Timeline> waiters;
    EXPECT_REFUSED(EXHAUSTED, "at most 251", [&] {
      while (true) waiters.push_back(client.OpenTimeline(token));
    }());
    EXPECT_REFUSED(DENIED, "waiter's", waiters[0].Signal(1));
    EXPECT_REFUSED(DENIED, "waiter's", waiters[0].Signal(stream, 1));
    EXPECT_REFUSED(INVALID_ARGUMENT, "below 2.62", timeline.Signal(uint64_t{1} << 62));
    EXPECT_REFUSED(INVALID_ARGUMENT, "below 2.62", timeline.Wait(stream, ~uint64_t{0}));
    timeline.Signal(5);
    EXPECT_REFUSED(INVALID_ARGUMENT, "never goes back", timeline.Signal(stream, 4));
    EXPECT_REFUSED(INVALID_ARGUMENT, "peermap_timeline_open", client.Open(token));
    const Memory memory;
    EXPECT_REFUSED(INVALID_ARGUMENT, "names memory",
                   client.OpenTimeline(client.Export(memory.data())));
    EXPECT_REFUSED(INVALID_ARGUMENT, "role", client.CreateTimeline({}));
    const peermap_timeline closed = waiters.back().get();
    waiters.pop_back();
    EXPECT_REFUSED(INVALID_ARGUMENT, "timeline handle", peermap_timeline_destroy(closed));
    peermap_timeline reopened{};
    EXPECT_EVENTUALLY(peermap_timeline_open(client.get(), &token, PEERMAP_WAITER, kPatient,
                                            &reopened) == PEERMAP_OK);
    EXPECT_EQ(Timeline(reopened).GetValue(), 5);
  });
}

TEST_F(GpuTimelines, AStreamOfYourOwnServesButNotWhileItCaptures) {
  RunAlone([] {
    const Client client = Attach();
    const Timeline timeline = client.CreateTimeline();
    const Stream other = MakeStream();
    void* native = Gpu().CreateStream();
    const peermap_stream stream = peermap_native_stream(Backend(), native);
    Gpu().BeginCapture(native);
    EXPECT_REFUSED(UNSUPPORTED, "capturing", timeline.Signal(stream, 1));
    EXPECT_REFUSED(UNSUPPORTED, "capturing", timeline.Wait(stream, 1));
    timeline.Wait(other, 1);
    EXPECT_TRUE(Gpu().EndCapture(native));
    timeline.Signal(stream, 1);
    other.Synchronize(kPatience);
    timeline.Signal(peermap_native_stream(Backend(), nullptr), 2);
    timeline.Wait(2, kPatience);
  });
}

// A legacy close would wait for the held stream, and hold up the signal that is to release it.
TEST_F(GpuTimelines, ReclaimingInTheBackgroundDoesNotDeadlockWithAPendingWait) {
  RunPair(
      [](Peer& importer) {
        const Client client = Attach();
        const Memory memory;
        importer.Send(client.Export(memory.data()));
        importer.Sync();
        EXPECT_REFUSED(TIMEOUT, "", client.Retire(memory.data(), 3 * kMoment));
        importer.Sync();
        client.Retire(memory.data(), kPatience);
      },
      [](Peer& owner) {
        const Client client = Attach();
        const Stream held = MakeStream();
        const Stream releasing = MakeStream();
        const Timeline timeline = client.CreateTimeline();
        client.Open(owner.Receive<Token>());
        timeline.Wait(held, 1);
        owner.Sync();
        owner.Sync();
        timeline.Signal(releasing, 1);
        held.Synchronize(kPatience);
        owner.AwaitExit();
      });
}

TEST_F(GpuTimelines, ASignalThatAFailedContextWillNeverMakeEndsTheTimeline) {
  RunPair(
      [](Peer& waiter) {
        const Client client = Attach();
        const Stream stream = MakeStream();
        const Timeline timeline = client.CreateTimeline();
        const Timeline start = client.CreateTimeline();
        waiter.Send(timeline.Export());
        waiter.Sync();
        start.Wait(stream, 1);
        EnqueueAdd(stream, std::bit_cast<void*>(kPage), kPage, 1);
        timeline.Signal(stream, 1);
        start.Signal(1);
        waiter.AwaitExit();
      },
      [](Peer& signaller) {
        const Timeline timeline = Client::Connect().OpenTimeline(signaller.Receive<Token>());
        signaller.Sync();
        EXPECT_REFUSED(PEER_LOST, "had failed", timeline.Wait(1, kPatience));
      });
}

}  // namespace
}  // namespace peermap::testing
