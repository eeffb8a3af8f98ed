// The streaming gRPC calls. Each reactor deletes itself when its call is done.
#ifndef PEERMAP_DAEMON_SERVER_GRPC_STREAMS_H_
#define PEERMAP_DAEMON_SERVER_GRPC_STREAMS_H_

#include <grpcpp/support/server_callback.h>

#include "daemon/reports/dump.h"
#include "peermap/v1/peermap.pb.h"

namespace peermap::internal {

grpc::Status ToGrpc(const Status& status);

// The sights that a call has asked for. If they are a failure, the call ends with it.
using Reached = Result<std::vector<Sight>>;

grpc::ServerBidiReactor<v1::SessionRequest, v1::SessionResponse>* StartSession(
    const Reached& sights);
grpc::ServerWriteReactor<v1::DumpResponse>* StartDump(const Reached& sights,
                                                      const v1::DumpRequest& request);
// `charge` is the watch's share of a quota.
grpc::ServerWriteReactor<v1::WatchChangesResponse>* StartWatch(
    const Reached& sights, Result<Charge> charge, const v1::WatchChangesRequest& request);

// For the fields that all three kinds of request have.
template <typename Request>
Result<Filter> FilterOf(const Request& request, ObjectId id = 0, std::vector<Kind> kinds = {}) {
  constexpr int kMostClients = 1024;
  if (request.clients_size() > kMostClients) {
    return Fail(Code::kInvalidArgument, "a filter may have at most ", kMostClients, " clients");
  }
  return Filter::Parse(request.device(), request.pid(), id, std::move(kinds),
                       {request.clients().begin(), request.clients().end()});
}

}  // namespace peermap::internal

#endif  // PEERMAP_DAEMON_SERVER_GRPC_STREAMS_H_
