#ifndef PEERMAP_CLIENT_CONNECTION_TIMED_LOCK_H_
#define PEERMAP_CLIENT_CONNECTION_TIMED_LOCK_H_

#include <condition_variable>
#include <list>
#include <memory>

#include "common/base/status.h"
#include "common/os/deadline.h"
#include "common/os/mutex.h"
#include "common/os/worker.h"

namespace peermap::internal {

// A lock that is held while waiting for the daemon, so that taking it needs a deadline too.
// (ThreadSanitizer does not understand std::timed_mutex on the steady clock.)
class TimedLock {
 public:
  struct Unlock {
    void operator()(TimedLock* lock) const {
      const MutexLock guard(lock->mutex_);
      lock->held_ = false;
      lock->released_.notify_all();
    }
  };
  using Held = std::unique_ptr<TimedLock, Unlock>;

  // `worker` is one whose tasks the holder may be waiting for.
  Result<Held> Take(Deadline deadline, Worker* worker = nullptr) {
    MutexLock guard(mutex_);
    if (waiting_.empty() && !std::exchange(held_, true)) return Held(this);
    const auto place = waiting_.insert(waiting_.end(), 0);
    const auto free = [&] {
      mutex_.AssertHeld();
      return !held_ && place == waiting_.begin();
    };
    const bool taken = worker != nullptr ? worker->Await(released_, guard, deadline, free)
                                         : deadline.Await(released_, guard, free);
    waiting_.erase(place);
    if (!taken) {
      released_.notify_all();
      return Fail(Code::kTimeout, "another thread's call is still waiting for the daemon");
    }
    held_ = true;
    return Held(this);
  }

 private:
  Mutex mutex_;
  std::condition_variable released_;
  // Waiters are served in order. Otherwise, on a busy machine, a thread that keeps retaking the
  // lock starves the others.
  std::list<char> waiting_ PEERMAP_GUARDED_BY(mutex_);
  bool held_ PEERMAP_GUARDED_BY(mutex_) = false;
};

}  // namespace peermap::internal

#endif  // PEERMAP_CLIENT_CONNECTION_TIMED_LOCK_H_
