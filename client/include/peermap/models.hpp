// The options of loading, sleeping and waking. A part of peermap.hpp.
#ifndef PEERMAP_MODELS_HPP_
#define PEERMAP_MODELS_HPP_

#include <functional>
#include <string>

#include "names.hpp"

namespace peermap {

// It gets the bytes copied and their total, returns whether to go on, and must not throw.
using OnProgress = std::function<bool(uint64_t done, uint64_t total)>;

struct LoadOptions {
  std::string name{};
  Device device = kDefaultDevice;
  // Zero means no limit.
  Timeout time_to_live{};
  Access access{};
  OnProgress on_progress{};
  // There is no limit by default, because another loader may take long and its death ends the wait.
  Timeout timeout = kForever;
};

struct MoveOptions {
  OnProgress on_progress{};
  Timeout timeout = kDefaultTimeout;
};

namespace detail {

inline peermap_progress_report Plain(const OnProgress& on_progress) {
  const auto call = [](uint64_t done, uint64_t total, void* argument) {
    const OnProgress& report = *static_cast<const OnProgress*>(argument);
    return !report || report(done, total) ? 0 : 1;
  };
  return {call, const_cast<OnProgress*>(&on_progress)};
}

}  // namespace detail
}  // namespace peermap

#endif  // PEERMAP_MODELS_HPP_
