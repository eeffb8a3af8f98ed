// The harness's inside: what runs in a rank's process, and what it tells the test's.
#ifndef PEERMAP_TESTS_SUPPORT_RANK_PROCESS_H_
#define PEERMAP_TESTS_SUPPORT_RANK_PROCESS_H_

#include <cstdint>

#include "tests/support/link.h"
#include "tests/support/ranks.h"

namespace peermap::testing {

// Followed on the link by two texts: a file's name and a message.
struct RankMessage {
  enum class Kind : uint8_t {
    kFailure,
    kSkip,
    // Usually the echo of another rank's failure or skip.
    kPeerGone,
    // The body came to its end.
    kFinished,
    // These are about another rank, and are answered with its PID.
    kPid,
    kKill,
    kPause,
    kResume,
    kAwaitExit,
  };
  Kind kind = Kind::kFailure;
  // A line in the file, or the other rank.
  int number = 0;
};

// Its first byte on `supervisor` says that the rank has started, and tells the rank's PID.
[[noreturn]] void RankMain(const RankSpec& spec, Rank& rank, const Link& supervisor);

}  // namespace peermap::testing

#endif  // PEERMAP_TESTS_SUPPORT_RANK_PROCESS_H_
