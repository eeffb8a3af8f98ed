// Matching: a send or receive takes the peer's earliest offer that fits, or else makes one.
#include <sched.h>

#include <thread>

#include "client/channels/channel_end.h"
#include "client/channels/copy_streams.h"
#include "common/os/prefetch.h"

namespace peermap::internal {
namespace {

// The lock is held for nanoseconds, so even a poll waits for it.
constexpr auto kLeastLockWait = std::chrono::milliseconds(100);
constexpr auto kSlotPoll = std::chrono::microseconds(50);

}  // namespace

// The lock in the channel's memory.
class ChannelEnd::SharedLock {
 public:
  explicit SharedLock(ChannelEnd& end) : end_(end) {}
  SharedLock(const SharedLock&) = delete;
  SharedLock& operator=(const SharedLock&) = delete;
  ~SharedLock() { Drop(); }

  Status Take(Deadline deadline) {
    std::optional<Deadline> until;
    while (end_.memory_.lock.exchange(1, std::memory_order_acquire) != 0) {
      if (end_.peer_seat().Dead()) return Fail(Code::kPeerLost, "the channel's other end has died");
      if (!until) until = std::max(deadline, Deadline::In(kLeastLockWait));
      if (until->passed())
        return Fail(Code::kTimeout, "the other end has the channel locked; is it paused?");
      sched_yield();
    }
    held_ = true;
    return {};
  }

  void Drop() {
    if (std::exchange(held_, false)) end_.memory_.lock.store(0, std::memory_order_release);
  }

 private:
  ChannelEnd& end_;
  bool held_ = false;
};

Result<std::shared_ptr<Posted>> ChannelEnd::Post(const Message& message, Stream& stream,
                                                 Deadline deadline) {
  PEERMAP_TRY(reach_.CheckStream(stream, "this end of the channel"));
  if (lacks_setup_) {
    PEERMAP_TRY(PerProcess<CopyStreams>().Prepare(reach_.backend(), reach_.place(), deadline));
  }
  PrefetchForWriting(memory_.lock);
  PEERMAP_LET(const size_t extent, ExtentOf(message.shape, message.posting.size));
  PEERMAP_LET(const Location buffer, reach_.Locate(message.data, extent));
  PEERMAP_LET(StreamBatch batch, StreamBatch::For(stream, StreamBatch::Use::kCapturable));
  const Checked checked{
      message.posting, {buffer, message.shape}, {message.data, extent}, batch.capture() != 0};
  if (checked.captured || !message.shape.contiguous()) {
    PEERMAP_TRY(reach_.backend().Load(reach_.place(), Module::kCopy));
  }
  std::optional<Matched> matched;
  for (bool last_try = false;; last_try = deadline.passed()) {
    PEERMAP_LET(TimedLock::Held posting, posting_.Take(deadline, &Background()));
    PEERMAP_TRY(AwaitPeer(deadline));
    PEERMAP_LET(matched, Match(checked, deadline));
    if (matched) break;
    posting = nullptr;
    if (last_try) {
      return Fail(Code::kTimeout, ChannelMemory::kSlots, " sends and receives of this end are ",
                  "unmatched, unfinished, in a graph, or kept by a request that has not been ",
                  "destroyed");
    }
    std::this_thread::sleep_for(std::min<Deadline::Duration>(deadline.remaining(), kSlotPoll));
    PerProcess<StreamMonitor>().Harvest();
    DropComplete();
  }
  auto& counts = PerProcess<TransferCounts>();
  ++(matched->route.ring || matched->route.scratch_region ? counts.staged : counts.direct);
  if (checked.captured) return CaptureTransfer(batch, Moor(), std::move(*matched), message.blocks);
  auto transfer = std::make_shared<Transfer>(Moor(), std::move(*matched));
  Track(transfer);
  PEERMAP_TRY(transfer->Start(std::move(batch), message.blocks));
  // Only now, since the peer has been waiting for this post.
  DropComplete();
  return transfer;
}

Result<Posting> ChannelEnd::Probe(int32_t tag, Deadline deadline) {
  const auto is_gone = [this] {
    return peer_seat().Dead() || peer_seat().state == ChannelMemory::kClosed;
  };
  while (true) {
    // Before the search, so that an end that has gone is known to have offered all that it will.
    const bool gone = is_gone();
    SharedLock lock(*this);
    PEERMAP_TRY(lock.Take(deadline));
    if (const std::optional<size_t> found = FindMatch({.tag = tag})) {
      return peer().slots.at(peer().waiting.at(*found) % ChannelMemory::kSlots).offer.posting;
    }
    const uint32_t offers = peer().offers;
    lock.Drop();
    if (gone) return Fail(Code::kPeerLost, "the channel's other end has died or been destroyed");
    if (!Poll([&] { return peer().offers != offers || is_gone(); }, deadline)) {
      return Fail(Code::kTimeout, "the other end has posted no such send");
    }
  }
}

Result<std::optional<Matched>> ChannelEnd::Match(const Checked& message, Deadline deadline) {
  std::optional<Prepared> prepared;
  for (bool may_yield = yields_;; may_yield = false) {
    SharedLock lock(*this);
    // Before the search, so that an end that has closed is known to have offered all that it will.
    const bool closed = peer_seat().state == ChannelMemory::kClosed;
    PEERMAP_TRY(lock.Take(deadline));
    if (const std::optional<size_t> found = FindMatch(message.posting)) {
      Slot& slot = peer().slots.at(peer().waiting.at(*found) % ChannelMemory::kSlots);
      lock.Drop();
      PEERMAP_LET(Matched taken, Take(slot, message, deadline));
      return taken;
    }
    if (closed) return Fail(Code::kPeerLost, "the channel's other end has been destroyed");
    if (prepared) return Publish(message, std::move(*prepared));
    const uint32_t offers = peer().offers;
    lock.Drop();
    if (may_yield && AwaitOffer(offers, message.captured)) continue;
    const std::optional<size_t> slot = FindFreeSlot();
    if (!slot) return std::nullopt;
    prepared = {.route = {.buffer = message.buffer}, .slot = *slot};
    PEERMAP_TRY(RouteAsFirst(message, &*prepared, deadline));
  }
}

std::optional<size_t> ChannelEnd::FindMatch(const Posting& posting) const {
  const size_t count = std::min<size_t>(peer().waiting_count, ChannelMemory::kSlots);
  for (size_t i = 0; i < count; ++i) {
    const Slot& slot = peer().slots.at(peer().waiting.at(i) % ChannelMemory::kSlots);
    if (slot.offer.posting.Matches(posting)) return i;
  }
  return std::nullopt;
}

bool ChannelEnd::AwaitOffer(uint32_t seen, bool captured) {
  if (!post_last_.Begin() ||
      !post_last_.Await(PostLastWait::For(captured), [&] { return peer().offers != seen; })) {
    return false;
  }
  // Slots are mostly used in turn.
  PrefetchForWriting(peer().slots.at(seen % ChannelMemory::kSlots));
  return true;
}

std::optional<size_t> ChannelEnd::FindFreeSlot() {
  for (size_t tried = 0; tried < ChannelMemory::kSlots; ++tried) {
    const size_t index = next_slot_++ % ChannelMemory::kSlots;
    const Slot& slot = own().slots.at(index);
    // The offer of a graph that has been destroyed stays listed until it is taken.
    if ((slot.captured == 0 || slot.taken != 0) && slot.users == 0) return index;
  }
  return std::nullopt;
}

Matched ChannelEnd::Publish(const Checked& message, Prepared prepared) {
  Slot& slot = *std::construct_at(&own().slots.at(prepared.slot));
  slot.offer = {message.posting, prepared.token};
  slot.offers_ring = slot.staged = prepared.route.ring ? 1 : 0;
  if (!prepared.route.ring) slot.shape = message.buffer.shape;
  if (message.captured) {
    slot.captured = 1;
    LinkOf(slot).Reset();
  }
  slot.users.store(Slot::kFirst, std::memory_order_relaxed);
  const size_t count = std::min<size_t>(own().waiting_count, ChannelMemory::kSlots - 1);
  own().waiting.at(count) = prepared.slot;
  own().waiting_count = count + 1;
  ++own().offers;
  PrefetchForWriting(own().slots.at(next_slot_ % ChannelMemory::kSlots));
  return {.slot = &slot, .posting = message.posting, .route = std::move(prepared.route)};
}

Result<Matched> ChannelEnd::Take(Slot& slot, const Checked& message, Deadline deadline) {
  const Offer offer = slot.offer;
  const Posting& posting = message.posting;
  const bool captured = slot.captured != 0;
  if (captured != message.captured) {
    return Fail(Code::kInvalidArgument, "its match at the other end was ", captured ? "" : "not ",
                "captured in a graph; capture both, or neither");
  }
  Result<Route> route = RouteAsSecond(slot, offer, message, deadline);
  // These errors may be temporary, so the offer is left in place.
  const Code code = route.status().code();
  if (code == Code::kTimeout || code == Code::kUnavailable || code == Code::kExhausted)
    return route.status();

  SharedLock lock(*this);
  PEERMAP_TRY(lock.Take(deadline));
  // Only this thread takes offers, so it is still the first that fits.
  const std::optional<size_t> found = FindMatch(posting);
  if (!found) return Fail(Code::kInternal, "the channel's memory has been overwritten");
  auto& waiting = peer().waiting;
  const size_t count = std::clamp<size_t>(peer().waiting_count, *found + 1, waiting.size());
  std::shift_left(waiting.begin() + *found, waiting.begin() + count, 1);
  peer().waiting_count = count - 1;
  slot.taker = posting;
  if (route.ok() && route->scratch_region) slot.staged = 1;
  slot.users |= Slot::kSecond;
  slot.taken = 1;
  lock.Drop();
  if (route.ok()) return Matched{&slot, posting, offer.posting, std::move(*route)};
  if (captured) LinkOf(slot).Refuse();
  Transfer failed(Moor(), {&slot, posting, offer.posting});
  if (!captured) {
    failed.Fail(Fault::kUnopened);
    failed.Abandon();
  }
  PEERMAP_TRY(AwaitPeer(deadline));
  return Fail(Code::kPeerLost,
              "its match at the other end has failed with it, since that buffer cannot be opened: ",
              route.status().message());
}

Mooring ChannelEnd::Moor() {
  return {.end = shared_from_this(),
          .memory = &memory_,
          .device_base = device_base_,
          .seat = &seat(),
          .context = {reach_.backend().kind(), reach_.place().id}};
}

}  // namespace peermap::internal
