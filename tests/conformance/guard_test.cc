// Guards keep updates and sleeps apart from a reader's use of a name.
#include <atomic>
#include <fstream>
#include <future>
#include <thread>

#include "tests/conformance/naming.h"

namespace peermap::testing {
namespace {

class Guards : public DaemonTest {
 protected:
  void SetUp() override {
    RunAlone([] {
      if (!OnHost()) RequireVmm();
      Weights(1).Persist(Attach(), "w");
    });
  }
};
using Sleep = Guards;

Attachment AttachGuarded(const Client& client) { return client.Attach("w", {.guarded = true}); }

void Overwrite(const Client& client, const Claim& claim, uint32_t seed) {
  const Attachment mine = client.Attach("w", {.writable = true, .update = claim.get()});
  for (const AttachedRange& range : mine.GetRanges()) Fill(range.data, range.size, seed++);
}

void UpdateTo(const Client& client, uint32_t seed) {
  const Claim claim = client.BeginUpdate("w", kPatience);
  Overwrite(client, claim, seed);
  claim.CommitWhole();
}

// Whether a thread without a guard would have to wait for one.
bool IsPaused(const Attachment& attached) {
  const auto refuses = [&] {
    peermap_guard guard{};
    return peermap_guard_take({attached.get().id}, 0, 0, &guard) == PEERMAP_TIMEOUT ||
           peermap_guard_release(guard, nullptr, 0) != PEERMAP_OK;
  };
  return std::async(std::launch::async, refuses).get();
}

std::string PidOf(const Peer& peer) { return "PID " + std::to_string(peer.pid()) + " "; }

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

TEST_F(Sleep, NoMemoryIsUnmappedUnderAUserWithoutGuards) {
  RunAlone([] {
    const Client client = Attach();
    const Attachment attached = AttachGuarded(client);
    client.Sleep("w");
    EXPECT_REFUSED(UNREACHABLE, "asleep", attached.SetGuarded(false));
    client.Wake("w");
    const Claim claim = client.BeginUpdate("w", kPatience);
    static_cast<void>(attached.TakeGuard(kPatience));
    Attachment updaters = client.Attach("w", {.writable = true, .update = claim.get()});
    claim.Commit();
    EXPECT_REFUSED(DENIED, "without guards", client.Sleep("w"));
    updaters = Attachment();
    client.Sleep("w");
    client.Wake("w");
    attached.SetGuarded(false);
    EXPECT_TRUE(Holds(attached, 1));
  });
}

TEST_F(Sleep, TheMetadataCanBeReadWithoutAWake) {
  RunAlone([] {
    const Client client = Attach();
    client.BeginUpdate("w", kPatience).Commit("made from revision 7");
    EXPECT_EQ(client.ReadMetadata("w"), "made from revision 7");
    client.Sleep("w");
    NameInfo info{};
    EXPECT_EQ(client.ReadMetadata("w", &info), "made from revision 7");
    EXPECT_EQ(info.state, PEERMAP_NAME_ASLEEP);
    EXPECT_EQ(info.generation, client.GetNameInfo("w").generation);
    std::string start = "12345";
    ASSERT_EQ(
        peermap_name_read_metadata(client.get(), "w", start.data(), 4, PEERMAP_FOREVER, &info),
        PEERMAP_OK);
    EXPECT_EQ(start, "made5");
    EXPECT_REFUSED(NOT_FOUND, "absent", client.ReadMetadata("absent"));
  });
}

TEST_F(Sleep, TheReadersFindTheBytesAtTheirAddressesEvenAfterARestart) {
  RunPair(
      [](Peer& other) {
        const Attachment attached = AttachGuarded(Attach());
        const void* address = attached.GetRanges()[1].data;
        Guard guard = attached.TakeGuard();
        other.Sync();
        other.Sync();
        EXPECT_TRUE(Holds(attached, 1));
        guard = Guard();
        other.Sync();
        EXPECT_REFUSED(UNREACHABLE, "asleep", static_cast<void>(attached.TakeGuard()));
        other.Sync();
        other.Sync();
        guard = attached.TakeGuard();
        EXPECT_EQ(attached.GetRanges()[1].data, address);
        EXPECT_TRUE(Holds(attached, 7));
      },
      [&](Peer& reader) {
        const Client client = Attach();
        reader.Sync();
        EXPECT_REFUSED(TIMEOUT, "asleep, but " + PidOf(reader),
                       client.Sleep("w", {.timeout = std::chrono::seconds(2)}));
        reader.Sync();
        client.Sleep("w");
        EXPECT_EQ(client.GetNameInfo("w").device.backend, PEERMAP_BACKEND_HOST);
        EXPECT_REFUSED(UNREACHABLE, "asleep", client.AttachOrClaim("w"));
        EXPECT_REFUSED(UNREACHABLE, "asleep", client.BeginUpdate("w"));
        reader.Sync();
        reader.Sync();
        daemon_.Restart();
        EXPECT_EQ(StateOf(client, "w"), PEERMAP_NAME_ASLEEP);
        client.Wake("w");
        client.Wake("w");
        EXPECT_TRUE(Holds(client.Attach("w"), 1));
        UpdateTo(client, 7);
        reader.Sync();
      });
}

TEST_F(Sleep, ItKeepsTheNamesTermsAndAStoppedOneChangesNothing) {
  RunAlone([] {
    const Client client = Attach();
    Weights(3).Persist(client, "w", {.metadata = "index", .time_to_live = std::chrono::hours(1)});
    const auto stop = [](uint64_t /*done*/, uint64_t /*total*/) { return false; };
    EXPECT_REFUSED(DENIED, "stopped", client.Sleep("w", {.on_progress = stop}));
    EXPECT_EQ(StateOf(client, "w"), PEERMAP_NAME_READY);
    client.Sleep("w");
    EXPECT_REFUSED(DENIED, "stopped", client.Wake("w", {.on_progress = stop}));
    client.Wake("w");
    const Attachment attached = AttachGuarded(client);
    EXPECT_TRUE(Holds(attached, 3));
    EXPECT_EQ(attached.GetMetadata(), "index");
    EXPECT_GT(attached.GetInfo().time_to_live, 0);
    client.Sleep("w");
    Weights(4).Persist(client, "w");
    EXPECT_REFUSED(STALE, "published anew while it slept", static_cast<void>(attached.TakeGuard()));
    EXPECT_REFUSED(NOT_FOUND, "", client.Sleep("other"));
  });
}

TEST_F(Sleep, AWakeSucceedsIfTheNameIsPublishedAnewMeanwhile) {
  for (const bool persistent : {false, true}) {
    RunAlone([&] {
      const Client client = Attach();
      Weights(1).Persist(client, "w");
      client.Sleep("w");
      const Weights fresh(2);
      bool overtaken = false;
      const auto overtake = [&](uint64_t /*done*/, uint64_t /*total*/) {
        if (std::exchange(overtaken, true)) return true;
        auto waiting = std::async(std::launch::async, [&] { client.Wake("w"); });
        EXPECT_EQ(waiting.wait_for(kMoment), std::future_status::timeout);
        fresh.Publish(client, "w", {.persistent = persistent});
        EXPECT_NO_THROW(waiting.get());
        return true;
      };
      client.Wake("w", {.on_progress = overtake});
      EXPECT_TRUE(overtaken);
      EXPECT_TRUE(Holds(client.Attach("w"), 2));
    });
  }
}

TEST_F(Sleep, AWakeGoesOnToAVersionThatHasFallenAsleepMeanwhile) {
  RunAlone([] {
    const Client client = Attach();
    client.Sleep("w");
    bool overtaken = false;
    const auto overtake = [&](uint64_t /*done*/, uint64_t /*total*/) {
      if (std::exchange(overtaken, true)) return true;
      std::async(std::launch::async, [&] {
        Weights(2).Persist(client, "w");
        client.Sleep("w", {.timeout = kPatience});
      }).get();
      return true;
    };
    client.Wake("w", {.on_progress = overtake});
    EXPECT_TRUE(Holds(client.Attach("w"), 2));
  });
}

TEST_F(Sleep, ItWaitsForItsReadersWhileAnotherCallerTriesToWakeIt) {
  RunAlone([] {
    const Client client = Attach();
    const Attachment attached = AttachGuarded(client);
    const Guard guard = attached.TakeGuard();
    const auto sleep = [&] {
      EXPECT_REFUSED(TIMEOUT, "asleep, but",
                     client.Sleep("w", {.timeout = std::chrono::seconds(1)}));
    };
    const auto sleep_and_stop = [&](uint64_t /*done*/, uint64_t /*total*/) {
      std::jthread(sleep).join();
      return false;
    };
    std::jthread(sleep).join();
    EXPECT_REFUSED(DENIED, "stopped", client.Wake("w", {.on_progress = sleep_and_stop}));
  });
}

TEST_F(Sleep, ALoadReadsTheCheckpointIfTheNameIsRemovedWhileItWakes) {
  const TempFolder folder;
  const std::string path = folder.path() + "/model.safetensors";
  const std::string header = R"({"t":{"dtype":"U8","shape":[2],"data_offsets":[0,2]}})";
  std::ofstream(path) << static_cast<char>(header.size()) << std::string(7, 0) << header << "ab";
  RunAlone([&] {
    const Client client = Attach();
    client.Load(path, {.name = "w", .device = FirstDevice()});
    client.Sleep("w");
    bool removed = false;
    const auto remove = [&](uint64_t /*done*/, uint64_t /*total*/) {
      if (!std::exchange(removed, true)) client.RemoveName("w");
      return true;
    };
    client.Load(path, {.name = "w", .device = FirstDevice(), .on_progress = remove});
    EXPECT_TRUE(removed);
    EXPECT_EQ(StateOf(client, "w"), PEERMAP_NAME_READY);
  });
}

TEST_F(Sleep, AnOvertakenOneDoesNotUseAnotherClaimOfItsProcess) {
  RunAlone([] {
    const Client client = Attach();
    Claim claim;
    const auto overtake = [&](uint64_t /*done*/, uint64_t /*total*/) {
      if (claim) return true;
      claim = client.AttachOrClaim("w", {.outdated = Weights(2).Persist(client, "w")}).claim;
      return true;
    };
    EXPECT_REFUSED(STALE, "published anew", client.Sleep("w", {.on_progress = overtake}));
    claim.Close();
    EXPECT_TRUE(Holds(client.Attach("w"), 2));
  });
}

TEST_F(Sleep, AloneItFreesTheGpuAndAWakeWithoutRoomLosesNothing) {
  if (OnHost()) GTEST_SKIP() << "does not apply to the host backend";
  RunAlone([] {
    constexpr size_t kSize = 128 * kChunk;
    const Client client = Attach();
    {
      const Buffer buffer = Buffer::Alloc(kSize, FirstDevice());
      Fill(buffer.data(), kChunk, 9);
      client.Publish("w", {{buffer.data(), kSize}}, {.persistent = true});
    }
    const Attachment attached = AttachGuarded(client);
    const size_t before = Gpu().FreeMemory();
    client.Sleep("w");
    EXPECT_EVENTUALLY(Gpu().FreeMemory() >= before + (kSize / 4 * 3));
    {
      const Memory hog(Gpu().FreeMemory() - (kSize / 2));
      EXPECT_REFUSED(EXHAUSTED, "cannot allocate", client.Wake("w"));
    }
    client.Wake("w");
    const Guard guard = attached.TakeGuard();
    EXPECT_TRUE(Holds(attached.GetRanges()[0].data, kChunk, 9));
  });
}

}  // namespace
}  // namespace peermap::testing
