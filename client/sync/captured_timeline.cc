// Signals and waits in graphs. Their values rise with each launch, and a graph's own waits and
// writes cannot do that, so each is a host function.
#include <algorithm>

#include "client/sync/replay.h"
#include "client/sync/timeline.h"

namespace peermap::internal {
namespace {

// A host function holds up the other host functions of its context, so it only waits this long.
constexpr auto kWaitInCall = std::chrono::microseconds(50);
constexpr auto kWaitSlice = std::chrono::milliseconds(50);

}  // namespace

class Timeline::Captured {
 public:
  Captured(std::shared_ptr<Timeline> timeline, uint64_t first, uint64_t step)
      : timeline_(std::move(timeline)), value_(first - step), step_(step) {}

  void Stop(bool spoils) {
    stopped_ = true;
    if (link.state != nullptr) *link.state |= Link::kWorkerLeft;
    if (spoils) timeline_->Lose(Loss::kSpoilt);
  }

  static void Signal(void* erased) {
    auto& self = *static_cast<Captured*>(erased);
    const uint64_t value = self.Advance();
    if (self.stopped_) return;
    RaiseCell(self.timeline_->shared_.value, value);
    WakeCell(self.timeline_->shared_.value);
  }

  // Does the worker's part of the link, once the timeline has reached the value.
  static void Wait(void* erased) {
    auto& self = *static_cast<Captured*>(erased);
    self.Advance();
    if (self.TryWait(kWaitInCall)) return;
    try {
      self.waiter_.Post([&self] {
        while (!self.TryWait(kWaitSlice)) {
        }
      });
    } catch (const std::exception&) {
      *self.link.state |= Link::kFailed;
    }
  }

  Status Lost() const { return timeline_->FailureAt(value_); }

  Link link;
  StreamWord word;

 private:
  uint64_t Advance() { return value_ = std::min(value_ + step_, kCellLimit - 1); }

  // False if it must be called again.
  bool TryWait(Deadline::Duration time) {
    if (stopped_) return true;
    const Status status = timeline_->Wait(value_, Deadline::In(time));
    if (status.ok()) *link.done |= 1U;
    return status.code() != Code::kTimeout;
  }

  const std::shared_ptr<Timeline> timeline_;
  std::atomic<uint64_t> value_;
  const uint64_t step_;
  std::atomic<bool> stopped_ = false;
  Worker waiter_{"peermap-graph", /*transient=*/true};
};

Status Timeline::SetReplayStep(uint64_t step) {
  if (step == 0 || step >= kCellLimit) {
    return Fail(Code::kInvalidArgument, "a replay step is from 1 to 2^62 - 1, not ", step);
  }
  const MutexLock lock(capture_mutex_);
  replay_step_ = step;
  return {};
}

Status Timeline::Capture(StreamBatch& batch, uint64_t value, bool signals) {
  MutexLock lock(capture_mutex_);
  const uint64_t step = replay_step_;
  if (step == 0) {
    return Fail(Code::kUnsupported, "cannot signal or wait while the stream is capturing a graph, ",
                "since the timeline has no replay step; see peermap_timeline_set_replay_step");
  }
  if (signals && std::exchange(capture_, batch.capture()) != batch.capture())
    first_captured_ = value;
  if (signals && value - first_captured_ >= step) {
    return Fail(Code::kInvalidArgument, "the graph signals ", first_captured_, " and then ", value,
                ", but its signals must rise, and by less than the replay step of ", step);
  }
  lock.unlock();

  // The waiter's thread is joined on the background thread, since the I/O thread must not block.
  const std::shared_ptr<Captured> captured(new Captured(shared_from_this(), value, step),
                                           [](Captured* last) {
                                             last->Stop(false);
                                             Background().Post([last] { delete last; });
                                           });
  PEERMAP_LET(captured->word, PerProcess<StreamWords>().Take(batch.stream()));
  Cell* cells = &captured->word.cell();
  captured->link = {cells, cells + 1, cells + 2,
                    captured->word.address() - reinterpret_cast<uintptr_t>(cells)};
  captured->link.Reset();
  PEERMAP_LET(const auto replay,
              Replay::Begin(batch, {.loss = [captured] { return captured->Lost(); },
                                    .on_failure = [=] { captured->Stop(signals); }}));
  if (signals) {
    batch.Call(Captured::Signal, captured.get());
    return replay->End(batch);
  }
  replay->Offer(batch, {&captured->link, 1}, false);
  batch.Call(Captured::Wait, captured.get());
  replay->AwaitWork(batch);
  return replay->End(batch);
}

}  // namespace peermap::internal
