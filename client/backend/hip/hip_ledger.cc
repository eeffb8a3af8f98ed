#include "client/backend/hip/hip_ledger.h"

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <unordered_map>

#include "client/backend/hip/hip_runtime.h"

namespace peermap::internal::hip {

Ledger& Ledger::Get() {
  static auto* const kLedger = new Ledger;
  return *kLedger;
}

void Ledger::Add(uintptr_t base, Source source) {
  int device = 0;
  hipGetDevice(&device);
  const MutexLock lock(mutex_);
  NoticeReset(device);
  entries_[base] = {.buffer_id = BufferId(base), .device = device, .source = source};
  if (source != Source::kAllocated && WitnessOf(device).base == 0) ChooseWitness(device);
}

bool Ledger::Remove(uintptr_t base) {
  const MutexLock lock(mutex_);
  const auto entry = entries_.extract(base);
  if (entry.empty()) return false;
  const int device = entry.mapped().device;
  if (WitnessOf(device).base == base) {
    NoticeReset(device);
    ChooseWitness(device);
  }
  return BufferId(base) == entry.mapped().buffer_id;
}

Ledger::Source Ledger::SourceOf(uintptr_t base, uint64_t buffer_id) {
  const MutexLock lock(mutex_);
  const auto entry = entries_.find(base);
  const bool ours = entry != entries_.end() && entry->second.buffer_id == buffer_id;
  return ours ? entry->second.source : Source::kApplication;
}

uint32_t Ledger::Resets(int device) {
  const Witness& witness = WitnessOf(device);
  // Without the lock, a witness that is being replaced looks lost too.
  if (witness.Lost()) {
    const MutexLock lock(mutex_);
    NoticeReset(device);
  }
  return witness.resets;
}

void Ledger::KeepWitness() {
  int device = 0;
  hipGetDevice(&device);
  Resets(device);
  if (WitnessOf(device).has_own.exchange(true)) return;
  if (void* pointer = nullptr; hipMalloc(&pointer, 1) == kDriverOk) {
    Add(AsInteger(pointer), Source::kWitness);
  } else {
    WitnessOf(device).has_own = false;
  }
}

bool Ledger::Witness::Lost() const {
  const uintptr_t address = base;
  return address != 0 && BufferId(address) != buffer_id;
}

Ledger::Witness& Ledger::WitnessOf(int device) {
  return witnesses_[static_cast<size_t>(device) % witnesses_.size()];
}

void Ledger::NoticeReset(int device) {
  if (!WitnessOf(device).Lost()) return;
  ++WitnessOf(device).resets;
  WitnessOf(device).has_own = false;
  std::erase_if(entries_,
                [](const auto& entry) { return BufferId(entry.first) != entry.second.buffer_id; });
  ChooseWitness(device);
}

void Ledger::ChooseWitness(int device) {
  const auto entry = std::ranges::find_if(entries_, [device](const auto& candidate) {
    return candidate.second.device == device && candidate.second.source != Source::kAllocated;
  });
  Witness& witness = WitnessOf(device);
  const bool found = entry != entries_.end();
  witness.buffer_id = found ? entry->second.buffer_id : 0;
  witness.base = found ? entry->first : 0;
}

}  // namespace peermap::internal::hip
