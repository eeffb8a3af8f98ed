// What an update in place means for the other names that point to the same bytes.
#include <algorithm>

#include "daemon/registry/names/name_table.h"

namespace peermap::internal {
namespace {

// The addresses that the ranges of an edition cover.
class Extents {
 public:
  explicit Extents(const Contents& contents) {
    for (const Contents::Range& range : contents.ranges) {
      uint64_t& end = ends_[range.address];
      end = std::max(end, range.address + range.length);
    }
    uint64_t furthest = 0;
    for (auto& [start, end] : ends_) end = furthest = std::max(end, furthest);
  }

  bool Overlap(const Contents& other) const {
    return std::ranges::any_of(other.ranges, [this](const Contents::Range& range) {
      const auto after = ends_.lower_bound(range.address + range.length);
      return after != ends_.begin() && std::prev(after)->second > range.address;
    });
  }

 private:
  // For the start of each range, the furthest end of any range that starts there or before.
  std::map<uint64_t, uint64_t> ends_;
};

}  // namespace

bool NameTable::Overlaps(const Edition& edition, const Contents& contents) const {
  const auto is_shared = [&](const Object& piece) {
    return pieces_.contains({piece.id, edition.id});
  };
  return std::ranges::any_of(contents.pieces, is_shared) &&
         Extents(contents).Overlap(edition.contents);
}

std::vector<EditionId> NameTable::SharersOf(const Edition& edition) const {
  std::vector<EditionId> candidates{edition.id};
  for (const Object& piece : edition.contents.pieces) {
    std::ranges::copy(EditionsWith(piece.id), std::back_inserter(candidates));
  }
  std::ranges::sort(candidates);
  candidates.erase(std::ranges::unique(candidates).begin(), candidates.end());
  const Extents extents(edition.contents);
  std::erase_if(candidates, [&](EditionId id) {
    return id != edition.id && !extents.Overlap(editions_.at(id).contents);
  });
  return candidates;
}

void NameTable::BeginUpdate(const Edition& written) {
  std::set<EditionId>& sharers = updates_[written.id];
  for (const EditionId id : SharersOf(written)) {
    Edition& other = editions_.at(id);
    if (id == written.id) continue;
    if (!other.listed()) {
      unlisted_sharers_[written.id].insert(id);
      other.pauses.insert(written.id);
      continue;
    }
    sharers.insert(id);
    other.updated_with.insert(written.id);
    Announce(other);
  }
}

void NameTable::JoinUpdates(Edition& published) {
  // Only the owner of some memory can publish it, and its number starts its editions' ids.
  for (const EditionId id : MintedBy(OwnerOf(published.id), updates_)) {
    if (!Overlaps(editions_.at(id), published.contents)) continue;
    updates_.at(id).insert(published.id);
    published.updated_with.insert(id);
  }
}

void NameTable::EndUpdate(const Edition& written) {
  if (const auto unlisted = unlisted_sharers_.extract(written.id))
    EndPause(written.id, unlisted.mapped());
  const auto update = updates_.extract(written.id);
  if (!update) return;
  for (const EditionId id : update.mapped()) {
    Edition& other = editions_.at(id);
    other.updated_with.erase(written.id);
    Announce(other);
  }
}

Status NameTable::PrepareSharers(const Edition& written) {
  for (const EditionId id : updates_.at(written.id)) {
    Edition& other = editions_.at(id);
    Standing prepared = StandingOf(other);
    prepared.advances_with = written.writer;
    // If the commit fails, this restores the record.
    changed_editions_.insert(id);
    PEERMAP_TRY(Journal(other, prepared));
  }
  return {};
}

Status NameTable::StoreSharersTorn(const Edition& written) {
  const auto update = updates_.find(written.id);
  if (update == updates_.end()) return {};
  for (const EditionId id : update->second) {
    Edition& other = editions_.at(id);
    Standing torn = StandingOf(other);
    torn.mixed = true;
    if (torn.state == NameState::kReady) torn.state = NameState::kTorn;
    // If the request fails after all, this restores the record.
    changed_editions_.insert(id);
    PEERMAP_TRY(Journal(other, torn));
  }
  return {};
}

void NameTable::Tear(Edition& written, ClientId updater, const std::string& why) {
  const auto tear = [&](Edition& edition) {
    edition.mixed = true;
    if (edition.state == NameState::kReady) edition.state = NameState::kTorn;
    Note(Change::Type::kTorn, edition, ProcessOf(updater));
    Report(edition, true, "is torn: " + why);
    Announce(edition);
  };
  if (written.listed()) tear(written);
  if (const auto unlisted = unlisted_sharers_.find(written.id);
      unlisted != unlisted_sharers_.end()) {
    for (const EditionId id : unlisted->second) {
      if (!editions_.contains(id)) continue;
      editions_.at(id).mixed = true;
      torn_sharers_.insert(id);
      changed_editions_.insert(id);
    }
  }
  const auto update = updates_.find(written.id);
  if (update == updates_.end()) return;
  for (const EditionId id : update->second) {
    tear(editions_.at(id));
    torn_sharers_.insert(id);
  }
}

}  // namespace peermap::internal
