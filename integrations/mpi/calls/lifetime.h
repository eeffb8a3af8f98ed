// What the layer does in MPI_Init and MPI_Finalize.
#ifndef PEERMAP_INTEGRATIONS_MPI_CALLS_LIFETIME_H_
#define PEERMAP_INTEGRATIONS_MPI_CALLS_LIFETIME_H_

#include "integrations/mpi/base/host_call.h"

namespace peermap::mpi {

int Initialize(const HostCall& call);

}  // namespace peermap::mpi

#endif  // PEERMAP_INTEGRATIONS_MPI_CALLS_LIFETIME_H_
