#include "daemon/server/endpoint.h"

namespace peermap::internal {

Result<std::vector<Sight>> Endpoint::Reach(const Credentials& caller,
                                           std::string_view wanted) const {
  std::vector<Sight> sights{{&broker, caller}};
  if (wanted.empty() || wanted == tenant) return sights;
  const bool all = wanted == "*";
  if (!tenant.empty() || !broker.IsAdmin(caller)) {
    if (all) return sights;
    return Fail(Code::kDenied, "only an admin of the daemon's main socket can reach other tenants");
  }
  Credentials admin = caller;
  admin.is_node_admin = true;
  std::string names;
  for (const Endpoint* other : tenants) {
    if (other->tenant == wanted) return std::vector<Sight>{{&other->broker, admin}};
    sights.push_back({&other->broker, admin});
    names += Concat(names.empty() ? "" : ", ", other->tenant);
  }
  if (all) return sights;
  return Fail(Code::kInvalidArgument, "there is no tenant \"",
              Printable(wanted.substr(0, kMaxNameBytes)), "\"; the daemon has ",
              names.empty() ? "none" : names);
}

}  // namespace peermap::internal
