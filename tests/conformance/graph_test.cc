// Transfers, collectives, signals and waits that are captured in CUDA graphs.
#include <atomic>
#include <bit>
#include <thread>

#include "tests/conformance/collective_model.h"
#include "tests/gpu/cuda_api.h"

namespace peermap::testing {
namespace {

class Graphs : public GpuTest {
 protected:
  void SetUp() override {
    GpuTest::SetUp();
    if (!IsSkipped() && Backend() != PEERMAP_BACKEND_CUDA) GTEST_SKIP() << "only CUDA has this";
  }
};

constexpr int kLaunches = 5;

// The graph is destroyed on a thread of the driver's, and so may still count for a moment.
void ExpectToRecover(const Stream& stream) {
  EXPECT_EVENTUALLY(peermap_stream_synchronize(stream.get(), kPatient) == PEERMAP_OK);
}

TEST_F(Graphs, EveryCollectiveReplays) {
  RunParties(3, [](Rank& /*rank*/, Party& party) {
    ExpectLikeTheModel(party.group, party.stream, Arenas(3).all, (13 * 8) - 18, 30, true);
  });
}

TEST_F(Graphs, CollectivesReplayOnEachOthersGpus) {
  const auto member = [](Rank& rank) {
    RequireTwoGpus();
    Gpu().SetDevice(rank.index() % 2);
    const Party party(rank, peermap::Cuda(rank.index() % 2));
    const Stream stream = Stream::Create(peermap::Cuda(rank.index() % 2));
    ExpectLikeTheModel(party.group, stream, Arenas(3).all, (13 * 8) - 12, 24, true);
  };
  RunRanks(std::vector<RankSpec>(3, {member}));
}

TEST_F(Graphs, ABarrierHoldsEveryLaunchForTheSlowest) {
  RunParties(3, [](Rank& rank, Party& party) {
    const Graph graph(party.stream.native(), [&] { party.group.Barrier(party.stream); });
    const Stream other = MakeStream();
    for (int slow = 0; slow < rank.size(); ++slow) {
      if (rank.index() != slow) {
        graph.Launch(other.native());
        EXPECT_REFUSED(TIMEOUT, "", other.Synchronize(kMoment));
      }
      rank.Barrier();
      if (rank.index() == slow) graph.Launch(other.native());
      other.Synchronize(kPatience);
    }
  });
}

// Each launch adds to a block, sends it to the other rank, and gets it back with one more added.
// The reply's receive is started first, so it must not hold the stream.
TEST_F(Graphs, ARequestAndItsReplyReplayOnEveryRoute) {
  const auto rank = [](bool asks) {
    return [asks](Peer& other, End& end) {
      const Memory memory(4 * kPage);
      void* unexportable = Gpu().PoolAlloc(nullptr, 4 * kPage);
      for (uint32_t route = 0; route < 4; ++route) {
        void* out = route / 2 == 0 ? memory.data() : unexportable;
        char* in = At(out, 2 * kPage);
        Fill(out, kPage, 0);
        const bool is_second = asks == (route % 2 == 0);
        if (is_second) other.Sync();
        const Graph graph(end.stream.native(), [&] {
          const Request reply =
              asks ? end.channel.StartReceive(in, kPage, 1, end.stream) : Request();
          if (!asks) end.channel.Receive(out, kPage, 0, end.stream);
          EnqueueAdd(end.stream, out, kPage, 1);
          end.channel.SendStrided(out, Block2D(kPage / 2, 2, kPage / 2), asks ? 0 : 1, end.stream);
          if (!asks) return;
          reply.Wait(end.stream);
          end.stream.CopyStrided(out, Contiguous(kPage), in, Contiguous(kPage));
        });
        if (!is_second) other.Sync();
        for (int launch = 0; launch < kLaunches; ++launch) graph.Launch(end.stream.native());
        end.stream.Synchronize(kPatience);
        EXPECT_TRUE(Holds(out, kPage, 2 * kLaunches)) << route;
      }
    };
  };
  RunEnds(rank(true), rank(false));
}

TEST_F(Graphs, ALargeMessageOfAnOddSizeArrivesToItsLastByte) {
  constexpr size_t kOdd = 100'003;
  const auto rank = [](bool sends) {
    return [sends](Peer& /*other*/, End& end) {
      const Memory memory;
      std::vector<uint8_t> bytes(kOdd + 1);
      for (size_t i = 0; i < kOdd; ++i) bytes[i] = 1 + (i % 251);
      Put(memory.data(), sends ? bytes : std::vector<uint8_t>(kOdd + 1));
      if (sends) Put(At(memory.data(), kOdd), std::vector<uint8_t>{9});
      const Graph graph(end.stream.native(), [&] {
        sends ? end.channel.Send(memory.data(), kOdd, 0, end.stream)
              : end.channel.Receive(memory.data(), kOdd + 1, 0, end.stream);
      });
      graph.Launch(end.stream.native());
      end.stream.Synchronize(kPatience);
      EXPECT_TRUE(sends || Get<uint8_t>(memory.data(), kOdd + 1) == bytes);
    };
  };
  RunEnds(rank(true), rank(false));
}

TEST_F(Graphs, AStartedSendThatIsNeverWaitedForIsNotLost) {
  RunEnds(
      [](Peer& other, End& end) {
        const Memory memory(kPage);
        Fill(memory.data(), kPage, 3);
        const Graph graph(end.stream.native(), [&] {
          const Request sent = end.channel.StartSend(memory.data(), kPage, 0, end.stream);
          EXPECT_REFUSED(UNSUPPORTED, "captured in a graph", sent.Synchronize({}));
        });
        for (int launch = 0; launch < kLaunches; ++launch) graph.Launch(end.stream.native());
        other.Sync();
        other.Sync();
      },
      [](Peer& other, End& end) {
        const Memory memory(kPage);
        const auto receive = [&] { end.channel.Receive(memory.data(), kPage, 0, end.stream); };
        other.Sync();
        EXPECT_REFUSED(INVALID_ARGUMENT, "capture both, or neither", receive());
        const Graph graph(end.stream.native(), receive);
        for (int launch = 0; launch < kLaunches; ++launch) graph.Launch(end.stream.native());
        end.stream.Synchronize(kPatience);
        EXPECT_TRUE(Holds(memory.data(), kPage, 3));
        other.Sync();
      });
}

TEST_F(Graphs, AnotherStreamOfTheCaptureCanWaitForARequest) {
  RunParties(2, [](Rank& rank, Party& party) {
    const Memory memory(kPage);
    const Memory copy(kPage);
    const Stream other = MakeStream();
    uint32_t* words = WordsOf(memory);
    CUevent event = nullptr;
    CheckCuda(Cuda().cuEventCreate(&event, CU_EVENT_DISABLE_TIMING));
    const auto follow = [&](const Stream& follower, const Stream& leader) {
      CheckCuda(Cuda().cuEventRecord(event, static_cast<CUstream>(leader.native())));
      CheckCuda(Cuda().cuStreamWaitEvent(static_cast<CUstream>(follower.native()), event, 0));
    };
    const Graph graph(party.stream.native(), [&] {
      follow(other, party.stream);
      EnqueueDelay(party.stream);
      party.group.AllReduce(words, words, kPage / 4, PEERMAP_MAX, party.stream).Wait(other);
      other.CopyStrided(copy.data(), Contiguous(kPage), words, Contiguous(kPage));
      follow(party.stream, other);
    });
    Fill(words, kPage, rank.index() + 1);
    graph.Launch(party.stream.native());
    party.stream.Synchronize(kPatience);
    EXPECT_TRUE(Holds(copy.data(), kPage, 2));
    rank.Barrier();
  });
}

TEST_F(Graphs, SignalsAndWaitsRiseByTheReplayStep) {
  RunAlone([] {
    const Client client = Attach();
    const Stream stream = MakeStream();
    const Timeline in = client.CreateTimeline();
    const Timeline out = client.CreateTimeline();
    in.SetReplayStep(10);
    out.SetReplayStep(2);
    Graph graph(stream.native(), [&] {
      out.Signal(stream, 1);
      in.Wait(stream, 5);
      out.Signal(stream, 2);
      EXPECT_REFUSED(INVALID_ARGUMENT, "replay step of 2", out.Signal(stream, 3));
    });
    EXPECT_EQ(out.GetValue(), 0);
    for (int launch = 0; launch < 3; ++launch) graph.Launch(stream.native());
    for (uint64_t launch = 0; launch < 3; ++launch) {
      in.Signal((10 * launch) + 4);
      out.Wait((2 * launch) + 1, kPatience);
      EXPECT_REFUSED(TIMEOUT, "", out.Wait((2 * launch) + 2, kMoment));
      in.Signal((10 * launch) + 5);
    }
    stream.Synchronize(kPatience);
    EXPECT_EQ(out.GetValue(), 6);
  });
}

TEST_F(Graphs, AWaitForAnEndedTimelineIsReleasedAndTheSignalsBehindItFail) {
  RunAlone([] {
    const Client client = Attach();
    const Stream stream = MakeStream();
    Timeline signaller = client.CreateTimeline();
    const Timeline in = client.OpenTimeline(signaller.Export());
    const Timeline captured = client.CreateTimeline();
    const Timeline behind = client.CreateTimeline();
    in.SetReplayStep(1);
    captured.SetReplayStep(1);
    Graph graph(stream.native(), [&] {
      in.Wait(stream, 1);
      captured.Signal(stream, 1);
    });
    const Stream launcher = MakeStream();
    const volatile uint64_t* word = launcher.GetLostWord();
    signaller.Signal(1);
    for (int launch = 0; launch < 3; ++launch) graph.Launch(launcher.native());
    behind.Signal(launcher, 1);
    captured.Wait(1, kPatience);
    signaller.Close();
    EXPECT_REFUSED(PEER_LOST, "had lost a peer", captured.Wait(2, kPatience));
    EXPECT_REFUSED(PEER_LOST, "had lost a peer", behind.Wait(1, kPatience));
    EXPECT_EQ(*word, 1);
    // For as long as the graph could be launched.
    for (int again = 0; again < 2; ++again)
      EXPECT_REFUSED(PEER_LOST, "no signaller", launcher.Synchronize(kPatience));
    graph.Destroy();
    ExpectToRecover(launcher);
    EXPECT_EQ(*word, 0);
    client.CreateTimeline().Signal(MakeStream(), 1);
  });
}

// Whichever rank dies, the others launch many more than there are ticks to release them one by one.
TEST_F(Graphs, ADeathReleasesEveryLaunchAndNoWorkerTouchesABufferAgain) {
  for (const int victim : {0, 2}) {
    RunParties(3, [&](Rank& rank, Party& party) {
      const Memory memory(kPage);
      uint32_t* words = WordsOf(memory);
      Fill(words, kPage, rank.index());
      // The last rank to capture is the worker.
      if (rank.index() == 2) rank.Barrier();
      Graph graph(party.stream.native(), [&] {
        for (int i = 0; i < 20; ++i)
          party.group.AllReduce(words, words, kPage / 4, PEERMAP_MAX, party.stream);
      });
      if (rank.index() != 2) rank.Barrier();
      graph.Launch(party.stream.native());
      party.stream.Synchronize(kPatience);
      EXPECT_TRUE(Holds(words, kPage, 2));
      Fill(words, kPage, 100 * rank.index());
      rank.Barrier();
      if (rank.index() == victim) DieNow();
      for (int launch = 0; launch < 40; ++launch) graph.Launch(party.stream.native());
      EXPECT_REFUSED(PEER_LOST, "has died|has failed", party.stream.Synchronize(kPatience));
      rank.peer(rank.index() == 1 ? 2 - victim : 1).Sync();
      EXPECT_TRUE(Holds(words, kPage, 100 * rank.index()));
      graph.Destroy();
      ExpectToRecover(party.stream);
    });
  }
}

TEST_F(Graphs, ARankThatAbortsIsHeldForAsLongAsAPausedWorkerCouldTouchItsBuffer) {
  RunParties(2, [](Rank& rank, Party& party) {
    const Memory memory(kPage);
    if (rank.index() == 1) rank.Barrier();
    const Graph graph(party.stream.native(), [&] {
      party.group.AllReduce(WordsOf(memory), WordsOf(memory), 1, PEERMAP_SUM, party.stream);
    });
    if (rank.index() == 0) rank.Barrier();
    rank.Barrier();
    if (rank.index() == 0) {
      rank.peer(1).Pause();
      graph.Launch(party.stream.native());
      party.group.Abort();
      EXPECT_REFUSED(TIMEOUT, "", party.stream.Synchronize(std::chrono::milliseconds(600)));
      rank.peer(1).Resume();
      EXPECT_REFUSED(PEER_LOST, "aborted", party.stream.Synchronize(kPatience));
    }
    rank.Barrier();
  });
}

TEST_F(Graphs, AContextThatFailsReleasesItsPeersAndTheirGroupsAreTold) {
  RunParties(2, [](Rank& rank, Party& party) {
    const Memory memory(kPage);
    const Channel channel = party.group.GetChannel(1 - rank.index());
    const Graph graph(party.stream.native(), [&] {
      rank.index() == 0 ? channel.Receive(memory.data(), kPage, 0, party.stream)
                        : channel.Send(memory.data(), kPage, 0, party.stream);
    });
    rank.Barrier();
    if (rank.index() == 1) {
      EnqueueAdd(party.stream, std::bit_cast<void*>(kPage), kPage, 1);
      EXPECT_REFUSED(DRIVER_ERROR, "", party.stream.Synchronize(kPatience));
      rank.Barrier();
      DieNow();
    }
    std::atomic<bool> told = false;
    const auto tell = [](void* flag) { *static_cast<std::atomic<bool>*>(flag) = true; };
    detail::Check(peermap_group_on_loss(party.group.get(), tell, &told));
    graph.Launch(party.stream.native());
    EXPECT_REFUSED(PEER_LOST, "has failed", party.stream.Synchronize(kPatience));
    EXPECT_EVENTUALLY(told.load());
    party.group.Close();
    rank.Barrier();
  });
}

TEST_F(Graphs, AnUnmatchedOfferOfADestroyedGraphIsNotMistakenForALaterMessage) {
  constexpr int kMoreThanTheSlots = 520;
  const auto rank = [](bool sends) {
    return [sends](Peer& other, End& end) {
      const Memory memory(kPage);
      if (sends) {
        Graph(end.stream.native(), [&] {
          end.channel.Send(memory.data(), 8, 1, end.stream);
        }).Destroy();
        std::this_thread::sleep_for(4 * kMoment);
      }
      for (int i = 0; i < kMoreThanTheSlots; ++i) {
        PostInTurn(other, !sends, [&] {
          return sends ? end.channel.Send(memory.data(), 8, 0, end.stream)
                       : end.channel.Receive(memory.data(), 8, 0, end.stream);
        }).Synchronize(kPatience);
      }
      if (!sends) EXPECT_REFUSED(TIMEOUT, "", end.channel.Probe(0, {}));
      other.Sync();
    };
  };
  RunEnds(rank(true), rank(false));
}

TEST_F(Graphs, APeerThatHasGoneMattersOnlyToALaunchThatWaitsForIt) {
  for (const bool exits : {false, true}) {
    const auto run = [](End& end, const Memory& memory, bool sends) {
      Graph graph(end.stream.native(), [&] {
        sends ? end.channel.Send(memory.data(), kPage, 0, end.stream)
              : end.channel.Receive(memory.data(), kPage, 0, end.stream);
      });
      graph.Launch(end.stream.native());
      end.stream.Synchronize(kPatience);
      return graph;
    };
    RunEnds(
        [&](Peer& other, End& end) {
          const Memory memory(kPage);
          const Graph graph = run(end, memory, false);
          other.Sync();
          std::this_thread::sleep_for(4 * kMoment);
          end.stream.Synchronize(kPatience);
          graph.Launch(end.stream.native());
          EXPECT_REFUSED(PEER_LOST, exits ? "died" : "destroyed its graph",
                         end.stream.Synchronize(kPatience));
        },
        [&](Peer& other, End& end) {
          const Memory memory(kPage);
          Graph graph = run(end, memory, true);
          other.Sync();
          if (exits) DieNow();
          graph.Destroy();
          other.AwaitExit();
        });
  }
}

TEST_F(Graphs, AGraphBehindAReleasedWaitDoesNotPassOnItsData) {
  RunParties(2, [](Rank& rank, Party& party) {
    const Memory memory(kPage);
    const Graph graph(party.stream.native(),
                      [&] { party.group.Broadcast(WordsOf(memory), 1, 0, party.stream); });
    Timeline signaller = party.client.CreateTimeline();
    const Timeline waiter = party.client.OpenTimeline(signaller.Export());
    if (rank.index() == 0) waiter.Wait(party.stream, 1);
    graph.Launch(party.stream.native());
    signaller.Close();
    EXPECT_REFUSED(PEER_LOST, "no signaller|has failed", party.stream.Synchronize(kPatience));
    rank.Barrier();
  });
}

TEST_F(Graphs, DestroyedOnesGiveBackTheirSlotsAndMappings) {
  RunParties(2, [](Rank& rank, Party& party) {
    const Channel channel = party.group.GetChannel(1 - rank.index());
    {
      const Memory memory(kPage);
      for (int round = 0; round < 4; ++round) {
        const Graph graph(party.stream.native(), [&] {
          party.group.Broadcast(WordsOf(memory), 1, 0, party.stream);
          for (int i = 0; i < 300; ++i) {
            rank.index() == 0 ? channel.Send(memory.data(), 8, 0, party.stream)
                              : channel.Receive(memory.data(), 8, 0, party.stream);
          }
        });
      }
      rank.Barrier();
      party.client.Retire(memory.data(), kPatience);
    }
    rank.Barrier();
  });
}

TEST_F(Graphs, RanksThatCaptureDifferentlyAreToldSo) {
  RunParties(2, [](Rank& rank, Party& party) {
    if (rank.index() == 1) {
      rank.Barrier();
      EXPECT_REFUSED(INVALID_ARGUMENT, "rank 0 called a barrier in a graph",
                     party.group.Barrier(party.stream));
    } else {
      const Graph graph(party.stream.native(), [&] { party.group.Barrier(party.stream); });
      rank.Barrier();
      graph.Launch(party.stream.native());
      EXPECT_REFUSED(PEER_LOST, "disagreed", party.stream.Synchronize(kPatience));
    }
    rank.Barrier();
  });
}

}  // namespace
}  // namespace peermap::testing
