// Which GPU is which, and being a good guest in the application's contexts.
#include <sched.h>
#include <sys/mount.h>
#include <unistd.h>

#include <algorithm>
#include <filesystem>
#include <fstream>
#include <future>

#include "tests/conformance/ordering.h"
#include "tests/gpu/cuda_api.h"

namespace peermap::testing {
namespace {

using Devices = GpuTest;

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

void ExpectNoDefaultDevice(const char* reason) {
  EXPECT_REFUSED(DRIVER_ERROR, std::string(reason) + ".*name the host", Buffer::Alloc(kPage));
  EXPECT_REFUSED(DRIVER_ERROR, reason, DeviceCount(PEERMAP_BACKEND_CUDA));
  Buffer::Alloc(kPage, kHost);
}

// Gives the rank empty folders of its own in the place of the machine's devices.
void HideTheMachinesDevices() {
  RequireCuda();
  if (!GetEnv("PEERMAP_TEST_REAL_GPU").empty()) SkipTest("needs the fake GPU");
  if (unshare(CLONE_NEWNS) != 0 ||
      mount(nullptr, "/", nullptr, MS_REC | MS_PRIVATE, nullptr) != 0 ||
      mount("none", "/dev", "tmpfs", 0, nullptr) != 0 ||
      mount("none", "/sys/bus", "tmpfs", 0, nullptr) != 0) {
    SkipTest("needs a mount namespace");
  }
}

TEST_F(Devices, ADriverThatFailsToStartIsAnErrorAndNotTheHost) {
  RunAlone(
      [] {
        RequireCuda();
        if (!GetEnv("PEERMAP_TEST_REAL_GPU").empty()) SkipTest("needs the fake GPU");
        ExpectNoDefaultDevice("CUDA_ERROR_SYSTEM_DRIVER_MISMATCH");
      },
      {.environment = {
           {"FAKE_GPU_INIT_ERROR", std::to_string(CUDA_ERROR_SYSTEM_DRIVER_MISMATCH)}}});
}

TEST_F(Devices, ADriverThatFindsNoDeviceIsAnErrorOnlyIfTheMachineHasAGpu) {
  for (const CUresult code : {CUDA_ERROR_NO_DEVICE, CUDA_ERROR_STUB_LIBRARY}) {
    for (const bool has_device_file : {true, false}) {
      RunAlone(
          [&] {
            HideTheMachinesDevices();
            EXPECT_EQ(GetDeviceInfo().device.backend, PEERMAP_BACKEND_HOST);
            const std::string card = "/sys/bus/pci/devices/0000:01:00.0";
            std::filesystem::create_directories(card);
            std::ofstream(has_device_file ? "/dev/nvidia0" : card + "/vendor") << "0x10de\n";
            std::ofstream(card + "/class") << "0x030200\n";
            ExpectNoDefaultDevice("CUDA cannot start");
            SetEnv({{"CUDA_VISIBLE_DEVICES", "-1"}});
            EXPECT_EQ(GetDeviceInfo().device.backend, PEERMAP_BACKEND_HOST);
          },
          {.environment = {{"FAKE_GPU_INIT_ERROR", std::to_string(code)}}});
    }
  }
}

TEST_F(Devices, MemoryOpensInAGreenContextAndInThePrimaryOne) {
  RunPair(ServeEachKind, [](Peer& owner) {
    RequireCuda();
    const Client client = Attach();
    const auto tokens = owner.ReceiveVector<Token>();
    CUcontext green = MakeGreenContext();
    CheckCuda(Cuda().cuCtxSetCurrent(green));
    EXPECT_TRUE(HoldTheirPatterns(client.OpenBatch(tokens)));
    const Stats before = client.GetStats();
    client.OpenBatch(tokens);
    EXPECT_EQ(client.GetStats().cache_hits, before.cache_hits + tokens.size());
    CUcontext current = nullptr;
    CheckCuda(Cuda().cuCtxGetCurrent(&current));
    EXPECT_EQ(current, green);
    Driver().SetDevice(0);
    EXPECT_TRUE(HoldTheirPatterns(client.OpenBatch(tokens)));
    EXPECT_EQ(client.GetStats().imports, before.imports);
  });
}

TEST_F(Devices, AGreenContextsStreamsWorkWithThePrimarysChannelsAndEvents) {
  RunEnds(
      [](Peer& receiver, End& end) {
        RequireCuda();
        const Memory memory;
        const Event event = Event::Create(FirstDevice());
        CheckCuda(Cuda().cuCtxSetCurrent(MakeGreenContext()));
        const Stream made = MakeStream();
        CUcontext context = nullptr;
        CUgreenCtx green = nullptr;
        CheckCuda(Cuda().cuStreamGetCtx_v2(static_cast<CUstream>(made.native()), &context, &green));
        EXPECT_NE(green, nullptr);
        uint32_t seed = 0;
        // The green context's default stream is not the primary's.
        for (void* native : {made.native(), static_cast<void*>(nullptr)}) {
          const peermap_stream stream = peermap_native_stream(Backend(), native);
          Gpu().LaunchDelay(native, kMoment);
          Gpu().LaunchFill(native, memory.data(), kChunk / sizeof seed, ++seed);
          event.Record(stream);
          end.channel.Send(memory.data(), kChunk, 0, stream).Synchronize(kPatience);
        }
        receiver.Sync();
      },
      [](Peer& sender, End& end) {
        const Memory memory;
        for (const uint32_t seed : {1, 2}) {
          end.channel.Receive(memory.data(), kChunk, 0, end.stream).Synchronize(kPatience);
          EXPECT_TRUE(Holds(memory.data(), kChunk, seed));
        }
        sender.Sync();
      });
}

TEST_F(Devices, AResetIsNoticedWithADriverThatHasNoContextIds) {
  RunPair(Serve(1),
          [](Peer& owner) {
            RequireFakeCuda();
            const Client client = Attach();
            const Token token = owner.ReceiveVector<Token>()[0];
            client.Open(token);
            client.Open(token);
            EXPECT_EQ(client.GetStats().cache_hits, 1U);
            Gpu().ResetDevice();
            uint32_t second_word = 0;
            Gpu().Copy(&second_word, At(client.Open(token).data(), sizeof second_word),
                       sizeof second_word);
            EXPECT_EQ(second_word, 1U);
          },
          {}, {.environment = {{"FAKE_GPU_NO_CONTEXT_IDS", "1"}}});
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

TEST_F(Devices, SynchronizingWaitsForEveryStreamAndLeavesACaptureIntact) {
  RunAlone([] {
    const Memory memory;
    const Stream held = MakeStream();
    void* capturing = Gpu().CreateStream();
    Gate gate(held);
    Gpu().BeginCapture(capturing);
    auto synchronized = std::async(std::launch::async, SynchronizeDevice, FirstDevice());
    EXPECT_EQ(synchronized.wait_for(kMoment), std::future_status::timeout);
    gate.Open();
    EXPECT_NO_THROW(synchronized.get());
    EXPECT_NO_THROW(SynchronizeDevice(FirstDevice()));
    EXPECT_TRUE(Gpu().EndCapture(capturing));
    EXPECT_REFUSED(UNSUPPORTED, "only a GPU", SynchronizeDevice({PEERMAP_BACKEND_HOST, 0}));
  });
}

TEST_F(Devices, TheCaptureOfABlockingStreamSurvivesColdCalls) {
  RunPair(ServeEachKind, [](Peer& owner) {
    RequireCuda();
    const Client client = Attach();
    const Memory memory;
    const auto tokens = owner.ReceiveVector<Token>();
    CUstream blocking = nullptr;
    CheckCuda(Cuda().cuStreamCreate(&blocking, CU_STREAM_DEFAULT));
    Gpu().BeginCapture(blocking);
    const std::vector<View> views = client.OpenBatch(tokens);
    const Buffer buffer = Buffer::Alloc(kChunk);
    client.Export(memory.data());
    EXPECT_TRUE(Gpu().EndCapture(blocking));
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
