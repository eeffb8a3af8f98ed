// A client's stakes in names. This tracks the notices about them, and declares them to a restarted
// daemon.
#ifndef PEERMAP_CLIENT_MEMORY_NAMES_STAKES_H_
#define PEERMAP_CLIENT_MEMORY_NAMES_STAKES_H_

#include <condition_variable>
#include <deque>
#include <map>
#include <memory>
#include <optional>
#include <vector>

#include "client/connection/connection.h"
#include "client/memory/names/guards.h"
#include "client/memory/subscriber.h"
#include "common/os/mutex.h"

namespace peermap::internal {

using OnNameChange = Subscriber<NameInfo>::Callback;

// The descriptors of an attachment's persistent memory. A driver cannot make them again from what
// has been imported, so they are kept for a daemon that restarts.
struct KeptDescriptors {
  // With `many`, moves the descriptor to a high number, raising the soft limit if need be, so that
  // the low numbers stay free for the application.
  void Add(ObjectId id, Descriptor descriptor, bool many);

  std::vector<ObjectId> ids;
  std::vector<Descriptor> descriptors;
};

class HeldStake;

// Thread-safe.
class Stakes {
 public:
  // `client` is the object that owns this and the connection.
  Stakes(Connection& connection, const std::weak_ptr<void>& client);

  // For a stake or an edition.
  uint64_t MintId() { return MakeObjectId(connection_.client(), next_serial_++); }

  void OnNotice(const NameNotice& notice);
  void OnResuming();
  void OnResumed();
  // Whether the calling thread holds a guard on an attachment of that name.
  bool IsGuardedByThisThread(const Name& name);
  // Whether it is updating the memory of an attachment in that state.
  bool IsUpdatedByThisThread(const NameInfo& attached);
  // Those of the edition's guarded attachments on which it holds a guard.
  std::vector<std::shared_ptr<Guards>> FindCovers(EditionId edition);

 private:
  friend class HeldStake;

  // Does nothing the second time.
  void Drop(const HeldStake& stake) PEERMAP_REQUIRES(mutex_);
  void HandBackLater(std::weak_ptr<const KeptDescriptors> descriptors, size_t next,
                     Deadline::Duration delay);

  Connection& connection_;
  const std::weak_ptr<void>& client_;
  std::atomic<uint64_t> next_serial_;
  Mutex mutex_;
  std::condition_variable changed_;
  std::map<StakeId, HeldStake*> held_ PEERMAP_GUARDED_BY(mutex_);
  // The latest updates that ended without a write. A daemon may die before it hears of that.
  std::deque<StakeId> dropped_untouched_ PEERMAP_GUARDED_BY(mutex_);
};

// A stake. It exists from before it is requested, and the destructor drops it. Thread-safe.
class HeldStake {
 public:
  HeldStake(Stakes& stakes, Stake terms);
  HeldStake(const HeldStake&) = delete;
  HeldStake& operator=(const HeldStake&) = delete;
  ~HeldStake();

  const Stake& terms() const { return terms_; }
  // Records that the daemon has granted the stake, as this kind.
  void Settle(StakeKind taken, const NameInfo& info);
  // Forgets what the daemon has said, before the stake is asked for again.
  void Unsettle();
  // From now on, dropping an update tears its name.
  void Touch();
  void NoteCommitted();
  // Ends an update that has written nothing.
  void Cancel();
  NameInfo info() const;
  // Tells the subscriber, which may be null, of every change since the stake was granted.
  void Listen(std::shared_ptr<Subscriber<NameInfo>> subscriber);
  // Tells the guards of the present state, and of every change.
  void Inform(std::shared_ptr<Guards> guards);
  void SetGuarded(bool guarded);
  void AnswerPause(uint64_t pause);
  // False if the deadline comes first.
  bool AwaitChange(const NameInfo& seen, Deadline deadline) const;
  // `losses` is Connection::losses() from before the descriptors were fetched.
  void Keep(KeptDescriptors descriptors, uint64_t losses);

 private:
  friend class Stakes;

  Stakes& stakes_;
  const std::shared_ptr<void> client_;
  const Stake terms_;

  StakeKind taken_ PEERMAP_GUARDED_BY(stakes_.mutex_) = StakeKind::kNone;
  bool touched_ PEERMAP_GUARDED_BY(stakes_.mutex_) = false;
  // The thread that has begun the update, until the commit.
  std::thread::id updater_ PEERMAP_GUARDED_BY(stakes_.mutex_);
  bool guarded_ PEERMAP_GUARDED_BY(stakes_.mutex_) = terms_.guarded;
  std::shared_ptr<Guards> guards_ PEERMAP_GUARDED_BY(stakes_.mutex_);
  NameInfo info_ PEERMAP_GUARDED_BY(stakes_.mutex_);
  // The changes that arrived before Listen was called.
  std::optional<std::vector<NameInfo>> unheard_ PEERMAP_GUARDED_BY(stakes_.mutex_) =
      std::vector<NameInfo>();
  std::shared_ptr<Subscriber<NameInfo>> subscriber_ PEERMAP_GUARDED_BY(stakes_.mutex_);
  std::shared_ptr<const KeptDescriptors> descriptors_ PEERMAP_GUARDED_BY(stakes_.mutex_);
};

}  // namespace peermap::internal

#endif  // PEERMAP_CLIENT_MEMORY_NAMES_STAKES_H_
