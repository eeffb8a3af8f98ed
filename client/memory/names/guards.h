// The guards on one attachment, which keep updates and sleeps apart from its use of the memory.
#ifndef PEERMAP_CLIENT_MEMORY_NAMES_GUARDS_H_
#define PEERMAP_CLIENT_MEMORY_NAMES_GUARDS_H_

#include <condition_variable>
#include <functional>
#include <map>
#include <memory>
#include <thread>
#include <vector>

#include "common/os/deadline.h"
#include "common/os/mutex.h"
#include "common/protocol/names.h"

namespace peermap::internal {

// The daemon asks a reader to pause before an update. The reader then grants no new guard, and
// answers once its guards have ended. So taking a guard involves no other process. Thread-safe.
class Guards {
 public:
  // What lets a thread take a guard without waiting. kCover is its guard on another attachment of
  // the same edition, which the caller keeps counted with Prolong.
  enum class Right : uint8_t { kOwnGuard, kAnyGuard, kCover, kOwnUpdate };

  // `on_quiet` runs on the background thread whenever QuietPause or MustLeave may have changed.
  explicit Guards(std::function<void()> on_quiet) : on_quiet_(std::move(on_quiet)) {}

  // The state of the edition that is mapped. It does not block.
  void OnNotice(const NameInfo& info);
  void OnMapped(const NameInfo& info);
  // A release by the application, as opposed to one that follows a sleep.
  void OnReleased();

  // Returns false, and takes no guard, if the attachment must first follow its name to other
  // memory.
  Result<bool> Take(Right right, Deadline deadline);
  // A guard is open until Close, and counts until End.
  void Close(std::thread::id taker);
  void End();
  // Counts an open guard once more, until End.
  void Prolong();

  bool IsOpenInThisThread() const;
  // The pause that can be answered now, or 0.
  uint64_t QuietPause() const;
  // Whether the name has moved, and the memory can be unmapped now.
  bool MustLeave() const;
  bool HasMoved() const;
  EditionId edition() const;

 private:
  // A waiting thread is counted at the moment when a pause ends. Otherwise the next update could
  // begin before the thread has woken.
  struct Waiter {
    bool woken = false;
    bool counted = false;
  };

  bool Blocked() const PEERMAP_REQUIRES(mutex_);
  void Review() PEERMAP_REQUIRES(mutex_);
  Status WhyBlocked() const PEERMAP_REQUIRES(mutex_);

  const std::function<void()> on_quiet_;
  mutable Mutex mutex_;
  std::condition_variable changed_;
  NameInfo info_ PEERMAP_GUARDED_BY(mutex_);
  bool mixed_ PEERMAP_GUARDED_BY(mutex_) = false;
  bool moved_ PEERMAP_GUARDED_BY(mutex_) = false;
  bool released_ PEERMAP_GUARDED_BY(mutex_) = false;
  std::map<std::thread::id, size_t> open_ PEERMAP_GUARDED_BY(mutex_);
  size_t counted_ PEERMAP_GUARDED_BY(mutex_) = 0;
  std::vector<Waiter*> waiting_ PEERMAP_GUARDED_BY(mutex_);
};

}  // namespace peermap::internal

#endif  // PEERMAP_CLIENT_MEMORY_NAMES_GUARDS_H_
