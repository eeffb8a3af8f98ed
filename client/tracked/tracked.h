// One handle on a tracked buffer.
#ifndef PEERMAP_CLIENT_TRACKED_TRACKED_H_
#define PEERMAP_CLIENT_TRACKED_TRACKED_H_

#include <unistd.h>

#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <vector>

#include "client/sync/region.h"
#include "client/sync/stream_monitor.h"
#include "client/tracked/tracked_memory.h"

namespace peermap::internal {

enum class Mode : uint8_t { kRead = 1, kWrite, kOverwrite };

// A device, and a context on it.
struct Site {
  Backend* backend = nullptr;
  DeviceContext place;
  Uuid uuid{};

  static Result<Site> At(Backend& backend, const DeviceContext& place);
  bool on_host() const { return backend->kind() == BackendKind::kHost; }
};

// Operations that it has queued on streams keep it alive. Thread-safe.
class Tracked final : public Watched, public std::enable_shared_from_this<Tracked> {
 public:
  using Turn = TrackedMemory::Turn;
  using Copy = TrackedMemory::Copy;

  // A copy of the buffer, as mapped at one site.
  struct Reached {
    uintptr_t address = 0;
    std::shared_ptr<void> kept;
  };
  // One migration that must happen before a command can run.
  struct Hop {
    size_t from = 0;
    size_t to = 0;
    Reached source;
    Reached target;
    // Null for the command's own stream.
    std::shared_ptr<Stream> helper;
  };
  // How a command gets the buffer. It is valid only while the shared lock is held.
  struct Route {
    std::vector<Hop> hops;
    size_t copy = 0;
    Reached reached;
  };
  // A turn that has been planned: offsets of cells in the shared memory, with their values.
  struct Planned {
    size_t turn = 0;
    uint64_t number = 0;
    std::vector<std::pair<size_t, uint64_t>> waits;
  };
  // Work that a route needs first, and that must run without the shared lock.
  using Preparation = std::function<Status(Deadline)>;

  struct Info {
    uint64_t writes = 0;
    uint64_t migrations = 0;
    uint32_t valid_copies = 0;
    uint32_t readers = 0;
    int32_t writer_pid = 0;
  };
  struct Unlock {
    void operator()(Tracked* tracked) const {
      tracked->memory_.lock.store(0, std::memory_order_release);
    }
  };
  using SharedLock = std::unique_ptr<Tracked, Unlock>;

  // ---- tracked.cc: opening, closing and failures ----

  static Result<std::shared_ptr<Tracked>> Create(std::shared_ptr<Client> client,
                                                 const HandlePolicy& policy, size_t size,
                                                 const Access& access);
  static Result<std::shared_ptr<Tracked>> Open(std::shared_ptr<Client> client,
                                               const HandlePolicy& policy, const Token& token,
                                               Deadline deadline);
  Tracked(const Tracked&) = delete;
  Tracked& operator=(const Tracked&) = delete;
  ~Tracked() override;

  Result<Token> Export(Deadline deadline);
  Result<Info> GetInfo(Deadline deadline);
  // With `fills_only`, waits only for this handle's migrations to the host.
  Status Synchronize(Deadline deadline, bool fills_only = false);
  // Gives up this handle's copies. Returns whether the contents must be saved on the host for the
  // other processes.
  Result<bool> BeginClosing(Deadline deadline);
  void Close() const;

  size_t size() const { return size_; }
  const HandlePolicy& policy() const { return policy_; }
  // The same in every process, and for no other buffer.
  uint64_t identity() const { return identity_; }
  Region& region() const { return *region_; }
  // Must be held to call the functions in routing.cc.
  TimedLock& planning() { return planning_; }
  Result<SharedLock> Lock(Deadline deadline);

  Status Failure() const;
  void Lose();
  // For a turn that its stream will never end.
  void GiveUp(size_t turn, uint64_t number);
  void Patrol() override;
  Seat& seat() override { return memory_.seats.at(seat_); }

  // ---- turns.cc: under the shared lock ----

  // Forgets the turns that have ended. Returns whether there is room for another command's turns.
  bool Tidy();
  Planned PlanFill(const Hop& hop, uint64_t stream);
  Planned PlanUse(const Route& route, Mode mode, uint64_t stream);

  // ---- routing.cc: under the shared lock ----

  // Nothing, if there is a preparation to be run first.
  Result<std::optional<Route>> FindRoute(const Site& site, Mode mode, Preparation* preparation);

 private:
  // A copy's id, and a site's backend and device context id.
  using ReachKey = std::tuple<ObjectId, BackendKind, uint64_t>;

  Tracked(std::shared_ptr<Region> region, std::shared_ptr<Region> host, const HandlePolicy& policy);
  // ---- tracked.cc ----
  static Result<std::shared_ptr<Tracked>> Join(std::shared_ptr<Region> region,
                                               std::shared_ptr<Region> host,
                                               const HandlePolicy& policy);
  Status TakeSeat();
  // Returns whether the turn can be dropped without losing data.
  bool Forgo(Turn& turn) const;
  void SettleDead(size_t seat);
  std::span<Copy> copies() const;
  bool IsValid(const Copy& copy) const;
  bool IsOrphan(const Copy& copy) const;

  // ---- turns.cc ----
  std::span<uint16_t> open() const;
  Turn& TurnAt(size_t index) const { return memory_.turns.at(index % TrackedMemory::kTurns); }
  Planned Begin(Turn::Kind kind, uint64_t stream, std::vector<std::pair<size_t, uint64_t>> waits,
                size_t target = 0);
  void WaitFor(size_t index, uint64_t stream,
               std::vector<std::pair<size_t, uint64_t>>* waits) const;
  std::vector<std::pair<size_t, uint64_t>> WaitsForProducer(size_t copy, uint64_t stream);

  // ---- routing.cc ----
  // Each sets `preparation` and gives nothing if it cannot answer yet.
  std::optional<Reached> Reach(size_t copy, const Site& site, Preparation* preparation);
  std::optional<size_t> FindCopyAt(const Site& site, bool writes, Preparation* preparation);
  Result<std::vector<Hop>> FindHops(size_t target, const Site& site, Preparation* preparation);
  Result<std::optional<Hop>> FindHopToHost(Preparation* preparation);
  bool IsReachable(size_t copy, const Site& site) const;
  // Whether the copy's owner has left and this handle has not mapped the copy.
  bool IsGone(const Copy& copy) const;
  Status MapCopy(const Token& token, const Uuid& device, const Site& site, Deadline deadline);
  Status AddCopy(const Site& site, Deadline deadline);
  void ForgetOldCopies();

  const std::shared_ptr<Region> region_;
  const std::shared_ptr<Region> host_;
  TrackedMemory& memory_;
  const size_t size_;
  const HandlePolicy policy_;
  uint64_t identity_ = 0;
  const pid_t pid_ = getpid();
  Access access_;
  size_t seat_ = 0;
  std::shared_ptr<void> death_flag_;
  // Whether Patrol has closed the gates for the loss.
  bool released_ = false;

  TimedLock planning_;
  // A failure says why that site cannot use that copy.
  std::map<ReachKey, Result<Reached>> reached_;
  std::map<Uuid, std::pair<Site, std::shared_ptr<Stream>>> helpers_;
};

}  // namespace peermap::internal

#endif  // PEERMAP_CLIENT_TRACKED_TRACKED_H_
