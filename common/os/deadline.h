#ifndef PEERMAP_COMMON_OS_DEADLINE_H_
#define PEERMAP_COMMON_OS_DEADLINE_H_

#include <algorithm>
#include <chrono>
#include <condition_variable>
#include <ctime>
#include <mutex>

#include "common/os/clock.h"

namespace peermap::internal {

class Deadline {
 public:
  using Clock = MonotonicClock;
  using Duration = std::chrono::nanoseconds;

  static Deadline Never() { return Deadline(Clock::time_point::max()); }
  static Deadline Passed() { return Deadline(Clock::time_point()); }
  // Never, for a negative duration or one that would overflow the clock.
  static Deadline In(Duration duration) {
    constexpr Duration kLongest = std::chrono::years(100);
    return duration.count() < 0 || duration > kLongest ? Never()
                                                       : Deadline(Clock::now() + duration);
  }

  bool never() const { return time_ == Clock::time_point::max(); }
  bool passed() const { return !never() && Clock::now() >= time_; }
  Duration remaining() const { return std::max(time_ - Clock::now(), Duration::zero()); }
  timespec remaining_timespec() const {
    const auto left = remaining().count();
    return {.tv_sec = left / 1'000'000'000, .tv_nsec = left % 1'000'000'000};
  }
  auto operator<=>(const Deadline&) const = default;

  // Whether `done` came true in time.
  template <typename Predicate>
  bool Await(std::condition_variable& changed, std::unique_lock<std::mutex>& lock,
             Predicate done) const {
    if (!never()) return changed.wait_until(lock, time_, done);
    changed.wait(lock, done);
    return true;
  }

 private:
  explicit Deadline(Clock::time_point time) : time_(time) {}

  Clock::time_point time_;
};

}  // namespace peermap::internal

#endif  // PEERMAP_COMMON_OS_DEADLINE_H_
