// Enqueues copies and reductions on memory that the stream's device, the host, or both can reach.
#ifndef PEERMAP_CLIENT_SYNC_MOVER_H_
#define PEERMAP_CLIENT_SYNC_MOVER_H_

#include <atomic>
#include <forward_list>
#include <functional>

#include "client/sync/region.h"
#include "client/sync/stream_batch.h"

namespace peermap::internal {

// The bytes of a buffer, from the one numbered `first`.
struct Block {
  Location base;
  Shape shape;
  size_t first = 0;

  Block operator+(size_t bytes) const { return {base, shape, first + bytes}; }
};

// How many bytes of memory a block of `size` bytes spans. Fails if its rows or planes overlap.
Result<size_t> ExtentOf(const Shape& shape, size_t size);

// It must outlive the work that it has enqueued.
class Mover {
 public:
  // From now on, enqueued work is left undone if the word is not 0 by then.
  void Guard(const StreamWord& word) {
    guard_ = {reinterpret_cast<uintptr_t>(&word.cell()), word.address()};
  }

  // Both blocks must have a device address, or both a host address.
  void Copy(StreamBatch& batch, const Block& to, const Block& from, size_t size);
  // With `by_call`, the job has host addresses, and a host function runs it.
  void Reduce(StreamBatch& batch, const Reduction& job, bool by_call);

 private:
  struct HostCall {
    HostCall(std::function<void()> call, const Cell* word) : work(std::move(call)), guard(word) {}
    HostCall(const HostCall&) = delete;
    HostCall& operator=(const HostCall&) = delete;
    ~HostCall() { static_cast<void>(has_run.load(std::memory_order_acquire)); }

    const std::function<void()> work;
    const Cell* const guard;
    // Orders the run before the destructor. The stream reports its progress through a second
    // mapping of a cell, which orders nothing in C++ or for ThreadSanitizer.
    std::atomic<bool> has_run = false;
  };

  void Call(StreamBatch& batch, std::function<void()> work);

  Location guard_;
  std::forward_list<HostCall> calls_;
};

}  // namespace peermap::internal

#endif  // PEERMAP_CLIENT_SYNC_MOVER_H_
