// What a run takes of the machine while its workers hold nothing.
#ifndef PEERMAP_TESTS_CHAOS_FOOTPRINT_H_
#define PEERMAP_TESTS_CHAOS_FOOTPRINT_H_

#include <sys/types.h>

#include <cstdint>
#include <span>
#include <string>
#include <vector>

#include "tests/chaos/board.h"
#include "tests/support/daemon.h"

namespace peermap::chaos {

struct Measure {
  std::string name;
  int64_t value;
  // How far it may grow. Anything that leaked with each kill or retire would grow much further.
  int64_t tolerance;
};

using Footprint = std::vector<Measure>;

// Of the daemon, its folder and its dump.
Footprint MeasureDaemon(const testing::Daemon& daemon);
// That, and the sums over the workers that are never killed, and the device's memory.
Footprint MeasureAll(const testing::Daemon& daemon, std::span<const pid_t> survivors,
                     const Board& board);

bool WithinTolerance(const Footprint& before, const Footprint& after);
// A line for each measure.
std::string Compare(const Footprint& before, const Footprint& after);

}  // namespace peermap::chaos

#endif  // PEERMAP_TESTS_CHAOS_FOOTPRINT_H_
