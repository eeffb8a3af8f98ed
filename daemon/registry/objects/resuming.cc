// After a restart or a lost connection, clients declare again what they own and hold.
#include "daemon/registry/objects/object_table.h"

namespace peermap::internal {

void ObjectTable::BeginResuming(ClientId id) {
  ClientEntry& client = clients_.at(id);
  client.staged.clear();
  for (const auto& [held, entry] : client.held) client.doubted_holds.insert(held);
  client.doubted_holds.insert(client.pending_holds.begin(), client.pending_holds.end());
  for (const ObjectId object : OwnedBy(id)) client.doubted_objects.insert(object);
}

Status ObjectTable::Reclaim(ClientId holder, const std::vector<Object>& objects) {
  ClientEntry& client = clients_.at(holder);
  if (!client.resuming) return Fail(Code::kInvalidArgument, "only a resuming client reclaims");
  if (objects.size() > kMaxBatch) {
    return Fail(Code::kExhausted, "a batch may have at most ", kMaxBatch, " objects");
  }
  size_t added = 0;
  for (const Object& object : objects) {
    if (client.held.contains(object.id) || client.pending_holds.contains(object.id)) continue;
    const auto known = entries_.find(object.id);
    added += known == entries_.end() ? 1 : HoldWeight(known->second.object);
  }
  PEERMAP_TRY(quotas_.Check(client.process->uid, Resource::kHolds, added));
  for (const Object& object : objects) {
    client.doubted_holds.erase(object.id);
    DropPendingHold(holder, object.id);
    Judge(holder, object.Outline());
  }
  return {};
}

void ObjectTable::Judge(ClientId holder, Object claimed) {
  ClientEntry& client = clients_.at(holder);
  const ObjectId id = claimed.id;
  const ClientEntry* owner = clients_.Find(OwnerOf(id));
  auto found = entries_.find(id);
  if (found == entries_.end() && owner == nullptr) {
    // The owner is gone, so the claim cannot be checked. The memory is retained all the same, and a
    // dump should show by whom.
    AddOrphan(claimed, client.process->uid);
    found = entries_.find(id);
  }
  // NOLINTNEXTLINE(clang-analyzer-core.NullDereference): with no owner the orphan has been added.
  if (found == entries_.end() && owner->resuming) {
    client.pending_holds.insert(id);
    pending_holds_[{id, holder}] = {std::move(claimed),
                                    quotas_.Use(client.process->uid, Resource::kHolds, 1)};
    return;
  }
  if (found == entries_.end() || found->second.object.secret != claimed.secret ||
      (found->second.state != State::kOrphaned && !found->second.Admits(client))) {
    clients_.Tell(holder, owner == nullptr ? Notice::Reason::kOrphaned : Notice::Reason::kWithdrawn,
                  id);
    return;
  }
  TakeHold(found->second, holder);
  if (found->second.state != State::kLive) TellEnd(holder, found->second);
}

void ObjectTable::JudgePendingHolds(ObjectId first, ObjectId last) {
  std::vector<std::pair<ClientId, Object>> due;
  for (auto next = pending_holds_.lower_bound({first, 0});
       next != pending_holds_.end() && next->first.first <= last; ++next) {
    due.emplace_back(next->first.second, next->second.object);
  }
  for (auto& [holder, object] : due) {
    DropPendingHold(holder, object.id);
    Judge(holder, std::move(object));
  }
}

void ObjectTable::DropPendingHold(ClientId holder, ObjectId id) {
  if (clients_.at(holder).pending_holds.erase(id) != 0) pending_holds_.erase({id, holder});
}

void ObjectTable::DropDoubted(ClientId id) {
  ClientEntry& client = clients_.at(id);
  for (const ObjectId held : std::exchange(client.doubted_holds, {})) Release(id, {&held, 1});
  for (const ObjectId object : std::exchange(client.doubted_objects, {})) {
    End(object, State::kWithdrawn);
  }
}

void ObjectTable::OnResumed(ClientId id) {
  ClientEntry& client = clients_.at(id);
  JudgePendingHolds(MakeObjectId(id, 0), MakeObjectId(id, ~uint64_t{0}));
  // The client may have missed the notices of these revocations. It has withdrawn the objects that
  // it no longer declares.
  std::erase_if(client.revoked, [this](ObjectId object) { return !entries_.contains(object); });
  for (const ObjectId object : client.revoked) clients_.Tell(id, Notice::Reason::kRevoked, object);
}

void ObjectTable::CollectAwaiting() {
  for (const ObjectId object : std::exchange(awaiting_absent_, {})) Collect(object);
}

}  // namespace peermap::internal
