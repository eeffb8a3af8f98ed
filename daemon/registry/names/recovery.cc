// Recovers names after a restart: restores the records, and gets the descriptors from the processes
// that still have them.
#include <algorithm>
#include <chrono>

#include "daemon/registry/names/name_table.h"

namespace peermap::internal {
namespace {

// How long a restarted daemon lets attaches wait for clients that may still map a name's memory.
constexpr std::chrono::nanoseconds kRecoveryTime = std::chrono::seconds(5);
constexpr size_t kMostNamedClients = 4;

// A daemon may die after it has stored a commit, but before it has rewritten the records of the
// other names for those bytes.
void AdvanceCommittedSharers(std::vector<EditionRecord>& records) {
  std::set<StakeId> committed;
  for (const EditionRecord& record : records) committed.insert(record.committer);
  committed.erase(0);
  for (EditionRecord& record : records) {
    if (committed.contains(std::exchange(record.advances_with, 0))) ++record.generation;
  }
}

}  // namespace

void NameTable::Restore(std::map<uint32_t, uint64_t> floors, std::vector<EditionRecord> records,
                        const PersistentDescriptors& inherited) {
  floors_ = std::move(floors);
  recovery_ends_ = now_ + kRecoveryTime.count();
  AdvanceCommittedSharers(records);
  // A daemon may die between writing a name's new record and ending its old one. The later
  // generation decides, even if it has been removed.
  std::ranges::sort(records, {}, &EditionRecord::generation);
  std::vector<EditionId> ids;
  for (EditionRecord& record : records) {
    ids.push_back(record.id);
    changed_editions_.insert(record.id);
    // A record of the first release has no time of its publish, and no record has a tenant.
    if (record.published_at == 0) record.published_at = now_;
    if (record.publisher) {
      auto publisher = std::make_shared<Process>(*record.publisher);
      publisher->tenant = clients_.tenant();
      record.publisher = std::move(publisher);
    }
    const Edition& edition = AddEdition(std::move(record));
    Edition* earlier = Current(edition.name);
    if (!edition.listed() && earlier != nullptr && earlier->generation != 0) Unlist(*earlier);
  }
  for (const auto& [id, edition] : editions_) {
    // The daemon may also have died after it removed a name, but before it raised the floor.
    const Edition* current = Current(edition.name);
    if ((current == nullptr || current->generation == 0) &&
        edition.generation > floors_[edition.user()]) {
      floors_[edition.user()] = changed_floors_[edition.user()] = edition.generation;
    }
    if (clients_.contains(OwnerOf(id))) continue;
    for (const Object& piece : edition.contents.pieces)
      objects_.AddOrphan(piece, edition.user(), edition.publisher);
  }
  Inherit(inherited);
  // Before any review, since an edition that ends during its update tears the other names.
  for (const auto& [id, edition] : editions_) {
    if (edition.state == NameState::kUpdating) BeginUpdate(edition);
  }

  for (const EditionId id : ids) {
    const auto found = editions_.find(id);
    if (found != editions_.end() && found->second.writer != 0) {
      Edition& edition = found->second;
      const bool updates = edition.state == NameState::kUpdating;
      if (clients_.contains(OwnerOf(edition.writer)) && !stakes_.contains(edition.writer)) {
        AddStake({.id = edition.writer,
                  .kind = updates ? StakeKind::kUpdate : StakeKind::kFill,
                  .name = edition.name});
      } else {
        Abandon(edition, false);
      }
    }
    Review(id);
  }
  if (incomplete_.empty()) recovery_ends_.reset();
}

void NameTable::Inherit(const PersistentDescriptors& inherited) {
  size_t unnamed = 0;
  for (const auto& [id, descriptor] : inherited) {
    // If no name uses this allocation, the keeper or systemd must drop it too.
    memory_.MarkChanged(id);
    SharedDescriptor charged;
    for (const EditionId naming : EditionsWith(id)) {
      if (!charged) charged = quotas_.Charged(editions_.at(naming).user(), descriptor);
      Supply(naming, id, charged);
    }
    if (!charged) ++unnamed;
  }
  if (unnamed == 0) return;
  reports_.push_back(
      {true, Concat("freed ", unnamed, " persistent allocations that no record names")});
}

void NameTable::AdoptPiecesOf(ClientId client) {
  for (const EditionId id : MintedBy(client, editions_)) {
    const Edition& edition = editions_.at(id);
    for (const Object& piece : edition.contents.pieces)
      objects_.AddOrphan(piece, edition.user(), edition.publisher);
  }
}

bool NameTable::IsAttachedPersistently(ObjectId id, std::optional<ClientId> who) const {
  for (auto next = attached_pieces_.lower_bound({id, who.value_or(0), 0});
       next != attached_pieces_.end(); ++next) {
    const auto& [piece, client, edition] = *next;
    if (piece != id || client != who.value_or(client)) break;
    if (editions_.at(edition).persistent) return true;
  }
  return false;
}

std::vector<EditionId> NameTable::LackingDescriptor(ClientId giver, ObjectId id) const {
  std::vector<EditionId> lacking;
  if (incomplete_.empty()) return lacking;
  const bool attached = IsAttachedPersistently(id, giver);
  for (const EditionId naming : EditionsWith(id)) {
    const Edition& edition = editions_.at(naming);
    const bool trusted = OwnerOf(id) == giver || (attached && edition.Admits(clients_.at(giver)));
    if (trusted && edition.missing.contains(id)) lacking.push_back(naming);
  }
  return lacking;
}

void NameTable::Supply(EditionId edition_id, ObjectId id, const SharedDescriptor& descriptor) {
  Edition& edition = editions_.at(edition_id);
  edition.descriptors.emplace(id, descriptor);
  edition.missing.erase(id);
  memory_.Supply(id, descriptor);
  if (!edition.missing.empty()) return;
  incomplete_.erase(edition.id);
  if (!std::exchange(edition.stranded, false) || !edition.listed()) return;
  Report(edition, false, "is back: a client has handed its memory to the daemon");
  Announce(edition);
}

void NameTable::StrandIfDue(Edition& edition) {
  if (recovery_ends_ || edition.stranded || !edition.persistent || edition.missing.empty() ||
      edition.writer != 0) {
    return;
  }
  // A client that has reconnected and has the memory is about to send its descriptor.
  const auto is_coming = [this](ObjectId piece) {
    const ObjectEntry* entry = objects_.Find(piece);
    return (entry != nullptr && entry->state == State::kLive) || IsAttachedPersistently(piece);
  };
  if (std::ranges::all_of(edition.missing, is_coming)) return;
  edition.stranded = true;
  Report(edition, true, Concat("is lost, unless ", NameAwaited(edition), " still maps it"));
  Announce(edition);
}

std::string NameTable::NameAwaited(const Edition& edition) const {
  std::set<ClientId> awaited;
  for (const ClientId id : clients_.AbsentAmong(edition.user(), edition.access)) awaited.insert(id);
  for (const StakeId stake : edition.attachments) awaited.insert(OwnerOf(stake));
  if (clients_.contains(OwnerOf(edition.id))) awaited.insert(OwnerOf(edition.id));
  std::string text;
  size_t named = 0;
  for (const ClientId id : awaited) {
    if (named++ == kMostNamedClients) return text + " or another client";
    text += (text.empty() ? "" : " or ") + NameClient(id);
  }
  return text.empty() ? "another client" : text;
}

}  // namespace peermap::internal
