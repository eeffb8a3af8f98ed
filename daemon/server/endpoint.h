#ifndef PEERMAP_DAEMON_SERVER_ENDPOINT_H_
#define PEERMAP_DAEMON_SERVER_ENDPOINT_H_

#include <functional>
#include <string>
#include <vector>

#include "daemon/reports/dump.h"

namespace peermap::internal {

// All that the callers on one socket can reach.
struct Endpoint {
  // What a caller reaches with this value of the metadata `peermap-tenant`; see peermap.proto.
  Result<std::vector<Sight>> Reach(const Credentials& caller, std::string_view wanted) const;

  Broker& broker;
  std::string tenant;
  std::string instance;
  // For the main socket, the tenants.
  std::vector<const Endpoint*> tenants;
  std::function<std::string()> metrics;
  // Called on the loop's thread when a connection's first frame asks for a takeover. It does not
  // return if the takeover succeeds.
  std::function<void(const Descriptor& socket, const Credentials& caller, const Frame& first)>
      hand_over;
  // Computes usage and metrics, which take too long for gRPC's threads.
  Worker reports{"peermapd-report"};
};

}  // namespace peermap::internal

#endif  // PEERMAP_DAEMON_SERVER_ENDPOINT_H_
