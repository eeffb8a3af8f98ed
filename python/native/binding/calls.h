// Calling the C library: its failures, its timeouts, and Ctrl-C.
#ifndef PEERMAP_PYTHON_NATIVE_BINDING_CALLS_H_
#define PEERMAP_PYTHON_NATIVE_BINDING_CALLS_H_

#include <algorithm>
#include <chrono>
#include <optional>
#include <stdexcept>
#include <string>

#include "peermap.h"
#include "python/native/binding/interpreter.h"

namespace peermap::python {

// Becomes a peermap.Error.
class Failure : public std::runtime_error {
 public:
  Failure(peermap_status code, const std::string& message) : runtime_error(message), code_(code) {}
  peermap_status code() const { return code_; }
  Failure While(const std::string& doing) const { return {code_, doing + ": " + what()}; }

 private:
  peermap_status code_;
};

inline Failure BadArgument(const std::string& message) {
  return {PEERMAP_INVALID_ARGUMENT, message};
}

// Throws a TypeError with the message "`wanted`, not <the type of `given`>".
[[noreturn]] void RefuseType(const std::string& wanted, nb::handle given);

inline void Check(peermap_status status) {
  if (status != PEERMAP_OK) throw Failure(status, peermap_last_error());
}

// Releases the GIL for a call that has no timeout but may still block, in a driver or on a
// callback.
template <typename Call>
peermap_status Unlocked(Call call) {
  const WithoutGil unlocked;
  return call();
}

// In seconds. An empty value means no limit.
using Seconds = std::optional<double>;

peermap_timeout ToNanoseconds(Seconds seconds);

// Converts a duration for a C option in which 0 means "never". Zero seconds become one nanosecond.
peermap_timeout ToTerm(Seconds seconds);

// One deadline for one or more calls. The calls wait in short slices, and Python's signal handlers
// run between the slices.
class InterruptibleDeadline {
 public:
  explicit InterruptibleDeadline(Seconds timeout);
  // For a caller that has asked for no timeout, and needs one only to notice a silent daemon. Each
  // call has all of it, and the time that a call overruns its slices in a busy driver is free.
  static InterruptibleDeadline ForEachCall(Seconds timeout);

  // `call` takes a timeout, and runs without the GIL.
  template <typename Call>
  peermap_status Try(Call call) const {
    for (std::chrono::nanoseconds spent{};;) {
      const Slice slice = NextSlice(spent);
      const peermap_status status = Unlocked([&] { return call(slice.length.count()); });
      if (status == PEERMAP_OK || !GoesOn(status, slice)) return status;
      spent += std::min<std::chrono::nanoseconds>(Clock::now() - slice.start, slice.length);
    }
  }

  template <typename Call>
  void Await(Call call) const {
    Check(Try(call));
  }

 private:
  using Clock = std::chrono::steady_clock;
  struct Slice {
    Clock::time_point start;
    std::chrono::nanoseconds length;
    bool last;
  };

  Slice NextSlice(std::chrono::nanoseconds spent) const;
  static bool GoesOn(peermap_status status, const Slice& slice);

  Clock::time_point deadline_;
  // If set, it takes the place of `deadline_`.
  std::optional<std::chrono::nanoseconds> for_each_call_;
};

void TranslateFailures();

}  // namespace peermap::python

#endif  // PEERMAP_PYTHON_NATIVE_BINDING_CALLS_H_
