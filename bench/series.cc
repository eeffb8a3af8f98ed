#include "bench/series.h"

#include <algorithm>
#include <utility>

namespace peermap::bench {

std::optional<double> Series::Median() const {
  if (samples_.empty()) return std::nullopt;
  std::vector<double> sorted = samples_;
  return cli::Median(sorted);
}

void Rounds::AddOnGpu(std::function<void()> step) {
  if (setup_.on_gpu()) Add(std::move(step));
}

void Rounds::Run(int rounds) {
  using std::chrono_literals::operator""ms;
  if (setup_.quick) {
    RunFor(1, 1, 0ms);
    return;
  }
  RunFor(1, rounds / 10, 300ms);
  for (Series& series : series_) series.samples_.clear();
  RunFor(5, rounds, 3000ms);
}

void Rounds::RunFor(int fewest, int most, std::chrono::milliseconds budget) {
  const auto deadline = std::chrono::steady_clock::now() + budget;
  for (int round = 0; round < std::max(fewest, most); ++round) {
    if (round >= fewest && std::chrono::steady_clock::now() > deadline) return;
    for (const auto& step : steps_) step();
    // With two steps, this makes each follow itself as often as the other.
    std::ranges::rotate(steps_, steps_.begin() + 1);
  }
}

}  // namespace peermap::bench
