// Opening many allocations at once, as a model's weights are.
#include "bench/owner.h"
#include "bench/series.h"
#include "bench/subjects.h"

namespace peermap::bench {

std::vector<Row> MeasureColdBatch(const Setup& setup) {
  constexpr size_t kAllocations = 256;
  Owner owner(setup, kAllocations);
  Rank rank(setup);
  const std::vector<Offer> offers = owner.Export();
  std::vector<Token> tokens;
  tokens.reserve(kAllocations);
  for (const Offer& offer : offers) tokens.push_back(offer.token);

  Rounds rounds(setup);
  Series& library = rounds.NewSeries();
  Series& driver = rounds.NewSeries();
  rounds.Add([&] {
    rank.Settle();
    std::vector<View> views;
    library.Add(Nanoseconds([&] { views = rank.client().OpenBatch(tokens); }));
    rank.ExpectImports(kAllocations);
  });
  rounds.AddOnGpu([&] {
    std::vector<BareMapping> mappings;
    mappings.reserve(kAllocations);
    rank.Settle();
    driver.Add(Nanoseconds([&] {
      for (const Offer& offer : offers) mappings.emplace_back(offer.handle);
    }));
  });
  rounds.Run(50);
  return {{"cold batch of 256 allocations", {library.Median(), driver.Median(), TimesFloor(1.25)}}};
}

}  // namespace peermap::bench
