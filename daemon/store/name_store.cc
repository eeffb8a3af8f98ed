#include "daemon/store/name_store.h"

#include <algorithm>
#include <array>
#include <charconv>
#include <filesystem>
#include <sstream>

#include "daemon/runtime/log.h"

namespace peermap::internal {
namespace {

constexpr std::string_view kRecord = ".name";
constexpr std::string_view kFloor = ".floor";
constexpr std::array<std::string_view, 2> kMetadata{".metadata", ".metadata1"};

std::string FileOf(uint64_t id, std::string_view ending) { return Concat(Hex(id, 16), ending); }

std::string MetadataFileOf(EditionId id, const RecordSeals& seals) {
  return FileOf(id, kMetadata.at(seals.metadata_file % 2));
}

// The number that a file's name starts with.
uint64_t NumberOf(const std::string& file) {
  uint64_t id = 0;
  std::from_chars(file.data(), file.data() + file.size(), id, 16);
  return id;
}

std::string FloorText(uint64_t floor) {
  return Concat(floor, " ", Hex(Seal::Of(Concat(floor)).checksum, 8), "\n");
}

}  // namespace

Result<EditionRecord> NameStore::LoadRecord(EditionId id) {
  PEERMAP_LET(const std::string text, folder_.Read(FileOf(id, kRecord)));
  PEERMAP_LET(ParsedRecord parsed, ParseEdition(id, text));
  auto& [record, seals] = parsed;
  if (seals.present ? seals.metadata.length != 0 : record.state != NameState::kAbsent) {
    const std::string file = MetadataFileOf(id, seals);
    PEERMAP_LET(std::string metadata, folder_.Read(file));
    if (seals.present && Seal::Of(metadata) != seals.metadata) {
      return Fail(Code::kInvalidArgument, "its metadata ", folder_.PathOf(file), " is damaged");
    }
    seals.metadata = Seal::Of(metadata);
    record.metadata = MakeMetadata(std::move(metadata));
  }
  // A record whose head has another form is written anew at its first save.
  const std::string head = RecordHead(record, seals);
  written_[id] = {text.starts_with(head) ? head : "", seals, record.metadata};
  return std::move(record);
}

Result<uint64_t> NameStore::LoadFloor(uint32_t user) {
  PEERMAP_LET(const std::string text, folder_.Read(FileOf(user, kFloor)));
  uint64_t floor = 0;
  std::istringstream(text) >> floor;
  // Format 1 has no checksum.
  if (text != FloorText(floor) && text != Concat(floor, "\n")) {
    return Fail(Code::kInvalidArgument, "it is damaged");
  }
  return floors_[user] = floor;
}

Result<NameStore::Stored> NameStore::Load(bool memory_survives) {
  PEERMAP_LET(const std::set<std::string> files, folder_.List());
  Stored stored;
  for (const std::string& file : files) {
    const uint64_t id = NumberOf(file);
    Status status;
    if (file == FileOf(id, kFloor)) {
      const Result<uint64_t> floor = LoadFloor(id);
      if (floor.ok()) stored.floors[id] = *floor;
      status = floor.status();
    } else if (file == FileOf(id, kRecord)) {
      Result<EditionRecord> record = LoadRecord(id);
      if (record.ok()) stored.records.push_back(std::move(*record));
      status = record.status();
    }
    if (status.ok()) continue;
    const Code code = status.code();
    const bool damaged = code == Code::kInvalidArgument || code == Code::kNotFound;
    status = status.While("cannot read ", folder_.PathOf(file), ", a record of names");
    if (!damaged && code != Code::kUnsupported) return status;
    // Without the record, the daemon would lose the name, and report its memory as safe to free.
    if (memory_survives || !damaged) {
      return Fail(Code::kUnsupported, status.message(), "; delete the file to give it up");
    }
    Log(Level::kWarning, status.message(), "; no memory has outlived it, so it is dropped");
  }
  for (const std::string& file : files) {
    const auto ends_so = [&](std::string_view ending) {
      return file == FileOf(NumberOf(file), ending);
    };
    const bool own = file == Folder::kDraft || ends_so(kRecord) || ends_so(kFloor) ||
                     std::ranges::any_of(kMetadata, ends_so);
    if (own && !Needs(file)) unused_.push_back(file);
  }
  return stored;
}

Status NameStore::CheckRoom(size_t bytes) const {
  constexpr size_t kForClients = size_t{1} << 20;
  std::error_code error;
  const uintmax_t room = std::filesystem::space(folder_.path(), error).available;
  if (error || room >= bytes + kForClients) return {};
  return Fail(Code::kExhausted, "the daemon's folder has only ", HumanSize(room),
              " left for the record of a name; remove some names, or give it more room");
}

Status NameStore::Save(const EditionRecord& record) {
  const auto found = written_.find(record.id);
  const Written old = found != written_.end() ? found->second : Written{};
  Written next{.seals = old.seals, .metadata = record.metadata};

  const bool new_metadata = old.metadata != record.metadata;
  const bool writes_metadata = new_metadata && !record.metadata->empty();
  if (found == written_.end() || writes_metadata) {
    PEERMAP_TRY(CheckRoom(record.metadata->size() + (256 * record.contents.ranges.size())));
  }
  if (new_metadata) next.seals.metadata = Seal::Of(*record.metadata);
  if (writes_metadata) {
    next.seals.metadata_file =
        old.seals.metadata.length != 0 ? 1 - (old.seals.metadata_file % 2) : 0;
    PEERMAP_TRY(folder_.Write(MetadataFileOf(record.id, next.seals), *record.metadata));
  }

  // The change takes effect with this write.
  const std::string file = FileOf(record.id, kRecord);
  Status status;
  if (!old.head.empty()) {
    next.head = RecordHead(record, next.seals);
    if (next.head != old.head) status = folder_.Overwrite(file, next.head, old.head);
  }
  if (old.head.empty() || status.code() == Code::kNotFound) {
    const std::string body = RecordBody(record);
    next.seals.body = Seal::Of(body);
    next.head = RecordHead(record, next.seals);
    status = folder_.Replace(file, next.head + body);
  }

  const RecordSeals& unused = status.ok() ? old.seals : next.seals;
  if (new_metadata) DiscardMetadata(record.id, unused);
  if (status.ok()) written_[record.id] = std::move(next);
  return status;
}

Status NameStore::SaveFloor(uint32_t user, uint64_t floor) {
  if (floor == 0 || (floors_.contains(user) && floors_.at(user) == floor)) return {};
  PEERMAP_TRY(folder_.Replace(FileOf(user, kFloor), FloorText(floor)));
  floors_[user] = floor;
  return {};
}

Status NameStore::Erase(EditionId id) {
  const auto found = written_.find(id);
  if (found == written_.end()) return {};
  PEERMAP_TRY(folder_.Remove(FileOf(id, kRecord)));
  DiscardMetadata(id, written_.extract(found).mapped().seals);
  return {};
}

void NameStore::DiscardMetadata(EditionId id, const RecordSeals& seals) {
  const std::string file = MetadataFileOf(id, seals);
  if (seals.metadata.length == 0 || folder_.Remove(file).ok()) return;
  unused_.push_back(file);
  behind_ = true;
}

Status NameStore::Apply(const NameChanges& changes) {
  Status first;
  const auto note = [&](Status status) {
    behind_ |= !status.ok();
    if (first.ok()) first = std::move(status);
  };
  for (const auto& [user, floor] : changes.floors) note(SaveFloor(user, floor));
  for (const EditionRecord* record : changes.torn) {
    note(Save(*record));
    if (!first.ok()) return first;
  }
  for (const EditionRecord* record : changes.saved) note(Save(*record));
  for (const EditionId id : changes.erased) {
    if (!behind_) note(Erase(id));
  }
  return first;
}

Status NameStore::Reconcile(NameChanges all) {
  PEERMAP_LET(const std::set<std::string> files, folder_.List());
  std::erase_if(floors_,
                [&](const auto& one) { return !files.contains(FileOf(one.first, kFloor)); });
  std::set<EditionId> wanted;
  for (const EditionRecord* record : all.saved) wanted.insert(record->id);
  for (auto& [id, written] : written_) {
    if (!wanted.contains(id)) all.erased.push_back(id);
    if (!files.contains(FileOf(id, kRecord))) written.head.clear();
    if (written.seals.metadata.length != 0 && !files.contains(MetadataFileOf(id, written.seals))) {
      written.metadata = nullptr;
      written.seals.metadata = {};
    }
  }
  behind_ = false;
  PEERMAP_TRY(Apply(all));
  for (; !unused_.empty(); unused_.pop_back()) {
    if (!Needs(unused_.back())) PEERMAP_TRY(folder_.Remove(unused_.back()));
  }
  return {};
}

bool NameStore::Needs(const std::string& file) const {
  const uint64_t id = NumberOf(file);
  if (file == FileOf(id, kFloor)) return floors_.contains(id);
  const auto found = written_.find(id);
  if (found == written_.end()) return false;
  const RecordSeals& seals = found->second.seals;
  return file == FileOf(id, kRecord) ||
         (seals.metadata.length != 0 && file == MetadataFileOf(id, seals));
}

}  // namespace peermap::internal
