#ifndef PEERMAP_COMMON_OS_DESCRIPTOR_H_
#define PEERMAP_COMMON_OS_DESCRIPTOR_H_

#include <sys/types.h>

#include <utility>

#include "common/os/deadline.h"
#include "common/os/mutex.h"

namespace peermap::internal {

// Owns a file descriptor. The class knows all that are open, so that a forked child can close them.
class Descriptor {
 public:
  // Held across fork(). Other code locks it through a ForkGuard.
  static Mutex fork_mutex;
  // Also held across fork(), and locked first. It blocks fork() during a slow call that opens a
  // file descriptor, while other threads go on opening and closing theirs.
  static Mutex slow_open_mutex;

  // Blocks fork() from before a file descriptor is opened until a Descriptor owns it.
  class PEERMAP_SCOPED_LOCK ForkGuard {
   public:
    ForkGuard() PEERMAP_ACQUIRES(fork_mutex);
    ForkGuard(const ForkGuard&) = delete;
    ForkGuard& operator=(const ForkGuard&) = delete;
    ~ForkGuard() PEERMAP_RELEASES() = default;

   private:
    MutexLock lock_;
  };

  Descriptor() = default;
  // A negative number gives an empty Descriptor, and leaves errno alone.
  Descriptor(int number, const ForkGuard& guard);
  Descriptor(Descriptor&& other) noexcept : number_(std::exchange(other.number_, -1)) {}
  Descriptor& operator=(Descriptor&& other) noexcept {
    Descriptor old(std::move(other));
    std::swap(number_, old.number_);
    return *this;
  }
  ~Descriptor();

  // Owns what `open` returns.
  template <typename Open>
  static Descriptor From(Open open) {
    const ForkGuard guard;
    return Descriptor(open(), guard);
  }

  explicit operator bool() const { return number_ >= 0; }
  int get() const { return number_; }
  Descriptor Duplicate() const;
  int Release();

  // Waits for these poll() events, or an error. False if the deadline comes first.
  bool Await(int events, Deadline deadline) const;

  // The three steps of pthread_atfork. The child must abandon its Descriptor objects.
  static void BeforeFork() PEERMAP_ACQUIRES(slow_open_mutex, fork_mutex);
  static void AfterForkInParent() PEERMAP_RELEASES(slow_open_mutex, fork_mutex);
  static void CloseAllInChild() PEERMAP_RELEASES(slow_open_mutex, fork_mutex);

 private:
  int number_ = -1;
};

// Readable once that process has ended. Empty, with errno set, before Linux 5.3.
Descriptor OpenPidfd(pid_t pid);

}  // namespace peermap::internal

#endif  // PEERMAP_COMMON_OS_DESCRIPTOR_H_
