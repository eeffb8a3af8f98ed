#include "client/sync/script.h"

#include <bit>

#include "client/connection/process.h"
#include "client/memory/close_gate.h"

namespace peermap::internal {

Result<Script> Script::For(Stream& stream) {
  PEERMAP_LET(const Sentinel::StreamKey key, Sentinel::KeyOf(stream));
  PEERMAP_TRY(PerProcess<Sentinel>().CheckNotLost(key));
  PEERMAP_LET(StreamWord passed, PerProcess<StreamWords>().Take(stream));
  return Script(stream, key, std::move(passed));
}

void Script::Begin(std::shared_ptr<Operation> operation, Role role) {
  operation_ = operation;
  passed_cell_ = &passed_.cell();
  passed_address_ = passed_.address();
  const bool holds_gpu = role.waits && stream_->backend() != BackendKind::kHost;
  PerProcess<Sentinel>().Add(key_, stream_->place(),
                             {.operation = std::move(operation),
                              .decides = role.decides,
                              .vouches = role.vouches,
                              .passed = std::move(passed_),
                              .kept = holds_gpu ? PerProcess<CloseGate>().BeginWait() : nullptr});
}

void Script::Wait(uintptr_t cell, uint64_t value, uintptr_t gate) {
  Add({cell, value, true});
  Add({gate, Seat::kOpen, true});
}

void Script::Copy(uintptr_t to, uintptr_t from, size_t size) {
  if (Flush()) status_ = stream_->Copy(std::bit_cast<void*>(to), std::bit_cast<void*>(from), size);
}

void Script::Call(void (*function)(void*), void* argument) {
  if (Flush()) status_ = stream_->Call(function, argument);
}

Status Script::End() {
  Write(passed_address_, 1);
  if (Flush()) return {};
  operation_->Abandon();
  // Its earlier steps may be in the stream, and need it kept.
  const CellStep last{passed_address_, 1};
  if (!stream_->Apply({&last, 1}).ok()) *passed_cell_ = 1;
  return status_;
}

void Script::Add(const CellStep& step) {
  if (count_ == steps_.size()) Flush();
  steps_.at(count_++) = step;
}

bool Script::Flush() {
  const size_t count = std::exchange(count_, 0);
  if (status_.ok() && count != 0) status_ = stream_->Apply({steps_.data(), count});
  return status_.ok();
}

}  // namespace peermap::internal
