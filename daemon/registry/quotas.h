// Limits on the use of the daemon's resources: by each user, and by a whole tenant.
#ifndef PEERMAP_DAEMON_REGISTRY_QUOTAS_H_
#define PEERMAP_DAEMON_REGISTRY_QUOTAS_H_

#include <array>
#include <atomic>
#include <cstddef>
#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <utility>

#include "common/base/status.h"
#include "common/os/descriptor.h"
#include "common/os/mutex.h"
#include "common/protocol/protocol.h"

namespace peermap::internal {

struct Limits {
  // Applies to open connections, and separately to clients, whether connected or not.
  size_t connections = 4096;
  size_t objects = size_t{1} << 22;
  // This is below the count of client numbers, because each hold can keep one number in use.
  size_t holds = size_t{1} << 23;
  size_t descriptors = size_t{1} << 19;
  // Notices are never dropped. Past this limit, the user cannot export or acquire anything new.
  size_t notices = size_t{1} << 22;
  size_t persistent_bytes = size_t{4} << 40;
  // Host memory is not allocated until it is written, so nothing else bounds it.
  size_t persistent_host_bytes = size_t{4} << 40;
  size_t metadata_bytes = size_t{1} << 30;
  // Counts watches of changes, and running calls for usage or metrics.
  size_t reports = 64;
};

// One of the Limits, as the settings and the messages call it.
struct Quota {
  size_t Limits::* limit;
  // As in --max-NAME-per-user and --max-NAME-per-tenant.
  const char* name;
  const char* help;
};

inline constexpr std::array<Quota, 9> kQuotas{
    {{&Limits::connections, "connections", "Connections, and clients"},
     {&Limits::objects, "objects", "Exported allocations, ranges and events"},
     {&Limits::holds, "holds", "Objects held, summed over clients"},
     {&Limits::descriptors, "descriptors", "Descriptors of exported objects"},
     {&Limits::notices, "notices", "Notices that clients have not read"},
     {&Limits::reports, "reports", "Watches, and calls for usage or metrics"},
     {&Limits::persistent_bytes, "persistent-bytes", "Memory of persistent names"},
     {&Limits::persistent_host_bytes, "persistent-host-bytes",
      "Host memory of persistent names (default: half the RAM)"},
     {&Limits::metadata_bytes, "metadata-bytes", "The metadata of names"}}};

// Limits on all the users of a socket together.
struct Totals {
  // Indexed like kQuotas.
  std::array<std::optional<size_t>, kQuotas.size()> limits;
  std::optional<size_t> persistent_bytes_per_gpu;
};

enum class Resource : uint8_t {
  // Connections that have not yet sent enough to show their protocol.
  kNewcomers,
  kConnections,
  kClients,
  kObjects,
  kHolds,
  kDescriptors,
  kNotices,
  kPersistentBytes,
  kPersistentHostBytes,
  kMetadataBytes,
  kReports,
};

// The statistics of one limit.
struct QuotaUse {
  // The largest share of its limit that any user or the tenant has, from 0 to 1 or a little over.
  double share = 0;
  uint64_t refusals = 0;
};

// How much of a resource is in use.
struct Counter {
  std::atomic<size_t> used = 0;
  // The counter of all users, or null.
  std::shared_ptr<Counter> total;
};

// An amount of a resource in use. The destructor refunds it, and may run on any thread.
class Charge {
 public:
  Charge() = default;
  Charge(std::shared_ptr<Counter> counter, size_t amount)
      : counter_(std::move(counter)), amount_(amount) {
    for (Counter* each = counter_.get(); each != nullptr; each = each->total.get())
      each->used += amount_;
  }
  Charge(Charge&&) noexcept = default;
  Charge& operator=(Charge&& other) noexcept {
    std::swap(counter_, other.counter_);
    std::swap(amount_, other.amount_);
    return *this;
  }
  ~Charge() {
    for (Counter* each = counter_.get(); each != nullptr; each = each->total.get())
      each->used -= amount_;
  }

 private:
  std::shared_ptr<Counter> counter_;
  size_t amount_ = 0;
};

// Thread-safe. Take is atomic. A Check and the Use that follows it are not, so their callers must
// hold a common lock.
class Quotas {
 public:
  explicit Quotas(const Limits& limits, const Totals& totals = {})
      : limits_(limits), totals_(totals) {}

  // Checks that the user and the tenant may have `amount` more. The error names the limit and its
  // flag.
  Status Check(uint32_t uid, Resource resource, size_t amount);
  // Charges the user, even past the limit.
  Charge Use(uint32_t uid, Resource resource, size_t amount);
  // Charges one unit, if the user's quota has room.
  Result<Charge> Take(uint32_t uid, Resource resource);
  // Returns the same descriptor, which counts against the user until the result and all its copies
  // are destroyed.
  std::shared_ptr<const Descriptor> Charged(uint32_t uid,
                                            std::shared_ptr<const Descriptor> descriptor);
  // Checks that the tenant may have `amount` more persistent bytes on a GPU where it has `used`.
  Status CheckGpu(const Uuid& gpu, size_t used, size_t amount);

  // The keys are the RESOURCE in each limit's flag, --max-RESOURCE-per-user.
  std::map<std::string, QuotaUse> Report();

 private:
  Status CheckLocked(uint32_t uid, Resource resource, size_t amount) PEERMAP_REQUIRES(mutex_);
  Charge UseLocked(uint32_t uid, Resource resource, size_t amount) PEERMAP_REQUIRES(mutex_);

  const Limits limits_;
  const Totals totals_;
  Mutex mutex_;
  // A counter lasts as long as its charges.
  std::map<std::pair<uint32_t, Resource>, std::weak_ptr<Counter>> used_ PEERMAP_GUARDED_BY(mutex_);
  // Only for the resources that have a total.
  std::map<Resource, std::shared_ptr<Counter>> used_by_all_ PEERMAP_GUARDED_BY(mutex_);
  size_t sweep_at_ PEERMAP_GUARDED_BY(mutex_) = 0;
  std::map<Resource, uint64_t> refusals_ PEERMAP_GUARDED_BY(mutex_);
};

}  // namespace peermap::internal

#endif  // PEERMAP_DAEMON_REGISTRY_QUOTAS_H_
