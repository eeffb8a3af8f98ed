// Channels whose other end dies, leaves or fails.
#include <bit>
#include <thread>

#include "tests/conformance/ordering.h"

namespace peermap::testing {
namespace {

using ChannelLoss = DaemonTest;

TEST_F(ChannelLoss, ADeathReleasesEveryKindOfPendingTransferEvenWithoutADaemon) {
  constexpr size_t kLong = 4 * kChunk;
  RunEnds(
      [](Peer& survivor, End& end) {
        const Memory memory(kLong);
        std::vector<char> pageable(kLong);
        end.channel.Send(memory.data(), kLong, 0, end.stream).Synchronize(kPatience);
        // Its stream never gets to the offers that it has made and taken.
        const Timeline never = end.client.CreateTimeline();
        never.Wait(end.stream, 1);
        end.channel.Send(memory.data(), kLong, 1, end.stream);
        end.channel.Send(pageable.data(), kLong, 2, end.stream);
        survivor.Sync();
        survivor.Sync();
        end.channel.Receive(memory.data(), kLong, 3, end.stream);
        end.channel.Receive(memory.data(), kLong, 4, end.stream);
        survivor.Sync();
        survivor.AwaitExit();
      },
      [&](Peer& victim, End& end) {
        const Memory memory(4 * kLong);
        std::vector<char> pageable(kLong);
        const Request done = end.channel.Receive(memory.data(), kLong, 0, end.stream);
        end.stream.Synchronize(kPatience);
        victim.Sync();
        std::vector<Request> requests;
        requests.push_back(end.channel.StartReceive(memory.data(), kLong, 1, end.stream));
        requests.push_back(
            end.channel.StartReceive(At(memory.data(), kLong), kLong, 2, end.stream));
        requests.push_back(
            end.channel.StartSend(At(memory.data(), 3 * kLong), kLong, 3, end.stream));
        requests.push_back(end.channel.StartSend(pageable.data(), kLong, 4, end.stream));
        requests.push_back(end.channel.Receive(At(memory.data(), 2 * kLong), kLong, 5, end.stream));
        WaitAll(end.stream, requests);
        const LostWordReading lost(end.stream);
        victim.Sync();
        victim.Sync();
        EXPECT_REFUSED(TIMEOUT, "", end.stream.Synchronize(kMoment));
        daemon_.Kill();
        victim.Kill();
        EXPECT_REFUSED(PEER_LOST, "released.*has died", end.stream.Synchronize(kPatience));
        EXPECT_NE(lost.value(), 0);
        for (const Request& request : requests)
          EXPECT_REFUSED(PEER_LOST, "has died", request.Synchronize({}));
        EXPECT_EQ(done.Synchronize({}).size, kLong);
        EXPECT_REFUSED(PEER_LOST, "has died", end.channel.Send(nullptr, 0, 0, end.stream));
        daemon_.Restart();
      });
}

// Rank 1 relays what it receives from rank 0, who dies. Rank 2 would signal that it has it.
TEST_F(ChannelLoss, ASendBehindAReleasedReceiveFailsAtItsReceiverWhoeverPostedFirst) {
  for (const bool relay_second : {false, true}) {
    const auto source = [](Rank& rank) {
      const End end(rank.peer(1), true);
      rank.Barrier();
      DieNow();
    };
    const auto relay = [&](Rank& rank) {
      End in(rank.peer(0), false);
      End out(rank.peer(2), true);
      const Memory memory;
      in.channel.Receive(memory.data(), kChunk, 0, in.stream);
      PostInTurn(rank.peer(2), relay_second,
                 [&] { return out.channel.Send(memory.data(), kChunk, 0, in.stream); });
      rank.Barrier();
      EXPECT_REFUSED(PEER_LOST, "has died", in.stream.Synchronize(kPatience));
      // The channel itself is sound.
      out.channel.Send(memory.data(), kChunk, 0, in.stream).Synchronize(kPatience);
      rank.peer(2).AwaitExit();
    };
    const auto sink = [&](Rank& rank) {
      End end(rank.peer(1), false);
      const Memory memory;
      const Timeline have = end.client.CreateTimeline();
      const Request request = PostInTurn(rank.peer(1), !relay_second, [&] {
        return end.channel.Receive(memory.data(), kChunk, 0, end.stream);
      });
      have.Signal(end.stream, 1);
      rank.Barrier();
      EXPECT_REFUSED(PEER_LOST, "lost a peer", have.Wait(1, kPatience));
      EXPECT_REFUSED(PEER_LOST, "cannot be trusted", request.Synchronize(kPatience));
      EXPECT_REFUSED(PEER_LOST, "released", end.stream.Synchronize(kPatience));
      end.channel.Receive(memory.data(), kChunk, 0, end.stream).Synchronize(kPatience);
    };
    RunRanks({{source}, {relay}, {sink}});
  }
}

TEST_F(ChannelLoss, ADestroyedEndStillDeliversWhatItPostedAndFailsTheRest) {
  RunEnds(
      [&](Peer& receiver, End& end) {
        const Memory memory;
        Fill(memory.data(), kChunk, 8);
        receiver.Sync();
        end.channel.Send(memory.data(), kChunk, 1, end.stream);
        end.channel.Close();
        receiver.Sync();
        end.stream.Synchronize(kPatience);
        end.client.Retire(memory.data(), kPatience);
        EXPECT_EVENTUALLY(Listed() == 0);
        receiver.Sync();
      },
      [](Peer& sender, End& end) {
        const Memory memory;
        Request unmatched = end.channel.StartReceive(nullptr, 0, 2, end.stream);
        sender.Sync();
        sender.Sync();
        EXPECT_REFUSED(PEER_LOST, "destroyed without a match", unmatched.Synchronize(kPatience));
        end.channel.Receive(memory.data(), kChunk, 1, end.stream);
        end.stream.Synchronize(kPatience);
        EXPECT_TRUE(Holds(memory.data(), kChunk, 8));
        EXPECT_REFUSED(PEER_LOST, "destroyed",
                       end.channel.Receive(memory.data(), kChunk, 1, end.stream));
        unmatched.Close();
        end.channel.Close();
        sender.Sync();
      });
}

TEST_F(ChannelLoss, ABufferThatWasRetiredBeforeItsMatchFailsBothSides) {
  RunEnds(
      [](Peer& receiver, End& end) {
        const Memory memory;
        end.channel.Send(memory.data(), kChunk, 0, end.stream);
        end.client.Retire(memory.data(), kPatience);
        receiver.Sync();
        EXPECT_REFUSED(PEER_LOST, "freed or retired", end.stream.Synchronize(kPatience));
      },
      [](Peer& sender, End& end) {
        const Memory memory;
        sender.Sync();
        EXPECT_REFUSED(PEER_LOST, "cannot be opened.*stale",
                       end.channel.Receive(memory.data(), kChunk, 0, end.stream));
        end.stream.Synchronize(kPatience);
        sender.AwaitExit();
      });
}

using GpuChannelLoss = GpuTest;

TEST_F(GpuChannelLoss, AStagedReceiveWhoseContextFailsBeforeItHasItsBytesIsNoSuccess) {
  RunEnds(
      [](Peer& sender, End& end) {
        std::vector<char> pageable(kPage);
        const Request request = end.channel.Receive(pageable.data(), kPage, 0, end.stream);
        const Stream other = MakeStream();
        std::this_thread::sleep_for(kMoment);
        EnqueueAdd(other, std::bit_cast<void*>(kPage), kPage, 1);
        EXPECT_REFUSED(DRIVER_ERROR, "", other.Synchronize(kPatience));
        sender.Sync();
        EXPECT_REFUSED(PEER_LOST, "has failed", request.Synchronize(kPatience));
        sender.Sync();
        // The calls that a failed context skips leak their arguments.
        if (!HasFailure()) DieNow();
      },
      [](Peer& receiver, End& end) {
        const Memory memory;
        receiver.Sync();
        const Request request = end.channel.Send(memory.data(), kPage, 0, end.stream);
        EXPECT_NE(peermap_request_synchronize(request.get(), kPatient, nullptr), PEERMAP_TIMEOUT);
        receiver.Sync();
      });
}

TEST_F(ChannelLoss, WarmMessagesNeedNoDaemonAndColdOnesWaitForIt) {
  const auto rank = [&](bool sends) {
    return [&, sends](Peer& peer, End& end) {
      const Memory warm;
      const Memory cold;
      const auto post = [&](const Memory& memory, Timeout timeout) {
        return sends ? end.channel.Send(memory.data(), kChunk, 0, end.stream, timeout)
                     : end.channel.Receive(memory.data(), kChunk, 0, end.stream, timeout);
      };
      for (int round = 0; round < 4; ++round) {
        if (round == 2 && sends) daemon_.Kill();
        peer.Sync();
        PostInTurn(peer, (round % 2 == 0) == sends, [&] {
          return post(warm, kPatience);
        }).Synchronize(kPatience);
      }
      if (sends) {
        EXPECT_REFUSED(UNAVAILABLE, "daemon", post(cold, kMoment));
        daemon_.Restart();
      }
      peer.Sync();
      post(cold, kPatience).Synchronize(kPatience);
      peer.Sync();
    };
  };
  RunEnds(rank(true), rank(false));
}

}  // namespace
}  // namespace peermap::testing
