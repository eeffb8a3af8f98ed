// The registry's contents as a dump shows them. A listing never has enough information to open an
// object.
#ifndef PEERMAP_DAEMON_REGISTRY_LISTING_H_
#define PEERMAP_DAEMON_REGISTRY_LISTING_H_

#include <cstdint>
#include <memory>
#include <optional>
#include <set>
#include <string>
#include <string_view>
#include <vector>

#include "common/base/status.h"
#include "common/os/descriptor.h"
#include "common/protocol/ledger.h"
#include "common/protocol/protocol.h"

namespace peermap::internal {

// The values match those of State in peermap.proto.
enum class State : uint8_t { kLive = 1, kWithdrawn, kOrphaned, kRevoked, kPersistent };

class Filter {
 public:
  // The arguments are the fields of a DumpRequest.
  static Result<Filter> Parse(std::string_view device, int32_t pid, ObjectId id = 0,
                              std::vector<Kind> kinds = {}, std::set<ClientId> clients = {});

  // If this is not 0, the listing has only that object, its parts, and the objects that it is a
  // part of.
  ObjectId id() const { return id_; }

  bool Matches(const Object& object) const;
  bool Matches(const Process& process) const {
    return (pid_ == 0 || process.pid == pid_) &&
           (clients_.empty() || clients_.contains(process.client));
  }

 private:
  BackendKind backend_ = BackendKind::kNone;
  std::optional<int> ordinal_;
  std::string uuid_start_;
  int32_t pid_ = 0;
  ObjectId id_ = 0;
  std::vector<Kind> kinds_;
  std::set<ClientId> clients_;
};

struct ClientListing {
  std::shared_ptr<const Process> process;
  bool connected = false;
  size_t exports = 0;
  size_t holds = 0;
  std::vector<HandlePolicy> policies;
  std::shared_ptr<const Descriptor> page;
};

struct Holder {
  std::shared_ptr<const Process> process;
  // The registry counts only attachments in `views`. The caller reads the other views from this
  // page.
  std::shared_ptr<const Descriptor> page;
  uint64_t views = 0;
  // The objects that this holder holds, and that the listed object is a part of.
  std::vector<ObjectId> wholes;
};

struct ObjectListing {
  // The object's outline and parts, without the secret.
  Object object;
  State state = State::kLive;
  // When the object ended, on the registry's clock. 0 while the object lives.
  int64_t ended_at = 0;
  std::shared_ptr<const Process> owner;
  bool owner_lives = false;
  std::vector<Holder> holders;
  std::vector<std::shared_ptr<const Process>> absent;
  std::vector<std::string> names;
  std::vector<std::string> persistent_names;
  // The registry leaves `loans` empty. The caller reads them from `ledgers`.
  std::vector<LoanListing> loans;
  std::array<std::shared_ptr<const Descriptor>, 2> ledgers;
};

}  // namespace peermap::internal

#endif  // PEERMAP_DAEMON_REGISTRY_LISTING_H_
