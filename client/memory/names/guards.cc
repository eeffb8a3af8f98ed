#include "client/memory/names/guards.h"

#include "client/connection/process.h"

namespace peermap::internal {

void Guards::OnNotice(const NameInfo& info) {
  const MutexLock lock(mutex_);
  if (info.state == NameState::kReady) mixed_ = false;
  mixed_ |= info.state == NameState::kTorn || info.mixed;
  moved_ |= info.moved;
  info_ = info;
  Review();
}

void Guards::OnMapped(const NameInfo& info) {
  const MutexLock lock(mutex_);
  mixed_ = info.state == NameState::kTorn || info.mixed;
  moved_ = info.moved;
  released_ = false;
  info_ = info;
}

void Guards::OnReleased() {
  const MutexLock lock(mutex_);
  released_ = true;
  Review();
}

bool Guards::Blocked() const {
  if (released_) return false;
  return moved_ ? counted_ != 0 : info_.pause != 0 || info_.state == NameState::kUpdating;
}

void Guards::Review() {
  if (counted_ == 0 && (info_.pause != 0 || moved_)) Background().Post(on_quiet_);
  if (waiting_.empty() || Blocked()) return;
  for (Waiter* waiter : std::exchange(waiting_, {})) {
    waiter->woken = true;
    waiter->counted = !moved_;
    counted_ += moved_ ? 0 : 1;
  }
  changed_.notify_all();
}

Status Guards::WhyBlocked() const {
  if (moved_) return Fail(Code::kTimeout, "it is going to sleep, which waits for other guards");
  return Fail(Code::kTimeout, "it is being updated",
              info_.writer_pid != 0 ? Concat(" by PID ", info_.writer_pid) : "");
}

Result<bool> Guards::Take(Right right, Deadline deadline) {
  const std::thread::id self = std::this_thread::get_id();
  MutexLock lock(mutex_);
  const bool nested = right == Right::kAnyGuard ? !open_.empty() : open_.contains(self);
  const bool exempt = right == Right::kCover || right == Right::kOwnUpdate;
  Waiter waiter;
  while (!nested && !waiter.counted && Blocked() && (moved_ || !exempt)) {
    if (deadline.passed()) return WhyBlocked();
    waiter.woken = false;
    waiting_.push_back(&waiter);
    if (Background().Await(changed_, lock, deadline, [&] { return waiter.woken; })) continue;
    std::erase(waiting_, &waiter);
    return WhyBlocked();
  }
  if (!nested && !waiter.counted && moved_ && !released_) return false;
  if (!waiter.counted) ++counted_;
  if (!released_ && (!mixed_ || right == Right::kOwnUpdate)) {
    ++open_[self];
    return true;
  }
  --counted_;
  Review();
  if (released_) return Fail(Code::kInvalidArgument, "the attachment is released; remap it first");
  return Fail(Code::kPeerLost, "it is torn: an update began and was never committed");
}

void Guards::Close(std::thread::id taker) {
  const MutexLock lock(mutex_);
  if (--open_.at(taker) == 0) open_.erase(taker);
}

void Guards::End() {
  const MutexLock lock(mutex_);
  --counted_;
  Review();
}

void Guards::Prolong() {
  const MutexLock lock(mutex_);
  ++counted_;
}

bool Guards::HasMoved() const {
  const MutexLock lock(mutex_);
  return moved_;
}

EditionId Guards::edition() const {
  const MutexLock lock(mutex_);
  return info_.edition;
}

bool Guards::IsOpenInThisThread() const {
  const MutexLock lock(mutex_);
  return open_.contains(std::this_thread::get_id());
}

uint64_t Guards::QuietPause() const {
  const MutexLock lock(mutex_);
  return counted_ == 0 ? info_.pause : 0;
}

bool Guards::MustLeave() const {
  const MutexLock lock(mutex_);
  return moved_ && counted_ == 0;
}

}  // namespace peermap::internal
