#include "common/worker.h"

#include <pthread.h>

#include <csignal>
#include <utility>

namespace peermap::internal {
namespace {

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
    const std::scoped_lock lock(mutex_);
    closing_ = true;
    woken_ = true;
  }
  work_.notify_one();
  if (thread_.joinable()) thread_.join();
}

void Worker::Dismiss(std::unique_ptr<Worker> worker) {
  Worker& self = *worker;
  const std::scoped_lock lock(self.mutex_);  // Released before `worker` is destroyed.
  if (!self.thread_.joinable() || self.halted_) return;
  self.thread_.detach();
  self.closing_ = true;
  self.dismissed_ = std::move(worker);
  self.Wake();
}

void Worker::Post(Task task) {
  const std::scoped_lock lock(mutex_);
  due_.push_back(std::move(task));
  Wake();
}

void Worker::PostAfter(Deadline::Duration delay, Task task) {
  const std::scoped_lock lock(mutex_);
  const auto added = later_.emplace(Deadline::In(delay), std::move(task));
  if (added == later_.begin()) Wake();
}

void Worker::Wake() {
  woken_ = true;
  work_.notify_one();
  if (!thread_.joinable() && !halted_ && !closing_) thread_ = StartThread(name_, [this] { Run(); });
}

bool Worker::Flush(Deadline deadline) {
  if (IsCurrentThread()) return true;
  std::unique_lock lock(mutex_);
  const uint64_t target = finished_ + due_.size() + (running_ ? 1 : 0);
  return deadline.Await(progress_, lock, [&] { return finished_ >= target || halted_; });
}

bool Worker::IsCurrentThread() {
  const std::scoped_lock lock(mutex_);
  return thread_.get_id() == std::this_thread::get_id();
}

void Worker::Halt(Deadline deadline) {
  const bool own_thread = IsCurrentThread();
  std::unique_lock lock(mutex_);
  halted_ = true;
  progress_.notify_all();
  if (!own_thread) deadline.Await(progress_, lock, [this] { return !running_; });
}

void Worker::Run() {
  std::unique_ptr<Worker> dismissed;
  std::unique_lock lock(mutex_);
  while (!halted_) {
    while (!closing_ && !later_.empty() && later_.begin()->first.passed()) {
      due_.push_back(std::move(later_.extract(later_.begin()).mapped()));
    }
    if (due_.empty()) {
      dismissed = std::move(dismissed_);
      if (closing_) return;
      woken_ = false;
      const Deadline next = later_.empty() ? Deadline::Never() : later_.begin()->first;
      next.Await(work_, lock, [this] { return woken_; });
      continue;
    }
    Task task = std::move(due_.front());
    due_.pop_front();
    running_ = true;
    lock.unlock();
    task();
    task = nullptr;
    lock.lock();
    running_ = false;
    ++finished_;
    progress_.notify_all();
  }
}

}  // namespace peermap::internal
