#ifndef PEERMAP_DAEMON_KEEPER_SPAWN_H_
#define PEERMAP_DAEMON_KEEPER_SPAWN_H_

#include <sys/types.h>

#include <map>
#include <string>
#include <vector>

#include "common/base/status.h"

namespace peermap::internal {

// Starts a program in a session of its own, with no signal blocked and none of peermap's variables.
// `descriptors` maps each number in the child to a descriptor of this process.
Result<pid_t> Spawn(const std::string& program, std::vector<std::string> arguments,
                    const std::map<int, int>& descriptors);

}  // namespace peermap::internal

#endif  // PEERMAP_DAEMON_KEEPER_SPAWN_H_
