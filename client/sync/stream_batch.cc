#include "client/sync/stream_batch.h"

#include <bit>

#include "client/connection/process.h"
#include "client/memory/import/closer.h"

namespace peermap::internal {

Result<StreamBatch> StreamBatch::For(Stream& stream, Use use) {
  const Result<StreamMonitor::StreamKey> key = StreamMonitor::KeyOf(stream);
  if (use == Use::kCapturable && key.status().code() == Code::kUnsupported) {
    StreamBatch batch(stream, {stream.backend(), stream.place().id, 0});
    PEERMAP_LET(batch.capture_, stream.IdentifyCapture());
    if (batch.capture_ != 0) return batch;
  }
  PEERMAP_TRY(key.status());
  StreamBatch batch(stream, *key);
  PEERMAP_LET(batch.room_,
              PerProcess<StreamMonitor>().Admit(*key, stream.queues(), use >= Use::kOwn));
  if (use == Use::kOwnShared) batch.room_ = StreamMonitor::Room::kSharesStream;
  PEERMAP_LET(batch.passed_, PerProcess<StreamWords>().Take(stream));
  return batch;
}

void StreamBatch::Begin(std::shared_ptr<Operation> operation, Role role) {
  operation_ = operation;
  const bool on_gpu = stream_->backend() != BackendKind::kHost;
  // The operation's own cell does not always show the stream's progress: others may raise it early,
  // as ending a deadlock does. That is tolerable on a GPU, where unpinning waits for the stream,
  // but not on the host.
  if (role.end == nullptr || !on_gpu || room_ != StreamMonitor::Room::kFree) {
    role.end = passed_cell_ = &passed_.cell();
    role.end_value = 1;
    passed_address_ = passed_.address();
  }
  PerProcess<StreamMonitor>().Add(
      key_, stream_->place(),
      {.operation = std::move(operation),
       .room = room_,
       .waits = role.waits,
       .decides = role.decides,
       .rechecked = role.rechecked,
       .vouches = role.vouches,
       .end = role.end,
       .end_value = role.end_value,
       .word = std::move(passed_),
       .kept = role.waits && on_gpu ? PerProcess<Closer>().BeginWait() : nullptr});
}

void StreamBatch::Wait(uintptr_t cell, uint64_t value, uintptr_t gate, SleepFlag* sleep) {
  Add({.address = cell, .value = value, .waits = true, .sleep = sleep});
  Add({gate, Seat::kOpen, true});
}

void StreamBatch::Copy(uintptr_t to, uintptr_t from, size_t size) {
  if (Flush())
    status_ = stream_->ApplyCopy(std::bit_cast<void*>(to), std::bit_cast<void*>(from), size);
}

void StreamBatch::Copy(const StridedCopy& copy, uintptr_t guard) {
  if (Flush()) status_ = stream_->ApplyStrided(copy, guard, /*may_load=*/true);
}

void StreamBatch::Reduce(const Reduction& job, uintptr_t guard) {
  if (Flush()) status_ = stream_->ApplyReduction(job, guard);
}

void StreamBatch::Call(void (*function)(void*), void* argument) {
  if (Flush()) status_ = stream_->ApplyCall(function, argument);
}

GraphTips StreamBatch::GetTips() {
  GraphTips tips;
  if (Flush()) status_ = stream_->GetTips(&tips);
  return tips;
}

void StreamBatch::SetTips(const GraphTips& tips) {
  if (Flush()) status_ = stream_->SetTips(tips);
}

Status StreamBatch::End() {
  if (passed_cell_ != nullptr) Add({.address = passed_address_, .value = 1, .quiet = true});
  if (Flush() || capture_ != 0) return status_;
  // The operation's earlier steps may already be in the stream, so it ends only after them,
  // provided that the stream can still report that.
  operation_->Break();
  Status failure = std::exchange(status_, {});
  if (last_write_.address != 0) Add(last_write_);
  if (passed_cell_ != nullptr) Write(passed_address_, 1);
  if (Flush()) return failure;
  operation_->Abandon();
  if (passed_cell_ != nullptr) *passed_cell_ = 1;
  return failure;
}

void StreamBatch::Add(const CellStep& step) {
  if (count_ == steps_.size()) Flush();
  steps_.at(count_++) = step;
}

bool StreamBatch::Flush() {
  const size_t count = std::exchange(count_, 0);
  if (status_.ok() && count != 0) status_ = stream_->Apply({steps_.data(), count});
  return status_.ok();
}

}  // namespace peermap::internal
