// The work that the layer does while the program waits or tests.
#ifndef PEERMAP_INTEGRATIONS_MPI_REQUESTS_PROGRESS_H_
#define PEERMAP_INTEGRATIONS_MPI_REQUESTS_PROGRESS_H_

#include <sched.h>

#include <exception>
#include <memory>
#include <vector>

#include "integrations/mpi/base/process.h"
#include "integrations/mpi/buffers/gpu.h"

namespace peermap::mpi {

// Something that is advanced a step at a time, under the Lock.
class Task {
 public:
  enum class Next { kWaits, kCopies, kEnded };

  virtual ~Task() = default;
  // With kCopies, it has added to `copies`, and ends when they do.
  virtual Next Step(Copies& copies) = 0;
  // Called once. `failure` is what Step or its copies have thrown, if anything.
  virtual void End(std::exception_ptr failure) = 0;
};

// Guarded by the Lock. No rank depends on another's progress; progress only makes messages quicker.
class Progress {
 public:
  void Add(std::shared_ptr<Task> task) {
    tasks_.push_back(std::move(task));
    idle_ = false;
  }
  // Steps every task, and waits for the copies that they make.
  void Make();
  // For a caller that adds tasks and never waits. Its cost stays in proportion to their number.
  void MakeIfDoubled() {
    if (tasks_.size() > 2 * left_) Make();
  }
  // Whether a call may wait inside the host, where the layer makes no progress. It needs no lock.
  bool idle() const { return idle_; }

 private:
  std::vector<std::shared_ptr<Task>> tasks_;
  // How many tasks the last Make has left.
  size_t left_ = 0;
  std::atomic<bool> idle_ = true;
};

// Whether a call can be left to wait inside the host.
inline bool MayBlockInHost() { return !has_threads && PerProcess<Progress>().idle(); }

// Evaluates `done` under the Lock, and makes progress if it is false.
template <typename Done>
bool Poll(Done done) {
  const Lock lock;
  if (done()) return true;
  Progress& progress = PerProcess<Progress>();
  if (progress.idle()) return false;
  progress.Make();
  return done();
}

template <typename Done>
void Await(Done done) {
  constexpr int kPollsBeforeYielding = 100;
  for (int64_t polls = 0; !Poll(done); ++polls) {
    if (polls >= kPollsBeforeYielding) sched_yield();
  }
}

}  // namespace peermap::mpi

#endif  // PEERMAP_INTEGRATIONS_MPI_REQUESTS_PROGRESS_H_
