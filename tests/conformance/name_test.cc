// Publishing, finding and attaching names.
#include <unistd.h>

#include <algorithm>
#include <thread>

#include "tests/conformance/naming.h"

namespace peermap::testing {
namespace {

using Names = DaemonTest;
using GpuNames = GpuTest;
using std::chrono_literals::operator""ms;

TEST_F(Names, PointToEveryKindOfMemoryInThePublishedOrder) {
  RunPair(
      [](Peer& reader) {
        const Client client = Attach();
        std::vector<Memory> memory;
        std::vector<Range> ranges;
        for (const peermap_memory_kind kind : Kinds()) {
          void* data = memory.emplace_back(kChunk, kind).data();
          Fill(data, kChunk, kind);
          ranges.push_back({At(data, 2 * kPage), kPage});
          ranges.push_back({data, 0});
        }
        const Buffer host = Buffer::Alloc(100, kHost);
        *static_cast<char*>(host.data()) = 'h';
        ranges.push_back({host.data(), 0});
        EXPECT_EQ(client.Publish("all", ranges, {.metadata = std::string_view("a\0b", 3)}), 1);
        reader.Sync();
        reader.AwaitExit();
      },
      [](Peer& owner) {
        const Client client = Attach();
        owner.Sync();
        const uint64_t before = client.GetStats().round_trips;
        const Attachment attached = client.Attach("all");
        EXPECT_LE(client.GetStats().round_trips - before, OnHost() ? 1 : 2);
        EXPECT_EQ(attached.GetMetadata(), std::string_view("a\0b", 3));
        const std::vector<AttachedRange> ranges = attached.GetRanges();
        ASSERT_EQ(ranges.size(), (2 * Kinds().size()) + 1);
        size_t next = 0;
        for (const peermap_memory_kind kind : Kinds()) {
          const AttachedRange& slice = ranges[next++];
          const AttachedRange& whole = ranges[next++];
          EXPECT_EQ(whole.kind, kind);
          EXPECT_EQ(whole.device.backend, Backend());
          EXPECT_EQ(slice.data, At(whole.data, 2 * kPage));
          EXPECT_EQ(slice.size, kPage);
          EXPECT_EQ(whole.size, kChunk);
          EXPECT_TRUE(Holds(whole.data, kChunk, kind));
        }
        EXPECT_EQ(*static_cast<char*>(ranges.back().data), 'h');
        EXPECT_EQ(ranges.back().size, 100);
        const NameInfo info = client.GetNameInfo("all");
        EXPECT_EQ(info.range_count, ranges.size());
        EXPECT_EQ(info.attachments, 1);
        EXPECT_EQ(info.user, getuid());
        EXPECT_EQ(info.metadata_size, 3);
        EXPECT_EQ(info.time_to_live, PEERMAP_FOREVER);
      });
}

TEST_F(GpuNames, RangesMayRunOverChunksAndShareThem) {
  RunPair(
      [](Peer& reader) {
        RequireVmm();
        const Client client = Attach();
        const Segment segment(80, 70);
        Fill(segment.chunk(0), 70 * kChunk, 0);
        client.Publish("segment",
                       {{segment.chunk(66) + kPage, 2 * kChunk},
                        {segment.chunk(1) + kPage, 65 * kChunk},
                        {segment.chunk(69), kPage}},
                       {.persistent = true});
        reader.Sync();
      },
      [](Peer& owner) {
        const Client client = Attach();
        owner.Sync();
        owner.AwaitExit();
        const Attachment attached = client.Attach("segment");
        const std::vector<AttachedRange> ranges = attached.GetRanges();
        EXPECT_TRUE(Holds(ranges[0].data, ranges[0].size, SeedAt(0, (66 * kChunk) + kPage)));
        EXPECT_TRUE(Holds(ranges[1].data, ranges[1].size, SeedAt(0, kChunk + kPage)));
        EXPECT_TRUE(Holds(ranges[2].data, ranges[2].size, SeedAt(0, 69 * kChunk)));
        EXPECT_EQ(client.GetStats().imports, 69);
      });
}

TEST_F(Names, AttachReadOnlyUnlessAskedOtherwise) {
  RunAlone([] {
    const Client client = Attach();
    const Buffer buffer = Buffer::Alloc(kPage, kHost);
    client.Publish("n", {{buffer.data(), 0}});
    const Attachment plain = client.Attach("n");
    const AttachedRange guarded = plain.GetRanges()[0];
    EXPECT_EQ(guarded.flags, PEERMAP_READ_ONLY);
    // The kernel's write fails where ours would fault.
    EXPECT_EQ(getcwd(static_cast<char*>(guarded.data), kPage), nullptr);
    const Attachment writable = client.Attach("n", {.writable = true});
    *static_cast<char*>(writable.GetRanges()[0].data) = 'w';
    EXPECT_EQ(*static_cast<char*>(buffer.data()), 'w');
    EXPECT_EQ(*static_cast<char*>(guarded.data), 'w');
  });
}

TEST_F(Names, AReaderSeesAllOfOneGeneration) {
  static constexpr uint32_t kGenerations = 40;
  RunPair(
      [](Peer& reader) {
        const Client client = Attach();
        for (uint32_t seed = 1; seed <= kGenerations; ++seed) {
          EXPECT_EQ(Weights(seed).Persist(client, "w", {.metadata = std::to_string(seed)}), seed);
        }
        reader.AwaitExit();
      },
      [](Peer& /*owner*/) {
        const Client client = Attach();
        for (uint32_t seed = 0; seed != kGenerations;) {
          const Attachment attached = client.Attach("w", {.wait = seed == 0});
          seed = std::stoul(std::string(attached.GetMetadata()));
          ASSERT_EQ(attached.GetInfo().generation, seed);
          ASSERT_TRUE(Holds(attached, seed));
        }
      });
}

TEST_F(Names, GenerationsRisePastARemovalAndARestart) {
  RunAlone([&] {
    const Client client = Attach();
    const Weights weights(0, 1);
    EXPECT_EQ(weights.Publish(client, "w"), 1);
    EXPECT_EQ(weights.Publish(client, "w"), 2);
    client.RemoveName("w");
    EXPECT_REFUSED(NOT_FOUND, "\"w\" does not exist", client.RemoveName("w"));
    EXPECT_REFUSED(NOT_FOUND, "peermap ls", client.Attach("w"));
    daemon_.Restart();
    EXPECT_EQ(weights.Publish(client, "w"), 3);
  });
}

TEST_F(Names, GoWithTheirMemoryOrItsOwnerWhileAttachmentsStayMapped) {
  RunPair(
      [](Peer& reader) {
        const Client client = Attach();
        std::optional<Weights> freed(1);
        const Weights kept(5);
        freed->Publish(client, "freed");
        kept.Publish(client, "kept");
        client.Publish("empty", {});
        reader.Sync();
        reader.Sync();
        freed.reset();
        reader.AwaitExit();
      },
      [](Peer& owner) {
        const Client client = Attach();
        owner.Sync();
        Heard heard;
        const Attachment freed = client.Attach("freed", {.on_change = heard.callback()});
        const Attachment kept = client.Attach("kept");
        owner.Sync();
        EXPECT_EVENTUALLY(heard.news() == Heard::News{{PEERMAP_NAME_ABSENT, 0}});
        EXPECT_EQ(client.ListNames().size(), 2);
        owner.Kill();
        EXPECT_EVENTUALLY(client.ListNames().empty());
        EXPECT_EQ(kept.GetInfo().state, PEERMAP_NAME_ABSENT);
        EXPECT_TRUE(Holds(freed, 1));
        EXPECT_TRUE(Holds(kept, 5));
      });
}

TEST_F(Names, ARetireWaitsForAttachmentsAcrossARestart) {
  RunPair(
      [&](Peer& reader) {
        const Client client = Attach();
        const Weights weights(0);
        const void* data = weights.ranges()[1].data;
        weights.Publish(client, "w");
        reader.Sync();
        reader.Sync();
        const std::string holder = "PID " + std::to_string(reader.pid());
        EXPECT_REFUSED(TIMEOUT, holder, client.Retire(data, 200ms));
        EXPECT_EQ(StateOf(client, "w"), PEERMAP_NAME_ABSENT);
        daemon_.Restart();
        reader.Sync();
        reader.Sync();
        client.Ping();
        EXPECT_REFUSED(TIMEOUT, "is held by " + holder, client.Retire(data, 200ms));
        reader.Sync();
        client.Retire(data);
        reader.Sync();
      },
      [](Peer& owner) {
        const Client client = Attach();
        owner.Sync();
        Attachment attached = client.Attach("w");
        owner.Sync();
        owner.Sync();
        client.Ping();
        client.Ping();
        owner.Sync();
        owner.Sync();
        attached.Close();
        owner.Sync();
      });
}

TEST_F(Names, AWatchHearsEveryChangeInOrderAndAWaitTheOneItAsksFor) {
  RunPair(
      [](Peer& watcher) {
        const Client client = Attach();
        const Weights weights(0, 1);
        watcher.Sync();
        weights.Publish(client, "other");
        weights.Publish(client, "w");
        client.BeginUpdate("w").Commit();
        weights.Publish(client, "w");
        watcher.Sync();
        client.BeginUpdate("w");
        client.RemoveName("w");
        watcher.AwaitExit();
      },
      [](Peer& owner) {
        const Client client = Attach();
        Heard heard;
        const Watch watch = client.WatchName("w", heard.callback());
        EXPECT_REFUSED(TIMEOUT, "not been published",
                       client.WaitForName("w", 0, {.timeout = 200ms}));
        owner.Sync();
        EXPECT_EQ(client.WaitForName("w", 3).generation, 3);
        EXPECT_REFUSED(TIMEOUT, "still at generation 3",
                       client.WaitForName("w", 4, {.timeout = 200ms}));
        owner.Sync();
        const Heard::News all{{PEERMAP_NAME_ABSENT, 0},   {PEERMAP_NAME_READY, 1},
                              {PEERMAP_NAME_UPDATING, 1}, {PEERMAP_NAME_READY, 2},
                              {PEERMAP_NAME_READY, 3},    {PEERMAP_NAME_UPDATING, 3},
                              {PEERMAP_NAME_TORN, 3},     {PEERMAP_NAME_ABSENT, 0}};
        EXPECT_EVENTUALLY(heard.news().size() >= all.size());
        EXPECT_EQ(heard.news(), all);
      });
}

TEST_F(Names, APausedWatcherCostsTheDaemonLittleAndCatchesUp) {
  if (!OnHost()) GTEST_SKIP() << "it uses no memory, so the host backend is enough";
  static constexpr uint64_t kGenerations = 12000;
  const auto publish = [](Rank& self) {
    const Client client = Attach();
    self.peer(1).Sync();
    self.peer(1).Pause();
    for (uint64_t i = 0; i < kGenerations; ++i) client.Publish(std::string(255, 'w'), {});
    self.peer(1).Resume();
    self.peer(1).Sync();
    self.peer(1).AwaitExit();
  };
  const auto watch = [](Rank& self) {
    const Client client = Attach();
    Heard heard;
    const Watch watching = client.WatchName(std::string(255, 'w'), heard.callback());
    EXPECT_EVENTUALLY(!heard.news().empty());
    self.peer(0).Sync();
    self.peer(0).Sync();
    EXPECT_EVENTUALLY(heard.news().back().second == kGenerations);
    EXPECT_LT(heard.news().size(), kGenerations);
  };
  // So many round trips are slow under a sanitizer.
  RunRanks({{publish}, {watch}}, std::chrono::minutes(5));
}

TEST_F(Names, EveryCallCanBePolledAndTakesEffectOnce) {
  RunAlone([] {
    const Client client = Attach();
    const auto poll = [](const auto& call) {
      while (true) {
        try {
          return call();
        } catch (const Error& error) {
          if (error.code() != PEERMAP_TIMEOUT) throw;
        }
        std::this_thread::yield();
      }
    };
    const Weights weights(3);
    EXPECT_EQ(poll([&] { return weights.Publish(client, "w", {.timeout = 0ms}); }), 1);
    EXPECT_TRUE(Holds(poll([&] { return client.Attach("w", {.timeout = 0ms}); }), 3));
    const Claim claim = poll([&] { return client.BeginUpdate("w", 0ms); });
    EXPECT_EQ(poll([&] { return claim.Commit("new", 0ms); }), 2);
    EXPECT_EQ(poll([&] { return client.WaitForName("w", 2, {.timeout = 0ms}); }).metadata_size, 3);
    EXPECT_EQ(poll([&] { return client.ListNames(0ms); }).size(), 1);
    poll([&] { client.RemoveName("w", {.timeout = 0ms}); });
    EXPECT_EQ(StateOf(client, "w"), PEERMAP_NAME_ABSENT);
  });
}

TEST_F(Names, AreAnyTextAndNeverAPath) {
  RunAlone([&] {
    const Client client = Attach();
    std::vector<std::string> names{"../../etc/passwd",
                                   "/",
                                   ".",
                                   " ",
                                   "a\nb\x1b[31m",
                                   "模型/v1 ✓",
                                   std::string(PEERMAP_MAX_NAME_SIZE, 'x')};
    for (int i = 0; i < 1100; ++i) names.push_back(std::to_string(i));
    for (const std::string& name : names) client.Publish(name, {}, {.metadata = name});
    daemon_.Restart();
    std::ranges::sort(names);
    const std::vector<NameInfo> listed = client.ListNames();
    ASSERT_EQ(listed.size(), names.size());
    for (size_t i = 0; i < names.size(); ++i) {
      ASSERT_EQ(listed[i].name, names[i]);
      ASSERT_EQ(client.Attach(names[i]).GetMetadata(), names[i]);
    }
  });
}

TEST_F(Names, CarrySixteenMebibytesOfMetadata) {
  RunAlone([&] {
    const Client client = Attach();
    std::string metadata(PEERMAP_MAX_METADATA_SIZE, 'm');
    for (size_t i = 0; i < metadata.size(); i += 4093) metadata[i] = static_cast<char>(i / 4093);
    client.Publish("m", {}, {.metadata = metadata});
    EXPECT_REFUSED(EXHAUSTED, "16.0 MiB", client.Publish("m", {}, {.metadata = metadata + "!"}));
    daemon_.Restart();
    EXPECT_TRUE(client.Attach("m").GetMetadata() == metadata);
  });
}

TEST_F(Names, BadInputIsRefusedAndChangesNothing) {
  RunPair(Serve(1), [](Peer& owner) {
    const Client client = Attach();
    const Weights weights(1);
    weights.Publish(client, "w");
    const View view = client.Open(owner.ReceiveVector<Token>()[0]);
    int plain = 0;
    EXPECT_REFUSED(INVALID_ARGUMENT, "empty", client.Publish("", {}));
    EXPECT_REFUSED(INVALID_ARGUMENT, "256 bytes", client.Publish(std::string(256, 'x'), {}));
    EXPECT_REFUSED(INVALID_ARGUMENT, "UTF-8", client.Attach("\xff\xfe"));
    EXPECT_REFUSED(INVALID_ARGUMENT, "NUL", client.RemoveName(std::string("w\0x", 3)));
    EXPECT_REFUSED(INVALID_ARGUMENT, "malloc",
                   client.Publish("w", {weights.ranges()[0], {&plain, 4}}));
    EXPECT_REFUSED(INVALID_ARGUMENT, "only its owner", client.Publish("w", {{view.data(), 0}}));
    EXPECT_REFUSED(EXHAUSTED, "65536",
                   client.Publish("w", std::vector(65537, weights.ranges()[0])));
    EXPECT_REFUSED(INVALID_ARGUMENT, "name is null",
                   peermap_publish(client.get(), nullptr, nullptr, 0, nullptr, kPatient, nullptr));
    EXPECT_REFUSED(INVALID_ARGUMENT, "output",
                   peermap_attach(client.get(), "w", nullptr, kPatient, nullptr));
    Attachment attached = client.Attach("w");
    EXPECT_EQ(attached.GetInfo().generation, 1);
    EXPECT_TRUE(Holds(attached, 1));
    const peermap_attachment handle{attached.get().id};
    attached.Close();
    EXPECT_REFUSED(INVALID_ARGUMENT, "closed already", peermap_attachment_destroy(handle));
  });
}

TEST_F(Names, BelongToTheirUserUnlessShared) {
  const uint32_t user = getuid();
  RunPair(
      [](Peer& guest) {
        const Client client = Attach();
        const Weights weights(1);
        const Memory plain;
        Fill(plain.data(), kChunk, 9);
        weights.Persist(client, "private");
        weights.Persist(client, "shared", {.access = {.users = {kOtherUser}}});
        client.Publish("plain", {{plain.data(), 0}}, {.access = {.groups = {kOtherUser}}});
        guest.Sync();
        guest.Sync();
        EXPECT_TRUE(Holds(client.Attach("shared"), 1));
        // Root may see and remove another's name, but not attach it.
        EXPECT_REFUSED(DENIED, "admit", client.Attach("shared", {.user = kOtherUser}));
        client.RemoveName("shared", {.user = kOtherUser});
        guest.Sync();
      },
      [user](Peer& owner) {
        const Client client = Attach();
        Heard heard;
        const Watch watch = client.WatchName("private", heard.callback(), {.user = user});
        owner.Sync();
        EXPECT_REFUSED(NOT_FOUND, "not shared", client.Attach("private", {.user = user}));
        EXPECT_REFUSED(NOT_FOUND, "not shared", client.RemoveName("private", {.user = user}));
        EXPECT_REFUSED(NOT_FOUND, "does not exist", client.Attach("shared"));
        EXPECT_REFUSED(DENIED, "only that user", client.RemoveName("shared", {.user = user}));
        EXPECT_REFUSED(DENIED, "only user", client.AttachOrClaim("new", {.user = user}));
        EXPECT_TRUE(Holds(client.Attach("shared", {.user = user}), 1));
        EXPECT_TRUE(Holds(client.Attach("plain", {.user = user}), 9));
        EXPECT_EQ(client.ListNames().size(), 2);
        client.Publish("shared", {});
        owner.Sync();
        owner.Sync();
        EXPECT_EQ(StateOf(client, "shared"), PEERMAP_NAME_ABSENT);
        EXPECT_EVENTUALLY(heard.news() == Heard::News{{PEERMAP_NAME_ABSENT, 0}});
      },
      {}, AsOtherUser());
}

}  // namespace
}  // namespace peermap::testing
