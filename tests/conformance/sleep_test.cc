// A name moves to host memory and back, under its readers.
#include <fstream>
#include <future>
#include <thread>

#include "tests/conformance/guarding.h"

namespace peermap::testing {
namespace {

using Sleep = Guards;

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
