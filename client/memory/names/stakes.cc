#include "client/memory/names/stakes.h"

#include <fcntl.h>
#include <sys/resource.h>
#include <unistd.h>

#include <algorithm>
#include <chrono>

#include "common/os/random.h"

namespace peermap::internal {
namespace {

// A stake with the longest name takes less than 512 bytes.
constexpr size_t kStakesPerRequest = kMaxRequestBytes / 1024;
constexpr size_t kRememberedDrops = 64;
// The background thread has other work, so it neither waits long nor gives up.
constexpr auto kHandBackTime = std::chrono::milliseconds(20);

Stake WithId(Stake terms, StakeId id) {
  terms.id = id;
  return terms;
}

}  // namespace

void KeptDescriptors::Add(ObjectId id, Descriptor descriptor, bool many) {
  // What select() can name, and the usual soft limit.
  constexpr int kLowNumbers = 1024;
  const auto high = [&] {
    return Descriptor::From([&] { return fcntl(descriptor.get(), F_DUPFD_CLOEXEC, kLowNumbers); });
  };
  Descriptor moved = many ? high() : Descriptor();
  if (rlimit limit{}; many && !moved && getrlimit(RLIMIT_NOFILE, &limit) == 0) {
    limit.rlim_cur = std::min(limit.rlim_cur + kLowNumbers, limit.rlim_max);
    if (setrlimit(RLIMIT_NOFILE, &limit) == 0) moved = high();
  }
  ids.push_back(id);
  descriptors.push_back(moved ? std::move(moved) : std::move(descriptor));
}

HeldStake::HeldStake(Stakes& stakes, Stake terms)
    : stakes_(stakes),
      client_(stakes.client_.lock()),
      terms_(WithId(std::move(terms), stakes.MintId())) {
  const MutexLock lock(stakes_.mutex_);
  stakes_.held_.emplace(terms_.id, this);
}

HeldStake::~HeldStake() {
  // Under the lock, so that it cannot be declared after it has been dropped.
  const MutexLock lock(stakes_.mutex_);
  stakes_.Drop(*this);
}

void HeldStake::Settle(StakeKind taken, const NameInfo& info) {
  const MutexLock lock(stakes_.mutex_);
  taken_ = taken;
  // Notices are handled before the reply that they have followed.
  if (taken == StakeKind::kWatch || info_.edition == info.edition) return;
  info_ = info;
  if (unheard_) unheard_->clear();
}

void HeldStake::Unsettle() {
  const MutexLock lock(stakes_.mutex_);
  if (terms_.kind == StakeKind::kWatch) return;
  taken_ = StakeKind::kNone;
  info_ = {};
}

void HeldStake::Touch() {
  const MutexLock lock(stakes_.mutex_);
  touched_ = true;
  updater_ = std::this_thread::get_id();
  unheard_.reset();
}

void HeldStake::NoteCommitted() {
  const MutexLock lock(stakes_.mutex_);
  updater_ = {};
}

void HeldStake::Cancel() {
  const MutexLock lock(stakes_.mutex_);
  touched_ = false;
  stakes_.Drop(*this);
}

NameInfo HeldStake::info() const {
  const MutexLock lock(stakes_.mutex_);
  return info_;
}

void HeldStake::Listen(std::shared_ptr<Subscriber<NameInfo>> subscriber) {
  const MutexLock lock(stakes_.mutex_);
  const std::vector<NameInfo> unheard =
      std::exchange(unheard_, {}).value_or(std::vector<NameInfo>());
  subscriber_ = std::move(subscriber);
  if (!subscriber_) return;
  for (const NameInfo& info : unheard) subscriber_->Tell(info);
}

void HeldStake::Inform(std::shared_ptr<Guards> guards) {
  const MutexLock lock(stakes_.mutex_);
  guards_ = std::move(guards);
  guards_->OnNotice(info_);
}

void HeldStake::SetGuarded(bool guarded) {
  const MutexLock lock(stakes_.mutex_);
  guarded_ = guarded;
  stakes_.connection_.Send(ReaderState{terms_.id, guarded_});
}

void HeldStake::AnswerPause(uint64_t pause) {
  const MutexLock lock(stakes_.mutex_);
  stakes_.connection_.Send(ReaderState{terms_.id, guarded_, pause});
}

bool HeldStake::AwaitChange(const NameInfo& seen, Deadline deadline) const {
  MutexLock lock(stakes_.mutex_);
  return Background().Await(stakes_.changed_, lock, deadline, [&] {
    stakes_.mutex_.AssertHeld();
    return !info_.StandsAs(seen) || stakes_.connection_.abandoned();
  });
}

void HeldStake::Keep(KeptDescriptors descriptors, uint64_t losses) {
  const MutexLock lock(stakes_.mutex_);
  descriptors_ = std::make_shared<const KeptDescriptors>(std::move(descriptors));
  if (losses != stakes_.connection_.losses()) stakes_.HandBackLater(descriptors_, 0, {});
}

Stakes::Stakes(Connection& connection, const std::weak_ptr<void>& client)
    : connection_(connection), client_(client), next_serial_(Random<uint64_t>()) {}

void Stakes::Drop(const HeldStake& stake) {
  stake.stakes_.mutex_.AssertHeld();
  if (held_.erase(stake.terms_.id) == 0) return;
  connection_.Send(DropStake{.id = stake.terms_.id, .untouched = !stake.touched_});
  if (stake.touched_ || stake.terms_.kind != StakeKind::kUpdate) return;
  dropped_untouched_.push_back(stake.terms_.id);
  if (dropped_untouched_.size() > kRememberedDrops) dropped_untouched_.pop_front();
}

void Stakes::OnNotice(const NameNotice& notice) {
  const MutexLock lock(mutex_);
  const auto found = held_.find(notice.stake);
  if (found == held_.end()) return;
  HeldStake& stake = *found->second;
  stake.stakes_.mutex_.AssertHeld();
  const NameInfo before = std::exchange(stake.info_, notice.info);
  if (stake.guards_) stake.guards_->OnNotice(notice.info);
  changed_.notify_all();
  // Only what comes from the daemon has a user.
  const bool first = !before.name.user;
  if (!first && before.state == notice.info.state &&
      (before.generation == notice.info.generation || before.state == NameState::kAbsent)) {
    return;
  }
  if (stake.subscriber_) stake.subscriber_->Tell(notice.info);
  if (stake.unheard_) stake.unheard_->push_back(notice.info);
}

void Stakes::OnResuming() {
  const MutexLock lock(mutex_);
  // A claim that is merely not declared again would tear its name.
  for (const StakeId id : dropped_untouched_) {
    connection_.Send(DropStake{.id = id, .untouched = true});
  }
  Restake batch;
  for (const auto& [id, held] : held_) {
    held->stakes_.mutex_.AssertHeld();
    // Also those that have only been asked for, since the old daemon may have granted them.
    Stake& stake = batch.stakes.emplace_back(held->terms_);
    stake.guarded = held->guarded_;
    if (held->taken_ == StakeKind::kAttachment) {
      stake.kind = StakeKind::kAttachment;
      stake.edition = held->info_.edition;
    } else if (stake.kind == StakeKind::kAttachment || stake.kind == StakeKind::kPause) {
      batch.stakes.pop_back();
    }
    if (batch.stakes.size() == kStakesPerRequest) connection_.Declare(std::exchange(batch, {}));
  }
  if (!batch.stakes.empty()) connection_.Declare(std::move(batch));
}

void Stakes::OnResumed() {
  const MutexLock lock(mutex_);
  for (const auto& [id, held] : held_) {
    held->stakes_.mutex_.AssertHeld();
    if (held->descriptors_) HandBackLater(held->descriptors_, 0, {});
  }
}

bool Stakes::IsGuardedByThisThread(const Name& name) {
  const MutexLock lock(mutex_);
  return std::ranges::any_of(held_, [&](const auto& held) {
    const HeldStake& stake = *held.second;
    stake.stakes_.mutex_.AssertHeld();
    const Name& attached = stake.terms_.name;
    return stake.guards_ && attached.text == name.text &&
           attached.user.value_or(geteuid()) == geteuid() && stake.guards_->IsOpenInThisThread();
  });
}

bool Stakes::IsUpdatedByThisThread(const NameInfo& attached) {
  const MutexLock lock(mutex_);
  return std::ranges::any_of(held_, [&](const auto& held) {
    const HeldStake& stake = *held.second;
    stake.stakes_.mutex_.AssertHeld();
    return stake.updater_ == std::this_thread::get_id() &&
           (stake.terms_.id == attached.claim || stake.info_.origin == attached.origin);
  });
}

std::vector<std::shared_ptr<Guards>> Stakes::FindCovers(EditionId edition) {
  const MutexLock lock(mutex_);
  std::vector<std::shared_ptr<Guards>> covers;
  for (const auto& [id, held] : held_) {
    held->stakes_.mutex_.AssertHeld();
    if (held->guards_ && held->guarded_ && held->info_.edition == edition &&
        held->guards_->IsOpenInThisThread()) {
      covers.push_back(held->guards_);
    }
  }
  return covers;
}

void Stakes::HandBackLater(std::weak_ptr<const KeptDescriptors> descriptors, size_t next,
                           Deadline::Duration delay) {
  Background().PostAfter(delay, [this, next, descriptors = std::move(descriptors), weak = client_] {
    const std::shared_ptr<void> client = weak.lock();
    const std::shared_ptr<const KeptDescriptors> kept = descriptors.lock();
    for (size_t at = next; client && kept && at < kept->ids.size(); at += kFrameKeys) {
      const size_t count = std::min(kFrameKeys, kept->ids.size() - at);
      const Status put = connection_.Put(std::span(kept->ids).subspan(at, count),
                                         std::span(kept->descriptors).subspan(at, count),
                                         Deadline::In(kHandBackTime));
      if (put.ok()) continue;
      // After a loss, resuming starts this again.
      if (put.code() != Code::kUnavailable) HandBackLater(kept, at, kHandBackTime);
      return;
    }
  });
}

}  // namespace peermap::internal
