// What an update, or a sleep, needs of the readers of a name.
#include <algorithm>

#include "daemon/registry/names/name_table.h"

namespace peermap::internal {

void NameTable::NoteReader(ClientId client, const ReaderState& state) {
  const auto found = stakes_.find(state.stake);
  if (OwnerOf(state.stake) != client || found == stakes_.end()) return;
  Staked& staked = found->second;
  staked.stake.guarded = state.guarded;
  staked.paused |= state.pause != 0 && state.pause == staked.pause;
  Inform(staked);
}

bool NameTable::ReviewPause(Staked& attachment) {
  const Edition& edition = editions_.at(attachment.stake.edition);
  const bool wanted =
      attachment.stake.guarded && (!edition.pauses.empty() || edition.being_written());
  if (wanted == (attachment.pause != 0)) return false;
  // The clock keeps the number apart from those of earlier daemons, whose answers may come late.
  last_pause_ = std::max<uint64_t>(last_pause_ + 1, now_);
  attachment.pause = wanted ? last_pause_ : 0;
  attachment.paused = false;
  return true;
}

Result<Named> NameTable::Pause(const Stake& stake) {
  const Edition* edition = Current(stake.name);
  Named named{.names = {edition != nullptr ? InfoOf(*edition) : NameInfo{.name = stake.name}}};
  const auto known = stakes_.find(stake.id);
  const bool repeated = known != stakes_.end() && known->second.stake.kind == StakeKind::kPause;
  if (edition == nullptr || edition->writer != 0 || edition->asleep || !repeated) {
    RemoveStake(stake.id);
    edition = Current(stake.name);
  }
  if (edition == nullptr || edition->writer != 0 || edition->asleep) return named;
  named.taken = StakeKind::kPause;
  if (!repeated) PEERMAP_TRY(quotas_.Check(edition->user(), Resource::kHolds, 1));
  Staked& staked = repeated ? stakes_.at(stake.id) : AddStake(stake);
  clients_.at(OwnerOf(stake.id)).doubted_stakes.erase(stake.id);
  for (const EditionId id : SharersOf(*edition)) {
    if (!staked.asked.insert(id).second) continue;
    Edition& asked = editions_.at(id);
    asked.pauses.insert(stake.id);
    for (const StakeId reader : asked.attachments) Inform(stakes_.at(reader));
  }
  PEERMAP_TRY(CheckReaders(*edition, stake));
  return named;
}

void NameTable::EndPause(uint64_t id, const std::set<EditionId>& asked) {
  for (const EditionId edition : asked) {
    const auto found = editions_.find(edition);
    if (found == editions_.end()) continue;
    found->second.pauses.erase(id);
    for (const StakeId reader : found->second.attachments) Inform(stakes_.at(reader));
  }
}

Status NameTable::CheckReaders(const Edition& written, const Stake& update) const {
  Status delay;
  for (const EditionId id : SharersOf(written)) {
    const Edition& edition = editions_.at(id);
    if (delay.ok() && update.readers != Readers::kNone) delay = CheckAllBack(edition);
    for (const StakeId attachment : edition.attachments) {
      const Staked& reader = stakes_.at(attachment);
      const ClientId client = OwnerOf(attachment);
      if (reader.stake.guarded) {
        if (reader.paused || !delay.ok()) continue;
        delay = Fail(Code::kUnavailable, NameClient(client), " still holds a guard, or is paused");
      } else if (update.readers == Readers::kAll && client != OwnerOf(update.id) &&
                 !reader.stake.for_updates) {
        return Fail(Code::kDenied, NameClient(client),
                    " has attached it without guards, and could ",
                    "compute on half of the update; have that process use guards, or say that you ",
                    "coordinate the readers yourself");
      }
    }
  }
  return delay;
}

Status NameTable::CheckMovable(const Edition& edition) const {
  if (edition.asleep) return {};
  if (!edition.persistent) return Fail(Code::kUnsupported, "only a persistent name can sleep");
  for (const StakeId attachment : edition.attachments) {
    if (stakes_.at(attachment).stake.guarded) continue;
    return Fail(Code::kDenied, NameClient(OwnerOf(attachment)), " has attached it without guards, ",
                "and so would keep its memory; have that process use guards, or release it");
  }
  for (const Object& piece : edition.contents.pieces) {
    if (const ObjectEntry* entry = objects_.Find(piece.id);
        entry != nullptr && entry->state == State::kLive) {
      return Fail(Code::kDenied, "its publisher, ", NameClient(OwnerOf(piece.id)),
                  ", has not freed the memory");
    }
    for (const EditionId id : EditionsWith(piece.id)) {
      const Edition& other = editions_.at(id);
      if (id == edition.id || !other.listed()) continue;
      return Fail(Code::kDenied, "it shares an allocation with ", Describe(other));
    }
  }
  return CheckAllBack(edition);
}

Result<Named> NameTable::CheckLeft(const Name& name) {
  const Edition* asleep = Current(name);
  Named named{.names = {asleep != nullptr ? InfoOf(*asleep) : NameInfo{.name = name}}};
  if (asleep == nullptr || !asleep->asleep) return named;
  for (const auto& [id, edition] : editions_) {
    if (edition.asleep || edition.first() != asleep->origin || edition.attachments.empty())
      continue;
    return Fail(Code::kUnavailable, "it is asleep, but ",
                NameClient(OwnerOf(*edition.attachments.begin())),
                " still holds a guard on its memory, or is paused");
  }
  PEERMAP_TRY(CheckAllBack(*asleep));
  return named;
}

Status NameTable::CheckAllBack(const Edition& edition) const {
  const std::vector<ClientId> absent = clients_.AbsentAmong(edition.user(), edition.access);
  if (absent.empty()) return {};
  return Fail(Code::kUnavailable, NameClient(absent[0]), " may be one of its readers, and has not ",
              "reconnected since the daemon's restart; is that process paused?");
}

}  // namespace peermap::internal
