// A communicator that has a GPU stream. Its messages go by the channels of a group of its own.
#ifndef PEERMAP_INTEGRATIONS_MPI_STREAMS_LANE_H_
#define PEERMAP_INTEGRATIONS_MPI_STREAMS_LANE_H_

#include <list>

#include "integrations/mpi/messages/message.h"
#include "integrations/mpi/node/communicator.h"
#include "integrations/mpi/streams/send_buffers.h"

namespace peermap::mpi {

// MPICH lets only one thread at a time use a stream.
class Lane {
 public:
  // Null if the communicator has no GPU stream.
  static std::shared_ptr<Lane> Of(MPI_Comm comm);
  // For a send or receive that is not enqueued, and so could never match one that is.
  static void RefuseUnqueued(MPI_Comm comm);
  // Keeps the lane of a freed communicator for as long as its buffered sends need it.
  static void Retire(std::shared_ptr<Lane> lane);
  static void ForgetRetired();

  // Every rank of the communicator calls it.
  Lane(const Communicator& communicator, const peermap_stream& stream);

  // With `waits`, the stream's later work waits for the transfer. Null for MPI_PROC_NULL.
  std::shared_ptr<peermap::Request> Post(const Message& message, bool sends, bool waits);
  // Many programs count on MPI to buffer a small send. Returns false if the send must be posted.
  bool TryToBuffer(const Message& message);
  // Fills the status before the stream's later work runs. The stream must be waiting for `receive`.
  void FillLater(std::shared_ptr<peermap::Request> receive, int source, MPI_Status* status);
  // Throws if an earlier receive has turned out to be truncated.
  void CheckEarlier();

  const Group& group() const { return group_; }
  const peermap_stream& stream() const { return stream_; }

 private:
  // Checks a message that has a peer.
  Block BlockOf(const Message& message, bool sends) const;

  const peermap_stream stream_;
  const Group group_;
  std::vector<Channel> channels_;
  SendBuffers buffers_;
  std::list<std::shared_ptr<peermap::Request>> receives_;
  // How many of them were under way when all were last looked at.
  size_t pending_ = 0;
  // Counts the statuses that have been filled.
  std::shared_ptr<Timeline> filled_;
  uint64_t fills_ = 0;
};

// `request` has ended, or is null.
void FillStatus(const peermap::Request* request, int source, MPI_Status& status);

}  // namespace peermap::mpi

#endif  // PEERMAP_INTEGRATIONS_MPI_STREAMS_LANE_H_
