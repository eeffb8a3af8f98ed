#include "python/native/tensors/memory_ref.h"

#include <algorithm>
#include <bit>

#include "python/native/binding/callbacks.h"
#include "python/native/binding/poller.h"
#include "python/native/tensors/torch.h"
#include "python/native/transfer/backlog.h"

namespace peermap::python {
namespace {

// Returns a pointer that calls `end` when its last copy is destroyed.
template <typename End>
std::shared_ptr<const void> Ending(End end) {
  return {nullptr, [end = std::move(end)](const void* /*nothing*/) { end(); }};
}

// An attachment that the program has dropped lasts until its queued work has ended. An update or a
// sleep would be refused meanwhile. With a guard, they wait for that work. `streams` is empty if
// they are not all of the work.
std::shared_ptr<const void> UnderGuard(peermap_attachment attachment,
                                       const std::vector<StreamRef>& streams,
                                       std::shared_ptr<const void> kept) {
  peermap_guard guard{};
  const uint32_t flags = PEERMAP_GUARD_JOIN | PEERMAP_GUARD_DETACHED;
  if (Unlocked([&] { return peermap_guard_take(attachment, flags, 0, &guard); }) != PEERMAP_OK) {
    return kept;
  }
  Unlocked([&] { return peermap_attachment_set_guarded(attachment, 1, 0); });
  // `kept` goes in a callback, and none runs while a thread that makes the progress is waiting.
  std::vector<peermap_stream> plain;
  for (const StreamRef& one : streams) {
    if (one.Reachable().thread == one.thread) plain.push_back(one.stream);
  }
  const auto release = [&] { return peermap_guard_release(guard, plain.data(), plain.size()); };
  if (!plain.empty() && plain.size() == streams.size() && Unlocked(release) == PEERMAP_OK) {
    return kept;
  }
  return Ending([guard, kept = std::move(kept)] { peermap_guard_release(guard, nullptr, 0); });
}

// Waits as PyTorch's own sharing does when it closes a mapping. A callback must not, since the
// GPU's work may need the library's thread.
void KeepBehindWholeGpu(const peermap_device& device, std::shared_ptr<const void> kept) {
  PollTask wait = [device, kept = std::move(kept)] {
    // The call pins a page, for which there may be no room. After any other failure the context
    // does no more work.
    const peermap_status status = Unlocked([&] { return peermap_device_synchronize(device); });
    return status != PEERMAP_EXHAUSTED || FinishAllTorchStreams(device);
  };
  if (in_callback || !wait()) AddPollTask(std::move(wait));
}

}  // namespace

struct MemoryRef::Index {
  Ranges ranges;
  size_t largest = 0;
};

std::shared_ptr<MemoryRef> MemoryRef::Make(Kind kind, std::shared_ptr<const void> memory,
                                           const peermap_view& view) {
  // NOLINTNEXTLINE(modernize-make-shared): it takes no deleter
  std::shared_ptr<MemoryRef> hold(new MemoryRef, [](MemoryRef* last) {
    if (last->inherited()) return;
    EnterPython("the closing of peermap's memory", [last] {
      last->End();
      delete last;
    });
  });
  hold->kind_ = kind;
  hold->memory_ = std::move(memory);
  hold->view_ = view;
  if (view.data != nullptr) hold->Cover(view.data, view.size);
  return hold;
}

std::shared_ptr<MemoryRef> MemoryRef::OfBuffer(const peermap_device& device, size_t size,
                                               peermap_memory_kind kind) {
  const peermap_alloc_options options{.struct_size = sizeof options, .kind = kind};
  void* data = nullptr;
  Check(Unlocked([&] { return peermap_alloc(device, size, &options, &data); }));
  return Make(Kind::kBuffer, Ending([data] { peermap_free(data); }),
              {.data = data, .size = size, .device = device, .kind = kind});
}

std::shared_ptr<MemoryRef> MemoryRef::OfView(const peermap_view& view) {
  return Make(Kind::kView, Ending([view] { peermap_close(&view); }), view);
}

std::shared_ptr<MemoryRef> MemoryRef::OfAttachment(peermap_attachment attachment) {
  auto hold = Make(Kind::kAttachment, Own(attachment, peermap_attachment_destroy), {});
  hold->attachment_ = attachment;
  return hold;
}

void MemoryRef::Cover(const void* data, size_t size) {
  auto& index = PerProcess<Index>();
  ranges_.push_back(index.ranges.emplace(std::bit_cast<uintptr_t>(data), std::pair(size, this)));
  index.largest = std::max(index.largest, size);
}

void MemoryRef::End() {
  for (const Ranges::iterator& range : ranges_) PerProcess<Index>().ranges.erase(range);
  // PyTorch's own sharing waits here, so a program may tell the sender to overwrite the tensor
  // next.
  const bool came_in_pickle = reusable_on_ && IsGpu(*reusable_on_);
  if (came_in_pickle && !in_callback && !IsPolling()) FinishCurrentTorchStream(*reusable_on_);
  // Memory that no stream has used has not reached a framework either.
  if (!streams_.empty()) {
    const UsedStreams used = SideStreamsSince(made_at_);
    for (const StreamRef& stream : used.own) AddOnce(streams_, stream);
    has_unknown_streams_ |= used.any_external;
  }
  for (const peermap_device& device : followed_) AddOnce(streams_, NativeStream(0, device));
  std::shared_ptr<const void> kept = std::move(memory_);
  if (latest_) kept = Ending([kept, also = std::move(latest_->memory_)] {});
  if (came_in_pickle && has_unknown_streams_) KeepBehindWholeGpu(*reusable_on_, kept);
  if (kind_ == Kind::kAttachment && !guarded_ &&
      (fence_ || !streams_.empty() || !followed_.empty())) {
    kept = UnderGuard(attachment_, fence_ ? std::vector<StreamRef>() : Streams(), std::move(kept));
  }
  if (fence_) AddPollTask([kept, ended = fence_()] { return nb::cast<bool>(ended()); });
  bool counts = kind_ == Kind::kView && !followed_.empty();
  if (counts) kept = CountInBacklog(std::move(kept), view_.size);
  for (const StreamRef& stream : Streams()) counts &= KeepBehind(stream, kept);
  kept = nullptr;
  if (counts) AwaitSmallBacklog();
}

std::vector<std::shared_ptr<MemoryRef>> MemoryRef::FindAll(const void* data, size_t size,
                                                           std::optional<Kind> until) {
  const auto& [ranges, largest] = PerProcess<Index>();
  const auto address = std::bit_cast<uintptr_t>(data);
  std::vector<std::shared_ptr<MemoryRef>> found;
  for (auto next = ranges.upper_bound(address); next != ranges.begin();) {
    const auto& [start, range] = *--next;
    if (address - start >= largest) break;
    if (address - start + size > range.first) continue;
    // The last reference may have been dropped on a thread that is still waiting for the GIL.
    if (auto alive = range.second->weak_from_this().lock()) found.push_back(std::move(alive));
    if (!found.empty() && found.back()->kind_ == until) break;
  }
  return found;
}

std::shared_ptr<MemoryRef> MemoryRef::Find(Kind kind, const void* data, size_t size) {
  const std::vector<std::shared_ptr<MemoryRef>> all = FindAll(data, size, kind);
  return !all.empty() && all.back()->kind_ == kind ? all.back() : nullptr;
}

std::vector<std::shared_ptr<MemoryRef>> MemoryRef::FindViewsToPassOn(
    const void* data, size_t size, std::span<const nb::object> owners) {
  std::vector<std::shared_ptr<MemoryRef>> received;
  for (const std::shared_ptr<MemoryRef>& hold : FindAll(data, size)) {
    if (!hold->received_) continue;
    if (hold->storage_) {
      const nb::object storage = hold->storage_();
      if (std::ranges::any_of(owners, [&](nb::handle owner) { return owner.is(storage); })) {
        if (hold->latest_) return {hold->latest_, hold};
        return {hold};
      }
    }
    received.push_back(hold);
  }
  std::ranges::stable_partition(
      received, [](const auto& hold) { return hold->has_storage_ && !hold->storage_; });
  if (!received.empty()) return received;
  if (std::shared_ptr<MemoryRef> plain = Find(Kind::kView, data, size)) return {plain};
  return {};
}

std::pair<nb::object, std::shared_ptr<MemoryRef>> MemoryRef::FindStorage(
    const void* data, size_t size, const peermap_device& device) {
  const Ranges& ranges = PerProcess<Index>().ranges;
  for (auto [next, end] = ranges.equal_range(std::bit_cast<uintptr_t>(data)); next != end; ++next) {
    MemoryRef& hold = *next->second.second;
    if (hold.reusable_on_ != device || hold.view_.size != size) continue;
    const nb::object storage = hold.storage_();
    if (storage.is_none()) continue;
    if (auto alive = hold.weak_from_this().lock()) return {storage, alive};
  }
  return {};
}

void MemoryRef::RememberStorageOf(nb::handle tensor, std::optional<peermap_device> reusable_on) {
  has_storage_ = true;
  reusable_on_ = reusable_on;
  // A weak reference adds a sixth to the cost of receiving. The first MemoryRef at an address needs
  // none, because the address identifies it.
  const auto own = ranges_.front();
  const bool first =
      own == PerProcess<Index>().ranges.begin() || std::prev(own)->first != own->first;
  if (reusable_on || !first) storage_ = nb::weakref(StorageOf(tensor));
}

bool MemoryRef::IsReady() const { return std::ranges::all_of(fences_, &ReadyFence::Reached); }

void MemoryRef::WaitUntilReady(const InterruptibleDeadline& deadline) const {
  for (const ReadyFence& fence : fences_) fence.Wait(deadline);
}

void MemoryRef::Use(const StreamRef& stream) {
  for (const ReadyFence& fence : fences_) fence.HoldUp(stream);
  AddOnce(streams_, stream);
}

void MemoryRef::FollowTorch(const peermap_device& device) {
  if (std::ranges::find(followed_, device) == followed_.end()) followed_.push_back(device);
}

std::vector<StreamRef> MemoryRef::Streams() const {
  std::vector<StreamRef> streams = streams_;
  for (const peermap_device& device : std::vector(followed_)) {
    AddOnce(streams, CurrentTorchStream(device));
  }
  return streams;
}

}  // namespace peermap::python
