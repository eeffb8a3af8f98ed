// Finds out whether peers can map a buffer, and maps theirs.
#ifndef PEERMAP_CLIENT_CHANNELS_REACH_H_
#define PEERMAP_CLIENT_CHANNELS_REACH_H_

#include <optional>
#include <vector>

#include "client/channels/channel_memory.h"
#include "client/sync/region.h"

namespace peermap::internal {

// The peers to whom buffers are offered.
struct Audience {
  // Nobody yet, and so it can reach whatever the end itself can.
  explicit Audience(const EndFacts& own);
  void Add(const EndFacts& own, const EndFacts& peer);
  // Fails if a policy forbids staging.
  Status CheckStaging() const;

  // Whether all use the same backend, and no policy disables peer-to-peer.
  bool may_map = true;
  bool must_map = false;
  bool disabled = false;
  // Whether another process has this one's PID, and so cannot open its legacy memory.
  bool shares_pid = false;
  std::vector<Uuid> reachable;
  Access access;
};

// Only as far as the kernel lets a process look at itself.
bool HostCanRead(uintptr_t data, size_t size);
// Checks one of the caller's buffers, for the streams of the device context.
Result<Location> Locate(Backend& backend, const DeviceContext& place, uintptr_t data, size_t size);

// One process's device context, as an end of a channel or a rank of a group. Thread-safe.
class Reach {
 public:
  Reach(Client& client, Backend& backend, const DeviceContext& place)
      : client_(client), backend_(backend), place_(place) {}

  Backend& backend() const { return backend_; }
  const DeviceContext& place() const { return place_; }
  Result<EndFacts> GetFacts(const HandlePolicy& policy) const;
  Status CheckStream(const Stream& stream, const char* owner) const;

  Result<Location> Locate(uintptr_t data, size_t size) const {
    return internal::Locate(backend_, place_, data, size);
  }
  // Nothing if one of the audience could not map it.
  Result<std::optional<Token>> Export(const Range& range, const Audience& audience,
                                      Deadline deadline) const;
  // Opens a peer's buffer, which stays mapped while `view` is kept.
  Result<Location> Open(const Token& token, Deadline deadline, std::shared_ptr<void>* view) const;

 private:
  Client& client_;
  Backend& backend_;
  const DeviceContext place_;
};

}  // namespace peermap::internal

#endif  // PEERMAP_CLIENT_CHANNELS_REACH_H_
