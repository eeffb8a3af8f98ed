// The operator's calls to a daemon. Each throws a Failure.
#ifndef PEERMAP_CLI_DAEMON_CALLS_H_
#define PEERMAP_CLI_DAEMON_CALLS_H_

#include <chrono>
#include <cstdint>
#include <string>
#include <vector>

#include "cli/dump.h"

namespace peermap::cli {

struct DaemonInfo {
  std::string version;
  int32_t pid = 0;
};

// Asks from a worker, so that the caller keeps to one thread.
DaemonInfo FetchInfoApart(const std::string& socket, std::chrono::nanoseconds timeout);

// Starts gRPC's threads, after which the process must start no more workers.
Dump FetchDump(const std::string& socket, std::chrono::nanoseconds timeout,
               const DumpFilter& filter = {});

// Gives the processes that still hold the object, sorted by PID. Starts gRPC's threads too.
std::vector<Process> Revoke(const std::string& socket, std::chrono::nanoseconds timeout,
                            uint64_t id);

}  // namespace peermap::cli

#endif  // PEERMAP_CLI_DAEMON_CALLS_H_
