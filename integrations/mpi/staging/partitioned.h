// Partitioned messages, which are staged a partition at a time.
#ifndef PEERMAP_INTEGRATIONS_MPI_STAGING_PARTITIONED_H_
#define PEERMAP_INTEGRATIONS_MPI_STAGING_PARTITIONED_H_

#include "integrations/mpi/staging/staged_call.h"

namespace peermap::mpi {

// `partition` is the first of them.
int InitPartitioned(const HostCall& call, MPI_Comm comm, const Operand& partition, int partitions,
                    Use use);
int MarkReady(const HostCall& call, MPI_Request handle, int first, int last);
int MarkReady(const HostCall& call, MPI_Request handle, const int* partitions, int count);
int TestArrived(const HostCall& call, MPI_Request handle, int partition, const int* arrived);

}  // namespace peermap::mpi

#endif  // PEERMAP_INTEGRATIONS_MPI_STAGING_PARTITIONED_H_
