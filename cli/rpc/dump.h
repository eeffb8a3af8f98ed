// What a daemon says of its clients and their objects, as plain structs.
#ifndef PEERMAP_CLI_RPC_DUMP_H_
#define PEERMAP_CLI_RPC_DUMP_H_

#include <chrono>
#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "common/protocol/facts.h"

namespace peermap::cli {

inline constexpr uint32_t kUnknownUser = ~uint32_t{0};

struct Identity {
  std::string tenant;
  // The PID that the process says it has in its own PID namespace.
  int32_t own_pid = 0;
  internal::Facts facts;
};

struct Process {
  // 0 for a process that does not use peermap.
  uint64_t client = 0;
  // In the caller's PID namespace; 0 if the process cannot be found from there.
  int32_t pid = 0;
  uint32_t uid = 0;
  // Chosen by the process.
  std::string name;
  // It may be null.
  std::shared_ptr<const Identity> identity;

  const Identity& who() const {
    static const auto* const kNobody = new Identity;
    return identity ? *identity : *kNobody;
  }
};

struct Holder {
  Process process;
  uint64_t views = 0;
};

struct LoanEntry {
  uint64_t offset = 0;
  uint64_t size = 0;
  uint32_t untaken = 0;
  uint32_t taken = 0;
};

enum class Sort : uint8_t { kAllocation, kRange, kEvent };

// Kinds and states are strings, so that values from a newer daemon need no special handling.
struct Object {
  uint64_t id = 0;
  std::string kind;
  std::string state;
  std::string device;
  std::string device_uuid;
  uint64_t base = 0;
  uint64_t size = 0;
  Process owner;
  std::vector<Holder> holders;
  std::vector<uint64_t> parts;
  std::vector<std::string> names;
  std::vector<LoanEntry> loans;
  // 0 while the object lives.
  std::chrono::nanoseconds ended_ago{};
  // Living clients that may hold the object, and have not resumed since the daemon's restart.
  std::vector<Process> absent;

  Sort sort() const {
    if (kind == "range") return Sort::kRange;
    return kind == "event" ? Sort::kEvent : Sort::kAllocation;
  }
  bool live() const { return state == "live"; }
  // Whether the memory is retained: the object's life has ended, and no name keeps it.
  bool pinned() const { return !live() && state != "persistent"; }
};

struct PolicyEntry {
  std::string peer_to_peer;
  std::string device_api;
  std::string small_copies;
  uint64_t small_copy_limit = 0;
};

struct ClientEntry {
  Process process;
  bool connected = false;
  uint64_t exports = 0;
  uint64_t holds = 0;
  std::vector<PolicyEntry> policies;
};

struct Filter {
  std::string device;
  int32_t pid = 0;
};

struct DumpQuery {
  Filter filter;
  std::optional<Sort> sort;
  // Only this object, its parts and the objects that it is a part of. No clients are listed.
  uint64_t id = 0;
};

struct DumpPiece {
  std::vector<Object> objects;
  std::vector<ClientEntry> clients;
};

}  // namespace peermap::cli

#endif  // PEERMAP_CLI_RPC_DUMP_H_
