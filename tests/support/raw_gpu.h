// An application's side of a GPU: its own allocators, streams and kernels, straight on the driver
// and without peermap. Tests and benchmarks use it on the real driver and on the shims alike.
#ifndef PEERMAP_TESTS_SUPPORT_RAW_GPU_H_
#define PEERMAP_TESTS_SUPPORT_RAW_GPU_H_

#include <array>
#include <chrono>
#include <cstddef>
#include <cstdint>
#include <memory>

namespace peermap::testing {

// Every call throws std::runtime_error if the driver fails. Calls work on the current device.
class RawGpu {
 public:
  using IpcHandle = std::array<char, 64>;

  virtual ~RawGpu() = default;

  virtual int DeviceCount() = 0;
  // Makes the device's primary context current on this thread, as cudaSetDevice does.
  virtual void SetDevice(int device) = 0;
  // -1 if the thread has no context.
  virtual int CurrentDevice() = 0;
  virtual bool HasContext(int device) = 0;
  virtual void ResetDevice() = 0;
  // Counts every process's use.
  virtual size_t FreeMemory() = 0;
  virtual void Synchronize() = 0;

  virtual void* Malloc(size_t size) = 0;
  virtual void* MallocManaged(size_t size) = 0;
  virtual void Free(void* data) = 0;
  virtual void* MallocHost(size_t size) = 0;
  virtual void FreeHost(void* data) = 0;

  virtual bool HasVmm() = 0;
  virtual size_t Granularity() = 0;
  virtual void* Reserve(size_t size) = 0;
  virtual void Unreserve(void* base, size_t size) = 0;
  // Creates a chunk, maps it and gives this device access. Unmapping it frees it.
  virtual void MapChunk(void* at, size_t size, bool exportable) = 0;
  virtual void UnmapChunk(void* at, size_t size) = 0;

  virtual bool HasExportablePools() = 0;
  virtual void* CreateExportablePool() = 0;
  virtual void DestroyPool(void* pool) = 0;
  // From the default pool if `pool` is null. Both have finished when they return.
  virtual void* PoolAlloc(void* pool, size_t size) = 0;
  virtual void PoolFree(void* data) = 0;

  virtual void* CreateStream() = 0;
  virtual void DestroyStream(void* stream) = 0;
  virtual void SynchronizeStream(void* stream) = 0;
  // In global mode.
  virtual void BeginCapture(void* stream) = 0;
  // Whether the capture was still valid.
  virtual bool EndCapture(void* stream) = 0;

  // Kernels on 32-bit words. Word i of the pattern is `seed + i`.
  virtual void LaunchFill(void* stream, void* data, size_t words, uint32_t seed) = 0;
  virtual void LaunchAdd(void* stream, void* data, size_t words, uint32_t amount) = 0;
  virtual void LaunchDelay(void* stream, std::chrono::nanoseconds duration) = 0;
  // Keeps incrementing the word at `data` for that long.
  virtual void LaunchScribble(void* stream, void* data, std::chrono::nanoseconds duration) = 0;
  // Runs a kernel that counts the words that differ from the pattern, and waits for it.
  virtual size_t CountMismatches(void* stream, const void* data, size_t words, uint32_t seed) = 0;
  // In any direction; finished when it returns.
  virtual void Copy(void* to, const void* from, size_t size) = 0;
};

// Each loads and initialises its driver, and makes no context.
std::unique_ptr<RawGpu> OpenRawCuda();
std::unique_ptr<RawGpu> OpenRawHip();

}  // namespace peermap::testing

#endif  // PEERMAP_TESTS_SUPPORT_RAW_GPU_H_
