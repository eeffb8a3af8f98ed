// A cell: a 64-bit word in shared host memory, which streams and hosts write and wait on.
#ifndef PEERMAP_CLIENT_BACKEND_CELL_H_
#define PEERMAP_CLIENT_BACKEND_CELL_H_

#include <atomic>
#include <cstdint>
#include <functional>

#include "common/os/deadline.h"

namespace peermap::internal {

using Cell = std::atomic<uint64_t>;

// Streams compare cyclically, so values stay below this one, which releases every wait.
inline constexpr uint64_t kCellLimit = uint64_t{1} << 62;

// A host thread sets it before it sleeps on one of the cells that it belongs to. Their writers can
// then leave out the wake, which is a system call.
using SleepFlag = std::atomic<uint8_t>;

// Wakes the host threads that wait on the cell.
void WakeCell(const Cell& cell);
inline void StoreCell(Cell& cell, uint64_t value) {
  cell = value;
  WakeCell(cell);
}

// Never lowers it, and wakes nobody.
inline void RaiseCell(Cell& cell, uint64_t value) {
  for (uint64_t seen = cell; seen < value && !cell.compare_exchange_weak(seen, value);) {
  }
}

// Waits until the cell has at least that value. False if the deadline passes first.
bool AwaitCell(const Cell& cell, uint64_t value, Deadline deadline, SleepFlag* sleep = nullptr);
// The same for a condition on several cells.
bool Poll(const std::function<bool()>& done, Deadline deadline);

}  // namespace peermap::internal

#endif  // PEERMAP_CLIENT_BACKEND_CELL_H_
