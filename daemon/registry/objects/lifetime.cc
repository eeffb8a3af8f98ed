// An object's lifetime, from its registration until no client can hold it.
#include <algorithm>

#include "daemon/registry/objects/object_table.h"

namespace peermap::internal {
namespace {

Status Refuse(const Object& object, std::string_view why) {
  return Fail(Code::kInvalidArgument, "cannot register object ", Hex(object.id, 16), ": ", why);
}

// A range with many parts counts as several objects.
size_t Weight(const Object& object) { return 1 + (object.parts.size() / 16); }

Change::Type EndingIn(State state) {
  if (state == State::kOrphaned) return Change::Type::kOrphaned;
  return state == State::kRevoked ? Change::Type::kRevoked : Change::Type::kWithdrawn;
}

Kind PartKind(const Object& whole) {
  return whole.kind == Kind::kRange ? Kind::kVmm : Kind::kPoolRoot;
}

}  // namespace

const ObjectEntry* ObjectTable::Find(ObjectId id) const {
  const auto found = entries_.find(id);
  return found == entries_.end() ? nullptr : &found->second;
}

bool ObjectTable::WantsDescriptor(ClientId giver, ObjectId id) const {
  const ObjectEntry* known = Find(id);
  return OwnerOf(id) == giver &&
         (known == nullptr ||
          (known->state == State::kLive && known->object.has_descriptor && !known->descriptor));
}

void ObjectTable::Stage(ClientId owner, ObjectId id, SharedDescriptor descriptor) {
  const auto known = entries_.find(id);
  (known != entries_.end() ? known->second.descriptor : clients_.at(owner).staged[id]) =
      std::move(descriptor);
}

Status ObjectTable::Register(ClientId owner, std::vector<Object> objects, bool withdrawn) {
  ClientEntry& client = clients_.at(owner);
  Status status = CheckBatch(owner, objects, withdrawn);
  client.unstaged = {};
  std::vector<ObjectId> ids;
  std::vector<Object> added;
  for (Object& object : objects) {
    ids.push_back(object.id);
    if (!status.ok()) continue;
    client.doubted_objects.erase(object.id);
    if (const auto known = entries_.find(object.id); known != entries_.end()) {
      known->second.object.access.Add(object.access);
    } else {
      added.push_back(std::move(object));
    }
  }
  for (Object& object : added) Add(client, std::move(object), withdrawn);
  for (const ObjectId id : ids) {
    client.staged.erase(id);
    if (!status.ok()) continue;
    if (withdrawn) {
      client.revoked.erase(id);
      End(id, State::kWithdrawn);
    }
    JudgePendingHolds(id, id);
  }
  return status;
}

Status ObjectTable::CheckBatch(ClientId owner, const std::vector<Object>& objects, bool withdrawn) {
  const ClientEntry& client = clients_.at(owner);
  if (objects.size() > kMaxBatch) {
    return Fail(Code::kExhausted, "a batch may have at most ", kMaxBatch, " objects");
  }
  if (withdrawn && !client.resuming) {
    return Fail(Code::kInvalidArgument, "only a resuming client registers what it has withdrawn");
  }
  Batch batch;
  size_t weight = 0;
  for (const Object& object : objects) {
    PEERMAP_TRY(CheckRegistration(owner, object, withdrawn, batch));
    batch.emplace(object.id, &object);
    if (!entries_.contains(object.id)) weight += Weight(object);
  }
  if (!client.resuming) PEERMAP_TRY(quotas_.Check(client.process->uid, Resource::kNotices, 1));
  return quotas_.Check(client.process->uid, Resource::kObjects, weight);
}

Status ObjectTable::CheckRegistration(ClientId owner, const Object& object, bool withdrawn,
                                      const Batch& earlier) const {
  const ClientEntry& client = clients_.at(owner);
  PEERMAP_TRY(CheckObject(object));
  if (OwnerOf(object.id) != owner) return Refuse(object, "its id does not start with your number");
  if (object.secret == Secret{}) return Refuse(object, "its secret must be 16 random bytes");
  if (earlier.contains(object.id)) return Refuse(object, "the batch has it twice");
  if (const auto found = entries_.find(object.id); found != entries_.end()) {
    const ObjectEntry& known = found->second;
    if (withdrawn) {
      if (known.object.secret != object.secret) return Refuse(object, "its id is taken");
    } else if (known.state != State::kLive && !client.resuming) {
      return Fail(Code::kStale, Describe(known.object), " has been withdrawn or revoked");
    } else {
      Object same = object;
      same.access = known.object.access;
      if (same != known.object) return Refuse(object, "its id is taken");
    }
    Access widened = known.object.access;
    widened.Add(object.access);
    return widened.Check();
  }
  if (withdrawn) return {};
  if (!client.resuming && client.revoked.contains(object.id)) {
    return Fail(Code::kStale, Describe(object), " has been revoked");
  }
  if (object.has_descriptor && !client.resuming && !client.staged.contains(object.id)) {
    PEERMAP_TRY(client.unstaged);
    return Fail(Code::kExhausted, "the daemon has no descriptor for ", Describe(object),
                ": none was put, or the daemon is out of file descriptors; raise its limit");
  }
  PEERMAP_TRY(CheckRendezvous(client, object, earlier));
  return CheckParts(object, earlier);
}

Status ObjectTable::CheckParts(const Object& object, const Batch& earlier) const {
  // A resuming client may not have heard yet that a part was revoked.
  const bool lenient = clients_.at(OwnerOf(object.id)).resuming;
  uint64_t end = object.base;
  for (const ObjectId id : object.parts) {
    const auto known = entries_.find(id);
    const bool usable = known != entries_.end() && (lenient || known->second.state == State::kLive);
    if (OwnerOf(id) != OwnerOf(object.id) || (!usable && !earlier.contains(id))) {
      return Fail(Code::kStale, "a part of ", Describe(object), " is not a live object of yours");
    }
    const Object& part = usable ? known->second.object : *earlier.at(id);
    if (part.kind != PartKind(object) || part.backend != object.backend ||
        part.device_uuid != object.device_uuid) {
      return Refuse(object, "a part is of the wrong kind, or on another device");
    }
    if (object.kind == Kind::kRange && part.base != end) {
      return Refuse(object, "its parts are not adjacent");
    }
    end += part.size;
  }
  if (object.kind == Kind::kRange && end != object.base + object.size) {
    return Refuse(object, "its parts do not add up to its size");
  }
  return {};
}

void ObjectTable::Add(ClientEntry& owner, Object object, bool withdrawn) {
  const ObjectId id = object.id;
  if (IsAllocation(object.kind) && !withdrawn) {
    const auto replaced = owner.allocations.find(AddressOf(object));
    if (replaced != owner.allocations.end()) End(replaced->second, State::kWithdrawn);
    owner.allocations.emplace(AddressOf(object), id);
  }
  // A part may have ended since the batch was checked, and the parts of a withdrawn object were
  // never checked.
  State fate = owner.revoked.contains(id) ? State::kRevoked : State::kLive;
  std::erase_if(object.parts, [&](ObjectId part_id) {
    const auto part = OwnerOf(part_id) == OwnerOf(id) ? entries_.find(part_id) : entries_.end();
    const bool linked = part != entries_.end() && part->second.object.kind == PartKind(object) &&
                        part->second.wholes.insert(id).second;
    if (fate == State::kLive) fate = linked ? part->second.state : State::kWithdrawn;
    return !linked;
  });
  ObjectEntry& entry = entries_[id];
  entry.owner = owner.process;
  entry.charge = quotas_.Use(owner.process->uid, Resource::kObjects, Weight(object));
  entry.object = std::move(object);
  if (withdrawn) {
    entry.state = State::kWithdrawn;
    entry.ended_at = now_;
    return;
  }
  if (const auto staged = owner.staged.extract(id); staged && entry.object.has_descriptor) {
    entry.descriptor = staged.mapped();
  }
  ++owner.exports;
  AddRendezvous(entry);
  if (!owner.resuming) Note(Change::Type::kExported, entry);
  if (fate != State::kLive) End(id, fate);
}

void ObjectTable::Withdraw(ClientId owner, std::span<const ObjectId> ids) {
  ClientEntry& client = clients_.at(owner);
  for (const ObjectId id : ids) {
    if (OwnerOf(id) != owner) continue;
    client.staged.erase(id);
    client.revoked.erase(id);
    if (entries_.contains(id)) {
      End(id, State::kWithdrawn);
    } else if (!client.resuming) {
      clients_.Tell(owner, Notice::Reason::kDrained, id);
    }
  }
}

void ObjectTable::End(ObjectId id, State state) {
  const auto found = entries_.find(id);
  if (found == entries_.end() || found->second.state != State::kLive) return;
  ObjectEntry& entry = found->second;
  // End the wholes while this object is still live, so that collecting the last whole does not
  // collect this object too.
  for (const ObjectId whole : std::vector(entry.wholes.begin(), entry.wholes.end())) {
    End(whole, state);
  }
  entry.state = state;
  entry.ended_at = now_;
  Note(EndingIn(state), entry);
  entry.descriptor = nullptr;
  ClientEntry& owner = clients_.at(OwnerOf(id));
  --owner.exports;
  RemoveRendezvous(entry);
  if (IsAllocation(entry.object.kind)) owner.allocations.erase(AddressOf(entry.object));
  if (state == State::kRevoked) {
    owner.revoked.insert(id);
    clients_.Tell(OwnerOf(id), Notice::Reason::kRevoked, id);
  }
  for (const auto& [holder, hold] : entry.holds) {
    if (hold.direct) TellEnd(holder, entry);
  }
  Collect(id);
  names_.OnObjectEnded(id);
}

void ObjectTable::TellEnd(ClientId holder, const ObjectEntry& entry) {
  Notice::Reason reason = Notice::Reason::kWithdrawn;
  if (entry.state == State::kOrphaned) reason = Notice::Reason::kOrphaned;
  if (entry.state == State::kRevoked) reason = Notice::Reason::kRevoked;
  clients_.Tell(holder, reason, entry.object.id);
}

void ObjectTable::Collect(ObjectId id) {
  const auto found = entries_.find(id);
  if (found == entries_.end()) return;
  const ObjectEntry& entry = found->second;
  if (entry.state == State::kLive || !entry.holds.empty() || !entry.wholes.empty()) return;
  if (names_.IsNamed(id)) return;
  if (const ClientEntry* owner = clients_.Find(OwnerOf(id)); owner != nullptr) {
    // A resuming owner may still register an object that this object is a part of.
    if (owner->resuming) return;
    if (!AwaitedBy(entry).empty()) {
      awaiting_absent_.insert(id);
      return;
    }
    clients_.Tell(OwnerOf(id), Notice::Reason::kDrained, id);
  }
  Note(Change::Type::kDrained, entry);
  const std::vector<ObjectId> parts = entry.object.parts;
  entries_.erase(found);
  awaiting_absent_.erase(id);
  for (const ObjectId part : parts) {
    entries_.at(part).wholes.erase(id);
    Collect(part);
  }
}

void ObjectTable::Note(Change::Type type, const ObjectEntry& entry, const ClientEntry* holder) {
  Change* change = changes_.Note(type, holder != nullptr ? holder->process : entry.owner);
  if (change == nullptr) return;
  change->object = entry.object.Outline();
  change->object.secret = {};
  if (holder != nullptr) {
    change->others = {entry.owner};
    return;
  }
  for (const auto& [id, hold] : entry.holds) change->others.push_back(clients_.at(id).process);
}

void ObjectTable::AddOrphan(const Object& object, uint32_t user,
                            const std::shared_ptr<const Process>& owner) {
  const auto [entry, added] = entries_.try_emplace(object.id);
  if (!added) return;
  entry->second = {
      .object = object,
      .state = State::kOrphaned,
      .ended_at = now_,
      .owner = owner && owner->client == OwnerOf(object.id)
                   ? owner
                   : std::make_shared<Process>(Process{
                         .client = OwnerOf(object.id), .uid = user, .tenant = clients_.tenant()})};
}

void ObjectTable::OnLeaving(ClientId id) {
  ClientEntry& client = clients_.at(id);
  while (!client.pending_holds.empty()) DropPendingHold(id, *client.pending_holds.begin());
  for (const auto& [held, entry] : std::exchange(client.held, {})) DropHold(*entry, id, true);
  for (const ObjectId object : OwnedBy(id)) End(object, State::kOrphaned);
}

void ObjectTable::OnLeft(ClientId id) {
  for (const ObjectId object : OwnedBy(id)) {
    const auto left = entries_.find(object);
    if (left == entries_.end()) continue;
    if (left->second.state == State::kWithdrawn) left->second.state = State::kOrphaned;
    Collect(object);
  }
  JudgePendingHolds(MakeObjectId(id, 0), MakeObjectId(id, ~uint64_t{0}));
}

}  // namespace peermap::internal
