// A worker as an owner. It exports the first half of each allocation, lends the second again and
// again, and overwrites either as soon as peermap says that nobody uses it.
#include <array>
#include <atomic>
#include <chrono>
#include <optional>
#include <utility>
#include <vector>

#include "tests/chaos/memory.h"
#include "tests/chaos/worker.h"

namespace peermap::chaos {
namespace {

using std::chrono_literals::operator""ms;
using Clock = std::chrono::steady_clock;

constexpr size_t kHalf = kWindowWords / 2;
// In all workers' opens, so that the share of cold ones is the same on a slow machine.
constexpr size_t kLongestLife = 7000;

// No two leases of a run have a word in common until the stamps wrap, and none has the poison's.
uint32_t StampOf(Lease lease) { return (lease % (1U << 19) + 1) * kHalf; }
constexpr uint32_t kPoison = 0xdead0000;

struct Allocation {
  uint32_t* exported_half() const { return memory.window.get(); }
  uint32_t* lent_half() const { return exported_half() + kHalf; }

  Board* board = nullptr;
  Memory memory;
  Lease lease = 0;
  uint64_t ends_at = 0;
  bool offered = false;
  Loan loan;
  Lease loan_lease = 0;
  // Since when it has been waiting to be safe.
  std::optional<Clock::time_point> retiring;
  bool by_callback = false;
  std::atomic<bool> called_back = false;
};

class Owner {
 public:
  Owner(const Worker& worker, Dice dice) : worker_(worker), dice_(dice) {}

  void Run() {
    while (worker_.working()) {
      Step(dice_.Below(kAllocations));
      ++steps_;
      dice_.SleepUpTo(8ms);
    }
    for (Allocation& allocation : allocations_) {
      if (allocation.loan) {
        allocation.loan.Withdraw();
        worker_.Check(peermap_loan_wait(allocation.loan.get(), kPatient), "hang: a final loan");
        OnReturned(allocation);
      }
      if (allocation.lease != 0 && !allocation.retiring) BeginRetire(allocation);
      while (allocation.retiring) PollRetire(allocation, PEERMAP_MILLISECONDS(100));
      allocation.memory = {};
      ++steps_;
    }
  }

 private:
  void Step(size_t index) {
    Allocation& allocation = allocations_[index];
    if (allocation.retiring) return PollRetire(allocation, Worker::ShortTimeout(dice_) / 16);
    if (allocation.lease == 0) Begin(allocation);
    if (!allocation.offered || dice_.OneIn(4)) return Export(index);
    if (board_.counts.opens < allocation.ends_at) {
      return allocation.loan ? PollLoan(allocation) : Lend(index);
    }
    if (allocation.memory.outlives_free && dice_.OneIn(4)) return FreeUnretired(allocation);
    BeginRetire(allocation);
  }

  // Starts a new life, in the last one's memory if that was kept.
  void Begin(Allocation& allocation) {
    if (!allocation.memory.window) allocation.memory = allocator_.Allocate(dice_);
    allocation.board = &board_;
    allocation.lease = board_.NewLease();
    allocation.ends_at = board_.counts.opens + dice_.Below(kLongestLife);
    allocation.offered = false;
    stamper_.Write(allocation.exported_half(), kHalf, StampOf(allocation.lease));
  }

  Offer OfferOf(const Allocation& allocation, uint32_t stamp, size_t words) const {
    return {.allocation = allocation.lease,
            .seat = worker_.index,
            .life = worker_.life,
            .stamp = stamp,
            .words = static_cast<uint32_t>(words)};
  }

  // Offers a new range of the allocation, and in a batch of some of the others too.
  void Export(size_t first) {
    std::vector<std::pair<size_t, Offer>> offers;
    std::vector<Range> ranges;
    for (size_t index = 0; index < kAllocations; ++index) {
      const Allocation& allocation = allocations_[index];
      if (index != first && (allocation.lease == 0 || allocation.retiring || !dice_.OneIn(4))) {
        continue;
      }
      const size_t offset = dice_.Below(kHalf);
      const size_t words = 1 + dice_.Below(kHalf - offset);
      offers.emplace_back(index, OfferOf(allocation, StampOf(allocation.lease) + offset, words));
      ranges.push_back({allocation.exported_half() + offset, words * sizeof(uint32_t)});
    }
    std::vector<Token> tokens(ranges.size());
    const peermap_timeout timeout = Worker::ShortTimeout(dice_);
    const peermap_status status = ranges.size() == 1
                                      ? peermap_export(client_, ranges[0].data, ranges[0].size,
                                                       nullptr, timeout, tokens.data())
                                      : peermap_export_batch(client_, ranges.data(), ranges.size(),
                                                             nullptr, timeout, tokens.data());
    if (!worker_.Finished(status, "an export")) return;
    for (size_t i = 0; i < offers.size(); ++i) {
      auto& [index, offer] = offers[i];
      offer.token = tokens[i];
      worker_.seat.exported[index].Write(offer);
      allocations_[index].offered = true;
    }
  }

  void Lend(size_t index) {
    Allocation& allocation = allocations_[index];
    const Lease lease = board_.NewLease();
    Offer offer = OfferOf(allocation, StampOf(lease), kHalf);
    offer.loan = lease;
    stamper_.Write(allocation.lent_half(), kHalf, offer.stamp);
    const peermap_lend_options options{
        .struct_size = sizeof options,
        .opens = static_cast<uint32_t>(1 + dice_.Below(4)),
        .take_within = dice_.OneIn(2) ? Timeout(dice_.UpTo(20ms)).count() : 0};
    board_.record(lease).tickets = options.opens;
    peermap_loan loan{};
    const peermap_status status =
        peermap_lend(client_, allocation.lent_half(), kHalf * sizeof(uint32_t), &options,
                     Worker::ShortTimeout(dice_), &offer.token, &loan);
    if (!worker_.Finished(status, "a lend")) return;
    allocation.loan = Loan(loan, offer.token);
    allocation.loan_lease = lease;
    worker_.seat.lent[index].Write(offer);
  }

  void PollLoan(Allocation& allocation) {
    if (dice_.OneIn(4)) {
      allocation.loan.Withdraw();
      board_.record(allocation.loan_lease).fate = Fate::kEnded;
    }
    const peermap_timeout timeout = Worker::ShortTimeout(dice_) / 16;
    if (worker_.Check(peermap_loan_wait(allocation.loan.get(), timeout), "a loan's wait",
                      {PEERMAP_TIMEOUT})) {
      OnReturned(allocation);
    }
  }

  void OnReturned(Allocation& allocation) {
    board_.record(allocation.loan_lease).fate = Fate::kEnded;
    board_.CheckUnclaimed(allocation.loan_lease, "a loan was returned");
    stamper_.Write(allocation.lent_half(), kHalf, kPoison);
    allocation.loan.Close();
    ++board_.counts.loans;
  }

  void FreeUnretired(Allocation& allocation) {
    LeaseRecord& record = board_.record(std::exchange(allocation.lease, 0));
    record.fate = Fate::kEnding;
    const bool announced = allocation.memory.announces_free;
    allocation.memory = {};
    // Otherwise its tokens may work until the library notices.
    if (announced) record.fate = Fate::kEnded;
    allocation.loan = {};
    ++board_.counts.unretired_frees;
  }

  peermap_status Retire(const Allocation& allocation, peermap_timeout timeout) const {
    return peermap_retire(client_, allocation.exported_half(), kWindowWords * sizeof(uint32_t),
                          timeout);
  }

  void BeginRetire(Allocation& allocation) {
    LeaseRecord& record = board_.record(allocation.lease);
    record.fate = Fate::kEnding;
    allocation.retiring = Clock::now();
    allocation.by_callback = dice_.OneIn(3);
    if (allocation.by_callback) {
      const auto on_safe = [](void* argument) {
        Allocation& safe = *static_cast<Allocation*>(argument);
        safe.board->CheckUnclaimed(safe.lease, "a retire called back");
        safe.called_back = true;
      };
      worker_.Check(peermap_retire_async(client_, allocation.exported_half(),
                                         kWindowWords * sizeof(uint32_t), on_safe, &allocation),
                    "a retire with a callback");
    } else {
      PollRetire(allocation, Worker::ShortTimeout(dice_));
    }
    record.fate = Fate::kEnded;
  }

  void PollRetire(Allocation& allocation, peermap_timeout timeout) {
    const bool safe = allocation.by_callback
                          ? allocation.called_back.exchange(false)
                          : worker_.Finished(Retire(allocation, timeout), "a retire");
    if (safe) return OnSafe(allocation);
    if (allocation.by_callback) dice_.SleepUpTo(2ms);
    if (Clock::now() - *allocation.retiring > kHang) {
      worker_.Check(Retire(allocation, PEERMAP_SECONDS(1)), "hang: a retire");
      board_.Fail("hang: a retire was safe, but did not say so");
    }
  }

  void OnSafe(Allocation& allocation) {
    board_.CheckUnclaimed(allocation.lease, "a retire succeeded");
    stamper_.Write(allocation.exported_half(), kWindowWords, kPoison);
    allocation.loan = {};
    allocation.lease = 0;
    allocation.retiring.reset();
    if (!dice_.OneIn(4)) allocation.memory = {};
    if (allocation.offered) ++board_.counts.retires;
  }

  const Worker& worker_;
  Dice dice_;
  Board& board_ = worker_.board;
  peermap_client client_ = worker_.client.get();
  std::atomic<uint64_t>& steps_ = worker_.seat.steps[kHolders];
  Stamper stamper_;
  Allocator allocator_;
  std::array<Allocation, kAllocations> allocations_;
};

}  // namespace

void RunOwner(const Worker& worker, Dice dice) { Owner(worker, dice).Run(); }

}  // namespace peermap::chaos
