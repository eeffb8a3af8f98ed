// Counts what a warm call must not do. Each gives nothing where it cannot count.
#ifndef PEERMAP_BENCH_COUNTERS_H_
#define PEERMAP_BENCH_COUNTERS_H_

#include <functional>
#include <optional>

namespace peermap::bench {

// Those of the calling thread. Nothing under a sanitizer, which brings its own malloc.
std::optional<double> CountHeapAllocations(const std::function<void()>& work);

// Runs `prepare` and then `work` on a new thread, which stays asleep for the rest of the process.
// The system calls of `work` are counted instead of being made.
std::optional<double> CountSystemCalls(const std::function<void()>& prepare,
                                       const std::function<void()>& work);

}  // namespace peermap::bench

#endif  // PEERMAP_BENCH_COUNTERS_H_
