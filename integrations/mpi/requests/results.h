// The error codes of several requests.
#ifndef PEERMAP_INTEGRATIONS_MPI_REQUESTS_RESULTS_H_
#define PEERMAP_INTEGRATIONS_MPI_REQUESTS_RESULTS_H_

#include "integrations/mpi/base/host.h"

namespace peermap::mpi {

// The result of a call that completes several requests. MPI wants the statuses' error fields to be
// written only if some request has failed.
class Results {
 public:
  Results(int host_result, MPI_Status* statuses) : result_(host_result), statuses_(statuses) {}

  MPI_Status* StatusAt(int place) const {
    return statuses_ == MPI_STATUSES_IGNORE ? MPI_STATUS_IGNORE : &statuses_[place];
  }

  // The first `filled` statuses have been written.
  void Add(int place, int result, int filled) {
    if (result == MPI_SUCCESS && result_ == MPI_SUCCESS) return;
    if (statuses_ != MPI_STATUSES_IGNORE) {
      for (int i = 0; result_ == MPI_SUCCESS && i < filled; ++i)
        statuses_[i].MPI_ERROR = MPI_SUCCESS;
      statuses_[place].MPI_ERROR = result;
    }
    result_ = MPI_ERR_IN_STATUS;
  }

  int result() const { return result_; }

 private:
  int result_;
  MPI_Status* statuses_;
};

}  // namespace peermap::mpi

#endif  // PEERMAP_INTEGRATIONS_MPI_REQUESTS_RESULTS_H_
