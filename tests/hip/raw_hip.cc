// RawGpu on a HIP shim.
#include <array>
#include <chrono>
#include <cstdint>
#include <map>
#include <memory>
#include <mutex>
#include <source_location>
#include <stdexcept>
#include <string>

#include "tests/hip/hip_library.h"
#include "tests/support/raw_gpu.h"

namespace peermap::testing {
namespace {

constexpr int kCaptureInvalidated = 901;
// As many calls of CountMismatches as can run at once on a device.
constexpr size_t kSlots = 512;

void Check(int error, std::source_location where = std::source_location::current()) {
  if (error == 0) return;
  throw std::runtime_error("HIP error " + std::to_string(error) + " in " + where.function_name());
}

// The value that a call writes through its first parameter.
template <typename Value, typename... Parameters, typename... Arguments>
Value Get(int (*function)(Value*, Parameters...), Arguments... arguments) {
  Value value{};
  Check(function(&value, arguments...));
  return value;
}

// The fake GPU ignores the grid.
template <typename... Arguments>
void Run(const char* kernel, void* stream, Arguments... arguments) {
  void* function = Get(Hip().hipModuleGetFunction, Get(Hip().hipModuleLoadData, ""), kernel);
  std::array<void*, sizeof...(Arguments)> parameters{&arguments...};
  Check(Hip().hipModuleLaunchKernel(function, 1, 1, 1, 1, 1, 1, 0, stream, parameters.data(),
                                    nullptr));
}

class RawHip final : public RawGpu {
 public:
  RawHip() { Get(hip_.hipGetDeviceCount); }

  int DeviceCount() override { return Get(hip_.hipGetDeviceCount); }
  void SetDevice(int device) override {
    Check(hip_.hipSetDevice(device));
    FreeMemory();  // Makes the context.
  }
  int CurrentDevice() override { return Get(hip_.hipGetDevice); }
  bool HasContext(int device) override {
    unsigned flags = 0;
    int state = 0;
    Check(hip_.hipDevicePrimaryCtxGetState(device, &flags, &state));
    return state != 0;
  }
  void ResetDevice() override {
    Check(hip_.hipDeviceReset());
    SetDevice(CurrentDevice());
    const std::lock_guard lock(mutex_);
    slots_.erase(CurrentDevice());
  }
  size_t FreeMemory() override {
    size_t total = 0;
    return Get(hip_.hipMemGetInfo, &total);
  }
  void Synchronize() override { Check(hip_.hipDeviceSynchronize()); }

  void* Malloc(size_t size) override { return Get(hip_.hipMalloc, size); }
  void* MallocManaged(size_t size) override {
    return Get(hip_.hipMallocManaged, size, hipMemAttachGlobal);
  }
  void Free(void* data) override { Check(hip_.hipFree(data)); }
  void* MallocHost(size_t size) override { return Get(hip_.hipHostMalloc, size, 0U); }
  void FreeHost(void* data) override { Check(hip_.hipHostFree(data)); }

  bool HasVmm() override {
    const hipMemAllocationProp properties = Properties(/*exportable=*/true);
    size_t granularity = 0;
    if (hip_.hipMemGetAllocationGranularity(&granularity, &properties, 0) == 0) return true;
    hip_.hipGetLastError();
    return false;
  }
  size_t Granularity() override {
    const hipMemAllocationProp properties = Properties(/*exportable=*/true);
    return Get(hip_.hipMemGetAllocationGranularity, &properties, 0);
  }
  void* Reserve(size_t size) override {
    return Get(hip_.hipMemAddressReserve, size, size_t{0}, nullptr, uint64_t{0});
  }
  void Unreserve(void* base, size_t size) override { Check(hip_.hipMemAddressFree(base, size)); }
  void MapChunk(void* at, size_t size, bool exportable) override {
    const hipMemAllocationProp properties = Properties(exportable);
    const std::shared_ptr<void> chunk(Get(hip_.hipMemCreate, size, &properties, uint64_t{0}),
                                      hip_.hipMemRelease);
    Check(hip_.hipMemMap(at, size, 0, chunk.get(), 0));
    const hipMemAccessDesc access{properties.location, hipMemAccessFlagsProtReadWrite};
    Check(hip_.hipMemSetAccess(at, size, &access, 1));
  }
  void UnmapChunk(void* at, size_t size) override { Check(hip_.hipMemUnmap(at, size)); }

  // HIP cannot say which pool a pointer is from, so none can be exported by its pointer.
  bool HasExportablePools() override { return false; }
  void* CreateExportablePool() override { NoPools(); }
  void DestroyPool(void* /*pool*/) override { NoPools(); }
  void* PoolAlloc(void* pool, size_t size) override {
    if (pool != nullptr) NoPools();
    return Get(hip_.hipMallocAsync, size, nullptr);
  }
  void PoolFree(void* data) override {
    Check(hip_.hipFreeAsync(data, nullptr));
    SynchronizeStream(nullptr);
  }

  void* CreateStream() override {
    NextSlot();  // Allocates them before a capture can forbid it.
    return Get(hip_.hipStreamCreateWithFlags, hipStreamNonBlocking);
  }
  void DestroyStream(void* stream) override { Check(hip_.hipStreamDestroy(stream)); }
  void SynchronizeStream(void* stream) override { Check(hip_.hipStreamSynchronize(stream)); }
  void BeginCapture(void* stream) override {
    Check(hip_.hipStreamBeginCapture(stream, hipStreamCaptureModeGlobal));
  }
  bool EndCapture(void* stream) override {
    void* graph = nullptr;
    const int error = hip_.hipStreamEndCapture(stream, &graph);
    if (error != kCaptureInvalidated) Check(error);
    return error == 0;
  }

  void LaunchFill(void* stream, void* data, size_t words, uint32_t seed) override {
    Run("fill", stream, data, words, seed);
  }
  void LaunchAdd(void* stream, void* data, size_t words, uint32_t amount) override {
    Run("add", stream, data, words, amount);
  }
  void LaunchDelay(void* stream, std::chrono::nanoseconds duration) override {
    Run("delay", stream, duration.count());
  }
  void LaunchScribble(void* stream, void* data, std::chrono::nanoseconds duration) override {
    Run("scribble", stream, data, duration.count());
  }
  size_t CountMismatches(void* stream, const void* data, size_t words, uint32_t seed) override {
    uint64_t* count = NextSlot();
    *count = 0;
    Run("count_mismatches", stream, data, words, seed, count);
    SynchronizeStream(stream);
    return *count;
  }
  void Copy(void* to, const void* from, size_t size) override {
    Check(hip_.hipMemcpy(to, from, size, hipMemcpyDefault));
  }

 private:
  [[noreturn]] static void NoPools() { throw std::runtime_error("HIP has no exportable pools"); }

  hipMemAllocationProp Properties(bool exportable) {
    return {.type = hipMemAllocationTypePinned,
            .requested_handle_type =
                exportable ? hipMemHandleTypePosixFileDescriptor : hipMemHandleTypeNone,
            .location = {hipMemLocationTypeDevice, CurrentDevice()}};
  }

  // A word that kernels can write. They are kept, since a free would wait for the whole device.
  uint64_t* NextSlot() {
    const std::lock_guard lock(mutex_);
    void*& slots = slots_[CurrentDevice()];
    if (slots == nullptr) slots = MallocHost(kSlots * sizeof(uint64_t));
    return static_cast<uint64_t*>(slots) + (next_slot_++ % kSlots);
  }

  const HipLibrary& hip_ = Hip();
  std::mutex mutex_;
  std::map<int, void*> slots_;
  size_t next_slot_ = 0;
};

}  // namespace

std::unique_ptr<RawGpu> OpenRawHip() { return std::make_unique<RawHip>(); }

}  // namespace peermap::testing
