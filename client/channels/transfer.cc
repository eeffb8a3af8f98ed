#include "client/channels/transfer.h"

#include <algorithm>

#include "client/channels/channel_end.h"
#include "client/channels/copy_streams.h"
#include "client/sync/queue_deadlock.h"

namespace peermap::internal {

void Route::Move(Mover& mover, StreamBatch& batch, const Block& to, const Block& from,
                 size_t size) const {
  if (!scratch_region) return mover.Copy(batch, to, from, size);
  mover.Copy(batch, scratch, from, size);
  mover.Copy(batch, to, scratch, size);
}

Transfer::Transfer(Mooring mooring, Matched matched)
    : Posted(mooring.context, 0),
      mooring_(std::move(mooring)),
      slot_(*matched.slot),
      posting_(matched.posting),
      taken_(matched.taken),
      route_(std::move(matched.route)),
      through_ring_(route_.ring != nullptr) {}

Transfer::~Transfer() { slot_.users &= ~(first() ? Slot::kFirst : Slot::kSecond); }

Status Transfer::Start(StreamBatch batch, bool blocks) {
  blocks_ = blocks;
  Status status = StartOn(batch, blocks);
  started_ = true;
  return status;
}

bool Transfer::Finish() {
  // A first that has failed is complete at once, but the second may yet take its offer.
  if (!started_ || !Complete() || slot_.second < Slot::kDone || CopiesLater()) return false;
  // The end of a deadlock completes it before its stream has made the copy.
  if (slot_.fault != Fault::kDeadlock) route_ = {};
  return true;
}

Status Transfer::StartOn(StreamBatch& batch, bool blocks) {
  const bool sends = posting_.sends != 0;
  // A staged transfer's host functions need this object to stay alive, whatever the peer writes to
  // the slot.
  const Cell* end = first() || route_.ring || route_.scratch_region ? nullptr : &slot_.second;
  if (Status guarded = GuardCopies(batch); !guarded.ok()) {
    Abandon();
    return guarded;
  }
  if (blocks) {
    batch.Begin(shared_from_this(), {.waits = true,
                                     .decides = true,
                                     .rechecked = true,
                                     .vouches = sends,
                                     .end = end,
                                     .end_value = Slot::kDone});
    Enqueue(batch);
    return batch.End();
  }
  const Cell& ready = passive() ? slot_.first : slot_.ready.at(first() ? 0 : 1);
  batch.Begin(shared_from_this(), {.vouches = sends, .end = &ready, .end_value = 1});
  batch.Write(mooring_.AddressOf(ready), 1);
  Status said = batch.End();
  if (passive()) return said;

  const auto on_copy_stream = [&]() -> Result<StreamBatch> {
    PEERMAP_TRY(said);
    const auto [stream, shared] = PerProcess<CopyStreams>().Choose(shared_from_this(), batch.key());
    const auto use = shared ? StreamBatch::Use::kOwnShared : StreamBatch::Use::kOwn;
    PEERMAP_LET(StreamBatch own, StreamBatch::For(*stream, use));
    PEERMAP_TRY(GuardCopies(own));
    return own;
  };
  Result<StreamBatch> copy = on_copy_stream();
  if (!copy.ok()) {
    Abandon();
    return copy.status();
  }
  copy->Begin(shared_from_this(), {.waits = true, .end = end, .end_value = Slot::kDone});
  copy->WaitUngated(mooring_.AddressOf(ready), 1);
  Enqueue(*copy);
  return copy->End();
}

Status Transfer::GuardCopies(const StreamBatch& batch) {
  if (passive() || !batch.may_deadlock() || guarded_) return {};
  Stream& stream = batch.stream();
  Backend& backend = *PerProcess<Backends>().Loaded(stream.backend());
  const auto suits = [&](const Block& block) {
    return block.base.device == 0 || backend.CanGuard(stream.place(), block.base.device);
  };
  if (!suits(route_.buffer) || !suits(route_.far) || !suits(route_.scratch)) return {};
  PEERMAP_LET(guard_, PerProcess<StreamWords>().Take(stream));
  mover_.Guard(guard_);
  guarded_ = true;
  return {};
}

void Transfer::WaitFor(StreamBatch& batch, const Cell& cell, uint64_t value) const {
  batch.Wait(mooring_.AddressOf(cell), value, mooring_.AddressOf(mooring_.seat->gate),
             &slot_.sleep);
}

void Transfer::SayProgress(StreamBatch& batch, uint64_t pieces) const {
  batch.Write(mooring_.AddressOf(first() ? slot_.first : slot_.second), pieces, &slot_.sleep);
}

void Transfer::Enqueue(StreamBatch& batch) {
  if (taken_) return EnqueueAsSecond(batch, *taken_);
  if (route_.ring) return EnqueueThroughRing(batch);
  SayProgress(batch, 1);
  WaitFor(batch, slot_.second, Slot::kDone);
}

void Transfer::EnqueueAsSecond(StreamBatch& batch, const Posting& offered) {
  const size_t size = std::min(posting_.size, offered.size);
  const Pieces pieces =
      route_.ring || route_.scratch_region ? Pieces::Of(offered.size) : Pieces{size};
  const size_t count = size != 0 ? pieces.CountIn(size) : 0;
  WaitFor(batch, slot_.first, 1);
  for (size_t i = 0; i < count; ++i) {
    if (route_.ring && i > 0) {
      SayProgress(batch, i);
      WaitFor(batch, slot_.first, i + 1);
    }
    const Block own = route_.buffer + (i * pieces.bytes);
    const Block far = route_.far + (route_.ring ? pieces.RingOffset(i) : i * pieces.bytes);
    const bool sends = posting_.sends != 0;
    route_.Move(mover_, batch, sends ? far : own, sends ? own : far, pieces.LengthOf(i, size));
  }
  SayProgress(batch, Slot::kDone);
}

// A receiver cannot know how much will come. It puts its own bytes into the ring as a sender does,
// so that taking all of them back leaves what lies beyond the message as it was.
void Transfer::EnqueueThroughRing(StreamBatch& batch) {
  const Pieces pieces = Pieces::Of(posting_.size);
  const size_t count = pieces.CountIn(posting_.size);
  const auto move = [&](size_t i, bool out) {
    const Block own = route_.buffer + (i * pieces.bytes);
    const Block ring = route_.far + pieces.RingOffset(i);
    route_.Move(mover_, batch, out ? ring : own, out ? own : ring,
                pieces.LengthOf(i, posting_.size));
  };
  for (size_t i = 0; i < count + Pieces::kRing; ++i) {
    if (i >= Pieces::kRing) {
      WaitFor(batch, slot_.second, i - Pieces::kRing + 1);
      if (posting_.sends == 0) move(i - Pieces::kRing, false);
    }
    if (i >= count) continue;
    move(i, true);
    SayProgress(batch, i + 1);
  }
  WaitFor(batch, slot_.second, Slot::kDone);
  SayProgress(batch, Slot::kDone);
}

void Transfer::NoteAwaitedBy(const StreamMonitor::StreamKey& stream) {
  const MutexLock lock(mutex_);
  awaited_by_ = stream;
}

bool Transfer::IsAwaitedBy(const StreamMonitor::StreamKey& stream) {
  const MutexLock lock(mutex_);
  return awaited_by_ == stream;
}

uint64_t Transfer::AwaitsLabel() const {
  // The end of a deadlock completes a transfer, but its stream still waits for the other side.
  const bool awaits_peer =
      first() ? slot_.second < Slot::kDone : slot_.first < (through_ring_ ? Slot::kDone : 1);
  return awaits_peer || !Complete() ? slot_.blocked_by.load() : 0;
}

bool Transfer::AwaitEnd(Deadline deadline) const {
  if (!AwaitCell(final_cell(), Slot::kDone, deadline, &slot_.sleep)) return false;
  return !CopiesLater() || Poll([this] { return !CopiesLater(); }, deadline);
}

// A staged transfer's stream counts its pieces in the cell before it writes kDone.
bool Transfer::CopiesLater() const {
  const uint64_t progress = final_cell();
  return progress == Slot::kCopiesLater || (overtaken_ && progress != Slot::kDone);
}

std::string Transfer::Describe() const {
  if (CopiesLater()) return Concat(kCopyPending, kQueueRemedy);
  return mooring_.end->Describe(posting_, IsTaken());
}

Outcome Transfer::GetOutcome() const {
  const Posting other = taken_.value_or(slot_.taker);
  const Posting& send = posting_.sends != 0 ? posting_ : other;
  return Outcome{.tag = send.tag,
                 .size = std::min(posting_.size, other.size),
                 .message_size = send.size,
                 .staged = slot_.staged != 0};
}

Status Transfer::Failure() const { return Explain(slot_.fault); }

Status Transfer::ExpectedFailure() const {
  const Fault fault = slot_.fault;
  return Explain(fault == Fault::kNone && postponed_ ? Fault::kPeerDied : fault);
}

bool Transfer::PostponeFailure() {
  return blocks_ && !first() && !Complete() && !postponed_.exchange(true);
}

Status Transfer::Explain(Fault fault) const {
  if (fault == Fault::kNone) return {};
  constexpr std::array kWhy{"",
                            "the channel's other end has died",
                            "the channel's other end was destroyed without a match for it",
                            "the sender's stream had lost a peer, so its bytes cannot be trusted",
                            "a stream that it was queued on has failed",
                            "the other end could not open the buffer; was it freed or retired?",
                            "one of its ends was deadlocked in a hardware queue; "};
  return internal::Fail(Code::kPeerLost, posting_.sends != 0 ? "the send" : "the receive",
                        " has failed: ", kWhy.at(static_cast<size_t>(fault) % kWhy.size()),
                        fault == Fault::kDeadlock ? kQueueRemedy : "");
}

void Transfer::Fail(Fault fault) {
  Fault none = Fault::kNone;
  if (slot_.second < Slot::kDone) slot_.fault.compare_exchange_strong(none, fault);
  // Close the gates even if the peer marked the fault, since the peer may have died before closing
  // them.
  if (slot_.fault != Fault::kNone && !announced_.exchange(true)) CloseGates(mooring_.memory->seats);
}

void Transfer::Release() { StoreCell(first() ? slot_.second : slot_.first, Slot::kDone); }

void Transfer::Spoil() {
  // A dead peer needs no warning, and the transfer is failed before the gate opens.
  if (!postponed_) Fail(Fault::kSpoilt);
}

void Transfer::Break() {
  // Even if the second is done: a first's ring may not have been emptied.
  Fault none = Fault::kNone;
  if (!Complete()) slot_.fault.compare_exchange_strong(none, Fault::kAbandoned);
  Fail(Fault::kAbandoned);
}

void Transfer::EndDeadlock() {
  Fail(Fault::kDeadlock);
  Break();
  // Only now, or a stream that has come free could skip the copy and end with a success.
  if (guarded_) guard_.cell() = 1;
  if (passive() || guarded_) return Abandon();
  overtaken_ = true;
  StoreCell(slot_.ready.at(first() ? 0 : 1), 1);
  Cell& own = final_cell();
  for (uint64_t seen = own;
       seen < Slot::kDone && !own.compare_exchange_weak(seen, Slot::kCopiesLater);) {
  }
  WakeCell(own);
}

void Transfer::Abandon() {
  Break();
  StoreCell(slot_.ready.at(first() ? 0 : 1), 1);
  StoreCell(first() ? slot_.first : slot_.second, Slot::kDone);
}

}  // namespace peermap::internal
