#include "client/memory/import/close_gate.h"

#include <algorithm>
#include <chrono>

#include "client/connection/process.h"

namespace peermap::internal {
namespace {

// A pipeline that always has a wait pending is delayed for this long, then for twice as long, and
// so on. Before each delay it runs freely for four times as long, so waits that never end cost it a
// fifth of its time.
constexpr Deadline::Duration kFirstHold = std::chrono::milliseconds(20);
constexpr Deadline::Duration kLongestHold = std::chrono::seconds(2);
constexpr int kFreeRun = 4;

}  // namespace

std::shared_ptr<void> CloseGate::BeginWait() {
  MutexLock lock(mutex_);
  if (pressing_ && hold_from_.passed()) {
    if (hold_until_.never()) hold_until_ = Deadline::In(hold_);
    if (!Background().Await(changed_, lock, hold_until_,
                            [this] {
                              mutex_.AssertHeld();
                              return !pressing_;
                            }) &&
        hold_until_.passed()) {
      hold_ = std::min(2 * hold_, kLongestHold);
      hold_from_ = Deadline::In(kFreeRun * hold_);
      hold_until_ = Deadline::Never();
    }
  }
  while (passing_ && !pass_expires_.passed()) {
    const Deadline expires = pass_expires_;
    expires.Await(changed_, lock, [&] {
      mutex_.AssertHeld();
      return !passing_ || pass_expires_ != expires;
    });
  }
  ++waits_;
  lock.unlock();
  return {this, [](CloseGate* gate) {
            MutexLock relock(gate->mutex_);
            if (--gate->waits_ > 0 || !std::exchange(gate->refused_, false)) return;
            relock.unlock();
            gate->on_clear_();
          }};
}

std::shared_ptr<void> CloseGate::TryPass(bool pressing, Deadline expires) {
  MutexLock lock(mutex_);
  if (waits_ > 0) {
    refused_ = true;
    if (pressing && !std::exchange(pressing_, true)) {
      hold_ = kFirstHold;
      hold_from_ = Deadline::In(kFreeRun * hold_);
      hold_until_ = Deadline::Never();
    }
    return nullptr;
  }
  passing_ = true;
  pass_expires_ = expires;
  lock.unlock();
  return {this, [](CloseGate* gate) {
            const MutexLock relock(gate->mutex_);
            gate->passing_ = false;
            gate->changed_.notify_all();
          }};
}

bool CloseGate::HasWaits() {
  const MutexLock lock(mutex_);
  return waits_ != 0;
}

void CloseGate::Relax() {
  const MutexLock lock(mutex_);
  if (std::exchange(pressing_, false)) changed_.notify_all();
}

}  // namespace peermap::internal
