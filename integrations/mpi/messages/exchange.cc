#include "integrations/mpi/messages/exchange.h"

#include "integrations/mpi/messages/receive.h"
#include "integrations/mpi/messages/send.h"
#include "integrations/mpi/requests/progress.h"
#include "integrations/mpi/streams/lane.h"

namespace peermap::mpi {

int Exchange(const HostCall& call, const Message& out, const Message& in, MPI_Status*& status) {
  Lane::RefuseUnqueued(in.comm);
  const Elements sent = out.elements();
  if (call.form() == Form::kBlocking && MayBlockInHost() && !sent.FindGpu() &&
      !in.elements().FindGpu()) {
    if (sent.has_no_bytes()) CountEmpty(Communicator::Of(out.comm).get(), out.peer, out.tag);
    return ReceiveInHost(call, in, status);
  }
  const bool replaces = out.buffer == in.buffer && out.type == in.type;
  const std::shared_ptr<Request> send = StartSend(call.name(), out, /*copy=*/replaces);
  std::shared_ptr<Request> receive;
  try {
    receive = StartReceive(call.name(), in);
  } catch (const std::exception&) {
    send->Free();
    throw;
  }
  return ConcludeAll(call, {in.comm}, {send, receive}, status);
}

}  // namespace peermap::mpi
