// Publishing, committing, removing and finding names.
#include <algorithm>
#include <array>
#include <limits>

#include "daemon/registry/names/name_table.h"

namespace peermap::internal {
namespace {

constexpr size_t kNamesPerListing = 1024;

// Returns how much more space is needed if `wanted` replaces `replaced`.
size_t Growth(size_t wanted, size_t replaced) { return wanted - std::min(wanted, replaced); }

}  // namespace

Result<Named> NameTable::Serve(ClientId client, NameRequest request) {
  return std::visit([&](auto& each) { return Answer(client, std::move(each)); }, request);
}

Result<Name> NameTable::Qualify(ClientId client, Name name) const {
  PEERMAP_TRY(CheckName(name.text));
  name.user = name.user.value_or(clients_.at(client).process->uid);
  return name;
}

Edition* NameTable::Current(const Name& name) {
  const auto found = names_.find(name);
  return found == names_.end() ? nullptr : &editions_.at(found->second);
}

Result<Edition*> NameTable::FindVisible(ClientId client, const Name& name) {
  PEERMAP_LET(const Name qualified, Qualify(client, name));
  Edition* edition = Current(qualified);
  if (edition != nullptr && Sees(clients_.at(client), *edition)) return edition;
  return NoSuchName(name);
}

Result<Named> NameTable::Answer(ClientId client, const GetName& request) {
  PEERMAP_LET(const Edition* edition, FindVisible(client, request.name));
  const NameInfo info = InfoOf(*edition);
  if (info.state != NameState::kAbsent) return Named{.names = {info}};
  return Fail(Code::kNotFound, Describe(info.name), " has lost its memory in a restart, unless ",
              NameAwaited(*edition), " still maps it; publish it anew");
}

Result<Named> NameTable::Answer(ClientId client, const ListNames& request) {
  Named named;
  for (auto next = names_.upper_bound(request.after);
       next != names_.end() && named.names.size() < kNamesPerListing; ++next) {
    const Edition& edition = editions_.at(next->second);
    if (!Sees(clients_.at(client), edition)) continue;
    const NameInfo info = InfoOf(edition);
    if (info.state == NameState::kAbsent) continue;
    named.names.push_back(info);
    if (request.details) named.details.push_back(DetailsOf(edition));
  }
  return named;
}

Result<Named> NameTable::Answer(ClientId client, const RemoveName& request) {
  PEERMAP_LET(Edition * edition, FindVisible(client, request.name));
  if (request.edition != 0 && request.edition != edition->id) return NoSuchName(request.name);
  const ClientEntry& caller = clients_.at(client);
  if (caller.process->uid != edition->user() && !clients_.IsAdmin(caller)) {
    return Fail(Code::kDenied, Describe(edition->name), " belongs to user ", edition->user(),
                "; only that user and the socket's admins may remove it");
  }
  if (request.id != 0 && OwnerOf(request.id) != client) {
    return Fail(Code::kInvalidArgument, "the request's id does not start with your number");
  }
  Standing removed = StandingOf(*edition);
  removed.state = NameState::kAbsent;
  removed.writer = 0;
  removed.mixed |= edition->being_written();
  removed.metadata = MakeMetadata();
  PEERMAP_TRY(StoreSharersTorn(*edition));
  PEERMAP_TRY(Journal(*edition, removed, request.id));

  Named named{.names = {InfoOf(*edition)}};
  Report(*edition, false, "was removed by " + NameClient(client));
  Unlist(*edition);
  return named;
}

void NameTable::StageMetadata(ClientId client, const PutMetadata& piece, const Status& room) {
  ClientEntry& sender = clients_.at(client);
  const uint32_t uid = sender.process->uid;
  std::string bytes;
  bytes.swap(sender.metadata);
  sender.metadata_charge = {};
  if (piece.offset == 0) std::string().swap(bytes);
  if (piece.offset == 0 || !room.ok()) sender.metadata_refusal = room;
  const size_t size = bytes.size() + piece.data.size();
  // A piece that is out of order or too large is dropped. The request that needs it fails later.
  if (!room.ok() || piece.offset != bytes.size() || size > kMaxMetadataBytes ||
      !quotas_.Check(uid, Resource::kMetadataBytes, size).ok()) {
    return;
  }
  sender.metadata = std::move(bytes += piece.data);
  sender.metadata_charge = quotas_.Use(uid, Resource::kMetadataBytes, size);
}

Result<Metadata> NameTable::TakeMetadata(ClientId client, const PutMetadata& last,
                                         size_t replaced) {
  ClientEntry& sender = clients_.at(client);
  std::string bytes = std::exchange(sender.metadata, {});
  sender.metadata_charge = {};
  if (last.offset > kMaxMetadataBytes || last.offset + last.data.size() > kMaxMetadataBytes) {
    return Fail(Code::kExhausted, "metadata may have at most ", HumanSize(kMaxMetadataBytes));
  }
  if (last.offset == 0) bytes.clear();
  const bool whole = bytes.size() == last.offset;
  const size_t size = last.offset + last.data.size();
  PEERMAP_TRY(quotas_.Check(sender.process->uid, Resource::kMetadataBytes,
                            Growth(size, whole ? replaced : 0)));
  if (!whole) PEERMAP_TRY(sender.metadata_refusal);
  if (!whole) return Fail(Code::kInvalidArgument, "the start of the metadata has not been put");
  bytes += last.data;
  bytes.shrink_to_fit();
  return MakeMetadata(std::move(bytes));
}

Result<Contents> NameTable::Gather(ClientId client, const Publish& request) const {
  if (request.ranges.size() > kMaxNamedRanges) {
    return Fail(Code::kExhausted, "a name may have at most ", kMaxNamedRanges, " ranges");
  }
  Contents contents;
  std::unordered_set<ObjectId> seen;
  std::vector<ObjectId> pieces;
  for (const Publish::Range& range : request.ranges) {
    const size_t index = contents.ranges.size();
    const ObjectEntry* found = objects_.Find(range.object);
    if (OwnerOf(range.object) != client || found == nullptr || found->state != State::kLive) {
      return Fail(Code::kStale, "range ", index, " has been freed, retired or revoked");
    }
    const Object& object = found->object;
    if (range.offset > object.size || range.length > object.size - range.offset) {
      return Fail(Code::kInvalidArgument, "range ", index, " lies outside ", Describe(object));
    }
    if (request.persistent && object.kind != Kind::kRange && !CanPersist(object.kind)) {
      return Fail(Code::kUnsupported, "range ", index, " lies in ", Describe(object), ", which is ",
                  object.kind == Kind::kPool ? "pool" : "legacy",
                  " memory and ends with its process; allocate it with peermap_alloc, or as VMM "
                  "memory with the POSIX file descriptor handle type");
    }
    contents.ranges.push_back({object.base + range.offset, range.length});
    if (!seen.insert(object.id).second) continue;
    if (object.kind != Kind::kRange) {
      pieces.push_back(object.id);
      continue;
    }
    for (const ObjectId part : object.parts) {
      if (seen.insert(part).second) pieces.push_back(part);
    }
  }
  if (pieces.size() > kMaxNamedRanges) {
    return Fail(Code::kExhausted, "a name may point into at most ", kMaxNamedRanges,
                " allocations and chunks");
  }
  for (const ObjectId id : pieces) {
    const ObjectEntry& entry = objects_.all().at(id);
    if (CanPersist(entry.object.kind) && !entry.descriptor) {
      return Fail(Code::kUnavailable, "its descriptors have not come since the daemon's restart");
    }
    contents.pieces.push_back(entry.object.Outline());
  }
  std::ranges::sort(contents.pieces, {}, &Object::base);
  PEERMAP_TRY(contents.Locate().status());
  return contents;
}

Result<Named> NameTable::Answer(ClientId client, const Publish& request) {
  Result<Name> name = Qualify(client, {.text = request.name});
  const Edition* old = name.ok() ? Current(*name) : nullptr;
  // Take the metadata first, so that a refusal leaves none staged.
  Result<Metadata> metadata =
      TakeMetadata(client, request.metadata, old != nullptr ? old->metadata->size() : 0);
  PEERMAP_TRY(name.status());
  if (OwnerOf(request.edition) != client || request.time_to_live < 0) {
    return Fail(Code::kInvalidArgument,
                "the edition does not start with your number, or its time to live is negative");
  }
  if (const auto repeated = editions_.find(request.edition); repeated != editions_.end()) {
    return Named{.names = {InfoOf(repeated->second)}};
  }
  PEERMAP_TRY(metadata.status());
  PEERMAP_TRY(request.access.Check());
  PEERMAP_LET(Contents contents, Gather(client, request));
  const bool moves = request.move != Publish::Move::kNone;
  if (moves &&
      (old == nullptr || OwnerOf(request.claim) != client || old->writer != request.claim ||
       !request.persistent || old->state != NameState::kReady)) {
    return Fail(Code::kStale, "it has been removed or published anew meanwhile");
  }
  if (moves) PEERMAP_TRY(CheckMovable(*old));
  const uint32_t user = name->user.value_or(0);
  const std::string what = Concat("it has ", HumanSize(contents.Size()));
  PEERMAP_TRY(quotas_.Check(user, Resource::kObjects, EditionWeight(contents)).While(what));
  if (request.persistent) {
    const Edition* replaced = old != nullptr && old->persistent ? old : nullptr;
    PEERMAP_TRY(memory_.CheckRoom(user, contents, replaced).While(what));
  }

  const bool succeeds = old != nullptr && old->generation != 0;
  const bool expires = request.time_to_live != 0 &&
                       request.time_to_live < std::numeric_limits<int64_t>::max() - now_;
  // This publish ends the old edition's update, which may be halfway through these same bytes.
  const bool mixed = old != nullptr && old->state == NameState::kUpdating &&
                     OwnerOf(old->writer) != client && Overlaps(*old, contents);
  EditionRecord record{.id = request.edition,
                       .name = std::move(*name),
                       .state = mixed ? NameState::kTorn : NameState::kReady,
                       .generation = 1 + (succeeds ? old->generation : floors_[user]),
                       .persistent = request.persistent,
                       .expires_at = expires ? now_ + request.time_to_live : 0,
                       .published_at = now_,
                       .idle_since = now_,
                       .publisher = clients_.at(client).process,
                       .access = request.access,
                       .mixed = mixed,
                       .contents = std::move(contents),
                       .metadata = std::move(*metadata)};
  if (moves) {
    record.expires_at = old->expires_at;
    record.published_at = old->published_at;
    record.publisher = old->publisher;
    record.access = old->access;
    record.origin = old->first();
    record.asleep = request.move == Publish::Move::kSleep;
  }
  if (old != nullptr) PEERMAP_TRY(StoreSharersTorn(*old));
  PEERMAP_TRY(Journal(record, request.edition));

  if (old != nullptr && old->persistent) {
    constexpr std::array kHow{"was replaced by ", "was put to sleep by ", "was woken by "};
    Report(*old, false, kHow.at(static_cast<size_t>(request.move)) + NameClient(client));
  }
  const ClientId updater = mixed ? OwnerOf(old->writer) : 0;
  Edition& edition = AddEdition(std::move(record));
  Note(Change::Type::kPublished, edition, edition.publisher);
  if (mixed)
    Tear(edition, updater, "it was published while another process was updating its memory");
  Announce(edition);
  return Named{.names = {InfoOf(edition)}};
}

Result<Named> NameTable::Answer(ClientId client, const Commit& request) {
  const Result<Name> name = Qualify(client, {.text = request.name});
  Edition* edition = name.ok() ? Current(*name) : nullptr;
  Result<Metadata> metadata = TakeMetadata(client, request.metadata.value_or(PutMetadata{}),
                                           edition != nullptr ? edition->metadata->size() : 0);
  PEERMAP_TRY(name.status());
  const bool own = edition != nullptr && OwnerOf(request.stake) == client;
  if (own && edition->committer == request.stake) return Named{.names = {InfoOf(*edition)}};
  if (!own || edition->writer != request.stake || edition->state != NameState::kUpdating) {
    return Fail(Code::kStale, Describe(*name),
                " has been removed or published anew since the update began");
  }
  PEERMAP_TRY(metadata.status());
  if (edition->mixed && request.partial) {
    return Fail(
        Code::kPeerLost, Describe(*name), " was torn before this update, and stays torn ",
        "until all of it is written again; write all of it and commit the update as whole, ",
        "or publish the name anew");
  }
  const Standing committed{.state = NameState::kReady,
                           .generation = edition->generation + 1,
                           .writer = 0,
                           .committer = request.stake,
                           .mixed = false,
                           .metadata = request.metadata ? std::move(*metadata) : edition->metadata};
  PEERMAP_TRY(PrepareSharers(*edition));
  PEERMAP_TRY(Journal(*edition, committed, request.stake));

  SetStanding(*edition, committed);
  for (const EditionId sharer : updates_.at(edition->id)) ++editions_.at(sharer).generation;
  ChargeMetadata(*edition);
  Note(Change::Type::kCommitted, *edition, ProcessOf(client));
  EndUpdate(*edition);
  Announce(*edition);
  return Named{.names = {InfoOf(*edition)}};
}

NameTable::Standing NameTable::StandingOf(const Edition& edition) {
  return {edition.state,     edition.generation, edition.writer,
          edition.committer, edition.mixed,      edition.metadata};
}

void NameTable::SetStanding(Edition& edition, const Standing& standing) {
  edition.state = standing.state;
  edition.generation = standing.generation;
  edition.writer = standing.writer;
  edition.committer = standing.committer;
  edition.mixed = standing.mixed;
  edition.metadata = standing.metadata;
  edition.advances_with = standing.advances_with;
}

Status NameTable::Journal(const EditionRecord& record, uint64_t request) {
  if (journal_ == nullptr) return {};
  PersistentDescriptors memory;
  if (record.persistent) {
    for (const Object& piece : record.contents.pieces) {
      memory.emplace(piece.id, objects_.all().at(piece.id).descriptor);
    }
  }
  Status written = journal_->Write(record, memory, {request, record.id, record.generation});
  if (!written.ok()) {
    // The journal may already have sent some of the descriptors to another process.
    for (const auto& [id, descriptor] : memory) memory_.MarkChanged(id);
  }
  return written;
}

Status NameTable::Journal(Edition& edition, const Standing& next, uint64_t request) {
  if (journal_ == nullptr) return {};
  // Change the edition in place and then undo that, because a copy would have to copy every range.
  const Standing present = StandingOf(edition);
  SetStanding(edition, next);
  Status written =
      journal_->Write(edition, {}, {request, edition.id, edition.generation, !edition.listed()});
  SetStanding(edition, present);
  return written;
}

}  // namespace peermap::internal
