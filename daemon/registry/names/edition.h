// The registry's state for names, and the part of it that must survive a restart of the daemon.
#ifndef PEERMAP_DAEMON_REGISTRY_NAMES_EDITION_H_
#define PEERMAP_DAEMON_REGISTRY_NAMES_EDITION_H_

#include <chrono>
#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <set>
#include <string>
#include <unordered_map>
#include <vector>

#include "common/protocol/names.h"
#include "daemon/registry/client_table.h"
#include "daemon/registry/quotas.h"

namespace peermap::internal {

// The descriptors of the pieces of persistent names.
using PersistentDescriptors = std::map<ObjectId, SharedDescriptor>;

// The operator's limits on persistent names.
struct NameLifetimes {
  std::optional<std::chrono::nanoseconds> longest_idle;
  std::optional<std::chrono::nanoseconds> longest_life;
};

// The result of one publish, or of electing one client to fill a name. The daemon cannot trust
// clients to report names after a restart, as they report objects, so it stores these records
// itself.
struct EditionRecord {
  EditionId id = 0;
  // The user is always set.
  Name name;
  // kAbsent once the name has been removed or replaced. The edition is kept for as long as a client
  // may have it attached.
  NameState state = NameState::kAbsent;
  uint64_t generation = 0;
  bool persistent = false;
  // On the clock of Registry::SetTime; 0 for never.
  int64_t expires_at = 0;
  // On the same clock. A sleep or a wake keeps the time of the publish, and the publisher.
  int64_t published_at = 0;
  // When the last attachment or claim ended; 0 while there may be one.
  int64_t idle_since = 0;
  // Null if the record does not say.
  std::shared_ptr<const Process> publisher;
  Access access;
  // The current claim on the edition, and the claim that last committed.
  StakeId writer = 0;
  StakeId committer = 0;
  // Set only in a stored record: the claim of another name that shares these bytes. If that claim
  // is some record's committer, this edition's generation is one higher than the record says.
  StakeId advances_with = 0;
  // Whether the edition's bytes may come from more than one update. Only a whole update clears
  // this.
  bool mixed = false;
  // Set if a sleep or a wake has made the edition: the first edition that had its bytes.
  EditionId origin = 0;
  bool asleep = false;
  // The pieces are outlines, with their secrets.
  Contents contents;
  Metadata metadata = MakeMetadata();
};

struct Edition : EditionRecord {
  bool listed() const { return state != NameState::kAbsent; }
  uint32_t user() const { return name.user.value_or(0); }
  EditionId first() const { return origin != 0 ? origin : id; }
  bool being_written() const { return state == NameState::kUpdating || !updated_with.empty(); }
  bool Admits(const ClientEntry& client) const { return client.IsAdmitted(user(), access); }

  // The contents without the secrets that attachments do not need.
  std::shared_ptr<const Contents> shown;
  uint64_t size = 0;
  // When the first of its time to live and the operator's limits ends it; 0 for never.
  int64_t due_at = 0;
  std::unordered_map<ObjectId, SharedDescriptor> descriptors;
  // Pieces whose descriptors a restart has lost.
  std::set<ObjectId> missing;
  // Only clients that have not come back since the restart could still have the missing
  // descriptors. The name counts as absent until one of them hands the descriptors back.
  bool stranded = false;
  std::set<StakeId> attachments;
  // The other editions that are being updated, and that share bytes with this one.
  std::set<EditionId> updated_with;
  // The stakes that have asked its guarded readers to pause. If it is not listed, also the editions
  // that share its bytes and are being updated.
  std::set<uint64_t> pauses;
  Charge objects_charge;
  Charge metadata_charge;
};

// Returns text for the log, such as `the name "weights" of user 1000 (2.0 GiB)`.
std::string Describe(const Edition& edition);

// The changes to store so that a restart finds the current names. Store them in the order of the
// fields.
struct NameChanges {
  // For each user, the highest generation of any name that has ended. New names start above it.
  std::map<uint32_t, uint64_t> floors;
  // The records are valid until the registry's next call. These have been torn by another edition's
  // update. Until they are stored, only that edition's old record shows that they are unsafe.
  std::vector<const EditionRecord*> torn;
  // This has the torn records too.
  std::vector<const EditionRecord*> saved;
  std::vector<EditionId> erased;
};

struct NameDelivery {
  NameNotice notice;
  // Must be kept until the notice has been sent.
  Charge charge;
  // Set if the client has so many unsent notices that it must be disconnected. When it resumes, it
  // is told the current state.
  bool overflows = false;
};

// Notes a request that changes a name. `request` is an id that the client has chosen.
struct Receipt {
  uint64_t request = 0;
  EditionId edition = 0;
  uint64_t generation = 0;
  bool removes = false;
};

// Stores a change that a client has asked for, before the registry applies it. If storing fails,
// the request is refused and nothing changes.
class NameJournal {
 public:
  virtual ~NameJournal() = default;
  // `memory` has the descriptors of a new persistent edition. A receipt whose request is 0 is not
  // stored.
  virtual Status Write(const EditionRecord& record, const PersistentDescriptors& memory,
                       const Receipt& receipt) = 0;
};

// A line for the log, for example about a name that has ended or is torn.
struct NameReport {
  // Set if the event is a failure, and not something that a user asked for.
  bool alarming = false;
  std::string text;
};

}  // namespace peermap::internal

#endif  // PEERMAP_DAEMON_REGISTRY_NAMES_EDITION_H_
