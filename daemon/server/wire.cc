#include "daemon/server/wire.h"

#include <algorithm>

#include "peermap/v1/peermap.pb.h"

namespace peermap::internal {
namespace {

template <typename Repeated>
std::vector<ObjectId> Ids(const Repeated& ids) {
  return {ids.begin(), ids.end()};
}

Object FromWire(const v1::Object& wire) {
  return {.id = wire.id(),
          .secret = FromBytes<Secret>(wire.secret()),
          .kind = FromNumber(wire.kind(), Kind::kEvent),
          .backend = FromNumber(wire.backend(), kLastBackend),
          .has_descriptor = wire.has_descriptor(),
          .device_ordinal = wire.device_ordinal(),
          .device_uuid = FromBytes<Uuid>(wire.device_uuid()),
          .base = wire.base(),
          .size = wire.size(),
          .reservation_base = wire.reservation_base(),
          .reservation_size = wire.reservation_size(),
          .handle = wire.handle(),
          .parts = Ids(wire.parts()),
          .slot = wire.slot(),
          .access = {.users = {wire.users().begin(), wire.users().end()},
                     .groups = {wire.groups().begin(), wire.groups().end()}},
          .rendezvous = wire.rendezvous()};
}

Hello FromWire(const v1::Hello& wire) {
  const auto facts = std::make_shared<Facts>();
  for (const v1::Fact& fact : wire.facts()) facts->Set(fact.key(), fact.value(), /*claimed=*/true);
  return {.min_version = wire.min_version(),
          .max_version = wire.max_version(),
          .name = wire.name(),
          .own_pid = wire.own_pid(),
          .shm_id = wire.shm_id(),
          .client = wire.client(),
          .key = FromBytes<Secret>(wire.key()),
          .facts = facts};
}

std::vector<Object> Objects(const google::protobuf::RepeatedPtrField<v1::Object>& wire) {
  std::vector<Object> objects;
  objects.reserve(std::min<size_t>(wire.size(), kMaxBatch + 1));
  // Copying one object more than the limit is enough for the registry to refuse the batch.
  for (int i = 0; i < wire.size() && objects.size() <= kMaxBatch; ++i)
    objects.push_back(FromWire(wire[i]));
  return objects;
}

void Fill(const Status& status, v1::Refusal* wire) {
  wire->set_code(static_cast<v1::Code>(status.code()));
  wire->set_message(status.message());
}

void Fill(const Status& status, v1::SessionResponse* wire) {
  if (!status.ok()) Fill(status, wire->mutable_refusal());
}

void Fill(const Welcome& welcome, v1::SessionResponse* response) {
  v1::Welcome* wire = response->mutable_welcome();
  wire->set_version(welcome.version);
  wire->set_client(welcome.client);
  wire->set_realm(welcome.realm);
  wire->set_ticket(AsBytes(welcome.ticket));
  wire->set_key(AsBytes(welcome.key));
}

void Fill(const Holders& holders, v1::SessionResponse* response) {
  v1::Holders* wire = response->mutable_holders();
  for (const Process& process : holders.holders) ToWire(process, wire->add_holders());
  for (const Process& process : holders.absent) ToWire(process, wire->add_absent());
  for (const std::string& name : holders.names) wire->add_names(name);
}

void Fill(const Acquired& acquired, v1::SessionResponse* response) {
  v1::Acquired* wire = response->mutable_acquired();
  for (const Object& object : acquired.objects) ToWire(object, wire->add_objects());
  for (const Owner& owner : acquired.owners) {
    v1::Acquired::Owner* added = wire->add_owners();
    added->set_client(owner.client);
    added->set_own_pid(owner.own_pid);
    added->set_shm_id(owner.shm_id);
    added->set_has_page(owner.has_page);
    added->set_uid(owner.uid);
    added->set_same_user(owner.same_user);
  }
  for (const Miss& miss : acquired.misses) {
    v1::Acquired::Miss* added = wire->add_misses();
    added->set_id(miss.id);
    Fill(miss.refusal, added->mutable_refusal());
  }
}

void Fill(const Found& found, v1::SessionResponse* response) {
  v1::Found* wire = response->mutable_found();
  wire->set_id(found.key.id);
  wire->set_secret(AsBytes(found.key.secret));
  wire->set_slot(found.slot);
  wire->set_size(found.size);
}

void Fill(const Named& named, v1::SessionResponse* response) {
  ToWire(named, response->mutable_named());
}

void Fill(const NameNotice& notice, v1::SessionResponse* response) {
  ToWire(notice, response->mutable_name_notice());
}

void Fill(const Notice& notice, v1::SessionResponse* response) {
  v1::Notice* wire = response->mutable_notice();
  wire->set_reason(static_cast<v1::Notice::Reason>(notice.reason));
  wire->mutable_ids()->Assign(notice.ids.begin(), notice.ids.end());
}

}  // namespace

void ToWire(const Object& object, v1::Object* wire) {
  wire->set_id(object.id);
  wire->set_kind(static_cast<v1::Kind>(object.kind));
  wire->set_backend(static_cast<v1::Backend>(object.backend));
  wire->set_has_descriptor(object.has_descriptor);
  wire->set_device_ordinal(object.device_ordinal);
  if (object.backend != BackendKind::kHost) wire->set_device_uuid(AsBytes(object.device_uuid));
  wire->set_base(object.base);
  wire->set_size(object.size);
  wire->set_reservation_base(object.reservation_base);
  wire->set_reservation_size(object.reservation_size);
  wire->set_handle(object.handle);
  wire->mutable_parts()->Assign(object.parts.begin(), object.parts.end());
  wire->set_slot(object.slot);
}

Result<Request> FromWire(const v1::SessionRequest& wire) {
  switch (wire.request_case()) {
    case v1::SessionRequest::kHello:
      return FromWire(wire.hello());
    case v1::SessionRequest::kPing:
      return Ping{};
    case v1::SessionRequest::kRegisterObjects:
      return Register{Objects(wire.register_objects().objects()),
                      wire.register_objects().withdrawn()};
    case v1::SessionRequest::kReclaim:
      return Reclaim{Objects(wire.reclaim().objects())};
    case v1::SessionRequest::kResumed:
      return Resumed{};
    case v1::SessionRequest::kInquire:
      return Inquire{Ids(wire.inquire().ids())};
    case v1::SessionRequest::kWatch:
      return Watch{Ids(wire.watch().clients())};
    case v1::SessionRequest::kAcquire: {
      Acquire batch;
      for (const v1::Acquire::Key& key : wire.acquire().keys()) {
        batch.keys.push_back({.id = key.id(), .secret = FromBytes<Secret>(key.secret())});
      }
      return batch;
    }
    case v1::SessionRequest::kWithdraw:
      return Withdraw{Ids(wire.withdraw().ids())};
    case v1::SessionRequest::kRelease:
      return Release{Ids(wire.release().ids())};
    case v1::SessionRequest::kFind:
      return Find{wire.find().rendezvous()};
    case v1::SessionRequest::kPolicies: {
      Policies all;
      for (const v1::Policy& policy : wire.policies().policies()) {
        if (all.policies.size() == kMaxPolicies) break;
        all.policies.push_back({FromNumber(policy.peer_to_peer(), PeerToPeer::kDisabled),
                                FromNumber(policy.device_api(), Choice::kAuto),
                                FromNumber(policy.small_copies(), Choice::kAuto),
                                policy.small_copy_limit()});
      }
      return all;
    }
    case v1::SessionRequest::kGoodbye:
      return Goodbye{};
    default:
      return NameRequestFromWire(wire);
  }
}

void ToWire(const Process& process, v1::Process* wire) {
  wire->set_client(process.client);
  wire->set_pid(process.pid);
  wire->set_uid(process.uid);
  wire->set_name(process.name);
}

void ToWire(const Response& response, v1::SessionResponse* wire) {
  wire->Clear();
  wire->set_serial(response.serial);
  std::visit([wire](const auto& body) { Fill(body, wire); }, response.body);
}

}  // namespace peermap::internal
