// Channels between living ranks: matching, ordering, and the ways that a payload takes.
#include <cstring>
#include <numeric>
#include <thread>

#include "tests/conformance/ordering.h"

namespace peermap::testing {
namespace {

using Channels = DaemonTest;

// Each of the four cases: who posts second, and whether the calls block.
void ForEachWay(const std::function<void(bool sender_second, bool blocks)>& step) {
  for (const bool sender_second : {false, true}) {
    for (const bool blocks : {false, true}) {
      SCOPED_TRACE(std::string(sender_second ? "receive first" : "send first") +
                   (blocks ? ", blocking" : ""));
      step(sender_second, blocks);
    }
  }
}

TEST_F(Channels, EveryKindMovesInOneCopyBehindADelayedKernelWhoeverPostsFirst) {
  RunEnds(
      [](Peer& receiver, End& end) {
        for (const Memory& memory : OneOfEachKind()) {
          ForEachWay([&](bool second, bool blocks) {
            const Request request = PostInTurn(receiver, second, [&] {
              EnqueueDelay(end.stream);
              EnqueueFill(end.stream, memory.data(), kChunk, 10);
              return (end.channel.*(blocks ? &Channel::Send : &Channel::StartSend))(
                  memory.data(), kChunk, 7, end.stream, kPatience);
            });
            if (!blocks) request.Wait(end.stream);
            EnqueueFill(end.stream, memory.data(), kChunk, 99);
            end.stream.Synchronize(kPatience);
            EXPECT_EQ(request.Synchronize({}).size, kChunk);
          });
          end.client.Retire(memory.data(), kPatience);
        }
        EXPECT_EQ(end.client.GetStats().staged_transfers, 0);
        EXPECT_EQ(end.client.GetStats().direct_transfers, 4 * Kinds().size());
        receiver.Sync();
      },
      [](Peer& sender, End& end) {
        for (const Memory& memory : OneOfEachKind()) {
          ForEachWay([&](bool sender_second, bool blocks) {
            const Request request = PostInTurn(sender, !sender_second, [&] {
              EnqueueDelay(end.stream);
              EnqueueFill(end.stream, memory.data(), kChunk, 77);
              return (end.channel.*(blocks ? &Channel::Receive : &Channel::StartReceive))(
                  memory.data(), kChunk, 7, end.stream, kPatience);
            });
            if (!blocks) request.Wait(end.stream);
            EnqueueAdd(end.stream, memory.data(), kChunk, 1);
            end.stream.Synchronize(kPatience);
            EXPECT_TRUE(Holds(memory.data(), kChunk, 11));
            EXPECT_EQ(request.Synchronize({}).flags, 0);
          });
          end.client.Retire(memory.data(), kPatience);
        }
        sender.Sync();
      });
}

TEST_F(Channels, TagsMatchInPostingOrder) {
  const std::vector<int32_t> sent{1, 2, 1, 3, 2};
  const std::vector<int32_t> asked{2, kAnyTag, 1, 2, kAnyTag};
  // Which send each receive gets, whichever side has posted all of its own first.
  const std::vector<uint32_t> expected{1, 0, 2, 4, 3};
  RunEnds(
      [&](Peer& receiver, End& end) {
        const Memory memory;
        for (size_t i = 0; i < sent.size(); ++i) Fill(At(memory.data(), i * kPage), kPage, i);
        for (const bool second : {false, true}) {
          std::vector<Request> requests;
          PostInTurn(receiver, second, [&] {
            for (size_t i = 0; i < sent.size(); ++i) {
              requests.push_back(
                  end.channel.StartSend(At(memory.data(), i * kPage), kPage, sent[i], end.stream));
            }
            return Request();
          });
          WaitAll(end.stream, requests);
          end.stream.Synchronize(kPatience);
        }
      },
      [&](Peer& sender, End& end) {
        const Memory memory;
        for (const bool second : {true, false}) {
          Fill(memory.data(), kChunk, 1000);
          std::vector<Request> requests;
          PostInTurn(sender, second, [&] {
            for (size_t i = 0; i < asked.size(); ++i) {
              requests.push_back(end.channel.StartReceive(At(memory.data(), i * kPage), kPage,
                                                          asked[i], end.stream));
            }
            return Request();
          });
          for (size_t i = 0; i < asked.size(); ++i) {
            EXPECT_EQ(requests[i].Synchronize(kPatience).tag, sent[expected[i]]);
            EXPECT_TRUE(Holds(At(memory.data(), i * kPage), kPage, expected[i])) << i;
          }
        }
      });
}

// What a rank sends from or receives into.
enum class Sort : uint8_t { kShareable, kPageable, kUnshareable };

// Made once, since a sanitizer takes seconds over each loop through so many words.
const uint32_t* Pattern(uint32_t seed) {
  static const std::vector<uint32_t> kWords = [] {
    std::vector<uint32_t> words(size_t{2} << 20);
    std::iota(words.begin(), words.end(), 0);
    return words;
  }();
  return &kWords.at(seed);
}

class AnyBuffer {
 public:
  AnyBuffer(Sort sort, size_t size, uint32_t seed)
      : sort_(OnHost() && sort != Sort::kShareable ? Sort::kPageable : sort) {
    if (sort_ == Sort::kPageable) {
      words_.resize(size / sizeof(uint32_t));
      std::memcpy(words_.data(), Pattern(seed), size);
      return;
    }
    if (sort_ == Sort::kShareable) {
      const auto memory = std::make_shared<Memory>(size);
      device_ = {memory, memory->data()};
    } else {
      device_ = {Gpu().MallocManaged(size), [](void* data) { Gpu().Free(data); }};
    }
    Fill(device_.get(), size, seed);
  }

  void* data() { return sort_ == Sort::kPageable ? words_.data() : device_.get(); }
  bool Has(size_t offset, size_t size, uint32_t seed) {
    if (sort_ != Sort::kPageable)
      return size == 0 || Holds(At(data(), offset), size, SeedAt(seed, offset));
    return std::memcmp(At(data(), offset), Pattern(SeedAt(seed, offset)), size) == 0;
  }

 private:
  Sort sort_;
  std::vector<uint32_t> words_;
  std::shared_ptr<void> device_;
};

struct Sorts {
  Sort sender;
  Sort receiver;
};

class ChannelBuffers : public DaemonTest, public ::testing::WithParamInterface<Sorts> {};

// Longer than a ring, and no whole number of pieces.
constexpr size_t kLong = (size_t{6} << 20) + 12;
// What is sent, and the room for it.
constexpr std::array<std::pair<size_t, size_t>, 5> kSizes{
    {{kLong, kLong}, {kChunk + 8, kLong}, {kLong, kChunk + 8}, {0, kPage}, {kPage, 0}}};

TEST_P(ChannelBuffers, SizesAndTruncationAreReportedAndNothingBeyondTheMessageChanges) {
  const auto [from, into] = GetParam();
  const auto staged = [&](bool sender_second) {
    const Sort first = sender_second ? into : from;
    const Sort second = sender_second ? from : into;
    return first != Sort::kShareable || (second == Sort::kPageable && !OnHost());
  };
  RunEnds(
      [&](Peer& receiver, End& end) {
        AnyBuffer buffer(from, kLong, 5);
        ForEachWay([&](bool second, bool blocks) {
          for (const auto& [size, room] : kSizes) {
            const Request request = PostInTurn(receiver, second, [&] {
              return (end.channel.*(blocks ? &Channel::Send : &Channel::StartSend))(
                  buffer.data(), size, 0, end.stream, kPatience);
            });
            EXPECT_EQ(request.Synchronize(kPatience).size, std::min(size, room));
          }
        });
        EXPECT_EQ(end.client.GetStats().staged_transfers > 0, staged(false) || staged(true));
        receiver.Sync();
      },
      [&](Peer& sender, End& end) {
        ForEachWay([&](bool sender_second, bool blocks) {
          for (const auto& [size, room] : kSizes) {
            SCOPED_TRACE(std::to_string(size) + " into " + std::to_string(room));
            AnyBuffer buffer(into, kLong, 900);
            const TransferInfo info =
                PostInTurn(sender, !sender_second, [&] {
                  return (end.channel.*(blocks ? &Channel::Receive : &Channel::StartReceive))(
                      buffer.data(), room, kAnyTag, end.stream, kPatience);
                }).Synchronize(kPatience);
            EXPECT_EQ(info.size, std::min(size, room));
            EXPECT_EQ(info.message_size, size);
            EXPECT_EQ((info.flags & PEERMAP_TRUNCATED) != 0, size > room);
            EXPECT_TRUE(info.size == 0 ||
                        ((info.flags & PEERMAP_STAGED) != 0) == staged(sender_second));
            EXPECT_TRUE(buffer.Has(0, info.size, 5));
            EXPECT_TRUE(buffer.Has(info.size, kLong - info.size, 900));
          }
        });
        sender.Sync();
      });
}

INSTANTIATE_TEST_SUITE_P(Of, ChannelBuffers,
                         ::testing::Values(Sorts{Sort::kShareable, Sort::kShareable},
                                           Sorts{Sort::kShareable, Sort::kPageable},
                                           Sorts{Sort::kPageable, Sort::kUnshareable},
                                           Sorts{Sort::kUnshareable, Sort::kShareable}));

// Both start a send and then receive, with each posting first in turn. Gives whether it was staged.
bool Swap(const Link& peer, End& end, bool creates) {
  const uint32_t own = creates ? 1 : 2;
  AnyBuffer out(Sort::kShareable, kLong, own);
  bool staged = false;
  for (const bool second : {creates, !creates}) {
    AnyBuffer in(Sort::kShareable, kLong, 0);
    Request received;
    PostInTurn(peer, second, [&] {
      Request sent = end.channel.StartSend(out.data(), kLong, 0, end.stream);
      received = end.channel.Receive(in.data(), kLong, 0, end.stream);
      return sent;
    }).Wait(end.stream);
    end.stream.Synchronize(kPatience);
    EXPECT_TRUE(in.Has(0, kLong, 3 - own));
    staged |= (received.Synchronize({}).flags & PEERMAP_STAGED) != 0;
  }
  peer.Sync();
  return staged;
}

void ExpectSwap(bool staged, const RankOptions& first = {}, const RankOptions& second = {}) {
  const auto rank = [staged](bool creates) {
    return [=](Peer& peer, End& end) { EXPECT_EQ(Swap(peer, end, creates), staged); };
  };
  RunEnds(rank(true), rank(false), first, second);
}

TEST_F(Channels, TwoRanksThatStartASendAndThenReceiveDoNotDeadlock) { ExpectSwap(false); }

TEST_F(Channels, AnAdmittedUserIsReachedDirectly) { ExpectSwap(false, {}, AsOtherUser()); }

TEST_F(Channels, LegacyMemoryBetweenTwoPid1sIsStaged) {
  const RankOptions contained{.container = Container{.unprivileged = true}};
  ExpectSwap(!OnHost(), contained, contained);
}

TEST_F(Channels, RanksThatCannotSeeEachOthersGpuStage) {
  RunAlone([] {
    if (OnHost()) SkipTest("needs a GPU");
    RequireTwoGpus();
  });
  if (IsSkipped()) return;
  const char* variable =
      Backend() == PEERMAP_BACKEND_HIP ? "HIP_VISIBLE_DEVICES" : "CUDA_VISIBLE_DEVICES";
  ExpectSwap(true, {.environment = {{variable, "0"}}}, {.environment = {{variable, "1"}}});
}

TEST_F(Channels, AnEndOnTheHostTalksToOneOnTheTestsDevice) {
  RunPair(
      [](Peer& peer) {
        End end(peer, true, {}, kHost);
        std::vector<uint32_t> words(kChunk / sizeof(uint32_t));
        for (const bool second : {false, true}) {
          PostInTurn(peer, second, [&] {
            return end.channel.Receive(words.data(), kChunk, 0, end.stream);
          }).Synchronize(kPatience);
          EXPECT_EQ(std::exchange(words.back(), 0), SeedAt(3, kChunk) - 1);
        }
      },
      [](Peer& peer) {
        End end(peer, false);
        AnyBuffer buffer(Sort::kShareable, kChunk, 3);
        for (const bool second : {true, false}) {
          PostInTurn(peer, second, [&] {
            return end.channel.Send(buffer.data(), kChunk, 0, end.stream);
          }).Synchronize(kPatience);
        }
      });
}

TEST_F(Channels, ARankSendsToItself) {
  RunAlone([] {
    const Client client = Attach();
    const Stream stream = MakeStream();
    const Channel here = client.CreateChannel({.device = FirstDevice()});
    const Channel there = client.OpenChannel(here.Export(), {.device = FirstDevice()});
    for (const Sort sort : {Sort::kShareable, Sort::kUnshareable}) {
      AnyBuffer out(sort, kLong, 1);
      AnyBuffer in(sort, kLong, 0);
      const Request sent = here.StartSend(out.data(), kLong, 0, stream);
      there.Receive(in.data(), kLong, 0, stream);
      sent.Wait(stream);
      stream.Synchronize(kPatience);
      EXPECT_TRUE(in.Has(0, kLong, 1));
    }
  });
}

TEST_F(Channels, AnOfferIsServedWhileItsRankIsPausedAndAnotherChannelIsHeld) {
  RunEnds(
      [](Peer& peer, End& end) {
        End other(peer, true);
        const Memory memory;
        Fill(memory.data(), kChunk, 4);
        end.channel.Receive(nullptr, 0, 0, end.stream);
        const Request request = other.channel.StartSend(memory.data(), kChunk, 0, other.stream);
        other.stream.Synchronize(kPatience);
        peer.Sync();
        end.stream.Synchronize(kPatience);
        request.Synchronize({});
      },
      [](Peer& peer, End& end) {
        End other(peer, false);
        const Memory memory;
        peer.Sync();
        peer.Pause();
        other.channel.Receive(memory.data(), kChunk, 0, other.stream).Synchronize(kPatience);
        EXPECT_TRUE(Holds(memory.data(), kChunk, 4));
        peer.Resume();
        end.channel.Send(nullptr, 0, 0, end.stream).Synchronize(kPatience);
        peer.AwaitExit();
      });
}

TEST_F(Channels, AMappingIsHeldUntilItsCopyEndsAndNoLonger) {
  RunEnds(
      [](Peer& receiver, End& end) {
        const Memory memory;
        Fill(memory.data(), kChunk, 4);
        end.channel.Send(memory.data(), kChunk, 0, end.stream);
        receiver.Sync();
        receiver.Sync();
        ExpectHeldBy(end.client, {memory.data(), 0}, receiver.pid());
        receiver.Sync();
        end.client.Retire(memory.data(), kPatience);
        end.stream.Synchronize(kPatience);
      },
      [](Peer& sender, End& end) {
        const Memory memory;
        sender.Sync();
        Gate gate(end.stream);
        const Request kept = end.channel.Receive(memory.data(), kChunk, 0, end.stream);
        sender.Sync();
        sender.Sync();
        gate.Open();
        sender.AwaitExit();
        EXPECT_EQ(kept.Synchronize({}).size, kChunk);
        EXPECT_TRUE(Holds(memory.data(), kChunk, 4));
      });
}

TEST_F(Channels, BadInputIsNamedAndPostsNothing) {
  RunAlone([] {
    const Client client = Attach();
    const Stream stream = MakeStream();
    const Memory memory;
    const Channel here = client.CreateChannel({.device = FirstDevice()});
    EXPECT_REFUSED(TIMEOUT, "nobody has opened", here.Send(memory.data(), 8, 0, stream, kMoment));
    const Token token = here.Export();
    const Channel there = client.OpenChannel(token, {.device = FirstDevice()});
    EXPECT_REFUSED(STALE, "two ends", client.OpenChannel(token, {.device = FirstDevice()}));
    EXPECT_REFUSED(INVALID_ARGUMENT, "peermap_channel_open", client.OpenTimeline(token));
    EXPECT_REFUSED(INVALID_ARGUMENT, "creator", there.Export());
    EXPECT_REFUSED(INVALID_ARGUMENT, "null", here.Send(nullptr, 8, 0, stream));
    EXPECT_REFUSED(INVALID_ARGUMENT, "tag", here.Send(memory.data(), 8, kAnyTag, stream));
    EXPECT_REFUSED(INVALID_ARGUMENT, "tag", here.Receive(memory.data(), 8, -2, stream));
    EXPECT_REFUSED(INVALID_ARGUMENT, "past the end",
                   here.Send(memory.data(), kChunk + 1, 0, stream));
    EXPECT_REFUSED(INVALID_ARGUMENT, "neither host memory",
                   here.Send(std::bit_cast<void*>(kPage), 8, 0, stream));
    EXPECT_REFUSED(INVALID_ARGUMENT, "request",
                   peermap_start_send(here.get(), nullptr, 0, 0, stream.get(), 0, nullptr));
    if (!OnHost()) {
      EXPECT_REFUSED(INVALID_ARGUMENT, "stream is not of",
                     here.Send(nullptr, 0, 0, Stream::Create(kHost)));
    }
    const Request receive = there.StartReceive(memory.data(), 8, kAnyTag, stream);
    EXPECT_REFUSED(TIMEOUT, "no send matches", receive.Synchronize(kMoment));
    here.Send(nullptr, 0, 3, stream);
    EXPECT_EQ(receive.Synchronize(kPatience).tag, 3);
  });
}

}  // namespace
}  // namespace peermap::testing
