// A worker's memory, and its ways to write and read it, on the backend of PEERMAP_TEST_BACKEND.
#ifndef PEERMAP_TESTS_CHAOS_MEMORY_H_
#define PEERMAP_TESTS_CHAOS_MEMORY_H_

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>

#include "peermap.hpp"
#include "tests/chaos/dice.h"
#include "tests/support/raw_gpu.h"

namespace peermap::chaos {

// Only so much of an allocation is used, which keeps large ones cheap.
inline constexpr size_t kWindowWords = 8192;

Device TestDevice();
bool OnRealGpu();
// Null on the host. Gives the calling thread a context; the supervisor must not call it.
testing::RawGpu* Gpu();

struct Memory {
  // kWindowWords somewhere in it. Destroying this frees the allocation.
  std::shared_ptr<uint32_t> window;
  // Whether open views keep their contents if it is freed without a retire.
  bool outlives_free = false;
  // Whether peermap is told of the free.
  bool announces_free = false;
};

// Takes every kind of memory from every allocator: peermap's, and on a GPU the application's own.
class Allocator {
 public:
  Memory Allocate(Dice& dice);

 private:
  Memory FromLibrary(size_t size, peermap_memory_kind kind);
  Memory FromChunks(size_t words_in_first);
  Memory FromPool(size_t size);

  testing::RawGpu* gpu_ = Gpu();
  // Goes with its last allocation, so that all its memory comes back.
  std::weak_ptr<void> pool_;
};

// For one thread. Word i of a stamp is `stamp + i`.
class Stamper {
 public:
  Stamper();

  const Stream& stream() const { return stream_; }
  // Each has finished when it returns.
  void Write(uint32_t* data, size_t words, uint32_t stamp) const;
  bool Holds(const void* data, size_t words, uint32_t stamp) const;
  // Enqueues a copy to the host, where only the stream's next call may read it.
  std::span<const uint32_t> EnqueueRead(const void* data, size_t words) const;

 private:
  testing::RawGpu* gpu_ = Gpu();
  Stream stream_ = Stream::Create(TestDevice());
  std::shared_ptr<uint32_t[]> staging_;
};

bool IsStamp(std::span<const uint32_t> words, uint32_t stamp);

}  // namespace peermap::chaos

#endif  // PEERMAP_TESTS_CHAOS_MEMORY_H_
