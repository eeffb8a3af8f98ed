// One send or receive, from its posting until nothing refers to it any more.
#ifndef PEERMAP_CLIENT_CHANNELS_TRANSFER_H_
#define PEERMAP_CLIENT_CHANNELS_TRANSFER_H_

#include <memory>
#include <optional>
#include <vector>

#include "client/channels/channel_memory.h"
#include "client/channels/staging.h"
#include "client/sync/mover.h"
#include "client/sync/posted.h"
#include "common/os/mutex.h"

namespace peermap::internal {

class ChannelEnd;

// What a transfer needs of its channel.
struct Mooring {
  // Keeps the channel's shared memory alive.
  std::shared_ptr<ChannelEnd> end;
  ChannelMemory* memory = nullptr;
  // The address of `memory` as the end's streams see it.
  uintptr_t device_base = 0;
  Seat* seat = nullptr;
  ContextKey context;

  uintptr_t AddressOf(const Cell& cell) const {
    return device_base + (reinterpret_cast<uintptr_t>(&cell) - reinterpret_cast<uintptr_t>(memory));
  }
};

// The path that the bytes take on this side, and the resources that must stay alive for it.
struct Route {
  // The caller's buffer.
  Block buffer;
  // Either side's staging ring, or the peer's buffer. Empty for a first that has offered its own
  // buffer.
  Block far;
  std::shared_ptr<Region> ring;
  std::shared_ptr<void> view;
  // An intermediate buffer for copying between host-only memory and device-only memory.
  Block scratch;
  std::shared_ptr<Region> scratch_region;

  void Move(Mover& mover, StreamBatch& batch, const Block& to, const Block& from,
            size_t size) const;
};

// A send or receive that has made an offer or taken one.
struct Matched {
  Slot* slot = nullptr;
  Posting posting;
  // For the second: the validated copy of the offer.
  std::optional<Posting> taken;
  Route route;
};

// How many of the process's sends and receives have gone each way.
struct TransferCounts {
  std::atomic<uint64_t> direct = 0;
  std::atomic<uint64_t> staged = 0;
};

// Thread-safe, once it has been started.
class Transfer final : public Operation,
                       public Posted,
                       public std::enable_shared_from_this<Transfer> {
 public:
  Transfer(Mooring mooring, Matched matched);
  Transfer(const Transfer&) = delete;
  Transfer& operator=(const Transfer&) = delete;
  ~Transfer() override;

  // Enqueues the transfer. Unless `blocks` is set, the caller's stream only signals that it has
  // reached this point.
  Status Start(StreamBatch batch, bool blocks);

  // Whether the streams' waits for it have ended.
  bool Complete() const { return final_cell() >= Slot::kDone; }
  bool IsAwaitedBy(const StreamMonitor::StreamKey& stream);
  bool IsTaken() const { return slot_.taken != 0; }
  // Fails the transfer, unless the bytes have already been copied.
  void Fail(Fault fault);
  // Returns true, once, if Fail must wait until the monitor has spoilt the stream's later work. A
  // blocking second may be making its copy, and then has no gate between it and that work.
  bool PostponeFailure();
  bool IsPostponed() const { return postponed_; }
  // Returns whether the transfer is complete, and if so releases the peer's buffer and the rings.
  // The caller must serialise calls.
  bool Finish();
  // Releases the transfer's waits for the peer. The peer must no longer be able to touch the
  // memory.
  void Release();

  Status Failure() const override;
  Status ExpectedFailure() const override;
  void Spoil() override;
  void Break() override;
  void Abandon() override;
  void SayBlockedBy(uint64_t label) override { RaiseCell(slot_.blocked_by, label); }
  uint64_t AwaitsLabel() const override;
  std::string Describe() const override;
  void EndDeadlock() override;
  bool CopiesLater() const override;

 private:
  void EnqueueWait(StreamBatch& batch) override { WaitFor(batch, final_cell(), Slot::kDone); }
  void NoteAwaitedBy(const StreamMonitor::StreamKey& stream) override;
  bool AwaitEnd(Deadline deadline) const override;
  Outcome GetOutcome() const override;

  Status Explain(Fault fault) const;
  bool first() const { return !taken_; }
  // A first that has offered its buffer has no more to do.
  bool passive() const { return first() && !through_ring_; }
  Cell& final_cell() const { return first() && through_ring_ ? slot_.first : slot_.second; }
  void WaitFor(StreamBatch& batch, const Cell& cell, uint64_t value) const;
  // Writes this side's cell.
  void SayProgress(StreamBatch& batch, uint64_t pieces) const;
  Status StartOn(StreamBatch& batch, bool blocks);
  Status GuardCopies(const StreamBatch& batch);
  // Enqueues this side's steps.
  void Enqueue(StreamBatch& batch);
  void EnqueueAsSecond(StreamBatch& batch, const Posting& offered);
  void EnqueueThroughRing(StreamBatch& batch);

  const Mooring mooring_;
  Slot& slot_;
  const Posting posting_;
  const std::optional<Posting> taken_;
  // Used only while enqueuing, and by Finish.
  Route route_;
  const bool through_ring_;
  Mover mover_;
  // Set to end a deadlock. The copies, which the stream will still reach, then do nothing.
  StreamWord guard_;
  // Whether the copies read `guard_`. Only kernels and host functions can.
  std::atomic<bool> guarded_ = false;
  // Whether a deadlock has been ended before this side's unguarded copies.
  std::atomic<bool> overtaken_ = false;

  Mutex mutex_;
  std::optional<StreamMonitor::StreamKey> awaited_by_ PEERMAP_GUARDED_BY(mutex_);
  // Whether the gates have been closed for its failure.
  std::atomic<bool> announced_ = false;
  std::atomic<bool> started_ = false;
  // Assumed until Start is called.
  std::atomic<bool> blocks_ = true;
  std::atomic<bool> postponed_ = false;
};

// Enqueues a transfer on a stream that is capturing a graph.
Result<std::shared_ptr<Posted>> CaptureTransfer(StreamBatch& batch, const Mooring& mooring,
                                                Matched matched, bool blocks);

}  // namespace peermap::internal

#endif  // PEERMAP_CLIENT_CHANNELS_TRANSFER_H_
