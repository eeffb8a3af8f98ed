#include "client/collectives/member.h"

#include "client/collectives/collective.h"

namespace peermap::internal {

Member::Member(std::shared_ptr<Region> region, int rank, int ranks)
    : region_(std::move(region)), board_(region_->address(), ranks), rank_(rank) {}

Result<std::shared_ptr<Member>> Member::Join(std::shared_ptr<Region> region, int rank, int ranks,
                                             const EndFacts& facts, bool runs_kernels) {
  std::shared_ptr<Member> member(new Member(std::move(region), rank, ranks));
  uint64_t& layout = member->board_.header().layout;
  if (member->region_->created()) layout = BoardMemory::kLayout;
  if (layout != BoardMemory::kLayout) {
    return Fail(Code::kUnsupported, "the group is of a later release; upgrade this library");
  }
  Client& client = member->region_->client();
  Seat& seat = member->seat();
  PEERMAP_LET(member->death_flag_, client.connection().page().death_flags().Tie(seat.pulse));
  member->board_.rank(rank).facts = facts;
  member->board_.rank(rank).runs_kernels = runs_kernels ? 1 : 0;
  seat.gate = Seat::kOpen;
  seat.state = BoardMemory::kOpen;
  PerProcess<StreamMonitor>().Watch(client, member);
  return member;
}

Member::~Member() {
  if (!death_flag_) return;
  Close();
  seat().pulse = 0;
}

void Member::Close() {
  OnLoss(nullptr);
  seat().state = BoardMemory::kClosed;
  region_->Withdraw();
}

void Member::Abort() {
  uint64_t none = 0;
  board_.header().aborted.compare_exchange_strong(none, rank_ + 1);
}

void Member::OnLoss(std::function<void()> callback) {
  const MutexLock lock(mutex_);
  on_loss_ = std::move(callback);
}

void Member::BeforeRelease() {
  if (!has_loss_.exchange(false)) return;
  const MutexLock lock(mutex_);
  if (on_loss_) on_loss_();
}

Status Member::LossAt(uint64_t number) const {
  if (const uint64_t aborted = board_.header().aborted) {
    return Fail(Code::kPeerLost, "rank ", aborted - 1, " has aborted the group");
  }
  // A death is the likelier cause, since other ranks leave because of it.
  Status loss;
  for (int rank = 0; rank < board_.ranks(); ++rank) {
    const Seat& seat = board_.seats()[rank];
    if (seat.state == BoardMemory::kClosed && board_.rank(rank).posted < number) {
      loss = Fail(Code::kPeerLost, "rank ", rank, " has left the group");
    } else if (seat.Dead()) {
      return Fail(Code::kPeerLost, "rank ", rank, " has died");
    }
  }
  return loss;
}

void Member::Track(std::shared_ptr<Collective> collective) {
  const MutexLock lock(mutex_);
  unretired_.push_back(std::move(collective));
}

void Member::RetireFinished() {
  const MutexLock lock(mutex_);
  for (; !unretired_.empty() && unretired_.front()->Finish(); unretired_.pop_front()) {
    board_.rank(rank_).retired.store(unretired_.front()->number(), std::memory_order_release);
  }
}

void Member::Patrol() {
  MutexLock lock(mutex_);
  std::vector<Departure> departures;
  for (int rank = 0; rank < board_.ranks() && !unretired_.empty(); ++rank) {
    const Seat& seat = board_.seats()[rank];
    if (seat.Dead()) {
      const Deadline at_rest = at_rest_.try_emplace(rank, Deadline::In(kDyingTime)).first->second;
      departures.push_back({rank, true, at_rest.passed()});
    } else if (seat.state == BoardMemory::kClosed) {
      departures.push_back({rank});
    }
  }
  for (const auto& collective : unretired_) {
    if (!collective->Finish()) collective->Patrol(departures);
  }
  lock.unlock();
  RetireFinished();
}

}  // namespace peermap::internal
