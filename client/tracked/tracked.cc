// Opening and closing a handle, and recovery when a process fails.
#include "client/tracked/tracked.h"

#include <sched.h>

#include <algorithm>

#include "common/os/mutex.h"
#include "common/os/random.h"
#include "common/protocol/ledger.h"

namespace peermap::internal {
namespace {

// The lock is held for microseconds, so even a poll waits for it.
constexpr auto kLeastPlanWait = std::chrono::milliseconds(100);
constexpr auto kLongestDoze = std::chrono::milliseconds(10);
constexpr int64_t kHauntingTime = 10'000'000'000;

enum SeatState : uint8_t { kFree, kClaimed, kTaken };

}  // namespace

Result<Site> Site::At(Backend& backend, const DeviceContext& place) {
  struct Known {
    Mutex mutex;
    std::map<std::pair<BackendKind, uint64_t>, Site> sites PEERMAP_GUARDED_BY(mutex);
  };
  auto& known = PerProcess<Known>();
  const MutexLock lock(known.mutex);
  if (const auto found = known.sites.find({backend.kind(), place.id}); found != known.sites.end()) {
    return found->second;
  }
  Site site{&backend, place};
  PEERMAP_LET(site.place.device, backend.DeviceOf(place));
  PEERMAP_LET(const DeviceInfo info, backend.GetDeviceInfo(site.place.device));
  site.uuid = info.uuid;
  return known.sites[{backend.kind(), place.id}] = site;
}

Tracked::Tracked(std::shared_ptr<Region> region, std::shared_ptr<Region> host,
                 const HandlePolicy& policy)
    : region_(std::move(region)),
      host_(std::move(host)),
      memory_(region_->As<TrackedMemory>()),
      size_(host_->size()),
      policy_(policy) {}

Result<std::shared_ptr<Tracked>> Tracked::Create(std::shared_ptr<Client> client,
                                                 const HandlePolicy& policy, size_t size,
                                                 const Access& access) {
  PEERMAP_LET(auto host, Region::Create(client, size));
  PEERMAP_LET(auto region, Region::Create(std::move(client), sizeof(TrackedMemory)));
  auto& memory = region->As<TrackedMemory>();
  memory.layout = TrackedMemory::kLayout;
  memory.identity = Random<uint64_t>();
  memory.size = size;
  memory.user_count = access.users.size();
  memory.group_count = access.groups.size();
  std::ranges::copy(access.users, memory.users.begin());
  std::ranges::copy(access.groups, memory.groups.begin());
  memory.copy_count = 1;
  memory.copies[0].version = 1;
  return Join(std::move(region), std::move(host), policy);
}

Result<std::shared_ptr<Tracked>> Tracked::Open(std::shared_ptr<Client> client,
                                               const HandlePolicy& policy, const Token& token,
                                               Deadline deadline) {
  PEERMAP_LET(auto region,
              Region::Open(client, token, Token::Names::kTracked, sizeof(TrackedMemory), deadline));
  const auto& memory = region->As<TrackedMemory>();
  if (memory.layout != TrackedMemory::kLayout) {
    return Fail(Code::kUnsupported,
                "the tracked buffer is of a later release; upgrade this library");
  }
  PEERMAP_LET(auto host, Region::Open(std::move(client), Token(memory.copies[0].token),
                                      Token::Names::kMemory, memory.size, deadline));
  return Join(std::move(region), std::move(host), policy);
}

Result<std::shared_ptr<Tracked>> Tracked::Join(std::shared_ptr<Region> region,
                                               std::shared_ptr<Region> host,
                                               const HandlePolicy& policy) {
  // The I/O thread may drop the last reference, and calls no driver.
  std::shared_ptr<Tracked> tracked(
      new Tracked(std::move(region), std::move(host), policy),
      [](Tracked* last) { Background().Post([last] { delete last; }); });
  const TrackedMemory& memory = tracked->memory_;
  tracked->identity_ = memory.identity;
  Access& access = tracked->access_;
  access.users.assign(memory.users.begin(),
                      memory.users.begin() + std::min<size_t>(memory.user_count, kMaxAdmitted));
  access.groups.assign(memory.groups.begin(),
                       memory.groups.begin() + std::min<size_t>(memory.group_count, kMaxAdmitted));
  const Region& shared = *tracked->region_;
  if (!shared.created() && !shared.owner().same_user) access.Add({.users = {shared.owner().uid}});
  PEERMAP_TRY(tracked->TakeSeat());
  PerProcess<StreamMonitor>().Watch(shared.client(), tracked);
  return tracked;
}

Status Tracked::TakeSeat() {
  for (seat_ = 0; seat_ < TrackedMemory::kSeats; ++seat_) {
    Seat& candidate = seat();
    if (candidate.state == kTaken && candidate.Dead()) SettleDead(seat_);
    if (uint32_t free = kFree; !candidate.state.compare_exchange_strong(free, kClaimed)) continue;
    candidate.pulse = 0;
    candidate.gate = Seat::kOpen;
    Result<std::shared_ptr<void>> death_flag =
        region_->client().connection().page().death_flags().Tie(candidate.pulse);
    candidate.state = death_flag.ok() ? kTaken : kFree;
    PEERMAP_LET(death_flag_, std::move(death_flag));
    return {};
  }
  return Fail(Code::kExhausted, "a tracked buffer may be open at most ", TrackedMemory::kSeats,
              " times at once");
}

Tracked::~Tracked() {
  for (const auto& [device, helper] : helpers_) PerProcess<StreamMonitor>().Forget(*helper.second);
  if (!death_flag_) return;
  for (Copy& copy : copies().subspan(1)) {
    if (copy.seat == seat_) copy.orphaned = 1;
  }
  seat().pulse = 0;
  death_flag_ = nullptr;
  seat().state = kFree;
}

Result<Token> Tracked::Export(Deadline deadline) {
  if (!region_->created()) return region_->Export(Token::Names::kTracked, {}, deadline);
  PEERMAP_LET(const TimedLock::Held planning, planning_.Take(deadline));
  PEERMAP_LET(const Token host, host_->Export(Token::Names::kMemory, access_, deadline));
  if (memory_.copies[0].token.id != host.id) memory_.copies[0].token = host;
  return region_->Export(Token::Names::kTracked, access_, deadline);
}

Result<Tracked::SharedLock> Tracked::Lock(Deadline deadline) {
  std::optional<Deadline> until;
  for (uint32_t holder = 0;
       !memory_.lock.compare_exchange_strong(holder, seat_ + 1, std::memory_order_acquire);
       holder = 0) {
    // Patrol finds a holder that has died.
    PEERMAP_TRY(Failure());
    if (!until) until = std::max(deadline, Deadline::In(kLeastPlanWait));
    if (until->passed())
      return Fail(Code::kTimeout, "another process has the buffer locked; is it paused?");
    sched_yield();
  }
  return SharedLock(this);
}

std::span<Tracked::Copy> Tracked::copies() const {
  return std::span(memory_.copies)
      .first(std::clamp<size_t>(memory_.copy_count, 1, TrackedMemory::kCopies));
}

bool Tracked::IsValid(const Copy& copy) const { return copy.version == memory_.writes + 1; }

bool Tracked::IsOrphan(const Copy& copy) const {
  return &copy != memory_.copies.data() &&
         (copy.orphaned != 0 || memory_.seats.at(copy.seat % TrackedMemory::kSeats).Dead());
}

Result<Tracked::Info> Tracked::GetInfo(Deadline deadline) {
  PEERMAP_LET(const SharedLock lock, Lock(deadline));
  Tidy();
  PEERMAP_TRY(Failure());
  Info info{
      .writes = memory_.writes, .migrations = memory_.migrations, .writer_pid = memory_.writer_pid};
  for (const Copy& copy : copies()) info.valid_copies += IsValid(copy) ? 1 : 0;
  for (const uint16_t index : open()) info.readers += TurnAt(index).kind != Turn::kWrite ? 1 : 0;
  return info;
}

Status Tracked::Synchronize(Deadline deadline, bool fills_only) {
  std::vector<std::pair<const Cell*, uint64_t>> ends;
  {
    PEERMAP_LET(const SharedLock lock, Lock(deadline));
    for (const uint16_t index : open()) {
      const Turn& turn = TurnAt(index);
      if (fills_only && (turn.seat != seat_ || turn.kind < Turn::kFill || turn.target != 0))
        continue;
      ends.emplace_back(&turn.done, turn.number);
    }
  }
  for (const auto& [cell, number] : ends) {
    while (!AwaitCell(*cell, number, std::min(deadline, Deadline::In(kLongestDoze)))) {
      PEERMAP_TRY(Failure());
      if (deadline.passed()) return Fail(Code::kTimeout, "a command on the buffer has not ended");
    }
  }
  return Failure();
}

Result<bool> Tracked::BeginClosing(Deadline deadline) {
  PEERMAP_LET(const SharedLock lock, Lock(deadline));
  Tidy();
  bool mine = false;
  bool elsewhere = false;
  for (Copy& copy : copies()) {
    const bool own = &copy != memory_.copies.data() && copy.seat == seat_ && copy.orphaned != 1;
    if (own) copy.orphaned = Copy::kLeaving;
    mine |= own && IsValid(copy);
    elsewhere |= IsValid(copy) && !IsOrphan(copy);
  }
  const auto others =
      std::ranges::count_if(memory_.seats,
                            [](const Seat& one) { return one.state != kFree && !one.Dead(); }) -
      1;
  return mine && !elsewhere && others > 0;
}

void Tracked::Close() const {
  region_->Withdraw();
  host_->Withdraw();
}

Status Tracked::Failure() const {
  if (memory_.lost == 0) return {};
  return Fail(Code::kPeerLost,
              "the tracked buffer is lost: a command that wrote it, or a copy that others ",
              "waited for, has failed or its process has died; make a new one");
}

void Tracked::Lose() {
  memory_.lost = 1;
  CloseGates(memory_.seats);
}

bool Tracked::Forgo(Turn& turn) const {
  // A copy of the failed process's own that nobody has counted on can simply be forgotten.
  Turn::Kind kind = turn.kind;
  const Copy& target = memory_.copies.at(turn.target % TrackedMemory::kCopies);
  if (kind == Turn::kFill && turn.target != 0 && target.seat == turn.seat &&
      turn.kind.compare_exchange_strong(kind, Turn::kFailedFill)) {
    kind = Turn::kFailedFill;
  }
  return kind == Turn::kRead || kind == Turn::kFailedFill;
}

void Tracked::GiveUp(size_t index, uint64_t number) {
  Turn& turn = TurnAt(index);
  if (turn.number != number || turn.Ended()) return;
  if (!Forgo(turn)) return Lose();
  turn.haunted_until = MonotonicNow() + kHauntingTime;
  RaiseCell(turn.done, number);
  WakeCell(turn.done);
}

void Tracked::SettleDead(size_t dead) {
  Seat& empty = memory_.seats.at(dead);
  if (uint32_t taken = kTaken;
      !empty.Dead() || !empty.state.compare_exchange_strong(taken, kClaimed))
    return;
  if (empty.Dead()) {
    // It may have left a plan half made.
    if (memory_.lock == dead + 1) Lose();
    // Before any turn is ended, since a waiter waits for a stream's last one alone.
    for (Turn& turn : memory_.turns) {
      if (!turn.Ended() && turn.seat == dead && !Forgo(turn)) Lose();
    }
    for (size_t index = 0; index < TrackedMemory::kTurns; ++index) {
      const uint64_t number = TurnAt(index).number;
      if (TurnAt(index).seat == dead) GiveUp(index, number);
    }
    for (Copy& copy : copies().subspan(1)) {
      if (copy.seat == dead) copy.orphaned = 1;
    }
  }
  empty.state = empty.Dead() ? kFree : kTaken;
}

void Tracked::Patrol() {
  for (size_t one = 0; one < TrackedMemory::kSeats; ++one) SettleDead(one);
  if (memory_.lost == 0) return;
  // The process that marked the loss may have died before closing the gates.
  if (!std::exchange(released_, true)) CloseGates(memory_.seats);
  // Repeated at every patrol, since a write that was already queued can overwrite the value.
  for (Turn& turn : memory_.turns) {
    if (turn.done != kCellLimit) StoreCell(turn.done, kCellLimit);
  }
}

}  // namespace peermap::internal
