// What the benchmarks run on.
#ifndef PEERMAP_BENCH_MACHINE_H_
#define PEERMAP_BENCH_MACHINE_H_

#include <sys/types.h>

#include <optional>
#include <string>

#include "bench/report.h"
#include "peermap.hpp"

namespace peermap::bench {

// The value on the first line "key: value" of a file under /proc; empty if there is none.
std::string ReadField(const std::string& path, const std::string& key);

// 0 if it is in another PID namespace.
pid_t FindDaemon(const std::string& socket);
// These two give nothing for a process that cannot be seen. Bytes, by a key of its status.
std::optional<double> ReadMemory(pid_t process, const std::string& key);
// Nanoseconds, of all its threads.
std::optional<double> ReadCpuTime(pid_t process);

// Describes `wanted`, or the host and the reason if that is a GPU that cannot be had. The driver is
// initialised only in a worker.
Hardware FindHardware(Device wanted);

}  // namespace peermap::bench

#endif  // PEERMAP_BENCH_MACHINE_H_
