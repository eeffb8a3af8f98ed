// When processes share a GPU, it switches contexts whenever another of them does work, which takes
// over 100 µs. The process that posts last does an operation's work. So one process waits briefly
// for the others to post, in order to be the last every time.
#ifndef PEERMAP_CLIENT_CHANNELS_POST_LAST_WAIT_H_
#define PEERMAP_CLIENT_CHANNELS_POST_LAST_WAIT_H_

#include <cstdint>

#include "common/os/deadline.h"

namespace peermap::internal {

// Its owner must lock it.
class PostLastWait {
 public:
  // In a graph, the outcome holds for every launch.
  static Deadline::Duration For(bool captured) {
    return std::chrono::microseconds(captured ? 10'000 : 200);
  }

  // False if it is not worth waiting this time. After several waits in vain, only a few are.
  bool Begin() {
    ++in_vain_;
    return in_vain_ <= kPatientWaits || in_vain_ % kWaitAgainEvery == 0;
  }

  // Spins, and returns whether `done` came true in time.
  template <typename Done>
  bool Await(Deadline::Duration time, Done done) {
    for (const Deadline until = Deadline::In(time); !done();) {
      if (until.passed()) return false;
    }
    in_vain_ = 0;
    return true;
  }

 private:
  static constexpr uint32_t kPatientWaits = 4;
  static constexpr uint32_t kWaitAgainEvery = 64;

  uint32_t in_vain_ = 0;
};

}  // namespace peermap::internal

#endif  // PEERMAP_CLIENT_CHANNELS_POST_LAST_WAIT_H_
