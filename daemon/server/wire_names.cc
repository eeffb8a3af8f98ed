// Converts the messages about names between protobuf and plain structs.
#include "daemon/server/wire.h"
#include "daemon/server/wire_identities.h"
#include "peermap/v1/peermap.pb.h"

namespace peermap::internal {
namespace {

Name Read(const v1::Name& wire) {
  return {.user = wire.has_user() ? std::optional(wire.user()) : std::nullopt, .text = wire.text()};
}

PutMetadata Read(const v1::PutMetadata& wire) { return {wire.offset(), wire.data()}; }

Stake Read(const v1::Stake& wire) {
  return {.id = wire.id(),
          .kind = FromNumber(wire.kind(), StakeKind::kPause),
          .name = Read(wire.name()),
          .unready = wire.unready(),
          .edition = wire.edition(),
          .guarded = wire.guarded(),
          .readers = FromNumber(wire.readers(), Readers::kAll),
          .outdated = wire.outdated(),
          .moves = wire.moves(),
          .for_updates = wire.for_updates()};
}

Result<Request> Read(const v1::Publish& wire) {
  if (wire.offsets_size() != wire.objects_size() || wire.lengths_size() != wire.objects_size()) {
    return Fail(Code::kInvalidArgument, "each range needs an object, an offset and a length");
  }
  Publish publish{.edition = wire.edition(),
                  .name = wire.name(),
                  .metadata = Read(wire.metadata()),
                  .persistent = wire.persistent(),
                  .time_to_live = wire.time_to_live(),
                  .access = {.users = {wire.users().begin(), wire.users().end()},
                             .groups = {wire.groups().begin(), wire.groups().end()}},
                  .move = FromNumber(wire.move(), Publish::Move::kWake),
                  .claim = wire.claim()};
  for (int i = 0; i < wire.objects_size(); ++i) {
    publish.ranges.push_back({wire.objects(i), wire.offsets(i), wire.lengths(i)});
  }
  return NameRequest(std::move(publish));
}

Result<Request> Read(const v1::Restake& wire) {
  if (std::cmp_greater(wire.stakes_size(), kMaxBatch)) {
    return Fail(Code::kExhausted, "a batch may have at most ", kMaxBatch, " stakes");
  }
  Restake restake;
  for (const v1::Stake& stake : wire.stakes()) restake.stakes.push_back(Read(stake));
  return restake;
}

void Fill(const NameInfo& info, v1::NameInfo* wire) {
  wire->mutable_name()->set_text(info.name.text);
  wire->mutable_name()->set_user(info.name.user.value_or(0));
  wire->set_edition(info.edition);
  wire->set_state(static_cast<v1::NameInfo::State>(info.state));
  wire->set_generation(info.generation);
  wire->set_range_count(info.range_count);
  wire->set_size(info.size);
  wire->set_metadata_size(info.metadata_size);
  wire->set_backend(static_cast<v1::Backend>(info.backend));
  wire->set_device_ordinal(info.device_ordinal);
  wire->set_persistent(info.persistent);
  wire->set_time_to_live(info.time_to_live);
  wire->set_attachments(info.attachments);
  wire->set_claimed(info.claimed);
  wire->set_writer_pid(info.writer_pid);
  wire->set_origin(info.origin);
  wire->set_moved(info.moved);
  wire->set_mixed(info.mixed);
  wire->set_exclusive(info.exclusive);
  wire->set_pause(info.pause);
  wire->set_claim(info.claim);
}

}  // namespace

Result<Request> NameRequestFromWire(const v1::SessionRequest& wire) {
  switch (wire.request_case()) {
    case v1::SessionRequest::kGetName:
      return NameRequest(GetName{Read(wire.get_name().name())});
    case v1::SessionRequest::kListNames:
      return NameRequest(ListNames{Read(wire.list_names().after()), wire.list_names().details()});
    case v1::SessionRequest::kPublish:
      return Read(wire.publish());
    case v1::SessionRequest::kRemoveName:
      return NameRequest(RemoveName{Read(wire.remove_name().name()), wire.remove_name().id(),
                                    wire.remove_name().edition()});
    case v1::SessionRequest::kTakeStake:
      return NameRequest(Read(wire.take_stake()));
    case v1::SessionRequest::kCommit: {
      Commit commit{.stake = wire.commit().stake(),
                    .name = wire.commit().name(),
                    .partial = wire.commit().partial()};
      if (wire.commit().has_metadata()) commit.metadata = Read(wire.commit().metadata());
      return NameRequest(std::move(commit));
    }
    case v1::SessionRequest::kRestake:
      return Read(wire.restake());
    case v1::SessionRequest::kPutMetadata:
      return Read(wire.put_metadata());
    case v1::SessionRequest::kDropStake:
      return DropStake{wire.drop_stake().id(), wire.drop_stake().untouched()};
    case v1::SessionRequest::kReaderState: {
      const v1::ReaderState& state = wire.reader_state();
      return ReaderState{state.stake(), state.guarded(), state.pause()};
    }
    default:
      return Fail(Code::kUnsupported, "the request is empty, or newer than this daemon");
  }
}

void ToWire(const Named& named, v1::Named* wire) {
  for (const NameInfo& info : named.names) Fill(info, wire->add_names());
  wire->set_taken(static_cast<v1::Stake::Kind>(named.taken));
  wire->set_must_pause(named.must_pause);
  IdentityWriter who(wire);
  for (const NameDetails& details : named.details) {
    v1::NameDetails* added = wire->add_details();
    if (details.device_uuid != Uuid{}) added->set_device_uuid(UuidText(details.device_uuid));
    if (details.publisher) who.Write(*details.publisher, added->mutable_publisher());
    added->set_age(details.age);
    added->set_idle(details.idle);
  }
  if (!named.contents) return;
  for (const Object& piece : named.contents->pieces) {
    v1::Object* added = wire->add_pieces();
    ToWire(piece, added);
    if (piece.secret != Secret{}) added->set_secret(AsBytes(piece.secret));
  }
  for (const Contents::Range& range : named.contents->ranges) {
    wire->add_addresses(range.address);
    wire->add_lengths(range.length);
  }
  wire->set_metadata(*named.metadata);
}

void ToWire(const NameNotice& notice, v1::NameNotice* wire) {
  wire->set_stake(notice.stake);
  Fill(notice.info, wire->mutable_info());
}

}  // namespace peermap::internal
