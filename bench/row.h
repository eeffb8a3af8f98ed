// One line of results.
#ifndef PEERMAP_BENCH_ROW_H_
#define PEERMAP_BENCH_ROW_H_

#include <cstdint>
#include <optional>
#include <string>

namespace peermap::bench {

enum class Unit : uint8_t { kNanoseconds, kBytes, kCount };

struct Target {
  enum Kind : uint8_t { kNone, kTimesFloor, kAtMost, kUnder };
  Kind kind = kNone;
  double limit = 0;
};

constexpr Target TimesFloor(double limit) { return {Target::kTimesFloor, limit}; }
constexpr Target AtMost(double limit) { return {Target::kAtMost, limit}; }
constexpr Target Under(double limit) { return {Target::kUnder, limit}; }

struct Figures {
  // Nothing if it cannot be measured here.
  std::optional<double> measured;
  // What the bare driver takes, and so nothing on the host, unless the row's note names another.
  std::optional<double> floor;
  Target target;
  Unit unit = Unit::kNanoseconds;
};

struct Row {
  // At most 30 characters, for the table to fit a terminal.
  std::string work;
  Figures figures;
  std::string note;
};

}  // namespace peermap::bench

#endif  // PEERMAP_BENCH_ROW_H_
