// What a daemon says of its clients and their objects, as plain structs.
#ifndef PEERMAP_CLI_DUMP_H_
#define PEERMAP_CLI_DUMP_H_

#include <cstdint>
#include <string>
#include <vector>

namespace peermap::cli {

struct Process {
  uint64_t client = 0;
  int32_t pid = 0;  // 0 if the daemon cannot see the process.
  uint32_t uid = 0;
  std::string name;  // Chosen by the process.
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

// Kinds and states are words, so that those of a newer daemon need no case of their own.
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

// Objects are sorted by device, owner and base address, and clients by PID.
struct Dump {
  std::vector<Object> allocations;
  std::vector<Object> ranges;
  std::vector<Object> events;
  std::vector<ClientEntry> clients;
};

struct DumpFilter {
  std::string device;
  int32_t pid = 0;
};

}  // namespace peermap::cli

#endif  // PEERMAP_CLI_DUMP_H_
