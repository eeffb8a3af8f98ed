// Converts dumps, usage and changes to protobuf messages.
#include <algorithm>

#include "daemon/server/wire.h"
#include "daemon/server/wire_identities.h"
#include "peermap/v1/peermap.pb.h"

namespace peermap::internal {
namespace {

void Fill(const ClientListing& client, IdentityWriter& who, v1::DumpResponse::ClientEntry* entry) {
  who.Write(*client.process, entry->mutable_process());
  entry->set_connected(client.connected);
  entry->set_exports(client.exports);
  entry->set_holds(client.holds);
  for (const HandlePolicy& policy : client.policies) {
    v1::Policy* added = entry->add_policies();
    added->set_peer_to_peer(static_cast<v1::Policy::PeerToPeer>(policy.peer_to_peer));
    added->set_device_api(static_cast<v1::Policy::Choice>(policy.device_api));
    added->set_small_copies(static_cast<v1::Policy::Choice>(policy.small_copies));
    added->set_small_copy_limit(policy.small_copy_limit);
  }
}

void Fill(const ObjectListing& listing, IdentityWriter& who, v1::DumpResponse::ObjectEntry* entry) {
  const Object& object = listing.object;
  entry->set_id(object.id);
  entry->set_kind(static_cast<v1::Kind>(object.kind));
  entry->set_state(static_cast<v1::State>(listing.state));
  entry->set_device(DeviceName(object.backend, object.device_ordinal));
  if (object.backend != BackendKind::kHost) entry->set_device_uuid(UuidText(object.device_uuid));
  entry->set_base(object.base);
  entry->set_size(object.size);
  entry->mutable_parts()->Assign(object.parts.begin(), object.parts.end());
  if (listing.ended_at != 0)
    entry->set_ended_ago(std::max<int64_t>(MonotonicNow() - listing.ended_at, 1));
  for (const std::string& name : listing.names) entry->add_names(name);
  for (const LoanListing& loan : listing.loans) {
    v1::DumpResponse::Loan* added = entry->add_loans();
    added->set_offset(loan.offset);
    added->set_size(loan.size);
    added->set_untaken(loan.untaken);
    added->set_taken(loan.taken);
  }
  who.Write(*listing.owner, entry->mutable_owner());
  for (const Holder& holder : listing.holders) {
    v1::DumpResponse::Holder* added = entry->add_holders();
    who.Write(*holder.process, added->mutable_process());
    added->set_views(holder.views);
  }
  for (const auto& absent : listing.absent) who.Write(*absent, entry->add_absent());
}

void Fill(const Usage::Client& client, IdentityWriter& who, v1::GetUsageResponse::Client* wire) {
  who.Write(*client.process, wire->mutable_process());
  wire->set_cache_hits(client.opens.hits);
  wire->set_cache_misses(client.opens.misses);
  wire->set_disconnected(client.disconnected);
  for (const auto& [device, share] : client.shares) {
    v1::GetUsageResponse::Share* added = wire->add_shares();
    added->set_device(device);
    added->set_exported_bytes(share.exported_bytes);
    added->set_open_bytes(share.open_bytes);
    added->set_idle_bytes(share.idle_bytes);
    added->set_pinned_bytes(share.pinned_bytes);
  }
}

void Fill(const Change& change, IdentityWriter& who, v1::Change* wire) {
  const Object& object = change.object;
  wire->set_type(static_cast<v1::Change::Type>(change.type));
  wire->set_time(change.time);
  who.Write(*change.process, wire->mutable_process());
  wire->set_id(object.id);
  wire->set_kind(static_cast<v1::Kind>(object.kind));
  if (object.id != 0) wire->set_device(DeviceName(object.backend, object.device_ordinal));
  if (object.id != 0 && object.backend != BackendKind::kHost)
    wire->set_device_uuid(UuidText(object.device_uuid));
  wire->set_size(object.size);
  wire->set_name(change.name);
  wire->set_generation(change.generation);
}

}  // namespace

void ToWire(const std::vector<Process>& holders, v1::RevokeResponse* wire) {
  IdentityWriter who(wire);
  for (const Process& process : holders) who.Write(process, wire->add_holders());
}

void ToWire(const DumpPiece& piece, v1::DumpResponse* wire) {
  wire->Clear();
  IdentityWriter who(wire);
  for (const ClientListing& client : piece.clients) Fill(client, who, wire->add_clients());
  for (const ObjectListing& listing : piece.objects) Fill(listing, who, wire->add_objects());
}

void ToWire(const Usage& usage, v1::GetUsageResponse* wire) {
  IdentityWriter who(wire);
  for (const Usage::Device& device : usage.devices) {
    v1::GetUsageResponse::Device* added = wire->add_devices();
    added->set_device(device.name);
    added->set_device_uuid(device.uuid);
    added->set_allocations(device.allocations);
    added->set_live_bytes(device.live_bytes);
    added->set_pinned_bytes(device.pinned_bytes);
    added->set_persistent_bytes(device.persistent_bytes);
  }
  for (const auto& [id, client] : usage.clients) Fill(client, who, wire->add_clients());
  for (const ObjectListing& listing : usage.pinned) Fill(listing, who, wire->add_pinned());
  wire->set_pinned_count(usage.pinned_count);
  for (const Usage::Cause& cause : usage.causes) {
    v1::GetUsageResponse::Cause* added = wire->add_causes();
    added->set_device(cause.device);
    added->set_bytes(cause.bytes);
    added->set_pinned_bytes(cause.pinned_bytes);
    for (const auto& process : cause.processes) who.Write(*process, added->add_processes());
    for (const std::string& name : cause.names) added->add_names(name);
    who.Write(*cause.owner, added->mutable_owner());
  }
}

void ToWire(const ChangeBatch& batch, v1::WatchChangesResponse* wire) {
  wire->Clear();
  IdentityWriter who(wire);
  wire->set_missed(batch.missed);
  for (const auto& change : batch.changes) Fill(*change, who, wire->add_changes());
}

}  // namespace peermap::internal
