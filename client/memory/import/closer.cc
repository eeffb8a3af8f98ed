#include "client/memory/import/closer.h"

#include <algorithm>
#include <chrono>
#include <cstdlib>
#include <system_error>

#include "client/backend/backends.h"
#include "client/connection/process.h"
#include "common/os/driver_exit.h"

namespace peermap::internal {
namespace {

// Making a side context takes about 150 ms. So it is kept for the next close if the one before it
// was needed lately. A single free leaves none behind.
constexpr auto kSideKeepTime = std::chrono::seconds(1);
constexpr auto kLately = std::chrono::seconds(5);
constexpr auto kRoundInterval = std::chrono::milliseconds(100);
constexpr auto kPauseAfterFlush = std::chrono::milliseconds(500);
constexpr auto kTurnInterval = std::chrono::milliseconds(10);
// Long enough for 64 processes' turns. The one whose turn it is may have been paused.
constexpr auto kLongestTurnWait = std::chrono::seconds(12);
// For a driver call to note which work it waits for, before more is queued.
constexpr auto kHeadStart = std::chrono::milliseconds(100);

// CUDA has no way to unpin that blocks no enqueue, so this much stays pinned until a flush.
constexpr size_t kMostKeptBytes = size_t{64} << 20;
constexpr size_t kMostKeptPins = 4096;

}  // namespace

Closer::Closer()
    : gate_([this] { ScheduleNow(); }), worker_("peermap-closer", /*transient=*/true) {}

void Closer::StopForExit() {
  exiting_ = true;
  worker_.Halt(Deadline::In(kShortExitPatience));
  // A close that is behind a stream wait may never end.
  if (making_side_ || !gate_.HasWaits()) worker_.Halt(Deadline::In(kExitPatience));
}

void Closer::Close(BackendKind backend, Kind kind, Imported* imported,
                   std::function<void()> destroy, Memory* own) {
  Backend* loaded = PerProcess<Backends>().Loaded(backend);
  if (loaded == nullptr || !loaded->CloseWaits(kind)) return Background().Post(std::move(destroy));
  const MutexLock lock(mutex_);
  jobs_.push_back(
      {.backend = loaded, .imported = imported, .own = own, .destroy = std::move(destroy)});
  Schedule({});
}

void Closer::Unpin(BackendKind backend, std::unique_ptr<Pinned> pinned, size_t bytes) {
  if (backend == BackendKind::kHost) return;
  Backend* loaded = PerProcess<Backends>().Loaded(backend);
  const MutexLock lock(mutex_);
  kept_pins_.push_back(
      {.backend = loaded, .pressing = false, .destroy = [pin = pinned.release()] { delete pin; }});
  kept_bytes_ += bytes;
  if (!loaded->WaitingBlocksEnqueues() || kept_bytes_ > kMostKeptBytes ||
      kept_pins_.size() > kMostKeptPins) {
    ReleaseKeptPins();
    Schedule({});
  }
}

void Closer::ReleaseKeptPins() {
  std::ranges::move(kept_pins_, std::back_inserter(jobs_));
  kept_pins_.clear();
  kept_bytes_ = 0;
}

std::shared_ptr<void> Closer::Hurry() {
  ++hurriers_;
  return {this, [](Closer* self) { --self->hurriers_; }};
}

bool Closer::Flush(Deadline deadline) {
  const std::shared_ptr<void> hurrying = Hurry();
  ++flushers_;
  const std::shared_ptr<void> flushing(this, [](Closer* self) { --self->flushers_; });
  return Await(deadline, /*all=*/true);
}

bool Closer::Await(Deadline deadline, bool all) {
  // What the background thread destroys can add jobs here, and the other way round.
  if (!Background().Flush(deadline)) return false;
  MutexLock lock(mutex_);
  if (all) ReleaseKeptPins();
  const auto done = [this, all] {
    mutex_.AssertHeld();
    return jobs_.empty() && !in_round_ && !(all && has_sides_);
  };
  if (!done()) Schedule({});
  if (!Background().Await(idle_, lock, deadline, done)) return false;
  lock.unlock();
  return Background().Flush(deadline);
}

void Closer::Schedule(Deadline::Duration delay) {
  // The first job comes after the driver's start, so this runs before the driver's exit handlers.
  [[maybe_unused]] static const int kRegistered =
      std::atexit([] { PerProcess<Closer>().StopForExit(); });
  again_ |= in_round_;
  const Deadline when = Deadline::In(delay);
  if (in_round_ || next_round_ <= when) return;
  next_round_ = when;
  try {
    (Background().handed_over() ? Background() : worker_).PostAfter(delay, [this] { RunRound(); });
  } catch (const std::system_error&) {
    // No thread can be started now.
    next_round_ = Deadline::Never();
    Background().PostAfter(kRoundInterval, [this] { ScheduleNow(); });
  }
}

void Closer::ScheduleNow() {
  const MutexLock lock(mutex_);
  Schedule({});
}

void Closer::RunRound() {
  MutexLock lock(mutex_);
  if (in_round_ || !next_round_.passed()) return;
  in_round_ = true;
  again_ = false;
  next_round_ = Deadline::Never();
  const Mode mode{.hurried = hurriers_ > 0,
                  .flushing = flushers_ > 0,
                  .on_callers_thread = Background().handed_over()};
  std::list<Job> jobs = std::exchange(jobs_, {});
  lock.unlock();

  awaits_turn_ = false;
  jobs.remove_if([&](const Job& job) { return TryJob(job, mode); });
  if (std::ranges::none_of(jobs, &Job::pressing)) gate_.Relax();
  const bool has_sides =
      DropUnusedSides(mode, std::ranges::any_of(jobs, &Job::imported) || HasJobs());

  lock.lock();
  jobs_.splice(jobs_.begin(), jobs);
  has_sides_ = has_sides;
  in_round_ = false;
  idle_.notify_all();
  if (again_) return Schedule({});
  if (awaits_turn_) return Schedule(kTurnInterval);
  if (has_sides || !jobs_.empty()) Schedule(kRoundInterval);
}

bool Closer::HasJobs() {
  const MutexLock lock(mutex_);
  return !jobs_.empty();
}

bool Closer::TryJob(const Job& job, Mode mode) {
  if (exiting_ || (mode.on_callers_thread && !gate_.TryPass(job.pressing))) return false;
  if (!job.backend->WaitingBlocksEnqueues()) return TryWaitingCall(mode, job.pressing, job.destroy);
  if (job.imported == nullptr && (job.own == nullptr || !job.own->FreeQuietly()))
    return TryUnderPass(job, job.pressing);
  while (const auto place = job.imported != nullptr ? job.imported->BlockedPlace() : std::nullopt) {
    Side& side = sides_[place->device];
    // A caller that hurries needs memory soon, so avoid creating a side context.
    if (mode.hurried && !side.context && TryUnderPass(job, false)) return true;
    const Status provided = Provide(side, *job.backend, *place);
    if (!provided.ok()) return provided.code() != Code::kTimeout && TryUnderPass(job, true);
    const bool closed =
        TryWaitingCall(mode, job.pressing, [&] { job.imported->CloseFrom(*side.context); });
    if (side.recurs) side.keep_until = Deadline::In(kSideKeepTime);
    side.needed_lately = Deadline::In(kLately);
    if (!closed) return false;
  }
  job.destroy();
  return true;
}

// An application's thread has all of the background work to do. Behind a stream wait it could
// deadlock, since the peer that ends the wait may need that work first.
bool Closer::TryWaitingCall(Mode mode, bool pressing, const std::function<void()>& call) {
  if (exiting_) return false;
  std::shared_ptr<void> pass;
  if (mode.on_callers_thread) {
    pass = gate_.TryPass(pressing, Deadline::In(kHeadStart));
    if (!pass) return false;
  }
  call();
  return true;
}

bool Closer::TryUnderPass(const Job& job, bool pressing) {
  const std::shared_ptr<void> pass = exiting_ ? nullptr : gate_.TryPass(pressing);
  if (pass) job.destroy();
  return pass != nullptr;
}

Status Closer::Provide(Side& side, Backend& backend, const DeviceContext& place) {
  if (side.context) return {};
  awaits_turn_ |= !side.unwanted_until.passed();
  if (awaits_turn_) return {Code::kTimeout, {}};
  if (!side.retry_from.passed()) return {Code::kExhausted, {}};
  if (side.impatient_from.never()) side.impatient_from = Deadline::In(kLongestTurnWait);
  making_side_ = true;
  Result<std::unique_ptr<SideContext>> made =
      backend.MakeSideContext(place, !side.impatient_from.passed());
  making_side_ = false;
  awaits_turn_ = made.status().code() == Code::kTimeout;
  if (awaits_turn_) return made.status();
  side = {.recurs = !side.needed_lately.passed(),
          .retry_from = Deadline::In(made.ok() ? Deadline::Duration() : kRoundInterval)};
  PEERMAP_LET(side.context, std::move(made));
  return {};
}

bool Closer::DropUnusedSides(Mode mode, bool jobs_left) {
  bool any_left = false;
  for (auto& [device, side] : sides_) {
    if (!awaits_turn_) side.impatient_from = Deadline::Never();
    if (!side.context) continue;
    const bool unused = side.keep_until.passed() && !jobs_left;
    const bool unwanted = mode.flushing || unused || side.context->IsInTheWay();
    // Destroying it waits for the queued work, and holds up allocations meanwhile. One of those may
    // have to come before the enqueue that releases a stream wait.
    const std::shared_ptr<void> pass =
        unwanted ? gate_.TryPass(false, Deadline::In(kHeadStart)) : nullptr;
    const bool clear =
        pass && TryWaitingCall(mode, false, [&context = side.context] { context = nullptr; });
    if (clear && mode.flushing) side.unwanted_until = Deadline::In(kPauseAfterFlush);
    any_left |= side.context != nullptr;
  }
  return any_left;
}

}  // namespace peermap::internal
