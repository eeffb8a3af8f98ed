// The objects of MPICH's stream extensions. A host that has GPU streams of its own keeps them.
#ifndef PEERMAP_INTEGRATIONS_MPI_STREAMS_STREAM_OBJECTS_H_
#define PEERMAP_INTEGRATIONS_MPI_STREAMS_STREAM_OBJECTS_H_

#include "integrations/mpi/base/host_call.h"
#include "integrations/mpi/include/peermap_mpi.h"

namespace peermap::mpi {

int SetHex(const HostCall& call, MPI_Info info, const char* key, const void* value, int size);
int CreateStream(const HostCall& call, MPI_Info info, MPIX_Stream* stream);
int FreeStream(const HostCall& call, MPIX_Stream* stream);
// The GPU advances the layer's streams by itself.
int ProgressStream(const HostCall& call, MPIX_Stream stream);
int CreateStreamComm(const HostCall& call, MPI_Comm comm, MPIX_Stream stream, MPI_Comm* made);
int GetStream(const HostCall& call, MPI_Comm comm, int index, MPIX_Stream* stream);

}  // namespace peermap::mpi

#endif  // PEERMAP_INTEGRATIONS_MPI_STREAMS_STREAM_OBJECTS_H_
