// MPI's sends.
#ifndef PEERMAP_INTEGRATIONS_MPI_MESSAGES_SEND_H_
#define PEERMAP_INTEGRATIONS_MPI_MESSAGES_SEND_H_

#include "integrations/mpi/messages/message.h"
#include "integrations/mpi/requests/request.h"

namespace peermap::mpi {

enum class Mode { kStandard, kSynchronous, kReady, kBuffered };

int Send(const HostCall& call, Mode mode, const Message& message);

// Starts a standard send, as a part of another call. With `copy`, the buffer is free at once.
std::shared_ptr<Request> StartSend(const char* call, const Message& message, bool copy);
// Call this before the host is given a message that is truly empty.
void CountEmpty(const Communicator* communicator, int peer, int tag);

}  // namespace peermap::mpi

#endif  // PEERMAP_INTEGRATIONS_MPI_MESSAGES_SEND_H_
