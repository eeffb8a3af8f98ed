// The operator's calls to a daemon. Each throws a Failure on error.
#ifndef PEERMAP_CLI_RPC_DAEMON_CALLS_H_
#define PEERMAP_CLI_RPC_DAEMON_CALLS_H_

#include <chrono>
#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "cli/rpc/change.h"
#include "cli/rpc/dump.h"
#include "cli/rpc/name.h"
#include "cli/rpc/usage.h"

namespace peermap::cli {

class LocalNames;

struct DaemonInfo {
  std::string version;
  int32_t pid = 0;
  std::string instance;
  std::string tenant;
  bool admin = false;
  // Those that the caller can reach through this socket.
  std::vector<std::string> tenants;
  // What the daemon hides from the caller, each as a phrase.
  std::vector<std::string> unseen;
  bool hides_tenants = false;
  bool explains = false;
};

struct DaemonAddress {
  std::string socket;
  // It applies to each response, so the reader of a stream may be slow.
  std::chrono::nanoseconds timeout{};
  // The only tenant to ask about. By default the calls cover all that the caller can reach.
  std::optional<std::string> tenant;
};

// Constructing a connection starts gRPC's threads, so the process must not start a worker
// afterwards. The connection never reconnects.
class DaemonConnection {
 public:
  // `while_waiting` is called many times a second during a wait, and may throw.
  explicit DaemonConnection(const DaemonAddress& address,
                            std::function<void()> while_waiting = nullptr);
  ~DaemonConnection();

  DaemonInfo GetInfo() const;
  // What a view through this filter lacks, each as a phrase.
  std::vector<std::string> UnseenThrough(const Filter& filter) const;
  // Fails if the daemon is of the first release, which would silently ignore what `what` asks for.
  void RequireRecent(const std::string& what) const;
  // The result is sorted. Unless the query is for one process or name, it covers the whole GPUs.
  Usage GetUsage(const UsageQuery& query) const;
  // Sorted by tenant, user and text.
  std::vector<NameEntry> ListNames() const;
  void RemoveName(const NameKey& name) const;
  std::string GetMetrics() const;

  // Objects come in the order of their ids.
  void Dump(const DumpQuery& query, const std::function<void(DumpPiece)>& take) const;

  // Returns the processes that still hold the object, sorted by PID.
  std::vector<Process> Revoke(uint64_t id) const;

  // Calls `take` immediately with no changes, and then with each batch until the daemon is lost.
  [[noreturn]] void WatchChanges(const Filter& filter,
                                 const std::function<void(const Changes&)>& take) const;

 private:
  struct Channel;
  class Call;

  // The latest answer of GetInfo. It asks only if there is none yet.
  DaemonInfo KnownInfo() const;
  // Makes the PIDs of the next answer the caller's.
  LocalNames& Orient() const;

  std::unique_ptr<Channel> channel_;
};

// Queries the daemon from a worker process, so that the caller stays single-threaded. Only the
// version and the PID are set in the result.
DaemonInfo FetchInfoApart(const std::string& socket, std::chrono::nanoseconds timeout);

}  // namespace peermap::cli

#endif  // PEERMAP_CLI_RPC_DAEMON_CALLS_H_
