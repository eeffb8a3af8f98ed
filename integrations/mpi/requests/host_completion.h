// Waits and tests that the host can do for all of their requests.
#ifndef PEERMAP_INTEGRATIONS_MPI_REQUESTS_HOST_COMPLETION_H_
#define PEERMAP_INTEGRATIONS_MPI_REQUESTS_HOST_COMPLETION_H_

#include "integrations/mpi/requests/completion.h"

namespace peermap::mpi {

bool SuitsHost(const Completion& completion);

// Which statuses a call writes: one, that of each request, or those of the requests that it lists.
enum class Reports { kOne, kEach, kListed };

// Leaves the waiting to the host, and then does the layer's part in the requests that have ended.
int CompleteInHost(const Completion& completion, MPI_Status*& statuses, Reports reports,
                   const int* found = nullptr, const int* indices = nullptr);

}  // namespace peermap::mpi

#endif  // PEERMAP_INTEGRATIONS_MPI_REQUESTS_HOST_COMPLETION_H_
