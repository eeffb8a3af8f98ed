// Streams that share hardware queues, and per-thread default streams.
#include <future>
#include <thread>

#include "tests/conformance/ordering.h"

namespace peermap::testing {
namespace {

using Queues = GpuTest;

// Longer than the library lets a blocked stream stand before it looks for a deadlock.
constexpr std::chrono::milliseconds kLongWait(1600);

// Three streams wait, each on a timeline of its own.
struct ThreeWaits {
  ThreeWaits() {
    fourth.Synchronize(kPatience);
    for (int i = 0; i < 3; ++i) streams.push_back(MakeStream());
    for (const Stream& stream : streams)
      timelines.emplace_back(client.CreateTimeline()).Wait(stream, 1);
  }

  Client client = Attach();
  Stream fourth = MakeStream();
  std::vector<Stream> streams;
  std::vector<Timeline> timelines;
};

void ExpectAnIdleStreamToSignalPastTheWaits() {
  const ThreeWaits waits;
  for (const Timeline& timeline : waits.timelines) timeline.Signal(waits.fourth, 1);
  for (const Stream& stream : waits.streams) stream.Synchronize(kPatience);
}

TEST_F(Queues, AnIdleStreamSignalsThoughWaitsHoldThemAll) {
  for (const int queues : {1, 2})
    RunAlone(ExpectAnIdleStreamToSignalPastTheWaits, WithQueues(queues));
}

TEST_F(Queues, UnderMpsThereAreTwo) {
  RunAlone(
      [] {
        RequireFakeCuda();
        ExpectAnIdleStreamToSignalPastTheWaits();
      },
      {.environment = {{"FAKE_GPU_MPS", "1"}}});
}

TEST_F(Queues, ASignalBehindTheWaitForItIsRefusedAndNothingIsLost) {
  RunAlone(
      [] {
        const ThreeWaits waits;
        EnqueueDelay(waits.fourth);
        EXPECT_REFUSED(EXHAUSTED, QueuesVariable(), waits.timelines[0].Signal(waits.fourth, 1));
        for (const Timeline& timeline : waits.timelines) timeline.Signal(1);
        for (const Stream& stream : waits.streams) stream.Synchronize(kPatience);
        waits.fourth.Synchronize(kPatience);
      },
      WithQueues(2));
}

TEST_F(Queues, WithEnoughOfThemThatSignalGoesThrough) {
  RunAlone(
      [] {
        const ThreeWaits waits;
        EnqueueDelay(waits.fourth);
        for (const Timeline& timeline : waits.timelines) timeline.Signal(waits.fourth, 1);
        for (const Stream& stream : waits.streams) stream.Synchronize(kPatience);
      },
      WithQueues(4));
}

// Each rank but the first waits for the one before it on one stream, and then signals behind a
// kernel on another. With one queue, that signal lies behind the wait. `first` is given its own
// timeline, the last rank's, and two streams.
using FirstRank =
    std::function<void(const Timeline&, const Timeline&, const Stream&, const Stream&)>;
// `expect` gets how many of the ranks' waits have failed with an error that names the variable.
void RunRing(const FirstRank& first, const std::function<void(int)>& expect) {
  const auto body = [&](Rank& rank) {
    const Client client = Attach();
    const Stream in = MakeStream();
    const Stream out = MakeStream();
    const Timeline own = client.CreateTimeline();
    rank.peer((rank.index() + 1) % rank.size()).Send(own.Export());
    const Timeline before = client.OpenTimeline(
        rank.peer((rank.index() + rank.size() - 1) % rank.size()).Receive<Token>());
    rank.Barrier();
    if (rank.index() != 0) {
      before.Wait(in, 1);
      EnqueueDelay(out);
      own.Signal(out, 1);
    }
    rank.Barrier();
    if (rank.index() == 0) first(own, before, in, out);
    int failed = 0;
    try {
      in.Synchronize(kPatience);
    } catch (const Error& error) {
      EXPECT_EQ(error.code(), PEERMAP_PEER_LOST);
      EXPECT_NE(std::string(error.what()).find(QueuesVariable()), std::string::npos)
          << error.what();
      ++failed;
    }
    if (rank.index() != 0) rank.peer(0).Send(failed);
    for (int i = 1; rank.index() == 0 && i < rank.size(); ++i)
      failed += rank.peer(i).Receive<int>();
    if (rank.index() == 0) expect(failed);
    rank.Barrier();
  };
  RunRanks(std::vector<RankSpec>(3, {body, WithQueues(1)}));
}

TEST_F(Queues, ADeadlockThroughOtherProcessesEndsWithAnErrorThatNamesTheVariable) {
  RunRing(
      [](const Timeline& own, const Timeline& last, const Stream& in, const Stream& out) {
        last.Wait(in, 1);
        EnqueueDelay(out);
        own.Signal(out, 1);
      },
      [](int failed) { EXPECT_GE(failed, 1); });
}

TEST_F(Queues, AChainBehindASlowRankIsNoDeadlock) {
  RunRing(
      [](const Timeline& own, const Timeline& last, const Stream& in, const Stream& out) {
        Gpu().LaunchDelay(out.native(), kLongWait);
        own.Signal(out, 1);
        last.Wait(in, 1);
        // It lies behind that wait, which does not depend on it.
        own.Signal(out, 2);
      },
      [](int failed) { EXPECT_EQ(failed, 0); });
}

TEST_F(Queues, AnExchangeThatDeadlocksInThemFailsAtBothEnds) {
  const auto exchange = [](Peer& other, End& end) {
    const Memory out;
    const Memory in;
    const Stream second = MakeStream();
    const Request sent = end.channel.Send(out.data(), kChunk, 0, end.stream);
    other.Sync();
    const Request received = end.channel.Receive(in.data(), kChunk, 0, second);
    // The first to fail frees a queue, so the other transfer may get through.
    std::string errors;
    for (const Request* request : {&sent, &received}) {
      try {
        request->Synchronize(kPatience);
      } catch (const Error& error) {
        EXPECT_EQ(error.code(), PEERMAP_PEER_LOST);
        errors += error.what();
      }
    }
    EXPECT_NE(errors.find(QueuesVariable()), std::string::npos) << errors;
    Gpu().Synchronize();
    other.Sync();
  };
  RunEnds(exchange, exchange, WithQueues(1), WithQueues(1));
}

// The two ends enqueue in opposite orders, in several rounds, so that streams which have a queue of
// their own come to lie behind others too.
TEST_F(Queues, MoreBusyStreamsThanQueuesRunOrFailButNeverHang) {
  constexpr int kStreams = 5;
  const auto rank = [](bool sends) {
    return [sends](Peer& other, End& end) {
      const Memory memory;
      std::vector<Stream> streams;
      while (streams.size() < kStreams) streams.push_back(MakeStream());
      const auto tolerate = [](const std::function<void()>& call) {
        try {
          call();
        } catch (const Error& error) {
          EXPECT_EQ(error.code(), PEERMAP_PEER_LOST) << error.what();
        }
      };
      other.Sync();
      for (int i = 0; i < 3 * kStreams; ++i) {
        const int tag = sends ? i % kStreams : kStreams - 1 - (i % kStreams);
        char* page = At(memory.data(), tag * kPage);
        tolerate([&] {
          sends ? end.channel.Send(page, kPage, tag, streams[tag])
                : end.channel.Receive(page, kPage, tag, streams[tag]);
        });
      }
      for (const Stream& stream : streams) tolerate([&] { stream.Synchronize(kPatience); });
      other.Sync();
    };
  };
  RunEnds(rank(true), rank(false), WithQueues(2), WithQueues(2));
}

// The second rank's kernels make its signal share a queue before waits hold all the queues.
TEST_F(Queues, ADeadlockThroughAQueueThatIsSharedUnseenEnds) {
  const auto body = [](Rank& rank) {
    const Client client = Attach();
    // One at a time, so that the first queue to be shared is the first stream's.
    std::array<Stream, 4> streams;
    for (Stream& stream : streams) (stream = MakeStream()).Synchronize(kPatience);
    const Timeline own = client.CreateTimeline();
    const Link& other = rank.peer(1 - rank.index());
    other.Send(own.Export());
    const Timeline theirs = client.OpenTimeline(other.Receive<Token>());
    for (int i = 0; rank.index() == 1 && i < 3; ++i) {
      Gpu().LaunchDelay(streams.at(i).native(), kLongWait / 2);
    }
    theirs.Wait(streams[0], 1);
    if (rank.index() == 1) own.Signal(streams[2], 1);
    theirs.Wait(streams[1], 1);
    if (rank.index() == 0) {
      EnqueueDelay(streams[2]);
      own.Signal(streams[2], 1);
    } else {
      theirs.Wait(streams[3], 1);
    }
    for (const Stream& stream : streams) {
      EXPECT_NE(peermap_stream_synchronize(stream.get(), kPatient), PEERMAP_TIMEOUT);
    }
    rank.Barrier();
  };
  RunRanks(std::vector<RankSpec>(2, {body, WithQueues(2)}));
}

// The send is posted second, so it makes the copy. It lies behind a wait for the receive's end.
TEST_F(Queues, ATransferThatWasFailedInOneNeverWritesLater) {
  if (Backend() != PEERMAP_BACKEND_CUDA) GTEST_SKIP() << "only CUDA has this";
  // A large copy learns of the failure in another way than a small one.
  for (const size_t size : {kPage, kChunk}) {
    RunEnds(
        [size](Peer& other, End& end) {
          const Memory in(size);
          Put(in.data(), std::vector<uint32_t>{1});
          const Timeline received = end.client.CreateTimeline();
          other.Send(received.Export());
          end.channel.Receive(in.data(), size, 0, end.stream);
          received.Signal(end.stream, 1);
          other.Sync();
          EXPECT_REFUSED(PEER_LOST, QueuesVariable(), end.stream.Synchronize(kPatience));
          other.Sync();
          EXPECT_EQ(Get<uint32_t>(in.data(), 1)[0], 1);
        },
        [size](Peer& other, End& end) {
          const Memory out(size);
          Put(out.data(), std::vector<uint32_t>{2});
          const Stream second = MakeStream();
          const Timeline received = end.client.OpenTimeline(other.Receive<Token>());
          other.Sync();
          received.Wait(second, 1);
          end.channel.Send(out.data(), size, 0, end.stream);
          Gpu().Synchronize();
          other.Sync();
        },
        WithQueues(1), WithQueues(1));
  }
}

// The kernel makes the copy come well after the failure. On HIP nothing can call that copy off.
TEST_F(Queues, ABufferCanBeUsedAgainOnceItsTransfersFailureIsReported) {
  enum class Report : uint8_t { kByRequest, kByStream, kByWaitingStream };
  for (const Report report : {Report::kByRequest, Report::kByStream, Report::kByWaitingStream}) {
    RunEnds(
        [report](Peer& other, End& end) {
          const Memory in;
          const Timeline received = end.client.CreateTimeline();
          other.Send(received.Export());
          const Request got = report == Report::kByStream
                                  ? end.channel.Receive(in.data(), kPage, 0, end.stream)
                                  : end.channel.StartReceive(in.data(), kPage, 0, end.stream);
          if (report != Report::kByStream) got.Wait(end.stream);
          received.Signal(end.stream, 1);
          other.Sync();
          if (report == Report::kByRequest) {
            EXPECT_REFUSED(PEER_LOST, QueuesVariable(), got.Synchronize(kPatience));
          } else {
            EXPECT_REFUSED(PEER_LOST, QueuesVariable(), end.stream.Synchronize(kPatience));
          }
          Put(in.data(), std::vector<uint32_t>{3});
          other.Sync();
          EXPECT_EQ(Get<uint32_t>(in.data(), 1)[0], 3);
        },
        [](Peer& other, End& end) {
          const Memory out;
          Put(out.data(), std::vector<uint32_t>{2});
          const Stream second = MakeStream();
          const Timeline received = end.client.OpenTimeline(other.Receive<Token>());
          other.Sync();
          received.Wait(second, 1);
          Gpu().LaunchDelay(end.stream.native(), kLongWait / 4);
          end.channel.Send(out.data(), kPage, 0, end.stream);
          Gpu().Synchronize();
          other.Sync();
        },
        WithQueues(1), WithQueues(1));
  }
}

// The receiver has a stream for seven started transfers. The eighth lies behind the first.
TEST_F(Queues, ATransferBehindOneThatNeedsItFailsAndTheOthersArrive) {
  constexpr int kLast = 7;
  RunEnds(
      [](Peer& other, End& end) {
        const Memory out;
        const Request last = end.channel.Send(out.data(), kPage, kLast, end.stream);
        for (int tag = 0; tag < kLast; ++tag)
          end.channel.Receive(out.data(), kPage, tag, end.stream);
        other.Sync();
        EXPECT_REFUSED(PEER_LOST, QueuesVariable(), last.Synchronize(kPatience));
        EXPECT_REFUSED(PEER_LOST, QueuesVariable(), end.stream.Synchronize(kPatience));
        other.Sync();
        for (int tag = 0; tag < kLast; ++tag) end.channel.Send(out.data(), kPage, tag, end.stream);
        other.Sync();
        end.stream.Synchronize(kPatience);
      },
      [](Peer& other, End& end) {
        const Memory in;
        std::vector<Request> requests;
        requests.reserve(size_t{2} * kLast);
        other.Sync();
        for (int tag = 0; tag < kLast; ++tag) {
          requests.push_back(end.channel.StartSend(in.data(), kPage, tag, end.stream));
        }
        const Request last = end.channel.StartReceive(in.data(), kPage, kLast, end.stream);
        EXPECT_REFUSED(PEER_LOST, QueuesVariable(), last.Synchronize(kPatience));
        for (const Request& request : requests) request.Synchronize(kPatience);
        // The library's streams are as good as before.
        other.Sync();
        other.Sync();
        for (int tag = 0; tag < kLast; ++tag) {
          requests.push_back(end.channel.StartReceive(in.data(), kPage, tag, end.stream));
        }
        for (const Request& request : requests) request.Synchronize(kPatience);
      },
      WithQueues(8), WithQueues(8));
}

TEST_F(Queues, EachThreadsDefaultStreamIsAStreamOfItsOwn) {
  RunAlone([] {
    const Client client = Attach();
    MakeStream();
    const Timeline timeline = client.CreateTimeline();
    const Timeline ending = client.CreateTimeline();
    peermap_stream per_thread;
    detail::Check(peermap_stream_get_per_thread(FirstDevice(), &per_thread));
    timeline.Wait(per_thread, 1);
    std::async(std::launch::async, [&] {
      Gpu().LaunchDelay(per_thread.native, kMoment);
      timeline.Signal(per_thread, 1);
      detail::Check(peermap_stream_synchronize(per_thread, kPatient));
    }).get();
    EXPECT_EQ(peermap_stream_synchronize(per_thread, kPatient), PEERMAP_OK);

    // One thread's loss is not another's.
    Timeline signaller = client.CreateTimeline();
    const Timeline waiter = client.OpenTimeline(signaller.Export());
    waiter.Wait(per_thread, 1);
    signaller = Timeline();
    Gpu().SynchronizeStream(per_thread.native);
    std::async(std::launch::async, [&] { ending.Signal(per_thread, 1); }).get();
    ending.Wait(1, kPatience);
    EXPECT_EQ(peermap_stream_synchronize(per_thread, kPatient), PEERMAP_PEER_LOST);
  });
}

}  // namespace
}  // namespace peermap::testing
