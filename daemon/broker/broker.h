// Connects the registry to its clients: locks the registry, serves requests, and sends the
// registry's notices.
#ifndef PEERMAP_DAEMON_BROKER_BROKER_H_
#define PEERMAP_DAEMON_BROKER_BROKER_H_

#include <atomic>
#include <functional>
#include <mutex>
#include <optional>
#include <unordered_map>
#include <utility>
#include <vector>

#include "common/os/mutex.h"
#include "common/os/worker.h"
#include "common/protocol/frame.h"
#include "daemon/broker/descriptor_server.h"
#include "daemon/broker/liveness.h"
#include "daemon/broker/name_recorder.h"
#include "daemon/broker/watchers.h"
#include "daemon/registry/registry.h"
#include "daemon/runtime/event_loop.h"
#include "daemon/store/client_store.h"
#include "daemon/store/runtime_folder.h"

namespace peermap::internal {

// One Session stream, as the broker sees it.
class SessionStream {
 public:
  explicit SessionStream(Credentials credentials) : credentials_(std::move(credentials)) {}
  SessionStream(const SessionStream&) = delete;
  SessionStream& operator=(const SessionStream&) = delete;
  virtual ~SessionStream() = default;

  // Send and Hangup are called under the broker's lock, and never block. The stream keeps `charge`
  // until the response has been sent.
  virtual void Send(Response response, Charge charge) = 0;
  virtual void Hangup() = 0;

 protected:
  // Once this many responses are unsent, the client's requests wait until it reads them.
  static constexpr size_t kMaxUnsent = 8;

 private:
  friend class Broker;
  Credentials credentials_;
  // 0 before the Hello, and after the client has left.
  ClientId client_ = 0;
};

// What earlier daemons have recorded.
struct Records {
  std::vector<ClientRecord> survivors;
  NameStore::Stored names;
};

// Thread-safe.
class Broker : private Liveness::Listener {
 public:
  struct Frozen {
    std::unique_lock<std::mutex> lock;
    PersistentDescriptors kept;
  };

  // `keep` and `needs_repair` are passed to the NameRecorder, which calls them under the lock.
  Broker(RuntimeFolder& folder, EventLoop& loop, const std::string& tenant, const Policy& policy,
         NameRecorder::Keep keep, std::function<void()> needs_repair);

  // ---- records.cc ----

  // These two recover the living clients and the names of earlier daemons, and must run before the
  // first connection. ReadRecords changes no file.
  Result<Records> ReadRecords(bool inherits_memory);
  void Restore(Records records, const PersistentDescriptors& inherited);
  // Returns the broker's lock and the persistent memory. Neither the registry nor the records
  // change while that lock is held.
  Frozen Freeze();
  // Whether `file` should be in the folder of names or of clients, but is missing.
  bool IsMissing(const std::string& file);
  // Runs `reopen`, which may change the RuntimeFolder, and writes the records that are missing.
  // With `relock`, a client whose record was missing is made to reconnect, for a new life lock.
  Status Repair(const std::function<Status()>& reopen, bool relock);

  // ---- broker.cc ----

  // Calls `idle`, on another thread, when there has been no client and no name for `time`.
  void CallWhenIdle(Deadline::Duration time, std::function<void()> idle);
  bool IsIdle();

  void AddWatcher(Watcher& watcher);
  void RemoveWatcher(Watcher& watcher);
  // Returns the total opens of the present clients and of the clients that have left.
  OpenCounts CountOpens();

  // The quotas have their own mutex, so the broker's lock is not needed.
  Quotas& quotas() PEERMAP_UNCHECKED_LOCKING { return registry_.quotas(); }
  // Charges the caller for one unit of the resource, if its quota has room. A refusal is logged.
  Result<Charge> Admit(const Credentials& caller, Resource resource);
  bool IsAdmin(const Credentials& caller) {
    const MutexLock lock(mutex_);
    return registry_.clients().IsAdmin(caller);
  }

  // Makes the broker forget a stream that has ended.
  void EndStream(SessionStream& stream);
  // Takes over a descriptor connection whose first frame has been read.
  void AdoptDescriptorConnection(Descriptor socket, const Credentials& credentials,
                                 ReceivedFrame first);

  // Calls `read` on the registry under the lock, and returns its result.
  template <typename Reader>
  auto Read(Reader read) {
    GiveWay();
    const MutexLock lock(mutex_);
    return read(std::as_const(registry_));
  }

  // ---- requests.cc ----

  void Handle(SessionStream& stream, uint64_t serial, Request request);
  Result<std::vector<Process>> Revoke(const Credentials& caller, ObjectId id);

 private:
  // Holds the broker's lock, and tells the registry the time. GiveWay yields to threads that are
  // waiting to construct one.
  class PEERMAP_SCOPED_LOCK RequestLock {
   public:
    explicit RequestLock(Broker& broker) PEERMAP_ACQUIRES(broker.mutex_);
    RequestLock(const RequestLock&) = delete;
    RequestLock& operator=(const RequestLock&) = delete;
    ~RequestLock() PEERMAP_RELEASES() = default;

   private:
    std::unique_lock<std::mutex> lock_;
  };

  RunLocked Locked();
  // Waits briefly for pending requests to get the lock. The mutex is not fair, so a reader that
  // locks it again at once could starve clients for a whole dump.
  void GiveWay() const;
  // Carries out the effects of the latest registry calls: stores changes, sends notices, and sets
  // timers.
  void Deliver() PEERMAP_REQUIRES(mutex_);
  void SetTimers() PEERMAP_REQUIRES(mutex_);

  // Ends the client's stream and its descriptor connection, if it has them.
  void HangUp(ClientId client) PEERMAP_REQUIRES(mutex_);
  // Like HangUp, and marks the client as disconnected. The client keeps its objects and holds until
  // it reconnects or dies.
  void Disconnect(ClientId client) PEERMAP_REQUIRES(mutex_);
  void OnExited(ClientId client) override PEERMAP_REQUIRES(mutex_) { Disconnect(client); }
  void OnDead(ClientId client, std::string_view why) override PEERMAP_REQUIRES(mutex_);

  Response Greet(SessionStream& stream, const Hello& hello) PEERMAP_REQUIRES(mutex_);
  Result<Welcome> Join(const Credentials& credentials, const Hello& hello) PEERMAP_REQUIRES(mutex_);
  Result<Welcome> Resume(const Credentials& credentials, const Hello& hello)
      PEERMAP_REQUIRES(mutex_);
  std::optional<Response> Serve(ClientId client, Request request) PEERMAP_REQUIRES(mutex_);
  Result<Named> ServeNames(ClientId client, NameRequest request) PEERMAP_REQUIRES(mutex_);

  RuntimeFolder& folder_;

  Mutex mutex_;
  std::atomic<int> entering_ = 0;
  ClientStore client_store_ PEERMAP_GUARDED_BY(mutex_);
  NameRecorder recorder_ PEERMAP_GUARDED_BY(mutex_);
  Registry registry_ PEERMAP_GUARDED_BY(mutex_);
  Liveness liveness_ PEERMAP_GUARDED_BY(mutex_);
  DescriptorServer descriptors_ PEERMAP_GUARDED_BY(mutex_);
  Watchers watchers_ PEERMAP_GUARDED_BY(mutex_);
  PastOpens past_opens_ PEERMAP_GUARDED_BY(mutex_);
  // The stream of each connected client.
  std::unordered_map<ClientId, SessionStream*> streams_ PEERMAP_GUARDED_BY(mutex_);
  // Each revocation in a client's record counts as one object against the user's quota.
  std::unordered_map<ClientId, std::vector<Charge>> revocations_ PEERMAP_GUARDED_BY(mutex_);

  // The earliest registry due time for which a timer is set.
  std::optional<int64_t> expiry_ PEERMAP_GUARDED_BY(mutex_);
  std::optional<Deadline::Duration> idle_time_ PEERMAP_GUARDED_BY(mutex_);
  std::function<void()> idle_ PEERMAP_GUARDED_BY(mutex_);
  // Set while the registry is empty.
  std::optional<Deadline> idle_at_ PEERMAP_GUARDED_BY(mutex_);

  // Declared last, so that its thread stops before the other members are destroyed.
  Worker timers_{"peermapd-timers"};
};

}  // namespace peermap::internal

#endif  // PEERMAP_DAEMON_BROKER_BROKER_H_
