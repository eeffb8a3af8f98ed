#ifndef PEERMAP_CLIENT_SYNC_OPERATION_H_
#define PEERMAP_CLIENT_SYNC_OPERATION_H_

#include <cstdint>

#include "client/backend/cell.h"
#include "common/base/status.h"

namespace peermap::internal {

// An operation that is queued on a stream, and is kept alive until the stream has passed it. Its
// methods are called under the StreamMonitor's mutex, often on the I/O thread, so they must not
// block or call a driver.
class Operation {
 public:
  virtual ~Operation() = default;
  // The failure that released the operation's wait before its condition was met, or ok.
  virtual Status Failure() const = 0;
  // The failure for which the stream's later work is spoilt. It may come before Failure does.
  virtual Status ExpectedFailure() const { return Failure(); }
  // Called when the operation is queued behind such a wait, so that nobody treats it as a success.
  virtual void Spoil() = 0;
  // Called when some of its steps could not be enqueued.
  virtual void Break() { Spoil(); }
  // Called when its stream will never run it, so that peers stop waiting for it.
  virtual void Abandon() = 0;
  // What it is waiting for, for the message of a timeout. May be empty.
  virtual std::string Describe() const { return {}; }

  // ---- For finding deadlocks in hardware queues; see queue_deadlock.h. ----

  // Whether writing that value to the cell would end its wait.
  virtual bool IsEndedBy(const Cell& /*cell*/, uint64_t /*value*/) const { return false; }
  // Tells whoever waits for it that it cannot run before the operation with that label has.
  virtual void SayBlockedBy(uint64_t /*label*/) {}
  // The highest label that has been reported for what it waits on, or 0.
  virtual uint64_t AwaitsLabel() const { return 0; }
  // Fails it, and releases the waits for it, although its stream will run it later.
  virtual void EndDeadlock() { Spoil(); }
  // Whether such a release has come before a copy that nothing can call off. The failure is then
  // not reported until that copy has run, or it could overwrite what the program writes next.
  virtual bool CopiesLater() const { return false; }
};

}  // namespace peermap::internal

#endif  // PEERMAP_CLIENT_SYNC_OPERATION_H_
