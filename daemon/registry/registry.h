// Tracks who owns and who holds each object. The registry is a state machine with no I/O, threads
// or clock: it takes requests and deaths, and produces replies and notices. All validation, access
// checks and quotas are here.
#ifndef PEERMAP_DAEMON_REGISTRY_REGISTRY_H_
#define PEERMAP_DAEMON_REGISTRY_REGISTRY_H_

#include <map>
#include <optional>
#include <set>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "daemon/registry/change_log.h"
#include "daemon/registry/client_table.h"
#include "daemon/registry/listing.h"
#include "daemon/registry/names/name_table.h"
#include "daemon/registry/objects/object_table.h"
#include "daemon/registry/quotas.h"

namespace peermap::internal {

struct Policy {
  Limits limits;
  // The users and groups that may see, revoke and remove other users' objects and names.
  Access admins{.users = {0}};
  Totals totals;
  NameLifetimes lifetimes;
};

// The registry is composed of the tables of clients, objects and names. A call that concerns only
// one table is forwarded to that table, and is documented there. Calls that take a ClientId need a
// client that has joined and not left.
class Registry {
 public:
  explicit Registry(const Policy& policy = {}, NameJournal* journal = nullptr,
                    std::string tenant = "")
      : quotas_(policy.limits, policy.totals),
        clients_(std::move(tenant), policy.admins, quotas_),
        objects_(clients_, names_, quotas_, changes_, now_),
        names_(clients_, objects_, quotas_, changes_, now_, policy.lifetimes, journal) {}
  Registry(const Registry&) = delete;
  Registry& operator=(const Registry&) = delete;

  Quotas& quotas() { return quotas_; }
  ChangeLog& changes() { return changes_; }
  const ChangeLog& changes() const { return changes_; }
  const ClientTable& clients() const { return clients_; }
  NameTable& names() { return names_; }
  const NameTable& names() const { return names_; }
  // Whether the registry has no client and no edition.
  bool empty() const { return clients_.all().empty() && names_.editions().empty(); }

  // Sets the time in nanoseconds, which must be above 0, and removes the names that have expired.
  void SetTime(int64_t now) {
    now_ = now;
    names_.OnTime();
  }

  // ---- Clients ----

  // Whether the number belongs to a client, or is still part of the id of an object or an edition.
  bool InUse(ClientId id) const;
  // Returns the protocol version to speak. The number must not be in use.
  Result<uint32_t> Join(ClientId id, const Credentials& credentials, const Hello& hello,
                        const Secret& key = {});
  void SetFile(ClientId id, ClientFile which, SharedDescriptor file);
  void SetPolicies(ClientId id, std::vector<HandlePolicy> policies) {
    clients_.at(id).policies = std::move(policies);
  }
  // Notes a lost connection. The process may still be alive, so it keeps its objects and holds.
  void Disconnect(ClientId id);
  // Removes a client whose process has died or has said goodbye.
  void Leave(ClientId id);
  // Adds a client from before the restart. Call it before serving any request.
  void Expect(const ClientRecord& record) { clients_.Expect(record); }
  // Handles a Hello that names a client, which need not exist. Returns the protocol version to
  // speak.
  Result<uint32_t> Resume(const Credentials& credentials, const Hello& hello);
  void Resumed(ClientId id);
  void Watch(ClientId watcher, std::span<const uint64_t> clients) {
    clients_.Watch(watcher, clients);
  }
  // Returns the notices that have been produced since the last TakeNotices.
  std::vector<Delivery> TakeNotices() { return clients_.TakeNotices(); }

  // ---- Objects ----

  // Keeps a descriptor for an object that the client is about to register, or that a restart has
  // left without one.
  void Stage(ClientId giver, ObjectId id, SharedDescriptor descriptor);
  Status Register(ClientId owner, std::vector<Object> objects, bool withdrawn = false) {
    return objects_.Register(owner, std::move(objects), withdrawn);
  }
  void Withdraw(ClientId owner, std::span<const ObjectId> ids) { objects_.Withdraw(owner, ids); }
  Result<Acquired> Acquire(ClientId holder, std::span<const Key> keys) {
    return objects_.Acquire(holder, keys);
  }
  void Release(ClientId holder, std::span<const ObjectId> ids) { objects_.Release(holder, ids); }
  Status Reclaim(ClientId holder, const std::vector<Object>& objects) {
    return objects_.Reclaim(holder, objects);
  }
  Result<Found> Find(ClientId caller, const std::string& rendezvous) const {
    return objects_.FindAt(caller, rendezvous);
  }
  SharedDescriptor FileOf(ClientId holder, ClientId owner, ClientFile which) const {
    return objects_.FileOf(holder, owner, which);
  }
  // Returns null unless the client has attached the object, or the object is live and the client
  // holds it.
  SharedDescriptor DescriptorOf(ClientId holder, ObjectId id) const;
  // Returns the processes that still hold the object. Names that point to the object are removed.
  Result<std::vector<Process>> Revoke(const Credentials& caller, ObjectId id);
  // Returns how many of the client's objects have been revoked but not yet withdrawn. The client
  // need not exist.
  size_t CountRevoked(ClientId owner) const;
  Holders Inquire(ClientId owner, std::span<const ObjectId> ids) const;
  // Returns 0 if there is no such object.
  uint64_t SizeOf(ObjectId id) const;

  // ---- listing.cc ----

  std::vector<ClientListing> ListClients(const Credentials& viewer, const Filter& filter) const;
  // Examines at most `most` objects from `*cursor` on, and advances the cursor. The cursor is 0 at
  // the start and after the last object.
  std::vector<ObjectListing> ListObjects(const Credentials& viewer, const Filter& filter,
                                         ObjectId* cursor, size_t most) const;
  // Whether there are clients or names of other users, and the viewer is no admin.
  bool HidesUsersFrom(const Credentials& viewer) const;
  // Returns null if there is no such client, or the client has no page.
  SharedDescriptor PageOf(ClientId id) const;

 private:
  // Whether the caller's user owns or holds the object, or the caller is an admin.
  bool Sees(const Credentials& caller, const ObjectEntry& entry) const;
  void NoteChange(Change::Type type, const ClientEntry& client);
  void StopAwaiting(ClientId id);

  std::optional<ObjectListing> List(const Credentials& viewer, const Filter& filter,
                                    const ObjectEntry& entry) const;
  // Adds the details that are shown only to the owner's user and to admins.
  void ListUses(const ObjectEntry& entry, bool asked_for, ObjectListing* listing) const;
  // Returns the object, its parts, and the objects that it is a part of.
  std::set<ObjectId> RelativesOf(ObjectId id) const;

  int64_t now_ = 1;
  Quotas quotas_;
  ChangeLog changes_;
  ClientTable clients_;
  ObjectTable objects_;
  NameTable names_;
};

}  // namespace peermap::internal

#endif  // PEERMAP_DAEMON_REGISTRY_REGISTRY_H_
