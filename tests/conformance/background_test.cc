// The library's unprompted work harms neither its own process nor others, and can be taken over.
#include <dlfcn.h>

#include <atomic>
#include <deque>
#include <optional>
#include <thread>

#include "tests/conformance/holding.h"

namespace peermap::testing {
namespace {

using Background = DaemonTest;
using GpuBackground = GpuTest;

// The body of a rank that sends a token of each kind, and retires them all between two Syncs.
void ServeAndRetire(Peer& importer) {
  const Client client = Attach();
  const std::vector<Memory> memory = OneOfEachKind();
  importer.SendVector(ExportAll(client, memory));
  importer.Sync();
  for (const Memory& one : memory) client.Retire(one.data(), kPatience);
  importer.Sync();
}

// How often the process has made the driver calls of background work. Only a shim counts them.
std::optional<uint64_t> BackgroundDriverCalls() {
  if (!DriverCalls()) return std::nullopt;
  uint64_t calls = 0;
  for (const char* function :
       {"cuIpcCloseMemHandle", "cuMemUnmap", "cuMemFree_v2", "cuEventQuery", "cuCtxSetCurrent",
        "cuPointerGetAttribute", "cuPointerGetAttributes", "hipIpcCloseMemHandle", "hipMemUnmap",
        "hipEventQuery", "hipSetDevice", "hipPointerGetAttribute"}) {
    calls += DriverCalls(function).value_or(0);
  }
  return calls;
}

TEST_F(Background, TakenOverItRunsOnlyInTheApplicationsCalls) {
  RunPair(
      [](Peer& importer) {
        const Client client = Attach();
        const std::vector<Memory> memory = OneOfEachKind();
        const Memory open;
        importer.SendVector(ExportAll(client, memory));
        importer.Send(client.Export(open.data()));
        importer.Sync();
        ExpectHeldBy(client, {open.data(), 0}, importer.pid());
        for (const Memory& idle : memory) ExpectHeldBy(client, {idle.data(), 0}, importer.pid());
        importer.Sync();
        for (const Memory& idle : memory) client.Retire(idle.data(), kPatience);
        client.Retire(open.data(), kPatience);
      },
      [](Peer& owner) {
        const std::thread::id own_thread = std::this_thread::get_id();
        View view;
        std::atomic<int> callbacks = 0;
        const auto count = [&] {
          EXPECT_EQ(std::this_thread::get_id(), own_thread);
          ++callbacks;
        };
        const Client client = Attach({.on_notice = [&](const Notice& /*notice*/) {
          count();
          view = View();
        }});
        // By now the background thread has work of its own, in watching these.
        const Memory retired;
        Memory freed;
        client.ExportBatch({{retired.data(), 0}, {freed.data(), 0}});
        const int descriptor = TakeProgress();
        const auto tokens = owner.ReceiveVector<Token>();
        client.OpenBatch(tokens);
        const Stream stream = Stream::Create(FirstDevice());
        // It counts as closed, so no notice comes for it.
        client.Open(tokens[0]).CloseAfter(stream);
        view = client.Open(owner.Receive<Token>());
        client.RetireAsync({retired.data(), 0}, count);
        freed.Free();

        const auto calls = BackgroundDriverCalls();
        const int callbacks_before = callbacks;
        owner.Sync();
        owner.Sync();
        EXPECT_EQ(BackgroundDriverCalls(), calls);
        EXPECT_EQ(callbacks, callbacks_before);

        // The descriptor alone says when there is work.
        const auto done = [&] {
          const Stats stats = client.GetStats();
          return callbacks == 2 && stats.mappings == 0 && stats.exports == 0;
        };
        while (!done()) {
          ASSERT_TRUE(Readable(descriptor, kPatience));
          Progress();
        }
        EXPECT_TRUE(!calls || BackgroundDriverCalls() > calls);
        while (!Readable(owner.fd())) {
          if (Readable(descriptor, kMoment)) Progress();
        }
      });
}

TEST_F(Background, AClientThatIsStuckOrNotReadingHoldsUpNobodyElse) {
  // More notices than a socket has room for.
  constexpr size_t kMany = 600;
  const auto owner = [](Rank& rank) {
    const Client client = Attach();
    Peer& stuck = rank.peer(1);
    const auto serve_bystander = [&] {
      const Memory memory;
      rank.peer(2).Send(ExportFilled(client, memory, 1));
      rank.peer(2).Sync();
      client.Retire(memory.data(), kPatience);
    };
    std::vector<Memory> many;
    while (many.size() < kMany) many.emplace_back(kPage, PEERMAP_MEMORY_HOST);
    stuck.SendVector(ExportAll(client, many));
    const Memory memory;
    stuck.Send(client.Export(memory.data()));
    stuck.Sync();
    ExpectHeldBy(client, {memory.data(), 0}, stuck.pid());
    serve_bystander();
    stuck.Pause();
    for (; !many.empty(); client.Ping()) many.pop_back();
    serve_bystander();
    stuck.Resume();
    ExpectHeldBy(client, {memory.data(), 0}, stuck.pid());
    stuck.Sync();
    client.Retire(memory.data(), kPatience);
  };
  const auto stuck = [](Rank& rank) {
    const Client client = Attach();
    client.OpenBatch(rank.peer(0).ReceiveVector<Token>());
    View view = client.Open(rank.peer(0).Receive<Token>());
    // On a GPU the driver's close waits for the gate. The host's never waits, so a view stays open.
    if (!OnHost()) view.Close();
    const Stream stream = Stream::Create(FirstDevice());
    Gate gate(stream);
    rank.peer(0).Sync();
    rank.peer(0).Sync();
    gate.Open();
    view = View();
    EXPECT_EVENTUALLY(client.GetStats().mappings == 0);
    rank.peer(0).AwaitExit();
  };
  const auto bystander = [](Rank& rank) {
    const Client client = Attach();
    for (int round = 0; round < 2; ++round) {
      EXPECT_TRUE(Holds(client.Open(rank.peer(0).Receive<Token>()), 1));
      rank.peer(0).Sync();
    }
    rank.peer(0).AwaitExit();
  };
  RunRanks({{owner}, {stuck}, {bystander}});
}

TEST_F(GpuBackground, ReclaimingLeavesAGraphCaptureIntact) {
  RunPair(ServeAndRetire, [](Peer& owner) {
    const Client client = Attach();
    const Memory watched;
    client.Export(watched.data());
    const Stream other = Stream::Create(FirstDevice());
    std::vector<View> views = client.OpenBatch(owner.ReceiveVector<Token>());
    void* capturing = Gpu().CreateStream();
    Gpu().BeginCapture(capturing);
    Gpu().LaunchAdd(capturing, watched.data(), 1, 1);
    for (View& view : views) view.CloseAfter(other);
    owner.Sync();
    owner.Sync();
    EXPECT_EQ(client.GetStats().mappings, 0);
    Gpu().LaunchAdd(capturing, watched.data(), 1, 1);
    EXPECT_TRUE(Gpu().EndCapture(capturing));
  });
}

TEST_F(GpuBackground, WatchingAStreamLeavesALaterCaptureOnItIntact) {
  RunPair(Serve(1), [](Peer& owner) {
    const Client client = Attach();
    View view = client.Open(owner.ReceiveVector<Token>()[0]);
    void* native = Gpu().CreateStream();
    const peermap_stream stream = peermap_native_stream(Backend(), native);
    Gate gate(stream);
    view.CloseAfter(stream);
    Gpu().BeginCapture(native);
    std::this_thread::sleep_for(kMoment);
    EXPECT_TRUE(Gpu().EndCapture(native));
  });
}

// On HIP, either close would wait for the held stream.
TEST_F(GpuBackground, ReclaimingAChunkOrAnEventBehindAPendingWaitHoldsUpNoOtherWork) {
  RunPair(
      [](Peer& importer) {
        const Client client = Attach();
        RequireVmm();
        const Memory chunk(kChunk, PEERMAP_MEMORY_VMM);
        const Memory lent;
        Event event = Event::Create(FirstDevice());
        const Loan loan = client.Lend(lent.data());
        importer.SendVector<Token>(
            {client.Export(chunk.data()), client.Export(event), loan.token()});
        importer.Sync();
        event.Close();
        client.RetireAsync({chunk.data(), 0}, [] {});
        std::this_thread::sleep_for(kMoment);
        importer.Sync();
        loan.Wait(kPatience);
        importer.Sync();
        client.Retire(chunk.data(), kPatience);
      },
      [](Peer& owner) {
        const Client client = Attach();
        const auto tokens = owner.ReceiveVector<Token>();
        client.Open(tokens[0]);
        client.OpenEvent(tokens[1]);
        View borrowed = client.Open(tokens[2]);
        Event own = Event::Create(FirstDevice());
        const Stream other = Stream::Create(FirstDevice());
        const Timeline timeline = client.CreateTimeline();
        timeline.Wait(peermap_native_stream(Backend(), nullptr), 1);
        own.Close();
        owner.Sync();
        owner.Sync();
        borrowed.CloseAfter(other);
        owner.Sync();
        timeline.Signal(1);
        owner.AwaitExit();
      });
}

// The wait ends only after a later enqueue, which a legacy close would block until the wait ended.
TEST_F(GpuBackground, ReclaimingDoesNotDeadlockWithAPendingStreamWait) {
  RunPair(
      [](Peer& importer) {
        const Client client = Attach();
        RequirePendingEvents();
        const Memory memory;
        const Stream stream = Stream::Create(FirstDevice());
        const Event event = Event::Create(FirstDevice());
        Gate gate(stream);
        event.Record(stream);
        importer.SendVector<Token>({client.Export(memory.data()), client.Export(event)});
        importer.Sync();
        for (int i = 0; i < 3; ++i) ExpectHeldBy(client, {memory.data(), 0}, importer.pid());
        importer.Sync();
        EXPECT_TRUE(Readable(importer.fd(), kPatience)) << "the importer's enqueues are blocked";
        gate.Open();
        importer.Sync();
        client.Retire(memory.data(), kPatience);
      },
      [](Peer& owner) {
        const Client client = Attach();
        const auto tokens = owner.ReceiveVector<Token>();
        client.Open(tokens[0]);
        const Event event = client.OpenEvent(tokens[1]);
        const Stream stream = Stream::Create(FirstDevice());
        EnqueueDelay(stream);
        event.Wait(stream);
        owner.Sync();
        owner.Sync();
        EnqueueDelay(stream);
        event.Wait(stream);
        owner.Sync();
        stream.Synchronize(kPatience);
        owner.AwaitExit();
      });
}

TEST_F(GpuBackground, APipelineThatAlwaysHasAWaitPendingDoesNotStarveReclaiming) {
  RunPair(ServeAndRetire, [](Peer& owner) {
    const Client client = Attach();
    RequirePendingEvents();
    client.OpenBatch(owner.ReceiveVector<Token>());
    const Stream producer = Stream::Create(FirstDevice());
    const Stream consumer = Stream::Create(FirstDevice());
    std::deque<Event> in_flight;
    const auto step = [&] {
      for (; in_flight.size() >= 3; in_flight.pop_front()) in_flight.front().Synchronize(kPatience);
      EnqueueDelay(producer);
      in_flight.emplace_back(Event::Create(FirstDevice())).Record(producer);
      in_flight.back().Wait(consumer);
    };
    for (int i = 0; i < 3; ++i) step();
    owner.Sync();
    while (!Readable(owner.fd())) step();
    owner.Sync();
    consumer.Synchronize(kPatience);
  });
}

}  // namespace
}  // namespace peermap::testing
