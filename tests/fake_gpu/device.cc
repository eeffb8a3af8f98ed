// Initialisation, and the node's devices.
#include <pthread.h>
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <charconv>
#include <cstdlib>
#include <string>
#include <string_view>

#include "tests/fake_gpu/state.h"

namespace peermap::fake_gpu {
namespace {

// As much as fits beside ThreadSanitizer's shadow memory.
constexpr size_t kArenaSize = size_t{256} << 30;
constexpr int kDefaultDevices = 2;

enum class Phase : uint8_t { kFresh, kReady, kForked };
std::atomic<Phase> phase = Phase::kFresh;
thread_local bool in_host_function = false;

// -1 if `text` does not start with a number.
int ParseNumber(std::string_view text) {
  int number = -1;
  std::from_chars(text.data(), text.data() + text.size(), number);
  return number;
}

int Setting(const char* variable, int otherwise) {
  const char* value = std::getenv(variable);
  return value == nullptr ? otherwise : ParseNumber(value);
}

// As in the real drivers, the list ends at its first bad entry.
std::vector<int> VisibleDevices(const char* variable) {
  const int count = std::min(Setting("FAKE_GPU_DEVICES", kDefaultDevices), kMaxDevices);
  const char* setting = std::getenv(variable);
  std::string_view list = setting != nullptr ? setting : "0,1,2,3,4,5,6,7";
  std::vector<int> devices;
  while (true) {
    const int device = ParseNumber(list);
    if (device < 0 || device >= count || std::ranges::count(devices, device) != 0) return devices;
    devices.push_back(device);
    const size_t comma = list.find(',');
    list = comma == std::string_view::npos ? "" : list.substr(comma + 1);
  }
}

bool ProcIsOfThisPidNamespace() {
  std::array<char, 32> link{};
  return readlink("/proc/self", link.data(), link.size() - 1) > 0 &&
         ParseNumber(link.data()) == getpid();
}

}  // namespace

State& Gpu() {
  static auto* state = new State;
  return *state;
}

Code Init(const Traits& traits) {
  if (phase != Phase::kFresh) return CheckInitialized();
  State& gpu = Gpu();
  const Lock lock(gpu.mutex);
  if (phase == Phase::kReady) return kOk;

  const char* folder = std::getenv("FAKE_GPU_DIR");
  gpu.devices = VisibleDevices(traits.visible_devices_variable);
  if (folder == nullptr || *folder == '\0' || gpu.devices.empty()) return kNoDevice;
  if (!ProcIsOfThisPidNamespace() || !Block::UseFolder(folder)) return kOperatingSystem;
  void* arena = mmap(nullptr, kArenaSize + kGranularity, PROT_NONE,
                     MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  if (arena == MAP_FAILED) return kOutOfMemory;
  gpu.arena = {RoundUp(reinterpret_cast<uintptr_t>(arena), kGranularity), kArenaSize};
  gpu.addresses.Give(gpu.arena.base, gpu.arena.size);

  gpu.traits = traits;
  gpu.process = RandomId();
  gpu.hardware_queues = std::clamp(Setting(traits.queues_variable, traits.default_queues), 1, 32);
  gpu.context_milliseconds = Setting("FAKE_GPU_CONTEXT_MS", 0);
  gpu.has_peer_access = Setting("FAKE_GPU_NO_PEER", 0) <= 0;
  gpu.opens_clash = Setting("FAKE_GPU_CLASHES", 0) > 0;
  gpu.has_vmm = Setting("FAKE_GPU_NO_VMM", 0) <= 0;
  gpu.has_exportable_pools = Setting("FAKE_GPU_NO_POOLS", 0) <= 0;
  for (int device = 0; CheckDevice(device) == kOk; ++device) {
    gpu.contexts.push_back({.device = device});
  }
  pthread_atfork(nullptr, nullptr, [] { phase = Phase::kForked; });
  phase = Phase::kReady;
  return kOk;
}

Code CheckInitialized() {
  if (phase != Phase::kReady) return kNotInitialized;
  return in_host_function ? kNotPermitted : kOk;
}

void SetInHostFunction(bool inside) { in_host_function = inside; }

Code CheckDevice(int device) {
  return device >= 0 && device < std::ssize(Gpu().devices) ? kOk : kInvalidDevice;
}

int OrdinalOf(int node_device) {
  const std::vector<int>& devices = Gpu().devices;
  const auto found = std::ranges::find(devices, node_device);
  return found == devices.end() ? -1 : static_cast<int>(found - devices.begin());
}

bool CanReach(int device, int peer) { return device == peer || Gpu().has_peer_access; }

Code DeviceCount(int* count) {
  FAKE_GPU_LOCK();
  *count = static_cast<int>(Gpu().devices.size());
  return kOk;
}

Code DeviceDescribe(DeviceInfo* info, int device) {
  FAKE_GPU_LOCK();
  FAKE_GPU_TRY(CheckDevice(device));
  *info = {.name = "Fake GPU",
           .has_vmm = Gpu().has_vmm,
           .has_exportable_pools = Gpu().has_exportable_pools};
  info->uuid.fill(0xf0 + Gpu().devices[device]);
  return kOk;
}

Code DeviceCanAccessPeer(bool* can, int device, int peer) {
  FAKE_GPU_LOCK();
  FAKE_GPU_TRY(CheckDevice(device));
  FAKE_GPU_TRY(CheckDevice(peer));
  *can = device != peer && CanReach(device, peer);
  return kOk;
}

}  // namespace peermap::fake_gpu
