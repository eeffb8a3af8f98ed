#include "client/channels/copy_streams.h"

#include <algorithm>

#include "client/channels/transfer.h"
#include "client/sync/context_setup.h"

namespace peermap::internal {
namespace {

// Counting the caller's stream, there is one stream for each hardware queue. Where there are fewer
// queues than this, spare copy streams do no harm, since only a stream that has work takes a queue.
constexpr size_t kLeastStreams = 7;

}  // namespace

Status CopyStreams::Prepare(Backend& backend, const DeviceContext& place, Deadline deadline) {
  const ContextKey key(backend.kind(), place.id);
  const auto needed = [&] {
    const MutexLock lock(mutex_);
    return !sets_.contains(key);
  };
  return PerProcess<ContextSetup>().Run(key, deadline, needed,
                                        [&] { return Create(backend, place); });
}

Status CopyStreams::Create(Backend& backend, const DeviceContext& place) {
  Set set;
  for (size_t count = kLeastStreams; set.streams.size() < count;) {
    PEERMAP_LET(auto stream, backend.CreateStream(place));
    if (backend.kind() != BackendKind::kHost) count = std::max(count, stream->queues() - 1);
    set.streams.push_back({std::move(stream)});
  }
  // Like making a stream, a load waits for the queued work, which a transfer must not do. If it
  // fails, the calls that need the kernel say so.
  for (const Module module : {Module::kCopy, Module::kScatter})
    static_cast<void>(backend.Load(place, module));
  const MutexLock lock(mutex_);
  sets_.try_emplace({backend.kind(), place.id}, std::move(set));
  return {};
}

CopyStreams::Choice CopyStreams::Choose(const std::shared_ptr<Transfer>& transfer,
                                        const StreamMonitor::StreamKey& caller) {
  const MutexLock lock(mutex_);
  Set& set = sets_.at({std::get<0>(caller), std::get<1>(caller)});
  CopyStream* chosen = nullptr;
  for (CopyStream& copy : set.streams) {
    const std::shared_ptr<Transfer> last = copy.last.lock();
    const bool idle = !last || last->Complete();
    // Prefer a busy stream whose transfer the caller already waits for, since that leaves more
    // hardware queues free.
    if (!idle && last->IsAwaitedBy(caller)) {
      chosen = &copy;
      break;
    }
    if (idle && chosen == nullptr) chosen = &copy;
  }
  // The host has no queues to run out of, and making a stream there cannot fail.
  if (chosen == nullptr && std::get<BackendKind>(caller) == BackendKind::kHost) {
    Backend& host = *PerProcess<Backends>().Loaded(BackendKind::kHost);
    chosen = &set.streams.emplace_back(std::move(*host.CreateStream({})));
  }
  const bool shared = chosen == nullptr;
  if (shared) chosen = &set.streams.at(set.next_shared++ % set.streams.size());
  chosen->last = transfer;
  return {chosen->stream.get(), shared};
}

}  // namespace peermap::internal
