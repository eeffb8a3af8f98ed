// MPI's receives and probes.
#ifndef PEERMAP_INTEGRATIONS_MPI_MESSAGES_RECEIVE_H_
#define PEERMAP_INTEGRATIONS_MPI_MESSAGES_RECEIVE_H_

#include "integrations/mpi/messages/message.h"
#include "integrations/mpi/requests/request.h"

namespace peermap::mpi {

// Makes a call that receives into host memory, and then fetches the message if it was an offer.
// `status` is the call's parameter.
int ReceiveInHost(const HostCall& call, const Message& message, MPI_Status*& status);

// Only a blocking call has a `status`.
int Receive(const HostCall& call, const Message& message, MPI_Status*& status);
// Starts a receive, as a part of another call.
std::shared_ptr<Request> StartReceive(const char* call, const Message& message);

// A probe that has no `flag` blocks, and one that has no `matched` leaves the message.
int Probe(int peer, int tag, MPI_Comm comm, int* flag, MPI_Message* matched, MPI_Status* status);
int ReceiveMatched(const HostCall& call, void* buffer, MPI_Count count, MPI_Datatype type,
                   MPI_Message* matched, MPI_Status* status);

}  // namespace peermap::mpi

#endif  // PEERMAP_INTEGRATIONS_MPI_MESSAGES_RECEIVE_H_
