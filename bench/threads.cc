// Warm opens from many threads at once.
#include <atomic>
#include <barrier>
#include <deque>
#include <thread>

#include "bench/owner.h"
#include "bench/series.h"
#include "bench/subjects.h"
#include "cli/text.h"

namespace peermap::bench {
namespace {

constexpr size_t kThreads = 8;

// Has a thread open and close each token for a while. Gives the time divided by all their calls.
double TimePerCall(const Setup& setup, const Client& client, const std::vector<Token>& tokens) {
  const std::chrono::milliseconds time(setup.quick ? 1 : 20);
  constexpr int kCallsPerLook = 200;
  Clock::time_point start;
  std::barrier ready(std::ssize(tokens), [&]() noexcept { start = Clock::now(); });
  std::atomic<uint64_t> calls = 0;
  std::vector<std::jthread> threads;
  threads.reserve(tokens.size());
  for (const Token& token : tokens) {
    threads.emplace_back([&, token] {
      UseDevice(setup);
      client.Open(token);
      ready.arrive_and_wait();
      uint64_t made = 0;
      for (; made == 0 || Clock::now() < start + time; made += kCallsPerLook) {
        for (int i = 0; i < kCallsPerLook; ++i) client.Open(token);
      }
      calls += made;
    });
  }
  threads.clear();
  return NanosecondsBetween(start, Clock::now()) / static_cast<double>(calls);
}

}  // namespace

std::vector<Row> MeasureThreads(const Setup& setup) {
  Owner owner(setup, kThreads);
  Rank rank(setup);
  std::vector<Token> tokens;
  for (const Offer& offer : owner.Export()) {
    tokens.push_back(offer.token);
    rank.client().Open(offer.token);
  }
  rank.ExpectImports(kThreads);

  Rounds rounds(setup);
  const auto add = [&](const std::vector<Token>& each) -> const Series& {
    Series& series = rounds.NewSeries();
    rounds.Add([&, each] { series.Add(TimePerCall(setup, rank.client(), each)); });
    return series;
  };
  const Series& alone = add({tokens[0]});
  const Series& apart = add(tokens);
  const Series& together = add(std::vector(kThreads, tokens[0]));
  rounds.Run(30);
  rank.ExpectImports(0);

  const bool enough = std::thread::hardware_concurrency() >= kThreads;
  return {{"8 threads, 8 allocations",
           {apart.Median(), alone.Median(), enough ? TimesFloor(1.0 / 6) : Target()},
           cli::Concat("the time divided by all threads' warm opens; the floor is one thread's",
                       enough ? "" : "; there are under 8 CPUs, so no target applies")},
          {"8 threads, 1 allocation",
           {together.Median(), alone.Median(), enough ? TimesFloor(2) : Target()}}};
}

}  // namespace peermap::bench
