// Two workers join a group, and check a few collectives.
#ifndef PEERMAP_TESTS_CHAOS_COLLECTIVES_H_
#define PEERMAP_TESTS_CHAOS_COLLECTIVES_H_

#include <functional>

#include "tests/chaos/memory.h"
#include "tests/chaos/worker.h"

namespace peermap::chaos {

struct Meeting {
  const Worker& worker;
  int32_t rank;
  // The same at both workers.
  uint32_t seed;
  std::function<bool()> peer_lives;
  const Stamper& stamper;
  // Each has kWindowWords.
  uint32_t* exportable;
  uint32_t* pageable;
};

// The stamper's stream may have a loss to report afterwards.
void RunCollectives(const Meeting& meeting);

}  // namespace peermap::chaos

#endif  // PEERMAP_TESTS_CHAOS_COLLECTIVES_H_
