#ifndef PEERMAP_COMMON_OS_WORKER_H_
#define PEERMAP_COMMON_OS_WORKER_H_

#include <algorithm>
#include <condition_variable>
#include <deque>
#include <functional>
#include <map>
#include <memory>
#include <mutex>
#include <thread>

#include "common/base/status.h"
#include "common/os/deadline.h"
#include "common/os/descriptor.h"
#include "common/os/mutex.h"

namespace peermap::internal {

// Starts a thread with signals blocked, so that they go to the application's threads.
std::thread StartThread(const char* name, std::function<void()> body);

// Runs tasks one at a time, in order, on a thread that starts when it is first needed, or on the
// callers of RunDue. A task is destroyed where it ran.
class Worker {
 public:
  using Task = std::function<void()>;

  // With `transient`, the thread ends whenever it has no task, now or for later.
  explicit Worker(const char* name, bool transient = false) : name_(name), transient_(transient) {}
  Worker(const Worker&) = delete;
  Worker& operator=(const Worker&) = delete;
  // Runs the tasks that are due, and drops the rest.
  ~Worker();
  // Like destroying it, but without waiting.
  static void Dismiss(std::unique_ptr<Worker> worker);

  // Starts the thread now, so that no later Post can fail for lack of one.
  void Start() {
    Post([] {});
  }
  void Post(Task task);
  void PostAfter(Deadline::Duration delay, Task task);
  // For the application's code, which may wait for other tasks, and so never runs inside a wait.
  void PostCallback(Task callback);

  // Ends the thread for good, leaving the caller to run tasks through RunDue. Returns a descriptor
  // that is readable while RunDue has something to do.
  Result<int> HandOver();
  bool handed_over();
  // False unless it has been handed over.
  bool RunDue();

  // Runs the due tasks if no other thread would, which is the case inside a callback and after
  // HandOver. Returns whether that is the case.
  bool Help();
  // Like Deadline::Await, for a condition that may depend on one of this worker's tasks.
  template <typename Predicate>
  bool Await(std::condition_variable& changed, std::unique_lock<std::mutex>& lock,
             Deadline deadline, Predicate done) {
    while (!done()) {
      lock.unlock();
      const bool helping = Help();
      lock.lock();
      // HandOver may be called meanwhile, so even a thread that is not helping checks again.
      const Deadline slice = Deadline::In(std::chrono::milliseconds(helping ? 1 : 100));
      if (std::min(slice, deadline).Await(changed, lock, done)) break;
      if (deadline.passed()) return false;
    }
    return true;
  }
  // Waits for the tasks posted so far, except callbacks. False if the deadline comes first.
  bool Flush(Deadline deadline);
  // Starts no more tasks, and waits for the one that is running. A callback has its own deadline.
  void Halt(Deadline for_task, Deadline for_callback = Deadline::In({}));

 private:
  void Wake() PEERMAP_REQUIRES(mutex_);
  void ArmTimer() PEERMAP_REQUIRES(mutex_);
  void Run();
  // Runs the tasks that are due, unless another thread is already running tasks.
  void RunRound(MutexLock& lock, bool callbacks) PEERMAP_REQUIRES(mutex_);
  void RunFirst(MutexLock& lock, std::deque<Task>& queue) PEERMAP_REQUIRES(mutex_);

  const char* name_;
  const bool transient_;
  Mutex mutex_;
  std::condition_variable work_;
  std::condition_variable progress_;
  std::deque<Task> due_ PEERMAP_GUARDED_BY(mutex_);
  std::deque<Task> callbacks_ PEERMAP_GUARDED_BY(mutex_);
  std::multimap<Deadline, Task> later_ PEERMAP_GUARDED_BY(mutex_);
  uint64_t started_ PEERMAP_GUARDED_BY(mutex_) = 0;
  uint64_t finished_ PEERMAP_GUARDED_BY(mutex_) = 0;
  std::thread::id runner_ PEERMAP_GUARDED_BY(mutex_);
  // How many callers of RunDue are waiting. Help gives way to them.
  int awaiting_turn_ PEERMAP_GUARDED_BY(mutex_) = 0;
  bool woken_ PEERMAP_GUARDED_BY(mutex_) = false;
  bool closing_ PEERMAP_GUARDED_BY(mutex_) = false;
  bool halted_ PEERMAP_GUARDED_BY(mutex_) = false;
  std::thread thread_ PEERMAP_GUARDED_BY(mutex_);
  // A timerfd, once handed over.
  Descriptor timer_ PEERMAP_GUARDED_BY(mutex_);
  std::unique_ptr<Worker> dismissed_ PEERMAP_GUARDED_BY(mutex_);
};

}  // namespace peermap::internal

#endif  // PEERMAP_COMMON_OS_WORKER_H_
