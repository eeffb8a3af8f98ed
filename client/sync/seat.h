// A process's entry in the shared memory of a timeline or channel.
//
// After each wait, a stream also waits for its process's gate to be open. Before anyone releases a
// wait whose condition was not met, it marks the failure and closes every gate. Each process
// reopens its own gate only after it has spoilt (marked as failed) the operations queued behind
// that wait. So a failure is never reported as success, however many processes it passes through.
#ifndef PEERMAP_CLIENT_SYNC_SEAT_H_
#define PEERMAP_CLIENT_SYNC_SEAT_H_

#include <atomic>
#include <cstdint>
#include <span>

#include "client/backend/cell.h"
#include "common/protocol/page.h"

namespace peermap::internal {

// A dead process's closed gate keeps it from starting more work on its peers' memory. Work that is
// already running gets this long to finish.
inline constexpr auto kDyingTime = std::chrono::milliseconds(100);

struct Seat {
  static constexpr uint64_t kOpen = kCellLimit;

  bool Dead() const { return (pulse & Page::kDead) != 0; }

  std::atomic<uint32_t> pulse;
  // 0 while it is free. The rest is up to the timeline or channel.
  std::atomic<uint32_t> state;
  // Each closing stores a different value, so that an opener's compare-and-swap cannot undo a
  // closing that it has not seen.
  Cell gate;
};

inline void CloseGates(std::span<Seat> seats) {
  for (Seat& seat : seats) {
    uint64_t seen = seat.gate;
    // Bounded, since a peer could keep changing it.
    for (int tries = 0; seat.state != 0 && tries < 1000; ++tries) {
      if (seat.gate.compare_exchange_strong(seen, seen >= Seat::kOpen ? 0 : seen + 1)) break;
    }
  }
}

}  // namespace peermap::internal

#endif  // PEERMAP_CLIENT_SYNC_SEAT_H_
