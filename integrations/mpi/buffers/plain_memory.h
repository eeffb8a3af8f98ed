// Host memory that can be told by its address alone.
#ifndef PEERMAP_INTEGRATIONS_MPI_BUFFERS_PLAIN_MEMORY_H_
#define PEERMAP_INTEGRATIONS_MPI_BUFFERS_PLAIN_MEMORY_H_

#include <cstdint>

namespace peermap::mpi {

// Whether the address lies in the main heap or in the calling thread's stack, as most small buffers
// do. Asking the driver about a buffer takes a good part of a small message's time.
bool IsInHeapOrStack(uintptr_t address);

}  // namespace peermap::mpi

#endif  // PEERMAP_INTEGRATIONS_MPI_BUFFERS_PLAIN_MEMORY_H_
