#include "client/sync/stream_monitor.h"

#include <algorithm>

#include "client/core/client.h"
#include "client/sync/queue_deadlock.h"

namespace peermap::internal {
namespace {

// How long a stream may stand still before the driver is asked whether its context has failed.
constexpr int kStalledTicks = 10;
// And before its operations are taken to be blocked, rather than under way.
constexpr int kBlockedTicks = 20;
// The same for a stream that may only be running a long kernel.
constexpr int kDoubtfulTicks = 100;

}  // namespace

Result<StreamMonitor::StreamKey> StreamMonitor::KeyOf(Stream& stream) {
  PEERMAP_LET(const uint64_t id, stream.Identify());
  return StreamKey(stream.backend(), stream.place().id, id);
}

void StreamMonitor::Watch(Client& client, std::weak_ptr<Watched> watched) {
  client.SetTicker([] { PerProcess<StreamMonitor>().Tick(); });
  const MutexLock lock(mutex_);
  watched_.push_back(std::move(watched));
}

auto StreamMonitor::NeighboursOf(const StreamKey& key) -> std::ranges::subrange<Tracks::iterator> {
  const auto [backend, place, stream] = key;
  return {tracks_.lower_bound({backend, place, 0}),
          tracks_.upper_bound({backend, place, ~uint64_t{0}})};
}

Status StreamMonitor::GraphsLoss(const StreamKey& key) const {
  return graphs_.HasLosses() ? graphs_.LossOf(ContextOf(key), std::get<2>(key)) : Status();
}

Result<StreamMonitor::Room> StreamMonitor::Admit(const StreamKey& key, size_t queues, bool own) {
  Litter litter;
  const MutexLock lock(mutex_);
  const auto found = tracks_.find(key);
  Status lost = own ? Status() : GraphsLoss(key);
  if (found != tracks_.end() && !found->second.lost.ok()) lost = found->second.lost;
  if (!lost.ok()) {
    return Fail(Code::kPeerLost, lost.message(),
                "; call peermap_stream_synchronize before using the stream again");
  }
  size_t held = 0;
  bool sharing = false;
  for (auto& [other, track] : NeighboursOf(key)) {
    if (tracks_.size() >= queues || track.sharing != 0) Pop(other, track, &litter);
    held += other != key && track.waits > 0 ? 1 : 0;
    sharing |= track.sharing != 0;
  }
  if (held >= queues) return Room::kCrowded;
  if (sharing) return Room::kShared;
  const bool behind_stranger = found != tracks_.end() && !found->second.entries.empty() &&
                               found->second.entries.back().room == Room::kSharesStream;
  return behind_stranger ? Room::kSharesStream : Room::kFree;
}

bool StreamMonitor::Awaits(const StreamKey& key, const Cell& cell, uint64_t value) {
  const MutexLock lock(mutex_);
  return std::ranges::any_of(NeighboursOf(key), [&](const auto& known) {
    return std::ranges::any_of(known.second.entries, [&](const Entry& entry) {
      return entry.operation->IsEndedBy(cell, value);
    });
  });
}

void StreamMonitor::Add(const StreamKey& key, const DeviceContext& place, Entry entry) {
  Litter litter;
  const MutexLock lock(mutex_);
  Track& track = tracks_[key];
  track.place = place;
  Pop(key, track, &litter);
  entry.sequence = ++last_sequence_;
  track.waits += entry.waits ? 1 : 0;
  track.sharing += entry.SharesQueue() ? 1 : 0;
  const Entry& added = track.entries.emplace_back(std::move(entry));
  if (!track.lost.ok() || (added.vouches && !GraphsLoss(key).ok())) {
    if (added.vouches) added.operation->Spoil();
  } else if (added.decides) {
    // The gate may have been opened again already.
    Lose(key, track, added.operation->ExpectedFailure());
  }
}

void StreamMonitor::Add(const ContextKey& context, const DeviceContext& place,
                        std::shared_ptr<Replay> replay) {
  const MutexLock lock(mutex_);
  graphs_.Add(context, place, std::move(replay));
}

uint64_t StreamMonitor::last_sequence() {
  const MutexLock lock(mutex_);
  return last_sequence_;
}

Status StreamMonitor::AwaitWaits(const ContextKey& context, uint64_t last, Deadline deadline) {
  std::shared_ptr<Operation> pending;
  const auto have_ended = [&] {
    pending = nullptr;
    const MutexLock lock(mutex_);
    for (const auto& [key, track] : NeighboursOf({context.first, context.second, 0})) {
      const auto found = std::ranges::find_if(track.entries, [&](const Entry& entry) {
        return entry.waits && entry.sequence <= last && !entry.Passed();
      });
      if (found == track.entries.end()) continue;
      pending = found->operation;
      return false;
    }
    return true;
  };
  return Poll(have_ended, deadline) ? Status() : Fail(Code::kTimeout, pending->Describe());
}

void StreamMonitor::Harvest() {
  Litter litter;
  const MutexLock lock(mutex_);
  for (auto& [key, track] : tracks_) Pop(key, track, &litter);
}

void StreamMonitor::Pop(const StreamKey& key, Track& track, Litter* litter) {
  for (; !track.entries.empty() && track.entries.front().Passed(); track.entries.pop_front()) {
    Entry& entry = track.entries.front();
    if (entry.rechecked && track.lost.ok()) Lose(key, track, entry.operation->Failure());
    if (!track.lost.ok() && entry.AwaitsCopy()) return;
    track.waits -= entry.waits ? 1 : 0;
    track.sharing -= entry.SharesQueue() ? 1 : 0;
    litter->push_back(std::move(entry));
    track.stalled = 0;
  }
}

bool StreamMonitor::NoticeFailure(const StreamKey& key, Track& track) {
  if (!track.lost.ok()) return false;
  for (const Entry& entry : track.entries) {
    if (entry.decides && track.lost.ok()) Lose(key, track, entry.operation->ExpectedFailure());
  }
  return !track.lost.ok();
}

void StreamMonitor::Lose(const StreamKey& key, Track& track, const Status& why) {
  if (why.ok()) return;
  track.lost = Fail(Code::kPeerLost, "a wait in the stream was released: ", why.message());
  Spoil(track);
  FailGraphs(ContextOf(key), why);
}

void StreamMonitor::FailGraphs(const ContextKey& context, const Status& why) {
  if (!graphs_.Silence(context)) return;
  for (auto& [key, track] : NeighboursOf({context.first, context.second, 0})) Spoil(track);
  graphs_.Fail(context, why);
}

// The stream's exact position is unknown, so every entry that it has not passed is spoilt.
void StreamMonitor::Spoil(Track& track) {
  for (const Entry& entry : track.entries) {
    if (entry.vouches && !entry.Passed()) entry.operation->Spoil();
  }
  if (track.lost_word) track.lost_word.cell() = 1;
}

auto StreamMonitor::EndDeadlocks(Tracks::iterator first) -> Tracks::iterator {
  const auto tracks = NeighboursOf(first->first);
  const bool sharing =
      std::ranges::any_of(tracks, [](const auto& known) { return known.second.sharing != 0; });
  std::vector<QueuedOperation> queued;
  for (const auto& [key, track] : tracks) {
    if (track.stalled < kBlockedTicks) continue;
    for (const Entry& entry : track.entries) {
      queued.push_back(
          {.sequence = entry.sequence,
           .stream = std::get<2>(key),
           .operation = entry.operation.get(),
           .waits = entry.waits,
           .suspect = !entry.ended && entry.SharesQueue() && &entry == &track.entries.front(),
           .doubtful =
               sharing && track.stalled >= kDoubtfulTicks && &entry == &track.entries.front(),
           .shares_stream = !entry.ended && entry.room == Room::kSharesStream});
    }
  }
  std::ranges::sort(queued, {}, &QueuedOperation::sequence);
  if (const QueuedOperation* stuck = ChaseLabels(queued)) {
    const auto [backend, place, stream] = first->first;
    auto& [key, track] = *tracks_.find({backend, place, stuck->stream});
    bool matters = false;
    for (Entry& entry : track.entries) {
      if (entry.sequence >= stuck->sequence && !std::exchange(entry.ended, true))
        entry.operation->EndDeadlock();
      matters |= entry.decides || entry.vouches;
    }
    // If no entry matters, this is a copy stream. Its transfers report the failure, and nobody
    // would acknowledge a loss on it.
    if (matters) {
      Lose(key, track,
           Fail(Code::kPeerLost, "this stream's work lay behind it in a hardware queue, ",
                "and it was waiting for that work; ", kQueueRemedy));
    }
  }
  return tracks.end();
}

void StreamMonitor::Tick() {
  Litter litter;
  std::vector<std::pair<std::shared_ptr<Watched>, uint64_t>> gates;
  const MutexLock lock(mutex_);
  std::erase_if(watched_, [&](const std::weak_ptr<Watched>& weak) {
    std::shared_ptr<Watched> watched = weak.lock();
    if (!watched) return true;
    gates.emplace_back(std::move(watched), 0);
    return false;
  });
  graphs_.Retire();
  for (auto& [key, track] : tracks_) Pop(key, track, &litter);
  for (auto next = tracks_.begin(); next != tracks_.end();) next = EndDeadlocks(next);
  // One stream's failure can fail another stream, so repeat until nothing changes.
  for (bool news = true; std::exchange(news, false);) {
    for (auto& [watched, seen] : gates) {
      watched->Patrol();
      seen = watched->seat().gate;
    }
    for (auto& [key, track] : tracks_) {
      Pop(key, track, &litter);
      news |= NoticeFailure(key, track);
    }
    for (const auto& [context, why] : graphs_.Check()) {
      FailGraphs(context, why);
      news = true;
    }
  }
  for (auto& [watched, seen] : gates) watched->BeforeRelease();
  graphs_.Release();
  for (auto& [watched, seen] : gates) {
    Cell& gate = watched->seat().gate;
    if (seen != Seat::kOpen && gate.compare_exchange_strong(seen, Seat::kOpen)) WakeCell(gate);
  }
  for (auto next = tracks_.begin(); next != tracks_.end();) {
    auto& [key, track] = *next;
    if (!track.entries.empty() && ++track.stalled % kStalledTicks == 0 &&
        std::get<BackendKind>(key) != BackendKind::kHost) {
      Background().Post([this, key, place = track.place] { CheckPlace(key, place); });
    }
    const bool idle =
        track.entries.empty() && (track.destroyed || (track.lost.ok() && !track.lost_word));
    next = idle ? tracks_.erase(next) : std::next(next);
  }
  if (++ticks_ % kStalledTicks != 0) return;
  for (const auto& [context, place] : graphs_.InUse())
    Background().Post([this, context, place] { CheckGraphs(context, place); });
}

void StreamMonitor::CheckGraphs(const ContextKey& context, const DeviceContext& place) {
  if (PerProcess<Backends>().Loaded(context.first)->Works(place)) return;
  const MutexLock lock(mutex_);
  FailGraphs(context, Fail(Code::kPeerLost, "the GPU's context has failed or been reset"));
}

void StreamMonitor::CheckPlace(const StreamKey& key, const DeviceContext& place) {
  if (PerProcess<Backends>().Loaded(std::get<BackendKind>(key))->Works(place)) return;
  Litter litter;
  MutexLock lock(mutex_);
  const auto found = tracks_.find(key);
  if (found == tracks_.end()) return;
  Pop(key, found->second, &litter);
  const auto removed = tracks_.extract(found);
  lock.unlock();
  for (const Entry& entry : removed.mapped().entries) entry.operation->Abandon();
}

Status StreamMonitor::Acknowledge(Stream& stream, Deadline deadline) {
  Litter litter;
  MutexLock lock(mutex_);
  bool any_lost = graphs_.HasLosses();
  for (auto& [key, track] : tracks_) {
    Pop(key, track, &litter);
    any_lost |= !track.lost.ok();
  }
  if (!any_lost) return {};
  lock.unlock();
  PEERMAP_LET(const StreamKey key, KeyOf(stream));
  const auto has_copied = [&] {
    const MutexLock polling(mutex_);
    return std::ranges::none_of(tracks_[key].entries, &Entry::AwaitsCopy);
  };
  if (!Poll(has_copied, deadline)) return Fail(Code::kTimeout, kCopyPending, kQueueRemedy);
  lock.lock();
  Track& track = tracks_[key];
  Pop(key, track, &litter);
  const Status in_graphs = GraphsLoss(key);
  Status lost = track.lost.ok() ? in_graphs : track.lost;
  // Another thread may have added to it since.
  if (!track.entries.empty()) return lost;
  track.lost = {};
  const bool cleared = in_graphs.ok() || graphs_.Acknowledge(ContextOf(key), std::get<2>(key));
  if (cleared && track.lost_word) track.lost_word.cell() = 0;
  return lost;
}

Result<uintptr_t> StreamMonitor::LostWord(Stream& stream) {
  PEERMAP_LET(const StreamKey key, KeyOf(stream));
  PEERMAP_LET(StreamWord word, PerProcess<StreamWords>().Take(stream));
  const MutexLock lock(mutex_);
  Track& track = tracks_[key];
  if (!track.lost_word) {
    word.cell() = track.lost.ok() && GraphsLoss(key).ok() ? 0 : 1;
    track.lost_word = std::move(word);
  }
  return track.lost_word.address();
}

std::string StreamMonitor::Describe(Stream& stream) {
  const Result<StreamKey> key = KeyOf(stream);
  const MutexLock lock(mutex_);
  const auto found = key.ok() ? tracks_.find(*key) : tracks_.end();
  if (found == tracks_.end()) return {};
  for (const Entry& entry : found->second.entries) {
    if (entry.waits && !entry.Passed()) return entry.operation->Describe();
  }
  return {};
}

void StreamMonitor::Welcome(Stream& stream) {
  MutexLock lock(mutex_);
  if (!graphs_.HasLosses()) return;
  lock.unlock();
  const Result<StreamKey> key = KeyOf(stream);
  lock.lock();
  if (key.ok()) graphs_.Acknowledge(ContextOf(*key), std::get<2>(*key));
}

void StreamMonitor::Forget(Stream& stream) {
  Harvest();
  const Result<StreamKey> key = KeyOf(stream);
  const MutexLock lock(mutex_);
  const auto found = key.ok() ? tracks_.find(*key) : tracks_.end();
  if (found == tracks_.end()) return;
  found->second.destroyed = true;
  if (found->second.entries.empty()) tracks_.erase(found);
}

}  // namespace peermap::internal
