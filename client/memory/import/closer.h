// Makes the driver calls that wait for the process's queued GPU work, so that they delay neither
// the application nor the background thread. docs/internals/architecture.md explains each method of
// closing.
#ifndef PEERMAP_CLIENT_MEMORY_IMPORT_CLOSER_H_
#define PEERMAP_CLIENT_MEMORY_IMPORT_CLOSER_H_

#include <atomic>
#include <condition_variable>
#include <functional>
#include <list>
#include <map>
#include <memory>
#include <vector>

#include "client/backend/backend.h"
#include "client/memory/import/close_gate.h"
#include "common/os/mutex.h"
#include "common/os/worker.h"

namespace peermap::internal {

// Thread-safe. Only Flush and AwaitCloses block or call a driver.
class Closer {
 public:
  Closer();

  // Runs `destroy` on one of the library's threads. `destroy` destroys an object of that kind. If
  // the object is memory, pass it as `imported` or `own` too.
  void Close(BackendKind backend, Kind kind, Imported* imported, std::function<void()> destroy,
             Memory* own = nullptr);
  // Unpins now or much later. The memory may be unmapped meanwhile.
  void Unpin(BackendKind backend, std::unique_ptr<Pinned> pinned, size_t bytes);

  // While the result is kept, closes use the fastest method. That may block other threads'
  // enqueues, as the application's own cudaFree would.
  std::shared_ptr<void> Hurry();
  // Hurries, and waits until everything passed to Close or Unpin has been released in the driver.
  bool Flush(Deadline deadline);
  // Waits for the closes that are under way, without hurrying them.
  bool AwaitCloses(Deadline deadline) { return Await(deadline, /*all=*/false); }

  // As CloseGate's.
  std::shared_ptr<void> BeginWait() { return gate_.BeginWait(); }
  bool HasWaits() { return gate_.HasWaits(); }

 private:
  struct Job {
    Backend* backend = nullptr;
    Imported* imported = nullptr;
    Memory* own = nullptr;
    // Whether the job frees device memory, which justifies delaying new stream waits.
    bool pressing = true;
    std::function<void()> destroy;
  };

  // The side context of one device.
  struct Side {
    std::unique_ptr<SideContext> context;
    // Whether the context was made before `needed_lately` of the one before it had passed.
    bool recurs = false;
    Deadline needed_lately = Deadline::In({});
    Deadline keep_until = Deadline::In({});
    // The earliest retry after a failure to create the context.
    Deadline retry_from = Deadline::In({});
    // A context that was dropped for a flush is not recreated before this time, since the caller of
    // Flush is about to allocate.
    Deadline unwanted_until = Deadline::In({});
    // When to stop waiting for another process that is creating its own side context.
    Deadline impatient_from = Deadline::Never();
  };

  // The settings for one round of jobs.
  struct Mode {
    bool hurried = false;
    bool flushing = false;
    // The round runs on an application thread, which must not block behind a stream wait.
    bool on_callers_thread = false;
  };

  // With `all`, the kept pins and the side contexts must go too.
  bool Await(Deadline deadline, bool all);
  // Begins no further driver call, and waits for the one that is running.
  void StopForExit();
  void ReleaseKeptPins() PEERMAP_REQUIRES(mutex_);
  void Schedule(Deadline::Duration delay) PEERMAP_REQUIRES(mutex_);
  void ScheduleNow();
  void RunRound();
  bool HasJobs();
  // False if the job has to be tried again.
  bool TryJob(const Job& job, Mode mode);
  bool TryUnderPass(const Job& job, bool pressing);
  // Makes a call that waits for the queued work but blocks no enqueue. False if it has to be tried
  // again.
  bool TryWaitingCall(Mode mode, bool pressing, const std::function<void()>& call);
  // Creates the side context if there is none. kTimeout means that a retry soon may succeed.
  Status Provide(Side& side, Backend& backend, const DeviceContext& place);
  // Returns whether any side context remains.
  bool DropUnusedSides(Mode mode, bool jobs_left);

  CloseGate gate_;
  Worker worker_;
  std::atomic<size_t> hurriers_ = 0;
  std::atomic<size_t> flushers_ = 0;
  std::atomic<bool> exiting_ = false;
  std::atomic<bool> making_side_ = false;

  Mutex mutex_;
  std::condition_variable idle_;
  std::list<Job> jobs_ PEERMAP_GUARDED_BY(mutex_);
  std::vector<Job> kept_pins_ PEERMAP_GUARDED_BY(mutex_);
  size_t kept_bytes_ PEERMAP_GUARDED_BY(mutex_) = 0;
  Deadline next_round_ PEERMAP_GUARDED_BY(mutex_) = Deadline::Never();
  bool in_round_ PEERMAP_GUARDED_BY(mutex_) = false;
  // Whether a round has been asked for since this one began.
  bool again_ PEERMAP_GUARDED_BY(mutex_) = false;
  bool has_sides_ PEERMAP_GUARDED_BY(mutex_) = false;

  // Only the running round uses these.
  std::map<int, Side> sides_;
  bool awaits_turn_ = false;
};

}  // namespace peermap::internal

#endif  // PEERMAP_CLIENT_MEMORY_IMPORT_CLOSER_H_
