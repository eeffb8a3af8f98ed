// A client's line to its daemon: calls, notices and descriptors, and the I/O thread.
#ifndef PEERMAP_CLIENT_CONNECTION_CONNECTION_H_
#define PEERMAP_CLIENT_CONNECTION_CONNECTION_H_

#include <algorithm>
#include <atomic>
#include <condition_variable>
#include <functional>
#include <memory>
#include <mutex>
#include <span>
#include <string>
#include <thread>
#include <unordered_map>
#include <vector>

#include "client/connection/pages.h"
#include "common/deadline.h"
#include "common/frame.h"
#include "common/protocol.h"

namespace peermap::internal {

struct Session;

// A request that has been sent. Its response does not change once `done` is set.
struct Call {
  uint64_t serial = 0;
  std::atomic<bool> done = false;
  Response response;
};

// Thread-safe.
class Connection {
 public:
  // Called on the I/O thread or on one in Wait. It must not block, nor call a driver or user code.
  using Listener = std::function<void(const Notice&)>;

  // Starts connecting.
  static Result<std::unique_ptr<Connection>> Open(std::string path);
  Connection(const Connection&) = delete;
  Connection& operator=(const Connection&) = delete;
  // Tells the daemon that the client holds nothing any more.
  ~Connection();

  // Waits for the handshake. Nothing below but SetListener may be used before this has succeeded.
  Status AwaitReady(Deadline deadline);
  bool lost() const { return lost_; }
  ClientId client() const { return welcome_.client; }
  uint64_t realm() const { return welcome_.realm; }
  OwnPage& page() const { return *page_; }

  // Returns when no call of the old listener is under way.
  void SetListener(Listener listener);

  // Neither blocks. The daemon handles requests in the order of these calls.
  std::shared_ptr<Call> Start(const Request& request);
  void Send(const Request& request);
  // Sends a request that is a list of ids, in as many pieces as it takes.
  template <typename Ids>
  void SendIds(std::span<const ObjectId> ids) {
    while (!ids.empty()) {
      const auto some = ids.first(std::min(ids.size(), kMaxBatch));
      Send(Ids{{some.begin(), some.end()}});
      ids = ids.subspan(some.size());
    }
  }
  // Whether nothing has been sent since.
  bool IsLatest(const Call& call);
  // Gives the daemon's refusal, if it refused. After kTimeout it can be called again.
  Status Wait(const Call& call, Deadline deadline);

  // Each moves at most kFrameKeys descriptors. Put does not wait for its answer.
  Status Put(std::span<const ObjectId> ids, std::span<const Descriptor> descriptors,
             Deadline deadline);
  // Gives a descriptor for each key, empty where the daemon has none.
  Result<std::vector<Descriptor>> Get(Frame::Op op, std::span<const uint64_t> keys,
                                      Deadline deadline);

  uint64_t round_trips() const { return round_trips_; }
  uint64_t descriptor_exchanges() const { return descriptor_exchanges_; }

 private:
  using Lock = std::unique_lock<std::mutex>;

  explicit Connection(std::string path) : path_(std::move(path)) {}
  void Run();
  void Serve(Lock& lock);
  void Enqueue(uint64_t serial, const Request& request);
  // Reads for the call until it is done or the deadline passes.
  void Lead(Lock& lock, const Call& call, Deadline deadline);
  // Reads what has come. It drops the lock while it hands out notices.
  void Pump(Lock& lock);
  void Lose(const Status& why);
  void UpdateInterest();
  Result<std::shared_ptr<Session>> CurrentSession();

  const std::string path_;
  std::unique_ptr<OwnPage> page_;
  Descriptor epoll_;
  Descriptor wake_;
  Welcome welcome_;
  FileMapping life_lock_;
  std::atomic<bool> stopping_ = false;
  std::atomic<bool> lost_ = false;
  std::atomic<uint64_t> round_trips_ = 0;
  std::atomic<uint64_t> descriptor_exchanges_ = 0;

  std::mutex mutex_;
  std::condition_variable changed_;
  // Null before the handshake and after a loss, for which `failure_` gives the reason.
  std::shared_ptr<Session> session_;
  Status failure_;
  uint64_t last_serial_ = 1;
  std::unordered_map<uint64_t, std::shared_ptr<Call>> calls_;
  // A caller that waits reads the socket itself, which saves waking the I/O thread and being woken.
  bool has_leader_ = false;
  uint32_t interest_ = 0;

  std::mutex listener_mutex_;
  Listener listener_;
  std::thread thread_;
};

}  // namespace peermap::internal

#endif  // PEERMAP_CLIENT_CONNECTION_CONNECTION_H_
