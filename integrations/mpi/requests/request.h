// The layer's part in a request. The program holds one of the host's own handles.
#ifndef PEERMAP_INTEGRATIONS_MPI_REQUESTS_REQUEST_H_
#define PEERMAP_INTEGRATIONS_MPI_REQUESTS_REQUEST_H_

#include <memory>
#include <vector>

#include "integrations/mpi/base/failure.h"
#include "integrations/mpi/base/host_call.h"
#include "integrations/mpi/node/communicator.h"

namespace peermap::mpi {

// By default it does what the host would do with the handle.
class Request : public std::enable_shared_from_this<Request> {
 public:
  // Null if the layer has no part in that request.
  static std::shared_ptr<Request> Of(MPI_Request handle);
  // Whether the host can complete every request that the program holds, if the layer is told
  // afterwards. And whether it need not even be told.
  static bool HostCanCompleteAll();
  static bool NoneAreTracked();

  // `call` names the request in errors.
  Request(const char* call, const Subject& subject, Form form);
  Request(const Request&) = delete;
  Request& operator=(const Request&) = delete;
  virtual ~Request() = default;

  bool active() const { return active_; }
  // Whether it has ended, so that Finish would not wait. The Lock must be held.
  virtual bool IsReady();

  // For a request that the host has completed in a call of the program's.
  void NoteCompleted(const MPI_Status& status, int result);

  // These return MPI's code, and have given any error to the program's handler.
  int Start();
  virtual int Cancel();
  // For an enqueued request: makes its stream wait for it, so that it is ready. False for any
  // other.
  virtual bool WaitInStream(MPI_Status* /*status*/) { return false; }
  // For a request that is ready. Report leaves it active.
  int Report(MPI_Status* status);
  int Finish(MPI_Status* status);
  int Wait(MPI_Status* status);
  // Ends a call that has made the request: waits for it, or gives the program its handle.
  int Conclude(const HostCall& call, MPI_Status* status);
  // Lets it end unobserved.
  int Free();

  MPI_Request handle = MPI_REQUEST_NULL;

 protected:
  virtual bool HostCanComplete() const { return !persistent_; }
  // Starts a persistent request.
  virtual void Begin();
  // Completes the host's request, and leaves its status in `status_`.
  virtual int Close();
  // Called once after each start, when the request is ready.
  virtual void Deliver() {}
  // Corrects the host's status, and throws if the request has failed.
  virtual void Amend(MPI_Status& /*status*/) {}

  // Null unless all ranks of the subject have the layer.
  const Communicator* communicator() const { return communicator_.get(); }
  bool persistent() const { return persistent_; }

  MPI_Status status_ = EmptyStatus();
  // What the host has returned for its request, once that has ended.
  std::optional<int> host_result_;

 private:
  class Orphan;

  // Has the calls that take `handle` find it.
  void Track();
  // Whether completing the host's request would free a handle that the program still holds.
  bool MustKeepHandle() const { return !persistent_ && tracked_ != MPI_REQUEST_NULL; }
  void Untrack();
  // Call this in a catch block.
  int Fail() const;

  const char* const call_;
  const Subject subject_;
  const std::shared_ptr<const Communicator> communicator_;
  const bool persistent_;
  bool active_;
  bool delivered_ = false;
  // The handle that the program holds, if any.
  MPI_Request tracked_ = MPI_REQUEST_NULL;
};

// A generalized request, which only EndOwnHandle completes.
MPI_Request StartOwnHandle();
int EndOwnHandle(MPI_Request& handle);

// Ends a call that has made these requests, whose last gives the status. The program gets a new
// handle for them all. Hosts give the same handle to all sends that end at once, so
// those need one too.
int ConcludeAll(const HostCall& call, const Subject& subject,
                std::vector<std::shared_ptr<Request>> parts, MPI_Status* status);

}  // namespace peermap::mpi

#endif  // PEERMAP_INTEGRATIONS_MPI_REQUESTS_REQUEST_H_
