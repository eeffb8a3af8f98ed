// A group's shared memory for collectives.
//
// The collectives are numbered from 1, and take turns at a ring of *rounds*. Each rank writes its
// arguments and its buffers' tokens into its entry of the round, and its stream says when it has
// reached the collective. The work is cut into one *share* for each GPU. A share's *worker* is a
// rank that knows all the entries while it is still in its call. It maps the buffers, and its
// stream waits for every rank, does the share, and says that it is done. So no thread takes part
// after the calls have returned.
//
// A round's cells hold the number of the collective that has last got that far, and are never
// cleared. A round is used again only after every rank has retired its previous collective.
#ifndef PEERMAP_CLIENT_COLLECTIVES_BOARD_H_
#define PEERMAP_CLIENT_COLLECTIVES_BOARD_H_

#include <array>
#include <optional>
#include <span>

#include "client/channels/channel_memory.h"
#include "client/collectives/signature.h"
#include "client/sync/replay.h"

namespace peermap::internal {

inline constexpr size_t kMostShares = 8;
// A bit for each share.
using Shares = uint32_t;

struct BoardMemory {
  static constexpr uint64_t kLayout = 1;
  enum SeatState : uint8_t { kFree, kOpen, kClosed };

  struct alignas(64) Header {
    uint64_t layout;
    // One more than the rank that has aborted the group, or 0.
    Cell aborted;
  };

  struct alignas(64) Rank {
    Cell posted;
    alignas(64) Cell retired;
    alignas(64) EndFacts facts;
    uint8_t runs_kernels;
  };

  // A buffer, or the part of a staging region that stands in for it.
  struct Array {
    Token token;
    uint64_t offset;
    uint8_t staged;
  };

  struct alignas(64) Entry {
    Signature signature;
    Cell ready;
    // The rank's stream has no more use for the round.
    Cell finished;
    // In a graph: for each share, the number of one of the rank's links.
    std::array<uint16_t, kMostShares> links;
    Array input;
    Array output;
    // For an uneven all-to-all: a staging region with the send counts and the receive counts.
    Token counts;
  };

  // Each rank's entry follows it.
  struct alignas(64) Round {
    Cell arrivals;
    // These two have the collective's number above a rank and a code.
    Cell fault;
    std::array<Cell, kMostShares> workers;
    // The label of what blocks any rank; see queue_deadlock.h.
    Cell blocked_by;
    // A sender, a receiver, and the counts on which they disagree.
    std::array<uint64_t, 4> dispute;
    // Why a worker could not open the buffers, and the collective for which that was written.
    Cell explained;
    std::array<char, 256> cause;
    alignas(64) std::array<Cell, kMostShares> done;
  };

  struct LinkCells {
    Cell ready;
    Cell done;
    Cell state;
  };
};

// Finds the parts, whose sizes depend on the number of ranks.
class Board {
 public:
  Board(uintptr_t address, int ranks);
  size_t bytes() const { return links_ + (ranks_ * links_each() * sizeof(BoardMemory::LinkCells)); }
  int ranks() const { return ranks_; }
  size_t rounds() const { return rounds_; }
  size_t links_each() const;

  BoardMemory::Header& header() const { return At<BoardMemory::Header>(0); }
  std::span<Seat> seats() const {
    return {&At<Seat>(sizeof header()), static_cast<size_t>(ranks_)};
  }
  BoardMemory::Rank& rank(int rank) const { return (&At<BoardMemory::Rank>(first_rank_))[rank]; }
  BoardMemory::Round& round(uint64_t number) const {
    return At<BoardMemory::Round>(first_round_ + (number % rounds_ * round_bytes_));
  }
  Link LinkOf(int rank, size_t index, uintptr_t to_device) const;

 private:
  template <typename T>
  T& At(size_t offset) const {
    return *std::bit_cast<T*>(address_ + offset);
  }

  uintptr_t address_;
  int ranks_;
  size_t first_rank_;
  size_t first_round_;
  size_t round_bytes_;
  size_t rounds_;
  size_t links_;
};

// One collective's view of its round.
class Round {
 public:
  enum class Fault : uint8_t {
    kDied,
    kLeft,
    kAborted,
    kSpoilt,
    kAbandoned,
    kDeadlock,
    kUnopened,
    kDisagreed,
  };

  Round(const Board& board, uint64_t number)
      : board_(board), shared_(board.round(number)), number_(number) {}

  uint64_t number() const { return number_; }
  BoardMemory::Round& shared() const { return shared_; }
  BoardMemory::Entry& entry(int rank) const {
    return reinterpret_cast<BoardMemory::Entry*>(&shared_ + 1)[rank];
  }

  // Whether all other ranks have arrived.
  bool AwaitsOne() const { return shared_.arrivals + 1 == AllArrivals(); }
  // Returns whether the caller is the last, and must therefore assign the shares.
  bool Arrive() const { return ++shared_.arrivals == AllArrivals(); }

  // A rank that will wait for the last arrival offers to do a share. It either withdraws the offer
  // or becomes the worker; Withdraw returns whether it is the worker.
  void Volunteer(size_t share, int rank) const;
  bool IsUndecided(size_t share) const;
  bool Withdraw(size_t share, int rank) const;
  // Gives the share to its volunteer, or else to `rank`. Nothing if it has been cancelled.
  std::optional<int> Assign(size_t share, int rank) const;
  // Ensures that the share gets no worker. If it has one already, returns that rank.
  std::optional<int> Cancel(size_t share) const;

  // Only the first fault is kept. It closes the gates, so that waits can then be released.
  void Fail(Fault fault, int rank, bool breaks_seal = false) const;
  void FailToOpen(int rank, const Status& why) const;
  // Makes a later Fail do nothing. A rank calls this before it reports a success, since another
  // may be about to fail the round, having just seen it unfinished.
  void Seal() const;
  bool failed() const {
    const uint64_t word = shared_.fault;
    return word >> kNumberShift == number_ && word != Pack(0, kSealed);
  }
  // Why it has failed, or ok.
  Status Failure() const;
  // Whether a rank's signature differs from the first rank's.
  std::optional<int> FindDissenter() const;

 private:
  enum Claim : uint8_t { kNone, kOffered, kAssigned, kCancelled };
  static constexpr unsigned kNumberShift = 16;
  // It stands in place of a Fault.
  static constexpr uint8_t kSealed = 0xff;

  uint64_t AllArrivals() const { return board_.ranks() * (((number_ - 1) / board_.rounds()) + 1); }
  uint64_t Pack(int rank, uint8_t code) const {
    return number_ << kNumberShift | static_cast<uint64_t>(rank) << 8U | code;
  }
  Claim ClaimIn(uint64_t word) const {
    return word >> kNumberShift == number_ ? static_cast<Claim>(word & 3U) : kNone;
  }
  int RankIn(uint64_t word) const { return static_cast<uint8_t>(word >> 8U) % board_.ranks(); }
  std::string DescribeDispute() const;

  const Board& board_;
  BoardMemory::Round& shared_;
  const uint64_t number_;
};

}  // namespace peermap::internal

#endif  // PEERMAP_CLIENT_COLLECTIVES_BOARD_H_
