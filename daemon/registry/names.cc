// Publishing, committing, removing and finding names.
#include <algorithm>
#include <limits>

#include "daemon/registry/registry.h"

namespace peermap::internal {
namespace {

constexpr size_t kNamesPerListing = 1024;

// How much more is needed if `wanted` takes the place of `replaced`.
size_t Growth(size_t wanted, size_t replaced) { return wanted - std::min(wanted, replaced); }

}  // namespace

Result<Named> Registry::Serve(ClientId client, NameRequest request) {
  return std::visit([&](auto& each) { return Answer(client, std::move(each)); }, request);
}

Result<Name> Registry::Qualify(ClientId client, Name name) const {
  PEERMAP_TRY(CheckName(name.text));
  name.user = name.user.value_or(clients_.at(client).process->uid);
  return name;
}

Edition* Registry::Current(const Name& name) {
  const auto found = names_.find(name);
  return found == names_.end() ? nullptr : &editions_.at(found->second);
}

Result<Edition*> Registry::FindVisible(ClientId client, const Name& name) {
  PEERMAP_LET(const Name qualified, Qualify(client, name));
  Edition* edition = Current(qualified);
  if (edition != nullptr && Sees(clients_.at(client), *edition)) return edition;
  return NoSuchName(name);
}

Result<Named> Registry::Answer(ClientId client, const GetName& request) {
  PEERMAP_LET(const Edition* edition, FindVisible(client, request.name));
  return Named{.names = {InfoOf(*edition)}};
}

Result<Named> Registry::Answer(ClientId client, const ListNames& request) {
  Named named;
  for (auto next = names_.upper_bound(request.after);
       next != names_.end() && named.names.size() < kNamesPerListing; ++next) {
    const Edition& edition = editions_.at(next->second);
    if (Sees(clients_.at(client), edition)) named.names.push_back(InfoOf(edition));
  }
  return named;
}

Result<Named> Registry::Answer(ClientId client, const RemoveName& request) {
  PEERMAP_LET(Edition * edition, FindVisible(client, request.name));
  const Client& caller = clients_.at(client);
  if (caller.process->uid != UserOf(edition->name) && !IsAdmin(caller)) {
    return Fail(Code::kDenied, Describe(edition->name), " belongs to user ", UserOf(edition->name),
                "; only that user and the socket's admins may remove it");
  }
  Named named{.names = {InfoOf(*edition)}};
  Unlist(*edition);
  return named;
}

void Registry::StageMetadata(ClientId client, const PutMetadata& piece) {
  Client& sender = clients_.at(client);
  const uint32_t uid = sender.process->uid;
  std::string bytes;
  bytes.swap(sender.metadata);
  sender.metadata_charge = {};
  if (piece.offset == 0) std::string().swap(bytes);
  const size_t size = bytes.size() + piece.data.size();
  // What does not fit is missed by the request that it is for.
  if (piece.offset != bytes.size() || size > kMaxMetadataBytes ||
      !quotas_.Check(uid, Resource::kMetadataBytes, size).ok()) {
    return;
  }
  sender.metadata = std::move(bytes += piece.data);
  sender.metadata_charge = quotas_.Use(uid, Resource::kMetadataBytes, size);
}

Result<Metadata> Registry::TakeMetadata(ClientId client, const PutMetadata& last, size_t replaced) {
  Client& sender = clients_.at(client);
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
  if (!whole) return Fail(Code::kInvalidArgument, "the start of the metadata has not been put");
  bytes += last.data;
  bytes.shrink_to_fit();
  return MakeMetadata(std::move(bytes));
}

Result<Contents> Registry::Gather(ClientId client, const Publish& request) const {
  if (request.ranges.size() > kMaxNamedRanges) {
    return Fail(Code::kExhausted, "a name may have at most ", kMaxNamedRanges, " ranges");
  }
  Contents contents;
  std::unordered_set<ObjectId> seen;
  std::vector<ObjectId> pieces;
  for (const Publish::Range& range : request.ranges) {
    const size_t index = contents.ranges.size();
    const auto found = entries_.find(range.object);
    if (OwnerOf(range.object) != client || found == entries_.end() ||
        found->second.state != State::kLive) {
      return Fail(Code::kStale, "range ", index, " has been freed, retired or revoked");
    }
    const Object& object = found->second.object;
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
    const Entry& entry = entries_.at(id);
    if (CanPersist(entry.object.kind) && !entry.descriptor) {
      return Fail(Code::kUnavailable, "its descriptors have not come since the daemon's restart");
    }
    contents.pieces.push_back(entry.object.Outline());
  }
  std::ranges::sort(contents.pieces, {}, &Object::base);
  PEERMAP_TRY(contents.Locate().status());
  return contents;
}

Result<Named> Registry::Answer(ClientId client, const Publish& request) {
  Result<Name> name = Qualify(client, {.text = request.name});
  const Edition* old = name.ok() ? Current(*name) : nullptr;
  // First, so that a refusal leaves none staged.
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
  const uint32_t user = UserOf(*name);
  PEERMAP_TRY(quotas_.Check(user, Resource::kObjects, EditionWeight(contents)));
  if (request.persistent) {
    const size_t replaced = old != nullptr && old->persistent ? old->size : 0;
    PEERMAP_TRY(quotas_.Check(user, Resource::kPersistentBytes, Growth(contents.Size(), replaced)));
  }
  const bool succeeds = old != nullptr && old->generation != 0;
  const bool expires = request.time_to_live != 0 &&
                       request.time_to_live < std::numeric_limits<int64_t>::max() - now_;
  Edition& edition = AddEdition({.id = request.edition,
                                 .name = std::move(*name),
                                 .state = NameState::kReady,
                                 .generation = 1 + (succeeds ? old->generation : floors_[user]),
                                 .persistent = request.persistent,
                                 .expires_at = expires ? now_ + request.time_to_live : 0,
                                 .access = request.access,
                                 .contents = std::move(contents),
                                 .metadata = std::move(*metadata)});
  Note(Change::Type::kPublished, edition);
  Announce(edition);
  return Named{.names = {InfoOf(edition)}};
}

Result<Named> Registry::Answer(ClientId client, const Commit& request) {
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
  if (request.metadata) SetMetadata(*edition, std::move(*metadata));
  edition->committer = std::exchange(edition->writer, 0);
  edition->state = NameState::kReady;
  ++edition->generation;
  Note(Change::Type::kCommitted, *edition);
  Announce(*edition);
  return Named{.names = {InfoOf(*edition)}};
}

}  // namespace peermap::internal
