#include "python/native/binding/poller.h"

#include <pthread.h>

#include <algorithm>
#include <chrono>
#include <csignal>
#include <deque>
#include <memory>
#include <optional>
#include <semaphore>
#include <thread>
#include <utility>

#include "python/native/binding/interpreter.h"

namespace peermap::python {
namespace {

using Clock = std::chrono::steady_clock;

// The thread polls frequently for this long after a new task, so that a steady sender never has to
// wake the thread.
constexpr Clock::duration kAlertness = std::chrono::seconds(1);
constexpr Clock::duration kBrisk = std::chrono::milliseconds(10);
constexpr Clock::duration kDrowsy = std::chrono::milliseconds(100);
// The thread holds the GIL for at most 1/kDutyCycle of the time.
constexpr int kDutyCycle = 50;

thread_local int polls_on_this_thread = 0;

class Poller {
 public:
  void Add(PollTask task) {
    tasks_.push_back(std::move(task));
    news_ = true;
    if (!running_ && !stopped_) Start();
    if (std::exchange(drowsy_, false)) alarm_.release();
  }

  // Destroying a task can run any Python code, which may call Poll again. So each task is removed
  // from the queue while it is polled.
  void Poll(bool all) {
    const auto counted = Counted(polls_on_this_thread);
    for (size_t left = tasks_.size(); left > 0 && !tasks_.empty(); --left) {
      PollTask task = std::move(tasks_.front());
      tasks_.pop_front();
      if (task()) continue;
      tasks_.push_back(std::move(task));
      if (!all) return;
    }
  }

  void Stop() { stopped_ = true; }
  bool stopped() const { return stopped_; }

 private:
  void Start() {
    // Block signals in the new thread, so that Python's threads receive them.
    sigset_t all;
    sigset_t old;
    sigfillset(&all);
    sigdelset(&all, SIGSEGV);
    pthread_sigmask(SIG_BLOCK, &all, &old);
    try {
      std::thread([this] { Run(); }).detach();
      running_ = true;
    } catch (const std::system_error&) {
      // Adding the next task tries to start the thread again. Until then, callers poll.
    }
    pthread_sigmask(SIG_SETMASK, &old, nullptr);
  }

  void Run() {
    pthread_setname_np(pthread_self(), "peermap-poller");
    // Keep the Python thread state between rounds. Creating a thread state takes a lock without the
    // GIL, and before Python 3.12 a fork at that moment would leave the lock held in the child.
    std::optional<PyGILState_STATE> known;
    for (std::optional<Clock::duration> rest = kBrisk; rest;) {
      static_cast<void>(alarm_.try_acquire_for(*rest));
      rest.reset();
      EnterPython("peermap's poller", [&] {
        if (!known) known = PyGILState_Ensure();
        rest = Round();
        if (!rest) PyGILState_Release(*known);
      });
    }
  }

  // Polls once. Returns how long to sleep, or nothing if the thread should exit.
  std::optional<Clock::duration> Round() {
    const Clock::time_point start = Clock::now();
    if (!stopped_) Poll(true);
    if (std::exchange(news_, false)) last_news_ = start;
    const bool alert = start - last_news_ < kAlertness;
    running_ = !stopped_ && (alert || !tasks_.empty());
    drowsy_ = running_ && !alert;
    if (!running_) return std::nullopt;
    return std::clamp(kDutyCycle * (Clock::now() - start), alert ? kBrisk : kDrowsy, kAlertness);
  }

  std::deque<PollTask> tasks_;
  std::counting_semaphore<> alarm_{0};
  Clock::time_point last_news_;
  bool news_ = false;
  bool running_ = false;
  bool drowsy_ = false;
  bool stopped_ = false;
};

}  // namespace

void AddPollTask(PollTask task) { PerProcess<Poller>().Add(std::move(task)); }
void PollAllTasks() { PerProcess<Poller>().Poll(true); }
void PollOldestTasks() { PerProcess<Poller>().Poll(false); }
void StopPollerThread() { PerProcess<Poller>().Stop(); }
bool IsPolling() { return polls_on_this_thread != 0; }
bool IsPollerStopped() { return PerProcess<Poller>().stopped(); }

}  // namespace peermap::python
