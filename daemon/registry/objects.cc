// An object's life, from its registration until nobody holds it.
#include "daemon/registry/registry.h"

namespace peermap::internal {
namespace {

Status Refuse(const Object& object, std::string_view why) {
  return Fail(Code::kInvalidArgument, "cannot register object ", Hex(object.id, 16), ": ", why);
}

}  // namespace

void Registry::Stage(ClientId owner, ObjectId id, SharedDescriptor descriptor) {
  clients_.at(owner).staged[id] = std::move(descriptor);
}

Status Registry::Register(ClientId owner, std::vector<Object> objects) {
  Client& client = clients_.at(owner);
  Status status;
  if (objects.size() > kMaxBatch) {
    status = Fail(Code::kExhausted, "a batch may have at most ", kMaxBatch, " objects");
  }
  Batch batch;
  for (size_t i = 0; i < objects.size() && status.ok(); ++i) {
    status = CheckRegistration(owner, objects[i], batch);
    batch.emplace(objects[i].id, &objects[i]);
  }
  std::vector<ObjectId> ids;
  for (const Object& object : objects) ids.push_back(object.id);
  if (status.ok()) {
    std::erase_if(objects, [this](const Object& object) { return entries_.contains(object.id); });
    for (Object& object : objects) Add(client, std::move(object));
  }
  for (const ObjectId id : ids) client.staged.erase(id);
  return status;
}

Status Registry::CheckRegistration(ClientId owner, const Object& object,
                                   const Batch& earlier) const {
  PEERMAP_TRY(CheckObject(object));
  if (OwnerOf(object.id) != owner) return Refuse(object, "its id does not start with your number");
  if (object.secret == Secret{}) return Refuse(object, "its secret must be 16 random bytes");
  if (earlier.contains(object.id)) return Refuse(object, "the batch has it twice");
  if (const auto known = entries_.find(object.id); known != entries_.end()) {
    if (known->second.state != State::kLive) return Refuse(object, "it was withdrawn");
    return known->second.object == object ? Status() : Refuse(object, "its id is taken");
  }
  if (object.has_descriptor && !clients_.at(owner).staged.contains(object.id)) {
    return Fail(Code::kExhausted, "the daemon has no descriptor for ", Describe(object),
                ": none was put, or the daemon is out of file descriptors; raise its limit");
  }
  return CheckParts(object, earlier);
}

Status Registry::CheckParts(const Object& object, const Batch& earlier) const {
  uint64_t end = object.base;
  for (const ObjectId id : object.parts) {
    const auto known = entries_.find(id);
    const bool lives = known != entries_.end() && known->second.state == State::kLive;
    if (OwnerOf(id) != OwnerOf(object.id) || (!lives && !earlier.contains(id))) {
      return Fail(Code::kStale, "a part of ", Describe(object), " is not a live object of yours");
    }
    const Object& part = lives ? known->second.object : *earlier.at(id);
    if (part.kind != (object.kind == Kind::kRange ? Kind::kVmm : Kind::kPoolRoot) ||
        part.backend != object.backend || part.device_uuid != object.device_uuid) {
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

void Registry::Add(Client& owner, Object object) {
  const ObjectId id = object.id;
  for (const ObjectId part : object.parts) {
    // An earlier object of the batch may have replaced it, and so this one is stale from birth.
    const auto found = entries_.find(part);
    if (found == entries_.end() || found->second.state != State::kLive) return;
  }
  if (IsAllocation(object.kind)) {
    const auto replaced = owner.allocations.find(AddressOf(object));
    if (replaced != owner.allocations.end()) End(replaced->second, State::kWithdrawn);
    owner.allocations.emplace(AddressOf(object), id);
  }
  for (const ObjectId part : object.parts) entries_.at(part).wholes.insert(id);
  Entry& entry = entries_[id];
  entry.owner = owner.process;
  if (object.has_descriptor) entry.descriptor = std::move(owner.staged.at(id));
  entry.object = std::move(object);
  ++owner.exports;
}

void Registry::Withdraw(ClientId owner, std::span<const ObjectId> ids) {
  for (const ObjectId id : ids) {
    if (OwnerOf(id) != owner) continue;
    clients_.at(owner).staged.erase(id);
    if (entries_.contains(id)) {
      End(id, State::kWithdrawn);
    } else {
      Tell(owner, Notice::Reason::kDrained, id);
    }
  }
}

void Registry::End(ObjectId id, State state) {
  const auto found = entries_.find(id);
  if (found == entries_.end() || found->second.state != State::kLive) return;
  Entry& entry = found->second;
  for (const ObjectId whole : std::exchange(entry.wholes, {})) End(whole, state);
  for (const ObjectId part : entry.object.parts) entries_.at(part).wholes.erase(id);
  entry.state = state;
  entry.descriptor = nullptr;
  Client& owner = clients_.at(OwnerOf(id));
  --owner.exports;
  if (IsAllocation(entry.object.kind)) owner.allocations.erase(AddressOf(entry.object));
  const auto reason =
      state == State::kOrphaned ? Notice::Reason::kOwnerLost : Notice::Reason::kWithdrawn;
  for (const auto& [holder, hold] : entry.holds) {
    if (hold.direct) Tell(holder, reason, id);
  }
  Collect(id);
}

void Registry::Collect(ObjectId id) {
  const Entry& entry = entries_.at(id);
  if (entry.state == State::kLive || !entry.holds.empty()) return;
  if (entry.state == State::kWithdrawn) Tell(OwnerOf(id), Notice::Reason::kDrained, id);
  entries_.erase(id);
}

}  // namespace peermap::internal
