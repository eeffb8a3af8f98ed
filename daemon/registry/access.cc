// Who may get in, and who may see.
#include <algorithm>

#include "daemon/registry/registry.h"

namespace peermap::internal {
namespace {

bool Lists(const Access& access, uint32_t uid, const std::vector<uint32_t>& groups) {
  return std::ranges::count(access.users, uid) != 0 ||
         std::ranges::find_first_of(access.groups, groups) != access.groups.end();
}

}  // namespace

bool Registry::IsAdmin(const Credentials& caller) const {
  return caller.is_daemon || Lists(admins_, caller.uid, caller.groups);
}

bool Registry::IsAdmin(const Client& client) const {
  return Lists(admins_, client.process->uid, client.groups);
}

bool Registry::Admits(uint32_t user, const Access& access, const Client& client) {
  return client.process->uid == user || Lists(access, client.process->uid, client.groups);
}

bool Registry::Sees(const Credentials& caller, const Entry& entry) const {
  const auto of_caller = [&](const auto& hold) {
    return clients_.at(hold.first).process->uid == caller.uid;
  };
  return IsAdmin(caller) || caller.uid == entry.owner->uid ||
         std::ranges::any_of(entry.holds, of_caller) ||
         std::ranges::any_of(AttachersOf(entry.object.id), of_caller);
}

bool Registry::Sees(const Client& client, const Edition& edition) const {
  return Admits(edition, client) || IsAdmin(client);
}

std::vector<ClientId> Registry::AwaitedBy(const Entry& entry) const {
  std::vector<ClientId> awaited;
  for (const ClientId id : absent_) {
    if (Admits(entry, clients_.at(id))) awaited.push_back(id);
  }
  return awaited;
}

}  // namespace peermap::internal
