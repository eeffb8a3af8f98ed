// Groups: finding each other by name, and the barrier.
#include "tests/conformance/ordering.h"

namespace peermap::testing {
namespace {

using Groups = DaemonTest;

GroupOptions As(int32_t rank, int32_t size, Timeout timeout = kPatience) {
  return {.rank = rank, .size = size, .job = "test", .device = FirstDevice(), .timeout = timeout};
}

// Every rank sends `base` plus its number to every rank, itself included.
void ExpectAllToAll(const Group& group, uint32_t base) {
  const Stream stream = MakeStream();
  const Memory out(kPage);
  const Memory in;
  Fill(out.data(), kPage, base + group.rank());
  std::vector<Request> requests;
  for (int peer = 0; peer < group.size(); ++peer) {
    const Channel channel = group.GetChannel(peer);
    requests.push_back(channel.StartSend(out.data(), kPage, 0, stream));
    requests.push_back(channel.StartReceive(At(in.data(), peer * kPage), kPage, 0, stream));
  }
  WaitAll(stream, requests);
  group.Barrier(stream);
  stream.Synchronize(kPatience);
  for (int peer = 0; peer < group.size(); ++peer) {
    EXPECT_TRUE(Holds(At(in.data(), peer * kPage), kPage, base + peer)) << peer;
  }
}

TEST_F(Groups, EveryRankReachesEveryRankAndTheNameCanBeUsedAgain) {
  const auto member = [&](Rank& rank) {
    const Client client = Attach();
    for (uint32_t round = 0; round < 3; ++round) {
      const Group group = client.JoinGroup("wörld/../\n", As(rank.index(), rank.size()));
      EXPECT_EQ(group.rank(), rank.index());
      ExpectAllToAll(group, 100 * round);
    }
    EXPECT_EVENTUALLY(Listed() == 0);
  };
  RunRanks(std::vector<RankSpec>(3, {member}));
}

TEST_F(Groups, AJoinThatFindsNoDaemonCanBeRepeated) {
  const auto member = [&](Rank& rank) {
    const Client client = Attach();
    const auto join = [&](Timeout timeout) {
      return client.JoinGroup(
          "g", {.rank = rank.index(), .size = 3, .device = FirstDevice(), .timeout = timeout});
    };
    // The first two ranks meet each other.
    for (int again = 0; again < 2; ++again) {
      if (rank.index() != 2) EXPECT_REFUSED(TIMEOUT, "", join(2 * kMoment));
      rank.Barrier();
    }
    if (rank.index() == 1) {
      daemon_.Kill();
      EXPECT_REFUSED(UNAVAILABLE, "daemon", join(kMoment));
      daemon_.Restart();
    }
    rank.Barrier();
    EXPECT_EQ(join(kPatience).size(), 3);
  };
  RunRanks(std::vector<RankSpec>(3, {member}));
}

TEST_F(Groups, AStreamOfAnotherDeviceCanWaitAtTheBarrier) {
  RunParties(2, [](Rank& rank, Party& party) {
    const Stream on_host = Stream::Create(kHost);
    const Stream& stream = rank.index() == 0 ? on_host : party.stream;
    if (rank.index() == 1) rank.Barrier();
    party.group.Barrier(stream);
    if (rank.index() == 0) {
      EXPECT_REFUSED(TIMEOUT, "", stream.Synchronize(kMoment));
      rank.Barrier();
    }
    stream.Synchronize(kPatience);
  });
}

TEST_F(Groups, TheBarrierHoldsEveryStreamForTheSlowest) {
  const auto member = [](Rank& rank) {
    const Client client = Attach();
    const Stream stream = MakeStream();
    const Group group = client.JoinGroup("", As(rank.index(), rank.size()));
    for (int slow = 0; slow < rank.size(); ++slow) {
      std::optional<Gate> gate;
      if (rank.index() == slow) gate.emplace(stream);
      group.Barrier(stream);
      rank.Barrier();
      EXPECT_REFUSED(TIMEOUT, "", stream.Synchronize(kMoment));
      rank.Barrier();
      gate.reset();
      stream.Synchronize(kPatience);
    }
    if (rank.index() != 0) group.Barrier(stream);
    rank.Barrier();
    if (rank.index() == 0) DieNow();
    EXPECT_REFUSED(PEER_LOST, "died", stream.Synchronize(kPatience));
    if (rank.index() == 1) rank.peer(2).AwaitExit();
  };
  RunRanks(std::vector<RankSpec>(3, {member}));
}

// Two jobs of two ranks each, as that launcher describes them, join one name at once.
void ExpectJobsApart(const char* rank_name, const char* size_name, const Environment& shared,
                     const char* job_name) {
  std::vector<RankSpec> ranks;
  for (int index = 0; index < 4; ++index) {
    Environment environment = shared;
    environment[rank_name] = std::to_string(index % 2);
    environment[size_name] = "2";
    environment[job_name] = std::to_string(29500 + (index / 2));
    const auto member = [](Rank& rank) {
      const Client client = Attach();
      rank.Barrier();
      const Group group = client.JoinGroup("world", {.device = FirstDevice()});
      EXPECT_EQ(group.rank(), rank.index() % 2);
      EXPECT_EQ(group.size(), 2);
      ExpectAllToAll(group, rank.index() / 2 * 100);
    };
    ranks.push_back({member, {.environment = environment}});
  }
  RunRanks(ranks);
}

TEST_F(Groups, TwoTorchrunJobsOfOneUserDoNotCollide) {
  ExpectJobsApart("LOCAL_RANK", "LOCAL_WORLD_SIZE", {{"TORCHELASTIC_RUN_ID", "none"}},
                  "MASTER_PORT");
}

TEST_F(Groups, TwoMpirunJobsOfOneUserDoNotCollide) {
  ExpectJobsApart("OMPI_COMM_WORLD_LOCAL_RANK", "OMPI_COMM_WORLD_LOCAL_SIZE", {}, "PMIX_NAMESPACE");
}

TEST_F(Groups, TwoSlurmStepsOfOneJobDoNotCollide) {
  const Environment third_node{
      {"SLURM_JOB_ID", "7"}, {"SLURM_NODEID", "2"}, {"SLURM_STEP_TASKS_PER_NODE", "4(x2),2,1(x3)"}};
  ExpectJobsApart("SLURM_LOCALID", "SLURM_NTASKS", third_node, "SLURM_STEP_ID");
}

TEST_F(Groups, AJoinCanBePolledThroughADaemonsRestart) {
  RunPair(
      [&](Peer& late) {
        const Client client = Attach();
        EXPECT_REFUSED(TIMEOUT, "rank 1: it has not come",
                       client.JoinGroup("world", As(0, 2, 5 * kMoment)));
        daemon_.Restart();
        late.Sync();
        Group group;
        EXPECT_TRUE(Eventually([&] {
          try {
            group = client.JoinGroup("world", As(0, 2, {}));
          } catch (const Error& error) {
            if (error.code() != PEERMAP_TIMEOUT && error.code() != PEERMAP_UNAVAILABLE) throw;
          }
          return static_cast<bool>(group);
        }));
        ExpectAllToAll(group, 0);
      },
      [](Peer& early) {
        early.Sync();
        const Client client = Attach();
        ExpectAllToAll(client.JoinGroup("world", As(1, 2)), 0);
      });
}

TEST_F(Groups, ATakenRankIsNamedAnotherUserFindsNobodyAndADeathEndsTheWait) {
  const auto first = [](Rank& rank) {
    const Client client = Attach();
    EXPECT_REFUSED(PEER_LOST, "rank [12]", client.JoinGroup("world", As(0, 3)));
    rank.peer(1).AwaitExit();
  };
  const auto second = [&](Rank& rank) {
    const Client client = Attach();
    // A timeline, three channels, a card and the board.
    EXPECT_EVENTUALLY(Listed() == 6);
    EXPECT_REFUSED(INVALID_ARGUMENT, "PID [0-9]+ .*already there.*PEERMAP_JOB",
                   client.JoinGroup("world", As(0, 3)));
    rank.peer(2).Sync();
    rank.peer(2).AwaitExit();
    // The first has met it by the time that it dies.
    EXPECT_REFUSED(TIMEOUT, "rank 2", client.JoinGroup("world", As(1, 3, 10 * kMoment)));
    DieNow();
  };
  const auto stranger = [](Rank& rank) {
    const Client client = Client::Connect();
    rank.peer(1).Sync();
    EXPECT_REFUSED(
        TIMEOUT, "rank 0: it has not come",
        client.JoinGroup(
            "world",
            {.rank = 1, .size = 3, .job = "test", .device = kHost, .timeout = 5 * kMoment}));
  };
  RunRanks({{first}, {second}, {stranger, {.uid = kOtherUser}}});
}

TEST_F(Groups, BadInputIsNamed) {
  RunPair(
      [](Peer& other) {
        const Client client = Attach();
        EXPECT_REFUSED(TIMEOUT, "", client.JoinGroup("sized", As(0, 2, 5 * kMoment)));
        other.Sync();
        other.AwaitExit();
      },
      [](Peer& other) {
        const Client client = Attach();
        other.Sync();
        EXPECT_REFUSED(INVALID_ARGUMENT, "to have 2 ranks", client.JoinGroup("sized", As(1, 3)));
        EXPECT_REFUSED(INVALID_ARGUMENT, "no rank 2", client.JoinGroup("world", As(2, 2)));
        EXPECT_REFUSED(INVALID_ARGUMENT, "1 to 250", client.JoinGroup("world", As(0, 251)));
        EXPECT_REFUSED(INVALID_ARGUMENT, "200 bytes",
                       client.JoinGroup(std::string(201, 'x'), As(0, 1)));
        EXPECT_REFUSED(INVALID_ARGUMENT, "no mpirun, torchrun or srun", client.JoinGroup("world"));
        SetEnv({{"LOCAL_RANK", "one"}, {"LOCAL_WORLD_SIZE", "2"}});
        EXPECT_REFUSED(INVALID_ARGUMENT, "LOCAL_RANK is \"one\"", client.JoinGroup("world"));
        const Group alone = client.JoinGroup("world", As(0, 1));
        EXPECT_REFUSED(INVALID_ARGUMENT, "no rank 1", alone.GetChannel(1));
        ExpectAllToAll(alone, 7);
      });
}

}  // namespace
}  // namespace peermap::testing
