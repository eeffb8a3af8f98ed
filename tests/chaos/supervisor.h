#ifndef PEERMAP_TESTS_CHAOS_SUPERVISOR_H_
#define PEERMAP_TESTS_CHAOS_SUPERVISOR_H_

#include <cstdint>

namespace peermap::chaos {

// The defaults take a few seconds.
struct Plan {
  uint32_t seed = 1;
  // The run goes on until it has reached all four counts.
  uint32_t opens = 10'000;
  uint32_t retires = 50;
  uint32_t kills = 20;
  uint32_t restarts = 4;
  // It fails if it has not reached them by then.
  uint32_t seconds = 200;
};

// Starts a daemon and the workers, does them harm, and prints the counts or the first fault.
// Returns whether there was none.
bool Supervise(const Plan& plan);

}  // namespace peermap::chaos

#endif  // PEERMAP_TESTS_CHAOS_SUPERVISOR_H_
