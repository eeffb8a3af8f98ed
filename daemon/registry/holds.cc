// Who may take a hold, and what it gives.
#include <algorithm>

#include "daemon/registry/registry.h"

namespace peermap::internal {
namespace {

// Keeps a reply well within kMaxResponseBytes, however the ranges overlap.
constexpr size_t kMaxGrantedParts = 2 * kMaxParts;

}  // namespace

Result<Registry::Entry*> Registry::Admit(const Client& holder, const Key& key) {
  const auto found = entries_.find(key.id);
  // A wrong secret learns no more than an unknown id does.
  if (found == entries_.end() || found->second.object.secret != key.secret ||
      found->second.state != State::kLive) {
    return Fail(Code::kStale, "the token is stale: ",
                clients_.contains(OwnerOf(key.id)) ? "its owner has freed or replaced what it named"
                                                   : "its owner has exited",
                "; ask for a new one");
  }
  Entry& entry = found->second;
  if (entry.owner->uid != holder.process->uid) {
    return Fail(Code::kDenied, Describe(entry.object), " belongs to user ", entry.owner->uid,
                ", and you are user ", holder.process->uid, "; run as its owner's user");
  }
  return &entry;
}

Result<Acquired> Registry::Acquire(ClientId holder, std::span<const Key> keys) {
  if (keys.size() > kMaxBatch) {
    return Fail(Code::kExhausted, "a batch may have at most ", kMaxBatch, " keys");
  }
  Client& client = clients_.at(holder);
  Acquired acquired;
  std::vector<Entry*> admitted;
  size_t parts = 0;
  for (const Key& key : keys) {
    Result<Entry*> entry = Admit(client, key);
    if (entry.ok()) {
      admitted.push_back(*entry);
      parts += (*entry)->object.parts.size();
    } else {
      acquired.misses.push_back({.id = key.id, .refusal = entry.status()});
    }
  }
  if (parts > kMaxGrantedParts) {
    return Fail(Code::kExhausted, "a batch's ranges may have at most ", kMaxGrantedParts,
                " chunks between them; open fewer at once");
  }

  std::unordered_set<ObjectId> granted;
  std::unordered_set<ClientId> owners;
  const auto grant = [&](const Entry& entry) {
    if (!granted.insert(entry.object.id).second) return;
    acquired.objects.push_back(entry.object);
    acquired.objects.back().secret = {};
    const ClientId owner = OwnerOf(entry.object.id);
    if (owners.insert(owner).second) acquired.owners.push_back(clients_.at(owner).as_owner);
  };
  for (Entry* entry : admitted) {
    const bool first = client.held.emplace(entry->object.id, entry).second;
    entry->holds[holder].direct = true;
    for (const ObjectId id : entry->object.parts) {
      Entry& part = entries_.at(id);
      if (first) ++part.holds[holder].wholes;
      grant(part);
    }
    grant(*entry);
  }
  return acquired;
}

void Registry::Release(ClientId holder, std::span<const ObjectId> ids) {
  Client& client = clients_.at(holder);
  for (const ObjectId id : ids) {
    if (const auto held = client.held.extract(id)) DropHold(*held.mapped(), holder, true);
  }
}

void Registry::DropHold(Entry& entry, ClientId holder, bool direct) {
  Hold& hold = entry.holds.at(holder);
  if (direct) {
    hold.direct = false;
    for (const ObjectId part : entry.object.parts) DropHold(entries_.at(part), holder, false);
  } else {
    --hold.wholes;
  }
  if (hold.direct || hold.wholes > 0) return;
  entry.holds.erase(holder);
  Collect(entry.object.id);
}

SharedDescriptor Registry::DescriptorOf(ClientId holder, ObjectId id) const {
  const auto found = entries_.find(id);
  if (found == entries_.end() || !found->second.holds.contains(holder)) return nullptr;
  return found->second.descriptor;
}

SharedDescriptor Registry::PageOf(ClientId holder, ClientId owner) const {
  const auto& held = clients_.at(holder).held;
  const auto first = held.lower_bound(MakeObjectId(owner, 0));
  const auto found = clients_.find(owner);
  if (first == held.end() || OwnerOf(first->first) != owner || found == clients_.end()) {
    return nullptr;
  }
  return found->second.page;
}

}  // namespace peermap::internal
