// The work of one host stream.
//
// Handing work to a thread takes many times longer than a small message does. So the caller does
// short work itself if the queue is empty, and so does a caller that synchronises. The queue's
// thread does the rest.
#ifndef PEERMAP_CLIENT_BACKEND_HOST_HOST_QUEUE_H_
#define PEERMAP_CLIENT_BACKEND_HOST_HOST_QUEUE_H_

#include <condition_variable>
#include <deque>
#include <functional>
#include <memory>
#include <span>

#include "client/backend/gpu/gpu_driver.h"
#include "common/os/deadline.h"
#include "common/os/mutex.h"
#include "common/os/worker.h"

namespace peermap::internal {

// Thread-safe.
class HostQueue : public std::enable_shared_from_this<HostQueue> {
 public:
  using Task = std::function<void()>;

  // A `brief` task takes microseconds, and runs none of the application's code.
  void Add(Task task, bool brief);
  void Add(std::span<const CellStep> steps);
  // Waits for the work that has been added so far. False if the deadline comes first.
  bool Finish(Deadline deadline);
  // Nothing more will be added. The thread ends after the queued work.
  void Close();

 private:
  // A step, unless it has a task.
  struct Item {
    CellStep step;
    Task task;
    bool brief = true;

    // Whether nobody can tell that it has been put off, except by waiting for the stream.
    bool CanWait() const { return !task && (step.waits || step.quiet); }
  };

  // Runs the items up to the one numbered `until`. A caller other than the thread stops at a task
  // that is not brief.
  void Run(MutexLock& lock, uint64_t until, Deadline deadline, bool on_thread)
      PEERMAP_REQUIRES(mutex_);
  // Leaves the remaining items to the thread.
  void HandOver() PEERMAP_REQUIRES(mutex_);
  void Serve(bool HostQueue::* posted);

  Mutex mutex_;
  std::condition_variable progress_;
  std::deque<Item> items_ PEERMAP_GUARDED_BY(mutex_);
  uint64_t finished_ PEERMAP_GUARDED_BY(mutex_) = 0;
  // How many items cannot wait.
  size_t pressing_ PEERMAP_GUARDED_BY(mutex_) = 0;
  bool running_ PEERMAP_GUARDED_BY(mutex_) = false;
  // Whether the thread has been asked to come at once, and after a delay.
  bool called_ PEERMAP_GUARDED_BY(mutex_) = false;
  bool booked_ PEERMAP_GUARDED_BY(mutex_) = false;
  std::unique_ptr<Worker> worker_ PEERMAP_GUARDED_BY(mutex_) =
      std::make_unique<Worker>("peermap-stream");
};

}  // namespace peermap::internal

#endif  // PEERMAP_CLIENT_BACKEND_HOST_HOST_QUEUE_H_
