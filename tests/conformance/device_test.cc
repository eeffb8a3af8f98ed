// Which GPU is which, and being a good guest in the application's contexts.
#include <unistd.h>

#include <algorithm>
#include <array>
#include <bit>
#include <future>

#include "tests/conformance/fixture.h"

namespace peermap::testing {
namespace {

using Devices = GpuTest;
using Uuid = std::array<uint8_t, 16>;

Uuid UuidOf(Device device) { return std::bit_cast<Uuid>(GetDeviceInfo(device).uuid); }

RankOptions Seeing(const char* devices) {
  const bool hip = Backend() == PEERMAP_BACKEND_HIP;
  return {.environment = {{hip ? "HIP_VISIBLE_DEVICES" : "CUDA_VISIBLE_DEVICES", devices}}};
}

// Once it knows that there are two GPUs, sends the first one's UUID and a token for each kind of
// memory on it, filled with pattern 1.
void ServeFromFirstOfTwo(Peer& importer) {
  RequireTwoGpus();
  const Client client = Attach();
  std::vector<Memory> memory;
  std::vector<Token> tokens;
  for (const peermap_memory_kind kind : Kinds()) {
    tokens.push_back(ExportFilled(client, memory.emplace_back(kChunk, kind), 1));
  }
  importer.Send(UuidOf(FirstDevice()));
  importer.SendVector(tokens);
  importer.AwaitExit();
}

TEST_F(Devices, AreDescribedWithoutMakingAContext) {
  RunAlone([] {
    const Client client = Client::Connect();
    EXPECT_EQ(DeviceCount(Backend()), Driver().DeviceCount());
    const peermap_device_info info = GetDeviceInfo();
    EXPECT_EQ(info.device.backend, Backend());
    EXPECT_EQ(info.device.ordinal, 0);
    EXPECT_STRNE(info.name, "");
    EXPECT_TRUE(UuidOf(FirstDevice()) != Uuid{});
    EXPECT_EQ(DeviceCount(PEERMAP_BACKEND_HOST), 1);
    EXPECT_TRUE(UuidOf(kHost) == Uuid{});
    const Buffer buffer = Buffer::Alloc(kPage, kHost);
    client.Open(client.Export(buffer));
    EXPECT_FALSE(Driver().HasContext(0));
  });
}

// Unlike the daemon's own tests, this has a driver on the library path for it to find.
TEST_F(Devices, TheDaemonLoadsNoDriverThoughItCould) {
  RunPair(Serve(1), [&](Peer& owner) {
    EXPECT_TRUE(Holds(Attach().Open(owner.ReceiveVector<Token>()[0]), 0));
    const char* driver = Backend() == PEERMAP_BACKEND_HIP ? "libamdhip64" : "libcuda";
    const auto has_driver = [&](pid_t pid) {
      const std::string maps = ReadFile("/proc/" + std::to_string(pid) + "/maps");
      EXPECT_NE(maps, "");
      return maps.find(driver) != std::string::npos;
    };
    EXPECT_TRUE(has_driver(getpid()));
    EXPECT_FALSE(has_driver(daemon_.pid()));
  });
}

TEST_F(Devices, TheHostIsTheDefaultWhereNoGpuIsVisible) {
  RunAlone(
      [] {
        EXPECT_REFUSED(UNSUPPORTED, "CUDA|HIP", DeviceCount(Backend()));
        EXPECT_EQ(GetDeviceInfo().device.backend, PEERMAP_BACKEND_HOST);
        const Client client = Client::Connect();
        const Buffer buffer = Buffer::Alloc(kPage);
        EXPECT_EQ(client.Open(client.Export(buffer)).kind(), PEERMAP_MEMORY_HOST);
      },
      Seeing("-1"));
}

TEST_F(Devices, TheUuidDecidesAndTheViewReportsTheImportersNumber) {
  RunPair(
      ServeFromFirstOfTwo,
      [](Peer& owner) {
        const auto uuid = owner.Receive<Uuid>();
        Driver().SetDevice(1);
        const Client client = Attach();
        for (const View& view : client.OpenBatch(owner.ReceiveVector<Token>())) {
          EXPECT_EQ(view.device().ordinal, 1);
          EXPECT_TRUE(UuidOf(view.device()) == uuid);
          EXPECT_TRUE(Holds(view, 1));
        }
        EXPECT_FALSE(Driver().HasContext(0));
      },
      {}, Seeing("1,0"));
}

TEST_F(Devices, OpeningFromAnotherGpuMakesNoContextOnTheOwners) {
  RunPair(ServeFromFirstOfTwo, [](Peer& owner) {
    owner.Receive<Uuid>();
    Driver().SetDevice(1);
    const Client client = Attach();
    for (const View& view : client.OpenBatch(owner.ReceiveVector<Token>())) {
      EXPECT_EQ(view.device().ordinal, 0);
      EXPECT_TRUE(Holds(view, 1));
    }
    client.Trim();
    EXPECT_EQ(Driver().CurrentDevice(), 1);
    EXPECT_FALSE(Driver().HasContext(0));
  });
}

TEST_F(Devices, NamingAnotherGpuLeavesTheCurrentOneCurrent) {
  RunPair(ServeFromFirstOfTwo, [](Peer& owner) {
    owner.Receive<Uuid>();
    const Client client = Attach();
    const Device second{Backend(), 1};
    const auto views = client.OpenBatch(owner.ReceiveVector<Token>(), {.device = second});
    const Buffer buffer = Buffer::Alloc(kChunk, second, PEERMAP_MEMORY_LEGACY);
    EXPECT_EQ(client.Open(client.Export(buffer)).device().ordinal, 1);
    const Stream stream = Stream::Create(second);
    Event::Create(second).Record(stream);
    stream.Synchronize(kPatience);
    EXPECT_EQ(Driver().CurrentDevice(), 0);
    Driver().SetDevice(1);
    EXPECT_EQ(GetDeviceInfo().device.ordinal, 1);
    for (const View& view : views) EXPECT_TRUE(Holds(view, 1));
  });
}

TEST_F(Devices, AGpuThatTheImporterCannotSeeIsNamedAndHarmsNothing) {
  RunPair(
      ServeFromFirstOfTwo,
      [](Peer& owner) {
        owner.Receive<Uuid>();
        const Client client = Attach();
        for (const Token& token : owner.ReceiveVector<Token>()) {
          EXPECT_REFUSED(UNREACHABLE, "VISIBLE_DEVICES", client.Open(token));
        }
        const Memory memory;
        EXPECT_TRUE(Holds(client.Open(ExportFilled(client, memory, 2)), 2));
      },
      {}, Seeing("1"));
}

TEST_F(Devices, AThreadWithoutAContextCanExportAndOpenAndIsLeftWithoutOne) {
  RunPair(Serve(1), [](Peer& owner) {
    const Client client = Attach();
    const Token token = owner.ReceiveVector<Token>()[0];
    const Memory memory;
    auto opened = std::async(std::launch::async, [&] {
      const int before = Driver().CurrentDevice();
      client.Export(memory.data());
      View view = client.Open(token);
      EXPECT_EQ(Driver().CurrentDevice(), before);
      return view;
    });
    EXPECT_TRUE(Holds(opened.get(), 0));
    if (Driver().DeviceCount() > 1) {
      EXPECT_FALSE(Driver().HasContext(1));
    }
  });
}

TEST_F(Devices, AGraphCaptureSurvivesAndItsStreamIsRefused) {
  RunPair(Serve(2), [](Peer& owner) {
    const Client client = Attach({.cache_max_count = 0});
    const auto tokens = owner.ReceiveVector<Token>();
    const Memory memory;
    const Event event = Event::Create(FirstDevice());
    const Stream other = Stream::Create(FirstDevice());
    const peermap_stream stream = peermap_native_stream(Backend(), Gpu().CreateStream());

    Gpu().BeginCapture(stream.native);
    View view = client.Open(tokens[0]);
    Gpu().LaunchAdd(stream.native, view.data(), 1, 1);
    client.Export(memory.data());
    client.Open(tokens[1]).CloseAfter(other);
    EXPECT_EVENTUALLY(client.GetStats().mappings == 1);
    EXPECT_REFUSED(UNSUPPORTED, "captur", view.CloseAfter(stream));
    EXPECT_REFUSED(UNSUPPORTED, "captur", event.Record(stream));
    EXPECT_REFUSED(UNSUPPORTED, "captur", event.Wait(stream));
    EXPECT_REFUSED(UNSUPPORTED, "captur", peermap_stream_synchronize(stream, 0));
    EXPECT_REFUSED(UNSUPPORTED, "captur", peermap_stream_call(stream, [](void*) {}, nullptr));
    EXPECT_REFUSED(UNSUPPORTED, "captur",
                   peermap_stream_copy(stream, memory.data(), view.data(), kPage));
    EXPECT_TRUE(Gpu().EndCapture(stream.native));
    EXPECT_TRUE(Holds(view, 0));
  });
}

TEST_F(Devices, ACallLeavesTheThreadsCaptureModeAsStrictAsItWas) {
  RunPair(Serve(1), [](Peer& owner) {
    const Client client = Attach();
    const View view = client.Open(owner.ReceiveVector<Token>()[0]);
    void* capturing = Gpu().CreateStream();
    Gpu().BeginCapture(capturing);
    // A thread that was left in relaxed mode would get away with this.
    EXPECT_ANY_THROW(Gpu().Malloc(kPage));
    EXPECT_FALSE(Gpu().EndCapture(capturing));
  });
}

TEST_F(Devices, AResetLeavesNoDanglingMappingInTheCache) {
  RunForEachKind(
      [](Peer& importer, const Client& client, peermap_memory_kind kind) {
        const Memory memory(kChunk, kind);
        importer.Send(ExportFilled(client, memory, 6));
        importer.Sync();
      },
      [](Peer& owner, const Client& client, peermap_memory_kind /*kind*/) {
        const auto token = owner.Receive<Token>();
        client.Open(token);
        Gpu().ResetDevice();
        // It may take the address that the mapping had.
        const Memory squatter;
        // Not a token for the peer's memory that lay there.
        ExportFilled(client, squatter, 9);
        EXPECT_EQ(client.GetStats().exports, 1U);
        EXPECT_TRUE(Holds(client.Open(token), 6));
        client.Trim();
        EXPECT_TRUE(Holds(squatter.data(), kChunk, 9));
        owner.Sync();
      });
}

}  // namespace
}  // namespace peermap::testing
