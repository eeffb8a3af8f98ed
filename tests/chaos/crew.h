// The worker processes, as the supervisor sees them.
#ifndef PEERMAP_TESTS_CHAOS_CREW_H_
#define PEERMAP_TESTS_CHAOS_CREW_H_

#include <sys/types.h>

#include <array>
#include <chrono>
#include <cstddef>
#include <cstdint>
#include <optional>

#include "tests/chaos/board.h"

namespace peermap::chaos {

using Clock = std::chrono::steady_clock;

// Signals only children that it has not reaped. Failures throw.
class Crew {
 public:
  // The caller must have one thread, and must not have used peermap or a GPU.
  Crew(Board& board, uint32_t seed);
  Crew(const Crew&) = delete;
  Crew& operator=(const Crew&) = delete;
  ~Crew();

  pid_t pid(size_t index) const { return members_[index].pid; }
  // The steps of its slowest thread since it started, or since the last Recount.
  uint64_t Steps(size_t index) const;
  void Recount();
  // Whether each of its threads has moved lately. Killing a stuck worker would hide the hang.
  bool Lively(size_t index) const;

  // Each returns at once; false if the worker is already dying, or for Pause, paused.
  bool Kill(size_t index);
  bool Pause(size_t index, Clock::duration duration);
  // Whether none is dying or paused.
  bool Whole() const;

  // Replaces the killed, resumes the paused whose time is up, and looks for crashes and hangs.
  void Tend();
  // Waits for all to exit cleanly.
  void Dismiss();

 private:
  struct Thread {
    uint64_t steps = 0;
    uint64_t counted_from = 0;
    Clock::time_point moved;
  };
  struct Member {
    pid_t pid = 0;
    std::optional<Clock::time_point> paused_until;
    std::array<Thread, kHolders + 1> threads;
  };

  void Start(size_t index);
  // Whether it has ended. It must have done so with this status of waitpid's.
  bool Reap(size_t index, int expected);
  void WatchThreads(size_t index);

  Board& board_;
  uint32_t seed_;
  std::array<Member, kSeats> members_;
};

}  // namespace peermap::chaos

#endif  // PEERMAP_TESTS_CHAOS_CREW_H_
