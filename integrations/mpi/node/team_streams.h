// The streams on which teams run their collectives.
//
// Creating a stream can wait for all of the GPU's queued work. An enqueued receive may be waiting
// for a peer that is in the same collective. So from the first communicator with a stream on, teams
// take streams that were made beforehand.
#ifndef PEERMAP_INTEGRATIONS_MPI_NODE_TEAM_STREAMS_H_
#define PEERMAP_INTEGRATIONS_MPI_NODE_TEAM_STREAMS_H_

#include <map>
#include <memory>
#include <utility>
#include <vector>

#include "common/os/mutex.h"
#include "integrations/mpi/base/host.h"

namespace peermap::mpi {

// Thread-safe.
class TeamStreams {
 public:
  // Call it before anything is enqueued on the GPU. Later calls for that GPU do nothing.
  void MakeInAdvance(Device gpu);
  // Null if all that were made in advance are in use. Dropping the result gives the stream back.
  std::shared_ptr<const Stream> Take(Device gpu);

 private:
  using Streams = std::vector<std::shared_ptr<const Stream>>;

  internal::Mutex mutex_;
  std::map<std::pair<peermap_backend, int32_t>, Streams> made_ PEERMAP_GUARDED_BY(mutex_);
};

}  // namespace peermap::mpi

#endif  // PEERMAP_INTEGRATIONS_MPI_NODE_TEAM_STREAMS_H_
