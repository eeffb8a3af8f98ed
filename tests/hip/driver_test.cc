// The GpuDriver table for HIP, on a shim of each release that needs other calls than the rest.
#include <dlfcn.h>
#include <gtest/gtest.h>
#include <unistd.h>

#include <array>
#include <bit>
#include <chrono>
#include <cstdint>
#include <functional>
#include <future>
#include <memory>
#include <ostream>
#include <stdexcept>
#include <string>

#include "client/backend/gpu/gpu_driver.h"
#include "tests/fake_gpu/hooks.h"
#include "tests/hip/hip_library.h"
#include "tests/support/ranks.h"
#include "tests/support/raw_gpu.h"

namespace peermap::internal {
namespace {

using testing::Hip;
using testing::Peer;
using testing::RawGpu;
using Origin = PointerFacts::Origin;

constexpr size_t kSize = size_t{2} << 20;
constexpr size_t kWords = 1024;

struct Shim {
  const char* name;
  const char* library;
  int major;
};

void PrintTo(const Shim& shim, std::ostream* out) { *out << shim.name; }

uintptr_t Address(void* pointer) { return std::bit_cast<uintptr_t>(pointer); }
void* Pointer(uintptr_t address) { return std::bit_cast<void*>(address); }

// What a rank has once it has loaded the shim, by its path as PyTorch does.
struct Process {
  explicit Process(const Shim& shim)
      : library(dlopen((std::string("tests/hip/") + shim.name + "/" + shim.library).c_str(),
                       RTLD_NOW)) {
    LoadFailure failure;
    driver = LoadHipDriver(DriverLoad::kIfResident, &failure);
    if (driver == nullptr) throw std::runtime_error(failure.reason);
  }

  uint64_t Calls(const char* function) const {
    return reinterpret_cast<decltype(&fake_gpu_call_count)>(dlsym(library, "fake_gpu_call_count"))(
        function);
  }

  void* library;
  const GpuDriver* driver;
};

class HipDriver : public ::testing::TestWithParam<Shim> {
 protected:
  using Body = std::function<void(const GpuDriver&, RawGpu&)>;
  using PairBody = std::function<void(const GpuDriver&, RawGpu&, Peer&)>;

  static void Start(const Body& body) {
    const Process process(GetParam());
    ASSERT_EQ(process.driver->init(), kDriverOk);
    body(*process.driver, *testing::OpenRawHip());
  }
  static void Alone(const Body& body, const testing::Environment& environment = {}) {
    testing::RunAlone([&] { Start(body); }, {.environment = environment});
  }
  // Neither ends before the other has.
  static void Pair(const PairBody& first, const PairBody& second) {
    const auto rank = [](const PairBody& body) {
      return [&body](Peer& peer) {
        Start([&](const GpuDriver& driver, RawGpu& gpu) { body(driver, gpu, peer); });
        peer.Send(true);
        peer.Receive<bool>();
      };
    };
    testing::RunPair(rank(first), rank(second));
  }
};

class HipVmm : public HipDriver {};

TEST_P(HipDriver, LoadsWithoutInitialisingAndKnowsTheEventLimit) {
  testing::RunAlone([] {
    LoadFailure failure;
    EXPECT_EQ(LoadHipDriver(DriverLoad::kIfResident, &failure), nullptr);
    const Process process(GetParam());
    EXPECT_EQ(process.Calls("hipRuntimeGetVersion") + process.Calls("hipGetDeviceCount"), 0);
    EXPECT_EQ(process.driver->max_event_records, GetParam().major >= 7 ? 32 : 0);
  });
}

TEST_P(HipDriver, TellsKindsOfMemoryApart) {
  Alone([](const GpuDriver& driver, RawGpu& gpu) {
    gpu.SetDevice(1);
    const uintptr_t plain = Address(gpu.Malloc(size_t{5} << 30));
    const PointerFacts facts = driver.describe(plain + 100);
    EXPECT_EQ(facts.origin, Origin::kLegacy);
    EXPECT_EQ(facts.base, plain);
    EXPECT_EQ(facts.size, size_t{5} << 30);
    EXPECT_EQ(facts.device, 1);
    EXPECT_EQ(facts.buffer_id, driver.buffer_id(plain));
    EXPECT_EQ(driver.context_id(facts.context), driver.context_id(nullptr));

    EXPECT_EQ(driver.describe(Address(gpu.MallocManaged(64))).origin, Origin::kManaged);
    EXPECT_EQ(driver.describe(Address(gpu.MallocHost(64))).origin, Origin::kPinnedHost);
    gpu.Free(Pointer(plain));
    EXPECT_EQ(driver.describe(plain).origin, Origin::kUnknown);
    EXPECT_EQ(driver.describe(0).origin, Origin::kUnknown);
    EXPECT_EQ(driver.buffer_id(plain), 0);
  });
}

TEST_P(HipDriver, DoesNotTakePageableMemoryForDeviceMemory) {
  Alone(
      [](const GpuDriver& driver, RawGpu& /*gpu*/) {
        int local = 0;
        EXPECT_EQ(driver.describe(Address(&local)).origin, Origin::kUnknown);
      },
      {{"FAKE_HIP_XNACK", "1"}});
}

TEST_P(HipDriver, RefusesPoolMemoryButNotItsOwn) {
  Alone([](const GpuDriver& driver, RawGpu& gpu) {
    const PointerFacts pooled = driver.describe(Address(gpu.PoolAlloc(nullptr, kSize)));
    EXPECT_EQ(pooled.origin, Origin::kPool);
    EXPECT_FALSE(pooled.exportable);

    uintptr_t own = 0;
    ASSERT_EQ(driver.mem_alloc(&own, kSize), kDriverOk);
    EXPECT_EQ(driver.describe(own).origin, Origin::kLegacy);
    EXPECT_EQ(driver.describe(Address(gpu.Malloc(2 * kSize))).origin, Origin::kLegacy);
    EXPECT_EQ(driver.describe(Address(gpu.Malloc(kSize))).origin,
              GetParam().major >= 7 ? Origin::kLegacy : Origin::kPool);
  });
}

TEST_P(HipDriver, LeavesNoLastError) {
  Alone([](const GpuDriver& driver, RawGpu& gpu) {
    const uintptr_t plain = Address(gpu.Malloc(kSize));
    for (const uintptr_t address : {plain, plain + kSize, uintptr_t{0}}) {
      driver.describe(address);
      EXPECT_EQ(Hip().hipGetLastError(), 0);
      driver.buffer_id(address);
      EXPECT_EQ(Hip().hipGetLastError(), 0);
    }
    uintptr_t base = 0;
    EXPECT_NE(driver.legacy_open(&base, {}), kDriverOk);
    EXPECT_EQ(Hip().hipGetLastError(), 0);

    // Before ROCm 7, any call that succeeds clears the application's error.
    if (GetParam().major < 7) return;
    EXPECT_NE(Hip().hipSetDevice(99), 0);
    driver.describe(plain);
    EXPECT_NE(Hip().hipGetLastError(), 0);
  });
}

TEST_P(HipDriver, TellsDevicesWithoutUuidApart) {
  Alone(
      [](const GpuDriver& driver, RawGpu& /*gpu*/) {
        std::array<uint8_t, 16> first{};
        std::array<uint8_t, 16> second{};
        ASSERT_EQ(driver.device_uuid(&first, 0), kDriverOk);
        ASSERT_EQ(driver.device_uuid(&second, 1), kDriverOk);
        EXPECT_NE(first, second);
      },
      {{"FAKE_HIP_NO_UUID", "1"}});
}

TEST_P(HipDriver, FindsAStreamsContextByItsDevice) {
  Alone([](const GpuDriver& driver, RawGpu& gpu) {
    gpu.SetDevice(1);
    void* stream = gpu.CreateStream();
    gpu.SetDevice(0);
    void* green = nullptr;
    for (const uintptr_t handle : {Address(stream), uintptr_t{0}, uintptr_t{1}, uintptr_t{2}}) {
      void* context = nullptr;
      ASSERT_EQ(driver.stream_context(&context, &green, Pointer(handle)), kDriverOk);
      ASSERT_EQ(driver.context_set(context), kDriverOk);
      EXPECT_EQ(gpu.CurrentDevice(), handle == Address(stream) ? 1 : 0);
      gpu.SetDevice(0);
    }
    gpu.DestroyStream(stream);
    void* context = nullptr;
    EXPECT_NE(driver.stream_context(&context, &green, stream), kDriverOk);
  });
}

TEST_P(HipDriver, NoticesAResetButTakesNoCloseForOne) {
  Pair(
      [](const GpuDriver& driver, RawGpu& gpu, Peer& importer) {
        for (int i = 0; i < 2; ++i) {
          IpcHandle handle{};
          ASSERT_EQ(driver.legacy_export(&handle, Address(gpu.Malloc(kSize))), kDriverOk);
          importer.Send(handle);
        }
      },
      [](const GpuDriver& driver, RawGpu& gpu, Peer& owner) {
        const uint64_t before = driver.context_id(nullptr);
        std::array<uintptr_t, 2> opened{};
        for (uintptr_t& base : opened) {
          ASSERT_EQ(driver.legacy_open(&base, owner.Receive<IpcHandle>()), kDriverOk);
        }
        EXPECT_EQ(driver.describe(opened[0]).origin, Origin::kOther);
        ASSERT_EQ(driver.legacy_close(opened[0]), kDriverOk);
        EXPECT_EQ(driver.context_id(nullptr), before);
        gpu.ResetDevice();
        const uint64_t after = driver.context_id(nullptr);
        EXPECT_NE(after, before);
        EXPECT_EQ(driver.context_id(nullptr), after);
      });
}

TEST_P(HipDriver, NoticesAResetOnceItHasPinnedMemory) {
  Alone([](const GpuDriver& driver, RawGpu& gpu) {
    for (int round = 0; round < 2; ++round) {
      alignas(4096) static std::array<char, 4096> page;
      uintptr_t mapped = 0;
      const uint64_t before = driver.context_id(nullptr);
      ASSERT_EQ(driver.host_pin(&mapped, page.data(), page.size()), kDriverOk);
      EXPECT_EQ(driver.context_id(nullptr), before);
      gpu.ResetDevice();
      EXPECT_NE(driver.context_id(nullptr), before);
    }
  });
}

TEST_P(HipDriver, FreesNothingOfTheApplicationsAfterAReset) {
  Alone([](const GpuDriver& driver, RawGpu& gpu) {
    uintptr_t base = 0;
    ASSERT_EQ(driver.mem_alloc(&base, kSize), kDriverOk);
    gpu.ResetDevice();
    ASSERT_EQ(Address(gpu.Malloc(kSize)), base);
    EXPECT_NE(driver.mem_free(base), kDriverOk);
    EXPECT_NE(driver.buffer_id(base), 0);
  });
}

TEST_P(HipDriver, AnInterprocessEventOrdersWork) {
  Pair(
      [](const GpuDriver& driver, RawGpu& gpu, Peer& importer) {
        void* data = gpu.Malloc(kSize);
        void* event = nullptr;
        std::array<IpcHandle, 2> handles{};
        ASSERT_EQ(driver.event_create(&event, true), kDriverOk);
        ASSERT_EQ(driver.legacy_export(handles.data(), Address(data)), kDriverOk);
        ASSERT_EQ(driver.event_export(&handles[1], event), kDriverOk);
        void* stream = gpu.CreateStream();
        gpu.LaunchDelay(stream, std::chrono::milliseconds(200));
        gpu.LaunchFill(stream, data, kWords, 7);
        ASSERT_EQ(driver.event_record(event, stream), kDriverOk);
        importer.Send(handles);
      },
      [](const GpuDriver& driver, RawGpu& gpu, Peer& owner) {
        const auto handles = owner.Receive<std::array<IpcHandle, 2>>();
        uintptr_t data = 0;
        void* event = nullptr;
        ASSERT_EQ(driver.legacy_open(&data, handles[0]), kDriverOk);
        ASSERT_EQ(driver.event_open(&event, handles[1]), kDriverOk);
        void* stream = gpu.CreateStream();
        ASSERT_EQ(driver.stream_wait_event(stream, event), kDriverOk);
        EXPECT_EQ(gpu.CountMismatches(stream, Pointer(data), kWords, 7), 0);
      });
}

TEST_P(HipDriver, RecordsALocalEventWithoutWaiting) {
  Alone([](const GpuDriver& driver, RawGpu& gpu) {
    void* stream = gpu.CreateStream();
    std::promise<void> gate;
    std::future<void> opened = gate.get_future();
    const auto wait = [](void* future) { static_cast<std::future<void>*>(future)->wait(); };
    ASSERT_EQ(driver.stream_call(stream, wait, &opened), kDriverOk);
    void* event = nullptr;
    ASSERT_EQ(driver.event_create(&event, false), kDriverOk);
    EXPECT_EQ(driver.event_record(event, stream), kDriverOk);
    EXPECT_EQ(driver.event_query(event), kDriverNotReady);
    EXPECT_EQ(Hip().hipGetLastError(), 0);
    gate.set_value();
    gpu.SynchronizeStream(stream);
    EXPECT_EQ(driver.event_query(event), kDriverOk);
  });
}

TEST_P(HipDriver, OffersVmmOnlyWhereItCanBeShared) {
  Alone([](const GpuDriver& driver, RawGpu& /*gpu*/) {
    size_t granularity = 0;
    EXPECT_EQ(driver.vmm_granularity(&granularity, 0),
              GetParam().major >= 6 ? kDriverOk : kDriverNotSupported);
  });
}

TEST_P(HipVmm, DescribesEachChunkAndEachLifeOfIt) {
  Alone([](const GpuDriver& driver, RawGpu& gpu) {
    const uintptr_t base = Address(gpu.Reserve(3 * kSize));
    gpu.MapChunk(Pointer(base), kSize, /*exportable=*/false);
    gpu.MapChunk(Pointer(base + kSize), kSize, /*exportable=*/true);
    EXPECT_FALSE(driver.describe(base).exportable);
    const PointerFacts facts = driver.describe(base + kSize + 8);
    EXPECT_EQ(facts.origin, Origin::kVmm);
    EXPECT_TRUE(facts.exportable);
    EXPECT_EQ(facts.base, base + kSize);
    EXPECT_EQ(facts.size, kSize);
    EXPECT_EQ(driver.describe(base + 2 * kSize).origin, Origin::kUnknown);

    gpu.UnmapChunk(Pointer(base + kSize), kSize);
    gpu.MapChunk(Pointer(base + kSize), kSize, /*exportable=*/true);
    EXPECT_NE(driver.buffer_id(base + kSize), facts.buffer_id);
  });
}

TEST_P(HipVmm, ExportsNothingButChunks) {
  Alone([](const GpuDriver& driver, RawGpu& gpu) {
    int descriptor = -1;
    EXPECT_NE(driver.vmm_export(&descriptor, Address(gpu.Malloc(kSize))), kDriverOk);
    EXPECT_NE(driver.vmm_export(&descriptor, Address(gpu.PoolAlloc(nullptr, kSize))), kDriverOk);
  });
}

TEST_P(HipVmm, SharesChunksAndGivesAllOfThemBack) {
  Alone([](const GpuDriver& driver, RawGpu& gpu) {
    void* stream = gpu.CreateStream();
    const size_t free_before = gpu.FreeMemory();
    const uintptr_t original = Address(gpu.Reserve(2 * kSize));
    uintptr_t copy = 0;
    ASSERT_EQ(driver.vmm_reserve(&copy, 2 * kSize), kDriverOk);
    for (const size_t offset : {size_t{0}, kSize}) {
      gpu.MapChunk(Pointer(original + offset), kSize, /*exportable=*/true);
      int descriptor = -1;
      uint64_t chunk = 0;
      ASSERT_EQ(driver.vmm_export(&descriptor, original + offset), kDriverOk);
      ASSERT_EQ(driver.vmm_import(&chunk, descriptor), kDriverOk);
      close(descriptor);
      ASSERT_EQ(driver.vmm_map(copy + offset, kSize, chunk), kDriverOk);
      ASSERT_EQ(driver.vmm_set_access(copy + offset, kSize, 0, Permission::kRead), kDriverOk);
      ASSERT_EQ(driver.vmm_release(chunk), kDriverOk);
    }
    gpu.LaunchFill(stream, Pointer(original), kSize / 2, 3);
    EXPECT_EQ(gpu.CountMismatches(stream, Pointer(copy), kSize / 2, 3), 0);

    EXPECT_EQ(driver.vmm_unmap(copy, 2 * kSize), kDriverOk);
    EXPECT_EQ(driver.vmm_unreserve(copy, 2 * kSize), kDriverOk);
    EXPECT_EQ(driver.vmm_unmap(original, 2 * kSize), kDriverOk);
    EXPECT_EQ(gpu.FreeMemory(), free_before);
  });
}

TEST_P(HipVmm, TheShimAbortsOnTheOtherFormOfDescriptor) {
  const auto import = [] {
    const Process process(GetParam());
    int version = 0;
    int descriptor = 5;
    void* handle = nullptr;
    Hip().hipRuntimeGetVersion(&version);
    Hip().hipMemImportFromShareableHandle(
        &handle, version < 70'100'000 ? Pointer(descriptor) : &descriptor, 1);
  };
  EXPECT_DEATH(import(), "would crash");
}

constexpr std::array kShims{
    Shim{"rocm5", "libamdhip64.so.5", 5},    Shim{"rocm6", "libamdhip64.so.6", 6},
    Shim{"bundled", "libamdhip64.so", 7},    Shim{"rocm7", "libamdhip64.so.7", 7},
    Shim{"rocm7_14", "libamdhip64.so.7", 7},
};

INSTANTIATE_TEST_SUITE_P(, HipDriver, ::testing::ValuesIn(kShims),
                         ::testing::PrintToStringParamName());
INSTANTIATE_TEST_SUITE_P(, HipVmm, ::testing::ValuesIn(kShims.begin() + 1, kShims.end()),
                         ::testing::PrintToStringParamName());

}  // namespace
}  // namespace peermap::internal
