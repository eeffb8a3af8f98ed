// What the benchmarks run on.
#ifndef PEERMAP_BENCH_MACHINE_H_
#define PEERMAP_BENCH_MACHINE_H_

#include <string>

#include "bench/report.h"
#include "peermap.hpp"

namespace peermap::bench {

// The value on the first line "key: value" of a file under /proc; empty if there is none.
std::string ReadField(const std::string& path, const std::string& key);

// Describes `wanted`, or the host and the reason if that is a GPU that cannot be had. The driver is
// initialised only in a worker.
Hardware FindHardware(Device wanted);

}  // namespace peermap::bench

#endif  // PEERMAP_BENCH_MACHINE_H_
