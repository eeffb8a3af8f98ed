// The owner's side of a client.
#ifndef PEERMAP_CLIENT_MEMORY_EXPORTER_H_
#define PEERMAP_CLIENT_MEMORY_EXPORTER_H_

#include <functional>
#include <memory>
#include <mutex>
#include <optional>
#include <span>
#include <unordered_map>
#include <vector>

#include "client/connection/timed_lock.h"
#include "client/memory/export_table.h"
#include "common/token.h"

namespace peermap::internal {

struct Range {
  uintptr_t address = 0;
  // 0 for the rest of the allocation.
  size_t size = 0;
};

// Thread-safe.
class Exporter {
 public:
  // Gives the token for a range that lies in another process's memory, and nothing for any other.
  using Forwarder = std::function<std::optional<Result<Token>>(const Range&)>;

  // What a token that is opened in its own process stands for.
  struct Original {
    uintptr_t address = 0;
    std::shared_ptr<void> owned;
  };

  // `client` is what this and the connection are members of.
  Exporter(Connection& connection, const std::weak_ptr<void>& client, Forwarder forwarder)
      : connection_(connection),
        client_(client),
        forwarder_(std::move(forwarder)),
        table_(connection) {}

  // ---- exporter.cc ----

  // The warm path: false for anything but a good range in one registered allocation.
  bool TryExport(const Range& range, Token* token);
  Result<std::vector<Token>> ExportRanges(std::span<const Range> ranges, Deadline deadline);
  Result<Token> ExportEvent(const std::shared_ptr<Event>& event, Deadline deadline);
  std::optional<Original> FindOriginal(ObjectId id);
  size_t size();

  // ---- withdrawal.cc. None of these blocks. ----

  void WithdrawAllocation(uintptr_t base);
  void WithdrawEvent(const Event& event);
  void WithdrawAll();
  // Asks the drivers which allocations have been freed.
  void WithdrawFreed();
  void OnDrained(std::span<const ObjectId> ids);

 private:
  using Entry = ExportTable::Entry;
  using Lock = std::unique_lock<std::mutex>;

  // The exports that one call has added, parts first.
  using Fresh = std::vector<Entry>;

  // ---- export_plan.cc: from pointers to entries. They need `cold_`. ----

  struct Planned {
    // Null for a forwarded token.
    Entry entry;
    Token token;
  };
  Result<Planned> Plan(const Range& range, Fresh* fresh);
  Result<Entry> PlanAllocation(uintptr_t address, Backend* only, Fresh* fresh);
  Result<Entry> PlanPool(const Export& pointer, Fresh* fresh);
  Result<Entry> PlanRange(const Entry& first, const Range& range, Fresh* fresh);
  Result<Entry> Add(const Lock& lock, Export added, Fresh* fresh);

  // ---- exporter.cc ----

  // Asks the drivers for handles and descriptors, and starts registering them. It needs `cold_`.
  Status Send(const Fresh& fresh, Deadline deadline);
  Status Share(const Fresh& fresh, Deadline deadline, size_t* shared);
  void StartRegistering(std::span<const Entry> entries);
  Status AwaitRegistered(const Entry& entry, Deadline deadline);

  // ---- withdrawal.cc ----

  void Withdraw(const Lock& lock, std::span<const ObjectId> ids);
  void Abandon(std::span<const Entry> entries);
  void WatchForFrees(const Lock& lock);

  Connection& connection_;
  const std::weak_ptr<void>& client_;
  const Forwarder forwarder_;
  // One thread at a time adds exports.
  TimedLock cold_;
  // Never held while blocking.
  std::mutex mutex_;
  ExportTable table_;
  bool watching_ = false;
  // What must outlive its withdrawal until no client holds it, and with it the client, to hear
  // that.
  std::unordered_map<ObjectId, std::pair<std::shared_ptr<void>, std::shared_ptr<void>>> draining_;
};

}  // namespace peermap::internal

#endif  // PEERMAP_CLIENT_MEMORY_EXPORTER_H_
