// Fails each file operation of a change in turn, and kills the daemon at each. Afterwards a name is
// wholly its old version or wholly its new one, as the call's result has said.
#include <fcntl.h>
#include <gtest/gtest.h>
#include <sys/wait.h>

#include <future>
#include <optional>
#include <thread>

#include "tests/daemon/caller.h"
#include "tests/daemon/scenes.h"
#include "tests/support/file_faults.h"

namespace peermap::testing {
namespace {

// The memory is filled with the stamp, and the metadata is the stamp many times.
struct Version {
  bool operator==(const Version&) const = default;

  char stamp = 0;
  uint64_t generation = 0;
};

std::string MetadataOf(char stamp) { return std::string(6000, stamp); }

class Transactions : public ::testing::TestWithParam<FileFault> {
 protected:
  // Calls `attempt` with the fault at the first operation, the second, and so on until there is
  // none left to harm.
  void AtEachOperation(int least,
                       const std::function<void(const Client&, int operation)>& attempt) {
    RunAlone([&] {
      daemon_.emplace(std::vector<std::string>{}, faults_.environment());
      const Client client = Client::Connect({.socket = daemon_->socket()});
      int operation = 0;
      for (harmed_ = true; harmed_ && !HasFailure();) {
        SCOPED_TRACE(++operation);
        attempt(client, operation);
      }
      EXPECT_GT(operation, least);
      daemon_.reset();
    });
  }

  // Whether the call has succeeded. A daemon that dies meanwhile is replaced.
  bool Harmed(int operation, const std::function<void()>& call) {
    faults_.Arm(GetParam(), operation);
    auto result = std::async(std::launch::async, [&] { return StatusOf(call); });
    while (result.wait_for(std::chrono::milliseconds(1)) != std::future_status::ready) {
      if (daemon_->Ended()) daemon_->Restart();
    }
    harmed_ = faults_.Disarm();
    // What is checked next has come from the records.
    daemon_->Restart();
    const peermap_status status = result.get();
    EXPECT_TRUE(status == PEERMAP_OK || (harmed_ && !Kills())) << status;
    return status == PEERMAP_OK;
  }

  static bool Kills() { return GetParam() >= FileFault::kKillBefore; }

  // Nothing but the daemon and its keeper has the memory afterwards.
  static uint64_t Publish(const Client& client, char stamp) {
    const Buffer buffer = HostBuffer();
    std::memset(buffer.data(), stamp, kPage);
    return client.Publish("w", {{buffer.data(), kPage}},
                          {.metadata = MetadataOf(stamp), .persistent = true});
  }

  static Version Read(const Client& client) {
    const Attachment attached = client.Attach("w", {.timeout = kPatience});
    const auto* bytes = static_cast<const char*>(attached.GetRanges().at(0).data);
    EXPECT_EQ(std::string(bytes, kPage), std::string(kPage, bytes[0]));
    EXPECT_EQ(attached.GetMetadata(), MetadataOf(bytes[0]));
    return {bytes[0], attached.GetInfo().generation};
  }

  void ExpectNoLeak(size_t allocations) {
    const pid_t keeper = OnlyKeeperOf(daemon_->socket());
    EXPECT_TRUE(Eventually([&] { return CountAllocations(keeper) == allocations; }));
    const auto files = [&] {
      return std::ranges::count_if(
          std::filesystem::directory_iterator(daemon_->socket() + ".names"),
          [](const auto& file) { return file.path().extension() != ".floor"; });
    };
    EXPECT_TRUE(Eventually([&] { return std::cmp_equal(files(), 2 * allocations); }));
  }

  FileFaults faults_;
  std::optional<Daemon> daemon_;
  bool harmed_ = true;
};

TEST_P(Transactions, APublish) {
  AtEachOperation(10, [&](const Client& client, int operation) {
    const Version old{'a', Publish(client, 'a')};
    Version next{'b'};
    const bool made = Harmed(operation, [&] { next.generation = Publish(client, 'b'); });
    EXPECT_EQ(Read(client), made ? next : old);
    if (made) {
      EXPECT_EQ(next.generation, old.generation + 1);
    }
    ExpectNoLeak(1);
  });
}

TEST_P(Transactions, TheFirstPublishThatStartsTheKeeper) {
  AtEachOperation(10, [&](const Client& client, int operation) {
    daemon_->RestartWithoutKeeper();
    client.Ping(kPatience);
    Version next{'b'};
    if (!Harmed(operation, [&] { next.generation = Publish(client, 'b'); })) {
      EXPECT_TRUE(client.ListNames().empty());
      return;
    }
    EXPECT_EQ(Read(client), next);
    client.RemoveName("w");
  });
}

// The daemon is killed before it has had time to repair what has failed.
TEST_P(Transactions, AFailureAndThenAKillLoseNoOtherName) {
  AtEachOperation(8, [&](const Client& client, int operation) {
    const Version kept{'a', Publish(client, 'a')};
    {
      const Buffer buffer = HostBuffer();
      client.Publish("other", {{buffer.data(), kPage}}, {.persistent = true});
    }
    Harmed(operation, [&] { client.RemoveName("other"); });
    EXPECT_EQ(Read(client), kept);
  });
}

TEST_P(Transactions, AnUpdate) {
  AtEachOperation(8, [&](const Client& client, int operation) {
    const Version old{'a', Publish(client, 'a')};
    const Attachment attached = client.Attach("w", {.writable = true});
    Claim claim;
    Version next{'b'};
    const auto commit = [&] { next.generation = claim.Commit(MetadataOf('b')); };
    const bool made = Harmed(operation, [&] {
      claim = client.BeginUpdate("w");
      std::memset(attached.GetRanges()[0].data, 'b', kPage);
      commit();
    });
    if (!made && claim) {
      // A commit that has failed can be made again.
      EXPECT_EQ(client.GetNameInfo("w").state, PEERMAP_NAME_UPDATING);
      EXPECT_EQ(client.Attach("w", {.unready = true}).GetMetadata(), MetadataOf('a'));
      commit();
    }
    EXPECT_EQ(Read(client), claim ? next : old);
    EXPECT_EQ(next.generation, claim ? old.generation + 1 : 0);
    ExpectNoLeak(1);
  });
}

TEST_P(Transactions, ARemoval) {
  AtEachOperation(8, [&](const Client& client, int operation) {
    const Version old{'a', Publish(client, 'a')};
    if (Harmed(operation, [&] { client.RemoveName("w"); })) {
      EXPECT_TRUE(client.ListNames().empty());
    } else {
      EXPECT_EQ(Read(client), old);
    }
    EXPECT_EQ(Publish(client, 'b'), old.generation + 1);
    ExpectNoLeak(1);
  });
}

TEST_P(Transactions, ACommitOfSharedBytes) {
  AtEachOperation(8, [&](const Client& client, int operation) {
    const Buffer buffer = HostBuffer();
    const auto generations = [&] {
      std::vector<uint64_t> all;
      for (const NameInfo& info : client.ListNames()) all.push_back(info.generation);
      return all;
    };
    for (const char* name : {"before", "w", "z"})
      client.Publish(name, {{buffer.data(), kPage}}, {.persistent = true});
    std::vector<uint64_t> expected = generations();
    const Claim claim = client.BeginUpdate("w");
    if (!Harmed(operation, [&] { claim.Commit(); })) {
      EXPECT_EQ(generations(), expected);
      claim.Commit();
    }
    for (uint64_t& generation : expected) ++generation;
    EXPECT_EQ(generations(), expected);
  });
}

TEST_P(Transactions, TheEndOfAnUpdateOfSharedBytes) {
  AtEachOperation(8, [&](const Client& client, int operation) {
    const Buffer buffer = HostBuffer();
    const auto begin = [&] {
      for (const char* name : {"w", "other"})
        client.Publish(name, {{buffer.data(), kPage}}, {.persistent = true});
      return client.BeginUpdate("w");
    };
    Claim claim = begin();
    const bool removed = Harmed(operation, [&] { client.RemoveName("w"); });
    EXPECT_NE(client.GetNameInfo("other").state, PEERMAP_NAME_READY);
    claim.Close();
    EXPECT_EQ(client.GetNameInfo("other").state, PEERMAP_NAME_TORN) << removed;

    const bool removal_was_harmed = harmed_;
    claim = begin();
    Harmed(operation, [&] {
      claim.Close();
      client.Ping(kPatience);
    });
    EXPECT_TRUE(Eventually([&] { return client.GetNameInfo("other").state == PEERMAP_NAME_TORN; }));
    harmed_ |= removal_was_harmed;
  });
}

TEST_P(Transactions, ATakeover) {
  AtEachOperation(12, [&](const Client& client, int operation) {
    const Version old{'a', Publish(client, 'a')};
    // Both daemons count down together, so the fault may meet either.
    faults_.Arm(GetParam(), operation);
    const ProgramResult successor =
        RunProgram({DaemonProgram(), "--take-over", "--detach", "--socket", daemon_->socket()},
                   faults_.environment());
    harmed_ = faults_.Disarm();
    // Until it has exited, the old daemon may still accept the connection that asks who serves.
    EXPECT_TRUE(successor.exit_status != 0 || Eventually([&] { return daemon_->Ended(); }));
    if (const pid_t serving = DaemonAt(daemon_->socket()); serving != 0) {
      EXPECT_EQ(Read(client), old);
      KillProcess(serving);
    }
    daemon_->Restart();
    EXPECT_EQ(Read(client), old);
    ExpectNoLeak(1);
  });
}

INSTANTIATE_TEST_SUITE_P(Faults, Transactions,
                         ::testing::Values(FileFault::kFail, FileFault::kFillUp,
                                           FileFault::kKillBefore, FileFault::kKillAfter));

TEST(Receipts, AreRemovedLaterIfThatFailsAtFirst) {
  const FileFaults faults;
  const Daemon daemon({}, faults.environment());
  faults.orders().spare_clients = true;
  const auto files = [&] {
    return std::ranges::distance(std::filesystem::directory_iterator(daemon.socket() + ".clients"));
  };
  RunAlone([&] {
    const Client client = Client::Connect({.socket = daemon.socket()});
    client.Publish("w", {}, {.persistent = true});
    // The daemon's first repairs must not meet the fault.
    std::this_thread::sleep_for(std::chrono::milliseconds(500));
    EXPECT_EQ(files(), 2);
    faults.Arm(FileFault::kFail, 1);
  });
  EXPECT_TRUE(Eventually([&] { return files() == 0; }));
  EXPECT_TRUE(faults.Disarm());
}

// The daemon dies at each operation of a request, and another client publishes the name before the
// first client can repeat its request.
void ExpectAppliedOnce(bool removes) {
  const FileFaults faults;
  RunPair(
      [&](Peer& judge) {
        const Client client = Client::Connect({.socket = judge.ReceiveText()});
        while (judge.Receive<bool>()) {
          uint64_t generation = 0;
          if (removes) {
            client.RemoveName("w");
          } else {
            generation = client.Publish("w", {}, {.metadata = "caller", .persistent = true});
          }
          judge.Send(generation);
        }
      },
      [&](Peer& caller) {
        Daemon daemon({}, faults.environment());
        caller.SendText(daemon.socket());
        const Client client = Client::Connect({.socket = daemon.socket()});
        const auto publish = [&] {
          return client.Publish("w", {}, {.metadata = "judge", .persistent = true});
        };
        ASSERT_TRUE(Eventually([&] { return daemon.Dump()["clients"].size() == 2; }));
        faults.orders().spare_clients = true;
        int repeats = 0;
        for (int operation = 1; operation <= (removes ? 10 : 11); ++operation) {
          const uint64_t before = publish();
          faults.Arm(FileFault::kKillAfter, operation);
          caller.Send(true);
          ASSERT_TRUE(Eventually([&] { return daemon.Ended(); }));
          caller.Pause();
          daemon.Restart();
          const bool applied = StatusOf([&] { client.GetNameInfo("w"); }) == PEERMAP_NOT_FOUND ||
                               client.GetNameInfo("w").generation != before;
          const uint64_t latest = publish();
          // The records of the caller's change are now of no use to the name.
          daemon.Restart();
          caller.Resume();
          const auto generation = caller.Receive<uint64_t>();
          if (!applied) continue;
          ++repeats;
          EXPECT_EQ(client.GetNameInfo("w").generation, latest) << operation;
          EXPECT_EQ(generation, removes ? 0 : before + 1);
        }
        EXPECT_GT(repeats, 0);
        caller.Send(false);
        caller.AwaitExit();
      });
}

TEST(ARepeatedRequest, ToPublishIsAppliedOnce) { ExpectAppliedOnce(false); }
TEST(ARepeatedRequest, ToRemoveIsAppliedOnce) { ExpectAppliedOnce(true); }

}  // namespace

}  // namespace peermap::testing
