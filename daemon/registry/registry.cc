#include "daemon/registry/registry.h"

#include <algorithm>
#include <unordered_set>

#include "common/base/version.h"

namespace peermap::internal {
namespace {

constexpr size_t kMostNames = 8;

Result<uint32_t> Negotiate(const Hello& hello) {
  const uint32_t version = std::min(hello.max_version, kMaxProtocolVersion);
  if (version >= std::max(hello.min_version, kMinProtocolVersion)) return version;
  return Fail(Code::kUnsupported, "the client speaks protocol versions ", hello.min_version, " to ",
              hello.max_version, ", and peermapd ", kVersion, " speaks ", kMinProtocolVersion,
              " to ", kMaxProtocolVersion, "; upgrade the older of the two");
}

}  // namespace

bool Registry::InUse(ClientId id) const {
  return clients_.contains(id) || !objects_.OwnedBy(id).empty() ||
         !MintedBy(id, names_.editions()).empty();
}

Result<uint32_t> Registry::Join(ClientId id, const Credentials& credentials, const Hello& hello,
                                const Secret& key) {
  PEERMAP_LET(const uint32_t version, Negotiate(hello));
  // A tenant that is full must not keep the node's admin from removing its names.
  if (!credentials.is_node_admin)
    PEERMAP_TRY(quotas_.Check(credentials.uid, Resource::kClients, 1));
  ClientEntry& client = clients_.Add({.client = id,
                                      .key = key,
                                      .credentials = credentials,
                                      .name = hello.name,
                                      .own_pid = hello.own_pid,
                                      .facts = hello.facts ? *hello.facts : Facts()});
  client.as_owner = {.client = id, .own_pid = hello.own_pid, .shm_id = hello.shm_id};
  NoteChange(Change::Type::kJoined, client);
  return version;
}

void Registry::NoteChange(Change::Type type, const ClientEntry& client) {
  // A tenant learns nothing about the node's admin.
  if (!client.is_node_admin) changes_.Note(type, client.process);
}

void Registry::SetFile(ClientId id, ClientFile which, SharedDescriptor file) {
  ClientEntry& client = clients_.at(id);
  client.files.at(static_cast<size_t>(which)) = std::move(file);
  if (which == ClientFile::kPage) client.as_owner.has_page = true;
}

void Registry::Disconnect(ClientId id) {
  ClientEntry& client = clients_.at(id);
  if (std::exchange(client.connected, false)) {
    NoteChange(Change::Type::kDisconnected, client);
  }
  client.staged.clear();
  names_.StageMetadata(id, {});
}

void Registry::Leave(ClientId id) {
  ClientEntry& client = clients_.at(id);
  client.connected = false;
  client.resuming = false;
  names_.DropAllStakes(id);
  objects_.OnLeaving(id);
  StopAwaiting(id);
  NoteChange(Change::Type::kLeft, client);
  clients_.Remove(id);
  names_.AdoptPiecesOf(id);
  names_.ReviewPublishedBy(id);
  objects_.OnLeft(id);
}

Result<uint32_t> Registry::Resume(const Credentials& credentials, const Hello& hello) {
  PEERMAP_LET(const uint32_t version, Negotiate(hello));
  ClientEntry* client = clients_.Find(hello.client);
  if (client == nullptr || client->key != hello.key || hello.key == Secret{}) {
    return Fail(Code::kStale, "the daemon has no record of this client, as when its folder has ",
                "been deleted; connect afresh");
  }
  // The client keeps the user that it joined as, because its objects and holds were granted to that
  // user.
  Process process = *client->process;
  process.pid = credentials.pid;
  process.own_pid = hello.own_pid;
  if (hello.facts) process.facts.Correct(*hello.facts);
  client->process = std::make_shared<Process>(std::move(process));
  client->as_owner.client = hello.client;
  client->as_owner.own_pid = hello.own_pid;
  client->as_owner.shm_id = hello.shm_id;
  client->connected = true;
  client->resuming = true;
  objects_.BeginResuming(hello.client);
  names_.BeginResuming(hello.client);
  return version;
}

void Registry::Resumed(ClientId id) {
  ClientEntry& client = clients_.at(id);
  if (!client.resuming) return;
  objects_.DropDoubted(id);
  names_.DropDoubted(id);
  client.resuming = false;
  NoteChange(Change::Type::kResumed, client);
  names_.ReviewPublishedBy(id);
  objects_.OnResumed(id);
  StopAwaiting(id);
  for (const ObjectId object : objects_.OwnedBy(id)) objects_.Collect(object);
}

void Registry::StopAwaiting(ClientId id) {
  if (!clients_.StopAwaiting(id)) return;
  names_.ReviewAll();
  objects_.CollectAwaiting();
}

void Registry::Stage(ClientId giver, ObjectId id, SharedDescriptor descriptor) {
  const bool wanted = objects_.WantsDescriptor(giver, id);
  const std::vector<EditionId> lacking = names_.LackingDescriptor(giver, id);
  if (!wanted && lacking.empty()) return;
  ClientEntry& client = clients_.at(giver);
  const uint32_t uid = client.process->uid;
  if (Status room = quotas_.Check(uid, Resource::kDescriptors, 1); !room.ok()) {
    client.unstaged = std::move(room);
    return;
  }
  const SharedDescriptor charged = quotas_.Charged(uid, std::move(descriptor));
  if (wanted) objects_.Stage(giver, id, charged);
  for (const EditionId edition : lacking) names_.Supply(edition, id, charged);
}

SharedDescriptor Registry::DescriptorOf(ClientId holder, ObjectId id) const {
  const SharedDescriptor attached = names_.DescriptorOf(holder, id);
  return attached ? attached : objects_.DescriptorOf(holder, id);
}

bool Registry::Sees(const Credentials& caller, const ObjectEntry& entry) const {
  const auto of_caller = [&](const auto& hold) {
    return clients_.at(hold.first).process->uid == caller.uid;
  };
  return clients_.IsAdmin(caller) || caller.uid == entry.owner->uid ||
         std::ranges::any_of(entry.holds, of_caller) ||
         std::ranges::any_of(names_.AttachersOf(entry.object.id), of_caller);
}

uint64_t Registry::SizeOf(ObjectId id) const {
  const ObjectEntry* entry = objects_.Find(id);
  return entry != nullptr ? entry->object.size : 0;
}

Result<std::vector<Process>> Registry::Revoke(const Credentials& caller, ObjectId id) {
  const auto found = objects_.all().find(id);
  if (found == objects_.all().end() || !Sees(caller, found->second)) {
    return Fail(Code::kStale, "there is no object ", Hex(id, 16), " that you can see");
  }
  const ObjectEntry& entry = found->second;
  if (!clients_.IsAdmin(caller) && caller.uid != entry.owner->uid) {
    return Fail(Code::kDenied, Describe(entry.object), " belongs to user ", entry.owner->uid,
                "; only that user and the socket's admins may revoke it");
  }
  std::map<ClientId, uint64_t> holding = names_.AttachersOf(id);
  for (const auto& [holder, hold] : entry.holds) holding.try_emplace(holder);
  std::vector<Process> holders;
  holders.reserve(holding.size());
  for (const auto& [holder, count] : holding) holders.push_back(*clients_.at(holder).process);
  // Remove the names first, so that the log gives the revocation as the cause. Ending the object
  // may destroy `entry`.
  names_.Revoke(id, caller);
  objects_.End(id, State::kRevoked);
  return holders;
}

size_t Registry::CountRevoked(ClientId owner) const {
  const ClientEntry* client = clients_.Find(owner);
  return client != nullptr ? client->revoked.size() : 0;
}

Holders Registry::Inquire(ClientId owner, std::span<const ObjectId> ids) const {
  std::set<ClientId> holding;
  std::set<ClientId> awaited;
  std::set<std::string> names;
  std::unordered_set<ObjectId> seen;
  const auto note = [&](const ObjectEntry& entry) {
    if (!seen.insert(entry.object.id).second) return false;
    for (const auto& [holder, hold] : entry.holds) holding.insert(holder);
    for (const auto& [attacher, count] : names_.AttachersOf(entry.object.id))
      holding.insert(attacher);
    for (const EditionId edition : names_.EditionsWith(entry.object.id)) {
      const Edition& naming = names_.editions().at(edition);
      if (naming.listed() && names.size() < kMostNames) names.insert(naming.name.text);
    }
    for (const ClientId absent : objects_.AwaitedBy(entry)) awaited.insert(absent);
    return true;
  };
  for (const ObjectId id : ids.first(std::min(ids.size(), kMaxBatch))) {
    const auto found = OwnerOf(id) == owner ? objects_.all().find(id) : objects_.all().end();
    if (found == objects_.all().end() || !note(found->second)) continue;
    for (const ObjectId whole : found->second.wholes) note(objects_.all().at(whole));
  }
  Holders holders{.names = {names.begin(), names.end()}};
  for (const ClientId id : holding) holders.holders.push_back(*clients_.at(id).process);
  for (const ClientId id : awaited) {
    if (!holding.contains(id)) holders.absent.push_back(*clients_.at(id).process);
  }
  return holders;
}

}  // namespace peermap::internal
