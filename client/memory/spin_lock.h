#ifndef PEERMAP_CLIENT_MEMORY_SPIN_LOCK_H_
#define PEERMAP_CLIENT_MEMORY_SPIN_LOCK_H_

#include <atomic>
#include <chrono>
#include <thread>

namespace peermap::internal {

// For sections of a few dozen instructions on the warm paths, where a mutex's second atomic
// operation would be a fifth of the whole call.
class SpinLock {
 public:
  // NOLINTBEGIN(readability-identifier-naming): what std::scoped_lock calls
  void lock() {
    while (held_.exchange(true, std::memory_order_acquire)) [[unlikely]] {
      AwaitRelease();
    }
  }
  void unlock() { held_.store(false, std::memory_order_release); }
  // NOLINTEND(readability-identifier-naming)

 private:
  void AwaitRelease() const {
    constexpr int kSpins = 4000;
    for (int spins = 0; held_.load(std::memory_order_relaxed); ++spins) {
      // The holder has been preempted. Unlike a yield, this lets it run whatever its priority.
      if (spins > kSpins) std::this_thread::sleep_for(std::chrono::microseconds(1));
    }
  }

  std::atomic<bool> held_ = false;
};

}  // namespace peermap::internal

#endif  // PEERMAP_CLIENT_MEMORY_SPIN_LOCK_H_
