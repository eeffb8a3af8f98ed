// Reads and writes many small blocks of GPU memory with few calls of the driver.
#ifndef PEERMAP_INTEGRATIONS_MPI_BUFFERS_SMALL_BLOCKS_H_
#define PEERMAP_INTEGRATIONS_MPI_BUFFERS_SMALL_BLOCKS_H_

#include "integrations/mpi/buffers/block.h"

namespace peermap::mpi {

// Copies the blocks that lie close to others, each to its own address plus `shift` in host memory.
// It returns the rest.
Blocks DownloadNearbyBlocks(Device device, Blocks blocks, int64_t shift);
// If many blocks are small, copies them from their own addresses plus `shift`. It returns the rest.
// No block may cross the end of an allocation.
Blocks UploadSmallBlocks(Device device, Blocks blocks, int64_t shift);

}  // namespace peermap::mpi

#endif  // PEERMAP_INTEGRATIONS_MPI_BUFFERS_SMALL_BLOCKS_H_
