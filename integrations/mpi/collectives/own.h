// Runs a collective as one of peermap's own.
#ifndef PEERMAP_INTEGRATIONS_MPI_COLLECTIVES_OWN_H_
#define PEERMAP_INTEGRATIONS_MPI_COLLECTIVES_OWN_H_

#include "integrations/mpi/collectives/collective.h"
#include "integrations/mpi/node/team.h"

namespace peermap::mpi {

// What one rank does in a collective.
struct Part {
  int rank = 0;
  // Whether it uses its input and its output.
  bool reads = false;
  bool writes = false;
  // Whether its input lies in its output.
  bool in_place = false;
  // The input and the output.
  GpuBuffers buffers;
};

// Every rank of the team calls it, and gets the same answer. False means that nothing was done.
bool RunOwn(Team& team, const Collective& collective, const Part& part);

}  // namespace peermap::mpi

#endif  // PEERMAP_INTEGRATIONS_MPI_COLLECTIVES_OWN_H_
