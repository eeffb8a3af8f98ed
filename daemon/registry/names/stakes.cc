// Clients' stakes in names, which are attachments, claims and watches, and the notices for them.
#include <algorithm>

#include "daemon/registry/names/name_table.h"

namespace peermap::internal {
namespace {

// A stake contains a name, so it counts as several holds.
constexpr size_t kStakeWeight = 16;
// A client may have this many unsent notices, plus a few for each of its stakes.
constexpr size_t kMaxUnsentNotices = 4096;

Status CheckStake(ClientId client, const Stake& stake) {
  if (OwnerOf(stake.id) == client && stake.kind != StakeKind::kNone) return {};
  return Fail(Code::kInvalidArgument,
              "the stake does not start with your number, or its kind is unknown");
}

}  // namespace

Result<Named> NameTable::Answer(ClientId client, Stake stake) {
  PEERMAP_TRY(CheckStake(client, stake));
  PEERMAP_LET(stake.name, Qualify(client, std::move(stake.name)));
  ClientEntry& taker = clients_.at(client);
  const bool writes = stake.kind != StakeKind::kAttachment && stake.kind != StakeKind::kWatch;
  if (writes && stake.name.user.value_or(0) != taker.process->uid) {
    return Fail(Code::kDenied, "only user ", stake.name.user.value_or(0),
                " may fill or update its names");
  }
  if (stake.kind == StakeKind::kPause) return stake.moves ? CheckLeft(stake.name) : Pause(stake);
  if (const Edition* held = Current(stake.name);
      writes && held != nullptr && held->writer == stake.id) {
    taker.doubted_stakes.erase(stake.id);
    return Named{.names = {InfoOf(*held)}, .taken = stakes_.at(stake.id).stake.kind};
  }
  RemoveStake(stake.id);
  PEERMAP_TRY(quotas_.Check(taker.process->uid, Resource::kHolds, kStakeWeight));

  Edition* edition = Current(stake.name);
  if (edition != nullptr && !Sees(taker, *edition)) edition = nullptr;
  Named named{.names = {edition != nullptr ? InfoOf(*edition) : NameInfo{.name = stake.name}}};
  const NameState state = named.names[0].state;
  const bool claimed = named.names[0].claimed;
  const bool asleep = state == NameState::kAsleep;
  const bool filled = state != NameState::kAbsent && state != NameState::kFilling && !asleep;
  if (stake.kind == StakeKind::kWatch) {
    Inform(AddStake(stake));
    named.taken = StakeKind::kWatch;
  } else if (stake.kind == StakeKind::kUpdate) {
    // Only one process may update names that share bytes at the same time.
    const auto is_anothers = [&](EditionId id) {
      return OwnerOf(editions_.at(id).writer) != client;
    };
    if (!filled || edition->writer != 0 || std::ranges::any_of(edition->updated_with, is_anothers))
      return named;
    const Status readers = CheckReaders(*edition, stake);
    if (readers.ok()) return ClaimName(edition, stake);
    if (readers.code() != Code::kUnavailable || stake.readers == Readers::kNone) return readers;
    named.must_pause = true;
  } else if (writes && stake.moves) {
    if (claimed || (state != NameState::kReady && !asleep)) return named;
    PEERMAP_TRY(CheckMovable(*edition));
    return ClaimName(edition, stake);
  } else if (writes && named.names[0].generation <= stake.outdated) {
    if (!claimed) return ClaimName(edition, stake);
  } else if (state == NameState::kReady || (filled && stake.unready) || (asleep && stake.moves)) {
    // NOLINTNEXTLINE(clang-analyzer-core.NonNullParamChecker): with no edition the name is absent.
    return Attach(*edition, std::move(stake));
  } else if (writes && !claimed && !asleep) {
    return ClaimName(edition, stake);
  }
  return named;
}

Result<Named> NameTable::Attach(Edition& edition, Stake stake) {
  if (!edition.Admits(clients_.at(OwnerOf(stake.id)))) {
    return Fail(Code::kDenied, "it belongs to user ", edition.user(),
                ", who can admit you in the options of the publish");
  }
  if (!edition.missing.empty()) {
    return Fail(Code::kUnavailable, "the daemon has restarted, and waits for ",
                NameAwaited(edition), " to hand the memory back; is that process paused?");
  }
  stake.kind = StakeKind::kAttachment;
  stake.edition = edition.id;
  Staked& staked = AddStake(stake);
  NameInfo info = InfoOf(edition);
  staked.told = info;
  // A client that asks again keeps what notices have told it, so a pause goes in a notice too.
  Inform(staked);
  info.pause = staked.pause;
  return Named{.names = {info},
               .taken = StakeKind::kAttachment,
               .contents = edition.shown,
               .metadata = edition.metadata};
}

Result<Named> NameTable::ClaimName(Edition* edition, const Stake& stake) {
  if (edition == nullptr) {
    // A restart may have lost the answer to this claim, and the name may have been removed since.
    // The empty edition then stays until the last client is back.
    const auto earlier = editions_.find(stake.id);
    if (earlier != editions_.end() &&
        (earlier->second.listed() || earlier->second.generation != 0 ||
         !earlier->second.attachments.empty())) {
      return Fail(Code::kInvalidArgument, "the stake's id is taken");
    }
    PEERMAP_TRY(quotas_.Check(stake.name.user.value_or(0), Resource::kObjects, EditionWeight({})));
    EditionRecord record{
        .id = stake.id, .name = stake.name, .state = NameState::kFilling, .writer = stake.id};
    PEERMAP_TRY(Journal(record));
    editions_.erase(stake.id);
    edition = &AddEdition(std::move(record));
  } else {
    Standing claimed = StandingOf(*edition);
    claimed.writer = stake.id;
    if (stake.kind == StakeKind::kUpdate) claimed.state = NameState::kUpdating;
    PEERMAP_TRY(Journal(*edition, claimed));
    SetStanding(*edition, claimed);
    if (stake.kind == StakeKind::kUpdate) BeginUpdate(*edition);
  }
  AddStake(stake);
  Announce(*edition);
  // The update keeps the readers paused from here, and they get a turn when it ends.
  for (const uint64_t pause : std::set(edition->pauses)) RemoveStake(pause);
  return Named{.names = {InfoOf(*edition)}, .taken = stake.kind};
}

NameTable::Staked& NameTable::AddStake(const Stake& stake) {
  ClientEntry& client = clients_.at(OwnerOf(stake.id));
  ++client.stakes;
  Staked& staked = stakes_[stake.id];
  staked.stake = stake;
  staked.charge = quotas_.Use(client.process->uid, Resource::kHolds, kStakeWeight);
  if (stake.kind == StakeKind::kWatch) watches_.emplace(stake.name, stake.id);
  if (stake.kind == StakeKind::kAttachment) {
    Edition& edition = editions_.at(stake.edition);
    edition.attachments.insert(stake.id);
    NoteUse(edition);
    for (const Object& piece : edition.contents.pieces) {
      attached_pieces_.emplace(piece.id, OwnerOf(stake.id), edition.id);
    }
  }
  return staked;
}

void NameTable::DropStake(ClientId client, StakeId id, bool untouched) {
  if (OwnerOf(id) == client) RemoveStake(id, untouched);
}

void NameTable::DropAllStakes(ClientId client) {
  for (const StakeId stake : MintedBy(client, stakes_)) RemoveStake(stake);
}

void NameTable::BeginResuming(ClientId client) {
  ClientEntry& entry = clients_.at(client);
  for (const StakeId id : MintedBy(client, stakes_)) entry.doubted_stakes.insert(id);
  entry.unsent_name_notices = std::make_shared<Counter>();
}

void NameTable::DropDoubted(ClientId client) {
  for (const StakeId id : std::exchange(clients_.at(client).doubted_stakes, {})) RemoveStake(id);
}

void NameTable::RemoveStake(StakeId id, bool untouched) {
  const auto removed = stakes_.extract(id);
  if (!removed) return;
  ClientEntry& client = clients_.at(OwnerOf(id));
  --client.stakes;
  client.doubted_stakes.erase(id);
  const Stake& stake = removed.mapped().stake;
  if (stake.kind == StakeKind::kWatch) {
    watches_.erase({stake.name, id});
  } else if (stake.kind == StakeKind::kPause) {
    EndPause(id, removed.mapped().asked);
  } else if (stake.kind == StakeKind::kAttachment) {
    Edition& attached = editions_.at(stake.edition);
    attached.attachments.erase(id);
    for (const Object& piece : attached.contents.pieces) {
      attached_pieces_.extract({piece.id, OwnerOf(id), attached.id});
    }
    Review(stake.edition);
    // Editions that lack descriptors may have been waiting for this attachment's client.
    for (const EditionId edition : std::set(incomplete_)) Review(edition);
  } else if (Edition* edition = Current(stake.name); edition != nullptr && edition->writer == id) {
    Abandon(*edition, untouched);
  }
}

void NameTable::Abandon(Edition& edition, bool untouched) {
  const ClientId writer = OwnerOf(std::exchange(edition.writer, 0));
  if (edition.state == NameState::kFilling) return Unlist(edition);
  if (edition.state == NameState::kUpdating) {
    edition.state = edition.mixed ? NameState::kTorn : NameState::kReady;
    if (!untouched) Tear(edition, writer, NameClient(writer) + " did not commit an update");
    EndUpdate(edition);
  }
  StrandIfDue(edition);
  Announce(edition);
}

Status NameTable::Restake(ClientId client, std::span<const Stake> stakes) {
  ClientEntry& taker = clients_.at(client);
  if (!taker.resuming) return Fail(Code::kInvalidArgument, "only a resuming client restakes");
  size_t added = 0;
  for (const Stake& stake : stakes) {
    PEERMAP_TRY(CheckStake(client, stake));
    PEERMAP_TRY(CheckName(stake.name.text));
    added += stakes_.contains(stake.id) ? 0 : kStakeWeight;
  }
  PEERMAP_TRY(quotas_.Check(taker.process->uid, Resource::kHolds, added));
  for (Stake stake : stakes) {
    stake.name.user = stake.name.user.value_or(taker.process->uid);
    taker.doubted_stakes.erase(stake.id);
    const auto edition = editions_.find(stake.edition);
    const bool attachable = stake.kind == StakeKind::kAttachment && edition != editions_.end() &&
                            edition->second.state != NameState::kFilling &&
                            edition->second.Admits(taker);
    // Claims are not added here, because a claim that is still valid was restored from the records.
    if (!stakes_.contains(stake.id) && (attachable || stake.kind == StakeKind::kWatch)) {
      AddStake(stake);
    }
    if (const auto known = stakes_.find(stake.id); known != stakes_.end()) {
      known->second.stake.guarded = stake.guarded;
      known->second.stake.readers = stake.readers;
      known->second.told.reset();
      Inform(known->second);
    } else if (stake.kind == StakeKind::kAttachment) {
      notices_.push_back({.notice = {stake.id, {.name = stake.name, .edition = stake.edition}},
                          .charge = Charge(taker.unsent_name_notices, 1),
                          .overflows = taker.unsent_name_notices->used > kMaxUnsentNotices});
    }
  }
  return {};
}

void NameTable::Announce(Edition& edition) {
  NoteUse(edition);
  changed_editions_.insert(edition.id);
  for (const StakeId id : edition.attachments) Inform(stakes_.at(id));
  for (auto next = watches_.lower_bound({edition.name, 0});
       next != watches_.end() && next->first == edition.name; ++next) {
    Inform(stakes_.at(next->second));
  }
}

void NameTable::Inform(Staked& staked) {
  const Stake& stake = staked.stake;
  const ClientEntry& client = clients_.at(OwnerOf(stake.id));
  const bool attached = stake.kind == StakeKind::kAttachment;
  if (attached && ReviewPause(staked)) staked.told.reset();
  if (!client.connected || (!attached && stake.kind != StakeKind::kWatch)) return;
  const Edition* edition =
      stake.kind == StakeKind::kWatch ? Current(stake.name) : &editions_.at(stake.edition);
  NameInfo info = edition != nullptr && Sees(client, *edition) ? InfoOf(*edition)
                                                               : NameInfo{.name = stake.name};
  if (staked.told && staked.told->StandsAs(info)) return;
  info.pause = staked.pause;
  staked.told = info;
  const bool overflows = client.unsent_name_notices->used > kMaxUnsentNotices + (4 * client.stakes);
  notices_.push_back({{stake.id, info}, Charge(client.unsent_name_notices, 1), overflows});
}

}  // namespace peermap::internal
