// Names, the editions that they point to, and the stakes that clients have in them.
#ifndef PEERMAP_DAEMON_REGISTRY_NAMES_NAME_TABLE_H_
#define PEERMAP_DAEMON_REGISTRY_NAMES_NAME_TABLE_H_

#include <map>
#include <optional>
#include <set>
#include <span>
#include <string>
#include <string_view>
#include <tuple>
#include <utility>
#include <vector>

#include "daemon/registry/names/edition.h"
#include "daemon/registry/names/persistent_memory.h"
#include "daemon/registry/objects/object_table.h"

namespace peermap::internal {

class NameTable final : public ObjectNames {
 public:
  // The arguments must outlive the table. `journal` may be null.
  NameTable(ClientTable& clients, ObjectTable& objects, Quotas& quotas, ChangeLog& changes,
            const int64_t& now, const NameLifetimes& lifetimes, NameJournal* journal)
      : clients_(clients),
        objects_(objects),
        quotas_(quotas),
        changes_(changes),
        now_(now),
        lifetimes_(lifetimes),
        journal_(journal),
        memory_(quotas) {}

  size_t size() const { return names_.size(); }
  bool HasOtherUsersThan(uint32_t user) const {
    return !names_.empty() &&
           (names_.begin()->first.user != user || names_.rbegin()->first.user != user);
  }
  const std::map<EditionId, Edition>& editions() const { return editions_; }
  PersistentMemory& memory() { return memory_; }
  const PersistentMemory& memory() const { return memory_; }

  // ---- requests.cc ----

  Result<Named> Serve(ClientId client, NameRequest request);
  void StageMetadata(ClientId client, const PutMetadata& piece, const Status& room = {});

  // ---- stakes.cc ----

  void DropStake(ClientId client, StakeId id, bool untouched);
  void DropAllStakes(ClientId client);
  // Marks all of the client's stakes as doubted until Restake declares them again.
  void BeginResuming(ClientId client);
  Status Restake(ClientId client, std::span<const Stake> stakes);
  void DropDoubted(ClientId client);
  std::vector<NameDelivery> TakeNotices() { return std::exchange(notices_, {}); }

  // ---- readers.cc ----

  void NoteReader(ClientId client, const ReaderState& state);

  // ---- editions.cc ----

  bool IsNamed(ObjectId id) const override;
  void OnObjectEnded(ObjectId id) override;
  std::vector<EditionId> EditionsWith(ObjectId id) const;
  // Returns the clients that have attached the object, each with its number of attachments.
  std::map<ClientId, uint64_t> AttachersOf(ObjectId id) const;
  // Returns null unless the client has attached the object.
  SharedDescriptor DescriptorOf(ClientId attacher, ObjectId id) const;
  // Removes the names that point to the object.
  void Revoke(ObjectId id, const Credentials& caller);
  // Ends the names whose memory is gone, and forgets the editions that no client can have attached.
  void ReviewAll();
  void ReviewPublishedBy(ClientId client);
  // Returns the changes that have not been stored yet.
  NameChanges TakeChanges();
  // Returns everything that should be in the store.
  NameChanges ListRecords() const;
  std::vector<NameReport> TakeReports() { return std::exchange(reports_, {}); }

  // ---- expiry.cc ----

  // Removes the expired names, and ends the recovery period if its time has passed.
  void OnTime();
  std::optional<int64_t> NextDueTime() const;
  // How long the persistent name that has been unused longest has been so, at the time `now`.
  int64_t LongestIdleTime(int64_t now) const;

  // ---- recovery.cc ----

  // Restores what an earlier daemon had stored. The surviving clients must have been added already.
  void Restore(std::map<uint32_t, uint64_t> floors, std::vector<EditionRecord> records,
               const PersistentDescriptors& inherited);
  // Returns the editions that lack the object's descriptor, and that may trust `giver` to supply
  // it.
  std::vector<EditionId> LackingDescriptor(ClientId giver, ObjectId id) const;
  // Adds the descriptor of one of its pieces to an edition.
  void Supply(EditionId edition_id, ObjectId id, const SharedDescriptor& descriptor);
  // Adds orphan entries to the ObjectTable for the pieces that a departed client had published.
  void AdoptPiecesOf(ClientId client);

 private:
  struct Staked {
    Stake stake;
    Charge charge;
    // The state that was last sent to a watch or an attachment.
    std::optional<NameInfo> told;
    // For an attachment: the pause that it has been asked for, or 0, and whether it has answered.
    uint64_t pause = 0;
    bool paused = false;
    // For a pause: the editions whose readers it has asked.
    std::set<EditionId> asked;
  };

  // The fields of an edition that a request changes in place.
  struct Standing {
    NameState state;
    uint64_t generation;
    StakeId writer;
    StakeId committer;
    bool mixed;
    Metadata metadata;
    StakeId advances_with = 0;
  };

  // ---- requests.cc ----
  // Checks the text, and fills in the user.
  Result<Name> Qualify(ClientId client, Name name) const;
  Edition* Current(const Name& name);
  bool Sees(const ClientEntry& client, const Edition& edition) const {
    return edition.Admits(client) || clients_.IsAdmin(client);
  }
  Result<Edition*> FindVisible(ClientId client, const Name& name);
  Result<Named> Answer(ClientId client, const GetName& request);
  Result<Named> Answer(ClientId client, const ListNames& request);
  Result<Named> Answer(ClientId client, const Publish& request);
  Result<Named> Answer(ClientId client, const RemoveName& request);
  Result<Named> Answer(ClientId client, const Commit& request);
  Result<Contents> Gather(ClientId client, const Publish& request) const;
  // `replaced` is the size of the metadata that the result would replace.
  Result<Metadata> TakeMetadata(ClientId client, const PutMetadata& last, size_t replaced);
  static Standing StandingOf(const Edition& edition);
  static void SetStanding(Edition& edition, const Standing& standing);
  // Stores a new edition.
  Status Journal(const EditionRecord& record, uint64_t request = 0);
  // Stores the edition as it would be with the standing `next`, but leaves it unchanged in memory.
  Status Journal(Edition& edition, const Standing& next, uint64_t request = 0);

  // ---- stakes.cc ----
  Result<Named> Answer(ClientId client, Stake stake);
  Result<Named> Attach(Edition& edition, Stake stake);
  Result<Named> ClaimName(Edition* edition, const Stake& stake);
  Staked& AddStake(const Stake& stake);
  void RemoveStake(StakeId id, bool untouched = false);
  // Ends the claim on the edition without a commit.
  void Abandon(Edition& edition, bool untouched);
  // Sends the edition's state to its attachments and to the watches of its name, and marks the
  // edition to be stored.
  void Announce(Edition& edition);
  void Inform(Staked& staked);

  // ---- updates.cc ----
  // Whether the ranges of `contents` share bytes with those of the edition.
  bool Overlaps(const Edition& edition, const Contents& contents) const;
  // The editions that share bytes with this one, listed or not, and the edition itself.
  std::vector<EditionId> SharersOf(const Edition& edition) const;
  // Makes every name that shares bytes with `written` count as updating, until EndUpdate.
  void BeginUpdate(const Edition& written);
  // The same for a name that is published while its bytes are being updated.
  void JoinUpdates(Edition& published);
  void EndUpdate(const Edition& written);
  // Stores that the names which share bytes with `written` get a new generation with its commit.
  // The commit's own record then changes all of them at once.
  Status PrepareSharers(const Edition& written);
  // Stores those names as torn, before a request ends an edition that is being updated.
  Status StoreSharersTorn(const Edition& written);
  // Marks as mixed `written`, if it is listed, and every name that shares its bytes.
  void Tear(Edition& written, ClientId updater, const std::string& why);

  // ---- readers.cc ----
  Result<Named> Pause(const Stake& stake);
  void EndPause(uint64_t id, const std::set<EditionId>& asked);
  // Returns kDenied for a reader that forbids the update, and kUnavailable for one that delays it.
  Status CheckReaders(const Edition& written, const Stake& update) const;
  // Whether the edition's memory would be freed by a sleep.
  Status CheckMovable(const Edition& edition) const;
  // Returns kUnavailable while the name is asleep and a reader may still map its earlier memory.
  Result<Named> CheckLeft(const Name& name);
  Status CheckAllBack(const Edition& edition) const;
  // Begins or ends the attachment's pause as its edition demands. Returns whether it has changed.
  bool ReviewPause(Staked& attachment);

  // ---- editions.cc ----
  static size_t EditionWeight(const Contents& contents);
  Edition& AddEdition(EditionRecord record);
  void ChargeMetadata(Edition& edition);
  NameInfo InfoOf(const Edition& edition) const;
  NameDetails DetailsOf(const Edition& edition) const;
  // Separates the edition from its name. This may destroy the edition.
  void Unlist(Edition& edition);
  // Unlists the edition if its memory is gone, and forgets it once no client can have it attached.
  void Review(EditionId id);
  bool MayLive(ObjectId id) const;
  // `process` is the publisher or the updater, or null if that is not known.
  void Note(Change::Type type, const Edition& edition,
            const std::shared_ptr<const Process>& process);
  // Null if the client has left.
  std::shared_ptr<const Process> ProcessOf(ClientId id) const;
  // Does nothing for an edition that has not been published.
  void Report(const Edition& edition, bool alarming, std::string_view what);
  // Returns text such as "PID 7 (python3) of user 1000". The client may have left.
  std::string NameClient(ClientId id) const;

  // ---- expiry.cc ----

  // Call it when the edition may have gained its first user, or lost its last.
  void NoteUse(Edition& edition);
  void SetDueTime(Edition& edition);

  // ---- recovery.cc ----
  void Inherit(const PersistentDescriptors& inherited);
  // Whether the object is attached through a persistent edition, by `who` if that is set. Such
  // attachers keep the object's descriptor.
  bool IsAttachedPersistently(ObjectId id, std::optional<ClientId> who = {}) const;
  void StrandIfDue(Edition& edition);
  // Returns text that names the processes which may still have the edition's missing descriptors.
  std::string NameAwaited(const Edition& edition) const;

  ClientTable& clients_;
  ObjectTable& objects_;
  Quotas& quotas_;
  ChangeLog& changes_;
  const int64_t& now_;
  const NameLifetimes lifetimes_;
  NameJournal* const journal_;

  std::map<EditionId, Edition> editions_;
  std::map<Name, EditionId> names_;
  std::map<uint32_t, uint64_t> floors_;
  // The editions that each object is a piece of. An entry here keeps the object from being
  // forgotten.
  std::set<std::pair<ObjectId, EditionId>> pieces_;
  PersistentMemory memory_;
  std::set<std::pair<int64_t, EditionId>> expiries_;
  // The editions that lack some descriptors.
  std::set<EditionId> incomplete_;
  // For each edition that is being updated, the other listed editions that share bytes with it.
  std::map<EditionId, std::set<EditionId>> updates_;
  // The same for the editions that are not listed. These may have been forgotten since.
  std::map<EditionId, std::set<EditionId>> unlisted_sharers_;
  // Set while the daemon waits for clients to reconnect after a restart.
  std::optional<int64_t> recovery_ends_;

  std::map<StakeId, Staked> stakes_;
  std::set<std::pair<Name, StakeId>> watches_;
  uint64_t last_pause_ = 0;
  // For each piece and client, the editions that the client has attached, once for each attachment.
  std::multiset<std::tuple<ObjectId, ClientId, EditionId>> attached_pieces_;
  std::vector<NameDelivery> notices_;
  std::vector<NameReport> reports_;

  // The changes that have not been stored yet.
  std::set<EditionId> changed_editions_;
  std::set<EditionId> torn_sharers_;
  std::map<uint32_t, uint64_t> changed_floors_;
};

}  // namespace peermap::internal

#endif  // PEERMAP_DAEMON_REGISTRY_NAMES_NAME_TABLE_H_
