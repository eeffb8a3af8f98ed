#include "client/backend/cell.h"

#include <algorithm>
#include <thread>

#include "common/os/futex.h"
#include "common/os/spinner.h"

namespace peermap::internal {
namespace {

// A peer on another CPU answers a small message within this time, and a yield would add to that.
constexpr Deadline::Duration kBusyTime = std::chrono::microseconds(3);
constexpr int kPollsPerLookAtClock = 16;
constexpr Deadline::Duration kSpin = std::chrono::microseconds(50);
// A GPU's write wakes no thread, so sleeps start short and grow slowly. A wait overshoots by at
// most a sixteenth.
constexpr Deadline::Duration kFirstSleep = std::chrono::microseconds(20);
constexpr Deadline::Duration kLongestSleep = std::chrono::milliseconds(1);
// Each staged transfer on the host has a thread that waits on a cell, and hundreds of them would
// fill the CPUs with their polls. Their writers wake them, so a crowd looks less often.
constexpr int kCrowd = 32;
constexpr Deadline::Duration kSleepPerSleeper = std::chrono::microseconds(250);

std::atomic<int> sleepers = 0;

const std::atomic<uint32_t>& LowHalf(const Cell& cell) {
  return reinterpret_cast<const std::atomic<uint32_t>&>(cell);
}

template <typename Done, typename Sleep>
bool AwaitWith(const Done& done, Deadline deadline, const Sleep& sleep_until) {
  if (done()) return true;
  if (deadline.passed()) return done();
  for (const Deadline busy = Deadline::In(kBusyTime); !busy.passed();) {
    for (int polls = 0; polls < kPollsPerLookAtClock; ++polls) {
      __builtin_ia32_pause();
      if (done()) return true;
    }
  }
  if (Spinner::Shared().Spin(std::min(deadline, Deadline::In(kSpin)), done)) return true;
  for (Deadline::Duration sleep = kFirstSleep; !done();
       sleep = std::min(sleep + (sleep / 16), kLongestSleep)) {
    if (deadline.passed()) return done();
    sleep_until(std::min(deadline, Deadline::In(sleep)));
  }
  return true;
}

}  // namespace

void WakeCell(const Cell& cell) { WakeAll(LowHalf(cell)); }

bool AwaitCell(const Cell& cell, uint64_t value, Deadline deadline, SleepFlag* sleep) {
  return AwaitWith([&] { return cell >= value; }, deadline,
                   [&](Deadline until) {
                     if (sleep != nullptr) *sleep = 1;
                     const uint64_t seen = cell;
                     if (seen >= value) return;
                     if (const int beyond = ++sleepers - kCrowd; beyond > 0) {
                       until = std::clamp(Deadline::In(beyond * kSleepPerSleeper), until, deadline);
                     }
                     AwaitChange(LowHalf(cell), seen, until);
                     --sleepers;
                   });
}

bool Poll(const std::function<bool()>& done, Deadline deadline) {
  return AwaitWith(done, deadline,
                   [](Deadline until) { std::this_thread::sleep_for(until.remaining()); });
}

}  // namespace peermap::internal
