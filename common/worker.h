#ifndef PEERMAP_COMMON_WORKER_H_
#define PEERMAP_COMMON_WORKER_H_

#include <condition_variable>
#include <deque>
#include <functional>
#include <map>
#include <memory>
#include <mutex>
#include <thread>

#include "common/deadline.h"

namespace peermap::internal {

// Starts a thread that takes no signals, which are the application's.
std::thread StartThread(const char* name, std::function<void()> body);

// Runs tasks one at a time, in order, on a thread that starts when it is first needed.
// A task is destroyed on that thread too.
class Worker {
 public:
  using Task = std::function<void()>;

  explicit Worker(const char* name) : name_(name) {}
  Worker(const Worker&) = delete;
  Worker& operator=(const Worker&) = delete;
  // Runs the tasks that are due, and drops the rest.
  ~Worker();

  // Like destroying it, but without waiting.
  static void Dismiss(std::unique_ptr<Worker> worker);

  void Post(Task task);
  void PostAfter(Deadline::Duration delay, Task task);
  // Waits for the tasks posted so far. False if the deadline comes first.
  bool Flush(Deadline deadline);
  bool IsCurrentThread();
  // Starts no more tasks, and waits until the deadline for the one that is running.
  void Halt(Deadline deadline);

 private:
  void Wake();
  void Run();

  const char* name_;
  std::mutex mutex_;
  std::condition_variable work_;
  std::condition_variable progress_;
  std::deque<Task> due_;
  std::multimap<Deadline, Task> later_;
  uint64_t finished_ = 0;
  bool running_ = false;
  bool woken_ = false;
  bool closing_ = false;
  bool halted_ = false;
  std::thread thread_;
  std::unique_ptr<Worker> dismissed_;
};

}  // namespace peermap::internal

#endif  // PEERMAP_COMMON_WORKER_H_
