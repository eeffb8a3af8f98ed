// Get-or-create, and updating in place.
#include <future>

#include "tests/conformance/naming.h"

namespace peermap::testing {
namespace {

using Claims = DaemonTest;
using std::chrono_literals::operator""ms;

TEST_F(Claims, OneOfManyFillsAndTheOthersAttach) {
  const auto rank = [](Rank& self) {
    const Client client = Attach();
    self.Barrier();
    auto [attached, claim] = client.AttachOrClaim("w");
    const bool filled = static_cast<bool>(claim);
    EXPECT_NE(filled, static_cast<bool>(attached));
    if (filled) {
      EXPECT_EQ(StateOf(client, "w"), PEERMAP_NAME_FILLING);
      EXPECT_REFUSED(INVALID_ARGUMENT, "publish", claim.Commit());
      EXPECT_EQ(Weights(7).Persist(client, "w"), 1);
      claim.Close();
      attached = client.Attach("w");
    }
    EXPECT_TRUE(Holds(attached, 7));
    self.Barrier();
    EXPECT_EQ(client.GetNameInfo("w").generation, 1);
  };
  RunRanks(std::vector<RankSpec>(5, {rank}));
}

TEST_F(Claims, TheJobPassesOnWhenTheFillerDiesButNotWhenTheDaemonDoes) {
  RunPair(
      [](Peer& next) {
        const Client client = Attach();
        const Claim claim = client.AttachOrClaim("w").claim;
        next.Send(static_cast<bool>(claim));
        next.AwaitExit();
      },
      [&](Peer& filler) {
        const Client client = Attach();
        EXPECT_TRUE(filler.Receive<bool>());
        filler.Pause();
        daemon_.Restart();
        client.Ping();
        EXPECT_REFUSED(TIMEOUT, "filled by PID " + std::to_string(filler.pid()),
                       client.AttachOrClaim("w", {.timeout = 300ms}));
        filler.Resume();
        auto waiting = std::async(std::launch::async, [&] { return client.AttachOrClaim("w"); });
        EXPECT_EQ(waiting.wait_for(300ms), std::future_status::timeout);
        filler.Kill();
        Claim claim = waiting.get().claim;
        EXPECT_TRUE(claim);
        claim.Close();
        EXPECT_EQ(StateOf(client, "w"), PEERMAP_NAME_ABSENT);
      });
}

TEST_F(Claims, AnUpdateIsToldToHoldersAndHoldsBackNewcomers) {
  RunPair(
      [&](Peer& holder) {
        const Client client = Attach();
        const Weights weights(1);
        weights.Publish(client, "w", {.metadata = "one"});
        holder.Sync();
        holder.Sync();
        const Claim claim = client.BeginCoordinatedUpdate("w");
        weights.Refill(20);
        holder.Sync();
        holder.Sync();
        daemon_.Restart();
        EXPECT_EQ(claim.Commit("two"), 2);
        EXPECT_REFUSED(INVALID_ARGUMENT, "already", claim.Commit());
        holder.Sync();
        EXPECT_EQ(client.BeginCoordinatedUpdate("w").Commit(), 3);
        holder.Sync();
        holder.AwaitExit();
      },
      [](Peer& updater) {
        const Client client = Attach();
        updater.Sync();
        Heard heard;
        const Attachment attached = client.Attach("w", {.on_change = heard.callback()});
        updater.Sync();
        updater.Sync();
        EXPECT_EVENTUALLY(heard.news() == Heard::News{{PEERMAP_NAME_UPDATING, 1}});
        EXPECT_REFUSED(TIMEOUT, "being updated", client.Attach("w", {.timeout = 200ms}));
        EXPECT_REFUSED(TIMEOUT, "being updated", client.BeginCoordinatedUpdate("w", 200ms));
        updater.Sync();
        EXPECT_EQ(client.Attach("w").GetMetadata(), "two");
        EXPECT_EVENTUALLY(heard.news() ==
                          Heard::News{{PEERMAP_NAME_UPDATING, 1}, {PEERMAP_NAME_READY, 2}});
        EXPECT_TRUE(Holds(attached, 20));
        updater.Sync();
        updater.Sync();
        EXPECT_EQ(client.Attach("w").GetMetadata(), "two");
        EXPECT_EQ(attached.GetInfo().generation, 3);
      });
}

TEST_F(Claims, AnAttachWaitsForOneUpdateThoughTheNextFollowsAtOnce) {
  RunPair(
      [](Peer& reader) {
        const Client client = Attach();
        const Weights weights(1);
        weights.Publish(client, "w", {.metadata = "one"});
        const Claim first = client.BeginCoordinatedUpdate("w");
        reader.Sync();
        std::this_thread::sleep_for(500ms);
        reader.Pause();
        first.Commit("two");
        const Claim second = client.BeginCoordinatedUpdate("w");
        reader.Resume();
        reader.AwaitExit();
      },
      [](Peer& updater) {
        const Client client = Attach();
        updater.Sync();
        const Attachment attached = client.Attach("w", {.timeout = kPatience});
        EXPECT_EQ(attached.GetMetadata(), "two");
        EXPECT_EQ(attached.GetInfo().state, PEERMAP_NAME_UPDATING);
      });
}

class Tearing : public DaemonTest, public ::testing::WithParamInterface<bool> {};

TEST_P(Tearing, AnUpdatersDeathLeavesTheNameTornUntilItIsMended) {
  const bool without_daemon = GetParam();
  RunPair(
      [](Peer& holder) {
        const Client client = Attach();
        Weights(1).Persist(client, "w");
        holder.Sync();
        holder.Sync();
        const Claim claim = client.BeginCoordinatedUpdate("w");
        holder.Sync();
        holder.AwaitExit();
      },
      [&](Peer& updater) {
        const Client client = Attach();
        updater.Sync();
        Heard heard;
        const Attachment attached = client.Attach("w", {.on_change = heard.callback()});
        updater.Sync();
        updater.Sync();
        if (without_daemon) daemon_.Kill();
        updater.Kill();
        if (without_daemon) daemon_.Restart();
        EXPECT_REFUSED(PEER_LOST, "torn", client.Attach("w"));
        EXPECT_REFUSED(PEER_LOST, "torn", client.WaitForName("w"));
        EXPECT_EVENTUALLY(!heard.news().empty() && heard.news().back().first == PEERMAP_NAME_TORN);
        daemon_.Restart();
        EXPECT_EQ(StateOf(client, "w"), PEERMAP_NAME_TORN);
        EXPECT_EQ(client.Attach("w", {.unready = true}).GetInfo().state, PEERMAP_NAME_TORN);
        EXPECT_TRUE(client.AttachOrClaim("w").claim);
        EXPECT_EQ(StateOf(client, "w"), PEERMAP_NAME_TORN);

        // Neither an update that writes nothing nor one that writes a part mends it.
        client.BeginUpdate("w").Cancel();
        EXPECT_EQ(StateOf(client, "w"), PEERMAP_NAME_TORN);
        const Claim claim = client.BeginUpdate("w");
        daemon_.Restart();
        EXPECT_REFUSED(PEER_LOST, "stays torn", claim.Commit());
        const Attachment writable = client.Attach("w", {.writable = true, .update = claim.get()});
        uint32_t seed = 30;
        for (const AttachedRange& range : writable.GetRanges())
          Fill(range.data, range.size, seed++);
        EXPECT_EQ(claim.CommitWhole(), 2);
        EXPECT_TRUE(Holds(attached, 30));
        EXPECT_TRUE(Holds(client.Attach("w"), 30));
      });
}
INSTANTIATE_TEST_SUITE_P(WithAndWithoutDaemon, Tearing, ::testing::Bool());

TEST_F(Claims, ATearReachesTheNamesThatShareItsBytesAndNoOthers) {
  RunAlone([&] {
    const Client client = Attach();
    const Buffer buffer = Buffer::Alloc(kPage, kHost);
    const auto* bytes = static_cast<const char*>(buffer.data());
    client.Publish("written", {{bytes + 100, 100}, {bytes + 110, 1}});
    client.Publish("overlapping", {{bytes, 10}, {bytes + 199, 10}});
    client.Publish("beside", {{bytes, 100}, {bytes + 200, 100}});
    client.BeginUpdate("written");
    EXPECT_EQ(StateOf(client, "overlapping"), PEERMAP_NAME_TORN);
    EXPECT_EQ(StateOf(client, "beside"), PEERMAP_NAME_READY);
  });
}

TEST_F(Claims, ANameThatSharesItsBytesShowsAnUpdateAndItsCommit) {
  RunAlone([&] {
    const Client client = Attach();
    const Buffer buffer = Buffer::Alloc(kPage, kHost);
    const auto* bytes = static_cast<const char*>(buffer.data());
    client.Publish("written", {{bytes, 100}});
    const uint64_t generation = client.Publish("early", {{bytes + 99, 10}});
    client.Publish("beside", {{bytes + 100, 10}});
    client.BeginUpdate("written").Cancel();
    EXPECT_EQ(client.Attach("early").GetInfo().generation, generation);

    const Claim claim = client.BeginUpdate("written");
    client.Publish("late", {{bytes, 1}});
    for (const bool restarts : {false, true}) {
      if (restarts) daemon_.Restart();
      EXPECT_EQ(StateOf(client, "early"), PEERMAP_NAME_UPDATING);
      EXPECT_EQ(StateOf(client, "late"), PEERMAP_NAME_UPDATING);
      EXPECT_EQ(StateOf(client, "beside"), PEERMAP_NAME_READY);
    }
    EXPECT_REFUSED(TIMEOUT, "being updated", client.AttachOrClaim("early", {.timeout = 100ms}));
    // One process may update both names at once.
    client.BeginUpdate("late").Commit();
    EXPECT_EQ(StateOf(client, "late"), PEERMAP_NAME_UPDATING);
    claim.Commit();
    EXPECT_EQ(client.Attach("early").GetInfo().generation, generation + 1);
    EXPECT_EQ(StateOf(client, "late"), PEERMAP_NAME_READY);
  });
}

TEST_F(Claims, TwoProcessesNeverUpdateTheSameBytesThroughTwoNames) {
  RunPair(
      [](Peer& other) {
        const Client client = Attach();
        const Buffer buffer = Buffer::Alloc(kPage, kHost);
        for (const char* name : {"a", "b"}) client.Publish(name, {{buffer.data(), kPage}});
        for (const bool torn : {false, true}) {
          if (torn) client.BeginUpdate("a");
          const Claim claim = client.BeginUpdate("a");
          other.Sync();
          other.Sync();
          std::this_thread::sleep_for(kMoment);
          claim.CommitWhole();
          other.Sync();
        }
      },
      [](Peer& first) {
        const Client client = Attach();
        for (int round = 0; round < 2; ++round) {
          first.Sync();
          EXPECT_REFUSED(TIMEOUT, "by PID", client.BeginUpdate("b", std::chrono::seconds(1)));
          first.Sync();
          client.BeginUpdate("b", kPatience).CommitWhole();
          first.Sync();
        }
      });
}

TEST_F(Claims, ACallerWithTimeGetsNoAnswerThatWasSavedForOneThatTimedOut) {
  RunAlone([&] {
    const Client client = Attach();
    daemon_.Pause();
    EXPECT_REFUSED(TIMEOUT, "", client.BeginUpdate("w", Timeout()));
    daemon_.Resume();
    const uint64_t generation = client.Publish("w", {});
    EXPECT_EQ(client.BeginUpdate("w", kPatience).Commit(), generation + 1);
  });
}

TEST_F(Claims, ANameThatEndsDuringItsUpdateTearsTheNamesOfItsBytes) {
  RunPair(
      [](Peer& updater) {
        const Client client = Attach();
        const Buffer buffer = Buffer::Alloc(kPage, kHost);
        const std::vector<Range> ranges{{buffer.data(), kPage}};
        for (const bool removes : {true, false}) {
          client.Publish("w", ranges);
          client.Publish("other", ranges);
          updater.Sync();
          updater.Sync();
          if (removes) {
            client.RemoveName("w");
          } else {
            client.Publish("w", ranges);
            EXPECT_EQ(StateOf(client, "w"), PEERMAP_NAME_TORN);
          }
          EXPECT_EQ(StateOf(client, "other"), PEERMAP_NAME_TORN);
          updater.Sync();
        }
        // An updater may finish by publishing.
        const Claim claim = client.BeginUpdate("w");
        client.Publish("w", ranges);
        EXPECT_EQ(StateOf(client, "w"), PEERMAP_NAME_READY);
      },
      [](Peer& owner) {
        const Client client = Attach();
        for (int round = 0; round < 2; ++round) {
          owner.Sync();
          const Claim claim = client.BeginUpdate("w");
          owner.Sync();
          owner.Sync();
          EXPECT_REFUSED(STALE, "", claim.Commit());
        }
      });
}

TEST_F(Claims, ACancelledUpdateLeavesTheNameReadyThoughTheDaemonDiesUnaware) {
  RunAlone([&] {
    const Client client = Attach();
    const uint64_t generation = client.Publish("w", {});
    for (const bool dies : {false, true}) {
      const Claim claim = client.BeginUpdate("w");
      if (dies) daemon_.Pause();
      claim.Cancel();
      if (dies) daemon_.Restart();
      EXPECT_EQ(client.Attach("w").GetInfo().generation, generation);
      EXPECT_REFUSED(STALE, "", claim.Commit());
    }
  });
}

TEST_F(Claims, AnUpdateThatWasOnlyAskedForTearsNothing) {
  RunAlone([&] {
    const Client client = Attach();
    client.Publish("w", {});
    Heard heard;
    const Watch watch = client.WatchName("w", heard.callback());
    daemon_.Pause();
    EXPECT_REFUSED(TIMEOUT, "", client.BeginUpdate("w", 0ms));
    daemon_.Resume();
    const Heard::News all{
        {PEERMAP_NAME_READY, 1}, {PEERMAP_NAME_UPDATING, 1}, {PEERMAP_NAME_READY, 1}};
    EXPECT_EVENTUALLY(heard.news() == all);
  });
}

TEST_F(Claims, AnAnswerThatCameTooLateDoesNotOutlastAChange) {
  RunAlone([&] {
    const Client client = Attach();
    daemon_.Pause();
    EXPECT_REFUSED(TIMEOUT, "", client.Publish("w", {}, {.timeout = 0ms}));
    daemon_.Resume();
    client.RemoveName("w");
    EXPECT_EQ(client.Publish("w", {}), 2);

    Claim claim = client.BeginUpdate("w");
    daemon_.Pause();
    EXPECT_REFUSED(TIMEOUT, "", client.GetNameInfo("w", {.timeout = 0ms}));
    daemon_.Resume();
    claim.Close();
    client.Ping();
    EXPECT_EQ(StateOf(client, "w"), PEERMAP_NAME_TORN);
  });
}

TEST_F(Claims, ACommitIsStaleOnceTheNameHasMovedOn) {
  RunAlone([] {
    const Client client = Attach();
    EXPECT_REFUSED(NOT_FOUND, "does not exist", client.BeginUpdate("w"));
    client.Publish("w", {});
    Claim claim = client.BeginUpdate("w");
    client.Publish("w", {});
    EXPECT_REFUSED(STALE, "published anew", client.Attach("w", {.update = claim.get()}));
    EXPECT_REFUSED(STALE, "published anew", claim.Commit());
    claim.Close();
    EXPECT_EQ(StateOf(client, "w"), PEERMAP_NAME_READY);
  });
}

}  // namespace
}  // namespace peermap::testing
