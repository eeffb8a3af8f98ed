// The clients of one socket: who they are, which of them a restarted daemon waits for, and their
// unsent notices.
#ifndef PEERMAP_DAEMON_REGISTRY_CLIENT_TABLE_H_
#define PEERMAP_DAEMON_REGISTRY_CLIENT_TABLE_H_

#include <array>
#include <atomic>
#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <set>
#include <span>
#include <string>
#include <tuple>
#include <unordered_map>
#include <unordered_set>
#include <utility>
#include <vector>

#include "common/os/descriptor.h"
#include "common/protocol/messages.h"
#include "common/protocol/page.h"
#include "daemon/registry/quotas.h"

namespace peermap::internal {

// The registry only stores these and hands them out. It does no I/O on them.
using SharedDescriptor = std::shared_ptr<const Descriptor>;

// The credentials that the kernel reports for a connection's peer.
struct Credentials {
  uint32_t uid = 0;
  int32_t pid = 0;
  // The primary group and the supplementary groups.
  std::vector<uint32_t> groups;
  // Set for the daemon's own queries, and for an admin of the main socket who has come through that
  // socket. They count as admins whatever the tenant's settings say.
  bool is_node_admin = false;
};

// What a restarted daemon knows about a client that is still alive.
struct ClientRecord {
  ClientId client = 0;
  Secret key;
  Credentials credentials;
  std::string name;
  int32_t own_pid = 0;
  Facts facts;
  // The client's revoked objects. The client may not have received those notices.
  std::vector<ObjectId> revoked;
  // Set in a record that replaces a deleted record, because the client may never take its life lock
  // on the new file. During the boot with this id, the client also counts as alive while its PID
  // exists.
  std::optional<uint32_t> pid_counts_in;
};

struct Delivery {
  ClientId to = 0;
  Notice notice;
  // Must be kept until the notice has been sent.
  Charge charge;
};

struct ObjectEntry;

// The ObjectTable's state for one client. Only that table changes it.
struct ClientObjects {
  using Address = std::tuple<BackendKind, Uuid, uint64_t>;

  std::unordered_map<ObjectId, SharedDescriptor> staged;
  // Why staging a descriptor last failed.
  Status unstaged;
  // Live allocations, by device and base address.
  std::map<Address, ObjectId> allocations;
  size_t exports = 0;
  uint64_t pass = 0;
  // The objects that the client holds directly. They are in id order, and so grouped by owner.
  std::map<ObjectId, ObjectEntry*> held;
  std::unordered_set<ObjectId> pending_holds;
  // While the client resumes, the holds and objects that it has not yet declared again.
  std::unordered_set<ObjectId> doubted_holds;
  std::unordered_set<ObjectId> doubted_objects;
  // Objects that have been revoked, and that this client has not yet withdrawn.
  std::unordered_set<ObjectId> revoked;
};

// The NameTable's state for one client. Only that table changes it.
struct ClientNames {
  size_t stakes = 0;
  // While the client resumes, the stakes that it has not yet declared again.
  std::unordered_set<StakeId> doubted_stakes;
  std::shared_ptr<Counter> unsent_name_notices = std::make_shared<Counter>();
  // The metadata received so far for the client's next request.
  std::string metadata;
  Charge metadata_charge;
  // Why a piece of it was dropped, if the daemon had no room.
  Status metadata_refusal;
};

struct ClientEntry : ClientObjects, ClientNames {
  // Whether the client is a process of `user`, or `access` lists its user or one of its groups.
  bool IsAdmitted(uint32_t user, const Access& access) const;

  std::shared_ptr<const Process> process;
  std::vector<uint32_t> groups;
  bool is_node_admin = false;
  Secret key;
  Owner as_owner;
  std::vector<HandlePolicy> policies;
  Charge charge;
  bool connected = true;
  // True from a restart, or from a Hello that resumes, until the client sends Resumed.
  bool resuming = false;
  std::array<SharedDescriptor, kClientFiles> files;
  std::unordered_set<ClientId> watchers;
};

// Returns the ids in an ordered map that start with the client's number.
template <typename Map>
std::vector<uint64_t> MintedBy(ClientId client, const Map& map) {
  std::vector<uint64_t> ids;
  for (auto next = map.lower_bound(MakeObjectId(client, 0));
       next != map.end() && OwnerOf(next->first) == client; ++next) {
    ids.push_back(next->first);
  }
  return ids;
}

// Returns text for messages, such as "PID 7 (python3 train.py) of user 1000 [job 42, step 0]".
std::string Describe(const Process& process);
inline std::string Describe(const Credentials& caller) {
  return Describe(Process{.pid = caller.pid, .uid = caller.uid});
}

class ClientTable {
 public:
  ClientTable(std::string tenant, Access admins, Quotas& quotas)
      : tenant_(std::move(tenant)), admins_(std::move(admins)), quotas_(quotas) {}

  const std::string& tenant() const { return tenant_; }
  const std::unordered_map<ClientId, ClientEntry>& all() const { return entries_; }
  bool contains(ClientId id) const { return entries_.contains(id); }
  ClientEntry& at(ClientId id) { return entries_.at(id); }
  const ClientEntry& at(ClientId id) const { return entries_.at(id); }
  // Returns null if there is no such client.
  ClientEntry* Find(ClientId id);
  const ClientEntry* Find(ClientId id) const;

  ClientEntry& Add(const ClientRecord& record);
  // Removes the client, and notifies the clients that watch it.
  void Remove(ClientId id);
  ClientRecord RecordOf(ClientId id) const;

  bool IsAdmin(const Credentials& caller) const;
  bool IsAdmin(const ClientEntry& client) const;

  // Adds a client from before the restart. The client is absent until StopAwaiting, which means
  // that its holds are not known yet.
  void Expect(const ClientRecord& record);
  // Returns whether the client was absent.
  bool StopAwaiting(ClientId id) { return absent_.erase(id) != 0; }
  // Returns the absent clients that may hold an object which belongs to `user` and admits `access`.
  std::vector<ClientId> AbsentAmong(uint32_t user, const Access& access) const;

  void Watch(ClientId watcher, std::span<const uint64_t> clients);
  // Does nothing unless the client is connected.
  void Tell(ClientId client, Notice::Reason reason, ObjectId id);
  std::vector<Delivery> TakeNotices();

 private:
  const std::string tenant_;
  const Access admins_;
  Quotas& quotas_;
  std::unordered_map<ClientId, ClientEntry> entries_;
  std::set<ClientId> absent_;
  std::map<std::pair<ClientId, Notice::Reason>, std::vector<ObjectId>> notices_;
};

}  // namespace peermap::internal

#endif  // PEERMAP_DAEMON_REGISTRY_CLIENT_TABLE_H_
