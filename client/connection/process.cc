#include "client/connection/process.h"

#include <pthread.h>
#include <unistd.h>

#include <cstdlib>
#include <vector>

#include "common/os/descriptor.h"
#include "common/os/driver_exit.h"
#include "common/os/mutex.h"
#include "common/os/shared_memory.h"

namespace peermap::internal {
namespace {

struct Slots {
  std::vector<std::atomic<void*>*> filled;
  // Also the ancestors', which stay reachable for the sake of leak checkers.
  std::vector<void*> instances;
};

// A constructor may not use PerProcess.
Mutex slots_mutex;
Slots* slots PEERMAP_POINTEE_GUARDED_BY(slots_mutex) = nullptr;

void BeforeFork()
    PEERMAP_ACQUIRES(slots_mutex, Descriptor::slow_open_mutex, Descriptor::fork_mutex) {
  slots_mutex.lock();
  Descriptor::BeforeFork();
}

void AfterForkInParent()
    PEERMAP_RELEASES(slots_mutex, Descriptor::slow_open_mutex, Descriptor::fork_mutex) {
  Descriptor::AfterForkInParent();
  slots_mutex.unlock();
}

void AfterForkInChild()
    PEERMAP_RELEASES(slots_mutex, Descriptor::slow_open_mutex, Descriptor::fork_mutex) {
  FileMapping::BlankAllInChild();
  Descriptor::CloseAllInChild();
  for (std::atomic<void*>* slot : slots->filled) *slot = nullptr;
  slots->filled.clear();
  slots_mutex.unlock();
}

struct BackgroundWorker : Worker {
  BackgroundWorker() : Worker("peermap-worker") {
    before_driver_exit = [] {
      static constinit std::atomic<pid_t> halted_in = 0;
      if (halted_in.exchange(getpid()) == getpid()) return;
      Background().Halt(Deadline::In(kExitPatience), Deadline::In(kShortExitPatience));
    };
    static_cast<void>(std::atexit(before_driver_exit));
  }
};

}  // namespace

void* FillProcessSlot(std::atomic<void*>& slot, void* (*make)()) {
  static const int kRegistered = [] {
    slots = new Slots;
    return pthread_atfork(BeforeFork, AfterForkInParent, AfterForkInChild);
  }();
  static_cast<void>(kRegistered);
  const MutexLock lock(slots_mutex);
  if (slot.load() == nullptr) {
    slots->filled.push_back(&slot);
    slots->instances.push_back(make());
    slot = slots->instances.back();
  }
  return slot;
}

Worker& Background() { return PerProcess<BackgroundWorker>(); }

}  // namespace peermap::internal
