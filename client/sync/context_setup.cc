#include "client/sync/context_setup.h"

#include "client/connection/process.h"

namespace peermap::internal {
namespace {

constexpr auto kLongestGapBetweenSlices = std::chrono::milliseconds(100);

}  // namespace

Status ContextSetup::Run(const ContextKey& context, Deadline deadline,
                         const std::function<bool()>& needed, const std::function<Status()>& work) {
  if (!needed()) return {};
  // Nothing waits for a host's streams.
  if (context.first == BackendKind::kHost) return work();
  MutexLock lock(mutex_);
  Turn& turn = turns_[context];
  lock.unlock();
  const Result<TimedLock::Held> held = turn.lock.Take(deadline);
  if (!held.ok()) return Fail(Code::kTimeout, "another thread is still setting up the context");
  if (!needed()) return {};
  auto& monitor = PerProcess<StreamMonitor>();
  const bool resumes = !turn.remembered_until.passed();
  if (!resumes) std::tie(turn.last, turn.renewed) = std::pair(monitor.last_sequence(), false);
  Status waited = monitor.AwaitWaits(context, turn.last, deadline);
  if (waited.ok() && resumes && !std::exchange(turn.renewed, true)) {
    turn.last = monitor.last_sequence();
    waited = monitor.AwaitWaits(context, turn.last, deadline);
  }
  turn.remembered_until =
      Deadline::In(waited.ok() ? Deadline::Duration() : kLongestGapBetweenSlices);
  if (waited.ok()) return work();
  return Fail(Code::kTimeout, "the driver sets up a context's first channel or group only after ",
              "its streams' waits, so make both before any wait; ", waited.message());
}

}  // namespace peermap::internal
