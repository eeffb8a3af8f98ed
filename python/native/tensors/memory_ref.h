// MemoryRef keeps memory mapped while Python objects, tensors or queued GPU work can reach it.
#ifndef PEERMAP_PYTHON_NATIVE_TENSORS_MEMORY_REF_H_
#define PEERMAP_PYTHON_NATIVE_TENSORS_MEMORY_REF_H_

#include <map>
#include <memory>
#include <optional>
#include <span>
#include <vector>

#include "python/native/tensors/side_streams.h"
#include "python/native/transfer/ready_fence.h"

namespace peermap::python {

// All objects that are made from one buffer, view or attachment share a MemoryRef. The last
// reference may be dropped on any thread. The memory is then released after the queued work of
// every stream that is known to have used it.
class MemoryRef : public std::enable_shared_from_this<MemoryRef> {
 public:
  enum class Kind : uint8_t { kBuffer, kView, kAttachment };

  static std::shared_ptr<MemoryRef> OfBuffer(const peermap_device& device, size_t size,
                                             peermap_memory_kind kind);
  static std::shared_ptr<MemoryRef> OfView(const peermap_view& view);
  static std::shared_ptr<MemoryRef> OfAttachment(peermap_attachment attachment);
  // Registers one range of an attachment, so that lookups by address find this MemoryRef.
  void Cover(const void* data, size_t size);
  // Drops `companion` together with the memory.
  void Keep(std::shared_ptr<void> companion) { companion_ = std::move(companion); }
  // For an attachment: records whether it has guards.
  void SetGuarded(bool guarded) { guarded_ = guarded; }

  // Returns the MemoryRefs that contain the whole range, nearest start address first. The search
  // stops at the first MemoryRef of the kind `until`.
  static std::vector<std::shared_ptr<MemoryRef>> FindAll(const void* data, size_t size,
                                                         std::optional<Kind> until = {});
  // Returns the first such MemoryRef of the given kind, or null.
  static std::shared_ptr<MemoryRef> Find(Kind kind, const void* data, size_t size);

  // Returns the views from which the range may be passed on, in the order in which to try them. If
  // a storage in `owners` was made on a view, the result is that view. Otherwise the result is the
  // received views, because only their loans keep the memory from reuse. If there are none, the
  // result is a plain view.
  static std::vector<std::shared_ptr<MemoryRef>> FindViewsToPassOn(
      const void* data, size_t size, std::span<const nb::object> owners);

  // Returns a live, reusable PyTorch storage that covers exactly this memory, and the storage's
  // MemoryRef. Both are null if there is no such storage.
  static std::pair<nb::object, std::shared_ptr<MemoryRef>> FindStorage(
      const void* data, size_t size, const peermap_device& device);
  // Records that the tensor's storage was made on this view. If `reusable_on` is given, the storage
  // may be reused for that device.
  void RememberStorageOf(nb::handle tensor, std::optional<peermap_device> reusable_on);
  // Records that the storage has been received again under another loan. The new loan replaces any
  // earlier renewal and is kept beside the original loan, so that the storage can be passed on
  // while either loan allows it.
  void Renew(std::shared_ptr<MemoryRef> latest) { latest_.swap(latest); }

  Kind kind() const { return kind_; }
  // A buffer is described as a view without an id.
  const peermap_view& view() const { return view_; }
  bool inherited() const { return forks_ != ForkCount(); }

  // Records that the memory came in an envelope. Its contents are ready once `fences` are reached.
  void SetReceived(const std::vector<ReadyFence>& fences) {
    received_ = true;
    fences_ = fences;
  }
  bool IsReady() const;
  void WaitUntilReady(const InterruptibleDeadline& deadline) const;

  // Records that the stream is about to use the memory, and makes the stream wait for the contents.
  void Use(const StreamRef& stream);
  // Records that PyTorch's current stream on that device, whichever it is, may use the memory.
  void FollowTorch(const peermap_device& device);
  // Records that a framework with no visible stream may use the memory. `fence` returns a polling
  // function, which reports whether the work that the framework had queued at the function's first
  // call has ended.
  void Follow(nb::object fence) { fence_ = std::move(fence); }
  // Records that PyTorch has handed the memory to another library, whose streams are unknown.
  void NoteUnknownStreams() { has_unknown_streams_ = true; }
  // Returns the streams that may have work queued on the memory now.
  std::vector<StreamRef> Streams() const;

 private:
  // Maps a range's start address to its size and its MemoryRef.
  using Ranges = std::multimap<uintptr_t, std::pair<size_t, MemoryRef*>>;
  struct Index;

  MemoryRef() = default;
  static std::shared_ptr<MemoryRef> Make(Kind kind, std::shared_ptr<const void> memory,
                                         const peermap_view& view);
  void End();

  Kind kind_{};
  // The deleter unmaps the memory, and may run on any thread.
  std::shared_ptr<const void> memory_;
  peermap_view view_{};
  peermap_attachment attachment_{};
  bool guarded_ = false;
  uint32_t forks_ = ForkCount();
  std::vector<Ranges::iterator> ranges_;
  bool received_ = false;
  std::vector<ReadyFence> fences_;
  std::vector<StreamRef> streams_;
  std::vector<peermap_device> followed_;
  uint64_t made_at_ = SideStreamTime();
  bool has_unknown_streams_ = false;
  nb::object fence_;
  bool has_storage_ = false;
  // A weak reference to the storage. Null if the address alone identifies the storage's MemoryRef.
  nb::object storage_;
  std::optional<peermap_device> reusable_on_;
  std::shared_ptr<MemoryRef> latest_;
  std::shared_ptr<void> companion_;
};

}  // namespace peermap::python

#endif  // PEERMAP_PYTHON_NATIVE_TENSORS_MEMORY_REF_H_
