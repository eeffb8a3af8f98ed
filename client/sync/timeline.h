// A counter that streams and hosts signal and wait on, across processes.
#ifndef PEERMAP_CLIENT_SYNC_TIMELINE_H_
#define PEERMAP_CLIENT_SYNC_TIMELINE_H_

#include <functional>
#include <memory>

#include "client/sync/region.h"
#include "client/sync/stream_batch.h"
#include "client/sync/timeline_memory.h"
#include "common/os/mutex.h"

namespace peermap::internal {

// One handle on a timeline. Operations that it has queued on streams keep it alive. Thread-safe.
class Timeline final : public Watched, public std::enable_shared_from_this<Timeline> {
 public:
  static Result<std::shared_ptr<Timeline>> Create(std::shared_ptr<Client> client,
                                                  const HandlePolicy& policy, bool signals);
  static Result<std::shared_ptr<Timeline>> Open(std::shared_ptr<Client> client,
                                                const HandlePolicy& policy, const Token& token,
                                                bool signals, Deadline deadline);
  Timeline(const Timeline&) = delete;
  Timeline& operator=(const Timeline&) = delete;
  ~Timeline() override;

  Result<Token> Export(const Access& access, Deadline deadline) const;
  // Every process's waits on it flush from now on.
  void MarkRdmaTarget(FlushScope scope) const;
  const HandlePolicy& policy() const { return policy_; }
  // It is called once, on the I/O thread, before a stream that waits on this handle is released.
  void OnEnd(std::function<void()> callback);
  // The application is done with it.
  void Close();

  // The highest value that was truly reached.
  uint64_t Value() const;
  Status Signal(uint64_t value);
  Status Wait(uint64_t value, Deadline deadline);
  Status Signal(Stream& stream, uint64_t value);
  Status Wait(Stream& stream, uint64_t value);

  // Lets signals and waits be captured in a graph. Each launch adds `step` to their values.
  Status SetReplayStep(uint64_t step);

  void Patrol() override;
  void BeforeRelease() override;
  Seat& seat() override { return *seat_; }

 private:
  class Queued;
  class Captured;
  using Loss = TimelineMemory::Loss;

  explicit Timeline(std::shared_ptr<Region> region);
  static Result<std::shared_ptr<Timeline>> Join(std::shared_ptr<Region> region,
                                                const HandlePolicy& policy, bool signals);
  Status CheckSignal(uint64_t value) const;
  FlushScope RdmaTarget() const;
  Status EnqueueWait(Stream& stream, uint64_t value);
  // In captured_timeline.cc.
  Status Capture(StreamBatch& batch, uint64_t value, bool signals);
  Result<uintptr_t> AddressFor(const Stream& stream) const;
  bool HasSignaller() const;
  void NoticeLoss();
  // Ends the timeline at its current value. Waits for any higher value fail.
  void Lose(Loss why);
  // Why that value will never be reached, if it will not.
  Status FailureAt(uint64_t value) const;

  const std::shared_ptr<Region> region_;
  TimelineMemory& shared_;
  Seat* seat_ = nullptr;
  std::shared_ptr<void> death_flag_;
  bool signals_ = false;
  HandlePolicy policy_;
  // The value of its highest stream signal.
  std::atomic<uint64_t> queued_ = 0;
  // The loss for which Patrol has closed the gates.
  uint64_t released_ = 0;
  // Held while `on_end_` runs, so that it is never called after Close.
  Mutex on_end_mutex_;
  std::function<void()> on_end_ PEERMAP_GUARDED_BY(on_end_mutex_);

  Mutex capture_mutex_;
  uint64_t replay_step_ PEERMAP_GUARDED_BY(capture_mutex_) = 0;
  // The latest graph capture with a signal, and the first value that it signals.
  uint64_t capture_ PEERMAP_GUARDED_BY(capture_mutex_) = 0;
  uint64_t first_captured_ PEERMAP_GUARDED_BY(capture_mutex_) = 0;
};

}  // namespace peermap::internal

#endif  // PEERMAP_CLIENT_SYNC_TIMELINE_H_
