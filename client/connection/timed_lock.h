#ifndef PEERMAP_CLIENT_CONNECTION_TIMED_LOCK_H_
#define PEERMAP_CLIENT_CONNECTION_TIMED_LOCK_H_

#include <condition_variable>
#include <memory>
#include <mutex>

#include "common/deadline.h"
#include "common/status.h"

namespace peermap::internal {

// A lock that is held while waiting for the daemon, so that taking it needs a deadline too.
// (ThreadSanitizer does not understand std::timed_mutex on the steady clock.)
class TimedLock {
 public:
  struct Unlock {
    void operator()(TimedLock* lock) const {
      const std::scoped_lock guard(lock->mutex_);
      lock->held_ = false;
      lock->released_.notify_one();
    }
  };
  using Held = std::unique_ptr<TimedLock, Unlock>;

  Result<Held> Take(Deadline deadline) {
    std::unique_lock guard(mutex_);
    if (!deadline.Await(released_, guard, [this] { return !held_; })) {
      return Fail(Code::kTimeout, "another thread's call is still waiting for the daemon");
    }
    held_ = true;
    return Held(this);
  }

 private:
  std::mutex mutex_;
  std::condition_variable released_;
  bool held_ = false;
};

}  // namespace peermap::internal

#endif  // PEERMAP_CLIENT_CONNECTION_TIMED_LOCK_H_
