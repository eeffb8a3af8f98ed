// The operations that are captured in the process's graphs, and the losses among them.
//
// The library cannot tell on which stream a graph is launched, or what is queued behind it. So a
// failure in a device context fails all the operations that are captured there, and then counts as
// a loss for each of its streams.
#ifndef PEERMAP_CLIENT_SYNC_GRAPHS_H_
#define PEERMAP_CLIENT_SYNC_GRAPHS_H_

#include <map>
#include <memory>
#include <set>
#include <vector>

#include "client/backend/backend.h"
#include "common/base/status.h"
#include "common/protocol/protocol.h"

namespace peermap::internal {

class Replay;

// A backend and a device context id.
using ContextKey = std::pair<BackendKind, uint64_t>;

// Its owner must lock it. It never blocks or calls a driver.
class Graphs {
 public:
  void Add(const ContextKey& context, const DeviceContext& place, std::shared_ptr<Replay> replay);
  // The device contexts that have an operation which can still run.
  std::vector<std::pair<ContextKey, DeviceContext>> InUse() const;
  // Drops the operations whose graphs have ended.
  void Retire();
  // The device contexts in which an operation must fail now, each with the reason.
  std::vector<std::pair<ContextKey, Status>> Check();
  // Returns whether the device context has an operation that has not failed. Fail must then
  // follow; see Replay.
  bool Silence(const ContextKey& context);
  void Fail(const ContextKey& context, const Status& why);
  // Lets the waits of failed operations through.
  void Release();

  bool HasLosses() const { return losses_ != 0; }
  // The loss that the stream has yet to report, or ok.
  Status LossOf(const ContextKey& context, uint64_t stream) const;
  // Clears the stream's loss, unless a failed graph could still be launched. Returns whether it
  // did.
  bool Acknowledge(const ContextKey& context, uint64_t stream);

 private:
  struct Context {
    std::vector<std::shared_ptr<Replay>> replays;
    Status loss;
    std::set<uint64_t> acknowledged;
    DeviceContext place;
  };

  std::map<ContextKey, Context> contexts_;
  size_t losses_ = 0;
};

}  // namespace peermap::internal

#endif  // PEERMAP_CLIENT_SYNC_GRAPHS_H_
