#include "client/backend/host/host_queue.h"

#include <bit>
#include <limits>

#include "client/backend/cell.h"

namespace peermap::internal {
namespace {

// The longest that items are put off, if nobody synchronises.
constexpr auto kLongestDelay = std::chrono::milliseconds(10);
constexpr uint64_t kAllItems = std::numeric_limits<uint64_t>::max();

// Without a deadline, it does not wait.
bool TakeStep(const CellStep& step, const Deadline* deadline) {
  Cell& cell = *std::bit_cast<Cell*>(step.address);
  if (step.waits) {
    return cell >= step.value ||
           (deadline != nullptr && AwaitCell(cell, step.value, *deadline, step.sleep));
  }
  cell = step.value;
  if (!step.quiet && (step.sleep == nullptr || *step.sleep != 0)) WakeCell(cell);
  return true;
}

}  // namespace

void HostQueue::Add(Task task, bool brief) {
  const MutexLock lock(mutex_);
  if (brief && items_.empty()) return task();
  items_.push_back({.task = std::move(task), .brief = brief});
  ++pressing_;
  HandOver();
}

void HostQueue::Add(std::span<const CellStep> steps) {
  const MutexLock lock(mutex_);
  for (const CellStep& step : steps) {
    if (items_.empty() && TakeStep(step, nullptr)) continue;
    pressing_ += items_.emplace_back(step).CanWait() ? 0 : 1;
  }
  HandOver();
}

bool HostQueue::Finish(Deadline deadline) {
  MutexLock lock(mutex_);
  const uint64_t until = finished_ + items_.size();
  if (!running_) {
    Run(lock, until, deadline, false);
    HandOver();
  }
  return finished_ >= until || deadline.Await(progress_, lock, [&] {
    mutex_.AssertHeld();
    return finished_ >= until;
  });
}

void HostQueue::Close() {
  MutexLock lock(mutex_);
  ++pressing_;
  HandOver();
  std::unique_ptr<Worker> worker = std::move(worker_);
  lock.unlock();
  Worker::Dismiss(std::move(worker));
}

void HostQueue::Run(MutexLock& lock, uint64_t until, Deadline deadline, bool on_thread) {
  running_ = true;
  while (!items_.empty() && finished_ < until && (on_thread || items_.front().brief)) {
    // It stays in the queue meanwhile, so that nothing overtakes it.
    Item& item = items_.front();
    const bool pressing = !item.CanWait();
    lock.Unlock(mutex_);
    bool done = true;
    if (item.task) {
      std::exchange(item.task, nullptr)();
    } else {
      done = TakeStep(item.step, &deadline);
    }
    lock.Relock(mutex_);
    if (!done) break;
    items_.pop_front();
    pressing_ -= pressing ? 1 : 0;
    ++finished_;
    progress_.notify_all();
  }
  running_ = false;
}

void HostQueue::HandOver() {
  if (items_.empty() || running_ || called_) return;
  if (pressing_ != 0) {
    worker_->Post([self = shared_from_this()] { self->Serve(&HostQueue::called_); });
    called_ = true;
  } else if (!booked_) {
    worker_->PostAfter(kLongestDelay,
                       [self = shared_from_this()] { self->Serve(&HostQueue::booked_); });
    booked_ = true;
  }
}

void HostQueue::Serve(bool HostQueue::* posted) {
  MutexLock lock(mutex_);
  this->*posted = false;
  if (!running_) Run(lock, kAllItems, Deadline::Never(), true);
}

}  // namespace peermap::internal
