// The cache of mappings: counting, bounds, eviction and threads.
#include <array>
#include <atomic>
#include <barrier>
#include <bit>
#include <thread>

#include "tests/conformance/fixture.h"

namespace peermap::testing {
namespace {

using Cache = DaemonTest;

// Opens and closes the token, and says whether that found it cached.
bool WasCached(const Client& client, const Token& token) {
  const uint64_t imports = client.GetStats().imports;
  client.Open(token);
  return client.GetStats().imports == imports;
}

// The importer of three allocations, of which the cache has room for two.
std::function<void(Peer&)> ExpectLeastRecentlyUsedToGo(const ConnectOptions& options) {
  return [=](Peer& owner) {
    const Client client = Attach(options);
    const auto tokens = owner.ReceiveVector<Token>();
    for (const int index : {0, 1, 0, 2}) client.Open(tokens[index]);
    EXPECT_EVENTUALLY(client.GetStats().mappings == 2);
    EXPECT_EQ(client.GetStats().idle_bytes, 2 * kChunk);
    EXPECT_TRUE(WasCached(client, tokens[0]));
    EXPECT_TRUE(WasCached(client, tokens[2]));
    EXPECT_FALSE(WasCached(client, tokens[1]));
    EXPECT_TRUE(Holds(client.Open(tokens[1]), 1));
  };
}

TEST_F(Cache, CountsViewsAndKeepsTheMappingWhenTheLastCloses) {
  RunPair(Serve(1), [&](Peer& owner) {
    const Client client = Attach();
    const Token token = owner.ReceiveVector<Token>()[0];
    const auto dumped_views = [&] { return Entry()["holders"][0]["views"].integer(); };
    View first = client.Open(token);
    View second = client.Open(token);
    void* data = first.data();
    EXPECT_EQ(second.data(), data);
    EXPECT_EQ(client.GetStats().views, 2);
    EXPECT_EQ(dumped_views(), 2);

    first.Close();
    client.Trim();
    EXPECT_TRUE(Holds(second, 0));
    EXPECT_EQ(client.GetStats().idle_mappings, 0);
    EXPECT_EQ(dumped_views(), 1);

    second.Close();
    const Stats idle = client.GetStats();
    EXPECT_EQ(idle.views, 0);
    EXPECT_EQ(idle.idle_mappings, 1);
    EXPECT_EQ(idle.idle_bytes, kChunk);
    EXPECT_EQ(dumped_views(), 0);

    daemon_.Pause();
    EXPECT_EQ(client.Open(token, {.timeout = Timeout(0)}).data(), data);
    daemon_.Resume();
    EXPECT_EQ(client.GetStats().cache_hits, 2);
    EXPECT_EQ(client.GetStats().imports, 1);
  });
}

TEST_F(Cache, EvictsTheLeastRecentlyUsedByCount) {
  // An option outranks the environment.
  RunPair(Serve(3), ExpectLeastRecentlyUsedToGo({.cache_max_count = 2}), {},
          {.environment = {{"PEERMAP_CACHE_MAX_COUNT", "100"}}});
  RunPair(Serve(3), ExpectLeastRecentlyUsedToGo({}), {},
          {.environment = {{"PEERMAP_CACHE_MAX_COUNT", "2"}}});
}

TEST_F(Cache, EvictsTheLeastRecentlyUsedByBytes) {
  constexpr int64_t kBytes = (2 * kChunk) + kPage;
  RunPair(Serve(3), ExpectLeastRecentlyUsedToGo({.cache_max_bytes = kBytes}));
  RunPair(Serve(3), ExpectLeastRecentlyUsedToGo({}), {},
          {.environment = {{"PEERMAP_CACHE_MAX_BYTES", std::to_string(kBytes)}}});
}

TEST_F(Cache, NeverEvictsAMappingInUse) {
  RunPair(Serve(4), [&](Peer& owner) {
    const Client client = Attach({.cache_max_count = 0, .cache_max_bytes = 1});
    std::vector<View> views = client.OpenBatch(owner.ReceiveVector<Token>());
    views.pop_back();
    EXPECT_EVENTUALLY(client.GetStats().mappings == 3);
    for (size_t i = 0; i < views.size(); ++i) EXPECT_TRUE(Holds(views[i], i));
    views.clear();
    // Eviction gives up the hold too.
    EXPECT_EVENTUALLY(OwnedOrHeld() == 0);
  });
}

TEST_F(Cache, PassesOverTheOldestMappingWhileItIsInUse) {
  // So many that the oldest shares its lock, and its list, with others.
  constexpr size_t kCount = 70;
  RunPair(Serve(kCount), [&](Peer& owner) {
    const Client client = Attach();
    const auto tokens = owner.ReceiveVector<Token>();
    for (const Token& token : tokens) client.Open(token);
    View oldest = client.Open(tokens[0]);
    const Client strict = Attach({.cache_max_count = 1});
    EXPECT_EVENTUALLY(client.GetStats().mappings == 2);
    EXPECT_TRUE(Holds(oldest, 0));
    EXPECT_TRUE(WasCached(client, tokens.back()));

    // Its close makes it the newest.
    oldest.Close();
    EXPECT_EVENTUALLY(client.GetStats().mappings == 1);
    EXPECT_TRUE(WasCached(client, tokens[0]));
  });
}

TEST_F(Cache, RefusesATokenThatIsOneBitOffTheOneJustOpened) {
  RunPair(Serve(1), [&](Peer& owner) {
    const Client client = Attach();
    const Token token = owner.ReceiveVector<Token>()[0];
    for (size_t bit = 0; bit < 8 * sizeof token; ++bit) {
      client.Open(token);
      auto bytes = std::bit_cast<std::array<uint8_t, sizeof token>>(token);
      bytes.at(bit / 8) ^= 1 << (bit % 8);
      EXPECT_EQ(TryOpen(client, std::bit_cast<Token>(bytes)), PEERMAP_INVALID_ARGUMENT) << bit;
    }
    EXPECT_EQ(client.GetStats().views, 0);
  });
}

TEST_F(Cache, HandlesShareItAndTheLatestBoundHolds) {
  RunPair(Serve(3), [&](Peer& owner) {
    const Client first = Attach({.cache_max_count = 3});
    const Client second = Attach();
    const auto tokens = owner.ReceiveVector<Token>();
    first.OpenBatch(tokens);
    for (const Token& token : tokens) EXPECT_TRUE(WasCached(second, token));
    EXPECT_EQ(Listed("clients"), 2);

    const Client strict = Attach({.cache_max_count = 1});
    EXPECT_EVENTUALLY(first.GetStats().mappings == 1);
    const Client silent = Attach();
    silent.OpenBatch(tokens);
    EXPECT_EVENTUALLY(first.GetStats().mappings == 1);
  });
}

TEST_F(Cache, CloseAfterKeepsTheMemoryMappedUntilTheStreamHasPassed) {
  RunForEachKind(
      [](Peer& importer, const Client& client, peermap_memory_kind kind) {
        const Memory memory(kChunk, kind);
        const Buffer decoy = Buffer::Alloc(kPage, kHost);
        importer.SendVector<Token>({ExportFilled(client, memory, 1), client.Export(decoy)});
        importer.Sync();
        EXPECT_TRUE(Holds(memory.data(), kChunk, 3));
      },
      [](Peer& owner, const Client& client, peermap_memory_kind /*kind*/) {
        Attach({.cache_max_count = 0});
        std::vector<View> views = client.OpenBatch(owner.ReceiveVector<Token>());
        const peermap_view copy = views[0].get();
        const Stream stream = Stream::Create(FirstDevice());
        Gate gate(stream);
        EnqueueAdd(stream, views[0].data(), kChunk, 2);
        views[0].CloseAfter(stream);
        EXPECT_EQ(peermap_close(&copy), PEERMAP_INVALID_ARGUMENT);
        // The decoy is closed later, so once it has gone, eviction has had its chance.
        views[1].Close();
        EXPECT_EVENTUALLY(client.GetStats().mappings <= 1);
        EXPECT_EQ(client.GetStats().mappings, 1);
        gate.Open();
        stream.Synchronize(kPatience);
        EXPECT_EVENTUALLY(client.GetStats().mappings == 0);
        owner.Sync();
      });
}

constexpr int kThreads = 8;

void OnThreads(const std::function<void(int)>& work) {
  std::barrier start(kThreads);
  std::vector<std::jthread> threads(kThreads);
  for (int index = 0; index < kThreads; ++index) {
    threads[index] = std::jthread([&, index] {
      if (!OnHost()) Gpu();
      start.arrive_and_wait();
      EXPECT_NO_THROW(work(index));
    });
  }
}

TEST_F(Cache, ThreadsThatRaceToOpenOneAllocationImportItOnce) {
  constexpr size_t kCount = 20;
  RunPair(Serve(kCount, kPage), [&](Peer& owner) {
    const Client client = Attach();
    const auto tokens = owner.ReceiveVector<Token>();
    std::vector<std::vector<View>> views(kThreads);
    OnThreads([&](int thread) {
      for (const Token& token : tokens) views[thread].push_back(client.Open(token));
    });
    EXPECT_EQ(client.GetStats().imports, kCount);
    for (const std::vector<View>& opened : views) {
      for (size_t i = 0; i < kCount; ++i) EXPECT_EQ(opened.at(i).data(), views[0].at(i).data());
    }
  });
}

TEST_F(Cache, ThreadsOpenCloseExportAndTrimWhileItEvicts) {
  RunPair(Serve(6, kPage), [](Peer& owner) {
    const Client shared = Attach({.cache_max_count = 2});
    const auto tokens = owner.ReceiveVector<Token>();
    const Memory common;
    OnThreads([&](int thread) {
      for (int round = 0; round < 60; ++round) {
        const size_t index = (thread + round) % tokens.size();
        const View view = shared.Open(tokens[index]);
        for (int warm = 0; warm < 50; ++warm) shared.Open(tokens[index]);
        EXPECT_TRUE(Holds(view, index));
        EXPECT_EQ(shared.Open(shared.Export(common.data())).data(), common.data());
        if (round % kThreads != thread) continue;
        const Client own = Client::Connect();
        const Buffer buffer = Buffer::Alloc(kPage, FirstDevice());
        own.OpenBatch({own.Export(buffer), tokens[round % tokens.size()]});
        const Event event = Event::Create(FirstDevice());
        EXPECT_TRUE(own.OpenEvent(own.Export(event)).Query());
        own.Trim();
      }
    });
    shared.Trim();
    EXPECT_EQ(shared.GetStats().views, 0);
    EXPECT_EQ(shared.GetStats().mappings, 0);
    EXPECT_EVENTUALLY(shared.GetStats().exports == 1);
  });
}

TEST_F(Cache, OnlyOneOfManyThreadsClosesAView) {
  RunPair(Serve(1), [](Peer& owner) {
    const Client client = Attach();
    const Token token = owner.ReceiveVector<Token>()[0];
    std::vector<peermap_view> views(2000);
    for (peermap_view& view : views) view = client.Open(token).TakeHandle();
    std::atomic<size_t> closed = 0;
    OnThreads([&](int /*thread*/) {
      for (const peermap_view& view : views) closed += peermap_close(&view) == PEERMAP_OK ? 1 : 0;
    });
    EXPECT_EQ(closed, views.size());
    EXPECT_EQ(client.GetStats().views, 0);
  });
}

}  // namespace
}  // namespace peermap::testing
