// Nothing that another process does blocks this process's GPU calls, and memory still comes back.
#include <algorithm>
#include <atomic>
#include <filesystem>
#include <future>
#include <thread>

#include "tests/conformance/ordering.h"

namespace peermap::testing {
namespace {

using Stalls = GpuTest;

constexpr size_t kMebibyte = size_t{1} << 20;
// Long enough for the library to have made a context, and to be waiting in the driver.
constexpr std::chrono::milliseconds kUntilClosing(600);

// A process with one stream held, and another on which it goes on working.
class BusyProcess {
 public:
  // Whether a kernel is enqueued and ends while the other stream is held.
  bool CanWork() {
    auto worked = std::async(std::launch::async, [this] {
      Gpu().LaunchDelay(idle_.native(), {});
      idle_.Synchronize(kPatience);
    });
    const bool ended = worked.wait_for(kPatience / 2) == std::future_status::ready;
    if (!ended) Release();
    return ended;
  }
  void Release() { gate_.Open(); }
  const Stream& idle() const { return idle_; }

 private:
  Stream idle_ = MakeStream();
  Stream held_ = MakeStream();
  Gate gate_{held_};
};

// Takes the device's free memory, but for that much.
std::vector<Memory> LeaveFree(size_t bytes) {
  std::vector<Memory> taken;
  taken.emplace_back(Gpu().FreeMemory() - bytes);
  return taken;
}

// The body of a rank that sends a token of each kind, and frees them all between two Syncs.
void ServeAndFree(Peer& importer) {
  const Client client = Attach();
  std::vector<Memory> memory = OneOfEachKind();
  importer.SendVector(ExportAll(client, memory));
  importer.Sync();
  memory.clear();
  importer.AwaitExit();
}

TEST_F(Stalls, APeersFreeBlocksNeitherLaunchesNorWaitsNorCallbacks) {
  RunPair(ServeAndFree, [&](Peer& owner) {
    const Client client = Attach();
    client.OpenBatch(owner.ReceiveVector<Token>());
    const Timeline timeline = client.CreateTimeline();
    BusyProcess process;
    owner.Sync();
    EXPECT_EVENTUALLY(client.GetStats().mappings == 0);
    std::this_thread::sleep_for(kUntilClosing);
    ASSERT_TRUE(process.CanWork());
    timeline.Wait(process.idle(), 1);
    timeline.Signal(1);
    std::atomic<bool> called = false;
    process.idle().Notify([](void* flag) { *static_cast<std::atomic<bool>*>(flag) = true; },
                          &called);
    EXPECT_EVENTUALLY(called.load());
    process.Release();
    EXPECT_EVENTUALLY(Listed() == 0);
  });
}

TEST_F(Stalls, NorDoesAPeersDeathOrTheEndOfItsTimelineAndChannel) {
  RunEnds(
      [](Peer& other, End& end) {
        const Timeline timeline = end.client.CreateTimeline();
        const Memory memory;
        other.SendVector<Token>({timeline.Export(), end.client.Export(memory.data())});
        other.Sync();
        timeline.Signal(1);
        other.Sync();
        DieNow();
      },
      [](Peer& other, End& end) {
        const auto tokens = other.ReceiveVector<Token>();
        Timeline timeline = end.client.OpenTimeline(tokens[0]);
        end.client.Open(tokens[1]);
        timeline.Wait(end.stream, 1);
        other.Sync();
        end.stream.Synchronize(kPatience);
        BusyProcess process;
        other.Sync();
        other.AwaitExit();
        timeline = Timeline();
        end.channel = Channel();
        EXPECT_EVENTUALLY(end.client.GetStats().mappings == 0);
        std::this_thread::sleep_for(kUntilClosing);
        EXPECT_TRUE(process.CanWork());
      });
}

TEST_F(Stalls, NorDoesAPeersClosingOfABufferThatThisProcessHasFreed) {
  RunPair(
      [&](Peer& importer) {
        const Client client = Attach();
        Buffer buffer = Buffer::Alloc(kChunk, FirstDevice(), PEERMAP_MEMORY_LEGACY);
        importer.Send(ExportFilled(client, buffer, 1));
        importer.Sync();
        void* data = buffer.data();
        buffer = Buffer();
        std::this_thread::sleep_for(kMoment);
        BusyProcess process;
        importer.Sync();
        EXPECT_EVENTUALLY(Listed() == 0);
        std::this_thread::sleep_for(kUntilClosing);
        EXPECT_TRUE(process.CanWork());
        process.Release();
        EXPECT_EVENTUALLY(GetPointerInfo(data).buffer_id == 0);
      },
      [](Peer& owner) {
        const Client client = Attach();
        View view = client.Open(owner.Receive<Token>());
        owner.Sync();
        owner.Sync();
        EXPECT_TRUE(Holds(view, 1));
        view.Close();
        owner.AwaitExit();
      });
}

TEST_F(Stalls, TheContextForClosingAndItsThreadGoSoonAfterwardsAlone) {
  RunPair(ServeAndFree, [&](Peer& owner) {
    const Client client = Attach();
    client.OpenBatch(owner.ReceiveVector<Token>());
    const size_t before = Gpu().FreeMemory();
    owner.Sync();
    EXPECT_EVENTUALLY(Listed() == 0);
    EXPECT_EVENTUALLY(Gpu().FreeMemory() >= before);
    const auto has_closer = [] {
      return std::ranges::any_of(
          std::filesystem::directory_iterator("/proc/self/task"),
          [](const auto& task) { return ReadFile(task.path() / "comm") == "peermap-closer\n"; });
    };
    EXPECT_EVENTUALLY(!has_closer());
  });
}

// The body of a rank that frees an allocation for each FollowAFree of its peer.
void FreeInTurns(Peer& importer) {
  const Client client = Attach();
  while (importer.Receive<bool>()) {
    const Memory memory;
    importer.Send(client.Export(memory.data()));
    importer.Sync();
  }
}

void FollowAFree(const Client& client, Peer& owner) {
  owner.Send(true);
  client.Open(owner.Receive<Token>());
  owner.Sync();
  EXPECT_EVENTUALLY(client.GetStats().mappings == 0);
}

TEST_F(Stalls, ThatContextIsKeptOnlyOnceFreesRecur) {
  RunPair(FreeInTurns, [&](Peer& owner) {
    RequireFakeCuda();
    const Client client = Attach();
    FollowAFree(client, owner);
    EXPECT_EVENTUALLY(DriverCalls("cuCtxDestroy_v2") == 1U);
    for (unsigned closes = 2; closes < 6; ++closes) {
      FollowAFree(client, owner);
      EXPECT_EVENTUALLY(DriverCalls("cuIpcCloseMemHandle") == closes);
    }
    EXPECT_LT(DriverCalls("cuCtxCreate_v2"), 5U);
    owner.Send(false);
  });
}

TEST_F(Stalls, ThatContextOutlastsAWaitWhoseSignalNeedsAnAllocation) {
  RunPair(FreeInTurns, [&](Peer& owner) {
    const Client client = Attach();
    const Stream stream = MakeStream();
    const Timeline timeline = client.CreateTimeline();
    for (int frees = 0; frees < 2; ++frees) {
      FollowAFree(client, owner);
      std::this_thread::sleep_for(kUntilClosing);
    }
    owner.Send(false);
    timeline.Wait(stream, 1);
    std::this_thread::sleep_for(2 * kUntilClosing);
    auto allocated = std::async(
        std::launch::async, [] { Buffer::Alloc(kChunk, FirstDevice(), PEERMAP_MEMORY_LEGACY); });
    EXPECT_EQ(allocated.wait_for(kPatience / 2), std::future_status::ready);
    timeline.Signal(1);
  });
}

TEST_F(Stalls, DroppingThatContextBlocksNoWaitForLong) {
  RunPair(FreeInTurns, [&](Peer& owner) {
    const Client client = Attach();
    const Timeline timeline = client.CreateTimeline();
    const Stream stream = MakeStream();
    // A timeline's first wait pins memory, which the driver blocks during the drop.
    timeline.Wait(stream, 1);
    timeline.Signal(1);
    stream.Synchronize(kPatience);
    for (int frees = 0; frees < 2; ++frees) {
      FollowAFree(client, owner);
      std::this_thread::sleep_for(kUntilClosing);
    }
    owner.Send(false);
    BusyProcess process;
    std::this_thread::sleep_for(2 * kUntilClosing);
    auto enqueued = std::async(std::launch::async, [&] { timeline.Wait(stream, 2); });
    EXPECT_EQ(enqueued.wait_for(kPatience / 2), std::future_status::ready);
    timeline.Signal(2);
    process.Release();
  });
}

TEST_F(Stalls, AnOpenOfWhatAPeerHasAllocatedInPlaceOfFreedMemoryBlocksNoLaunch) {
  const auto owner = [](Rank& rank) {
    const Client client = Attach();
    // It keeps the backing block alive.
    const Memory neighbour(32);
    for (const size_t size : {32, 64}) {
      const Memory memory(size);
      rank.peer(1).Send(client.Export(memory.data()));
      rank.peer(1).Sync();
    }
  };
  const auto importer = [](Rank& rank) {
    // Otherwise the background close might begin before the open.
    TakeProgress();
    const Client client = Attach();
    client.Open(rank.peer(0).Receive<Token>());
    BusyProcess process;
    rank.peer(0).Sync();
    const auto token = rank.peer(0).Receive<Token>();
    auto opened = std::async(std::launch::async, [&, device = FirstDevice()] {
      client.Open(token, {.device = device, .timeout = kPatience});
    });
    std::this_thread::sleep_for(kUntilClosing);
    EXPECT_TRUE(process.CanWork());
    process.Release();
    opened.get();
    rank.peer(0).Sync();
  };
  const RankOptions options{.environment = {{"FAKE_GPU_CLASHES", "1"}}};
  RunRanks({{owner}, {importer, options}});
}

TEST_F(Stalls, NoContextIsMadeForATrimOrForOtherKindsOfMemory) {
  RunPair(ServeAndFree, [&](Peer& owner) {
    RequireFakeCuda();
    const Client client = Attach();
    const auto tokens = owner.ReceiveVector<Token>();
    client.OpenBatch(tokens);
    client.Trim();
    client.OpenBatch({tokens.begin() + 1, tokens.end()});
    owner.Sync();
    EXPECT_EVENTUALLY(Listed() == 0);
    EXPECT_EQ(DriverCalls("cuCtxCreate_v2"), 0U);
  });
}

// With no room for a context the close is a plain one, which must not meet a pending wait. The
// pipeline always has one, so that new waits have to be held back.
TEST_F(Stalls, MemoryComesBackFromAFullGpuThatAlwaysHasAWaitPendingAlone) {
  RunPair(
      [](Peer& importer) {
        const Client client = Attach();
        const Memory memory;
        importer.Send(client.Export(memory.data()));
        importer.Sync();
        client.Retire(memory.data(), kPatience);
        importer.Sync();
      },
      [](Peer& owner) {
        const Client client = Attach();
        client.Open(owner.Receive<Token>());
        const Stream producer = MakeStream();
        const Stream consumer = MakeStream();
        const Timeline timeline = client.CreateTimeline();
        const std::vector<Memory> taken = LeaveFree(300 * kMebibyte);
        uint64_t value = 0;
        const auto step = [&] {
          if (value >= 3) timeline.Wait(value - 2, kPatience);
          // Only a later enqueue releases this.
          timeline.Wait(consumer, ++value);
          std::this_thread::sleep_for(std::chrono::milliseconds(10));
          EnqueueDelay(producer);
          timeline.Signal(producer, value);
        };
        for (int i = 0; i < 3; ++i) step();
        owner.Sync();
        while (!Readable(owner.fd())) step();
        owner.Sync();
        consumer.Synchronize(kPatience);
      });
}

TEST_F(Stalls, RanksThatCloseAtOnceTakeTurnsAndLeaveTheGpuItsLastMemoryAlone) {
  constexpr int kImporters = 8;
  std::vector<RankSpec> ranks{{[](Rank& rank) {
    RequireFakeCuda();
    const Client client = Attach();
    const Memory memory;
    for (int i = 1; i < rank.size(); ++i) rank.peer(i).Send(client.Export(memory.data()));
    rank.Barrier();
    // Room for three contexts, of which the last would leave next to nothing.
    const std::vector<Memory> taken = LeaveFree(1600 * kMebibyte);
    std::atomic<bool> safe = false;
    client.RetireAsync({memory.data(), 0}, [&] { safe = true; });
    size_t least = Gpu().FreeMemory();
    EXPECT_EVENTUALLY((least = std::min(least, Gpu().FreeMemory())) == 0 || safe);
    EXPECT_GT(least, 250 * kMebibyte);
    rank.Barrier();
  }}};
  const auto importer = [](Rank& rank) {
    const Client client = Attach();
    client.Open(rank.peer(0).Receive<Token>());
    rank.Barrier();
    rank.Barrier();
    EXPECT_EQ(DriverCalls("cuCtxCreate_v2"), 1U);
  };
  ranks.resize(1 + kImporters, {importer, {.environment = {{"FAKE_GPU_CONTEXT_MS", "200"}}}});
  RunRanks(ranks);
}

// The peer that ends the wait might first need this process's background work.
TEST_F(Stalls, AProgressCallIsNotCaughtBehindAWaitThatBeginsWhileItPreparesToClose) {
  const auto owner = [](Rank& rank) { ServeAndFree(rank.peer(1)); };
  const auto importer = [&](Rank& rank) {
    RequireFakeCuda();
    const int descriptor = TakeProgress();
    const Client client = Attach();
    client.OpenBatch(rank.peer(0).ReceiveVector<Token>());
    const Timeline timeline = client.CreateTimeline();
    const Stream stream = MakeStream();
    std::atomic<int> rounds = 0;
    const std::jthread pump([&](const std::stop_token& stop) {
      for (; !stop.stop_requested(); ++rounds) {
        if (Readable(descriptor, std::chrono::milliseconds(5))) Progress();
      }
    });
    rank.peer(0).Sync();
    EXPECT_EVENTUALLY(DriverCalls("cuCtxCreate_v2") == 1U);
    timeline.Wait(stream, 1);
    std::this_thread::sleep_for(kUntilClosing);
    const int before = rounds;
    EXPECT_EVENTUALLY(rounds > before);
    timeline.Signal(1);
    EXPECT_EVENTUALLY(Listed() == 0);
  };
  RunRanks({{owner}, {importer, {.environment = {{"FAKE_GPU_CONTEXT_MS", "300"}}}}});
}

// At the start of each driver call of the application's thread, another thread takes the locks
// that the I/O thread shares with exports and opens. An allocation takes the lock on descriptors.
TEST_F(Stalls, NoDriverCallIsMadeUnderALockThatTheIoThreadNeeds) {
  RunPair(ServeEachKind, [](Peer& owner) {
    RequireFakeGpu();
    static const Client kClient = Attach();
    static const Buffer kOnHost = Buffer::Alloc(kPage, kHost);
    static const std::thread::id kOwnThread = std::this_thread::get_id();
    static int checked = 0;
    const auto tokens = owner.ReceiveVector<Token>();
    std::vector<Memory> memory = OneOfEachKind();
    std::ranges::move(OneOfEachKind(), std::back_inserter(memory));
    using Hook = void (*)(const char*);
    auto* const on_call = reinterpret_cast<void (*)(Hook)>(FindFakeGpuHook("fake_gpu_on_call"));
    on_call([](const char* function) {
      if (std::this_thread::get_id() != kOwnThread) return;
      auto locked = std::async(std::launch::async, [] {
        kClient.Retire(kOnHost.data(), kPatience);
        Buffer::Alloc(kPage, kHost);
      });
      if (locked.wait_for(kPatience / 2) != std::future_status::ready) {
        ADD_FAILURE() << function << " is called under a lock";
        std::abort();
      }
      ++checked;
    });
    const std::vector<View> views = kClient.OpenBatch(tokens);
    for (const View& view : views) kClient.Export(view.data());
    const std::vector<View> own = kClient.OpenBatch(ExportAll(kClient, memory));
    for (const Memory& held : memory) {
      EXPECT_REFUSED(TIMEOUT, "", kClient.Retire(held.data(), std::chrono::seconds(0)));
      EXPECT_REFUSED(STALE, "retired", kClient.Export(held.data()));
    }
    on_call(nullptr);
    EXPECT_GT(checked, 0);
  });
}

}  // namespace
}  // namespace peermap::testing
