// Makes the driver calls that a device context's first channel or group needs.
//
// Creating a stream or loading a kernel waits for the context's queued work, with no timeout, and
// holds up the other threads' launches meanwhile. So this first waits for peermap's stream waits
// itself. It also lets only one thread at a time make such calls, since a thread that has finished
// may enqueue a wait for another that has not.
#ifndef PEERMAP_CLIENT_SYNC_CONTEXT_SETUP_H_
#define PEERMAP_CLIENT_SYNC_CONTEXT_SETUP_H_

#include <functional>
#include <map>

#include "client/connection/timed_lock.h"
#include "client/sync/stream_monitor.h"
#include "common/os/mutex.h"

namespace peermap::internal {

// Thread-safe.
class ContextSetup {
 public:
  // Calls `work`, unless `needed` is false or becomes so while another thread has its turn.
  Status Run(const ContextKey& context, Deadline deadline, const std::function<bool()>& needed,
             const std::function<Status()>& work);

 private:
  struct Turn {
    TimedLock lock;
    // Under `lock`: the last operation that is waited for. A caller that waits in slices goes on
    // with the same one, or other threads' new waits could starve it. That is renewed once, for the
    // waits that the caller itself has enqueued before it tried again.
    uint64_t last = 0;
    bool renewed = false;
    Deadline remembered_until = Deadline::In({});
  };

  Mutex mutex_;
  std::map<ContextKey, Turn> turns_ PEERMAP_GUARDED_BY(mutex_);
};

}  // namespace peermap::internal

#endif  // PEERMAP_CLIENT_SYNC_CONTEXT_SETUP_H_
