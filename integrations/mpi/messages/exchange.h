// The calls that both send and receive.
#ifndef PEERMAP_INTEGRATIONS_MPI_MESSAGES_EXCHANGE_H_
#define PEERMAP_INTEGRATIONS_MPI_MESSAGES_EXCHANGE_H_

#include "integrations/mpi/base/host_call.h"
#include "integrations/mpi/messages/message.h"

namespace peermap::mpi {

// The two messages may have the same buffer. Only a blocking call has a `status`.
int Exchange(const HostCall& call, const Message& out, const Message& in, MPI_Status*& status);

}  // namespace peermap::mpi

#endif  // PEERMAP_INTEGRATIONS_MPI_MESSAGES_EXCHANGE_H_
