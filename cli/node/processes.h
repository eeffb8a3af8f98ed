// The processes that the caller's /proc shows.
#ifndef PEERMAP_CLI_NODE_PROCESSES_H_
#define PEERMAP_CLI_NODE_PROCESSES_H_

#include <cstdint>
#include <map>
#include <set>
#include <string>
#include <vector>

#include "cli/rpc/dump.h"

namespace peermap::cli {

// The daemons' numbers for that process. A client maps the file of its record, and no other process
// does, so the kernel vouches for these. Only root and the process's own user can read them.
std::set<uint32_t> ClientNumbersOf(int32_t pid);

// For each PID that a process has in its own namespace, the PIDs of such processes in the caller's.
std::multimap<int32_t, int32_t> PidsByOwnPid();

// Whether a PID from a GPU's driver is that process's PID here. Some drivers give the node's PIDs
// even inside a container, where the same number can be an unrelated process.
bool IsDriversPidLocal(int32_t pid);

// Describes any process. Its PID is 0 if there is no such process here.
Process LocalProcess(int32_t pid);

// The sockets in the usual places whose daemons have a keeper, and so persistent memory.
std::vector<std::string> SocketsWithKeepers();

}  // namespace peermap::cli

#endif  // PEERMAP_CLI_NODE_PROCESSES_H_
