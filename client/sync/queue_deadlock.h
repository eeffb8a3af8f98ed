// Finds the deadlocks that arise when streams share hardware queues.
//
// A stream wait blocks its hardware queue. An operation that is enqueued while waits block all of a
// context's queues is *crowded*: it is queued behind one of those waits. That is a deadlock only if
// the wait depends on the operation, perhaps through other processes. To find out, a crowded
// operation that makes no progress gets a label, and every blocked operation passes the labels that
// block it on to its own waiters, through shared memory. A label that comes back to an earlier wait
// proves a cycle.
#ifndef PEERMAP_CLIENT_SYNC_QUEUE_DEADLOCK_H_
#define PEERMAP_CLIENT_SYNC_QUEUE_DEADLOCK_H_

#include <cstdint>
#include <span>
#include <string_view>

#include "client/sync/operation.h"

namespace peermap::internal {

inline constexpr std::string_view kQueueRemedy =
    "raise CUDA_DEVICE_MAX_CONNECTIONS (on HIP, GPU_MAX_HW_QUEUES), or enqueue signals and sends "
    "before the waits that depend on them";
inline constexpr std::string_view kCopyPending =
    "a transfer has failed in a hardware queue, where its copy has yet to run; ";

// An operation that its stream has not passed.
struct QueuedOperation {
  // Rises with each operation that the process enqueues, from a random start.
  uint64_t sequence = 0;
  uint64_t stream = 0;
  Operation* operation = nullptr;
  bool waits = false;
  // It may share a queue, it is its stream's next operation, and the stream has long stood still.
  bool suspect = false;
  // The same, but it seemed to have a queue of its own. A stream that is busy with the program's
  // kernels keeps its queue, so it may share one after all. It passes labels on, but is not failed.
  bool doubtful = false;
  // The library has put it behind unrelated operations on a stream of its own.
  bool shares_stream = false;
};

// Passes the labels one step on, among one context's operations in the order of their enqueuing.
// Gives an operation whose label has come back, or null.
const QueuedOperation* ChaseLabels(std::span<const QueuedOperation> queued);

}  // namespace peermap::internal

#endif  // PEERMAP_CLIENT_SYNC_QUEUE_DEADLOCK_H_
