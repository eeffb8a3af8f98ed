#include "daemon/registry/client_table.h"

#include <algorithm>

namespace peermap::internal {
namespace {

bool Lists(const Access& access, uint32_t uid, const std::vector<uint32_t>& groups) {
  return std::ranges::count(access.users, uid) != 0 ||
         std::ranges::find_first_of(access.groups, groups) != access.groups.end();
}

}  // namespace

bool ClientEntry::IsAdmitted(uint32_t user, const Access& access) const {
  return process->uid == user || Lists(access, process->uid, groups);
}

std::string Describe(const Process& process) {
  const std::string command = process.facts.Command(process.name);
  std::string where = process.facts.Whereabouts();
  if (!process.tenant.empty())
    where = Concat("tenant ", process.tenant, where.empty() ? "" : ", ", where);
  // The daemon cannot see into every PID namespace.
  std::string who = process.pid != 0 ? Concat("PID ", process.pid) : "a process";
  if (process.pid == 0 && process.own_pid != 0)
    who += Concat(" with its own PID ", process.own_pid);
  return Concat(who, command.empty() ? "" : " (" + command + ")", " of user ", process.uid,
                where.empty() ? "" : " [" + where + "]");
}

ClientEntry* ClientTable::Find(ClientId id) {
  const auto found = entries_.find(id);
  return found == entries_.end() ? nullptr : &found->second;
}

const ClientEntry* ClientTable::Find(ClientId id) const {
  const auto found = entries_.find(id);
  return found == entries_.end() ? nullptr : &found->second;
}

ClientEntry& ClientTable::Add(const ClientRecord& record) {
  ClientEntry& client = entries_[record.client];
  client.process = std::make_shared<Process>(
      Process{.client = record.client,
              .pid = record.credentials.pid,
              .uid = record.credentials.uid,
              .name = Printable(std::string_view(record.name).substr(0, kMaxNameBytes)),
              .tenant = tenant_,
              .own_pid = record.own_pid,
              .facts = record.facts});
  client.is_node_admin = record.credentials.is_node_admin;
  client.groups = record.credentials.groups;
  client.key = record.key;
  client.revoked.insert(record.revoked.begin(), record.revoked.end());
  client.charge = quotas_.Use(record.credentials.uid, Resource::kClients, 1);
  return client;
}

void ClientTable::Remove(ClientId id) {
  for (const ClientId watcher : at(id).watchers) Tell(watcher, Notice::Reason::kClientGone, id);
  entries_.erase(id);
  for (auto& [other_id, other] : entries_) other.watchers.erase(id);
}

ClientRecord ClientTable::RecordOf(ClientId id) const {
  const ClientEntry& client = at(id);
  const Process& process = *client.process;
  return {.client = id,
          .key = client.key,
          .credentials = {.uid = process.uid, .pid = process.pid, .groups = client.groups},
          .name = process.name,
          .own_pid = process.own_pid,
          .facts = process.facts,
          .revoked = {client.revoked.begin(), client.revoked.end()}};
}

bool ClientTable::IsAdmin(const Credentials& caller) const {
  return caller.is_node_admin || Lists(admins_, caller.uid, caller.groups);
}

bool ClientTable::IsAdmin(const ClientEntry& client) const {
  return client.is_node_admin || Lists(admins_, client.process->uid, client.groups);
}

void ClientTable::Expect(const ClientRecord& record) {
  ClientEntry& client = Add(record);
  client.connected = false;
  client.resuming = true;
  absent_.insert(record.client);
}

std::vector<ClientId> ClientTable::AbsentAmong(uint32_t user, const Access& access) const {
  std::vector<ClientId> admitted;
  for (const ClientId id : absent_) {
    if (at(id).IsAdmitted(user, access)) admitted.push_back(id);
  }
  return admitted;
}

void ClientTable::Watch(ClientId watcher, std::span<const uint64_t> clients) {
  for (const uint64_t id : clients.first(std::min(clients.size(), kMaxBatch))) {
    const auto watched = id <= kMaxClientId ? entries_.find(id) : entries_.end();
    if (watched == entries_.end()) {
      Tell(watcher, Notice::Reason::kClientGone, id);
    } else {
      watched->second.watchers.insert(watcher);
    }
  }
}

void ClientTable::Tell(ClientId client, Notice::Reason reason, ObjectId id) {
  const auto found = entries_.find(client);
  if (found != entries_.end() && found->second.connected) notices_[{client, reason}].push_back(id);
}

std::vector<Delivery> ClientTable::TakeNotices() {
  std::vector<Delivery> deliveries;
  for (const auto& [to, ids] : std::exchange(notices_, {})) {
    const auto client = entries_.find(to.first);
    for (std::span rest = ids; client != entries_.end() && !rest.empty();) {
      const auto some = rest.first(std::min(rest.size(), kMaxBatch));
      deliveries.push_back(
          {.to = to.first,
           .notice = {.reason = to.second, .ids = {some.begin(), some.end()}},
           .charge = quotas_.Use(client->second.process->uid, Resource::kNotices, some.size())});
      rest = rest.subspan(some.size());
    }
  }
  return deliveries;
}

}  // namespace peermap::internal
