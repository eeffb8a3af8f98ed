#include "client/transport/messages.h"

#include <array>
#include <span>

#include "client/transport/upb.h"

namespace peermap::internal {
namespace {

// Small messages fit in its first block, which is on the stack.
class Arena {
 public:
  Arena() : arena_(Made(upb_Arena_Init(block_.data(), block_.size(), &upb_alloc_global))) {}
  Arena(const Arena&) = delete;
  Arena& operator=(const Arena&) = delete;
  ~Arena() { upb_Arena_Free(arena_); }
  upb_Arena* get() const { return arena_; }

 private:
  alignas(std::max_align_t) std::array<char, 4096> block_;
  upb_Arena* arena_;
};

void Fill(const Object& object, peermap_v1_Object* wire, upb_Arena* arena) {
  peermap_v1_Object_set_id(wire, object.id);
  peermap_v1_Object_set_secret(wire, ToUpb(AsBytes(object.secret)));
  peermap_v1_Object_set_kind(wire, static_cast<int>(object.kind));
  peermap_v1_Object_set_backend(wire, static_cast<int>(object.backend));
  peermap_v1_Object_set_has_descriptor(wire, object.has_descriptor);
  peermap_v1_Object_set_device_ordinal(wire, object.device_ordinal);
  if (object.backend != BackendKind::kHost) {
    peermap_v1_Object_set_device_uuid(wire, ToUpb(AsBytes(object.device_uuid)));
  }
  peermap_v1_Object_set_base(wire, object.base);
  peermap_v1_Object_set_size(wire, object.size);
  peermap_v1_Object_set_reservation_base(wire, object.reservation_base);
  peermap_v1_Object_set_reservation_size(wire, object.reservation_size);
  peermap_v1_Object_set_handle(wire, ToUpb(object.handle));
  SetIds(peermap_v1_Object_resize_parts, wire, object.parts, arena);
  peermap_v1_Object_set_slot(wire, object.slot);
  SetIds(peermap_v1_Object_resize_users, wire, object.access.users, arena);
  SetIds(peermap_v1_Object_resize_groups, wire, object.access.groups, arena);
  peermap_v1_Object_set_rendezvous(wire, ToUpb(object.rendezvous));
}

struct RequestWriter {
  peermap_v1_SessionRequest* request;
  upb_Arena* arena;

  void operator()(const Hello& hello) const {
    auto* wire = Made(peermap_v1_SessionRequest_mutable_hello(request, arena));
    peermap_v1_Hello_set_min_version(wire, hello.min_version);
    peermap_v1_Hello_set_max_version(wire, hello.max_version);
    peermap_v1_Hello_set_name(wire, ToUpb(hello.name));
    peermap_v1_Hello_set_own_pid(wire, hello.own_pid);
    peermap_v1_Hello_set_shm_id(wire, hello.shm_id);
    peermap_v1_Hello_set_client(wire, hello.client);
    if (hello.client != 0) peermap_v1_Hello_set_key(wire, ToUpb(AsBytes(hello.key)));
    if (!hello.facts) return;
    hello.facts->ForEach([&](const char* word, const Facts::Fact& fact) {
      auto* added = Made(peermap_v1_Hello_add_facts(wire, arena));
      peermap_v1_Fact_set_key(added, ToUpb(word));
      peermap_v1_Fact_set_value(added, ToUpb(fact.value));
    });
  }
  void operator()(const Ping& /*ping*/) const {
    Made(peermap_v1_SessionRequest_mutable_ping(request, arena));
  }
  void operator()(const Register& batch) const {
    auto* wire = Made(peermap_v1_SessionRequest_mutable_register_objects(request, arena));
    peermap_v1_Register_set_withdrawn(wire, batch.withdrawn);
    for (const Object& object : batch.objects) {
      Fill(object, Made(peermap_v1_Register_add_objects(wire, arena)), arena);
    }
  }
  void operator()(const Reclaim& batch) const {
    auto* wire = Made(peermap_v1_SessionRequest_mutable_reclaim(request, arena));
    for (const Object& object : batch.objects) {
      Fill(object, Made(peermap_v1_Reclaim_add_objects(wire, arena)), arena);
    }
  }
  void operator()(const Resumed& /*resumed*/) const {
    Made(peermap_v1_SessionRequest_mutable_resumed(request, arena));
  }
  void operator()(const Inquire& inquire) const {
    SetIds(peermap_v1_Inquire_resize_ids,
           Made(peermap_v1_SessionRequest_mutable_inquire(request, arena)), inquire.ids, arena);
  }
  void operator()(const Watch& watch) const {
    SetIds(peermap_v1_Watch_resize_clients,
           Made(peermap_v1_SessionRequest_mutable_watch(request, arena)), watch.clients, arena);
  }
  void operator()(const Acquire& batch) const {
    auto* wire = Made(peermap_v1_SessionRequest_mutable_acquire(request, arena));
    for (const Key& key : batch.keys) {
      auto* added = Made(peermap_v1_Acquire_add_keys(wire, arena));
      peermap_v1_Acquire_Key_set_id(added, key.id);
      peermap_v1_Acquire_Key_set_secret(added, ToUpb(AsBytes(key.secret)));
    }
  }
  void operator()(const Withdraw& withdraw) const {
    SetIds(peermap_v1_Withdraw_resize_ids,
           Made(peermap_v1_SessionRequest_mutable_withdraw(request, arena)), withdraw.ids, arena);
  }
  void operator()(const Release& release) const {
    SetIds(peermap_v1_Release_resize_ids,
           Made(peermap_v1_SessionRequest_mutable_release(request, arena)), release.ids, arena);
  }
  void operator()(const Find& find) const {
    peermap_v1_Find_set_rendezvous(Made(peermap_v1_SessionRequest_mutable_find(request, arena)),
                                   ToUpb(find.rendezvous));
  }
  void operator()(const Policies& all) const {
    auto* wire = Made(peermap_v1_SessionRequest_mutable_policies(request, arena));
    for (const HandlePolicy& policy : all.policies) {
      auto* added = Made(peermap_v1_Policies_add_policies(wire, arena));
      peermap_v1_Policy_set_peer_to_peer(added, static_cast<int>(policy.peer_to_peer));
      peermap_v1_Policy_set_device_api(added, static_cast<int>(policy.device_api));
      peermap_v1_Policy_set_small_copies(added, static_cast<int>(policy.small_copies));
      peermap_v1_Policy_set_small_copy_limit(added, policy.small_copy_limit);
    }
  }
  void operator()(const Goodbye& /*goodbye*/) const {
    Made(peermap_v1_SessionRequest_mutable_goodbye(request, arena));
  }
  void operator()(const auto& about_names) const { Write(about_names, request, arena); }
};

Status Read(const peermap_v1_Refusal* wire) {
  if (wire == nullptr) return Fail(Code::kInternal, "the daemon refused, and gave no reason");
  return {FromNumber(peermap_v1_Refusal_code(wire), Code::kNotFound, Code::kInternal),
          Printable(Text(peermap_v1_Refusal_message(wire)))};
}

Welcome Read(const peermap_v1_Welcome* wire) {
  return {.version = peermap_v1_Welcome_version(wire),
          .client = peermap_v1_Welcome_client(wire),
          .realm = peermap_v1_Welcome_realm(wire),
          .ticket = FromBytes<Secret>(Text(peermap_v1_Welcome_ticket(wire))),
          .key = FromBytes<Secret>(Text(peermap_v1_Welcome_key(wire)))};
}

std::vector<Process> Read(std::span<const peermap_v1_Process* const> wire) {
  std::vector<Process> processes;
  for (const auto* process : wire) {
    processes.push_back({.client = peermap_v1_Process_client(process),
                         .pid = peermap_v1_Process_pid(process),
                         .uid = peermap_v1_Process_uid(process),
                         .name = Printable(Text(peermap_v1_Process_name(process)))});
  }
  return processes;
}

Holders Read(const peermap_v1_Holders* wire) {
  Holders holders{.holders = Read(Repeated(peermap_v1_Holders_holders, wire)),
                  .absent = Read(Repeated(peermap_v1_Holders_absent, wire))};
  for (const upb_StringView name : Repeated(peermap_v1_Holders_names, wire)) {
    holders.names.emplace_back(Text(name));
  }
  return holders;
}

Found Read(const peermap_v1_Found* wire) {
  return {
      .key = {peermap_v1_Found_id(wire), FromBytes<Secret>(Text(peermap_v1_Found_secret(wire)))},
      .slot = peermap_v1_Found_slot(wire),
      .size = peermap_v1_Found_size(wire)};
}

Notice Read(const peermap_v1_Notice* wire) {
  return {.reason = FromNumber(peermap_v1_Notice_reason(wire), Notice::Reason::kClientGone),
          .ids = GetIds(peermap_v1_Notice_ids, wire)};
}

Acquired Read(const peermap_v1_Acquired* wire) {
  Acquired acquired;
  const auto objects = Repeated(peermap_v1_Acquired_objects, wire);
  acquired.objects.reserve(objects.size());
  for (const auto* granted : objects) {
    Object object = ReadObject(granted);
    if (const Status checked = CheckObject(object); checked.ok()) {
      acquired.objects.push_back(std::move(object));
    } else {
      acquired.misses.push_back({object.id, Fail(Code::kUnsupported, checked.message(),
                                                 "; its owner may run a later release")});
    }
  }
  for (const auto* owner : Repeated(peermap_v1_Acquired_owners, wire)) {
    acquired.owners.push_back({.client = peermap_v1_Acquired_Owner_client(owner),
                               .own_pid = peermap_v1_Acquired_Owner_own_pid(owner),
                               .shm_id = peermap_v1_Acquired_Owner_shm_id(owner),
                               .has_page = peermap_v1_Acquired_Owner_has_page(owner),
                               .uid = peermap_v1_Acquired_Owner_uid(owner),
                               .same_user = peermap_v1_Acquired_Owner_same_user(owner)});
  }
  for (const auto* miss : Repeated(peermap_v1_Acquired_misses, wire)) {
    acquired.misses.push_back(
        {peermap_v1_Acquired_Miss_id(miss), Read(peermap_v1_Acquired_Miss_refusal(miss))});
  }
  return acquired;
}

}  // namespace

Object ReadObject(const peermap_v1_Object* wire) {
  return {.id = peermap_v1_Object_id(wire),
          .kind = FromNumber(peermap_v1_Object_kind(wire), Kind::kEvent),
          .backend = FromNumber(peermap_v1_Object_backend(wire), kLastBackend),
          .has_descriptor = peermap_v1_Object_has_descriptor(wire),
          .device_ordinal = peermap_v1_Object_device_ordinal(wire),
          .device_uuid = FromBytes<Uuid>(Text(peermap_v1_Object_device_uuid(wire))),
          .base = peermap_v1_Object_base(wire),
          .size = peermap_v1_Object_size(wire),
          .reservation_base = peermap_v1_Object_reservation_base(wire),
          .reservation_size = peermap_v1_Object_reservation_size(wire),
          .handle = std::string(Text(peermap_v1_Object_handle(wire))),
          .parts = GetIds(peermap_v1_Object_parts, wire),
          .slot = peermap_v1_Object_slot(wire)};
}

std::string EncodeRequest(uint64_t serial, const Request& request) {
  Arena arena;  // NOLINT(misc-const-correctness): upb writes to it
  auto* wire = Made(peermap_v1_SessionRequest_new(arena.get()));
  peermap_v1_SessionRequest_set_serial(wire, serial);
  std::visit(RequestWriter{wire, arena.get()}, request);
  size_t size = 0;
  const char* bytes = Made(peermap_v1_SessionRequest_serialize(wire, arena.get(), &size));
  return {bytes, size};
}

Result<Response> DecodeResponse(std::string_view bytes) {
  Arena arena;  // NOLINT(misc-const-correctness): upb writes to it
  const auto* wire = peermap_v1_SessionResponse_parse(bytes.data(), bytes.size(), arena.get());
  if (wire == nullptr) return Fail(Code::kUnavailable, "the daemon sent a malformed message");
  Response response{.serial = peermap_v1_SessionResponse_serial(wire)};
  if (const auto* refusal = peermap_v1_SessionResponse_refusal(wire)) response.body = Read(refusal);
  if (const auto* welcome = peermap_v1_SessionResponse_welcome(wire)) response.body = Read(welcome);
  if (const auto* grants = peermap_v1_SessionResponse_acquired(wire)) response.body = Read(grants);
  if (const auto* notice = peermap_v1_SessionResponse_notice(wire)) response.body = Read(notice);
  if (const auto* holders = peermap_v1_SessionResponse_holders(wire)) response.body = Read(holders);
  if (const auto* found = peermap_v1_SessionResponse_found(wire)) response.body = Read(found);
  if (const auto* named = peermap_v1_SessionResponse_named(wire)) response.body = ReadNamed(named);
  if (const auto* notice = peermap_v1_SessionResponse_name_notice(wire)) {
    response.body = ReadNameNotice(notice);
  }
  return response;
}

}  // namespace peermap::internal
