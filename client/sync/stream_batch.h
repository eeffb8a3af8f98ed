// Enqueues one operation's steps on a stream. Consecutive waits and writes are submitted as one
// batch. After a step fails, the later steps do nothing and End returns the failure.
#ifndef PEERMAP_CLIENT_SYNC_STREAM_BATCH_H_
#define PEERMAP_CLIENT_SYNC_STREAM_BATCH_H_

#include <array>
#include <memory>

#include "client/sync/stream_monitor.h"

namespace peermap::internal {

// After a step fails, the later ones do nothing and End gives the failure.
class StreamBatch {
 public:
  struct Role {
    bool waits = false;
    // As in StreamMonitor::Entry.
    bool decides = false;
    bool rechecked = false;
    bool vouches = false;
    // If the last step is a write, its cell and value. That saves a GPU a write of its own.
    const Cell* end = nullptr;
    uint64_t end_value = 0;
  };

  enum class Use : uint8_t {
    kPlain,
    // The stream may be capturing a graph. Begin is then not called; see replay.h.
    kCapturable,
    // It is one of the library's streams. In the second case it has unrelated work.
    kOwn,
    kOwnShared,
  };

  // Makes every check that can fail, so that it can be called before peers learn of the operation.
  static Result<StreamBatch> For(Stream& stream, Use use = Use::kPlain);

  const StreamMonitor::StreamKey& key() const { return key_; }
  ContextKey context() const { return StreamMonitor::ContextOf(key_); }
  // The id of the graph capture, or 0.
  uint64_t capture() const { return capture_; }
  Stream& stream() const { return *stream_; }
  // Whether the waits of other streams hold all the hardware queues.
  bool crowded() const { return room_ == StreamMonitor::Room::kCrowded; }
  // Whether the operation could be failed to end a deadlock, and yet be run later.
  bool may_deadlock() const { return room_ != StreamMonitor::Room::kFree; }

  // Before the first step.
  void Begin(std::shared_ptr<Operation> operation, Role role);
  // `gate` is the address of the gate of the process's seat.
  void Wait(uintptr_t cell, uint64_t value, uintptr_t gate, SleepFlag* sleep = nullptr);
  // For a baton, a cell that only this process's streams write, or one whose gate comes later.
  void WaitUngated(uintptr_t cell, uint64_t value) { Add({cell, value, true}); }
  // See CellStep for `quiet`.
  void Write(uintptr_t cell, uint64_t value, bool quiet = false) {
    Add(last_write_ = {.address = cell, .value = value, .quiet = quiet});
  }
  void Write(uintptr_t cell, uint64_t value, SleepFlag* sleep) {
    Add(last_write_ = {.address = cell, .value = value, .sleep = sleep});
  }
  void WriteHalf(uintptr_t cell, uint32_t value) { Add({cell, value, false, /*narrow=*/true}); }
  void Copy(uintptr_t to, uintptr_t from, size_t size);
  // As Stream::ApplyStrided and ApplyReduction.
  void Copy(const StridedCopy& copy, uintptr_t guard);
  void Reduce(const Reduction& job, uintptr_t guard);
  void Call(void (*function)(void*), void* argument);
  // Only in a graph capture.
  GraphTips GetTips();
  void SetTips(const GraphTips& tips);
  // Enqueues the steps so far, and says whether all is well.
  bool Flush();
  // After a failure the operation has failed for its peers too.
  Status End();

 private:
  StreamBatch(Stream& stream, StreamMonitor::StreamKey key)
      : stream_(&stream), key_(std::move(key)) {}

  void Add(const CellStep& step);

  Stream* stream_;
  StreamMonitor::StreamKey key_;
  StreamMonitor::Room room_ = StreamMonitor::Room::kFree;
  uint64_t capture_ = 0;
  StreamWord passed_;
  // These two stay valid after `passed_` is moved to the monitor. They are unset if the operation
  // does not need that word.
  Cell* passed_cell_ = nullptr;
  uintptr_t passed_address_ = 0;
  std::shared_ptr<Operation> operation_;
  std::array<CellStep, kMaxCellSteps> steps_{};
  size_t count_ = 0;
  CellStep last_write_;
  Status status_;
};

}  // namespace peermap::internal

#endif  // PEERMAP_CLIENT_SYNC_STREAM_BATCH_H_
