// Opening and closing a view of a cached mapping.
#include <array>
#include <atomic>

#include "bench/counters.h"
#include "bench/owner.h"
#include "bench/series.h"
#include "bench/subjects.h"

namespace peermap::bench {

std::vector<Row> MeasureWarmOpen(const Setup& setup) {
  constexpr int kCalls = 2000;
  Owner owner(setup, 1);
  Rank rank(setup);
  const Offer offer = owner.Export().front();
  const auto open_and_close = [&] { rank.client().Open(offer.token); };

  Rounds rounds(setup);
  Series& warm = rounds.NewSeries();
  Series& driver = rounds.NewSeries();
  Series& least = rounds.NewSeries();
  rounds.Add([&] {
    open_and_close();
    rank.ExpectImports(1);
    warm.Add(NanosecondsPerCall(kCalls, open_and_close));
    rank.ExpectImports(0);
    rank.Settle();
  });
  // Ranges of one allocation, so that each displaces the other as the last one found good.
  Series& changing = rounds.NewSeries();
  rounds.Add([&] {
    const Token first_byte = rank.client().Export(rank.client().Open(offer.token).data(), 1);
    const std::array tokens{offer.token, first_byte};
    size_t turn = 0;
    changing.Add(NanosecondsPerCall(kCalls, [&] { rank.client().Open(tokens[++turn % 2]); }));
    rank.ExpectImports(1);
    rank.Settle();
  });
  // The library has closed its mapping, or the driver would only count a reference.
  rounds.AddOnGpu([&] {
    const auto bare_open_and_close = [&] { const BareMapping mapping(offer.handle); };
    bare_open_and_close();
    driver.Add(NanosecondsPerCall(4, bare_open_and_close));
  });
  rounds.AddOnGpu([&] {
    const auto get_id = Driver().cuCtxGetId;
    std::atomic<bool> lock = false;
    unsigned long long id = 0;  // NOLINT(google-runtime-int): the driver's type
    least.Add(NanosecondsPerCall(kCalls, [&] {
      get_id(nullptr, &id);
      for (int call = 0; call < 2; ++call) {
        lock.exchange(true, std::memory_order_acquire);
        lock.store(false, std::memory_order_release);
      }
    }));
  });
  rounds.Run(300);

  const auto many_calls = [&] {
    for (int i = 0; i < kCalls; ++i) open_and_close();
  };
  const auto warm_up = [&] {
    UseDevice(setup);
    open_and_close();
  };
  warm_up();
  const uint64_t round_trips_before = rank.client().GetStats().round_trips;
  const std::optional<double> allocations = CountHeapAllocations(many_calls);
  const double round_trips = rank.client().GetStats().round_trips - round_trips_before;
  const auto none = [](std::optional<double> count) {
    return Figures{.measured = count, .target = AtMost(0), .unit = Unit::kCount};
  };
  return {{"warm open + close", {warm.Median(), driver.Median(), TimesFloor(0.001)}},
          {"  beside its unavoidable part",
           {warm.Median(), least.Median()},
           "the floor is the driver's cuCtxGetId, and one atomic operation for each of the two "
           "calls"},
          {"  of two tokens in turn", {changing.Median(), driver.Median()}},
          {"warm opens: system calls", none(CountSystemCalls(warm_up, many_calls))},
          {"warm opens: round trips", none(round_trips)},
          {"warm opens: heap allocations", none(allocations)}};
}

}  // namespace peermap::bench
