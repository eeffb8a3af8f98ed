// Reads where a datatype's bytes lie from the way that it was built.
#ifndef PEERMAP_INTEGRATIONS_MPI_BUFFERS_FLATTEN_H_
#define PEERMAP_INTEGRATIONS_MPI_BUFFERS_FLATTEN_H_

#include "integrations/mpi/base/host.h"
#include "integrations/mpi/buffers/block.h"

namespace peermap::mpi {

bool IsPredefined(MPI_Datatype type);
// The blocks of one element, in the order in which MPI sends them.
Blocks Flatten(MPI_Datatype type);

}  // namespace peermap::mpi

#endif  // PEERMAP_INTEGRATIONS_MPI_BUFFERS_FLATTEN_H_
