// A legacy close or free, and on HIP any, waits for all of the process's queued GPU work, and holds
// up every enqueue meanwhile. Behind a stream that waits for another process, which may in turn
// wait for this one or be dead, that would hang the whole process. The gate keeps the two apart.
#ifndef PEERMAP_CLIENT_MEMORY_CLOSE_GATE_H_
#define PEERMAP_CLIENT_MEMORY_CLOSE_GATE_H_

#include <condition_variable>
#include <deque>
#include <functional>
#include <memory>
#include <mutex>

#include "common/deadline.h"
#include "common/protocol.h"

namespace peermap::internal {

// Thread-safe.
class CloseGate {
 public:
  // To be kept from before a wait is enqueued until the stream has passed it. It blocks while a
  // close is under way, and for a bounded time if a close has been put off for long.
  std::shared_ptr<void> BeginWait();

  // From the background thread: runs `close` there, at once or, for a kind of object whose close
  // waits for the GPU, when no wait is pending.
  void WhenClear(BackendKind backend, Kind kind, std::function<void()> close);

  // The same for one that waits for the GPU, and that is worth holding no wait back for.
  void WhenIdle(std::function<void()> close);

  // Waits until no close is put off.
  bool AwaitClear(Deadline deadline);

 private:
  using Lock = std::unique_lock<std::mutex>;

  void RunIfClear();

  std::mutex mutex_;
  std::condition_variable changed_;
  size_t waits_ = 0;
  bool closing_ = false;
  std::deque<std::function<void()>> put_off_;
  // Whether one of those is not from WhenIdle.
  bool pressing_ = false;
  // New waits are held back from the first of these until the second, so that the old ones drain.
  Deadline hold_from_ = Deadline::Never();
  Deadline hold_until_ = Deadline::Never();
  Deadline::Duration hold_{};
};

}  // namespace peermap::internal

#endif  // PEERMAP_CLIENT_MEMORY_CLOSE_GATE_H_
