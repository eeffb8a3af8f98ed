#include "client/collectives/board.h"

#include <algorithm>

#include "client/sync/queue_deadlock.h"

namespace peermap::internal {

Board::Board(uintptr_t address, int ranks)
    : address_(address),
      ranks_(ranks),
      first_rank_(sizeof(BoardMemory::Header) + ((ranks * sizeof(Seat) + 63) / 64 * 64)),
      first_round_(first_rank_ + (ranks * sizeof(BoardMemory::Rank))),
      round_bytes_(sizeof(BoardMemory::Round) + (ranks * sizeof(BoardMemory::Entry))),
      rounds_(std::clamp(4096 / ranks, 32, 512)),
      links_(first_round_ + (rounds_ * round_bytes_)) {}

size_t Board::links_each() const { return std::clamp(65536 / ranks_, 256, 8192); }

Link Board::LinkOf(int rank, size_t index, uintptr_t to_device) const {
  auto& cells =
      (&At<BoardMemory::LinkCells>(links_))[(rank * links_each()) + (index % links_each())];
  return {&cells.ready, &cells.done, &cells.state, to_device};
}

void Round::Volunteer(size_t share, int rank) const {
  Cell& worker = shared_.workers.at(share);
  uint64_t seen = worker;
  if (ClaimIn(seen) == kNone) worker.compare_exchange_strong(seen, Pack(rank, kOffered));
}

bool Round::IsUndecided(size_t share) const {
  return ClaimIn(shared_.workers.at(share)) == kOffered;
}

bool Round::Withdraw(size_t share, int rank) const {
  uint64_t seen = Pack(rank, kOffered);
  return !shared_.workers.at(share).compare_exchange_strong(seen, Pack(rank, kNone)) &&
         seen == Pack(rank, kAssigned);
}

std::optional<int> Round::Assign(size_t share, int rank) const {
  Cell& worker = shared_.workers.at(share);
  for (uint64_t seen = worker; ClaimIn(seen) != kCancelled;) {
    const int chosen = ClaimIn(seen) == kOffered ? RankIn(seen) : rank;
    if (worker.compare_exchange_strong(seen, Pack(chosen, kAssigned))) return chosen;
  }
  return std::nullopt;
}

std::optional<int> Round::Cancel(size_t share) const {
  Cell& worker = shared_.workers.at(share);
  uint64_t seen = worker;
  while (ClaimIn(seen) != kAssigned) {
    if (worker.compare_exchange_strong(seen, Pack(0, kCancelled))) return std::nullopt;
  }
  return RankIn(seen);
}

void Round::Fail(Fault fault, int rank, bool breaks_seal) const {
  uint64_t seen = shared_.fault;
  while (seen >> kNumberShift < number_ || (breaks_seal && seen == Pack(0, kSealed))) {
    if (shared_.fault.compare_exchange_strong(seen, Pack(rank, static_cast<uint8_t>(fault)))) break;
  }
  CloseGates(board_.seats());
}

void Round::Seal() const {
  uint64_t seen = shared_.fault;
  if (seen >> kNumberShift < number_) shared_.fault.compare_exchange_strong(seen, Pack(0, kSealed));
}

void Round::FailToOpen(int rank, const Status& why) const {
  if (shared_.explained.exchange(number_) != number_) {
    shared_.cause.at(why.message().copy(shared_.cause.data(), shared_.cause.size() - 1)) = 0;
  }
  Fail(Fault::kUnopened, rank);
}

std::optional<int> Round::FindDissenter() const {
  for (int rank = 1; rank < board_.ranks(); ++rank) {
    if (entry(rank).signature != entry(0).signature) return rank;
  }
  return std::nullopt;
}

std::string Round::DescribeDispute() const {
  if (const std::optional<int> rank = FindDissenter()) {
    return Concat("the ranks disagree: rank 0 called ", entry(0).signature.Describe(),
                  ", but rank ", *rank, " called ", entry(*rank).signature.Describe());
  }
  const auto [sender, receiver, sent, expected] = shared_.dispute;
  return Concat("the ranks disagree: rank ", sender, " sends ", sent, " elements to rank ",
                receiver, ", which expects ", expected);
}

Status Round::Failure() const {
  if (!failed()) return {};
  const uint64_t word = shared_.fault;
  const auto fault = static_cast<Fault>(word & 7U);
  if (fault == Fault::kDisagreed) return internal::Fail(Code::kPeerLost, DescribeDispute());
  if (fault == Fault::kUnopened) {
    const std::string cause(shared_.cause.begin(), std::ranges::find(shared_.cause, 0));
    return internal::Fail(Code::kPeerLost, "rank ", RankIn(word),
                          " could not open the buffers: ", Printable(cause));
  }
  constexpr std::array kWhy{" has died",
                            " has left the group without calling it",
                            " has aborted the group",
                            "'s stream had lost a peer, so its data cannot be trusted",
                            "'s stream has failed",
                            " was deadlocked in a hardware queue; "};
  return internal::Fail(Code::kPeerLost, "rank ", RankIn(word), kWhy.at(static_cast<size_t>(fault)),
                        fault == Fault::kDeadlock ? kQueueRemedy : "");
}

}  // namespace peermap::internal
