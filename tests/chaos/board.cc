#include "tests/chaos/board.h"

#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <bit>
#include <cstdio>

#include "tests/support/process.h"

namespace peermap::chaos {

static_assert(std::atomic<Claim>::is_always_lock_free);

void OfferSlot::Write(const Offer& offer) {
  // It is odd already if the last writer died here.
  const uint64_t writing = version_ | 1;
  version_ = writing;
  std::ranges::copy(std::bit_cast<Words>(offer), words_.begin());
  version_ = writing + 1;
}

std::optional<Offer> OfferSlot::Read() const {
  const uint64_t version = version_;
  Words words{};
  std::ranges::copy(words_, words.begin());
  if (version == 0 || version % 2 == 1 || version != version_) return std::nullopt;
  return std::bit_cast<Offer>(words);
}

Board& Board::Create() {
  void* zeros =
      mmap(nullptr, sizeof(Board), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
  testing::CheckCall(zeros == MAP_FAILED ? -1 : 0, "mapping the board");
  return *static_cast<Board*>(zeros);
}

Lease Board::NewLease() {
  const Lease lease = ++last_lease;
  record(lease).fate = Fate::kLive;
  return lease;
}

bool Board::MustOpen(const Offer& offer) {
  // Others may have taken a loan's tickets.
  return offer.loan == 0 && record(offer.allocation).fate == Fate::kLive &&
         seats[offer.seat].life == offer.life;
}

bool Board::MustBeStale(const Offer& offer) {
  return record(offer.allocation).fate == Fate::kEnded ||
         (offer.loan != 0 && record(offer.loan).fate == Fate::kEnded);
}

void Board::CheckUnclaimed(Lease lease, const char* verdict) {
  for (size_t seat = 0; seat < kSeats; ++seat) {
    // A dead worker's claims are cleared before its seat is alive again.
    if (!seats[seat].alive()) continue;
    for (const auto& claims : seats[seat].claims) {
      for (const Claim claim : claims) {
        if (claim.allocation != lease && claim.loan != lease) continue;
        Fail(std::string("false \"safe to free\": ") + verdict + " while worker " +
             std::to_string(seat) + " has a view of lease " + std::to_string(lease));
      }
    }
  }
}

void Board::Fail(const std::string& what) {
  std::fprintf(stderr, "chaos: PID %d: %s\n", getpid(), what.c_str());
  failed = true;
  _exit(1);
}

std::string Describe(const Offer& offer) {
  return (offer.loan != 0 ? "loan " + std::to_string(offer.loan) + " of " : "") + "lease " +
         std::to_string(offer.allocation) + " of worker " + std::to_string(offer.seat);
}

}  // namespace peermap::chaos
