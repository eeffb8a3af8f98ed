// Collectives whose ranks disagree, die, leave or give up.
#include <atomic>
#include <thread>

#include "tests/conformance/ordering.h"

namespace peermap::testing {
namespace {

using CollectiveLoss = DaemonTest;

Request Sum(const Party& party, const Memory& memory, size_t count = 1) {
  return party.group.AllReduce(WordsOf(memory), WordsOf(memory), count, PEERMAP_SUM, party.stream);
}

void ExpectASum(const Party& party, const Memory& memory) {
  Put(memory.data(), std::vector<uint32_t>{7});
  Sum(party, memory);
  party.stream.Synchronize(kPatience);
  EXPECT_EQ(Get<uint32_t>(memory.data(), 1)[0], 7 * party.group.size());
}

// The ranks call one after the other, so the last is the worker.
void InTurn(Rank& rank, const std::function<void()>& call) {
  for (int turn = 0; turn < rank.size(); ++turn) {
    if (turn == rank.index()) call();
    rank.Barrier();
  }
}

TEST_F(CollectiveLoss, EveryRankLearnsWhyTheWorkerCouldNotOpenABuffer) {
  RunParties(2, [](Rank& rank, Party& party) {
    if (Backend() == PEERMAP_BACKEND_HIP) GTEST_SKIP() << "its collectives are staged";
    const Memory memory(kPage, OnHost() ? PEERMAP_MEMORY_HOST : PEERMAP_MEMORY_LEGACY);
    InTurn(rank, [&] {
      Sum(party, memory);
      if (rank.index() == 0) party.client.Retire(memory.data(), kPatience);
    });
    EXPECT_REFUSED(PEER_LOST, "rank 1 could not open the buffers: the token is stale",
                   party.stream.Synchronize(kPatience));
  });
}

TEST_F(CollectiveLoss, RanksThatDisagreeAreToldHowAndCanGoOn) {
  RunParties(3, [](Rank& rank, Party& party) {
    const Memory memory(kPage);
    const Group& group = party.group;
    uint32_t* words = WordsOf(memory);
    auto* reals = static_cast<float*>(memory.data());
    const Stream& stream = party.stream;
    const auto expect = [&](const std::string& pattern, const std::function<void(bool)>& call) {
      ExpectASum(party, memory);
      InTurn(rank, [&] {
        if (rank.index() != 2) return call(rank.index() == 1);
        EXPECT_REFUSED(INVALID_ARGUMENT, "disagree: " + pattern, call(false));
      });
      if (rank.index() != 2) EXPECT_REFUSED(PEER_LOST, pattern, stream.Synchronize(kPatience));
      EXPECT_EQ(Get<uint32_t>(words, 1)[0], 21);
    };
    expect("rank 0 called an all-reduce of 1 uint32 element by sum, but rank 1 called .* 2 uint32",
           [&](bool odd) { Sum(party, memory, odd ? 2 : 1); });
    expect(".*rank 1 called an all-reduce of 1 float32", [&](bool odd) {
      odd ? group.AllReduce(reals, reals, 1, PEERMAP_SUM, stream) : Sum(party, memory);
    });
    expect(".*rank 1 called a barrier",
           [&](bool odd) { odd ? group.Barrier(stream) : static_cast<void>(Sum(party, memory)); });
    expect("rank 0 called a barrier.*with root 1", [&](bool odd) {
      odd ? static_cast<void>(group.Broadcast(words, 1, 1, stream)) : group.Barrier(stream);
    });
    expect("rank 1 sends 2 elements to rank 2, which expects 1", [&](bool odd) {
      group.AllToAll(words, {1, 1, odd ? 2U : 1U}, words + 8, {1, 1, 1}, stream);
    });
    ExpectASum(party, memory);
  });
}

TEST_F(CollectiveLoss, ADeathReleasesEveryRankWhereverItComes) {
  enum When : uint8_t { kBeforeItsCall, kAfterItsCall, kAsTheWorker };
  for (const When when : {kBeforeItsCall, kAfterItsCall, kAsTheWorker}) {
    const int victim = when == kAsTheWorker ? 2 : 1;
    RunParties(3, [&](Rank& rank, Party& party) {
      const Memory memory(kPage);
      ExpectASum(party, memory);
      std::atomic<int> losses = 0;
      const auto count = [](void* counter) { ++*static_cast<std::atomic<int>*>(counter); };
      detail::Check(peermap_group_on_loss(party.group.get(), count, &losses));
      std::optional<Gate> gate;
      if (rank.index() == victim) gate.emplace(party.stream);
      Request request;
      InTurn(rank, [&] {
        if (rank.index() != victim || when != kBeforeItsCall) request = Sum(party, memory);
      });
      if (rank.index() == victim) DieNow();
      const std::string died = "rank " + std::to_string(victim) + " has died";
      EXPECT_REFUSED(PEER_LOST, died, request.Synchronize(kPatience));
      EXPECT_EQ(losses, 1);
      EXPECT_REFUSED(PEER_LOST, died, party.stream.Synchronize(kPatience));
      EXPECT_REFUSED(PEER_LOST, died, Sum(party, memory));
      party.group.Close();
      rank.peer(rank.index() == 0 ? 3 - victim : 0).Sync();
    });
  }
}

// Rank 0's buffer is still in use by its earlier work when rank 1 dies.
TEST_F(CollectiveLoss, AfterADeathTheWorkerStillKeepsOffALivingRanksBuffer) {
  RunParties(3, [](Rank& rank, Party& party) {
    const Memory memory(kPage);
    ExpectASum(party, memory);
    std::optional<Gate> gate;
    if (rank.index() != 2) gate.emplace(party.stream);
    InTurn(rank, [&] { Sum(party, memory); });
    if (rank.index() == 1) DieNow();
    if (rank.index() == 2) {
      EXPECT_REFUSED(TIMEOUT, "stream of rank 0", party.stream.Synchronize(5 * kMoment));
    }
    rank.peer(2 - rank.index()).Sync();
    gate.reset();
    EXPECT_REFUSED(PEER_LOST, "rank 1 has died", party.stream.Synchronize(kPatience));
    rank.peer(2 - rank.index()).Sync();
  });
}

TEST_F(CollectiveLoss, ARankWhoseStreamHasLostAPeerDoesNotPassOnItsData) {
  RunParties(2, [](Rank& rank, Party& party) {
    const Memory memory(kPage);
    ExpectASum(party, memory);
    Timeline signaller = party.client.CreateTimeline();
    const Timeline waiter = party.client.OpenTimeline(signaller.Export());
    if (rank.index() == 0) waiter.Wait(party.stream, 1);
    InTurn(rank, [&] { Sum(party, memory); });
    signaller.Close();
    EXPECT_REFUSED(PEER_LOST,
                   rank.index() == 0 ? "no signaller" : "rank 0's stream had lost a peer",
                   party.stream.Synchronize(kPatience));
    ExpectASum(party, memory);
  });
}

TEST_F(CollectiveLoss, ARankThatCallsLongAfterTheFailureIsToldBeforeItsStreamGoesOn) {
  RunParties(2, [](Rank& rank, Party& party) {
    const Memory memory(kPage);
    ExpectASum(party, memory);
    std::atomic<bool> told = false;
    const auto tell = [](void* flag) { *static_cast<std::atomic<bool>*>(flag) = true; };
    detail::Check(peermap_group_on_loss(party.group.get(), tell, &told));
    InTurn(rank, [&] {
      Timeline signaller = party.client.CreateTimeline();
      const Timeline waiter = party.client.OpenTimeline(signaller.Export());
      if (rank.index() == 0) waiter.Wait(party.stream, 1);
      if (rank.index() == 1) std::this_thread::sleep_for(4 * kMoment);
      Sum(party, memory);
      signaller.Close();
      EXPECT_REFUSED(PEER_LOST, "no signaller|lost a peer", party.stream.Synchronize(kPatience));
    });
    EXPECT_TRUE(told || rank.index() == 0);
    party.group.Close();
  });
}

TEST_F(CollectiveLoss, ARankThatLeavesOrAbortsEndsTheWaitForIt) {
  for (const bool aborts : {false, true}) {
    RunParties(2, [&](Rank& rank, Party& party) {
      const Memory memory(kPage);
      ExpectASum(party, memory);
      if (rank.index() == 0) Sum(party, memory);
      rank.Barrier();
      if (rank.index() == 1 && !aborts) party.group.Close();
      if (rank.index() == 0) {
        if (aborts) party.group.Abort();
        EXPECT_REFUSED(PEER_LOST, aborts ? "rank 0 has aborted" : "rank 1 has left",
                       party.stream.Synchronize(kPatience));
      }
      rank.Barrier();
      if (party.group) EXPECT_REFUSED(PEER_LOST, "aborted|left", Sum(party, memory));
    });
  }
}

TEST_F(CollectiveLoss, ARankMayExitAsSoonAsItsOwnPartHasEnded) {
  RunParties(3, [](Rank& rank, Party& party) {
    const Memory memory(kPage);
    ExpectASum(party, memory);
    InTurn(rank, [&] { Sum(party, memory); });
    party.group.Barrier(party.stream);
    if (rank.index() == 0) {
      rank.peer(1).AwaitExit();
      rank.peer(2).AwaitExit();
      std::this_thread::sleep_for(3 * kMoment);
    }
    party.stream.Synchronize(kPatience);
    if (rank.index() == 2) DieNow();
    EXPECT_EQ(Get<uint32_t>(memory.data(), 1)[0], 63);
  });
}

using GpuCollectiveLoss = GpuTest;

TEST_F(GpuCollectiveLoss, TheFirstReductionOfATypeDoesNotWaitForOtherStreams) {
  RunParties(2, [](Rank& rank, Party& party) {
    const Memory memory(kPage);
    auto* reals = static_cast<double*>(memory.data());
    const Stream other = MakeStream();
    const Timeline timeline = party.client.CreateTimeline();
    Put(reals, std::vector<double>{1.5});
    party.group.Broadcast(reals, 1, 0, party.stream).Synchronize(kPatience);
    timeline.Wait(other, 1);
    party.group.AllReduce(reals, reals, 1, PEERMAP_SUM, party.stream);
    timeline.Signal(party.stream, 1);
    other.Synchronize(kPatience);
    EXPECT_EQ(Get<double>(reals, 1)[0], 3);
    rank.Barrier();
  });
}

// Rank 1 is the worker, and its copy lies behind a wait for a signal that follows the broadcast.
TEST_F(GpuCollectiveLoss, ACopyThatWasFailedInAQueueNeverRunsLater) {
  RunParties(
      2,
      [](Rank& rank, Party& party) {
        const Memory memory(kPage);
        const Group other = party.group.JoinSubgroup({0, 1});
        const Stream second = MakeStream();
        ExpectASum(party, memory);
        uint32_t* word = WordsOf(memory) + 64;
        Put(word, std::vector<uint32_t>{rank.index() == 1 ? 11U : 0U});
        const Timeline timeline = party.client.CreateTimeline();
        rank.peer(1 - rank.index()).Send(timeline.Export());
        const Timeline theirs =
            party.client.OpenTimeline(rank.peer(1 - rank.index()).Receive<Token>());
        if (rank.index() == 1) {
          theirs.Wait(party.stream, 1);
          EnqueueDelay(second);
        }
        InTurn(rank, [&] { other.Broadcast(word, 1, 1, second); });
        if (rank.index() == 0) {
          timeline.Signal(second, 1);
          EXPECT_REFUSED(PEER_LOST, QueuesVariable(), second.Synchronize(kPatience));
        }
        Gpu().Synchronize();
        rank.Barrier();
        EXPECT_EQ(Get<uint32_t>(word, 1)[0], rank.index() == 1 ? 11 : 0);
      },
      WithQueues(1));
}

// With one hardware queue, each rank's second collective lies behind its first.
TEST_F(GpuCollectiveLoss, TwoGroupsThatDeadlockInAQueueFailWithAnErrorThatNamesTheVariable) {
  RunParties(
      2,
      [](Rank& rank, Party& party) {
        const Memory memory(kPage);
        const Group other = party.group.JoinSubgroup({0, 1});
        const Stream second = MakeStream();
        ExpectASum(party, memory);
        uint32_t* words = WordsOf(memory) + 64;
        if (rank.index() == 0) Sum(party, memory);
        EnqueueDelay(second);
        other.AllReduce(words, words, 1, PEERMAP_SUM, second);
        if (rank.index() == 1) {
          EnqueueDelay(party.stream);
          Sum(party, memory);
        }
        std::string errors;
        for (const Stream* stream : {&std::as_const(party.stream), &second}) {
          const peermap_status status = peermap_stream_synchronize(stream->get(), kPatient);
          if (status != PEERMAP_OK) errors += peermap_last_error();
          EXPECT_NE(status, PEERMAP_TIMEOUT);
        }
        EXPECT_NE(errors.find(QueuesVariable()), std::string::npos) << errors;
        rank.Barrier();
      },
      WithQueues(1));
}

}  // namespace
}  // namespace peermap::testing
