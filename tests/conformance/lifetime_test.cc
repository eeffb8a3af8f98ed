// Frees and deaths: tokens go stale, open views stay, and the memory comes back.
#include <future>

#include "tests/conformance/fixture.h"
#include "tests/conformance/holding.h"

namespace peermap::testing {
namespace {

using Lifetime = DaemonTest;
using GpuLifetime = GpuTest;
// These read the device's free memory, so nothing else may use the GPU meanwhile.
using ReclaimAlone = GpuTest;

// What the importer has of the old allocation when its address is used again.
enum class Trace : uint8_t { kNothing, kIdleMapping, kOpenView };

void ReuseAddress(Peer& importer, const Client& client, size_t size, peermap_memory_kind kind) {
  Memory old(size, kind);
  void* address = old.data();
  Fill(address, kPage, 1);
  importer.Send(client.Export(address, kPage));
  importer.Sync();
  old.Free();
  const Memory reborn(size, kind);
  // The library itself frees host memory, so there the address does not matter.
  ASSERT_TRUE(reborn.data() == address || OnHost()) << "the driver did not reuse the address";
  Fill(reborn.data(), kPage, 2);
  importer.Send(client.Export(reborn.data(), kPage));
  importer.Sync();
}

void OpenAcrossReuse(Peer& owner, const Client& client, Trace trace) {
  SCOPED_TRACE("trace " + std::to_string(static_cast<int>(trace)));
  const auto old = owner.Receive<Token>();
  View view;
  if (trace != Trace::kNothing) {
    view = client.Open(old);
    EXPECT_TRUE(Holds(view, 1));
  }
  if (trace == Trace::kIdleMapping) view.Close();
  owner.Sync();
  const auto reborn = owner.Receive<Token>();
  EXPECT_REFUSED(STALE, "freed|replaced", client.Open(old));
  const uint64_t imports = client.GetStats().imports;
  View fresh = client.Open(reborn);
  EXPECT_EQ(client.GetStats().imports, imports + 1);
  EXPECT_TRUE(Holds(fresh, 2));
  EXPECT_EQ(TryOpen(client, old), PEERMAP_STALE);
  // The driver may give both the same pointer, and closing the old must not take it from the new.
  view = View();
  client.Trim();
  EXPECT_TRUE(Holds(fresh, 2));
  fresh.Close();
  client.Trim();
  owner.Sync();
}

void ForEachReuse(peermap_memory_kind kind, const std::function<void(size_t, Trace)>& step) {
  for (const size_t size : {kind == PEERMAP_MEMORY_VMM ? kChunk : kPage, kGiB}) {
    SCOPED_TRACE("size " + std::to_string(size));
    for (const Trace trace : {Trace::kNothing, Trace::kIdleMapping, Trace::kOpenView}) {
      step(size, trace);
    }
  }
}

TEST_F(Lifetime, AReusedAddressShowsNewBytesAndItsOldTokenIsStale) {
  RunForEachKind(
      [](Peer& importer, const Client& client, peermap_memory_kind kind) {
        // It keeps the small allocations' backing block alive, so their handles repeat.
        const Memory neighbour(kPage);
        ForEachReuse(kind, [&](size_t size, Trace) { ReuseAddress(importer, client, size, kind); });
      },
      [](Peer& owner, const Client& client, peermap_memory_kind kind) {
        ForEachReuse(kind, [&](size_t, Trace trace) { OpenAcrossReuse(owner, client, trace); });
      });
}

TEST_F(GpuLifetime, TheNewExportAloneMakesAReusedAddressesOldTokenStale) {
  RunPair(
      [](Peer& importer) {
        const Client client = Attach();
        // So the watch for frees never runs.
        TakeProgress();
        const Memory neighbour;
        importer.Send(client.Export(neighbour.data()));
        ReuseAddress(importer, client, kChunk, PlainKind());
      },
      [&](Peer& owner) {
        const Client client = Attach();
        const View neighbour = client.Open(owner.Receive<Token>());
        const auto old = owner.Receive<Token>();
        owner.Sync();
        owner.Receive<Token>();
        daemon_.Kill();
        EXPECT_REFUSED(STALE, "replaced", client.Open(old, {.timeout = kMoment}));
        owner.Sync();
      });
}

TEST_F(Lifetime, FreeMakesTokensStaleAtOnceAndLeavesOpenViewsMapped) {
  RunPair(
      [](Peer& importer) {
        const Client client = Attach();
        Buffer buffer = Buffer::Alloc(kChunk, FirstDevice());
        const Token token = ExportFilled(client, buffer, 1);
        importer.Send(token);
        importer.Sync();
        buffer.Close();
        EXPECT_EQ(TryOpen(client, token), PEERMAP_STALE);
        importer.Sync();
        importer.AwaitExit();
      },
      [&](Peer& owner) {
        const Client client = Attach();
        const auto token = owner.Receive<Token>();
        View view = client.Open(token);
        owner.Sync();
        owner.Sync();
        EXPECT_REFUSED(STALE, "freed", client.Open(token));
        EXPECT_EVENTUALLY(Entry()["state"].text() == "withdrawn");
        client.Trim();
        EXPECT_TRUE(Holds(view, 1));
        view.Close();
        EXPECT_EVENTUALLY(Listed() == 0);
      });
}

// A read-only view of host memory that is open for writing needs nothing but a descriptor, so a
// paused daemon holds that open between its first look at the page and its import.
TEST_F(Lifetime, AFreeThatOvertakesAnImportMakesItsOpenStale) {
  RunPair(
      [&](Peer& importer) {
        const Client client = Client::Connect();
        Buffer buffer = Buffer::Alloc(kPage, kHost);
        importer.Send(client.Export(buffer));
        importer.Sync();
        importer.Pause();
        daemon_.Resume();
        // The descriptor was asked for before the dump, and is now on its way.
        EXPECT_EQ(Entry()["state"].text(), "live");
        buffer.Close();
        importer.Resume();
        importer.AwaitExit();
      },
      [&](Peer& owner) {
        const Client client = Client::Connect();
        const auto token = owner.Receive<Token>();
        const View writable = client.Open(token);
        const Stats before = client.GetStats();
        daemon_.Pause();
        auto opened = std::async(std::launch::async, [&] {
          return client.Open(token, {.read_only = true, .timeout = kPatience});
        });
        EXPECT_EVENTUALLY(client.GetStats().descriptor_exchanges > before.descriptor_exchanges);
        owner.Sync();
        EXPECT_REFUSED(STALE, "freed", opened.get());
        EXPECT_EQ(client.GetStats().imports, before.imports + 1);
      });
}

TEST_F(Lifetime, FreedMemoryIsNotGivenOutAgainWhileAViewShowsIt) {
  RunForEachKind(
      [](Peer& importer, const Client& client, peermap_memory_kind kind) {
        // It keeps the backing block or pool alive, whose room the driver would use again.
        const Buffer neighbour = Buffer::Alloc(kPage, FirstDevice(), kind);
        Buffer freed = Buffer::Alloc(kPage, FirstDevice(), kind);
        importer.Send(ExportFilled(client, freed, 1));
        importer.Sync();
        freed.Close();
        client.Trim();
        const Buffer next = Buffer::Alloc(kPage, FirstDevice(), kind);
        Fill(next.data(), kPage, 2);
        importer.Sync();
        importer.Sync();
      },
      [](Peer& owner, const Client& client, peermap_memory_kind /*kind*/) {
        const View view = client.Open(owner.Receive<Token>());
        owner.Sync();
        owner.Sync();
        EXPECT_TRUE(Holds(view, 1));
        owner.Sync();
      });
}

TEST_F(Lifetime, FreeAndCloseDoNotWaitForUnrelatedWork) {
  RunPair(Serve(1), [](Peer& owner) {
    const Client client = Attach({.cache_max_count = 0});
    View view = client.Open(owner.ReceiveVector<Token>()[0]);
    Buffer buffer = Buffer::Alloc(kChunk, FirstDevice(), PlainKind());
    client.Export(buffer);
    const Stream stream = Stream::Create(FirstDevice());
    Gate gate(stream);
    buffer.Close();
    view.Close();
    gate.Open();
    EXPECT_EVENTUALLY(client.GetStats().mappings == 0);
  });
}

TEST_F(Lifetime, AFreeThatNobodyAnnouncedIsNoticedAndIdleMappingsGoUnprompted) {
  RunForEachKind(
      [&](Peer& importer, const Client& client, peermap_memory_kind kind) {
        Memory memory(kChunk, kind);
        importer.Send(client.Export(memory.data()));
        importer.Sync();
        memory.Free();
        // Neither rank calls the library meanwhile.
        EXPECT_EVENTUALLY(Listed() == 0);
        importer.Sync();
      },
      [](Peer& owner, const Client& client, peermap_memory_kind /*kind*/) {
        const auto token = owner.Receive<Token>();
        client.Open(token);
        owner.Sync();
        owner.Sync();
        EXPECT_EQ(client.GetStats().mappings, 0);
        EXPECT_EQ(TryOpen(client, token), PEERMAP_STALE);
      });
}

TEST_F(Lifetime, AViewOutlivesItsKilledOwner) {
  RunPair(Serve(3), [&](Peer& owner) {
    const Client client = Attach();
    const auto tokens = owner.ReceiveVector<Token>();
    View view = client.Open(tokens[0]);
    client.Open(tokens[1]);
    owner.Kill();
    EXPECT_EVENTUALLY(Listed() == 1);
    EXPECT_EQ(Entry()["state"].text(), "orphaned");
    for (const Token& token : tokens) EXPECT_REFUSED(STALE, "owner", client.Open(token));
    EXPECT_TRUE(Holds(view, 0));
    view.Close();
    EXPECT_EVENTUALLY(Listed() == 0);
  });
}

TEST_F(Lifetime, ExitAndDeathReleaseHoldsButAPauseDoesNot) {
  const auto owner = [&](Rank& rank) {
    const Client client = Attach();
    const Memory memory;
    const Token token = client.Export(memory.data());
    for (const int peer : {1, 2}) rank.peer(peer).Send(token);
    rank.Barrier();
    EXPECT_EQ(Entry()["holders"].size(), 2);
    rank.peer(2).Pause();
    rank.peer(1).Sync();
    EXPECT_EVENTUALLY(Entry()["holders"].size() == 1);
    EXPECT_EQ(Entry()["holders"][0]["pid"].integer(), rank.peer(2).pid());
    rank.peer(2).Kill();
    EXPECT_EVENTUALLY(Entry()["holders"].size() == 0 && Listed("clients") == 1);
  };
  const auto importer = [](Rank& rank) {
    Client client = Attach();
    // Neither is ever closed.
    client.Open(rank.peer(0).Receive<Token>()).TakeHandle();
    client.TakeHandle();
    rank.Barrier();
    rank.peer(0).Sync();
  };
  RunRanks({{owner}, {importer}, {importer}});
}

TEST_F(Lifetime, TheLastDisconnectEndsExportsAndIdleMappingsButNotWhatIsOpen) {
  RunPair(
      [](Peer& leaver) {
        const Client client = Attach();
        const Memory open;
        const Memory idle;
        leaver.SendVector<Token>({ExportFilled(client, open, 1), client.Export(idle.data())});
        const auto token = leaver.Receive<Token>();
        EXPECT_EQ(TryOpen(client, token), PEERMAP_OK);
        leaver.Sync();
        EXPECT_TRUE(GoesStale(client, token));
        leaver.Sync();
        leaver.AwaitExit();
      },
      [&](Peer& peer) {
        Client first = Attach();
        Client last = Attach();
        const auto tokens = peer.ReceiveVector<Token>();
        View view = first.Open(tokens[0]);
        first.Open(tokens[1]);
        const Buffer buffer = Buffer::Alloc(kChunk, FirstDevice());
        const Token token = ExportFilled(first, buffer, 2);
        first.Close();
        peer.Send(token);
        peer.Sync();
        EXPECT_EQ(last.GetStats().mappings, 2);
        last.Close();
        peer.Sync();

        EXPECT_EVENTUALLY(OwnedOrHeld() == 1);
        EXPECT_TRUE(Holds(view, 1));
        EXPECT_TRUE(Holds(buffer.data(), kChunk, 2));
        view.Close();
        EXPECT_EVENTUALLY(OwnedOrHeld() == 0);
        EXPECT_TRUE(Holds(Attach().Open(tokens[0]), 1));
      });
}

TEST_F(Lifetime, WithoutTheDaemonCachedOpensWorkAndStillGoStale) {
  RunPair(
      [](Peer& importer) {
        const Client client = Attach();
        const Memory kept;
        Buffer freed = Buffer::Alloc(kChunk, FirstDevice());
        importer.SendVector<Token>({ExportFilled(client, kept, 1), ExportFilled(client, freed, 2)});
        importer.Sync();
        freed.Close();
        importer.Send(client.Export(At(kept.data(), kPage), kPage));
        importer.AwaitExit();
      },
      [&](Peer& owner) {
        const Client client = Attach();
        const auto tokens = owner.ReceiveVector<Token>();
        client.Open(tokens[0]);
        const View view = client.Open(tokens[1]);
        daemon_.Kill();
        EXPECT_NE(peermap_ping(client.get(), PEERMAP_MILLISECONDS(100)), PEERMAP_OK);
        EXPECT_TRUE(Holds(client.Open(tokens[1]), 2));
        owner.Sync();
        EXPECT_TRUE(Holds(client.Open(owner.Receive<Token>()), SeedAt(1, kPage)));
        EXPECT_EQ(TryOpen(client, tokens[1]), PEERMAP_STALE);
        EXPECT_TRUE(Holds(view, 2));
      });
}

TEST_F(Lifetime, TheDaemonLetsGoOfADescriptorAfterAFreeOrADeath) {
  const size_t idle = daemon_.CountDescriptors();
  RunAlone([&] {
    if (!OnHost()) RequireVmm();
    const Client client = Attach();
    Buffer kept = Buffer::Alloc(kChunk, FirstDevice());
    client.Export(kept);
    const size_t before = daemon_.CountDescriptors();
    Buffer announced = Buffer::Alloc(kChunk, FirstDevice());
    Memory silent(kChunk, OnHost() ? PEERMAP_MEMORY_HOST : PEERMAP_MEMORY_VMM);
    client.ExportBatch({{announced.data(), 0}, {silent.data(), 0}});
    EXPECT_EQ(daemon_.CountDescriptors(), before + 2);
    announced.Close();
    EXPECT_EVENTUALLY(daemon_.CountDescriptors() == before + 1);
    silent.Free();
    EXPECT_EVENTUALLY(daemon_.CountDescriptors() == before);
    DieNow();
  });
  EXPECT_EVENTUALLY(daemon_.CountDescriptors() <= idle);
}

TEST_F(Lifetime, TrimDropsIdleMappingsAndFreedExportsBeforeItReturns) {
  RunPair(Serve(2), [&](Peer& owner) {
    const Client client = Attach();
    const auto tokens = owner.ReceiveVector<Token>();
    const View view = client.Open(tokens[0]);
    client.Open(tokens[1]);
    const Memory kept;
    Memory freed;
    client.ExportBatch({{kept.data(), 0}, {freed.data(), 0}});
    freed.Free();
    client.Trim();
    const Stats stats = client.GetStats();
    EXPECT_EQ(stats.exports, 1);
    EXPECT_EQ(stats.mappings, 1);
    EXPECT_EQ(stats.idle_bytes, 0);
    client.Ping();
    EXPECT_EQ(OwnedOrHeld(), 2);
    EXPECT_TRUE(Holds(view, 0));
  });
}

TEST_F(ReclaimAlone, MemoryReturnsWhenItsOwnerFreesItAndAnIdleImporterDoesNothing) {
  RunPair(
      [](Peer& importer) {
        const Client client = Attach();
        RequireVmm();
        std::vector kinds = {PEERMAP_MEMORY_VMM};
        // On some ROCm releases the export alone pins legacy memory.
        if (Backend() != PEERMAP_BACKEND_HIP) kinds.push_back(PEERMAP_MEMORY_LEGACY);
        importer.Send(kinds.size());
        for (const peermap_memory_kind kind : kinds) {
          Memory memory(kGiB, kind);
          importer.Send(client.Export(memory.data()));
          importer.Sync();
          const size_t low = Gpu().FreeMemory();
          memory.Free();
          EXPECT_EVENTUALLY(Returned(low)) << "kind " << kind;
        }
        importer.Sync();
      },
      [](Peer& owner) {
        const Client client = Attach();
        for (auto left = owner.Receive<size_t>(); left > 0; --left) {
          client.Open(owner.Receive<Token>());
          owner.Sync();
        }
        owner.Sync();
      });
}

TEST_F(ReclaimAlone, ADeadOwnersMemoryReturnsWithItsLastView) {
  RunPair(
      [](Peer& importer) {
        const Client client = Attach();
        const Buffer buffer = Buffer::Alloc(kGiB, FirstDevice());
        Fill(buffer.data(), kPage, 1);
        importer.Send(client.Export(buffer.data(), kPage));
        importer.AwaitExit();
      },
      [](Peer& owner) {
        const Client client = Attach();
        const auto token = owner.Receive<Token>();
        View view = client.Open(token);
        owner.Kill();
        EXPECT_TRUE(GoesStale(client, token));
        EXPECT_TRUE(Holds(view, 1));
        const size_t low = Gpu().FreeMemory();
        view.Close();
        EXPECT_EVENTUALLY(Returned(low));
      });
}

}  // namespace
}  // namespace peermap::testing
