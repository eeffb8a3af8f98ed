// The HIP shims' default pools. Before ROCm 7 a pool is a cache of plain allocations, which keep
// their buffer ids from one use to the next. From then on it is carved out of VMM memory.
#include <algorithm>
#include <array>
#include <cstdint>
#include <map>
#include <mutex>

#include "tests/hip/shim/shim.h"

namespace peermap::fake_gpu::hip {
namespace {

struct Pool {
  // Sizes by address.
  std::map<uintptr_t, size_t> in_use;
  std::map<uintptr_t, size_t> cached;
};

std::mutex mutex;

Pool& PoolOf(int device) {
  static auto* const kPools = new std::array<Pool, 8>;
  return kPools->at(device);
}

Pool& CurrentPool() {
  int device = 0;
  GetDevice(&device);
  return PoolOf(device);
}

Code Take(uintptr_t* base, size_t size, void* stream) {
  int device = 0;
  if (const Code code = StreamGetDevice(&device, stream)) return code;
  const std::lock_guard lock(mutex);
  Pool& pool = PoolOf(device);
  const auto fit = std::ranges::find_if(pool.cached, [=](auto at) { return at.second == size; });
  if (fit != pool.cached.end()) {
    *base = fit->first;
    pool.cached.erase(fit);
  } else if (const Code code = Before(7, 0) ? MemAlloc(base, size, MemoryKind::kLegacy)
                                            : PoolAlloc(base, size, nullptr, stream)) {
    return code;
  }
  pool.in_use[*base] = size;
  return kOk;
}

Code Give(uintptr_t base, void* stream) {
  PointerInfo info;
  if (const Code code = PointerDescribe(&info, base)) return code;
  const std::lock_guard lock(mutex);
  Pool& pool = PoolOf(info.device);
  auto buffer = pool.in_use.extract(base);
  if (buffer.empty()) return kInvalidValue;
  if (!Before(7, 0)) return PoolFree(base, stream);
  pool.cached.insert(std::move(buffer));
  return kOk;
}

Code NamePool(void** pool, int device) {
  DeviceInfo info{};
  const Code code = DeviceDescribe(&info, device);
  if (code == kOk) *pool = &PoolOf(device);
  return code;
}

}  // namespace

void TrimPool() {
  const std::lock_guard lock(mutex);
  for (const auto& [base, size] : CurrentPool().cached) MemFree(base);
  CurrentPool().cached.clear();
}

void ForgetPool() {
  const std::lock_guard lock(mutex);
  CurrentPool() = {};
}

extern "C" {

int hipMallocAsync(void** data, size_t size, void* stream) {
  HIP_FORWARD(AsPointer(data, [=](uintptr_t* base) { return Take(base, size, stream); }));
}

int hipFreeAsync(void* data, void* stream) { HIP_FORWARD(Give(Address(data), stream)); }

int hipDeviceGetDefaultMemPool(void** pool, int device) { HIP_FORWARD(NamePool(pool, device)); }

int hipDeviceGetMemPool(void** pool, int device) { HIP_FORWARD(NamePool(pool, device)); }

int hipMemPoolGetAttribute(void* pool, int attribute, void* value) {
  HIP_ENTER();
  HIP_TRY(attribute == hipMemPoolAttrUsedMemCurrent ? kOk : kInvalidValue);
  const std::lock_guard lock(mutex);
  uint64_t total = 0;
  for (const auto& [base, size] : static_cast<Pool*>(pool)->in_use) total += size;
  *static_cast<uint64_t*>(value) = total;
  return Finish(kOk);
}

}  // extern "C"
}  // namespace peermap::fake_gpu::hip
