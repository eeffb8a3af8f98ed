// Who may get in, and who may see.
#include <algorithm>

#include "daemon/registry/registry.h"

namespace peermap::internal {

bool Registry::IsAdmin(const Credentials& caller) const {
  return caller.uid == 0 || (admin_group_ && std::ranges::count(caller.groups, *admin_group_) != 0);
}

bool Registry::Admits(const Entry& entry, const Client& client) {
  const Access& access = entry.object.access;
  const uint32_t uid = client.process->uid;
  return uid == entry.owner->uid || std::ranges::count(access.users, uid) != 0 ||
         std::ranges::find_first_of(access.groups, client.groups) != access.groups.end();
}

bool Registry::Sees(const Credentials& caller, const Entry& entry) const {
  return IsAdmin(caller) || caller.uid == entry.owner->uid ||
         std::ranges::any_of(entry.holds, [&](const auto& hold) {
           return clients_.at(hold.first).process->uid == caller.uid;
         });
}

std::vector<ClientId> Registry::AwaitedBy(const Entry& entry) const {
  std::vector<ClientId> awaited;
  for (const ClientId id : absent_) {
    if (Admits(entry, clients_.at(id))) awaited.push_back(id);
  }
  return awaited;
}

}  // namespace peermap::internal
