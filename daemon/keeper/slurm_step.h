// Slurm kills all of a step's processes when the step ends, and with them a daemon that one of its
// ranks has started. Such a daemon therefore moves into a step of its own, which lasts as long as
// the job. It does so only when it first has persistent memory, since each step costs Slurm a
// request.
#ifndef PEERMAP_DAEMON_KEEPER_SLURM_STEP_H_
#define PEERMAP_DAEMON_KEEPER_SLURM_STEP_H_

#include <functional>
#include <string>

#include "common/base/status.h"

namespace peermap::internal {

// Whether this process runs in a step of `srun`, and the socket is that job's.
bool EndsWithSlurmStep(const std::string& main_socket);

// Starts a step that runs a keeper, and then a daemon that takes over from this one. It returns
// once `keeper_listens` is true.
Status StartSlurmStep(const std::string& main_socket, const std::function<bool()>& keeper_listens);

}  // namespace peermap::internal

#endif  // PEERMAP_DAEMON_KEEPER_SLURM_STEP_H_
