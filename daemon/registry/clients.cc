// Clients' coming and going, and what they are told.
#include <algorithm>

#include "common/version.h"
#include "daemon/registry/registry.h"

namespace peermap::internal {

bool Registry::InUse(ClientId id) const {
  const auto first = entries_.lower_bound(MakeObjectId(id, 0));
  return clients_.contains(id) || (first != entries_.end() && OwnerOf(first->first) == id);
}

Result<uint32_t> Registry::Join(ClientId id, const Credentials& credentials, const Hello& hello) {
  const uint32_t version = std::min(hello.max_version, kMaxProtocolVersion);
  if (version < std::max(hello.min_version, kMinProtocolVersion)) {
    return Fail(Code::kUnsupported, "the client speaks protocol versions ", hello.min_version,
                " to ", hello.max_version, ", and peermapd ", kVersion, " speaks ",
                kMinProtocolVersion, " to ", kMaxProtocolVersion, "; upgrade the older of the two");
  }
  Client& client = clients_[id];
  client.process = std::make_shared<Process>(
      Process{.client = id,
              .pid = credentials.pid,
              .uid = credentials.uid,
              .name = Printable(std::string_view(hello.name).substr(0, kMaxNameBytes))});
  client.as_owner = {.client = id, .own_pid = hello.own_pid, .shm_id = hello.shm_id};
  return version;
}

void Registry::SetPage(ClientId id, SharedDescriptor page) {
  Client& client = clients_.at(id);
  client.page = std::move(page);
  client.as_owner.has_page = true;
}

void Registry::Disconnect(ClientId id) {
  Client& client = clients_.at(id);
  client.connected = false;
  client.staged.clear();
}

void Registry::Leave(ClientId id) {
  Client& client = clients_.at(id);
  client.connected = false;
  for (const auto& [held, entry] : std::exchange(client.held, {})) DropHold(*entry, id, true);

  std::vector<ObjectId> owned;
  for (auto next = entries_.lower_bound(MakeObjectId(id, 0));
       next != entries_.end() && OwnerOf(next->first) == id; ++next) {
    owned.push_back(next->first);
    if (next->second.state == State::kWithdrawn) next->second.state = State::kOrphaned;
  }
  for (const ObjectId object : owned) End(object, State::kOrphaned);
  clients_.erase(id);
}

void Registry::Tell(ClientId client, Notice::Reason reason, ObjectId id) {
  const auto found = clients_.find(client);
  if (found != clients_.end() && found->second.connected) notices_[{client, reason}].push_back(id);
}

std::vector<std::pair<ClientId, Notice>> Registry::TakeNotices() {
  std::vector<std::pair<ClientId, Notice>> notices;
  for (auto& [to, ids] : std::exchange(notices_, {})) {
    notices.emplace_back(to.first, Notice{.reason = to.second, .ids = std::move(ids)});
  }
  return notices;
}

}  // namespace peermap::internal
