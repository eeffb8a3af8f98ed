#include "client/sync/replay.h"

#include <algorithm>

#include "client/connection/process.h"
#include "client/sync/seat.h"

namespace peermap::internal {
namespace {

constexpr uint32_t kHeld = 3U << 30U;
constexpr uint32_t kReleased = 1;

// The GPU compares by the sign of a difference, which wraps round.
constexpr bool Holds(uint64_t baton) { return static_cast<int64_t>(baton - 1) < 0; }
static_assert(Holds(uint64_t{kHeld} << 32U) && Holds((uint64_t{kHeld} << 32U) + 1));
static_assert(!Holds(uint64_t{kReleased} << 32U));

// Only this half is written, since a stream may be writing the other.
std::atomic<uint32_t>& HighHalf(Cell& baton) {
  return reinterpret_cast<std::atomic<uint32_t>*>(&baton)[1];
}

void Hold(Cell& baton) {
  uint32_t normal = 0;
  HighHalf(baton).compare_exchange_strong(normal, kHeld);
}

uint64_t PhaseOf(bool works) { return works ? 2 : 1; }
uint64_t LeftBit(bool works) { return works ? Link::kWorkerLeft : Link::kOffererLeft; }

}  // namespace

void Link::Reset() const {
  *ready = 0;
  *done = 1;
  *state = 0;
}

Replay::Replay(const StreamBatch& batch, Terms terms, StreamWord waiting, StreamWord failed)
    : Posted(batch.context(), batch.capture()),
      waiting_word_(std::move(waiting)),
      failed_word_(std::move(failed)),
      terms_(std::move(terms)) {}

Result<std::shared_ptr<Replay>> Replay::Begin(StreamBatch& batch, Terms terms) {
  Stream& stream = batch.stream();
  PEERMAP_LET(StreamWord waiting, PerProcess<StreamWords>().Take(stream));
  PEERMAP_LET(StreamWord failed, PerProcess<StreamWords>().Take(stream));
  std::shared_ptr<Replay> replay(
      new Replay(batch, std::move(terms), std::move(waiting), std::move(failed)));
  PEERMAP_TRY(stream.KeepWithGraph(
      {nullptr, [destroyed = replay->destroyed_](void* /*none*/) { *destroyed = true; }}));
  PerProcess<StreamMonitor>().Add(batch.context(), stream.place(), replay);
  return replay;
}

void Replay::Add(std::span<const Link> links, bool works) {
  const MutexLock lock(mutex_);
  for (const Link& link : links) {
    sides_.push_back({link, works});
    if (!failed()) continue;
    Hold(sides_.back().given());
    *link.state |= Link::kFailed | LeftBit(works);
  }
}

std::vector<Replay::Side> Replay::Sides(bool works) {
  MutexLock lock(mutex_);
  std::vector<Side> sides = sides_;
  lock.unlock();
  std::erase_if(sides, [&](const Side& side) { return side.works != works; });
  return sides;
}

void Replay::Await(StreamBatch& batch, bool works) {
  const std::vector<Side> sides = Sides(works);
  if (sides.empty()) return;
  batch.Write(waiting_word_.address(), PhaseOf(works));
  for (const Side& side : sides) batch.WaitUngated(side.AddressOf(side.awaited()), 1);
  batch.Write(waiting_word_.address(), 0);
}

void Replay::Offer(StreamBatch& batch, std::span<const Link> links, bool unawaited) {
  Add(links, false);
  unawaited_ = unawaited;
  // The previous launch may not have waited for its work.
  if (unawaited) AwaitWork(batch);
  for (const Side& side : Sides(false)) {
    batch.WriteHalf(side.AddressOf(side.awaited()), 0);
    batch.WriteHalf(side.AddressOf(side.given()), 1);
  }
}

void Replay::AwaitWork(StreamBatch& batch) { Await(batch, false); }

void Replay::AwaitOffers(StreamBatch& batch, std::span<const Link> links) {
  Add(links, true);
  mover_.Guard(failed_word_);
  Await(batch, true);
  for (const Side& side : Sides(true)) batch.WriteHalf(side.AddressOf(side.awaited()), 0);
}

void Replay::EndWork(StreamBatch& batch) {
  for (const Side& side : Sides(true)) batch.WriteHalf(side.AddressOf(side.given()), 1);
}

void Replay::Keep(std::shared_ptr<void> kept) {
  const MutexLock lock(mutex_);
  kept_.push_back(std::move(kept));
}

Status Replay::End(StreamBatch& batch) {
  last_steps_ = batch.GetTips();
  if (fork_) batch.SetTips(*fork_);
  Status status = batch.End();
  const MutexLock lock(mutex_);
  broken_ = !status.ok();
  return status;
}

void Replay::EnqueueWait(StreamBatch& batch) {
  GraphTips tips = batch.GetTips();
  for (void* tip : last_steps_) {
    if (std::ranges::count(tips, tip) == 0) tips.push_back(tip);
  }
  batch.SetTips(tips);
  if (unawaited_) AwaitWork(batch);
}

bool Replay::IsAtRest(Side& side, const Status& loss) {
  if (!side.at_rest && (!loss.ok() || (*side.link.state & LeftBit(!side.works)) != 0)) {
    side.at_rest = Deadline::In(kDyingTime);
  }
  return side.at_rest && side.at_rest->passed();
}

Status Replay::Check() {
  const MutexLock lock(mutex_);
  const auto lost = [](std::string_view why) { return internal::Fail(Code::kPeerLost, why); };
  if (broken_) return lost("an operation could not be captured whole");
  const Status loss = terms_.loss();
  for (Side& side : sides_) {
    const uint64_t state = *side.link.state;
    if ((state & Link::kRefused) != 0) {
      return lost("a peer's matching call disagreed with it, or could not open its buffer");
    }
    if ((state & Link::kFailed) != 0) return lost("a peer's side of the operation has failed");
    // In this order, since a stream leaves the wait before it clears the baton.
    if (IsAtRest(side, loss) && Holds(side.awaited()) &&
        waiting_word_.cell() == PhaseOf(side.works)) {
      return loss.ok() ? lost("a peer has destroyed its graph") : loss;
    }
  }
  return {};
}

void Replay::Silence() {
  const MutexLock lock(mutex_);
  for (const Side& side : sides_) Hold(side.given());
  if (terms_.on_failure) terms_.on_failure();
}

void Replay::Fail() {
  const MutexLock lock(mutex_);
  // A capture may have added sides since Silence.
  for (const Side& side : sides_) Hold(side.given());
  failed_word_.cell() = 1;
  for (Side& side : sides_) {
    *side.link.state |= Link::kFailed | LeftBit(side.works);
    side.at_rest.reset();
  }
}

void Replay::Release() {
  const MutexLock lock(mutex_);
  const Status loss = terms_.loss();
  for (Side& side : sides_) {
    // A living worker may be paused, and so know nothing of the loss.
    const uint64_t worker = *side.link.state >> Link::kWorkerShift;
    const bool may_work = worker != 0 && terms_.lives(static_cast<int>(worker - 1));
    if (side.works || IsAtRest(side, may_work ? Status() : loss))
      HighHalf(side.awaited()) = kReleased;
  }
}

void Replay::Retire() {
  const MutexLock lock(mutex_);
  for (const Side& side : sides_) *side.link.state |= LeftBit(side.works);
  sides_.clear();
  terms_ = {};
  kept_.clear();
}

}  // namespace peermap::internal
