// MPI's calls on requests, of which the layer may have a part in some.
#ifndef PEERMAP_INTEGRATIONS_MPI_REQUESTS_COMPLETION_H_
#define PEERMAP_INTEGRATIONS_MPI_REQUESTS_COMPLETION_H_

#include "integrations/mpi/base/host_call.h"

namespace peermap::mpi {

// The three families of calls: MPI_Wait, MPI_Test and MPI_Request_get_status.
enum class Family { kWait, kTest, kLook };

// The requests of one call. `flag` may be null. The statuses are the parameter of `call`.
struct Completion {
  int One(int* flag, MPI_Status*& status) const;
  int All(int* flag, MPI_Status*& statuses) const;
  int Any(int* index, int* flag, MPI_Status*& status) const;
  int Some(int* found, int* indices, MPI_Status*& statuses) const;

  const HostCall& call;
  Family family;
  int count;
  const MPI_Request* handles;
};

int StartAll(const HostCall& call, int count, MPI_Request* handles);
int Cancel(const HostCall& call, const MPI_Request* handle);
int Free(const HostCall& call, MPI_Request* handle);

}  // namespace peermap::mpi

#endif  // PEERMAP_INTEGRATIONS_MPI_REQUESTS_COMPLETION_H_
