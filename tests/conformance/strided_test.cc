// Blocks of larger arrays, waiting for any request, and what a timeout says.
#include <numeric>
#include <random>

#include "tests/conformance/ordering.h"

namespace peermap::testing {
namespace {

using Strided = DaemonTest;
using Requests = DaemonTest;
using Bytes = std::vector<uint8_t>;

constexpr size_t kArrayBytes = size_t{64} << 10;

// A block of `size` bytes, and the offset of each of them.
struct RandomBlock {
  RandomBlock(std::mt19937& random, size_t size) {
    const auto divisor = [&](size_t whole) { return std::gcd<size_t>(whole, 1 + (random() % 96)); };
    const size_t unit = size_t{1} << (random() % 5);
    layout.row_bytes = divisor(size);
    layout.planes = divisor(size / layout.row_bytes);
    layout.rows = size / layout.row_bytes / layout.planes;
    layout.row_stride = layout.row_bytes + (unit * (random() % 3));
    layout.plane_stride = (layout.rows * layout.row_stride) + (unit * (random() % 3));
    first = unit * (random() % 4);
    for (size_t plane = 0; plane < layout.planes; ++plane) {
      for (size_t i = 0; i < layout.rows * layout.row_bytes; ++i) {
        offsets.push_back(first + (plane * layout.plane_stride) +
                          (i / layout.row_bytes * layout.row_stride) + (i % layout.row_bytes));
      }
    }
  }

  Layout layout{};
  size_t first = 0;
  std::vector<size_t> offsets;
};

// Two random blocks of one size, the source's array, and what the target's array becomes.
struct RandomMove {
  explicit RandomMove(uint32_t seed)
      : random(seed), size(96 * (1 + (random() % 8))), from(random, size), to(random, size) {
    for (const size_t offset : from.offsets) source[offset] = 1 + (random() % 255);
    for (size_t i = 0; i < size; ++i) target[to.offsets[i]] = source[from.offsets[i]];
  }

  std::mt19937 random;
  size_t size;
  RandomBlock from;
  RandomBlock to;
  Bytes source = Bytes(kArrayBytes, 0xee);
  Bytes target = Bytes(kArrayBytes);
};

TEST_F(Strided, ACopyMovesTheBlockAndNothingElse) {
  RunAlone([] {
    const Stream stream = MakeStream();
    const Memory source(kArrayBytes);
    const Memory target(kArrayBytes);
    Bytes pageable(kArrayBytes);
    for (uint32_t seed = 0; seed < 40; ++seed) {
      const RandomMove move(seed);
      void* from = seed % 4 == 1 ? pageable.data() : source.data();
      void* to = seed % 4 == 2 ? pageable.data() : target.data();
      Put(from, move.source);
      Put(to, Bytes(move.target.size()));
      stream.CopyStrided(At(to, move.to.first), move.to.layout, At(from, move.from.first),
                         move.from.layout);
      stream.Synchronize(kPatience);
      ASSERT_EQ(Get<uint8_t>(to, move.target.size()), move.target) << seed;
    }
  });
}

// The ranges lie in two allocations and in pageable memory, and some are empty or large.
TEST_F(Strided, AScatterWritesItsRangesAndNothingElse) {
  RunAlone([] {
    const Stream stream = MakeStream();
    const Memory first(kArrayBytes);
    const Memory second(kArrayBytes);
    Bytes pageable(kArrayBytes);
    const std::array<void*, 3> arrays{first.data(), second.data(), pageable.data()};
    for (uint32_t seed = 0; seed < 12; ++seed) {
      std::mt19937 random(seed);
      std::vector<Bytes> expected(arrays.size(), Bytes(kArrayBytes));
      for (void* array : arrays) Put(array, expected[0]);
      std::vector<Range> ranges;
      Bytes source;
      for (size_t start = seed; start < kArrayBytes; start += random() % 200) {
        const size_t size = std::min(random() % (size_t{2} << seed), kArrayBytes - start);
        const size_t array = random() % 16 == 0 ? 2 : random() % 2;
        ranges.push_back({At(arrays.at(array), start), size});
        for (const size_t end = start + size; start < end; ++start)
          source.push_back(expected[array][start] = 1 + (random() % 255));
      }
      stream.Scatter(ranges.data(), ranges.size(), source.data());
      stream.Synchronize(kPatience);
      for (size_t i = 0; i < arrays.size(); ++i)
        ASSERT_EQ(Get<uint8_t>(arrays.at(i), kArrayBytes), expected[i]) << seed;
    }
  });
}

TEST_F(Strided, AScatterRefusesBadRangesAndASourceThatTheHostCannotRead) {
  RunAlone([] {
    const Stream stream = MakeStream();
    const Memory memory(kArrayBytes);
    const Bytes source(2, 1);
    const auto scatter = [&](Range second, const void* from) {
      const std::array ranges{Range{memory.data(), 1}, second};
      stream.Scatter(ranges.data(), ranges.size(), from);
    };
    const Range good{At(memory.data(), 2), 1};
    Put(memory.data(), Bytes(1));
    EXPECT_REFUSED(INVALID_ARGUMENT, "a range", scatter({nullptr, 1}, source.data()));
    EXPECT_REFUSED(INVALID_ARGUMENT, "that large", scatter({good.data, SIZE_MAX}, source.data()));
    EXPECT_REFUSED(INVALID_ARGUMENT, "the source", scatter(good, nullptr));
    if (Backend() != PEERMAP_BACKEND_HOST) {
      EXPECT_REFUSED(INVALID_ARGUMENT, "host memory", scatter(good, At(memory.data(), kPage)));
    }
    stream.Scatter(nullptr, 0, nullptr);
    stream.Synchronize(kPatience);
    EXPECT_EQ(Get<uint8_t>(memory.data(), 1), Bytes(1));
  });
}

// Bit 0 of the seed says who posts first, and the next two whose memory is pageable.
TEST_F(Strided, AMessageIsTheBlocksBytesOnEveryRoute) {
  const auto rank = [](bool sends) {
    return [sends](Peer& other, End& end) {
      const Memory memory(kArrayBytes);
      Bytes pageable(kArrayBytes);
      for (uint32_t seed = 0; seed < 32; ++seed) {
        const RandomMove move(seed);
        void* array = (seed & (sends ? 2U : 4U)) != 0 ? pageable.data() : memory.data();
        Put(array, sends ? move.source : Bytes(move.target.size()));
        const Request request = PostInTurn(other, sends == (seed % 2 == 0), [&] {
          return sends ? end.channel.StartSendStrided(At(array, move.from.first), move.from.layout,
                                                      0, end.stream)
                       : end.channel.ReceiveStrided(At(array, move.to.first), move.to.layout, 0,
                                                    end.stream);
        });
        EXPECT_EQ(request.Synchronize(kPatience).size, move.size);
        if (sends) continue;
        ASSERT_EQ(Get<uint8_t>(array, move.target.size()), move.target) << seed;
      }
    };
  };
  RunEnds(rank(true), rank(false));
}

// Its rows straddle the pieces of the staging ring.
TEST_F(Strided, ALargeStagedBlockArrivesWhole) {
  constexpr Layout kLayout = Block3D(1000, 70, 1004, 90, 80'000);
  constexpr size_t kSize = size_t{1000} * 70 * 90;
  RunEnds(
      [&](Peer& other, End& end) {
        std::vector<uint32_t> array(size_t{90} * 20'000);
        for (size_t i = 0; i < kSize / 4; ++i)
          array[(i / 250 / 70 * 20'000) + (i / 250 % 70 * 251) + (i % 250)] = 5 + i;
        const Request sent = end.channel.SendStrided(array.data(), kLayout, 0, end.stream);
        other.Sync();
        EXPECT_EQ(sent.Synchronize(kPatience).flags, PEERMAP_STAGED);
      },
      [&](Peer& other, End& end) {
        const Memory memory(4 * kChunk);
        other.Sync();
        end.channel.Receive(memory.data(), kSize, 0, end.stream).Synchronize(kPatience);
        EXPECT_TRUE(Holds(memory.data(), kSize, 5));
      });
}

TEST_F(Strided, BadLayoutsAreNamed) {
  RunAlone([] {
    const Stream stream = MakeStream();
    const Memory memory;
    const auto copy = [&](const Layout& layout, size_t size) {
      stream.CopyStrided(memory.data(), layout, At(memory.data(), kPage), Contiguous(size));
    };
    EXPECT_REFUSED(INVALID_ARGUMENT, "overlap", copy(Block2D(8, 2, 4), 16));
    EXPECT_REFUSED(INVALID_ARGUMENT, "overlap", copy(Block3D(8, 2, 16, 2, 16), 32));
    EXPECT_REFUSED(INVALID_ARGUMENT, "of 8 bytes to one of 16", copy(Block2D(8, 2, 16), 8));
    EXPECT_REFUSED(INVALID_ARGUMENT, "past the end", copy(Block2D(8, 2, kChunk), 16));
    EXPECT_REFUSED(INVALID_ARGUMENT, "that large", copy(Block2D(8, 2, SIZE_MAX / 2), 16));
    EXPECT_REFUSED(INVALID_ARGUMENT, "that large", copy(Block3D(kGiB, kGiB, kGiB, kGiB, 0), 8));
    copy(Block2D(8, 0, 16), 0);
  });
}

TEST_F(Requests, WaitAnyGivesTheOneThatHasEndedAndATimeoutNamesWhatIsUnmatched) {
  RunParties(2, [](Rank& rank, Party& party) {
    const Memory memory(kPage);
    const Channel channel = party.group.GetChannel(1 - rank.index());
    std::vector<Request> requests;
    if (rank.index() == 1) {
      requests.push_back(channel.StartSend(memory.data(), 24, 9, party.stream));
      rank.Barrier();
      rank.Barrier();
      channel.Send(memory.data(), 8, 2, party.stream).Synchronize(kPatience);
      rank.Barrier();
      DieNow();
    }
    for (const int tag : {1, 2})
      requests.push_back(channel.StartReceive(memory.data(), 8, tag, party.stream));
    rank.Barrier();
    EXPECT_EQ(channel.Probe(kAnyTag, kPatience).message_size, 24);
    EXPECT_REFUSED(TIMEOUT, "no such send", channel.Probe(3, {}));
    const char* said =
        "no send matches the receive of 8 bytes with tag 1 from rank 1 yet. Unmatched there: a "
        "send "
        "of 24 bytes with tag 9. Unmatched here: a receive .* tag 1, a receive .* tag 2";
    EXPECT_REFUSED(TIMEOUT, said, WaitAny(requests, kMoment));
    requests[0].Wait(party.stream);
    EXPECT_REFUSED(TIMEOUT, said, party.stream.Synchronize(kMoment));
    rank.Barrier();
    EXPECT_EQ(WaitAny(requests, kPatience), 1);
    requests.pop_back();
    rank.Barrier();
    EXPECT_EQ(WaitAny(requests, kPatience), 0);
    EXPECT_REFUSED(PEER_LOST, "died", requests[0].Synchronize({}));
    EXPECT_REFUSED(INVALID_ARGUMENT, "no request", WaitAny({}));
  });
}

}  // namespace
}  // namespace peermap::testing
