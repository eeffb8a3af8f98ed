// Reads many small blocks of GPU memory with few copies.
#ifndef PEERMAP_INTEGRATIONS_MPI_BUFFERS_CROWDS_H_
#define PEERMAP_INTEGRATIONS_MPI_BUFFERS_CROWDS_H_

#include "integrations/mpi/buffers/block.h"

namespace peermap::mpi {

// Copies the blocks that lie close to others, each to its own address plus `shift` in host memory.
// It returns the rest.
Blocks DownloadCrowds(Device device, Blocks blocks, int64_t shift);

}  // namespace peermap::mpi

#endif  // PEERMAP_INTEGRATIONS_MPI_BUFFERS_CROWDS_H_
