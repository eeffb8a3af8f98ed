// Channels at the edge of what may be in flight.
#include <future>
#include <numeric>

#include "tests/conformance/ordering.h"

namespace peermap::testing {
namespace {

using ChannelLoad = DaemonTest;

// As many as CUDA has hardware queues.
constexpr size_t kStreams = 8;

std::vector<Stream> MakeStreams() {
  std::vector<Stream> streams;
  while (streams.size() < kStreams) streams.push_back(MakeStream());
  return streams;
}

// Each message is one word of a pattern, so that a lost, doubled or crossed one shows. Under a
// sanitizer there are fewer.
TEST_F(ChannelLoad, AHundredThousandMessagesOverEightStreamsArriveInOrder) {
  constexpr size_t kEach = PEERMAP_TEST_MESSAGES / kStreams;
  const auto rank = [=](bool creates) {
    return [=](Peer& peer, End& end) {
      const std::vector<Stream> streams = MakeStreams();
      const Memory memory(kStreams * kEach * sizeof(uint32_t));
      const auto slice = [&](size_t index) {
        return static_cast<uint32_t*>(memory.data()) + (index * kEach);
      };
      const auto sends = [&](size_t index) { return (index % 2 == 0) == creates; };
      for (size_t index = 0; index < kStreams; ++index) {
        Fill(slice(index), kEach * sizeof(uint32_t), sends(index) ? index << 20 : 1U << 31);
      }
      std::vector<std::future<void>> threads;
      threads.reserve(kStreams);
      for (size_t index = 0; index < kStreams; ++index) {
        threads.push_back(std::async(std::launch::async, [&, index] {
          const auto tag = static_cast<int32_t>(index);
          for (uint32_t* word = slice(index); word != slice(index + 1); ++word) {
            sends(index) ? end.channel.Send(word, sizeof *word, tag, streams[index])
                         : end.channel.Receive(word, sizeof *word, tag, streams[index]);
            // Together they stay within the end's open transfers.
            if ((word - slice(index)) % 50 == 49) streams[index].Synchronize();
          }
          streams[index].Synchronize();
        }));
      }
      for (auto& thread : threads) thread.get();
      for (size_t index = 0; index < kStreams; ++index) {
        EXPECT_TRUE(Holds(slice(index), kEach * sizeof(uint32_t), index << 20)) << index;
      }
      EXPECT_EQ(end.client.GetStats().direct_transfers, kStreams * kEach);
      peer.Sync();
    };
  };
  RunEnds(rank(true), rank(false), WithQueues(kStreams), WithQueues(kStreams));
}

TEST_F(ChannelLoad, OneStreamMayRunAnyDistanceAheadOfItsPeer) {
  constexpr size_t kMessages = 3000;
  const auto rank = [](bool sends) {
    return [sends](Peer& peer, End& end) {
      const Memory memory(kMessages * sizeof(uint32_t));
      Fill(memory.data(), memory.size(), sends ? 1 : 1U << 31);
      if (!sends) std::this_thread::sleep_for(2 * kMoment);
      for (uint32_t& word : std::span(static_cast<uint32_t*>(memory.data()), kMessages)) {
        sends ? end.channel.Send(&word, sizeof word, 0, end.stream)
              : end.channel.Receive(&word, sizeof word, 0, end.stream);
      }
      end.stream.Synchronize(kPatience);
      EXPECT_TRUE(Holds(memory.data(), memory.size(), 1));
      peer.Sync();
    };
  };
  RunEnds(rank(true), rank(false));
}

TEST_F(ChannelLoad, The513thUnmatchedTransferWaitsAndLosesNothing) {
  constexpr int kOpen = 512;
  RunEnds(
      [](Peer& receiver, End& end) {
        for (int tag = 0; tag < kOpen; ++tag) {
          end.channel.StartSend(nullptr, 0, tag, end.stream, {}).Close();
        }
        EXPECT_REFUSED(TIMEOUT, "512 sends and receives",
                       end.channel.Send(nullptr, 0, kOpen, end.stream, kMoment));
        auto last = std::async(std::launch::async,
                               [&] { end.channel.Send(nullptr, 0, kOpen, end.stream); });
        // One that takes an offer needs no room, and is not held up.
        std::this_thread::sleep_for(kMoment);
        receiver.Sync();
        end.channel.Receive(nullptr, 0, 0, end.stream);
        last.get();
        end.stream.Synchronize(kPatience);
      },
      [](Peer& sender, End& end) {
        const Request first = end.channel.Send(nullptr, 0, 0, end.stream);
        sender.Sync();
        first.Synchronize(kPatience);
        for (int tag = 0; tag <= kOpen; ++tag) {
          ASSERT_EQ(end.channel.Receive(nullptr, 0, kAnyTag, end.stream).Synchronize(kPatience).tag,
                    tag);
        }
      });
}

// The sender's one stream gets to them in the opposite order to that in which they were enqueued
// here, so any two that share a queue deadlock.
void ExpectServedInReverse(size_t count,
                           const std::function<Request(End&, size_t, void*)>& receive) {
  RunEnds(
      [&](Peer& receiver, End& end) {
        const Memory memory;
        Fill(memory.data(), kChunk, 0);
        const Timeline start = end.client.CreateTimeline();
        start.Wait(end.stream, 1);
        for (size_t i = count; i-- > 0;) {
          end.channel.Send(At(memory.data(), i * kPage), kPage, static_cast<int32_t>(i),
                           end.stream);
        }
        receiver.Sync();
        receiver.Sync();
        start.Signal(1);
        end.stream.Synchronize(kPatience);
      },
      [&](Peer& sender, End& end) {
        const Memory memory;
        sender.Sync();
        std::vector<Request> requests;
        requests.reserve(count);
        for (size_t i = 0; i < count; ++i)
          requests.push_back(receive(end, i, At(memory.data(), i * kPage)));
        sender.Sync();
        for (const Request& request : requests) request.Synchronize(kPatience);
        EXPECT_TRUE(Holds(memory.data(), count * kPage, 0));
        sender.AwaitExit();
      },
      {}, WithQueues(kStreams));
}

TEST_F(ChannelLoad, EightHeldStreamsAreServedInAnyOrder) {
  ExpectServedInReverse(kStreams, [](End& end, size_t i, void* data) {
    static const auto& streams = *new std::vector(MakeStreams());
    if (i == 0) {
      for (const Stream& stream : streams) stream.Synchronize(kPatience);
      end.stream.Synchronize(kPatience);
    }
    return end.channel.Receive(data, kPage, static_cast<int32_t>(i), streams[i]);
  });
}

TEST_F(ChannelLoad, SevenStartedTransfersAreServedInAnyOrder) {
  ExpectServedInReverse(kStreams - 1, [](End& end, size_t i, void* data) {
    return end.channel.StartReceive(data, kPage, static_cast<int32_t>(i), end.stream);
  });
}

TEST_F(ChannelLoad, AnyNumberMayBeStartedIfNoneWaitsForAnother) {
  constexpr size_t kEach = 60;
  const auto rank = [](Peer& peer, End& end) {
    const Memory out;
    const Memory in;
    for (uint32_t round = 0; round < 5; ++round) {
      EnqueueFill(end.stream, out.data(), kEach * kPage, round);
      std::vector<Request> requests;
      for (size_t i = 0; i < kEach; ++i) {
        requests.push_back(
            end.channel.StartReceive(At(in.data(), i * kPage), kPage, 0, end.stream));
        requests.push_back(end.channel.StartSend(At(out.data(), i * kPage), kPage, 0, end.stream));
      }
      WaitAll(end.stream, requests);
    }
    end.stream.Synchronize(kPatience);
    EXPECT_TRUE(Holds(in.data(), kEach * kPage, 4));
    peer.Sync();
  };
  RunEnds(rank, rank);
}

// Those that share one of the library's streams are copied by its kernel, in its widest blocks.
TEST_F(ChannelLoad, LargeOnesArriveWholeBehindSevenOthers) {
  constexpr size_t kOthers = 7;
  constexpr size_t kLarge = (size_t{9} << 20) + 4;
  RunEnds(
      [](Peer& receiver, End& end) {
        const Memory memory(kLarge);
        Fill(memory.data(), kLarge, 3);
        const Timeline start = end.client.CreateTimeline();
        start.Wait(end.stream, 1);
        for (size_t i = 0; i < kOthers; ++i) end.channel.Send(nullptr, 0, 0, end.stream);
        for (int i = 0; i < 2; ++i) end.channel.Send(memory.data(), kLarge, 0, end.stream);
        receiver.Sync();
        receiver.Sync();
        start.Signal(1);
        end.stream.Synchronize(kPatience);
      },
      [](Peer& sender, End& end) {
        const Memory aligned(kLarge);
        const Memory shifted(kLarge + 4);
        const std::array<void*, 2> targets{aligned.data(), At(shifted.data(), 4)};
        sender.Sync();
        std::vector<Request> requests;
        requests.reserve(kOthers + targets.size());
        for (size_t i = 0; i < kOthers; ++i) {
          requests.push_back(end.channel.StartReceive(nullptr, 0, 0, end.stream));
        }
        for (void* target : targets) {
          requests.push_back(end.channel.StartReceive(target, kLarge, 0, end.stream));
        }
        sender.Sync();
        WaitAll(end.stream, requests);
        end.stream.Synchronize(kPatience);
        for (void* target : targets) EXPECT_TRUE(Holds(target, kLarge, 3));
      });
}

}  // namespace
}  // namespace peermap::testing
