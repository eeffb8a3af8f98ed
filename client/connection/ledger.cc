#include "client/connection/ledger.h"

#include <algorithm>

#include "common/futex.h"

namespace peermap::internal {

uint32_t LoanCode::SizeClassFor(uint32_t opens) {
  uint32_t size_class = 0;
  const size_t bytes = sizeof(LoanHeader) + (size_t{2} * opens * sizeof(Tickets::Ticket));
  while (kLedgerUnitBytes << size_class < bytes) ++size_class;
  return size_class;
}

std::optional<Tickets> Tickets::At(void* ledger, LoanCode code) {
  const size_t offset = code.unit * kLedgerUnitBytes;
  const size_t bytes = kLedgerUnitBytes << code.size_class;
  if (ledger == nullptr || code.generation == 0 || offset + bytes > kLedgerBytes) {
    return std::nullopt;
  }
  auto* header = reinterpret_cast<LoanHeader*>(static_cast<char*>(ledger) + offset);
  return Tickets(
      header,
      {reinterpret_cast<Ticket*>(header + 1), (bytes - sizeof(LoanHeader)) / sizeof(Ticket)},
      code.generation);
}

bool Tickets::Swap(Ticket& ticket, uint32_t from, uint32_t to) const {
  uint64_t expected = Word(from);
  return ticket == expected && ticket.compare_exchange_strong(expected, Word(to));
}

bool Tickets::IsOpen() const {
  const int64_t lapses_at = header_->lapses_at;
  return header_->open == generation_ && (lapses_at == 0 || MonotonicNow() < lapses_at);
}

void Tickets::Announce() const {
  ++header_->changes;
  if (header_->sleepers != 0) WakeAll(header_->changes);
}

Tickets::Ticket* Tickets::Take(ClientId borrower) const {
  if (!IsOpen()) return nullptr;
  const uint64_t hint = header_->hint.load(std::memory_order_relaxed);
  size_t at = hint < tickets_.size() ? hint : 0;
  for (size_t tried = 0; tried < tickets_.size(); ++tried) {
    Ticket& ticket = tickets_[at];
    if (++at == tickets_.size()) at = 0;
    if (!Swap(ticket, kUntaken, borrower)) continue;
    header_->hint.store(at, std::memory_order_relaxed);
    return &ticket;
  }
  return nullptr;
}

void Tickets::Return(Ticket* ticket, ClientId borrower, bool unused) const {
  if (Swap(*ticket, borrower, unused ? kUntaken : 0)) Announce();
}

Status Tickets::Mint() const {
  if (!IsOpen()) return Fail(Code::kStale, "its loan has been withdrawn, or has lapsed");
  if (std::ranges::none_of(tickets_, [this](Ticket& spare) { return Swap(spare, 0, kUntaken); })) {
    return Fail(Code::kExhausted, "its loan has room for only ", tickets_.size(),
                " tickets at once; lend it for more opens");
  }
  // Before the minter returns its own ticket, or Look could miss both.
  Announce();
  return {};
}

void Tickets::Issue(const Token& lent, uint32_t opens,
                    std::optional<Deadline::Duration> take_within) const {
  // Nobody has the token yet, and whoever has an older one finds another generation.
  constexpr auto kOrder = std::memory_order_relaxed;
  for (size_t i = 0; i < tickets_.size(); ++i) {
    tickets_[i].store(Word(i < opens ? kUntaken : 0), kOrder);
  }
  header_->lapses_at.store(take_within ? MonotonicNow() + take_within->count() : 0, kOrder);
  header_->hint.store(0, kOrder);
  header_->units.store((sizeof(LoanHeader) + tickets_.size_bytes()) / kLedgerUnitBytes, kOrder);
  header_->object.store(lent.id, kOrder);
  header_->offset.store(lent.offset, kOrder);
  header_->length.store(lent.length, kOrder);
  header_->open.store(generation_, std::memory_order_release);
}

void Tickets::Withdraw() const {
  header_->open = 0;
  for (Ticket& ticket : tickets_) Swap(ticket, kUntaken, 0);
  Announce();
}

void Tickets::ReturnAllOf(ClientId dead) const {
  for (Ticket& ticket : tickets_) Return(&ticket, dead);
}

Tickets::Standing Tickets::Look() const {
  Standing standing{.returned = true, .changes = header_->changes};
  const bool open = IsOpen();
  for (Ticket& ticket : tickets_) {
    if (!open) Swap(ticket, kUntaken, 0);
    const auto state = static_cast<uint32_t>(ticket.load());
    if (state == 0) continue;
    standing.returned = false;
    if (state != kUntaken) standing.borrowers.push_back(state);
  }
  // Otherwise a ticket may have been minted behind the scan, and its minter's returned ahead of it.
  if (header_->changes != standing.changes) standing.returned = false;
  return standing;
}

void Tickets::Doze(const Standing& seen, Deadline deadline) const {
  const int64_t now = MonotonicNow();
  if (const int64_t lapses_at = header_->lapses_at; lapses_at > now) {
    deadline = std::min(deadline, Deadline::In(Deadline::Duration(lapses_at - now)));
  }
  ++header_->sleepers;
  AwaitChange(header_->changes, seen.changes, deadline);
  --header_->sleepers;
}

}  // namespace peermap::internal
