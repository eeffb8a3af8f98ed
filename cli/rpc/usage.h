// A daemon's sums of memory and opens, as plain structs.
#ifndef PEERMAP_CLI_RPC_USAGE_H_
#define PEERMAP_CLI_RPC_USAGE_H_

#include <chrono>
#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "cli/rpc/dump.h"
#include "cli/rpc/name.h"

namespace peermap::cli {

// What the GPU's vendor library adds. The used memory is the daemon's three sums and these two.
struct WholeGpu {
  uint64_t total_bytes = 0;
  uint64_t used_bytes = 0;
  uint64_t private_bytes = 0;
  uint64_t other_bytes = 0;
};

struct DeviceUsage {
  std::string device;
  std::string device_uuid;
  uint64_t allocations = 0;
  uint64_t live_bytes = 0;
  uint64_t pinned_bytes = 0;
  uint64_t persistent_bytes = 0;
  std::optional<WholeGpu> whole;
};

// What a process has on one device.
struct Share {
  // An index into the usage's devices.
  size_t device = 0;
  uint64_t exported_bytes = 0;
  uint64_t open_bytes = 0;
  uint64_t idle_bytes = 0;
  uint64_t pinned_bytes = 0;
  // The memory that the process shares with nobody, if the GPU's vendor library tells.
  uint64_t private_bytes = 0;
};

struct Opens {
  uint64_t hits = 0;
  uint64_t misses = 0;

  std::optional<double> HitRate() const {
    if (hits == 0 && misses == 0) return std::nullopt;
    return static_cast<double>(hits) / (static_cast<double>(hits) + static_cast<double>(misses));
  }
};

struct ClientUsage {
  Process process;
  bool connected = true;
  std::vector<Share> shares;
  Opens opens;
  // The opens since the previous sample, if that sample included this client.
  std::optional<Opens> recent_opens;

  uint64_t Sum(uint64_t Share::* bytes) const;
};

// Memory on one device that is freed when all these processes have ended and all these names are
// removed.
struct Cause {
  size_t device = 0;
  uint64_t bytes = 0;
  // How much of `bytes` is retained, and how much is private.
  uint64_t pinned_bytes = 0;
  uint64_t private_bytes = 0;
  std::vector<Process> processes;
  std::vector<NameKey> names;
};

struct Usage {
  std::chrono::system_clock::time_point time;
  // The time since the previous sample.
  std::optional<std::chrono::nanoseconds> interval;
  std::vector<DeviceUsage> devices;
  // These include the processes that use a GPU without peermap.
  std::vector<ClientUsage> clients;
  // The largest retained allocations, and the total number of retained allocations.
  std::vector<Object> pinned;
  uint64_t pinned_count = 0;
  std::vector<Cause> causes;
  // What the report lacks, each as a phrase.
  std::vector<std::string> unseen;
  // The user who is looking.
  uint32_t viewer = 0;

  uint64_t Sum(uint64_t DeviceUsage::* bytes) const;
};

struct UsageQuery {
  Filter filter;
  // Asks for the causes.
  bool explain = false;
  // If set, only the memory of the names with this text.
  std::string name;
};

// Fills in the recent opens.
void CountRecentOpens(const Usage& before, Usage* usage);

// Sorts devices by name. Sorts clients by retained memory and then by total memory, and causes by
// size, largest first.
void SortUsage(Usage* usage);

}  // namespace peermap::cli

#endif  // PEERMAP_CLI_RPC_USAGE_H_
