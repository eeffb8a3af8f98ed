// Collectives: their results, their order in streams, and bad input.
#include <algorithm>
#include <cmath>

#include "tests/conformance/collective_model.h"

namespace peermap::testing {
namespace {

using Collectives = DaemonTest;
using GpuCollectives = GpuTest;

// The seeds of the collectives that only move data start here.
constexpr uint32_t kFirstCopy = 13 * 8;

TEST_F(Collectives, EveryTypeAndReductionGivesTheBitsOfASerialLoop) {
  RunParties(3, [](Rank& /*rank*/, Party& party) {
    ExpectLikeTheModel(party.group, party.stream, Arenas(3).all, 0, RandomCollective::kRound);
  });
}

TEST_F(Collectives, OneToEightRanksAgreeWithASerialLoop) {
  RunParties(8, [](Rank& rank, Party& party) {
    const Arenas arenas(8);
    std::vector<int32_t> members;
    for (const int32_t next : {5, 2, 7, 0, 3, 6, 1, 4}) {
      members.push_back(next);
      if (std::ranges::count(members, rank.index()) == 0) continue;
      const Group group = party.group.JoinSubgroup(members, kPatience);
      EXPECT_EQ(members.at(group.rank()), rank.index());
      const uint32_t round = members.size() * RandomCollective::kRound;
      ExpectLikeTheModel(group, party.stream, arenas.all, round + kFirstCopy - 6, 12);
    }
    rank.Barrier();
  });
}

// The first rank is a whole collective ahead, of another type, when the second begins.
TEST_F(Collectives, TwoThreadsOfOneProcessCanBeRanks) {
  RunAlone([] {
    const Client client = Attach();
    const auto join = [&](int32_t rank) {
      return client.JoinGroup("threads",
                              {.rank = rank, .size = 2, .job = "test", .device = FirstDevice()});
    };
    std::future<Group> second = std::async(std::launch::async, join, 1);
    const std::array groups{join(0), second.get()};
    const std::array streams{MakeStream(), MakeStream()};
    const std::array memory{Memory(), Memory()};
    for (const size_t rank : {0, 1}) Fill(memory.at(rank).data(), kPage, rank);
    for (const size_t rank : {0, 1}) {
      auto* halves = static_cast<int16_t*>(memory.at(rank).data());
      groups.at(rank).AllReduce(halves, halves, 2, PEERMAP_MAX, streams.at(rank));
      uint32_t* words = WordsOf(memory.at(rank));
      groups.at(rank).AllReduce(words, words, kPage / 4, PEERMAP_MAX, streams.at(rank));
    }
    for (const Stream& stream : streams) stream.Synchronize(kPatience);
    EXPECT_TRUE(Holds(memory[0].data(), kPage, 1));
  });
}

TEST_F(GpuCollectives, RanksOnTheHostAndOnAGpuAgree) {
  const auto member = [](Rank& rank) {
    const Party party(rank, rank.index() == 1 ? kHost : FirstDevice());
    const Memory memory(kChunk, rank.index() == 1 ? PEERMAP_MEMORY_HOST : PlainKind());
    ExpectLikeTheModel(party.group, party.stream, {memory.data()}, kFirstCopy - 14, 20);
  };
  RunRanks(std::vector<RankSpec>(3, {member}));
}

TEST_F(GpuCollectives, ADriverThatIsTooOldForTheKernelsGivesTheSameBits) {
  RunParties(2,
             [](Rank& /*rank*/, Party& party) {
               RequireFakeCuda();
               ExpectLikeTheModel(party.group, party.stream, Arenas(2).all, kFirstCopy - 14, 20);
               EXPECT_EQ(DriverCalls("cuModuleLoadData"), 1) << "only the test's own kernels";
             },
             {.environment = {{"FAKE_GPU_VERSION", "11080"}}});
}

// Ranks 0 and 2 share the first GPU.
void ExpectRightAcrossGpus(const RankOptions& options) {
  const auto member = [](Rank& rank) {
    RequireTwoGpus();
    Gpu().SetDevice(rank.index() % 2);
    const Device device{Backend(), rank.index() % 2};
    const Party party(rank, device);
    const Stream stream = Stream::Create(device);
    ExpectLikeTheModel(party.group, stream, Arenas(3).all, kFirstCopy - 14, 30);
  };
  RunRanks(std::vector<RankSpec>(3, {member, options}));
}

TEST_F(GpuCollectives, RanksOnEachOthersGpusAgree) { ExpectRightAcrossGpus({}); }

TEST_F(GpuCollectives, RanksWithoutAccessToEachOthersGpusAgree) {
  ExpectRightAcrossGpus({.environment = {{"FAKE_GPU_NO_PEER", "1"}}});
}

// A rank does its share only if the other calls in time, so this tries until both have.
TEST_F(GpuCollectives, AcrossGpusEachDoesAShare) {
  const auto member = [](Rank& rank) {
    RequireFakeCuda();
    Gpu().SetDevice(rank.index());
    const Device device{Backend(), rank.index()};
    const Party party(rank, device);
    const Stream stream = Stream::Create(device);
    const Memory memory(kPage);
    bool shared = false;
    for (int tries = 0; !shared && tries < 2000; ++tries) {
      const uint64_t before = DriverCalls("cuLaunchKernel").value_or(0);
      party.group.AllReduce(WordsOf(memory), WordsOf(memory), kPage / 4, PEERMAP_SUM, stream);
      shared = DriverCalls("cuLaunchKernel") == before + 1;
      stream.Synchronize(kPatience);
    }
    EXPECT_TRUE(shared);
  };
  RunRanks(std::vector<RankSpec>(2, {member}));
}

TEST_F(Collectives, TheyAreOrderedInTheStreamsAndTheCallsNeverWaitForEachOther) {
  RunParties(3, [](Rank& rank, Party& party) {
    const Memory memory(kPage);
    uint32_t* words = WordsOf(memory);
    party.group.AllReduce(words, words, 0, PEERMAP_MAX, party.stream).Synchronize(kPatience);
    for (int last = 0; last < rank.size(); ++last) {
      Gate gate(party.stream);
      EnqueueFill(party.stream, words, kPage, 10 * rank.index());
      if (rank.index() == last) rank.Barrier();
      const Request request =
          party.group.AllReduce(words, words, kPage / 4, PEERMAP_MAX, party.stream);
      EnqueueAdd(party.stream, words, kPage, 1);
      if (rank.index() != last) {
        const std::string absent = "all-reduce of 1024 uint32 .*not been called by .*rank ";
        EXPECT_REFUSED(TIMEOUT, absent + std::to_string(last), request.Synchronize({}));
        rank.Barrier();
      }
      rank.Barrier();
      if (rank.index() != 1) gate.Open();
      EXPECT_REFUSED(TIMEOUT, "all-reduce", party.stream.Synchronize(kMoment));
      rank.Barrier();
      gate.Open();
      const Stream other = MakeStream();
      request.Wait(other);
      other.Synchronize(kPatience);
      party.stream.Synchronize(kPatience);
      EXPECT_TRUE(Holds(words, kPage, 21));
    }
  });
}

TEST_F(Collectives, ARankMayRunFarAheadAndThenWaitsForTheSlowest) {
  RunParties(2, [](Rank& rank, Party& party) {
    // A GPU's own queue may fill up first.
    const int ahead = OnHost() ? 512 : 150;
    const Memory memory(kPage);
    uint32_t* word = WordsOf(memory);
    Put(word, std::vector<uint32_t>{1});
    const auto post = [&](Timeout timeout) {
      party.group.AllReduce(word, word, 1, PEERMAP_MAX, party.stream, timeout);
    };
    if (rank.index() == 1) rank.Barrier();
    for (int i = 0; i < ahead; ++i) post(kPatience);
    if (rank.index() == 0) {
      if (OnHost())
        EXPECT_REFUSED(TIMEOUT, "512 collectives that rank [01] has not finished", post(kMoment));
      rank.Barrier();
    }
    for (int i = 0; i < 600; ++i) post(kPatience);
    party.stream.Synchronize(kPatience);
    EXPECT_EQ(Get<uint32_t>(word, 1)[0], 1);
  });
}

TEST_F(Collectives, ANanWinsAMinimumAndAMaximum) {
  RunParties(2, [](Rank& rank, Party& party) {
    const Memory memory(kPage);
    auto* values = static_cast<float*>(memory.data());
    for (const peermap_reduction reduction : {PEERMAP_MIN, PEERMAP_MAX}) {
      Put(values, rank.index() == 0 ? std::vector{NAN, 1.0F} : std::vector{1.0F, NAN});
      party.group.AllReduce(values, values, 2, reduction, party.stream).Synchronize(kPatience);
      EXPECT_TRUE(
          std::ranges::all_of(Get<float>(values, 2), [](float v) { return std::isnan(v); }));
    }
  });
}

TEST_F(Collectives, FreedBuffersAndADestroyedGroupLeaveNothingBehind) {
  RunParties(2, [&](Rank& rank, Party& party) {
    {
      const Memory memory;
      std::vector<uint32_t> pageable(kChunk / 4);
      party.group.AllReduce(WordsOf(memory), pageable.data(), kChunk / 4, PEERMAP_SUM,
                            party.stream);
      party.group.Close();
      party.stream.Synchronize(kPatience);
    }
    EXPECT_EVENTUALLY(Listed() == 0);
    rank.Barrier();
  });
}

TEST_F(Collectives, BadInputIsNamedAndPostsNothing) {
  RunParties(2, [](Rank& rank, Party& party) {
    const Memory memory(kPage);
    const Group& group = party.group;
    const Stream& stream = party.stream;
    auto* reals = static_cast<float*>(memory.data());
    auto* flags = static_cast<bool*>(memory.data());
    if (rank.index() == 0) {
      EXPECT_REFUSED(INVALID_ARGUMENT, "float32 has no operation .xor",
                     group.AllReduce(reals, reals, 1, PEERMAP_BIT_XOR, stream));
      EXPECT_REFUSED(INVALID_ARGUMENT, "bool has no operation .average",
                     group.AllReduce(flags, flags, 1, PEERMAP_AVERAGE, stream));
      EXPECT_REFUSED(INVALID_ARGUMENT, "0 is not a peermap_reduction",
                     group.AllReduce(reals, reals, 1, {}, stream));
      EXPECT_REFUSED(INVALID_ARGUMENT, "no rank 2", group.Broadcast(reals, 1, 2, stream));
      EXPECT_REFUSED(INVALID_ARGUMENT, "null", group.AllGather<float>(reals, nullptr, 1, stream));
      EXPECT_REFUSED(INVALID_ARGUMENT, "past the end",
                     group.AllToAll(reals, reals, kChunk, stream));
      EXPECT_REFUSED(INVALID_ARGUMENT, "that large",
                     group.AllToAll(reals, reals, SIZE_MAX, stream));
      EXPECT_REFUSED(INVALID_ARGUMENT, "aligned",
                     peermap_all_reduce(group.get(), flags + 1, reals, 1, PEERMAP_FLOAT32,
                                        PEERMAP_SUM, stream.get(), 0, nullptr));
      EXPECT_REFUSED(INVALID_ARGUMENT, "listed twice", group.JoinSubgroup({0, 0}));
      EXPECT_REFUSED(INVALID_ARGUMENT, "not listed", group.JoinSubgroup({1}));
    }
    Put(reals, std::vector{1.5F});
    group.AllReduce(reals, reals, 1, PEERMAP_SUM, stream).Synchronize(kPatience);
    EXPECT_EQ(Get<float>(reals, 1)[0], 3);
  });
}

}  // namespace
}  // namespace peermap::testing
