// The entry of one build of the layer.
#include "integrations/mpi/base/process.h"
#include "integrations/mpi/calls/lifetime.h"
#include "integrations/mpi/calls/route.h"
#include "integrations/mpi/collectives/collective.h"
#include "integrations/mpi/messages/exchange.h"
#include "integrations/mpi/messages/receive.h"
#include "integrations/mpi/messages/send.h"
#include "integrations/mpi/requests/completion.h"
#include "integrations/mpi/staging/partitioned.h"
#include "integrations/mpi/streams/enqueue.h"
#include "integrations/mpi/streams/stream_objects.h"

namespace peermap::mpi {
namespace {

// The host's declaration gives the types of the wrapper's parameters.
template <typename Function>
void* Convert(Function wrapper) {
  return reinterpret_cast<void*>(wrapper);
}

}  // namespace

// NOLINTNEXTLINE(readability-function-size): its body is generated.
void PeermapMpiAttach(void* library, Route* routes) {
  SetHost(library);
#include "integrations/mpi/layer.inc"
}

}  // namespace peermap::mpi
