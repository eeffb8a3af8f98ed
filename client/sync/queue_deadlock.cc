#include "client/sync/queue_deadlock.h"

#include <algorithm>
#include <chrono>
#include <unordered_map>

#include "common/os/deadline.h"

namespace peermap::internal {
namespace {

// Only the highest label is passed on. Each period uses higher labels, in a different order, so
// that neither a stale label nor one from outside a cycle hides the cycle's own label for long.
constexpr auto kLabelPeriod = std::chrono::seconds(4);
constexpr int kHashBits = 40;

uint64_t LabelOf(uint64_t sequence) {
  const uint64_t period = Deadline::Clock::now().time_since_epoch() / kLabelPeriod;
  constexpr uint64_t kOdd = 0x9e3779b97f4a7c15;
  const uint64_t mixed = (sequence + (period << 32U)) * kOdd;
  return (period + 1) << kHashBits | ((mixed ^ (mixed >> 32U)) * kOdd) >> (64 - kHashBits);
}

}  // namespace

const QueuedOperation* ChaseLabels(std::span<const QueuedOperation> queued) {
  // What each stream's next operation is blocked by, and what all waits so far are waiting for.
  std::unordered_map<uint64_t, uint64_t> blocked_by;
  uint64_t awaited = 0;
  for (const QueuedOperation& next : queued) {
    uint64_t& label = blocked_by[next.stream];
    if (next.suspect) {
      const uint64_t own = LabelOf(next.sequence);
      if (awaited == own) return &next;
      label = std::max(own, awaited);
    } else if (next.shares_stream) {
      const uint64_t own = LabelOf(next.sequence);
      if (label == own) return &next;
      label = std::max(own, label);
    } else if (next.doubtful) {
      label = awaited;
    }
    if (label != 0) next.operation->SayBlockedBy(label);
    if (!next.waits) continue;
    const uint64_t obstacle = next.operation->AwaitsLabel();
    awaited = std::max(awaited, obstacle);
    label = std::max(label, obstacle);
  }
  return nullptr;
}

}  // namespace peermap::internal
