#include "common/os/worker.h"

#include <pthread.h>
#include <sys/timerfd.h>

#include <csignal>
#include <utility>

namespace peermap::internal {
namespace {

constexpr std::chrono::milliseconds kTurnWait{100};

// A new thread inherits its creator's mask.
class SignalsBlocked {
 public:
  SignalsBlocked() {
    sigset_t all;
    sigfillset(&all);
    // These come from the thread's own faults; blocked, they would bypass a crash handler.
    for (const int fault : {SIGSEGV, SIGBUS, SIGFPE, SIGILL, SIGSYS}) sigdelset(&all, fault);
    pthread_sigmask(SIG_BLOCK, &all, &old_);
  }
  SignalsBlocked(const SignalsBlocked&) = delete;
  SignalsBlocked& operator=(const SignalsBlocked&) = delete;
  ~SignalsBlocked() { pthread_sigmask(SIG_SETMASK, &old_, nullptr); }

 private:
  sigset_t old_{};
};

}  // namespace

std::thread StartThread(const char* name, std::function<void()> body) {
  const SignalsBlocked blocked;
  return std::thread([name, body = std::move(body)] {
    pthread_setname_np(pthread_self(), name);
    body();
  });
}

Worker::~Worker() {
  {
    const MutexLock lock(mutex_);
    closing_ = true;
    woken_ = true;
  }
  work_.notify_one();
  if (thread_.joinable()) thread_.join();
}

void Worker::Dismiss(std::unique_ptr<Worker> worker) {
  Worker& self = *worker;
  const MutexLock lock(self.mutex_);  // Released before `worker` is destroyed.
  if (!self.thread_.joinable() || self.halted_) return;
  self.thread_.detach();
  self.closing_ = true;
  self.dismissed_ = std::move(worker);
  self.Wake();
}

void Worker::Post(Task task) {
  const MutexLock lock(mutex_);
  due_.push_back(std::move(task));
  Wake();
}

void Worker::PostAfter(Deadline::Duration delay, Task task) {
  const MutexLock lock(mutex_);
  const auto added = later_.emplace(Deadline::In(delay), std::move(task));
  if (added == later_.begin()) Wake();
}

void Worker::PostCallback(Task callback) {
  const MutexLock lock(mutex_);
  callbacks_.push_back(std::move(callback));
  Wake();
}

void Worker::Wake() {
  woken_ = true;
  work_.notify_one();
  if (timer_) {
    ArmTimer();
  } else if (!thread_.joinable() && !halted_ && !closing_) {
    thread_ = StartThread(name_, [this] { Run(); });
  }
}

void Worker::ArmTimer() {
  // Setting it clears its readiness, and zero disarms it.
  itimerspec when{};
  const bool due = !due_.empty() || !callbacks_.empty();
  if (!due && !later_.empty()) when.it_value = later_.begin()->first.remaining_timespec();
  if (due || !later_.empty()) when.it_value.tv_nsec |= 1;
  timerfd_settime(timer_.get(), 0, &when, nullptr);
}

Result<int> Worker::HandOver() {
  MutexLock lock(mutex_);
  if (!timer_) {
    timer_ = Descriptor::From(
        [] { return timerfd_create(CLOCK_MONOTONIC, TFD_CLOEXEC | TFD_NONBLOCK); });
    if (!timer_) return SystemFailure("cannot make a timer");
    Wake();
  }
  const int number = timer_.get();
  if (thread_.joinable() && thread_.get_id() != std::this_thread::get_id()) {
    std::thread ending = std::move(thread_);
    lock.unlock();
    ending.join();
  }
  return number;
}

bool Worker::handed_over() {
  const MutexLock lock(mutex_);
  return static_cast<bool>(timer_);
}

bool Worker::RunDue() {
  MutexLock lock(mutex_);
  if (!timer_) return false;
  // Help runs no callbacks, and threads that keep calling it would otherwise starve this caller.
  if (!callbacks_.empty() && runner_ != std::this_thread::get_id()) {
    ++awaiting_turn_;
    Deadline::In(kTurnWait).Await(progress_, lock, [this] {
      mutex_.AssertHeld();
      return runner_ == std::thread::id();
    });
    --awaiting_turn_;
  }
  // Callbacks do not nest.
  RunRound(lock, runner_ == std::thread::id());
  return true;
}

bool Worker::Help() {
  MutexLock lock(mutex_);
  if (!timer_ && runner_ != std::this_thread::get_id()) return false;
  if (awaiting_turn_ == 0 || runner_ == std::this_thread::get_id()) RunRound(lock, false);
  return true;
}

bool Worker::Flush(Deadline deadline) {
  MutexLock lock(mutex_);
  const uint64_t target = started_ + due_.size();
  return Await(progress_, lock, deadline, [&] {
    mutex_.AssertHeld();
    return finished_ >= target || halted_;
  });
}

void Worker::Halt(Deadline for_task, Deadline for_callback) {
  MutexLock lock(mutex_);
  halted_ = true;
  if (thread_.joinable()) thread_.detach();
  progress_.notify_all();
  (started_ != finished_ ? for_task : for_callback).Await(progress_, lock, [this] {
    mutex_.AssertHeld();
    return runner_ == std::thread::id() || runner_ == std::this_thread::get_id();
  });
}

void Worker::Run() {
  std::unique_ptr<Worker> dismissed;
  MutexLock lock(mutex_);
  while (!halted_ && !timer_) {
    woken_ = false;
    RunRound(lock, true);
    if (!due_.empty() || !callbacks_.empty()) continue;
    dismissed = std::move(dismissed_);
    if (closing_) return;
    if (transient_ && later_.empty() && !halted_) return thread_.detach();
    const Deadline next = later_.empty() ? Deadline::Never() : later_.begin()->first;
    next.Await(work_, lock, [this] {
      mutex_.AssertHeld();
      return woken_;
    });
  }
}

void Worker::RunRound(MutexLock& lock, bool callbacks) {
  const std::thread::id outer = runner_;
  if (outer != std::thread::id() && outer != std::this_thread::get_id()) return;
  runner_ = std::this_thread::get_id();
  while (!closing_ && !later_.empty() && later_.begin()->first.passed()) {
    due_.push_back(std::move(later_.extract(later_.begin()).mapped()));
  }
  for (size_t left = due_.size(); left > 0 && !due_.empty() && !halted_; --left) {
    ++started_;
    RunFirst(lock, due_);
    ++finished_;
    progress_.notify_all();
  }
  for (size_t left = callbacks ? callbacks_.size() : 0; left > 0 && !halted_; --left) {
    RunFirst(lock, callbacks_);
  }
  runner_ = outer;
  if (halted_ || awaiting_turn_ > 0) progress_.notify_all();
  if (timer_) ArmTimer();
}

void Worker::RunFirst(MutexLock& lock, std::deque<Task>& queue) {
  Task task = std::move(queue.front());
  queue.pop_front();
  lock.Unlock(mutex_);
  task();
  task = nullptr;
  lock.Relock(mutex_);
}

}  // namespace peermap::internal
