// Keeps peermap's stream waits apart from the driver calls that would deadlock with them.
//
// A call such as cuMemFree waits for all of the process's queued GPU work, and blocks every enqueue
// meanwhile. If a stream is waiting for work that has yet to be enqueued, the process deadlocks.
// The Closer avoids such calls where it can, and makes the rest only while it holds a pass from
// this gate.
#ifndef PEERMAP_CLIENT_MEMORY_IMPORT_CLOSE_GATE_H_
#define PEERMAP_CLIENT_MEMORY_IMPORT_CLOSE_GATE_H_

#include <condition_variable>
#include <functional>
#include <memory>

#include "common/os/deadline.h"
#include "common/os/mutex.h"

namespace peermap::internal {

// Thread-safe.
class CloseGate {
 public:
  // `on_clear` is called when the last wait has ended and a pass has been refused. It must not
  // block.
  explicit CloseGate(std::function<void()> on_clear) : on_clear_(std::move(on_clear)) {}

  // Keep the result from before a wait is enqueued until the stream has passed the wait. This call
  // blocks while a pass is held. It also blocks, for a bounded time, if a pressing pass has long
  // been refused.
  std::shared_ptr<void> BeginWait();

  // Returns a pass, or null if a wait is pending. No wait begins while the pass is held, until it
  // `expires`.
  std::shared_ptr<void> TryPass(bool pressing, Deadline expires = Deadline::Never());
  // Says that no pressing pass is wanted any more.
  void Relax();
  bool HasWaits();

 private:
  const std::function<void()> on_clear_;
  Mutex mutex_;
  std::condition_variable changed_;
  size_t waits_ PEERMAP_GUARDED_BY(mutex_) = 0;
  bool passing_ PEERMAP_GUARDED_BY(mutex_) = false;
  Deadline pass_expires_ PEERMAP_GUARDED_BY(mutex_) = Deadline::Never();
  bool refused_ PEERMAP_GUARDED_BY(mutex_) = false;
  bool pressing_ PEERMAP_GUARDED_BY(mutex_) = false;
  // New waits are delayed from `hold_from_` until `hold_until_`, so that the pending waits can
  // drain.
  Deadline hold_from_ PEERMAP_GUARDED_BY(mutex_) = Deadline::Never();
  Deadline hold_until_ PEERMAP_GUARDED_BY(mutex_) = Deadline::Never();
  Deadline::Duration hold_ PEERMAP_GUARDED_BY(mutex_){};
};

}  // namespace peermap::internal

#endif  // PEERMAP_CLIENT_MEMORY_IMPORT_CLOSE_GATE_H_
