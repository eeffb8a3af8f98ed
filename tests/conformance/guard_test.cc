// Guards keep updates apart from a reader's use of a name.
#include <atomic>
#include <future>
#include <thread>

#include "tests/conformance/guarding.h"

namespace peermap::testing {
namespace {

TEST_F(Guards, AReaderWithoutThemIsNamedUnlessTheUpdaterCoordinatesIt) {
  RunPair(
      [](Peer& updater) {
        const Attachment attached = Attach().Attach("w");
        updater.Sync();
        updater.Sync();
        attached.SetGuarded(true);
        updater.Sync();
        updater.AwaitExit();
      },
      [](Peer& reader) {
        const Client client = Attach();
        const Attachment own = client.Attach("w");
        reader.Sync();
        EXPECT_REFUSED(DENIED, PidOf(reader) + ".*without guards", client.BeginUpdate("w"));
        EXPECT_REFUSED(DENIED, "without guards", client.Sleep("w"));
        EXPECT_EQ(client.BeginCoordinatedUpdate("w").Commit(), 2);
        reader.Sync();
        reader.Sync();
        EXPECT_EQ(client.BeginUpdate("w", kPatience).Commit(), 3);
      });
}

TEST_F(Guards, OneCountsUntilItsStreamsWorkHasEndedAndThroughARestart) {
  RunPair(
      [](Peer& updater) {
        const Attachment attached = AttachGuarded(Attach());
        const Stream stream = Stream::Create(FirstDevice());
        Gate gate(stream);
        static_cast<void>(attached.TakeGuard(stream));
        updater.Sync();
        updater.Sync();
        gate.Open();
        updater.Sync();
        const Guard guard = attached.TakeGuard(kPatience);
        EXPECT_TRUE(Holds(attached, 5));
      },
      [&](Peer& reader) {
        const Client client = Attach();
        reader.Sync();
        EXPECT_REFUSED(TIMEOUT, "", client.BeginUpdate("w", kMoment));
        daemon_.Restart();
        client.Ping(kPatience);
        EXPECT_REFUSED(TIMEOUT, PidOf(reader), client.BeginUpdate("w", std::chrono::seconds(1)));
        EXPECT_EQ(StateOf(client, "w"), PEERMAP_NAME_READY);
        reader.Sync();
        UpdateTo(client, 5);
        reader.Sync();
      });
}

TEST_F(Guards, NeitherBusyReadersNorBusyUpdatersStarveAndNoReaderSeesAMixture) {
  static constexpr uint32_t kUpdates = 12;
  const auto reader = [](Rank& rank) {
    const Attachment attached = AttachGuarded(Attach());
    rank.Barrier();
    std::atomic<int> versions = 0;
    const auto read = [&] {
      for (uint32_t seen = 1; seen <= kUpdates;) {
        const Guard guard = attached.TakeGuard(kPatience);
        const auto now = static_cast<uint32_t>(attached.GetInfo().generation);
        const Guard nested = attached.TakeGuard(Timeout());
        ASSERT_TRUE(Holds(attached, now));
        versions += std::exchange(seen, now) != now ? 1 : 0;
      }
    };
    std::jthread other(read);
    read();
    other.join();
    EXPECT_GT(versions, kUpdates);
  };
  const auto updater = [](Rank& rank) {
    const Client client = Attach();
    rank.Barrier();
    for (uint32_t generation = 2; generation <= kUpdates + 1; ++generation)
      UpdateTo(client, generation);
  };
  RunRanks({{reader}, {reader}, {updater}});
}

TEST_F(Guards, AReadersDeathEndsItsGuardAndTheDeathOfAWaitingUpdaterTearsNothing) {
  const auto reader = [](Rank& rank) {
    const Attachment attached = AttachGuarded(Attach());
    const Guard guard = attached.TakeGuard();
    rank.Barrier();
    rank.peer(2).AwaitExit();
  };
  const auto doomed = [](Rank& rank) {
    const Client client = Attach();
    rank.Barrier();
    client.BeginUpdate("w");
    ADD_FAILURE() << "the update did not wait";
  };
  const auto survivor = [](Rank& rank) {
    const Client client = Attach();
    const Attachment attached = AttachGuarded(client);
    rank.Barrier();
    EXPECT_EVENTUALLY(IsPaused(attached));
    rank.peer(1).Kill();
    static_cast<void>(attached.TakeGuard(kPatience));
    EXPECT_EQ(StateOf(client, "w"), PEERMAP_NAME_READY);
    rank.peer(0).Kill();
    UpdateTo(client, 2);
  };
  RunRanks({{reader}, {doomed}, {survivor}});
}

TEST_F(Guards, NoneIsGivenOnBytesThatMayBeMixed) {
  RunAlone([] {
    const Client client = Attach();
    const Attachment attached = AttachGuarded(client);
    client.BeginUpdate("w");
    client.Ping();
    EXPECT_REFUSED(PEER_LOST, "torn", static_cast<void>(attached.TakeGuard()));
    UpdateTo(client, 2);
    static_cast<void>(attached.TakeGuard());
    const Claim claim = client.BeginUpdate("w");
    client.RemoveName("w");
    std::async(std::launch::async, [&] {
      EXPECT_REFUSED(PEER_LOST, "torn", static_cast<void>(attached.TakeGuard()));
    }).get();
  });
}

TEST_F(Guards, AThreadNeverWaitsForItself) {
  RunAlone([] {
    const Client client = Attach();
    const Attachment attached = AttachGuarded(client);
    Guard guard = attached.TakeGuard();
    EXPECT_REFUSED(INVALID_ARGUMENT, "this thread holds a guard", client.BeginUpdate("w"));
    EXPECT_REFUSED(INVALID_ARGUMENT, "this thread holds a guard", client.Sleep("w"));
    guard = Guard();
    const Claim claim = client.BeginUpdate("w");
    static_cast<void>(attached.TakeGuard(kMoment));
    std::async(std::launch::async, [&] {
      EXPECT_REFUSED(TIMEOUT, "being updated", static_cast<void>(attached.TakeGuard(kMoment)));
    }).get();
    claim.Commit();
    attached.Release();
    EXPECT_REFUSED(INVALID_ARGUMENT, "released", static_cast<void>(attached.TakeGuard()));
  });
}

TEST_F(Guards, AnUpdateWaitsForTheReadersOfAnotherNameForTheSameBytes) {
  RunAlone([] {
    const Client client = Attach();
    const Weights weights(1);
    weights.Persist(client, "w");
    weights.Persist(client, "alias");
    const Attachment attached = client.Attach("alias", {.guarded = true});
    Guard guard = attached.TakeGuard();
    EXPECT_REFUSED(TIMEOUT, "", client.BeginUpdate("w", kMoment));
    guard = Guard();
    const Claim claim = client.BeginUpdate("w", kPatience);
    std::async(std::launch::async, [&] {
      EXPECT_REFUSED(TIMEOUT, "being updated", static_cast<void>(attached.TakeGuard(kMoment)));
    }).get();
    claim.Commit();
    EXPECT_REFUSED(DENIED, "publisher", client.Sleep("w"));
  });
}

TEST_F(Guards, AnUpdateWaitsForTheReadersOfAnEarlierVersionOfTheSameBytes) {
  RunAlone([] {
    const Client client = Attach();
    const Weights weights(1);
    weights.Persist(client, "w");
    const Attachment attached = AttachGuarded(client);
    weights.Persist(client, "w");
    Guard guard = attached.TakeGuard();
    std::thread([&] {
      EXPECT_REFUSED(TIMEOUT, "", client.BeginCoordinatedUpdate("w", kMoment));
    }).join();
    guard = Guard();
    client.BeginUpdate("w", kPatience);
    EXPECT_REFUSED(PEER_LOST, "torn", static_cast<void>(attached.TakeGuard(kPatience)));
  });
}

TEST_F(Guards, AThreadThatHoldsOneGetsAnotherOnASecondAttachment) {
  RunPair(
      [](Peer& updater) {
        const Client client = Attach();
        const Attachment first = AttachGuarded(client);
        const Attachment second = AttachGuarded(client);
        Guard outer = first.TakeGuard();
        updater.Sync();
        EXPECT_EVENTUALLY(IsPaused(second));
        const Guard inner = second.TakeGuard(Timeout());
        outer = Guard();
        std::this_thread::sleep_for(kMoment);
        EXPECT_EQ(StateOf(client, "w"), PEERMAP_NAME_READY);
        EXPECT_TRUE(Holds(second, 1));
      },
      [](Peer& reader) {
        const Client client = Attach();
        reader.Sync();
        UpdateTo(client, 2);
      });
}

TEST_F(Guards, AnAttachThatIsSentAgainKeepsNoPauseOfTheDeadDaemon) {
  RunPair(
      [](Peer& reader) {
        const Client client = Attach();
        reader.Sync();
        client.BeginUpdate("w");
        ADD_FAILURE() << "the update did not wait";
      },
      [&](Peer& updater) {
        const Client client = Attach();
        const Attachment first = AttachGuarded(client);
        Guard guard = first.TakeGuard();
        updater.Sync();
        EXPECT_EVENTUALLY(IsPaused(first));
        daemon_.Pause();
        EXPECT_REFUSED(TIMEOUT, "", client.Attach("w", {.timeout = Timeout(), .guarded = true}));
        daemon_.Resume();
        client.Ping(kPatience);
        daemon_.Kill();
        updater.Kill();
        daemon_.Restart();
        client.Ping(kPatience);
        guard = Guard();
        // Only a caller without time to wait gets the saved answer.
        Attachment second;
        EXPECT_EVENTUALLY([&] {
          try {
            second = client.Attach("w", {.timeout = Timeout(), .guarded = true});
          } catch (const Error& error) {
            EXPECT_EQ(error.code(), PEERMAP_TIMEOUT);
          }
          return static_cast<bool>(second);
        }());
        static_cast<void>(second.TakeGuard(kPatience));
      });
}

}  // namespace
}  // namespace peermap::testing
