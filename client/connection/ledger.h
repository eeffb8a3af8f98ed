// Loans, as tickets in memory that an owner shares with those whom it has admitted. Taking,
// returning and withdrawing a ticket are each one compare-and-swap. A borrower can write anything
// here, so nothing that is read from it decides where memory is touched.
#ifndef PEERMAP_CLIENT_CONNECTION_LEDGER_H_
#define PEERMAP_CLIENT_CONNECTION_LEDGER_H_

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <vector>

#include "common/deadline.h"
#include "common/ledger.h"
#include "common/page.h"
#include "common/token.h"

namespace peermap::internal {

inline constexpr uint32_t kMaxOpens = 65536;

// Where a loan lies: the 64 bits of a token's `loan`, which are never 0.
struct LoanCode {
  uint32_t unit : 26 = 0;
  uint32_t size_class : 5 = 0;
  uint32_t for_guests : 1 = 0;
  // Tells this loan from others that have had its place.
  uint32_t generation = 0;

  ClientFile ledger() const {
    return for_guests != 0 ? ClientFile::kGuestLedger : ClientFile::kOwnLedger;
  }
  // The smallest with room for twice that many tickets.
  static uint32_t SizeClassFor(uint32_t opens);
};

// One loan in a mapped ledger, which must outlive it. Any process may use it at any time.
class Tickets {
 public:
  using Ticket = std::atomic<uint64_t>;

  // Nothing if the code lies outside a ledger.
  static std::optional<Tickets> At(void* ledger, LoanCode code);

  // ---- For a borrower ----

  // Null if none is left.
  Ticket* Take(ClientId borrower) const;
  // With `unused`, the ticket can be taken again.
  void Return(Ticket* ticket, ClientId borrower, bool unused = false) const;
  // Adds a ticket. The caller must hold one, so that the loan cannot end meanwhile.
  Status Mint() const;

  // ---- For the owner ----

  void Issue(const Token& lent, uint32_t opens,
             std::optional<Deadline::Duration> take_within) const;
  void Withdraw() const;
  void ReturnAllOf(ClientId dead) const;

  struct Standing {
    bool returned = false;
    std::vector<ClientId> borrowers;
    uint32_t changes = 0;
  };
  Standing Look() const;
  // Sleeps until something may have changed since that look, and until the deadline at most.
  void Doze(const Standing& seen, Deadline deadline) const;

 private:
  Tickets(LoanHeader* header, std::span<Ticket> tickets, uint32_t generation)
      : header_(header), tickets_(tickets), generation_(generation) {}

  static constexpr uint32_t kUntaken = LoanHeader::kUntaken;
  uint64_t Word(uint32_t state) const { return uint64_t{generation_} << 32 | state; }
  bool Swap(Ticket& ticket, uint32_t from, uint32_t to) const;
  bool IsOpen() const;
  void Announce() const;

  LoanHeader* header_;
  std::span<Ticket> tickets_;
  uint32_t generation_;
};

}  // namespace peermap::internal

#endif  // PEERMAP_CLIENT_CONNECTION_LEDGER_H_
