// One rank's part in one collective, from its posting until nothing refers to it any more.
#ifndef PEERMAP_CLIENT_COLLECTIVES_COLLECTIVE_H_
#define PEERMAP_CLIENT_COLLECTIVES_COLLECTIVE_H_

#include <memory>

#include "client/collectives/member.h"
#include "client/collectives/work.h"

namespace peermap::internal {

// A rank's part, once the shares have been assigned.
struct Part {
  Offering offering;
  Shares shares = 0;
  Work work;
  // If it is set, the work is left undone after the end of a deadlock has released the other ranks.
  StreamWord guard;
};

// Thread-safe, once it has been started or dismissed.
class Collective final : public Operation,
                         public Posted,
                         public std::enable_shared_from_this<Collective> {
 public:
  // `to_device` turns the board's addresses into those of the batch's device.
  Collective(std::shared_ptr<Member> member, uint64_t number, const Signature& signature,
             size_t shares, const StreamBatch& batch, uintptr_t to_device);

  uint64_t number() const { return round_.number(); }
  const Round& round() const { return round_; }

  // Enqueues the rank's part. With `awaited`, somebody may wait for the request.
  Status Start(StreamBatch& batch, const Setting& setting, Part part, bool awaited);
  // Instead of Start, if the stream will not use the round. Call Dismiss before any fault that the
  // caller reports itself, and Leave when the round has been read for the last time.
  void Dismiss() { dismissed_ = true; }
  void Leave();

  // These are called under the Member's mutex. Finish returns whether the round can be retired, and
  // if so releases the buffers.
  bool Finish();
  void Patrol(std::span<const Departure> departures);

  Status Failure() const override;
  void Spoil() override { Fail(Round::Fault::kSpoilt, member_->rank()); }
  void Break() override { GiveUp(Round::Fault::kAbandoned); }
  void Abandon() override;
  std::string Describe() const override;
  void SayBlockedBy(uint64_t label) override;
  uint64_t AwaitsLabel() const override;
  void EndDeadlock() override { GiveUp(Round::Fault::kDeadlock); }

 private:
  void EnqueueWait(StreamBatch& batch) override;
  bool AwaitEnd(Deadline deadline) const override { return AwaitCell(*final_, number(), deadline); }

  BoardMemory::Entry& entry() const { return round_.entry(member_->rank()); }
  int ranks() const { return member_->board().ranks(); }
  uintptr_t AddressOf(const Cell& cell) const {
    return reinterpret_cast<uintptr_t>(&cell) + to_device_;
  }
  void AwaitGate(StreamBatch& batch) const;
  void AwaitRanks(StreamBatch& batch) const;
  bool IsReady(int rank) const { return round_.entry(rank).ready >= number(); }
  // Whether the work is done or, for a barrier, whether every rank has reached it.
  bool IsDone() const;
  // Returns the round's failure. If the work is done without one, all ranks will see a success.
  Status Settle() const;
  void Fail(Round::Fault fault, int rank) const;
  // Fails it, and lets the other ranks go on without this one.
  void GiveUp(Round::Fault fault);
  void Release(std::span<const Departure> departures) const;

  const std::shared_ptr<Member> member_;
  const Round round_;
  const Signature signature_;
  // How many shares there are. A barrier has none.
  const size_t shares_;
  const uintptr_t to_device_;
  // Set before the stream can fail it.
  Shares own_shares_ = 0;
  StreamWord guard_;
  // Used only while enqueuing, and by Finish.
  Part part_;
  Mover mover_;
  // The cell that the stream writes last. Null until all has been enqueued.
  std::atomic<const Cell*> final_ = nullptr;
  std::atomic<bool> dismissed_ = false;
  bool announced_ = false;

  mutable Mutex mutex_;
  // Set before the round is retired, since its fault is then lost.
  std::optional<Status> outcome_ PEERMAP_GUARDED_BY(mutex_);
};

}  // namespace peermap::internal

#endif  // PEERMAP_CLIENT_COLLECTIVES_COLLECTIVE_H_
