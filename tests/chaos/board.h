// What the processes of a run share: the tokens on offer, and a record of who may open and who
// holds what. peermap knows nothing of it, so it can judge peermap's answers. It has no lock, so a
// process may stop or die between any two instructions.
#ifndef PEERMAP_TESTS_CHAOS_BOARD_H_
#define PEERMAP_TESTS_CHAOS_BOARD_H_

#include <array>
#include <atomic>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>

#include "peermap.hpp"

namespace peermap::chaos {

inline constexpr size_t kSeats = 16;
// Of each worker: its threads that open tokens, and the allocations that it has at a time.
inline constexpr size_t kHolders = 2;
inline constexpr size_t kAllocations = 4;
inline constexpr size_t kViewsPerHolder = 8;

// Numbers one life of an exported allocation, or one loan. 0 is none.
using Lease = uint32_t;

// The owner sets kEnding before the call that makes a lease's tokens stale, and kEnded after it.
enum class Fate : uint8_t { kLive, kEnding, kEnded };

struct LeaseRecord {
  std::atomic<Fate> fate;
  // Of a loan: no fewer than the opens that may still succeed.
  std::atomic<int16_t> tickets;
};

// A token, and what opening it must show.
struct Offer {
  Token token;
  Lease allocation;
  Lease loan;
  uint32_t seat;
  uint32_t life;
  // Word i is `stamp + i`.
  uint32_t stamp;
  uint32_t words;
};

// Has one writer at a time.
class OfferSlot {
 public:
  void Write(const Offer& offer);
  // Nothing if it is empty or half written.
  std::optional<Offer> Read() const;

 private:
  using Words = std::array<uint64_t, sizeof(Offer) / sizeof(uint64_t)>;

  // Odd during a write.
  std::atomic<uint64_t> version_;
  std::array<std::atomic<uint64_t>, std::tuple_size_v<Words>> words_;
};

// The leases of one view: set after it was opened, and cleared before peermap may let go of it.
struct Claim {
  Lease allocation;
  Lease loan;
};

// The place of one worker process, and then of its replacement.
struct Seat {
  bool alive() const { return life % 2 == 1; }

  // The supervisor makes it odd before it starts a worker, and even before it kills it.
  std::atomic<uint32_t> life;
  // Of each holder, and then of the owner.
  std::array<std::atomic<uint64_t>, kHolders + 1> steps;
  // The latest round after which it has let go of everything.
  std::atomic<uint32_t> settled;
  std::array<OfferSlot, kAllocations> exported;
  std::array<OfferSlot, kAllocations> lent;
  std::array<OfferSlot, kHolders> passed;
  // A channel's token, with the seed of what is to be said on it as its stamp.
  OfferSlot invitation;
  std::array<std::array<std::atomic<Claim>, kViewsPerHolder>, kHolders> claims;
};

// A round goes through the first three.
enum class Phase : uint8_t {
  kStorm,   // Processes are killed and paused, so calls may time out.
  kCalm,    // They are not, so every open must get an answer.
  kSettle,  // Workers let go of everything, and wait for the next round.
  kExit
};

struct Counts {
  using Count = std::atomic<uint64_t>;
  Count opens, batches, stale, timeouts, passes, stream_closes, notices;
  Count retires, unretired_frees, loans;
  Count messages, staged_messages, collectives, lost_talks;
  Count attachments, updates, torn_names;
  Count shelf_changes, shelf_checks, shelf_refusals;
};

struct Board {
  // In memory that forked children share. It lasts as long as the process.
  static Board& Create();

  Lease NewLease();
  LeaseRecord& record(Lease lease) { return leases[lease % leases.size()]; }
  // Whether its owner lives, and has not begun to withdraw it.
  bool MustOpen(const Offer& offer);
  // Whether a call that makes it stale has returned.
  bool MustBeStale(const Offer& offer);
  // To be called when peermap has said `verdict`: that nobody uses the lease any more.
  void CheckUnclaimed(Lease lease, const char* verdict);
  // Reports a broken guarantee, and ends the calling worker.
  [[noreturn]] void Fail(const std::string& what);

  std::atomic<uint32_t> round;
  std::atomic<Phase> phase;
  std::atomic<bool> failed;
  // Kept up to date by the first worker while it is settled.
  std::atomic<int64_t> free_device_memory;
  Counts counts;
  std::array<Seat, kSeats> seats;
  std::atomic<Lease> last_lease;
  // A record is reused long after the last offer of its lease has been overwritten.
  std::array<LeaseRecord, size_t{1} << 22> leases;
};

std::string Describe(const Offer& offer);

}  // namespace peermap::chaos

#endif  // PEERMAP_TESTS_CHAOS_BOARD_H_
