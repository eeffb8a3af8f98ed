#include "tests/chaos/memory.h"

#include <algorithm>
#include <numeric>
#include <stdexcept>
#include <string>

#include "tests/support/process.h"

namespace peermap::chaos {
namespace {

constexpr size_t kWindowBytes = kWindowWords * sizeof(uint32_t);

// The last words of an allocation, so that most tokens are of an interior pointer.
std::shared_ptr<uint32_t> WindowOf(const std::shared_ptr<void>& allocation, size_t size) {
  return {allocation, static_cast<uint32_t*>(allocation.get()) + ((size - kWindowBytes) / 4)};
}

}  // namespace

bool OnRealGpu() { return !testing::GetEnv("PEERMAP_TEST_REAL_GPU").empty(); }

Device TestDevice() {
  const std::string name = testing::GetEnv("PEERMAP_TEST_BACKEND");
  if (name == "host" && !OnRealGpu()) return kHost;
  if (name == "cuda" || name == "hip") return name == "cuda" ? Cuda(0) : Hip(0);
  throw std::runtime_error("PEERMAP_TEST_BACKEND must be cuda, hip or, without a real GPU, host");
}

testing::RawGpu* Gpu() {
  static const peermap_backend kBackend = TestDevice().backend;
  if (kBackend == PEERMAP_BACKEND_HOST) return nullptr;
  static testing::RawGpu* gpu =
      (kBackend == PEERMAP_BACKEND_HIP ? testing::OpenRawHip() : testing::OpenRawCuda()).release();
  gpu->SetDevice(0);
  return gpu;
}

Memory Allocator::Allocate(Dice& dice) {
  // Small legacy allocations share a backing block; the largest have their own.
  const size_t size = kWindowBytes << (3 * dice.Below(3));
  if (gpu_ == nullptr) return FromLibrary(size, PEERMAP_MEMORY_HOST);
  const bool own = dice.OneIn(2);
  const size_t kind = dice.Below(3);
  if (kind == 0 && gpu_->HasVmm()) {
    return own ? FromChunks(1 + dice.Below(kWindowWords - 1))
               : FromLibrary(size, PEERMAP_MEMORY_VMM);
  }
  if (kind == 1 && gpu_->HasExportablePools()) {
    return own ? FromPool(size) : FromLibrary(size, PEERMAP_MEMORY_POOL);
  }
  if (!own) return FromLibrary(size, PEERMAP_MEMORY_LEGACY);
  return {WindowOf({gpu_->Malloc(size), [gpu = gpu_](void* data) { gpu->Free(data); }}, size)};
}

Memory Allocator::FromLibrary(size_t size, peermap_memory_kind kind) {
  const auto buffer = std::make_shared<Buffer>(Buffer::Alloc(size, TestDevice(), kind));
  return {WindowOf({buffer, buffer->data()}, size), /*outlives_free=*/true,
          /*announces_free=*/true};
}

Memory Allocator::FromChunks(size_t words_in_first) {
  const size_t chunk = gpu_->Granularity();
  const std::shared_ptr<char> base(static_cast<char*>(gpu_->Reserve(2 * chunk)),
                                   [gpu = gpu_, chunk](char* first) {
                                     gpu->UnmapChunk(first, chunk);
                                     gpu->UnmapChunk(first + chunk, chunk);
                                     gpu->Unreserve(first, 2 * chunk);
                                   });
  char* second = base.get() + chunk;
  for (char* at : {base.get(), second}) gpu_->MapChunk(at, chunk, /*exportable=*/true);
  return {{base, reinterpret_cast<uint32_t*>(second) - words_in_first}, /*outlives_free=*/true};
}

Memory Allocator::FromPool(size_t size) {
  std::shared_ptr<void> pool = pool_.lock();
  if (!pool) {
    pool = {gpu_->CreateExportablePool(), [gpu = gpu_](void* done) { gpu->DestroyPool(done); }};
    pool_ = pool;
  }
  const auto free = [gpu = gpu_, pool](void* data) { gpu->PoolFree(data); };
  return {WindowOf({gpu_->PoolAlloc(pool.get(), size), free}, size)};
}

Stamper::Stamper() {
  if (gpu_ == nullptr) {
    staging_ = std::make_shared<uint32_t[]>(kWindowWords);
    return;
  }
  // A copy to pageable memory would wait for the stream.
  staging_ = {static_cast<uint32_t*>(gpu_->MallocHost(kWindowBytes)),
              [gpu = gpu_](uint32_t* data) { gpu->FreeHost(data); }};
}

void Stamper::Write(uint32_t* data, size_t words, uint32_t stamp) const {
  if (gpu_ == nullptr) return std::iota(data, data + words, stamp);
  gpu_->LaunchFill(stream_.native(), data, words, stamp);
  gpu_->SynchronizeStream(stream_.native());
}

bool Stamper::Holds(const void* data, size_t words, uint32_t stamp) const {
  if (gpu_ == nullptr) return IsStamp({static_cast<const uint32_t*>(data), words}, stamp);
  return gpu_->CountMismatches(stream_.native(), data, words, stamp) == 0;
}

std::span<const uint32_t> Stamper::EnqueueRead(const void* data, size_t words) const {
  stream_.Copy(staging_.get(), data, words * sizeof(uint32_t));
  return {staging_.get(), words};
}

bool IsStamp(std::span<const uint32_t> words, uint32_t stamp) {
  return std::ranges::all_of(words, [&](uint32_t word) { return word == stamp++; });
}

}  // namespace peermap::chaos
