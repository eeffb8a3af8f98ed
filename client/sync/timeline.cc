#include "client/sync/timeline.h"

#include <algorithm>
#include <array>
#include <cstddef>

#include "client/backend/flush.h"
#include "client/sync/queue_deadlock.h"
#include "client/sync/stream_batch.h"

namespace peermap::internal {
namespace {

constexpr auto kLongestDoze = std::chrono::milliseconds(10);

enum SeatState : uint8_t { kFree, kClaimed, kWaiter, kSignaller, kLeaving };

Status CheckValue(uint64_t value) {
  if (value < kCellLimit) return {};
  return Fail(Code::kInvalidArgument, "a timeline's values stay below 2^62, and ", value,
              " does not");
}

}  // namespace

class Timeline::Queued final : public Operation {
 public:
  Queued(std::shared_ptr<Timeline> timeline, uint64_t value, bool signals)
      : timeline_(std::move(timeline)), value_(value), signals_(signals) {}

  Status Failure() const override { return timeline_->FailureAt(value_); }
  void Spoil() override { End(Loss::kSpoilt); }
  void Abandon() override { Spoil(); }
  void EndDeadlock() override { End(Loss::kDeadlock); }

  std::string Describe() const override {
    return Concat("a timeline is at ", timeline_->Value(), ", not yet at ", value_);
  }

  bool IsEndedBy(const Cell& cell, uint64_t value) const override {
    return !signals_ && &cell == &timeline_->shared_.value && value >= value_ && IsAhead();
  }

  void SayBlockedBy(uint64_t label) override {
    TimelineMemory& shared = timeline_->shared_;
    if (!signals_ || !IsAhead()) return;
    const uint64_t said = shared.blocked_value;
    if (said > shared.value && said < value_) return;
    if (said != value_) shared.blocked_by = 0;
    shared.blocked_value = value_;
    RaiseCell(shared.blocked_by, label);
  }

  uint64_t AwaitsLabel() const override {
    const TimelineMemory& shared = timeline_->shared_;
    const uint64_t said = shared.blocked_value;
    return said > shared.value && said <= value_ ? shared.blocked_by.load() : 0;
  }

 private:
  bool IsAhead() const { return timeline_->Value() < value_; }
  void End(Loss why) const {
    if (signals_ && IsAhead()) timeline_->Lose(why);
  }

  std::shared_ptr<Timeline> timeline_;
  uint64_t value_;
  bool signals_;
};

Timeline::Timeline(std::shared_ptr<Region> region)
    : region_(std::move(region)), shared_(region_->As<TimelineMemory>()) {}

Result<std::shared_ptr<Timeline>> Timeline::Create(std::shared_ptr<Client> client,
                                                   const HandlePolicy& policy, bool signals) {
  PEERMAP_LET(auto region, Region::Create(std::move(client), sizeof(TimelineMemory)));
  region->As<TimelineMemory>().layout = TimelineMemory::kLayout;
  return Join(std::move(region), policy, signals);
}

Result<std::shared_ptr<Timeline>> Timeline::Open(std::shared_ptr<Client> client,
                                                 const HandlePolicy& policy, const Token& token,
                                                 bool signals, Deadline deadline) {
  PEERMAP_LET(auto region, Region::Open(std::move(client), token, Token::Names::kTimeline,
                                        sizeof(TimelineMemory), deadline));
  if (region->As<TimelineMemory>().layout != TimelineMemory::kLayout) {
    return Fail(Code::kUnsupported, "the timeline is of a later release; upgrade this library");
  }
  return Join(std::move(region), policy, signals);
}

Result<std::shared_ptr<Timeline>> Timeline::Join(std::shared_ptr<Region> region,
                                                 const HandlePolicy& policy, bool signals) {
  std::shared_ptr<Timeline> timeline(new Timeline(std::move(region)));
  const auto seats =
      std::span(timeline->shared_.seats).subspan(timeline->region_->created() ? 0 : 1);
  const auto seat = std::ranges::find_if(seats, [](Seat& candidate) {
    uint32_t state = kFree;
    if (candidate.state.compare_exchange_strong(state, kClaimed)) return true;
    uint32_t pulse = candidate.pulse;
    return state == kWaiter && (pulse & Page::kDead) != 0 &&
           candidate.pulse.compare_exchange_strong(pulse, 0);
  });
  if (seat == seats.end()) {
    return Fail(Code::kExhausted, "a timeline may be open at most ", TimelineMemory::kSeats - 1,
                " times at once");
  }
  timeline->seat_ = &*seat;
  seat->gate = Seat::kOpen;
  Client& client = timeline->region_->client();
  PEERMAP_LET(timeline->death_flag_, client.connection().page().death_flags().Tie(seat->pulse));
  timeline->signals_ = signals;
  timeline->policy_ = policy;
  seat->state = signals ? kSignaller : kWaiter;
  PerProcess<StreamMonitor>().Watch(client, timeline);
  return timeline;
}

Timeline::~Timeline() {
  if (seat_ == nullptr) return;
  seat_->pulse = 0;
  death_flag_ = nullptr;
  seat_->state = kFree;
  if (signals_ && !HasSignaller()) Lose(Loss::kClosed);
}

Result<Token> Timeline::Export(const Access& access, Deadline deadline) const {
  return region_->Export(Token::Names::kTimeline, access, deadline);
}

void Timeline::OnEnd(std::function<void()> callback) {
  const MutexLock lock(on_end_mutex_);
  on_end_ = std::move(callback);
}

void Timeline::BeforeRelease() {
  if (shared_.lost_from == 0) return;
  const MutexLock lock(on_end_mutex_);
  if (on_end_) std::exchange(on_end_, nullptr)();
}

void Timeline::Close() {
  OnEnd(nullptr);
  region_->Withdraw();
  if (!signals_) return;
  // Its process may exit as soon as its streams have ended, before this handle has given up its
  // seat.
  shared_.owed.at(seat_ - shared_.seats.data()) = queued_.load();
  seat_->state = kLeaving;
}

uint64_t Timeline::Value() const {
  // In this order, since a loss is marked before the value is raised.
  const uint64_t value = shared_.value;
  const uint64_t lost_from = shared_.lost_from;
  return lost_from != 0 ? lost_from - 1 : value;
}

Status Timeline::CheckSignal(uint64_t value) const {
  if (!signals_)
    return Fail(Code::kDenied, "this handle of the timeline is a waiter's, and cannot signal");
  PEERMAP_TRY(CheckValue(value));
  PEERMAP_TRY(FailureAt(value));
  if (value >= Value()) return {};
  return Fail(Code::kInvalidArgument, "cannot signal ", value, ": the timeline is at ", Value(),
              ", and never goes back");
}

Status Timeline::Signal(uint64_t value) {
  PEERMAP_TRY(CheckSignal(value));
  RaiseCell(shared_.value, value);
  WakeCell(shared_.value);
  return {};
}

Status Timeline::Wait(uint64_t value, Deadline deadline) {
  PEERMAP_TRY(CheckValue(value));
  while (Value() < value) {
    NoticeLoss();
    PEERMAP_TRY(FailureAt(value));
    if (!AwaitCell(shared_.value, value, std::min(deadline, Deadline::In(kLongestDoze))) &&
        deadline.passed()) {
      return Fail(Code::kTimeout, "the timeline is at ", Value(), ", not yet at ", value);
    }
  }
  // Without the device API, flushing is the caller's job.
  if (RdmaTarget() == FlushScope::kNone || policy_.device_api == Choice::kNo) return {};
  return FlushCurrent(PerProcess<Backends>(), RdmaTarget());
}

void Timeline::MarkRdmaTarget(FlushScope scope) const {
  RaiseCell(shared_.rdma_target, static_cast<uint64_t>(scope));
}

FlushScope Timeline::RdmaTarget() const {
  return static_cast<FlushScope>(
      std::min<uint64_t>(shared_.rdma_target, static_cast<uint64_t>(FlushScope::kAllDevices)));
}

Result<uintptr_t> Timeline::AddressFor(const Stream& stream) const {
  Backend& backend = *PerProcess<Backends>().Loaded(stream.backend());
  PEERMAP_LET(const Location location, region_->At(backend, stream.place()));
  return location.device;
}

Status Timeline::Signal(Stream& stream, uint64_t value) {
  PEERMAP_TRY(CheckSignal(value));
  PEERMAP_LET(StreamBatch batch, StreamBatch::For(stream, StreamBatch::Use::kCapturable));
  if (batch.capture() != 0) return Capture(batch, value, true);
  if (batch.crowded()) {
    // A stream that has ended its work needs no hardware queue to say so.
    if (stream.Synchronize(Deadline::In({})).ok()) return Signal(value);
    if (PerProcess<StreamMonitor>().Awaits(batch.key(), shared_.value, value)) {
      return Fail(Code::kExhausted, "cannot signal ", value, ": waits hold all ", stream.queues(),
                  " hardware queues, and one of them waits for this signal; ", kQueueRemedy);
    }
  }
  PEERMAP_LET(const uintptr_t base, AddressFor(stream));
  batch.Begin(std::make_shared<Queued>(shared_from_this(), value, true),
              {.vouches = true, .end = &shared_.value, .end_value = value});
  batch.Write(base + offsetof(TimelineMemory, value), value);
  RaiseCell(queued_, value);
  return batch.End();
}

Status Timeline::Wait(Stream& stream, uint64_t value) {
  if (RdmaTarget() == FlushScope::kNone) return EnqueueWait(stream, value);
  Backend* backend = PerProcess<Backends>().Loaded(stream.backend());
  PEERMAP_LET(const int device, backend->DeviceOf(stream.place()));
  PEERMAP_LET(const bool flushes, MustFlushInStream({backend, device}, RdmaTarget()));
  PEERMAP_TRY(EnqueueWait(stream, value));
  return flushes ? stream.Flush() : Status();
}

Status Timeline::EnqueueWait(Stream& stream, uint64_t value) {
  PEERMAP_TRY(CheckValue(value));
  // A flush cannot be captured.
  const auto use =
      RdmaTarget() == FlushScope::kNone ? StreamBatch::Use::kCapturable : StreamBatch::Use::kPlain;
  PEERMAP_LET(StreamBatch batch, StreamBatch::For(stream, use));
  if (batch.capture() != 0) return Capture(batch, value, false);
  if (Value() >= value) return {};
  PEERMAP_TRY(FailureAt(value));
  PEERMAP_LET(const uintptr_t base, AddressFor(stream));
  batch.Begin(std::make_shared<Queued>(shared_from_this(), value, false),
              {.waits = true, .decides = true});
  const uintptr_t gate = reinterpret_cast<uintptr_t>(&seat_->gate) - region_->address();
  batch.Wait(base + offsetof(TimelineMemory, value), value, base + gate);
  return batch.End();
}

bool Timeline::HasSignaller() const {
  return std::ranges::any_of(shared_.seats,
                             [](const Seat& seat) { return seat.state >= kSignaller; });
}

void Timeline::NoticeLoss() {
  if (shared_.lost_from != 0) return;
  for (size_t i = 0; i < TimelineMemory::kSeats; ++i) {
    Seat& seat = shared_.seats.at(i);
    uint32_t state = seat.state;
    if (state < kSignaller || !seat.Dead() || seat.state != state) continue;
    if (state != kLeaving || shared_.value < shared_.owed.at(i)) return Lose(Loss::kDied);
    if (seat.state.compare_exchange_strong(state, kFree) && !HasSignaller()) Lose(Loss::kClosed);
  }
  // Its tokens are stale, so no signaller can come.
  const Seat& creator = shared_.seats[0];
  if ((creator.state == kFree || creator.Dead()) && !HasSignaller()) Lose(Loss::kClosed);
}

void Timeline::Lose(Loss why) {
  if (shared_.lost_from == 0) shared_.loss = why;
  uint64_t none = 0;
  shared_.lost_from.compare_exchange_strong(none, std::min(shared_.value.load(), kCellLimit) + 1);
  CloseGates(shared_.seats);
  WakeCell(shared_.value);
}

Status Timeline::FailureAt(uint64_t value) const {
  const uint64_t lost_from = shared_.lost_from;
  if (lost_from == 0 || value < lost_from) return {};
  constexpr std::array kWhy{"a signaller has died", "it has no signaller any more",
                            "a signal came from a stream that had lost a peer, or had failed",
                            "a signal was deadlocked in a hardware queue; "};
  const Loss loss = shared_.loss;
  return Fail(Code::kPeerLost, "the timeline ended at ", lost_from - 1, ", before ", value, ": ",
              kWhy.at(static_cast<size_t>(loss) % kWhy.size()),
              loss == Loss::kDeadlock ? kQueueRemedy : "");
}

void Timeline::Patrol() {
  NoticeLoss();
  const uint64_t lost_from = shared_.lost_from;
  if (lost_from == 0) return;
  // The process that marked the loss may have died before closing the gates.
  if (std::exchange(released_, lost_from) != lost_from) CloseGates(shared_.seats);
  // Repeated at every patrol, since a signal that was already queued can overwrite the value.
  if (shared_.value != kCellLimit) StoreCell(shared_.value, kCellLimit);
}

}  // namespace peermap::internal
