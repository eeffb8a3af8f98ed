// The _enqueue calls of MPICH's stream extensions.
#ifndef PEERMAP_INTEGRATIONS_MPI_STREAMS_ENQUEUE_H_
#define PEERMAP_INTEGRATIONS_MPI_STREAMS_ENQUEUE_H_

#include "integrations/mpi/base/host_call.h"
#include "integrations/mpi/collectives/collective.h"
#include "integrations/mpi/messages/message.h"

namespace peermap::mpi {

// Only a blocking receive has a `status`.
int EnqueueMessage(const HostCall& call, const Message& message, bool sends, MPI_Status* status);
int EnqueueWaits(const HostCall& call, int count, MPI_Request* handles, MPI_Status* statuses);
int EnqueueAllReduce(const HostCall& call, const Collective& collective);
// Frees any communicator, and reports an enqueued message that nothing else has reported.
int FreeCommunicator(const HostCall& call, const MPI_Comm* comm);

}  // namespace peermap::mpi

#endif  // PEERMAP_INTEGRATIONS_MPI_STREAMS_ENQUEUE_H_
