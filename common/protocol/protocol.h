// The protocol's messages as plain structs, so that only the outermost layer of either side knows
// protobuf. peermap.proto documents the fields, and its enums have the same numbers.
#ifndef PEERMAP_COMMON_PROTOCOL_PROTOCOL_H_
#define PEERMAP_COMMON_PROTOCOL_PROTOCOL_H_

#include <array>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "common/base/status.h"
#include "common/protocol/backends.h"
#include "common/protocol/facts.h"

namespace peermap::internal {

using ClientId = uint32_t;
using ObjectId = uint64_t;
using Uuid = std::array<uint8_t, 16>;

// An id starts with its owner's number, so no client can register another's.
inline constexpr int kObjectSerialBits = 40;
inline constexpr ClientId kMaxClientId = (1U << (64 - kObjectSerialBits)) - 1;
constexpr ClientId OwnerOf(ObjectId id) { return id >> kObjectSerialBits; }
constexpr ObjectId MakeObjectId(ClientId owner, uint64_t serial) {
  return ObjectId{owner} << kObjectSerialBits | (serial & ((1ULL << kObjectSerialBits) - 1));
}

inline constexpr size_t kMaxRequestBytes = size_t{4} << 20;
inline constexpr size_t kMaxResponseBytes = size_t{64} << 20;
// Objects, keys or ids in one request. The library splits longer batches.
inline constexpr size_t kMaxBatch = 16384;
inline constexpr size_t kMaxParts = 65536;
inline constexpr size_t kMaxHandleBytes = 256;
inline constexpr size_t kMaxNameBytes = 64;
inline constexpr size_t kMaxRendezvousBytes = 512;
// Users, and groups, in one object's access.
inline constexpr size_t kMaxAdmitted = 64;

struct Secret {
  std::array<uint64_t, 2> words{};

  // Compares in constant time.
  friend bool operator==(const Secret& a, const Secret& b) {
    return ((a.words[0] ^ b.words[0]) | (a.words[1] ^ b.words[1])) == 0;
  }
};

enum class Kind : uint8_t { kNone, kHost, kLegacy, kVmm, kPool, kRange, kPoolRoot, kEvent };

// Whether objects of this kind are memory with a base address of their own.
constexpr bool IsAllocation(Kind kind) { return kind >= Kind::kHost && kind <= Kind::kPool; }

// Who may acquire an object besides its owner's user.
struct Access {
  std::vector<uint32_t> users;
  std::vector<uint32_t> groups;

  bool empty() const { return users.empty() && groups.empty(); }
  bool Covers(const Access& other) const;
  // Admits the others too.
  void Add(const Access& other);
  Status Check() const;
  bool operator==(const Access&) const = default;
};

struct Object {
  ObjectId id = 0;
  Secret secret;
  Kind kind = Kind::kNone;
  BackendKind backend = BackendKind::kNone;
  bool has_descriptor = false;
  int32_t device_ordinal = 0;
  Uuid device_uuid{};
  uint64_t base = 0;
  uint64_t size = 0;
  uint64_t reservation_base = 0;
  uint64_t reservation_size = 0;
  std::string handle;
  std::vector<ObjectId> parts;
  uint32_t slot = 0;
  Access access;
  std::string rendezvous;

  // Enough to claim it and to show it, but not to open it.
  Object Outline() const {
    return {.id = id,
            .secret = secret,
            .kind = kind,
            .backend = backend,
            .device_ordinal = device_ordinal,
            .device_uuid = device_uuid,
            .base = base,
            .size = size,
            .slot = slot};
  }
  bool operator==(const Object&) const = default;
};

// Checks all that can be checked of an object by itself.
Status CheckObject(const Object& object);

// "host", "cuda:0".
std::string DeviceName(BackendKind backend, int ordinal);
// As nvidia-smi writes it.
std::string UuidText(const Uuid& uuid);
// "cuda:0 allocation 7f3a... (2.0 GiB)".
std::string Describe(const Object& object);

struct Key {
  ObjectId id = 0;
  Secret secret;
};

struct Process {
  ClientId client = 0;
  int32_t pid = 0;
  uint32_t uid = 0;
  std::string name;
  std::string tenant;
  int32_t own_pid = 0;
  Facts facts;
};

struct Hello {
  uint32_t min_version = 0;
  uint32_t max_version = 0;
  std::string name;
  int32_t own_pid = 0;
  uint64_t shm_id = 0;
  ClientId client = 0;
  Secret key;
  // On the heap, so that it does not make every request larger. It may be null.
  std::shared_ptr<const Facts> facts;
};
struct Ping {};
struct Register {
  std::vector<Object> objects;
  bool withdrawn = false;
};
struct Acquire {
  std::vector<Key> keys;
};
struct Withdraw {
  std::vector<ObjectId> ids;
};
struct Release {
  std::vector<ObjectId> ids;
};
struct Goodbye {};
struct Reclaim {
  std::vector<Object> objects;
};
struct Resumed {};
struct Inquire {
  std::vector<ObjectId> ids;
};
struct Watch {
  std::vector<uint64_t> clients;
};
struct Find {
  std::string rendezvous;
};

enum class PeerToPeer : uint8_t { kNone, kEnabled, kRequired, kPreferred, kDisabled };
enum class Choice : uint8_t { kNone, kYes, kNo, kAuto };
struct HandlePolicy {
  PeerToPeer peer_to_peer = PeerToPeer::kEnabled;
  Choice device_api = Choice::kYes;
  Choice small_copies = Choice::kAuto;
  uint64_t small_copy_limit = 4096;

  // Fails for a GPU if the device API is forbidden.
  Status Permit(BackendKind backend) const;
  bool operator==(const HandlePolicy&) const = default;
};
inline constexpr size_t kMaxPolicies = 16;
struct Policies {
  std::vector<HandlePolicy> policies;
};

struct Welcome {
  uint32_t version = 0;
  ClientId client = 0;
  uint64_t realm = 0;
  Secret ticket;
  Secret key;
};
struct Owner {
  ClientId client = 0;
  int32_t own_pid = 0;
  uint64_t shm_id = 0;
  bool has_page = false;
  uint32_t uid = 0;
  bool same_user = false;
};
struct Miss {
  ObjectId id = 0;
  Status refusal;
};
struct Acquired {
  std::vector<Object> objects;
  std::vector<Owner> owners;
  std::vector<Miss> misses;
};
struct Notice {
  enum class Reason : uint8_t { kNone, kWithdrawn, kOrphaned, kDrained, kRevoked, kClientGone };
  Reason reason = Reason::kNone;
  std::vector<ObjectId> ids;
};

struct Holders {
  std::vector<Process> holders;
  std::vector<Process> absent;
  std::vector<std::string> names;
};

struct Found {
  Key key;
  uint32_t slot = 0;
  uint64_t size = 0;
};

// The bytes of a Secret or a Uuid, and back. Bytes of another length read as zeros.
template <typename T>
std::string_view AsBytes(const T& value) {
  return {reinterpret_cast<const char*>(&value), sizeof value};
}
template <typename T>
T FromBytes(std::string_view bytes) {
  T value{};
  if (bytes.size() == sizeof value) bytes.copy(reinterpret_cast<char*>(&value), sizeof value);
  return value;
}

// Reads an enum from the wire, where any number may come. One past `last` reads as `otherwise`.
template <typename Enum>
Enum FromNumber(int number, Enum last, Enum otherwise = Enum{}) {
  return number > 0 && number <= static_cast<int>(last) ? static_cast<Enum>(number) : otherwise;
}

}  // namespace peermap::internal

#endif  // PEERMAP_COMMON_PROTOCOL_PROTOCOL_H_
