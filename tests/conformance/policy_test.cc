// What a handle demands, and raw handles for one that may not call the driver.
#include <unistd.h>

#include <cstring>
#include <thread>

#include "tests/conformance/ordering.h"
#include "tests/gpu/cuda_api.h"

namespace peermap::testing {
namespace {

using Policies = DaemonTest;
using GpuPolicies = GpuTest;
using std::chrono_literals::operator""ms;

constexpr Policy kNoDeviceApi{.device_api = PEERMAP_CHOICE_NO};
constexpr Policy kRequired{.peer_to_peer = PEERMAP_PEER_TO_PEER_REQUIRED};
constexpr Policy kDisabled{.peer_to_peer = PEERMAP_PEER_TO_PEER_DISABLED};

RankOptions WithPeerToPeer(const char* value) {
  return {.environment = {{"PEERMAP_PEER_TO_PEER", value}}};
}

TEST_F(Policies, OptionsOverrideVariablesWhichOverrideDefaultsAndTheDumpShowsThem) {
  RunAlone([&] {
    const Policy plain = Attach().GetPolicy();
    EXPECT_EQ(plain.peer_to_peer, PEERMAP_PEER_TO_PEER_ENABLED);
    EXPECT_EQ(plain.device_api, PEERMAP_CHOICE_YES);
    EXPECT_EQ(plain.small_copies, PEERMAP_CHOICE_AUTO);
    EXPECT_EQ(plain.small_copy_limit, 4096);
  });
  RunAlone(
      [&] {
        const Client first = Attach();
        Client second = Attach({.policy = {.peer_to_peer = PEERMAP_PEER_TO_PEER_DISABLED,
                                           .device_api = PEERMAP_CHOICE_YES}});
        EXPECT_EQ(first.GetPolicy().peer_to_peer, PEERMAP_PEER_TO_PEER_PREFERRED);
        EXPECT_EQ(second.GetPolicy().peer_to_peer, PEERMAP_PEER_TO_PEER_DISABLED);
        EXPECT_EQ(second.GetPolicy().small_copy_limit, 16384);
        daemon_.Restart();
        first.Ping();
        const auto shown = [&] {
          const Json dump = daemon_.Dump({"--pid", std::to_string(getpid())});
          return dump["clients"][0]["policies"];
        };
        ASSERT_EQ(shown().size(), 2);
        EXPECT_EQ(shown()[0]["peer_to_peer"].text(), "preferred");
        EXPECT_EQ(shown()[0]["device_api"].text(), "no");
        EXPECT_EQ(shown()[1]["device_api"].text(), "yes");
        EXPECT_NE(RunProgram({CliProgram(), "dump"}).out.find("preferred     no"),
                  std::string::npos);
        second.Close();
        EXPECT_EVENTUALLY(shown().size() == 1);
      },
      {.environment = {{"PEERMAP_PEER_TO_PEER", " Preferred\r"},
                       {"PEERMAP_DEVICE_API", "0"},
                       {"PEERMAP_SMALL_COPY_LIMIT", "16 KiB"}}});
}

TEST_F(Policies, ABadValueOrAnUnmetDemandFailsTheConnect) {
  RunAlone(
      [] {
        EXPECT_REFUSED(INVALID_ARGUMENT, "PEERMAP_PEER_TO_PEER is \"yes\".*preferred", Attach());
      },
      WithPeerToPeer("yes"));
  RunAlone([] {
    EXPECT_REFUSED(INVALID_ARGUMENT, "cannot be 3",
                   Attach({.policy = {.device_api = PEERMAP_CHOICE_AUTO}}));
    EXPECT_REFUSED(
        UNSUPPORTED, "need the device API",
        Attach({.policy = {.device_api = PEERMAP_CHOICE_NO, .small_copies = PEERMAP_CHOICE_YES}}));
  });
}

TEST_F(GpuPolicies, RequiredPeerToPeerNeedsPeerAccess) {
  RunAlone(
      [] {
        RequireFakeGpu();
        EXPECT_FALSE(GetCapabilities(FirstDevice()).peer_to_peer);
        EXPECT_FALSE(CanAccessPeer(FirstDevice(), {Backend(), 1}));
        EXPECT_REFUSED(UNSUPPORTED, "required.*no peer access", Attach({.policy = kRequired}));
      },
      {.environment = {{"FAKE_GPU_NO_PEER", "1"}}});
}

TEST_F(GpuPolicies, DisabledPeerToPeerOpensNoOtherGpusMemoryThoughAnotherHandleHas) {
  RunPair(Serve(1), [](Peer& owner) {
    RequireTwoGpus();
    const Client plain = Attach();
    const Client strict = Attach({.policy = kDisabled});
    const Token token = owner.ReceiveVector<Token>()[0];
    const OpenOptions from_afar{.device = {Backend(), 1}};
    const View view = plain.Open(token, from_afar);
    EXPECT_REFUSED(UNSUPPORTED, "disables peer-to-peer", strict.Open(token, from_afar));
    EXPECT_TRUE(Holds(strict.Open(token), 0));
  });
}

TEST_F(Policies, EitherEndOfAChannelCanHaveItStage) {
  const auto end = [](bool sends) {
    return [sends](Peer& peer, End& own) {
      const Memory memory;
      for (const bool second : {sends, !sends}) {
        Fill(memory.data(), kChunk, sends ? 5 : 0);
        const Request request = PostInTurn(peer, second, [&] {
          return sends ? own.channel.Send(memory.data(), kChunk, 0, own.stream)
                       : own.channel.Receive(memory.data(), kChunk, 0, own.stream);
        });
        EXPECT_EQ(request.Synchronize(kPatience).flags, PEERMAP_STAGED);
        own.stream.Synchronize(kPatience);
        EXPECT_TRUE(Holds(memory.data(), kChunk, 5));
      }
      peer.Sync();
    };
  };
  RunEnds(end(true), end(false), WithPeerToPeer("disabled"));
}

TEST_F(Policies, AChannelThatRequiresPeerToPeerFailsRatherThanStage) {
  const auto end = [](bool sends) {
    return [sends](Peer& peer, End& own) {
      std::vector<char> pageable(kPage);
      EXPECT_REFUSED(UNSUPPORTED, "requires peer-to-peer",
                     own.channel.Send(pageable.data(), kPage, 1, own.stream));
      const Memory memory;
      const Request request = sends ? own.channel.Send(memory.data(), kChunk, 0, own.stream)
                                    : own.channel.Receive(memory.data(), kChunk, 0, own.stream);
      EXPECT_EQ(request.Synchronize(kPatience).flags, 0);
      peer.Sync();
    };
  };
  RunEnds(end(true), end(false), WithPeerToPeer("required"));
}

// What a runtime that calls the driver itself knows of its memory.
Raw RawOf(const Memory& memory) {
  const PointerInfo info = GetPointerInfo(memory.data());
  Raw raw{.kind = PEERMAP_RAW_LEGACY,
          .device = info.device,
          .base = info.base,
          .size = info.size,
          .buffer_id = info.buffer_id};
  std::memcpy(raw.device_uuid, GetDeviceInfo(info.device).uuid, sizeof raw.device_uuid);
  if (Backend() != PEERMAP_BACKEND_CUDA) return raw;
  if (info.kind == PEERMAP_MEMORY_LEGACY) {
    CheckCuda(testing::Cuda().cuIpcGetMemHandle(reinterpret_cast<CUipcMemHandle*>(raw.handle),
                                                reinterpret_cast<CUdeviceptr>(raw.base)));
    return raw;
  }
  CUmemGenericAllocationHandle chunk = 0;
  raw.kind = PEERMAP_RAW_VMM;
  CheckCuda(testing::Cuda().cuMemRetainAllocationHandle(&chunk, raw.base));
  CheckCuda(testing::Cuda().cuMemExportToShareableHandle(
      &raw.descriptor, chunk, CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR, 0));
  CheckCuda(testing::Cuda().cuMemRelease(chunk));
  return raw;
}

class RawHandles : public GpuTest {
 protected:
  void SetUp() override {
    if (Backend() != PEERMAP_BACKEND_CUDA) GTEST_SKIP() << "the test calls CUDA itself";
  }
};

TEST_F(RawHandles, GoBetweenRuntimesThatCallTheDriverThemselves) {
  RunPair(
      [&](Peer& importer) {
        const Client client = Attach({.policy = kNoDeviceApi});
        std::optional<Memory> memory(std::in_place);
        Fill(memory->data(), kChunk, 3);
        Raw raw = RawOf(*memory);
        raw.offset = kPage;
        const Token token = client.RegisterRaw(raw);
        const uint64_t round_trips = client.GetStats().round_trips;
        EXPECT_EQ(client.RegisterRaw(raw), token);
        EXPECT_EQ(client.GetStats().round_trips, round_trips);
        importer.Send(token);
        importer.Sync();
        EXPECT_EQ(Entry()["holders"][0]["views"].integer(), 1);
        EXPECT_REFUSED(TIMEOUT, "held by PID", client.RetireRaw(token, 100ms));
        importer.Sync();
        client.RetireRaw(token);
        memory.emplace();
        const Token next = client.RegisterRaw(RawOf(*memory));
        EXPECT_FALSE(token.SameObject(next));
        importer.AwaitExit();
      },
      [](Peer& owner) {
        std::atomic<int> notices = 0;
        const Client client =
            Attach({.on_notice = [&](const Notice&) { ++notices; }, .policy = kNoDeviceApi});
        const auto token = owner.Receive<Token>();
        auto [raw, view] = client.AcquireRaw(token);
        EXPECT_EQ(raw.descriptor, -1);
        EXPECT_EQ(view.data(), nullptr);
        CUipcMemHandle handle;
        std::memcpy(&handle, raw.handle, sizeof handle);
        CUdeviceptr base = 0;
        CheckCuda(
            testing::Cuda().cuIpcOpenMemHandle(&base, handle, CU_IPC_MEM_LAZY_ENABLE_PEER_ACCESS));
        EXPECT_EQ(view.GetReason(), PEERMAP_REASON_NONE);
        EXPECT_TRUE(
            Holds(reinterpret_cast<void*>(base + raw.offset), raw.length, SeedAt(3, kPage)));
        owner.Sync();
        owner.Sync();
        EXPECT_EVENTUALLY(notices == 1);
        EXPECT_REFUSED(STALE, "retired", client.AcquireRaw(token));
        CheckCuda(testing::Cuda().cuIpcCloseMemHandle(base));
      });
}

TEST_F(RawHandles, AnOrdinaryExportOfTheSameMemoryHasItWatchedForItsFree) {
  RunAlone([&] {
    const Client runtime = Attach({.policy = kNoDeviceApi});
    const Client framework = Attach();
    {
      const Memory memory;
      runtime.RegisterRaw(RawOf(memory));
      framework.Export(memory.data());
      EXPECT_EQ(Listed(), 1);
    }
    EXPECT_EVENTUALLY(Listed() == 0);
  });
}

TEST_F(RawHandles, MixWithOrdinaryExportsAndOpensAndOutlastARestart) {
  RunPair(
      [&](Peer& importer) {
        const Client client = Attach({.policy = kNoDeviceApi});
        const Memory chunk(kChunk, PEERMAP_MEMORY_VMM);
        Fill(chunk.data(), kChunk, 4);
        const Raw raw = RawOf(chunk);
        const Token token = client.RegisterRaw(raw);
        close(raw.descriptor);

        CUevent event = nullptr;
        Raw raw_event = raw;
        CheckCuda(
            testing::Cuda().cuEventCreate(&event, CU_EVENT_INTERPROCESS | CU_EVENT_DISABLE_TIMING));
        CheckCuda(testing::Cuda().cuIpcGetEventHandle(
            reinterpret_cast<CUipcEventHandle*>(raw_event.handle), event));
        raw_event.kind = PEERMAP_RAW_EVENT;
        raw_event.base = event;
        const Token of_event = client.RegisterRaw(raw_event);
        importer.Sync();
        daemon_.Restart();
        importer.SendVector(std::vector{token, of_event});
        importer.Sync();
        client.RetireRaw(of_event);

        Raw bad = RawOf(Memory());
        bad.length = bad.size + 1;
        EXPECT_REFUSED(INVALID_ARGUMENT, "past its end", client.RegisterRaw(bad));
        bad.length = 0;
        bad.kind = PEERMAP_RAW_VMM;
        bad.descriptor = -1;
        EXPECT_REFUSED(INVALID_ARGUMENT, "descriptor", client.RegisterRaw(bad));
        importer.AwaitExit();
      },
      [](Peer& owner) {
        const Client client = Attach();
        owner.Sync();
        const auto tokens = owner.ReceiveVector<Token>();
        EXPECT_TRUE(Holds(client.Open(tokens[0]), 4));
        const RawView chunk = client.AcquireRaw(tokens[0]);
        EXPECT_EQ(chunk.raw.kind, PEERMAP_RAW_VMM);
        EXPECT_EQ(close(chunk.raw.descriptor), 0);
        EXPECT_TRUE(client.OpenEvent(tokens[1]).Query());
        EXPECT_EQ(client.AcquireRaw(tokens[1]).raw.kind, PEERMAP_RAW_EVENT);
        owner.Sync();
      });
}

TEST_F(GpuPolicies, WithoutTheDeviceApiNoThreadCallsTheDriver) {
  RunPair(
      [](Peer& strict) {
        const Client client = Attach();
        const Memory memory;
        const Event event = Event::Create(FirstDevice());
        client.Publish("on the GPU", {{memory.data(), 0}});
        strict.SendVector(std::vector{client.Export(memory.data()), client.Export(event)});
        strict.Sync();
        client.Retire(memory.data());
        strict.AwaitExit();
      },
      [&](Peer& owner) {
        RequireFakeGpu();
        const Memory memory;
        const Raw raw = RawOf(memory);
        const Stream on_gpu = Stream::Create(FirstDevice());
        Client client = Attach({.policy = kNoDeviceApi});
        const std::optional<uint64_t> calls = DriverCalls();
        const auto tokens = owner.ReceiveVector<Token>();
        const auto refused = [](const std::function<void()>& call) {
          EXPECT_REFUSED(UNSUPPORTED, "forbids GPU calls", call());
        };
        refused([&] { client.Open(tokens[0]); });
        refused([&] { client.OpenEvent(tokens[1]); });
        refused([&] { client.Attach("on the GPU"); });
        refused([&] { client.Export(memory.data()); });
        refused([&] { client.Lend(memory.data()); });
        refused([&] { client.Retire(memory.data()); });
        refused([&] { client.Publish("mine", {{memory.data(), 0}}); });
        refused([&] { client.Copy(memory.data(), &raw, 1); });
        refused([&] { client.CreateChannel({.device = FirstDevice()}); });
        refused([&] { client.CreateTimeline().Signal(on_gpu, 1); });
        refused(
            [&] { EnqueueCommand(on_gpu, {client.CreateTracked(1).Read()}, [](void* const*) {}); });

        const Token own = client.RegisterRaw(raw);
        client.AcquireRaw(tokens[0]);
        client.AcquireRaw(tokens[1]);
        const Buffer host = Buffer::Alloc(kPage, kHost);
        client.Open(client.Lend(host.data()).token());
        client.JoinGroup("alone", {.size = 1});
        owner.Sync();
        daemon_.Restart();
        // Time for the watch for frees, and for the closing of what has gone stale.
        std::this_thread::sleep_for(400ms);
        client.Retire(host.data());
        client.RetireRaw(own);
        client.Trim();
        client.Close();
        std::this_thread::sleep_for(100ms);
        EXPECT_EQ(DriverCalls(), calls);
      });
}

}  // namespace
}  // namespace peermap::testing
