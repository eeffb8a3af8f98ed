// The arguments of a send or a receive.
#ifndef PEERMAP_INTEGRATIONS_MPI_MESSAGES_MESSAGE_H_
#define PEERMAP_INTEGRATIONS_MPI_MESSAGES_MESSAGE_H_

#include "integrations/mpi/buffers/elements.h"

namespace peermap::mpi {

struct Message {
  Elements elements() const { return Elements::Of(buffer, count, type); }

  const void* buffer;
  MPI_Count count;
  MPI_Datatype type;
  int peer;
  int tag;
  MPI_Comm comm;
};

}  // namespace peermap::mpi

#endif  // PEERMAP_INTEGRATIONS_MPI_MESSAGES_MESSAGE_H_
