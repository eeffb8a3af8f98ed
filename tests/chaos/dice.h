#ifndef PEERMAP_TESTS_CHAOS_DICE_H_
#define PEERMAP_TESTS_CHAOS_DICE_H_

#include <chrono>
#include <cstddef>
#include <cstdint>
#include <initializer_list>
#include <random>
#include <thread>

namespace peermap::chaos {

// One thread's random choices. The seed fixes them, but not how the threads interleave.
class Dice {
 public:
  Dice(std::initializer_list<uint32_t> seeds) {
    std::seed_seq sequence(seeds);
    engine_.seed(sequence);
  }

  size_t Below(size_t limit) { return engine_() % limit; }
  bool OneIn(size_t count) { return Below(count) == 0; }
  std::chrono::microseconds UpTo(std::chrono::microseconds limit) {
    return std::chrono::microseconds(Below(limit.count() + 1));
  }
  void SleepUpTo(std::chrono::microseconds limit) { std::this_thread::sleep_for(UpTo(limit)); }

 private:
  std::mt19937_64 engine_;
};

}  // namespace peermap::chaos

#endif  // PEERMAP_TESTS_CHAOS_DICE_H_
