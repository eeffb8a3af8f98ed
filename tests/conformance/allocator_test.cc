// What is special to each GPU allocator: VMM chunks, pools, and memory that cannot be shared.
#include <sys/resource.h>

#include <stdexcept>

#include "tests/conformance/fixture.h"

namespace peermap::testing {
namespace {

using Allocators = GpuTest;

TEST_F(Allocators, ARangeOverChunksIsContiguousAndEachChunkIsImportedOnceAsItGrows) {
  constexpr size_t kStart = kChunk - kPage;
  RunPair(
      [](Peer& importer) {
        const Client client = Attach();
        Segment segment(/*chunks=*/5, /*mapped=*/3);
        Fill(segment.chunk(0), 3 * kChunk, 1);
        importer.Send(client.Export(segment.chunk(0) + kStart, kChunk + (2 * kPage)));
        importer.Sync();
        importer.Send(client.Export(segment.chunk(1) + kPage));
        segment.Map(3);
        Fill(segment.chunk(3), kChunk, SeedAt(1, 3 * kChunk));
        importer.Send(client.Export(segment.chunk(1), 3 * kChunk));
        importer.Sync();
        EXPECT_TRUE(Holds(segment.chunk(1), 3 * kChunk, 2));
      },
      [&](Peer& owner) {
        const Client client = Attach();
        const auto token = owner.Receive<Token>();
        const View straddling = client.Open(token);
        EXPECT_EQ(straddling.kind(), PEERMAP_MEMORY_VMM);
        EXPECT_EQ(straddling.size(), kChunk + (2 * kPage));
        EXPECT_TRUE(Holds(straddling, SeedAt(1, kStart)));
        EXPECT_EQ(client.GetStats().imports, 3);
        const uint64_t round_trips = client.GetStats().round_trips;
        EXPECT_EQ(client.Open(token).data(), straddling.data());
        EXPECT_EQ(client.GetStats().round_trips, round_trips);
        EXPECT_EQ(Listed("ranges"), 1);
        EXPECT_EQ(Listed(), 3);
        owner.Sync();

        const View rest_of_chunk = client.Open(owner.Receive<Token>());
        EXPECT_EQ(rest_of_chunk.size(), kChunk - kPage);
        EXPECT_TRUE(Holds(rest_of_chunk, SeedAt(1, kChunk + kPage)));
        const View grown = client.Open(owner.Receive<Token>());
        EXPECT_TRUE(Holds(grown, SeedAt(1, kChunk)));
        EXPECT_EQ(client.GetStats().imports, 4);
        Fill(grown.data(), grown.size(), 2);
        EXPECT_TRUE(Holds(At(straddling.data(), kPage), kChunk, 2));
        owner.Sync();
      });
}

TEST_F(Allocators, ARemappedChunkIsNewWhileAnOpenViewKeepsTheOld) {
  RunPair(
      [](Peer& importer) {
        const Client client = Attach();
        Segment segment(/*chunks=*/3, /*mapped=*/3);
        Fill(segment.chunk(0), 3 * kChunk, 1);
        importer.SendVector(client.ExportBatch(
            {{segment.chunk(0), 3 * kChunk}, {segment.chunk(1), 0}, {segment.chunk(2), 0}}));
        importer.Sync();
        segment.Unmap(1);
        segment.Map(1);
        Fill(segment.chunk(1), kChunk, 9);
        importer.Send(client.Export(segment.chunk(0), 3 * kChunk));
        importer.AwaitExit();
      },
      [](Peer& owner) {
        const Client client = Attach();
        const auto old = owner.ReceiveVector<Token>();
        View before = client.Open(old[0]);
        owner.Sync();
        const auto token = owner.Receive<Token>();
        EXPECT_EQ(TryOpen(client, old[0]), PEERMAP_STALE);
        EXPECT_EQ(TryOpen(client, old[1]), PEERMAP_STALE);
        EXPECT_EQ(TryOpen(client, old[2]), PEERMAP_OK);
        const View after = client.Open(token);
        EXPECT_EQ(client.GetStats().imports, 4);
        EXPECT_TRUE(Holds(before, 1));
        before.Close();
        client.Trim();
        EXPECT_TRUE(Holds(after.data(), kChunk, 1));
        EXPECT_TRUE(Holds(At(after.data(), kChunk), kChunk, 9));
        EXPECT_TRUE(Holds(At(after.data(), 2 * kChunk), kChunk, SeedAt(1, 2 * kChunk)));
      });
}

TEST_F(Allocators, AnUnmappedChunkTakesItsRangesWithItAndLeavesAHole) {
  RunPair(
      [&](Peer& importer) {
        const Client client = Attach();
        Segment segment(/*chunks=*/4, /*mapped=*/3);
        Fill(segment.chunk(0), 3 * kChunk, 1);
        importer.Send(client.Export(segment.chunk(0), 3 * kChunk));
        importer.Send(client.Export(segment.chunk(0)));
        importer.Sync();
        segment.Unmap(1);
        EXPECT_REFUSED(INVALID_ARGUMENT, "mapped|hole",
                       client.Export(segment.chunk(0), 3 * kChunk));
        EXPECT_REFUSED(INVALID_ARGUMENT, "mapped|hole",
                       client.Export(segment.chunk(2), kChunk + 1));
        EXPECT_REFUSED(INVALID_ARGUMENT, "mapped|freed", client.Export(segment.chunk(1)));
        EXPECT_EVENTUALLY(Listed("ranges") == 0 && Listed() == 2);
        importer.Sync();
        importer.AwaitExit();
      },
      [](Peer& owner) {
        const Client client = Attach();
        const auto range = owner.Receive<Token>();
        client.Open(range);
        const View first = client.Open(owner.Receive<Token>());
        owner.Sync();
        owner.Sync();
        EXPECT_EQ(TryOpen(client, range), PEERMAP_STALE);
        EXPECT_TRUE(Holds(first, 1));
      });
}

// Alone, since each change of a mapping waits its turn on a busy GPU.
TEST_F(Allocators, HundredsOfChunksAloneNeedFewDescriptors) {
  constexpr size_t kChunks = 800;
  // Every kernel costs a context switch on a busy GPU. This reaches the last chunk.
  constexpr size_t kStride = 47;
  const RankOptions frugal{.prepare = [] {
    const rlimit limit{.rlim_cur = 256, .rlim_max = 256};
    CheckCall(setrlimit(RLIMIT_NOFILE, &limit), "setrlimit");
  }};
  RunPair(
      [&](Peer& importer) {
        const Client client = Attach();
        const Segment segment(kChunks, kChunks);
        std::vector<Range> ranges(kChunks);
        for (size_t i = 0; i < kChunks; ++i) ranges[i] = {segment.chunk(i), kChunk};
        for (size_t i = 0; i < kChunks; i += kStride) Fill(segment.chunk(i), kPage, i);
        importer.SendVector(client.ExportBatch(ranges));
        importer.Send(client.Export(segment.chunk(0), kChunks * kChunk));
        importer.AwaitExit();
      },
      [&](Peer& owner) {
        const Client client = Attach();
        const uint64_t round_trips = client.GetStats().round_trips;
        const std::vector<View> views = client.OpenBatch(owner.ReceiveVector<Token>());
        EXPECT_EQ(client.GetStats().round_trips, round_trips + 1);
        const View whole = client.Open(owner.Receive<Token>());
        EXPECT_EQ(client.GetStats().imports, kChunks);
        for (size_t i = 0; i < kChunks; ++i) {
          ASSERT_EQ(views[i].data(), At(whole.data(), i * kChunk));
          ASSERT_TRUE(i % kStride != 0 || Holds(views[i].data(), kPage, i)) << i;
        }
      },
      frugal, frugal);
}

TEST_F(Allocators, APoolServesManyAllocationsAndMayGrow) {
  RunPair(
      [](Peer& importer) {
        const Client client = Attach();
        RequirePools();
        const Memory first(5000, PEERMAP_MEMORY_POOL);
        const Memory second(kPage, PEERMAP_MEMORY_POOL);
        importer.SendVector<Token>(
            {ExportFilled(client, first, 1), ExportFilled(client, second, 2)});
        EXPECT_REFUSED(INVALID_ARGUMENT, "end", client.Export(first.data(), 5001));
        importer.Sync();
        const Memory large(32 * kChunk, PEERMAP_MEMORY_POOL);
        importer.Send(ExportFilled(client, large, 3));
        importer.AwaitExit();
      },
      [](Peer& owner) {
        const Client client = Attach();
        const auto tokens = owner.ReceiveVector<Token>();
        std::vector<View> views = client.OpenBatch(tokens);
        EXPECT_TRUE(Holds(views[0], 1));
        views[0].Close();
        client.Trim();
        owner.Sync();
        EXPECT_TRUE(Holds(client.Open(owner.Receive<Token>()), 3));
        EXPECT_TRUE(Holds(views[1], 2));
        views.clear();
        client.Trim();
        EXPECT_TRUE(Holds(client.Open(tokens[0]), 1));
      });
}

TEST_F(Allocators, WhatCannotBeSharedIsRefusedWithTheReasonAndTheRemedy) {
  RunAlone([&] {
    const Client client = Attach();
    EXPECT_REFUSED(UNSUPPORTED, "managed.*peermap_alloc",
                   client.Export(Gpu().MallocManaged(kPage)));
    EXPECT_REFUSED(UNSUPPORTED, "pinned.*peermap_alloc", client.Export(Gpu().MallocHost(kPage)));
    if (Gpu().HasExportablePools()) {
      EXPECT_REFUSED(UNSUPPORTED, "pool.*(descriptor|handle type)",
                     client.Export(Gpu().PoolAlloc(nullptr, kPage)));
    }
    if (Gpu().HasVmm()) {
      Segment segment(/*chunks=*/2, /*mapped=*/1);
      segment.Map(1, /*exportable=*/false);
      const char* why = "VMM.*(descriptor|handle ?type)";
      EXPECT_REFUSED(UNSUPPORTED, why, client.Export(segment.chunk(1)));
      EXPECT_REFUSED(UNSUPPORTED, why, client.Export(segment.chunk(0), 2 * kChunk));
    }
    EXPECT_EQ(Listed(), 0);
  });
}

peermap_memory_kind KindOf(const Client& client, const Buffer& buffer) {
  return client.Open(client.Export(buffer)).kind();
}

TEST_F(Allocators, AllocGivesVmmUnlessAskedForLegacyMemory) {
  RunAlone([] {
    const Client client = Attach();
    RequireVmm();
    EXPECT_EQ(KindOf(client, Buffer::Alloc(1)), PEERMAP_MEMORY_VMM);
    EXPECT_EQ(KindOf(client, Buffer::Alloc(kChunk + 1)), PEERMAP_MEMORY_VMM);
    EXPECT_EQ(KindOf(client, Buffer::Alloc(kPage, FirstDevice(), PEERMAP_MEMORY_LEGACY)),
              PEERMAP_MEMORY_LEGACY);
    EXPECT_REFUSED(EXHAUSTED, "memory", Buffer::Alloc(size_t{1} << 42));
  });
}

TEST_F(Allocators, AllocFallsBackOnADeviceWithoutVmm) {
  RunAlone(
      [] {
        if (Gpu().HasVmm()) SkipTest("only the fake GPU can be made to lack VMM");
        EXPECT_EQ(KindOf(Attach(), Buffer::Alloc(kPage)), PEERMAP_MEMORY_LEGACY);
        EXPECT_REFUSED(UNSUPPORTED, "VMM", Buffer::Alloc(kPage, FirstDevice(), PEERMAP_MEMORY_VMM));
      },
      {.environment = {{"FAKE_GPU_NO_VMM", "1"}}});
}

TEST_F(Allocators, AWriteThroughAReadOnlyViewOfVmmFaults) {
  RunPair(
      [](Peer& importer) {
        const Client client = Attach();
        RequireVmm();
        const Memory legacy;
        const Memory vmm(kChunk, PEERMAP_MEMORY_VMM);
        importer.SendVector<Token>({ExportFilled(client, legacy, 1), ExportFilled(client, vmm, 1)});
        importer.AwaitExit();
        EXPECT_TRUE(Holds(vmm.data(), kChunk, 2));
      },
      [](Peer& owner) {
        const Client client = Attach();
        const auto tokens = owner.ReceiveVector<Token>();
        const std::vector<View> views = client.OpenBatch(tokens, {.read_only = true});
        EXPECT_FALSE(views[0].write_protected());
        EXPECT_TRUE(Holds(views[0], 1));
        EXPECT_TRUE(views[1].write_protected());
        const View writable = client.Open(tokens[1]);
        Fill(writable.data(), kChunk, 2);
        EXPECT_TRUE(Holds(views[1], 2));
        EXPECT_EQ(client.GetStats().imports, 2);
        Gpu().LaunchFill(nullptr, views[1].data(), 1, 3);
        EXPECT_THROW(Gpu().Synchronize(), std::runtime_error);
        // The fault has ruined the context, so nothing could be closed.
        DieNow();
      });
}

}  // namespace
}  // namespace peermap::testing
