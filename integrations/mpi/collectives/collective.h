// MPI's collectives.
#ifndef PEERMAP_INTEGRATIONS_MPI_COLLECTIVES_COLLECTIVE_H_
#define PEERMAP_INTEGRATIONS_MPI_COLLECTIVES_COLLECTIVE_H_

#include "integrations/mpi/staging/staged_call.h"

namespace peermap::mpi {

enum class Verb {
  kBroadcast,
  kGather,
  kScatter,
  kAllGather,
  kAllToAll,
  kNeighbours,
  kReduce,
  kAllReduce,
  kReduceScatter,
  kScan,
  kExclusiveScan,
};

// A broadcast has its one buffer as both operands.
struct Collective {
  int Run(const HostCall& call) const;

  Verb verb;
  Operand input;
  Operand output;
  MPI_Comm comm;
  int root = 0;
  MPI_Op op = MPI_OP_NULL;
};

}  // namespace peermap::mpi

#endif  // PEERMAP_INTEGRATIONS_MPI_COLLECTIVES_COLLECTIVE_H_
