// A worker as an importer. It opens what is on offer, stale or not, and checks each view's contents
// when it opens it and again when it closes it.
#include <algorithm>
#include <array>
#include <chrono>
#include <memory>
#include <optional>
#include <span>
#include <thread>
#include <vector>

#include "tests/chaos/memory.h"
#include "tests/chaos/worker.h"

namespace peermap::chaos {
namespace {

using std::chrono_literals::operator""ms;

constexpr size_t kActionsPerStep = 12;
// It looks at so many seats. Tokens that are passed on travel further.
constexpr size_t kNeighbours = 4;

// The last check of a view that is closed after its stream.
struct LateCheck {
  Board& board;
  Offer offer;
  std::span<const uint32_t> copy;
  std::atomic<Claim>& claim;
};

class Holder {
 public:
  Holder(const Worker& worker, size_t holder, Dice dice)
      : worker_(worker), holder_(holder), dice_(dice) {}

  void Run() {
    while (worker_.working()) {
      for (size_t action = 0; action < kActionsPerStep; ++action) Act();
      ++worker_.seat.steps[holder_];
      dice_.SleepUpTo(16ms);
    }
    for (size_t place = 0; place < kViewsPerHolder; ++place) {
      if (views_[place]) Close(place);
    }
    stamper_.stream().Synchronize(kHang);
  }

 private:
  void Act() {
    const size_t place = dice_.Below(kViewsPerHolder);
    if (views_[place] && dice_.OneIn(64)) PassOn(place);
    if (views_[place]) Close(place);
    std::vector<size_t> places;
    const bool batch = dice_.OneIn(8);
    for (size_t other = 0; other < kViewsPerHolder; ++other) {
      if (other != place && (!batch || dice_.OneIn(2))) continue;
      if (views_[other]) Close(other);
      // A stream may not have come to the last view's check yet.
      if (claims_[other].load().allocation == 0) places.push_back(other);
    }
    if (!places.empty()) Open(places);
  }

  // Another worker's offer. Most of those that are past opening are left alone.
  std::optional<Offer> Pick() {
    for (int tries = 0; tries < 8; ++tries) {
      const Seat& seat = board_.seats[(worker_.index + 1 + dice_.Below(kNeighbours)) % kSeats];
      const size_t row = dice_.Below(8);
      const std::optional<Offer> offer = row == 0 ? seat.passed[dice_.Below(kHolders)].Read()
                                         : row == 1
                                             ? seat.lent[dice_.Below(kAllocations)].Read()
                                             : seat.exported[dice_.Below(kAllocations)].Read();
      if (!offer || (offer->seat == worker_.index && offer->life == worker_.life)) continue;
      const bool past = board_.MustBeStale(*offer) ||
                        board_.seats[offer->seat].life != offer->life ||
                        (offer->loan != 0 && board_.record(offer->loan).tickets <= 0);
      if (!past || dice_.OneIn(8)) return offer;
    }
    return std::nullopt;
  }

  void Open(std::span<const size_t> places) {
    std::vector<Offer> offers;
    std::vector<Token> tokens;
    for (size_t i = 0; i < places.size(); ++i) {
      if (const std::optional<Offer> offer = Pick()) {
        offers.push_back(*offer);
        tokens.push_back(offer->token);
      }
    }
    if (offers.empty()) return;
    const auto stale =
        std::ranges::find_if(offers, [&](const Offer& offer) { return board_.MustBeStale(offer); });
    const bool calm = board_.phase != Phase::kStorm;
    const peermap_timeout timeout = calm ? kPatient : Worker::ShortTimeout(dice_);
    const peermap_open_options options{.struct_size = sizeof options,
                                       .flags = dice_.OneIn(64) ? PEERMAP_READ_ONLY : 0};
    std::vector<peermap_view> views(tokens.size());
    const peermap_client client = worker_.client.get();
    const peermap_status status =
        tokens.size() == 1 ? peermap_open(client, tokens.data(), &options, timeout, views.data())
                           : peermap_open_batch(client, tokens.data(), tokens.size(), &options,
                                                timeout, views.data());
    if (status != PEERMAP_OK) return JudgeRefusal(status, offers, calm);
    if (stale != offers.end()) board_.Fail("a stale token opened: " + Describe(*stale));
    for (size_t i = 0; i < offers.size(); ++i) Keep(places[i], offers[i], views[i]);
    board_.counts.opens += offers.size();
    if (offers.size() > 1) ++board_.counts.batches;
  }

  void JudgeRefusal(peermap_status status, std::span<const Offer> offers, bool calm) {
    if (status == PEERMAP_STALE) {
      if (std::ranges::all_of(offers, [&](const Offer& one) { return board_.MustOpen(one); })) {
        worker_.Check(status, ("opening the live " + Describe(offers[0])).c_str());
      }
      ++board_.counts.stale;
      return;
    }
    if (calm) worker_.Check(status, "with no process dead or paused, an open");
    worker_.Finished(status, "an open");
    ++board_.counts.timeouts;
  }

  void Keep(size_t place, const Offer& offer, const peermap_view& view) {
    claims_[place] = Claim{offer.allocation, offer.loan};
    views_[place] = View(view);
    offers_[place] = offer;
    if (offer.loan != 0 && --board_.record(offer.loan).tickets < 0) {
      board_.Fail("more opens than tickets: " + Describe(offer));
    }
    CheckContents(place, "new");
  }

  void CheckContents(size_t place, const char* age) {
    const View& view = views_[place];
    const Offer& offer = offers_[place];
    if (view.size() == offer.words * sizeof(uint32_t) &&
        stamper_.Holds(view.data(), offer.words, offer.stamp)) {
      return;
    }
    board_.Fail(std::string("wrong bytes in the ") + age + " view of " + Describe(offer) +
                ", of memory kind " + std::to_string(view.kind()));
  }

  void PassOn(size_t place) {
    Offer offer = offers_[place];
    if (offer.loan != 0) ++board_.record(offer.loan).tickets;
    if (!worker_.Check(peermap_pass_on(&views_[place].get(), &offer.token), "passing on",
                       {PEERMAP_STALE, PEERMAP_EXHAUSTED})) {
      if (offer.loan != 0) --board_.record(offer.loan).tickets;
      return;
    }
    worker_.seat.passed[holder_].Write(offer);
    ++board_.counts.passes;
  }

  void Close(size_t place) {
    if (dice_.OneIn(32)) return CloseAfterStream(place);
    CheckContents(place, "old");
    claims_[place] = Claim{};
    views_[place].Close();
  }

  // The claim stands until the stream has read the memory, some time after the close.
  void CloseAfterStream(size_t place) {
    const Stream& stream = stamper_.stream();
    stream.Call([](void*) { std::this_thread::sleep_for(2ms); }, nullptr);
    const auto copy = stamper_.EnqueueRead(views_[place].data(), offers_[place].words);
    const auto run = [](void* argument) {
      const std::unique_ptr<LateCheck> check(static_cast<LateCheck*>(argument));
      if (!IsStamp(check->copy, check->offer.stamp)) {
        check->board.Fail("wrong bytes after the close of " + Describe(check->offer));
      }
      check->claim = Claim{};
    };
    stream.Call(run, new LateCheck{board_, offers_[place], copy, claims_[place]});
    views_[place].CloseAfter(stream);
    ++board_.counts.stream_closes;
  }

  const Worker& worker_;
  size_t holder_;
  Dice dice_;
  Board& board_ = worker_.board;
  Stamper stamper_;
  std::array<View, kViewsPerHolder> views_;
  std::array<Offer, kViewsPerHolder> offers_{};
  std::span<std::atomic<Claim>> claims_ = worker_.seat.claims[holder_];
};

}  // namespace

void RunHolder(const Worker& worker, size_t holder, Dice dice) {
  Holder(worker, holder, dice).Run();
}

}  // namespace peermap::chaos
