#include "client/memory/close_gate.h"

#include <algorithm>
#include <chrono>

#include "client/backend/backends.h"
#include "client/connection/process.h"

namespace peermap::internal {
namespace {

// A pipeline that always has a wait pending is held back for this long, then for twice as long, and
// so on, with four times as long to run freely before each. Waits that never end cost it a fifth.
constexpr Deadline::Duration kFirstHold = std::chrono::milliseconds(20);
constexpr Deadline::Duration kLongestHold = std::chrono::seconds(2);
constexpr int kFreeRun = 4;

}  // namespace

std::shared_ptr<void> CloseGate::BeginWait() {
  Lock lock(mutex_);
  if (pressing_ && hold_from_.passed()) {
    if (hold_until_.never()) hold_until_ = Deadline::In(hold_);
    if (!Background().Await(changed_, lock, hold_until_, [this] { return put_off_.empty(); }) &&
        hold_until_.passed()) {
      hold_ = std::min(2 * hold_, kLongestHold);
      hold_from_ = Deadline::In(kFreeRun * hold_);
      hold_until_ = Deadline::Never();
    }
  }
  changed_.wait(lock, [this] { return !closing_; });
  ++waits_;
  lock.unlock();
  return {this, [](CloseGate* gate) {
            const Lock relock(gate->mutex_);
            if (--gate->waits_ > 0 || gate->put_off_.empty()) return;
            Background().Post([gate] { gate->RunIfClear(); });
          }};
}

void CloseGate::WhenClear(BackendKind backend, Kind kind, std::function<void()> close) {
  const Backend* loaded = PerProcess<Backends>().Loaded(backend);
  if (loaded == nullptr || !loaded->CloseWaits(kind)) {
    close();
    return;
  }
  {
    const Lock lock(mutex_);
    if (!std::exchange(pressing_, true)) {
      hold_ = kFirstHold;
      hold_from_ = Deadline::In(kFreeRun * hold_);
      hold_until_ = Deadline::Never();
    }
  }
  WhenIdle(std::move(close));
}

void CloseGate::WhenIdle(std::function<void()> close) {
  Lock lock(mutex_);
  put_off_.push_back(std::move(close));
  lock.unlock();
  RunIfClear();
}

void CloseGate::RunIfClear() {
  Lock lock(mutex_);
  if (waits_ > 0 || std::exchange(closing_, true)) return;
  while (!put_off_.empty()) {
    std::function<void()> close = std::move(put_off_.front());
    put_off_.pop_front();
    lock.unlock();
    close();
    close = nullptr;
    lock.lock();
  }
  closing_ = false;
  pressing_ = false;
  changed_.notify_all();
}

bool CloseGate::AwaitClear(Deadline deadline) {
  Lock lock(mutex_);
  return Background().Await(changed_, lock, deadline,
                            [this] { return put_off_.empty() && !closing_; });
}

}  // namespace peermap::internal
