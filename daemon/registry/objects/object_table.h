// The objects that clients have exported, and who holds them.
#ifndef PEERMAP_DAEMON_REGISTRY_OBJECTS_OBJECT_TABLE_H_
#define PEERMAP_DAEMON_REGISTRY_OBJECTS_OBJECT_TABLE_H_

#include <algorithm>
#include <map>
#include <memory>
#include <optional>
#include <set>
#include <span>
#include <string>
#include <unordered_map>
#include <unordered_set>
#include <utility>
#include <vector>

#include "daemon/registry/change_log.h"
#include "daemon/registry/client_table.h"
#include "daemon/registry/listing.h"

namespace peermap::internal {

struct ObjectEntry {
  struct Hold {
    // Empty unless the object is held directly.
    std::optional<Charge> direct;
    // The number of objects that the client holds, and that this object is a part of.
    uint32_t wholes = 0;
  };

  bool Admits(const ClientEntry& client) const {
    return client.IsAdmitted(owner->uid, object.access);
  }

  Object object;
  State state = State::kLive;
  // On the clock of Registry::SetTime.
  int64_t ended_at = 0;
  std::shared_ptr<const Process> owner;
  Charge charge;
  // Dropped when the object ends, because the descriptor keeps the memory allocated.
  SharedDescriptor descriptor;
  std::map<ClientId, Hold> holds;
  // The objects that this object is a part of. It is not forgotten before they are.
  std::unordered_set<ObjectId> wholes;
  uint64_t pass = 0;
};

// All that the ObjectTable needs to know of names.
class ObjectNames {
 public:
  virtual ~ObjectNames() = default;
  // An object that a name points to is not forgotten.
  virtual bool IsNamed(ObjectId id) const = 0;
  virtual void OnObjectEnded(ObjectId id) = 0;
};

class ObjectTable {
 public:
  // The arguments must outlive the table. `names` need not have been constructed yet.
  ObjectTable(ClientTable& clients, ObjectNames& names, Quotas& quotas, ChangeLog& changes,
              const int64_t& now)
      : clients_(clients), names_(names), quotas_(quotas), changes_(changes), now_(now) {}

  // The map is in id order, so that an owner's objects are adjacent and a listing can resume.
  const std::map<ObjectId, ObjectEntry>& all() const { return entries_; }
  // Returns null if there is no such object.
  const ObjectEntry* Find(ObjectId id) const;
  std::vector<ObjectId> OwnedBy(ClientId owner) const { return MintedBy(owner, entries_); }
  // Returns the absent clients that might hold the object.
  std::vector<ClientId> AwaitedBy(const ObjectEntry& entry) const {
    return clients_.AbsentAmong(entry.owner->uid, entry.object.access);
  }

  // ---- lifetime.cc ----

  // Whether the client is about to register the object, or has registered it again without its
  // descriptor.
  bool WantsDescriptor(ClientId giver, ObjectId id) const;
  void Stage(ClientId owner, ObjectId id, SharedDescriptor descriptor);
  Status Register(ClientId owner, std::vector<Object> objects, bool withdrawn);
  void Withdraw(ClientId owner, std::span<const ObjectId> ids);
  // Adds an entry for an object whose owner has left, unless the object has an entry already.
  // `owner` is null if nothing more is known of it.
  void AddOrphan(const Object& object, uint32_t user,
                 const std::shared_ptr<const Process>& owner = nullptr);
  // Ends a live object, and every object that it is a part of.
  void End(ObjectId id, State state);
  // Forgets the object if it has ended and no client can hold it, and tells its owner that it is
  // drained.
  void Collect(ObjectId id);
  // A client leaves in two steps: OnLeaving before the ClientTable forgets it, and OnLeft after.
  void OnLeaving(ClientId id);
  void OnLeft(ClientId id);

  // ---- holds.cc ----

  Result<Acquired> Acquire(ClientId holder, std::span<const Key> keys);
  void Release(ClientId holder, std::span<const ObjectId> ids);
  // Returns null unless the object is live and the client holds it.
  SharedDescriptor DescriptorOf(ClientId holder, ObjectId id) const;
  // Returns null unless the client holds one of that owner's objects, and may have that file.
  SharedDescriptor FileOf(ClientId holder, ClientId owner, ClientFile which) const;

  // ---- rendezvous.cc ----

  Result<Found> FindAt(ClientId caller, const std::string& rendezvous) const;

  // ---- resuming.cc: clients declare their objects and holds again ----

  // Marks the client's objects and holds as doubted until the client declares them again.
  void BeginResuming(ClientId id);
  Status Reclaim(ClientId holder, const std::vector<Object>& objects);
  // Ends the objects and releases the holds that the client has not declared again.
  void DropDoubted(ClientId id);
  void OnResumed(ClientId id);
  // Collects the objects that were kept only because an absent client might hold them.
  void CollectAwaiting();

 private:
  // A hold that cannot be checked before the object's owner has registered it again.
  struct PendingHold {
    Object object;
    Charge charge;
  };

  using Batch = std::unordered_map<ObjectId, const Object*>;

  static ClientObjects::Address AddressOf(const Object& object) {
    return {object.backend, object.device_uuid, object.base};
  }
  // A hold on a range counts once for each of its chunks.
  static size_t HoldWeight(const Object& object) {
    return std::max<size_t>(object.parts.size(), 1);
  }

  Status CheckBatch(ClientId owner, const std::vector<Object>& objects, bool withdrawn);
  Status CheckRegistration(ClientId owner, const Object& object, bool withdrawn,
                           const Batch& earlier) const;
  Status CheckParts(const Object& object, const Batch& earlier) const;
  void Add(ClientEntry& owner, Object object, bool withdrawn);
  void TellEnd(ClientId holder, const ObjectEntry& entry);
  void Note(Change::Type type, const ObjectEntry& entry, const ClientEntry* holder = nullptr);

  Result<ObjectEntry*> Admit(const ClientEntry& holder, const Key& key);
  void TakeHold(ObjectEntry& entry, ClientId holder);
  void DropHold(ObjectEntry& entry, ClientId holder, bool direct);

  Status CheckRendezvous(const ClientEntry& owner, const Object& object,
                         const Batch& earlier) const;
  void AddRendezvous(const ObjectEntry& entry);
  void RemoveRendezvous(const ObjectEntry& entry);

  // Grants the hold, refuses it, or leaves it pending.
  void Judge(ClientId holder, Object claimed);
  // Judges the pending holds on ids from `first` to `last`.
  void JudgePendingHolds(ObjectId first, ObjectId last);
  void DropPendingHold(ClientId holder, ObjectId id);

  ClientTable& clients_;
  ObjectNames& names_;
  Quotas& quotas_;
  ChangeLog& changes_;
  const int64_t& now_;

  std::map<ObjectId, ObjectEntry> entries_;
  std::map<std::pair<ObjectId, ClientId>, PendingHold> pending_holds_;
  // Live objects, by user and rendezvous.
  std::map<std::pair<uint32_t, std::string>, ObjectId> rendezvous_;
  // Objects that are kept only because an absent client may hold them.
  std::unordered_set<ObjectId> awaiting_absent_;
  // Acquire numbers its passes over a batch. Each entry and client stores the last pass that
  // visited it, so that duplicates are found without a set.
  uint64_t passes_ = 0;
};

}  // namespace peermap::internal

#endif  // PEERMAP_DAEMON_REGISTRY_OBJECTS_OBJECT_TABLE_H_
