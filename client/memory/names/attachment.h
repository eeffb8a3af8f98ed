// What a name points to, mapped in this process.
#ifndef PEERMAP_CLIENT_MEMORY_NAMES_ATTACHMENT_H_
#define PEERMAP_CLIENT_MEMORY_NAMES_ATTACHMENT_H_

#include <memory>
#include <vector>

#include "client/core/client.h"
#include "client/memory/names/layout.h"
#include "common/os/mutex.h"

namespace peermap::internal {

// Host and VMM memory is mapped at addresses that the attachment reserves, so that it can be
// released and remapped at the same addresses. Other memory can be opened only once in a process,
// so the attachment holds a view from the mapping cache. Thread-safe.
class Attachment : public std::enable_shared_from_this<Attachment> {
 public:
  struct Terms {
    Stake stake;
    bool await_absent = false;
    OpenRequest request;
    OnNameChange on_change;
    // The only edition that the first attach may take, or 0 for any.
    EditionId edition = 0;
    // Maps each part for the GPU that holds it, whatever the caller's GPU is.
    bool at_home = false;
  };
  struct Placed {
    uintptr_t address = 0;
    size_t size = 0;
    BackendKind backend = BackendKind::kNone;
    int device = 0;
    Kind kind = Kind::kNone;
    bool write_protected = false;
  };

  struct Area {
    std::unique_ptr<Window> window;
    int device = 0;
    // Its backend, if this process cannot see the GPU on which it lies.
    Backend* hidden_from = nullptr;
  };

  // It counts for as long as it exists, and keeps the attachment.
  class Guard {
   public:
    Guard(std::shared_ptr<Attachment> attachment, std::vector<std::shared_ptr<Guards>> covers);
    Guard(const Guard&) = delete;
    Guard& operator=(const Guard&) = delete;
    ~Guard();
    // From now on it is no longer its thread's. It may be repeated.
    void Close();

   private:
    const std::shared_ptr<Attachment> attachment_;
    const std::vector<std::shared_ptr<Guards>> covers_;
    std::optional<std::thread::id> taker_ = std::this_thread::get_id();
  };

  Attachment(std::shared_ptr<Client> client, Terms terms)
      : client_(std::move(client)),
        subscriber_(terms.on_change ? std::make_shared<Subscriber<NameInfo>>(terms.on_change)
                                    : nullptr),
        terms_(std::move(terms)) {}
  Attachment(const Attachment&) = delete;
  Attachment& operator=(const Attachment&) = delete;
  ~Attachment();

  // The first attach. Returns null, except that a stake of kind kFill may return a claim instead of
  // attaching.
  Result<std::shared_ptr<HeldStake>> Attach(Deadline deadline);
  Status Release();
  Status Remap(Deadline deadline);
  // To be called once after Attach.
  void Listen();
  void StopListening();

  // Waits for an update to end. If the name has slept and woken, maps its new memory.
  Result<std::shared_ptr<Guard>> TakeGuard(bool joins, Deadline deadline);
  Status SetGuarded(bool guarded, Deadline deadline);

  // These three are fixed once it is attached.
  const Layout& layout() const { return *layout_; }  // NOLINT(bugprone-unchecked-optional-access)
  const std::vector<Area>& areas() const { return areas_; }
  const std::vector<Placed>& ranges() const { return ranges_; }
  Metadata metadata();
  NameInfo info();

 private:
  // `origin`, unless it is 0, is the only one that the edition may have.
  Result<std::shared_ptr<HeldStake>> TakeAndMap(Deadline deadline, EditionId origin = 0);
  Result<Grant> TakeStake(const Stake& terms, Deadline deadline) const;
  void OnQuiet();
  void Unmap();
  Status Map(const Grant& grant, Deadline deadline);
  // A name may span several GPUs, and no single GPU need reach them all. A part that the caller's
  // GPU cannot reach is mapped for the GPU that holds it.
  bool StaysOnItsGpu(Backend& backend, int device) const;
  Status Reserve(const Layout& layout);
  Status Fill(const Grant& grant, const Layout& layout, Deadline deadline);
  Status OpenViews(const Contents& contents, const Layout& layout, Deadline deadline);
  Status Locate(const Contents& contents, const Layout& layout, Deadline deadline);
  void Clear();

  const std::shared_ptr<Client> client_;
  const std::shared_ptr<Subscriber<NameInfo>> subscriber_;
  // Set by Attach.
  std::shared_ptr<Guards> guards_;
  // `busy_` guards the fields in this group.
  TimedLock busy_;
  Terms terms_;
  std::optional<Layout> layout_;
  bool spread_ = false;
  std::vector<Area> areas_;
  std::vector<View> views_;
  std::vector<Placed> ranges_;

  Mutex mutex_;
  // Null while it is released.
  std::shared_ptr<HeldStake> stake_ PEERMAP_GUARDED_BY(mutex_);
  Metadata metadata_ PEERMAP_GUARDED_BY(mutex_);
  // The application may point into these until it remaps the attachment itself.
  std::vector<Metadata> earlier_metadata_ PEERMAP_GUARDED_BY(mutex_);
  bool guarded_ PEERMAP_GUARDED_BY(mutex_) = terms_.stake.guarded;
  // The name's state at the time of the release.
  NameInfo released_ PEERMAP_GUARDED_BY(mutex_);
};

}  // namespace peermap::internal

#endif  // PEERMAP_CLIENT_MEMORY_NAMES_ATTACHMENT_H_
