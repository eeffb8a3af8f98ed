// Events and streams.
#include <atomic>
#include <numeric>

#include "tests/conformance/fixture.h"

namespace peermap::testing {
namespace {

using Events = DaemonTest;
using Streams = DaemonTest;

constexpr Timeout kPoll{0};

// An event that stays incomplete until the gate opens.
struct HeldEvent {
  HeldEvent() {
    RequirePendingEvents();
    event.Record(stream);
  }

  Stream stream = Stream::Create(FirstDevice());
  Event event = Event::Create(FirstDevice());
  Gate gate{stream};
};

void SetFlag(void* flag) { *static_cast<std::atomic<bool>*>(flag) = true; }

TEST_F(Events, AreCompleteAtFirstAndFollowTheLatestRecordOfAnyProcess) {
  RunPair(
      [](Peer& recorder) {
        const Client client = Attach();
        const Event event = Event::Create(FirstDevice());
        EXPECT_TRUE(event.Query());
        recorder.Send(client.Export(event));
        recorder.Sync();
        EXPECT_FALSE(event.Query());
        EXPECT_REFUSED(TIMEOUT, "event", event.Synchronize(kPoll));
        EXPECT_REFUSED(TIMEOUT, "event", event.Synchronize(std::chrono::milliseconds(5)));
        recorder.Sync();
        event.Synchronize(kPatience);
        EXPECT_TRUE(event.Query());
        recorder.Sync();
      },
      [](Peer& creator) {
        const Client client = Attach();
        const Event event = client.OpenEvent(creator.Receive<Token>());
        event.Synchronize(kPoll);
        const Stream stream = Stream::Create(FirstDevice());
        RequirePendingEvents();
        Gate gate(stream);
        event.Record(stream);
        creator.Sync();
        creator.Sync();
        gate.Open();
        creator.Sync();
      });
}

TEST_F(Events, AWaitIsRightAlthoughTheCreatorHasDestroyedTheEvent) {
  RunPair(
      [](Peer& importer) {
        const Client client = Attach();
        const Memory memory;
        const Stream stream = Stream::Create(FirstDevice());
        Event filled = Event::Create(FirstDevice());
        importer.Send(ExportFilled(client, memory, 0));
        importer.Send(client.Export(filled));
        importer.Sync();
        Gate gate(stream);
        EnqueueDelay(stream);
        EnqueueFill(stream, memory.data(), kChunk, 10);
        if (!EventsCanBePending()) gate.Open();
        filled.Record(stream);
        filled.Close();
        // It may take the place of one that was really destroyed.
        const Event successor = Event::Create(FirstDevice());
        client.Ping();
        importer.Sync();
        importer.Sync();
        gate.Open();
        importer.AwaitExit();
      },
      [&](Peer& owner) {
        const Client client = Attach();
        const View view = client.Open(owner.Receive<Token>());
        const auto token = owner.Receive<Token>();
        Event filled = client.OpenEvent(token);
        const Stream stream = Stream::Create(FirstDevice());
        // This also loads the kernels, which would otherwise wait for the stream.
        EXPECT_TRUE(Holds(view, 0));
        owner.Sync();
        owner.Sync();
        EXPECT_REFUSED(STALE, "stale", client.OpenEvent(token));
        EXPECT_EQ(Entry("events")["state"].text(), "withdrawn");
        EXPECT_NE(filled.Query(), EventsCanBePending());
        filled.Wait(stream);
        EnqueueAdd(stream, view.data(), kChunk, 1);
        owner.Sync();
        stream.Synchronize(kPatience);
        EXPECT_TRUE(Holds(view, 11));
        filled.Close();
        EXPECT_EVENTUALLY(Listed("events") == 0);
      });
}

TEST_F(Events, AWaitIsForTheRecordThatWasLatestWhenItWasEnqueued) {
  RunAlone([] {
    if (!OnHost()) Gpu();
    HeldEvent first;
    const Stream waiter = Stream::Create(FirstDevice());
    first.event.Wait(waiter);
    const Gate later(first.stream);
    first.event.Record(first.stream);
    EXPECT_REFUSED(TIMEOUT, "stream", waiter.Synchronize(kPoll));
    first.gate.Open();
    waiter.Synchronize(kPatience);
    EXPECT_FALSE(first.event.Query());
  });
}

TEST_F(Events, HandlesAreCountedCachedAndCanBePassedBack) {
  RunPair(
      [](Peer& importer) {
        const Client client = Attach();
        HeldEvent held;
        importer.Send(client.Export(held.event));
        Event own = client.OpenEvent(importer.Receive<Token>());
        EXPECT_FALSE(own.Query());
        held.gate.Open();
        own.Synchronize(kPatience);
        own.Close();
        importer.Sync();
        importer.AwaitExit();
      },
      [&](Peer& creator) {
        const Client client = Attach();
        const auto token = creator.Receive<Token>();
        Event first = client.OpenEvent(token);
        const uint64_t round_trips = client.GetStats().round_trips;
        const Event second = client.OpenEvent(token);
        EXPECT_EQ(client.GetStats().round_trips, round_trips);
        EXPECT_EQ(Entry("events")["holders"][0]["views"].integer(), 2);
        first.Close();
        EXPECT_EQ(Entry("events")["holders"][0]["views"].integer(), 1);
        EXPECT_FALSE(second.Query());
        creator.Send(client.Export(second));
        creator.Sync();
        // Closing the handle that the creator had opened left the event's tokens alone.
        EXPECT_TRUE(client.OpenEvent(token).Query());
      });
}

TEST_F(Events, OneThatHasLeftTheCacheWorksWhenItIsOpenedAgain) {
  RunPair(
      [](Peer& importer) {
        const Client client = Attach();
        RequirePendingEvents();
        const Event event = Event::Create(FirstDevice());
        const Stream stream = Stream::Create(FirstDevice());
        importer.Send(client.Export(event));
        importer.Sync();
        Gate gate(stream);
        event.Record(stream);
        importer.Sync();
        importer.Sync();
        gate.Open();
        importer.AwaitExit();
      },
      [](Peer& creator) {
        const Client client = Attach();
        const auto token = creator.Receive<Token>();
        for (int round = 0; round < 3; ++round) {
          client.OpenEvent(token);
          client.Trim(kPatience);
        }
        EXPECT_EQ(client.GetStats().mappings, 0);
        // What cannot be closed is used again.
        const uint64_t open = DriverCalls("hipIpcOpenEventHandle").value_or(0);
        EXPECT_LE(open, 1 + DriverCalls("hipEventDestroy").value_or(0));
        creator.Sync();
        creator.Sync();
        const Event event = client.OpenEvent(token);
        EXPECT_FALSE(event.Query());
        creator.Sync();
        event.Synchronize(kPatience);
      });
}

TEST_F(Events, NobodyWaitsForADeadCreator) {
  RunPair(
      [](Peer& importer) {
        const Client client = Attach();
        const Event done = Event::Create(FirstDevice());
        const HeldEvent never;
        importer.SendVector<Token>({client.Export(done), client.Export(never.event)});
        importer.AwaitExit();
      },
      [](Peer& creator) {
        const Client client = Attach();
        const auto tokens = creator.ReceiveVector<Token>();
        const Event done = client.OpenEvent(tokens[0]);
        const Event never = client.OpenEvent(tokens[1]);
        const Stream stream = Stream::Create(FirstDevice());
        // Only on the host can a wait that is already queued be released.
        if (OnHost()) never.Wait(stream);
        const auto killed = std::async(std::launch::async, [&] { creator.Kill(); });
        EXPECT_REFUSED(PEER_LOST, "died|dead|gone", never.Synchronize(kPatience));
        killed.wait();
        EXPECT_NE(peermap_stream_synchronize(stream.get(), kPatient), PEERMAP_TIMEOUT);
        EXPECT_REFUSED(PEER_LOST, "died|dead|gone", never.Query());
        EXPECT_REFUSED(PEER_LOST, "died|dead|gone", never.Wait(Stream::Create(FirstDevice())));
        EXPECT_TRUE(done.Query());
      });
}

TEST_F(Streams, RunCopiesAndCallsInOrder) {
  RunPair(Serve(1, kPage), [](Peer& owner) {
    const Client client = Attach();
    const View view = client.Open(owner.ReceiveVector<Token>()[0]);
    const Memory staging(kPage);
    const Stream stream = Stream::Create(FirstDevice());
    EXPECT_EQ(stream.native() == nullptr, OnHost());
    std::vector<uint32_t> words(kPage / sizeof(uint32_t));
    std::atomic<bool> called = false;

    Gate gate(stream);
    EnqueueAdd(stream, view.data(), kPage, 5);
    stream.Copy(staging.data(), view.data(), kPage);
    stream.Call(SetFlag, &called);
    EXPECT_REFUSED(TIMEOUT, "stream", stream.Synchronize(kPoll));
    EXPECT_REFUSED(TIMEOUT, "stream", stream.Synchronize(std::chrono::milliseconds(5)));
    EXPECT_FALSE(called);
    gate.Open();
    stream.Copy(words.data(), staging.data(), kPage);
    stream.Synchronize();
    EXPECT_TRUE(called);
    std::vector<uint32_t> expected(words.size());
    std::iota(expected.begin(), expected.end(), 5);
    EXPECT_TRUE(words == expected);
  });
}

TEST_F(Streams, DestroyReturnsAtOnceAndQueuedWorkStillRuns) {
  RunAlone([] {
    if (!OnHost()) Gpu();
    std::atomic<bool> called = false;
    Stream stream = Stream::Create(FirstDevice());
    Gate gate(stream);
    stream.Call(SetFlag, &called);
    stream.Close();
    EXPECT_FALSE(called);
    gate.Open();
    EXPECT_EVENTUALLY(called.load());
  });
}

using NativeStreams = GpuTest;

TEST_F(NativeStreams, ServeInEveryCallAndStayTheCallers) {
  RunPair(Serve(1), [](Peer& owner) {
    const Client client = Attach();
    const Token token = owner.ReceiveVector<Token>()[0];
    const Event event = Event::Create(FirstDevice());
    const Stream other = Stream::Create(FirstDevice());
    uint32_t seed = 0;
    for (void* native : {Gpu().CreateStream(), static_cast<void*>(nullptr)}) {
      const peermap_stream stream = peermap_native_stream(Backend(), native);
      View view = client.Open(token);
      Gate gate(stream);
      if (EventsCanBePending()) event.Record(stream);
      EXPECT_EQ(peermap_stream_synchronize(stream, 0), PEERMAP_TIMEOUT);
      // A created stream waits for nothing, not even the default stream.
      EnqueueAdd(other, view.data(), kChunk, 1);
      other.Synchronize(kPatience);
      Gpu().LaunchAdd(native, view.data(), kChunk / sizeof seed, 1);
      event.Wait(stream);
      view.CloseAfter(stream);
      EXPECT_NE(event.Query(), EventsCanBePending());
      gate.Open();
      EXPECT_EQ(peermap_stream_synchronize(stream, kPatient), PEERMAP_OK);
      EXPECT_TRUE(Holds(client.Open(token), seed += 2));
      EXPECT_EQ(peermap_stream_destroy(stream), PEERMAP_INVALID_ARGUMENT);
      Gpu().SynchronizeStream(native);
    }
  });
}

}  // namespace
}  // namespace peermap::testing
