// Who owns and who holds what. A state machine with no I/O, threads or clock: a request or a death
// goes in, and replies and notices come out. All validation and access checks are here.
#ifndef PEERMAP_DAEMON_REGISTRY_REGISTRY_H_
#define PEERMAP_DAEMON_REGISTRY_REGISTRY_H_

#include <cstdint>
#include <map>
#include <memory>
#include <span>
#include <string>
#include <tuple>
#include <unordered_map>
#include <unordered_set>
#include <utility>
#include <vector>

#include "common/descriptor.h"
#include "common/protocol.h"
#include "common/status.h"
#include "daemon/registry/listing.h"

namespace peermap::internal {

// The registry only keeps these and hands them out.
using SharedDescriptor = std::shared_ptr<const Descriptor>;

// What the kernel says of a connection's other end.
struct Credentials {
  uint32_t uid = 0;
  int32_t pid = 0;
};

// Calls that take a ClientId need one that has joined and not left.
class Registry {
 public:
  // ---- clients.cc ----

  // Whether the number is a client's, or still shows in a held object's id.
  bool InUse(ClientId id) const;
  // Gives the protocol version to speak. The number must not be in use.
  Result<uint32_t> Join(ClientId id, const Credentials& credentials, const Hello& hello);
  void SetPage(ClientId id, SharedDescriptor page);
  // The connection is lost, but the process may live on, so it keeps all that it has.
  void Disconnect(ClientId id);
  // The process is gone, or has said that it is done.
  void Leave(ClientId id);

  // ---- objects.cc ----

  // Keeps a descriptor for the object that the client is about to register.
  void Stage(ClientId owner, ObjectId id, SharedDescriptor descriptor);
  Status Register(ClientId owner, std::vector<Object> objects);
  void Withdraw(ClientId owner, std::span<const ObjectId> ids);

  // ---- holds.cc ----

  Result<Acquired> Acquire(ClientId holder, std::span<const Key> keys);
  void Release(ClientId holder, std::span<const ObjectId> ids);
  // Null unless the client holds the object and it lives.
  SharedDescriptor DescriptorOf(ClientId holder, ObjectId id) const;
  // Null unless the client holds one of that owner's objects.
  SharedDescriptor PageOf(ClientId holder, ClientId owner) const;

  // What the calls since the last one have to tell clients.
  std::vector<std::pair<ClientId, Notice>> TakeNotices();

  // ---- listing.cc ----

  std::vector<ClientListing> ListClients(const Credentials& viewer, const Filter& filter) const;
  // Looks at `most` objects from `*cursor` on, and advances it. It is 0 at the start and the end.
  std::vector<ObjectListing> ListObjects(const Credentials& viewer, const Filter& filter,
                                         ObjectId* cursor, size_t most) const;

 private:
  struct Hold {
    bool direct = false;
    // Held objects that this one is a part of.
    uint32_t wholes = 0;
  };

  struct Entry {
    Object object;
    State state = State::kLive;
    std::shared_ptr<const Process> owner;
    // Dropped with the object's life, since it pins the memory.
    SharedDescriptor descriptor;
    std::map<ClientId, Hold> holds;
    // Live objects that this one is a part of.
    std::unordered_set<ObjectId> wholes;
  };

  using Address = std::tuple<BackendKind, Uuid, uint64_t>;

  struct Client {
    std::shared_ptr<const Process> process;
    Owner as_owner;
    bool connected = true;
    SharedDescriptor page;
    std::unordered_map<ObjectId, SharedDescriptor> staged;
    // Live allocations, by device and base address.
    std::map<Address, ObjectId> allocations;
    size_t exports = 0;
    // Held directly, and so in id order by owner.
    std::map<ObjectId, Entry*> held;
  };

  using Batch = std::unordered_map<ObjectId, const Object*>;

  static Address AddressOf(const Object& object) {
    return {object.backend, object.device_uuid, object.base};
  }

  Status CheckRegistration(ClientId owner, const Object& object, const Batch& earlier) const;
  Status CheckParts(const Object& object, const Batch& earlier) const;
  void Add(Client& owner, Object object);
  // Ends a live object's life, and that of all that it is a part of.
  void End(ObjectId id, State state);
  // Forgets an object that neither lives nor is held.
  void Collect(ObjectId id);

  Result<Entry*> Admit(const Client& holder, const Key& key);
  void DropHold(Entry& entry, ClientId holder, bool direct);
  void Tell(ClientId client, Notice::Reason reason, ObjectId id);

  std::unordered_map<ClientId, Client> clients_;
  // In id order, so that an owner's objects lie together and a listing can resume.
  std::map<ObjectId, Entry> entries_;
  std::map<std::pair<ClientId, Notice::Reason>, std::vector<ObjectId>> notices_;
};

}  // namespace peermap::internal

#endif  // PEERMAP_DAEMON_REGISTRY_REGISTRY_H_
