// What the launcher's environment says of the calling process.
#ifndef PEERMAP_CLIENT_GROUPS_JOB_H_
#define PEERMAP_CLIENT_GROUPS_JOB_H_

#include <string>

#include "common/base/status.h"

namespace peermap::internal {

// An id that all of a job's processes on this node share, and that differs between jobs. Slurm's
// step counts only if its tasks are the ranks, since one task may run many jobs of its own.
std::string CurrentJob(bool uses_launchers_ranks);

struct Membership {
  int rank = 0;
  int size = 0;
};

// The rank and size among the job's processes on this node.
Result<Membership> CurrentMembership();

}  // namespace peermap::internal

#endif  // PEERMAP_CLIENT_GROUPS_JOB_H_
