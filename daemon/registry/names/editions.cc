// An edition's lifetime, from its publish until no client can have it attached, even across
// restarts.
#include <algorithm>

#include "daemon/registry/names/name_table.h"

namespace peermap::internal {
namespace {

// The piece that the first range starts in, or null.
const Object* FirstPieceOf(const Contents& contents) {
  if (contents.ranges.empty()) return nullptr;
  return &*(
      std::ranges::upper_bound(contents.pieces, contents.ranges[0].address, {}, &Object::base) - 1);
}

}  // namespace

size_t NameTable::EditionWeight(const Contents& contents) {
  return 16 + contents.pieces.size() + (contents.ranges.size() / 16);
}

Edition& NameTable::AddEdition(EditionRecord record) {
  Edition& edition = editions_[record.id];
  static_cast<EditionRecord&>(edition) = std::move(record);
  const uint32_t user = edition.user();
  Contents shown = edition.contents;
  for (Object& piece : shown.pieces) {
    pieces_.emplace(piece.id, edition.id);
    if (!CanPersist(piece.kind)) continue;
    piece.secret = {};
    const ObjectEntry* entry = objects_.Find(piece.id);
    if (entry != nullptr && entry->descriptor) {
      edition.descriptors.emplace(piece.id, entry->descriptor);
    } else {
      edition.missing.insert(piece.id);
      incomplete_.insert(edition.id);
    }
  }
  edition.shown = std::make_shared<const Contents>(std::move(shown));
  edition.size = edition.contents.Size();
  edition.objects_charge = quotas_.Use(user, Resource::kObjects, EditionWeight(edition.contents));
  if (!edition.listed()) return edition;

  ChargeMetadata(edition);
  if (edition.persistent) memory_.Add(edition);
  SetDueTime(edition);
  // Switch the name before unlisting the old edition, so that the name is never absent in between.
  const EditionId replaced = std::exchange(names_[edition.name], edition.id);
  if (replaced != 0) Unlist(editions_.at(replaced));
  JoinUpdates(edition);
  return edition;
}

void NameTable::ChargeMetadata(Edition& edition) {
  edition.metadata_charge =
      quotas_.Use(edition.user(), Resource::kMetadataBytes, edition.metadata->size());
}

NameInfo NameTable::InfoOf(const Edition& edition) const {
  NameInfo info{.name = edition.name,
                .edition = edition.id,
                .state = edition.state,
                .generation = edition.generation,
                .range_count = edition.contents.ranges.size(),
                .size = edition.size,
                .metadata_size = edition.metadata->size(),
                .persistent = edition.persistent,
                .time_to_live = std::max<int64_t>(edition.due_at - now_, 0),
                .attachments = static_cast<uint32_t>(edition.attachments.size()),
                .claimed = edition.writer != 0,
                .origin = edition.first()};
  StakeId claim = edition.writer;
  if (edition.stranded) {
    info.state = info.claimed ? NameState::kFilling : NameState::kAbsent;
  } else if (edition.state != NameState::kUpdating && !edition.updated_with.empty()) {
    if (edition.state == NameState::kReady) info.state = NameState::kUpdating;
    info.claimed = true;
    claim = editions_.at(*edition.updated_with.begin()).writer;
  } else if (edition.state == NameState::kReady && edition.asleep) {
    info.state = NameState::kAsleep;
  } else if (!edition.listed()) {
    const auto current = names_.find(edition.name);
    info.moved = current != names_.end() && editions_.at(current->second).origin == info.origin;
    info.mixed = edition.mixed;
  }
  info.claim = claim;
  if (const auto staked = stakes_.find(claim); staked != stakes_.end()) {
    info.exclusive = staked->second.stake.readers == Readers::kAll;
  }
  if (const ClientEntry* writer = clients_.Find(OwnerOf(claim)); writer != nullptr) {
    info.writer_pid = writer->process->pid;
  }
  if (const Object* piece = FirstPieceOf(edition.contents)) {
    info.backend = piece->backend;
    info.device_ordinal = piece->device_ordinal;
  }
  return info;
}

NameDetails NameTable::DetailsOf(const Edition& edition) const {
  const Object* piece = FirstPieceOf(edition.contents);
  return {.device_uuid = piece != nullptr ? piece->device_uuid : Uuid{},
          .publisher = edition.publisher,
          .age = edition.published_at != 0 ? now_ - edition.published_at : 0,
          .idle = edition.idle_since != 0 ? std::max<int64_t>(now_ - edition.idle_since, 1) : 0};
}

void NameTable::Unlist(Edition& edition) {
  if (!edition.listed()) return;
  if (names_.at(edition.name) == edition.id) {
    names_.erase(edition.name);
    if (edition.generation != 0) Note(Change::Type::kRemoved, edition, edition.publisher);
    const uint32_t user = edition.user();
    if (edition.generation > floors_[user])
      floors_[user] = changed_floors_[user] = edition.generation;
  }
  if (edition.persistent) memory_.Remove(edition);
  // The updater can go on writing, so the guarded readers must not use these bytes again.
  edition.mixed |= edition.being_written();
  edition.state = NameState::kAbsent;
  for (const EditionId id : std::exchange(edition.updated_with, {}))
    updates_.at(id).erase(edition.id);
  if (updates_.contains(edition.id)) {
    // That update can never be committed now.
    Tear(edition, OwnerOf(edition.writer),
         Concat(Describe(edition), " shared its bytes, and has ended during an update"));
    EndUpdate(edition);
  }
  edition.writer = 0;
  edition.expires_at = 0;
  SetDueTime(edition);
  edition.metadata = MakeMetadata();
  ChargeMetadata(edition);
  Announce(edition);
  Review(edition.id);
}

bool NameTable::MayLive(ObjectId id) const {
  if (const ObjectEntry* entry = objects_.Find(id)) return entry->state == State::kLive;
  const ClientEntry* owner = clients_.Find(OwnerOf(id));
  return owner != nullptr && owner->resuming;
}

void NameTable::Review(EditionId id) {
  const auto found = editions_.find(id);
  if (found == editions_.end()) return;
  Edition& edition = found->second;
  const bool attached =
      !edition.attachments.empty() || !clients_.AbsentAmong(edition.user(), edition.access).empty();
  if (edition.listed()) {
    const auto lives = [this](ObjectId piece) { return MayLive(piece); };
    const auto mapped = [this](ObjectId piece) {
      return MayLive(piece) || IsAttachedPersistently(piece);
    };
    const bool kept = edition.persistent
                          ? attached || std::ranges::all_of(edition.missing, mapped)
                          : clients_.contains(OwnerOf(id)) &&
                                std::ranges::all_of(edition.contents.pieces, lives, &Object::id);
    NoteUse(edition);
    if (kept) return StrandIfDue(edition);
    Report(edition, edition.persistent,
           edition.persistent
               ? "is lost: every process that held its memory has ended, the daemon among them"
               : Concat("has ended with its memory, which ", NameClient(OwnerOf(id)), " owned"));
    Unlist(edition);
    return;
  }
  if (attached) return;
  const auto forgotten = editions_.extract(found);
  changed_editions_.insert(id);
  incomplete_.erase(id);
  for (const Object& piece : forgotten.mapped().contents.pieces) {
    pieces_.erase({piece.id, id});
    objects_.Collect(piece.id);
  }
}

std::vector<EditionId> NameTable::EditionsWith(ObjectId id) const {
  std::vector<EditionId> editions;
  for (auto next = pieces_.lower_bound({id, 0}); next != pieces_.end() && next->first == id;
       ++next) {
    editions.push_back(next->second);
  }
  return editions;
}

std::map<ClientId, uint64_t> NameTable::AttachersOf(ObjectId id) const {
  std::map<ClientId, uint64_t> attachers;
  for (auto next = attached_pieces_.lower_bound({id, 0, 0});
       next != attached_pieces_.end() && std::get<0>(*next) == id; ++next) {
    ++attachers[std::get<1>(*next)];
  }
  return attachers;
}

SharedDescriptor NameTable::DescriptorOf(ClientId attacher, ObjectId id) const {
  for (auto next = attached_pieces_.lower_bound({id, attacher, 0}); next != attached_pieces_.end();
       ++next) {
    const auto& [piece, client, edition] = *next;
    if (piece != id || client != attacher) break;
    const auto& descriptors = editions_.at(edition).descriptors;
    if (const auto kept = descriptors.find(id); kept != descriptors.end()) return kept->second;
  }
  return nullptr;
}

bool NameTable::IsNamed(ObjectId id) const {
  const auto named = pieces_.lower_bound({id, 0});
  return named != pieces_.end() && named->first == id;
}

void NameTable::OnObjectEnded(ObjectId id) {
  for (const EditionId edition : EditionsWith(id)) Review(edition);
}

void NameTable::Revoke(ObjectId id, const Credentials& caller) {
  const std::string who = Describe(caller);
  for (const EditionId naming : EditionsWith(id)) {
    Edition& edition = editions_.at(naming);
    if (!edition.listed()) continue;
    Report(edition, false, Concat("was removed: ", who, " revoked object ", Hex(id, 16)));
    Unlist(edition);
  }
}

void NameTable::ReviewAll() {
  for (auto next = editions_.begin(); next != editions_.end();) Review((next++)->first);
}

void NameTable::ReviewPublishedBy(ClientId client) {
  for (const EditionId edition : MintedBy(client, editions_)) Review(edition);
}

NameChanges NameTable::TakeChanges() {
  NameChanges changes{.floors = std::exchange(changed_floors_, {})};
  for (const EditionId id : std::exchange(changed_editions_, {})) {
    if (const auto found = editions_.find(id); found != editions_.end()) {
      changes.saved.push_back(&found->second);
    } else {
      changes.erased.push_back(id);
    }
  }
  for (const EditionId id : std::exchange(torn_sharers_, {})) {
    if (editions_.contains(id)) changes.torn.push_back(&editions_.at(id));
  }
  return changes;
}

NameChanges NameTable::ListRecords() const {
  NameChanges all{.floors = floors_};
  for (const auto& [id, edition] : editions_) all.saved.push_back(&edition);
  return all;
}

void NameTable::Note(Change::Type type, const Edition& edition,
                     const std::shared_ptr<const Process>& process) {
  Change* change = changes_.Note(type, process);
  if (change == nullptr) return;
  // Watchers take the name's user from the process.
  if (!process || process->uid != edition.user()) {
    change->process =
        std::make_shared<Process>(Process{.uid = edition.user(), .tenant = clients_.tenant()});
  }
  change->object.size = edition.size;
  change->name = edition.name.text;
  change->generation = edition.generation;
}

void NameTable::Report(const Edition& edition, bool alarming, std::string_view what) {
  if (edition.generation != 0) reports_.push_back({alarming, Concat(Describe(edition), " ", what)});
}

std::shared_ptr<const Process> NameTable::ProcessOf(ClientId id) const {
  const ClientEntry* client = clients_.Find(id);
  return client != nullptr ? client->process : nullptr;
}

std::string NameTable::NameClient(ClientId id) const {
  const auto process = ProcessOf(id);
  return process ? Describe(*process) : "a process that has ended";
}

std::string Describe(const Edition& edition) {
  return Concat("the name \"", Printable(edition.name.text), "\" of user ", edition.user(), " (",
                HumanSize(edition.size), ")");
}

}  // namespace peermap::internal
