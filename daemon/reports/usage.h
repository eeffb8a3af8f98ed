// The totals of a dump. peermap.proto documents them.
#ifndef PEERMAP_DAEMON_REPORTS_USAGE_H_
#define PEERMAP_DAEMON_REPORTS_USAGE_H_

#include <map>
#include <string>
#include <vector>

#include "daemon/reports/dump.h"

namespace peermap::internal {

struct Usage {
  struct Device {
    std::string name;
    std::string uuid;
    uint64_t allocations = 0;
    uint64_t live_bytes = 0;
    uint64_t pinned_bytes = 0;
    uint64_t persistent_bytes = 0;
  };
  struct Share {
    uint64_t exported_bytes = 0;
    uint64_t open_bytes = 0;
    uint64_t idle_bytes = 0;
    uint64_t pinned_bytes = 0;
  };
  struct Client {
    std::shared_ptr<const Process> process;
    // The keys are indexes into `devices`.
    std::map<size_t, Share> shares;
    OpenCounts opens;
    bool disconnected = false;
  };

  struct Cause {
    size_t device = 0;
    uint64_t bytes = 0;
    uint64_t pinned_bytes = 0;
    std::vector<std::shared_ptr<const Process>> processes;
    std::vector<std::string> names;
    std::shared_ptr<const Process> owner;
  };

  std::vector<Device> devices;
  // By tenant and number.
  std::map<std::pair<std::string, ClientId>, Client> clients;
  std::vector<ObjectListing> pinned;
  uint64_t pinned_count = 0;
  std::vector<Cause> causes;
};

struct UsageQuery {
  Filter filter;
  bool explain = false;
  std::string name;
};

// This takes as long as a dump. Like a dump, it locks the registry only briefly at a time.
Usage MeasureUsage(const std::vector<Sight>& sights, const UsageQuery& query);

}  // namespace peermap::internal

#endif  // PEERMAP_DAEMON_REPORTS_USAGE_H_
