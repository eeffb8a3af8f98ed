// The messages about names, between the plain structs and upb.
#include "client/transport/upb.h"

namespace peermap::internal {
namespace {

void Fill(const Name& name, peermap_v1_Name* wire) {
  peermap_v1_Name_set_text(Made(wire), ToUpb(name.text));
  if (name.user) peermap_v1_Name_set_user(wire, *name.user);
}

void Fill(const PutMetadata& piece, peermap_v1_PutMetadata* wire) {
  peermap_v1_PutMetadata_set_offset(Made(wire), piece.offset);
  peermap_v1_PutMetadata_set_data(wire, ToUpb(piece.data));
}

void Fill(const Stake& stake, peermap_v1_Stake* wire, upb_Arena* arena) {
  peermap_v1_Stake_set_id(Made(wire), stake.id);
  peermap_v1_Stake_set_kind(wire, static_cast<int>(stake.kind));
  Fill(stake.name, peermap_v1_Stake_mutable_name(wire, arena));
  peermap_v1_Stake_set_unready(wire, stake.unready);
  peermap_v1_Stake_set_edition(wire, stake.edition);
  peermap_v1_Stake_set_guarded(wire, stake.guarded);
  peermap_v1_Stake_set_readers(wire, static_cast<int>(stake.readers));
  peermap_v1_Stake_set_outdated(wire, stake.outdated);
  peermap_v1_Stake_set_moves(wire, stake.moves);
  peermap_v1_Stake_set_for_updates(wire, stake.for_updates);
}

struct Writer {
  peermap_v1_SessionRequest* request;
  upb_Arena* arena;

  void operator()(const GetName& get) const {
    auto* wire = Made(peermap_v1_SessionRequest_mutable_get_name(request, arena));
    Fill(get.name, peermap_v1_GetName_mutable_name(wire, arena));
  }
  void operator()(const ListNames& list) const {
    auto* wire = Made(peermap_v1_SessionRequest_mutable_list_names(request, arena));
    Fill(list.after, peermap_v1_ListNames_mutable_after(wire, arena));
  }
  void operator()(const RemoveName& remove) const {
    auto* wire = Made(peermap_v1_SessionRequest_mutable_remove_name(request, arena));
    Fill(remove.name, peermap_v1_RemoveName_mutable_name(wire, arena));
    peermap_v1_RemoveName_set_id(wire, remove.id);
  }
  void operator()(const Stake& stake) const {
    Fill(stake, peermap_v1_SessionRequest_mutable_take_stake(request, arena), arena);
  }
  void operator()(const Commit& commit) const {
    auto* wire = Made(peermap_v1_SessionRequest_mutable_commit(request, arena));
    peermap_v1_Commit_set_stake(wire, commit.stake);
    peermap_v1_Commit_set_partial(wire, commit.partial);
    peermap_v1_Commit_set_name(wire, ToUpb(commit.name));
    if (commit.metadata) Fill(*commit.metadata, peermap_v1_Commit_mutable_metadata(wire, arena));
  }
  void operator()(const Publish& publish) const {
    auto* wire = Made(peermap_v1_SessionRequest_mutable_publish(request, arena));
    peermap_v1_Publish_set_edition(wire, publish.edition);
    peermap_v1_Publish_set_name(wire, ToUpb(publish.name));
    for (const Publish::Range& range : publish.ranges) {
      if (!peermap_v1_Publish_add_objects(wire, range.object, arena) ||
          !peermap_v1_Publish_add_offsets(wire, range.offset, arena) ||
          !peermap_v1_Publish_add_lengths(wire, range.length, arena)) {
        throw std::bad_alloc();
      }
    }
    Fill(publish.metadata, peermap_v1_Publish_mutable_metadata(wire, arena));
    peermap_v1_Publish_set_persistent(wire, publish.persistent);
    peermap_v1_Publish_set_move(wire, static_cast<int>(publish.move));
    peermap_v1_Publish_set_claim(wire, publish.claim);
    peermap_v1_Publish_set_time_to_live(wire, publish.time_to_live);
    SetIds(peermap_v1_Publish_resize_users, wire, publish.access.users, arena);
    SetIds(peermap_v1_Publish_resize_groups, wire, publish.access.groups, arena);
  }
};

NameInfo Read(const peermap_v1_NameInfo* wire) {
  const peermap_v1_Name* name = wire != nullptr ? peermap_v1_NameInfo_name(wire) : nullptr;
  if (name == nullptr) return {};
  return {.name = {peermap_v1_Name_user(name),
                   std::string(Text(peermap_v1_Name_text(name)).substr(0, kMaxNameTextBytes))},
          .edition = peermap_v1_NameInfo_edition(wire),
          // A state of a later release must not pass for a good one.
          .state = peermap_v1_NameInfo_state(wire) == 0
                       ? NameState::kAbsent
                       : FromNumber(peermap_v1_NameInfo_state(wire), NameState::kAsleep,
                                    NameState::kTorn),
          .generation = peermap_v1_NameInfo_generation(wire),
          .range_count = peermap_v1_NameInfo_range_count(wire),
          .size = peermap_v1_NameInfo_size(wire),
          .metadata_size = peermap_v1_NameInfo_metadata_size(wire),
          .backend = FromNumber(peermap_v1_NameInfo_backend(wire), kLastBackend),
          .device_ordinal = peermap_v1_NameInfo_device_ordinal(wire),
          .persistent = peermap_v1_NameInfo_persistent(wire),
          .time_to_live = peermap_v1_NameInfo_time_to_live(wire),
          .attachments = peermap_v1_NameInfo_attachments(wire),
          .claimed = peermap_v1_NameInfo_claimed(wire),
          .writer_pid = peermap_v1_NameInfo_writer_pid(wire),
          .origin = peermap_v1_NameInfo_origin(wire),
          .moved = peermap_v1_NameInfo_moved(wire),
          .mixed = peermap_v1_NameInfo_mixed(wire),
          .exclusive = peermap_v1_NameInfo_exclusive(wire),
          .pause = peermap_v1_NameInfo_pause(wire),
          .claim = peermap_v1_NameInfo_claim(wire)};
}

}  // namespace

void Write(const NameRequest& request, peermap_v1_SessionRequest* wire, upb_Arena* arena) {
  std::visit(Writer{wire, arena}, request);
}

void Write(const Restake& request, peermap_v1_SessionRequest* wire, upb_Arena* arena) {
  auto* restake = Made(peermap_v1_SessionRequest_mutable_restake(wire, arena));
  for (const Stake& stake : request.stakes) {
    Fill(stake, peermap_v1_Restake_add_stakes(restake, arena), arena);
  }
}

void Write(const PutMetadata& request, peermap_v1_SessionRequest* wire, upb_Arena* arena) {
  Fill(request, peermap_v1_SessionRequest_mutable_put_metadata(wire, arena));
}

void Write(const DropStake& request, peermap_v1_SessionRequest* wire, upb_Arena* arena) {
  auto* drop = Made(peermap_v1_SessionRequest_mutable_drop_stake(wire, arena));
  peermap_v1_DropStake_set_id(drop, request.id);
  peermap_v1_DropStake_set_untouched(drop, request.untouched);
}

void Write(const ReaderState& request, peermap_v1_SessionRequest* wire, upb_Arena* arena) {
  auto* state = Made(peermap_v1_SessionRequest_mutable_reader_state(wire, arena));
  peermap_v1_ReaderState_set_stake(state, request.stake);
  peermap_v1_ReaderState_set_guarded(state, request.guarded);
  peermap_v1_ReaderState_set_pause(state, request.pause);
}

Named ReadNamed(const peermap_v1_Named* wire) {
  Named named{.taken = FromNumber(peermap_v1_Named_taken(wire), StakeKind::kPause),
              .must_pause = peermap_v1_Named_must_pause(wire)};
  for (const auto* info : Repeated(peermap_v1_Named_names, wire)) named.names.push_back(Read(info));
  if (named.taken != StakeKind::kAttachment) return named;
  Contents contents;
  for (const auto* piece : Repeated(peermap_v1_Named_pieces, wire)) {
    contents.pieces.push_back(ReadObject(piece));
    contents.pieces.back().secret = FromBytes<Secret>(Text(peermap_v1_Object_secret(piece)));
  }
  const auto addresses = Repeated(peermap_v1_Named_addresses, wire);
  const auto lengths = Repeated(peermap_v1_Named_lengths, wire);
  for (size_t i = 0; i < addresses.size(); ++i) {
    contents.ranges.push_back({addresses[i], i < lengths.size() ? lengths[i] : 0});
  }
  named.contents = std::make_shared<const Contents>(std::move(contents));
  named.metadata = MakeMetadata(std::string(Text(peermap_v1_Named_metadata(wire))));
  return named;
}

NameNotice ReadNameNotice(const peermap_v1_NameNotice* wire) {
  return {peermap_v1_NameNotice_stake(wire), Read(peermap_v1_NameNotice_info(wire))};
}

}  // namespace peermap::internal
