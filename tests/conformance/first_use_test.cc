// The setup that a first call needs, such as loading a kernel, does not hang behind a stream wait.
#include <array>
#include <future>
#include <thread>

#include "tests/conformance/ordering.h"

namespace peermap::testing {
namespace {

using FirstUse = GpuTest;

TEST_F(FirstUse, AFirstStridedCopyOrScatterIsEnqueuedBehindAWait) {
  RunAlone([] {
    const Client client = Attach();
    const Stream waiting = MakeStream();
    const Stream copying = MakeStream();
    const Memory from(kPage);
    const Memory to(kPage);
    Put<uint32_t>(from.data(), {1, 2, 3});
    const uint32_t last = 4;
    const Timeline timeline = client.CreateTimeline();
    timeline.Wait(waiting, 1);
    auto copied = std::async(std::launch::async, [&] {
      copying.CopyStrided(to.data(), Contiguous(8), from.data(),
                          {.row_bytes = 4, .rows = 2, .row_stride = 8, .planes = 1});
      const Range range{At(to.data(), 8), sizeof last};
      copying.Scatter(&range, 1, &last);
      copying.Synchronize(kPatience);
    });
    EXPECT_EQ(copied.wait_for(kPatience / 2), std::future_status::ready);
    timeline.Signal(1);
    copied.get();
    EXPECT_EQ(Get<uint32_t>(to.data(), 3), (std::vector<uint32_t>{1, 3, 4}));
  });
}

// Loading the group's kernels waits for the receive, and the send comes only after the join.
TEST_F(FirstUse, AFirstGroupIsJoinedBehindAReceiveFromOneOfItsRanks) {
  const auto join = [](const End& end, int rank) {
    return end.client.JoinGroup(
        "late",
        {.rank = rank, .size = 2, .job = "test", .device = FirstDevice(), .timeout = kPatience});
  };
  RunEnds(
      [&](Peer& sender, End& end) {
        const Memory in(kPage);
        end.channel.Receive(in.data(), kPage, 0, end.stream);
        const Group group = join(end, 0);
        end.stream.Synchronize(kPatience);
        EXPECT_TRUE(Holds(in.data(), kPage, 3));
        sender.Sync();
      },
      [&](Peer& receiver, End& end) {
        const Memory out(kPage);
        Fill(out.data(), kPage, 3);
        const Group group = join(end, 1);
        end.channel.Send(out.data(), kPage, 0, end.stream);
        end.stream.Synchronize(kPatience);
        receiver.Sync();
      });
}

TEST_F(FirstUse, AFirstGroupBehindAnOwnWaitTimesOutAndHoldsUpNoSignal) {
  RunAlone([] {
    const Client client = Attach();
    const Stream waiting = MakeStream();
    const Stream signalling = MakeStream();
    const Timeline timeline = client.CreateTimeline();
    const auto join = [&, device = FirstDevice()](Timeout timeout) {
      client.JoinGroup("own",
                       {.rank = 0, .size = 1, .job = "test", .device = device, .timeout = timeout});
    };
    timeline.Wait(waiting, 1);
    EXPECT_REFUSED(TIMEOUT, "before.*a timeline is at 0", join(std::chrono::seconds(2)));
    timeline.Wait(waiting, 2);
    timeline.Signal(1);
    EXPECT_REFUSED(TIMEOUT, "not yet at 2", join(std::chrono::seconds(2)));
    auto joined = std::async(std::launch::async, join, kPatience);
    EXPECT_EQ(joined.wait_for(kMoment), std::future_status::timeout);
    timeline.Signal(signalling, 2);
    EXPECT_NO_THROW(joined.get());
  });
}

TEST_F(FirstUse, AFirstChannelIsCreatedBehindAWaitThatEndsOnlyAfterwards) {
  RunAlone([] {
    const Client client = Attach();
    const Stream waiting = MakeStream();
    const Stream sending = MakeStream();
    const Memory out(kPage);
    const Memory in(kPage);
    Fill(out.data(), kPage, 3);
    const Timeline timeline = client.CreateTimeline();
    timeline.Wait(waiting, 1);
    const Channel first = client.CreateChannel({.device = FirstDevice()});
    EXPECT_REFUSED(TIMEOUT, "before.*a timeline is at 0",
                   first.StartSend(out.data(), kPage, 0, sending, kMoment));
    timeline.Signal(1);
    const Channel second = client.OpenChannel(first.Export(), {.device = FirstDevice()});
    const Request sent = first.StartSend(out.data(), kPage, 0, sending);
    second.StartReceive(in.data(), kPage, 0, waiting).Synchronize(kPatience);
    EXPECT_TRUE(Holds(in.data(), kPage, 3));
  });
}

TEST_F(FirstUse, OneOfTwoThreadsThatAreRanksMayPostWhileTheOtherStillJoins) {
  RunAlone([] {
    RequireFakeCuda();
    const Client client = Attach();
    const std::array streams{MakeStream(), MakeStream()};
    const std::array memory{Memory(), Memory()};
    // The second rank is slow in every load that it makes.
    static thread_local bool is_slow = false;
    reinterpret_cast<void (*)(void (*)(const char*))>(FindFakeGpuHook("fake_gpu_on_call"))(
        [](const char* function) {
          if (is_slow && std::string_view(function).starts_with("cuModuleLoad"))
            std::this_thread::sleep_for(kMoment);
        });
    const auto reduce = [&, device = FirstDevice()](int32_t rank) {
      is_slow = rank == 1;
      const Group group = client.JoinGroup(
          "threads",
          {.rank = rank, .size = 2, .job = "test", .device = device, .timeout = kPatience});
      uint32_t* words = WordsOf(memory.at(rank));
      group.AllReduce(words, words, 1, PEERMAP_SUM, streams.at(rank));
      streams.at(rank).Synchronize(kPatience);
    };
    for (const Memory& one : memory) Put<uint32_t>(one.data(), {2});
    std::future<void> second = std::async(std::launch::async, reduce, 1);
    reduce(0);
    second.get();
    EXPECT_EQ(Get<uint32_t>(memory[1].data(), 1)[0], 4);
  });
}

}  // namespace
}  // namespace peermap::testing
