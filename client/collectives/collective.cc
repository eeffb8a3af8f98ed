#include "client/collectives/collective.h"

#include <algorithm>

namespace peermap::internal {

Collective::Collective(std::shared_ptr<Member> member, uint64_t number, const Signature& signature,
                       size_t shares, const StreamBatch& batch, uintptr_t to_device)
    : Posted(batch.context(), 0),
      member_(std::move(member)),
      round_(member_->board(), number),
      signature_(signature),
      shares_(shares),
      to_device_(to_device) {}

void Collective::AwaitGate(StreamBatch& batch) const {
  batch.WaitUngated(AddressOf(member_->seat().gate), Seat::kOpen);
}

void Collective::AwaitRanks(StreamBatch& batch) const {
  for (int rank = 0; rank < ranks(); ++rank) {
    if (rank != member_->rank()) batch.WaitUngated(AddressOf(round_.entry(rank).ready), number());
  }
  AwaitGate(batch);
}

Status Collective::Start(StreamBatch& batch, const Setting& setting, Part part, bool awaited) {
  part_ = std::move(part);
  own_shares_ = part_.shares;
  const Offering& offering = part_.offering;
  const bool does_all = shares_ != 0 && own_shares_ == (1U << shares_) - 1;
  auto& done = round_.shared().done;
  const bool ends_with_work =
      does_all && shares_ == 1 && offering.output.array.staged == 0 && !batch.may_deadlock();
  const Cell& final = ends_with_work ? done[0] : entry().finished;
  // A stream that has ended its work needs no hardware queue to say so.
  const bool says_ready = !batch.crowded() || offering.input.array.staged != 0 ||
                          !batch.stream().Synchronize(Deadline::Passed()).ok();
  if (!says_ready) StoreCell(entry().ready, number());
  guard_ = std::move(part_.guard);
  if (round_.failed()) {
    // This rank's gate may have opened again since the failure.
    member_->NoteLoss();
    CloseGates(member_->board().seats());
  }

  batch.Begin(shared_from_this(), {.waits = true,
                                   .decides = true,
                                   .rechecked = true,
                                   .vouches = true,
                                   .end = &final,
                                   .end_value = number()});
  offering.StageIn(mover_, batch);
  if (says_ready && !does_all) batch.Write(AddressOf(entry().ready), number());
  if (shares_ == 0 || own_shares_ != 0) AwaitRanks(batch);
  if (guard_ && own_shares_ != 0) mover_.Guard(guard_);
  if (own_shares_ != 0) part_.work.Enqueue(setting, signature_, own_shares_, mover_, batch);
  for (size_t share = 0; share < shares_; ++share) {
    if ((own_shares_ >> share & 1U) != 0) batch.Write(AddressOf(done.at(share)), number());
  }
  for (size_t share = 0; share < shares_; ++share) {
    if ((own_shares_ >> share & 1U) == 0) batch.WaitUngated(AddressOf(done.at(share)), number());
  }
  if (shares_ != 0 && !does_all) AwaitGate(batch);
  offering.StageOut(mover_, batch);
  if (!ends_with_work) batch.Write(AddressOf(final), number(), /*quiet=*/!awaited);
  Status status = batch.End();
  final_ = &final;
  return status;
}

void Collective::Leave() {
  entry().finished = number();
  final_ = &entry().finished;
}

void Collective::EnqueueWait(StreamBatch& batch) {
  batch.Wait(AddressOf(*final_), number(), AddressOf(member_->seat().gate));
}

bool Collective::Finish() {
  const Cell* final = final_;
  if (final == nullptr || *final < number()) return false;
  const MutexLock lock(mutex_);
  if (outcome_) return true;
  outcome_ = Settle();
  // The stream may have got through it between two patrols.
  if (!outcome_->ok() && !dismissed_ && !announced_) member_->NoteLoss();
  part_ = {};
  return true;
}

bool Collective::IsDone() const {
  for (int rank = 0; shares_ == 0 && rank < ranks(); ++rank) {
    if (!IsReady(rank)) return false;
  }
  return std::ranges::all_of(std::span(round_.shared().done).first(shares_),
                             [&](const Cell& done) { return done >= number(); });
}

void Collective::Fail(Round::Fault fault, int rank) const {
  if (!IsDone() && !round_.failed()) round_.Fail(fault, rank);
}

void Collective::Patrol(std::span<const Departure> departures) {
  if (dismissed_) return;
  const Board& board = member_->board();
  for (const Departure& gone : departures) {
    if (gone.dead && (shares_ != 0 || !IsReady(gone.rank))) Fail(Round::Fault::kDied, gone.rank);
    if (board.rank(gone.rank).posted < number()) Fail(Round::Fault::kLeft, gone.rank);
  }
  if (const uint64_t aborted = board.header().aborted)
    Fail(Round::Fault::kAborted, static_cast<int>(aborted - 1));
  if (!round_.failed()) return;
  if (!std::exchange(announced_, true)) {
    // The rank that marked the fault may have died before closing the gates.
    CloseGates(board.seats());
    member_->NoteLoss();
  }
  Release(departures);
}

// A living worker keeps waiting for the living ranks, and they for it. Otherwise it could use a
// buffer before its rank has got there, or after.
void Collective::Release(std::span<const Departure> departures) const {
  const auto is_at_rest = [&](int rank) {
    return std::ranges::any_of(
        departures, [&](const Departure& gone) { return gone.rank == rank && gone.at_rest; });
  };
  bool has_worker = false;
  for (size_t share = 0; share < kMostShares; ++share) {
    const std::optional<int> worker = round_.Cancel(share);
    has_worker |= worker.has_value();
    if (!worker || is_at_rest(*worker)) StoreCell(round_.shared().done.at(share), number());
  }
  for (int rank = 0; rank < ranks(); ++rank) {
    if (!has_worker || is_at_rest(rank)) StoreCell(round_.entry(rank).ready, number());
  }
}

void Collective::GiveUp(Round::Fault fault) {
  if (IsDone() && fault == Round::Fault::kDeadlock) return;
  if (entry().finished >= number()) return;
  // This rank's staged output may be incomplete although the work is done.
  round_.Fail(fault, member_->rank(), /*breaks_seal=*/true);
  if (guard_) guard_.cell() = 1;
  RaiseCell(entry().ready, number());
  for (size_t share = 0; share < shares_; ++share) {
    if ((own_shares_ >> share & 1U) != 0) RaiseCell(round_.shared().done.at(share), number());
  }
}

void Collective::Abandon() {
  GiveUp(Round::Fault::kAbandoned);
  RaiseCell(entry().finished, number());
}

Status Collective::Failure() const {
  const MutexLock lock(mutex_);
  return outcome_ ? *outcome_ : Settle();
}

Status Collective::Settle() const {
  if (IsDone()) round_.Seal();
  return round_.Failure().While("the ", signature_.VerbName(), " has failed");
}

std::string Collective::Describe() const {
  std::string absent;
  std::string behind;
  for (int rank = 0; rank < ranks(); ++rank) {
    const bool posted = member_->board().rank(rank).posted >= number();
    if (posted && (IsReady(rank) || rank == member_->rank())) continue;
    std::string& list = posted ? behind : absent;
    list += Concat(list.empty() ? "rank " : ", rank ", rank);
  }
  const std::string what =
      Concat("the group's collective number ", number(), ", ", signature_.Describe(), ", ");
  if (!absent.empty()) return Concat(what, "has not been called by ", absent);
  return Concat(what, behind.empty() ? "has not ended" : "is waiting for the stream of ", behind);
}

void Collective::SayBlockedBy(uint64_t label) { RaiseCell(round_.shared().blocked_by, label); }

uint64_t Collective::AwaitsLabel() const {
  // A worker that has ended a deadlock still waits for the other ranks.
  const bool awaits = !IsDone() || (own_shares_ != 0 && round_.failed());
  return awaits ? round_.shared().blocked_by.load() : 0;
}

}  // namespace peermap::internal
