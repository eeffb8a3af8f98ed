#include "cli/rpc/wire.h"

#include <algorithm>
#include <cctype>

#include "cli/node/processes.h"
#include "common/protocol/protocol.h"
#include "console/output/text.h"

namespace peermap::cli {
namespace {

static_assert(kChangeTypes.size() == v1::Change::Type_MAX);

// "legacy" for "KIND_LEGACY". A value that this release does not know has an empty name.
std::string EnumWord(std::string_view name) {
  if (name.empty()) return "unknown";
  std::string word(name.substr(name.rfind('_') + 1));
  for (char& c : word) c = static_cast<char>(std::tolower(c));
  return word;
}

// Reads the processes and the devices of one response.
class Reader {
 public:
  template <typename Response>
  Reader(const Response& response, LocalNames& local) : local_(local) {
    for (const v1::Identity& wire : response.identities()) {
      Identity identity{.tenant = wire.tenant(), .own_pid = wire.own_pid()};
      for (const v1::Fact& fact : wire.facts())
        identity.facts.Set(fact.key(), fact.value(), fact.claimed());
      identities_.push_back(std::make_shared<Identity>(std::move(identity)));
    }
  }

  Process Read(const v1::Process& wire) const {
    Process process{wire.client(), wire.pid(), wire.uid(), wire.name()};
    if (wire.identity() < identities_.size()) process.identity = identities_[wire.identity()];
    process.pid = local_.PidOf(process);
    return process;
  }

  // Sorted by PID.
  std::vector<Process> Read(const google::protobuf::RepeatedPtrField<v1::Process>& wire) const {
    std::vector<Process> processes;
    for (const v1::Process& process : wire) processes.push_back(Read(process));
    std::ranges::sort(processes, {}, &Process::pid);
    return processes;
  }

  template <typename Message>
  std::string DeviceOf(const Message& wire) const {
    return local_.NameOf(wire.device(), wire.device_uuid());
  }

 private:
  LocalNames& local_;
  std::vector<std::shared_ptr<const Identity>> identities_{nullptr};
};

template <typename Request>
Request FilterToWire(const Filter& filter, LocalNames& local) {
  Request request;
  // The protocol carries only UTF-8.
  request.set_device(Printable(local.DeviceForDaemon(filter.device)));
  if (filter.pid == 0 || local.sees_daemons_pids()) {
    request.set_pid(filter.pid);
    return request;
  }
  // No client has this number, and an empty list would select them all.
  request.add_clients(internal::kMaxClientId + 1);
  for (const uint32_t client : ClientNumbersOf(filter.pid)) request.add_clients(client);
  return request;
}

Object ToObject(const v1::DumpResponse::ObjectEntry& entry, const Reader& reader) {
  Object object{.id = entry.id(),
                .kind = EnumWord(v1::Kind_Name(entry.kind())),
                .state = EnumWord(v1::State_Name(entry.state())),
                .device = reader.DeviceOf(entry),
                .device_uuid = entry.device_uuid(),
                .base = entry.base(),
                .size = entry.size(),
                .owner = reader.Read(entry.owner()),
                .parts = {entry.parts().begin(), entry.parts().end()},
                .names = {entry.names().begin(), entry.names().end()},
                .ended_ago = std::chrono::nanoseconds(entry.ended_ago()),
                .absent = reader.Read(entry.absent())};
  for (const auto& loan : entry.loans()) {
    object.loans.push_back({loan.offset(), loan.size(), loan.untaken(), loan.taken()});
  }
  for (const auto& holder : entry.holders()) {
    object.holders.push_back({reader.Read(holder.process()), holder.views()});
  }
  std::ranges::sort(object.holders, {}, [](const Holder& holder) { return holder.process.pid; });
  return object;
}

ClientEntry ToClient(const v1::DumpResponse::ClientEntry& entry, const Reader& reader) {
  ClientEntry client{reader.Read(entry.process()), entry.connected(), entry.exports(),
                     entry.holds()};
  for (const v1::Policy& policy : entry.policies()) {
    client.policies.push_back({EnumWord(v1::Policy::PeerToPeer_Name(policy.peer_to_peer())),
                               EnumWord(v1::Policy::Choice_Name(policy.device_api())),
                               EnumWord(v1::Policy::Choice_Name(policy.small_copies())),
                               policy.small_copy_limit()});
  }
  return client;
}

}  // namespace

v1::DumpRequest ToWire(const DumpQuery& query, LocalNames& local) {
  auto request = FilterToWire<v1::DumpRequest>(query.filter, local);
  request.set_id(query.id);
  if (query.sort == Sort::kRange) request.add_kinds(v1::KIND_RANGE);
  if (query.sort == Sort::kEvent) request.add_kinds(v1::KIND_EVENT);
  if (query.sort == Sort::kAllocation) {
    for (const v1::Kind kind : {v1::KIND_HOST, v1::KIND_LEGACY, v1::KIND_VMM, v1::KIND_POOL}) {
      request.add_kinds(kind);
    }
  }
  return request;
}

v1::GetUsageRequest ToWire(const UsageQuery& query, LocalNames& local) {
  auto request = FilterToWire<v1::GetUsageRequest>(query.filter, local);
  request.set_explain(query.explain);
  request.set_name(query.name);
  return request;
}

v1::WatchChangesRequest ToWire(const Filter& filter, LocalNames& local) {
  return FilterToWire<v1::WatchChangesRequest>(filter, local);
}

std::vector<Process> FromWire(const v1::RevokeResponse& wire, LocalNames& local) {
  return Reader(wire, local).Read(wire.holders());
}

std::vector<NameEntry> FromWire(const v1::Named& wire, const std::string& tenant,
                                LocalNames& local) {
  const Reader reader(wire, local);
  std::vector<NameEntry> names;
  for (int i = 0; i < wire.names_size(); ++i) {
    const v1::NameInfo& info = wire.names(i);
    NameEntry& name = names.emplace_back(
        NameEntry{.key = {tenant, info.name().user(), info.name().text(), info.edition()},
                  .state = EnumWord(v1::NameInfo::State_Name(info.state())),
                  .generation = info.generation(),
                  .size = info.size(),
                  .range_count = info.range_count(),
                  .metadata_size = info.metadata_size(),
                  .persistent = info.persistent(),
                  .attachments = info.attachments(),
                  .writer_pid = local.sees_daemons_pids() ? info.writer_pid() : 0});
    if (info.time_to_live() != 0) name.time_to_live.emplace(info.time_to_live());
    if (i < wire.details_size() && info.generation() != 0) {
      const v1::NameDetails& details = wire.details(i);
      name.device_uuid = details.device_uuid();
      if (details.has_publisher()) name.publisher = reader.Read(details.publisher());
      name.age.emplace(details.age());
      name.idle.emplace(details.idle());
    }
    if (info.range_count() == 0) continue;
    const auto backend = internal::FromNumber(info.backend(), internal::kLastBackend);
    name.device =
        local.NameOf(internal::DeviceName(backend, info.device_ordinal()), name.device_uuid);
  }
  return names;
}

DumpPiece FromWire(const v1::DumpResponse& wire, LocalNames& local) {
  const Reader reader(wire, local);
  DumpPiece piece;
  piece.objects.reserve(wire.objects_size());
  for (const auto& entry : wire.objects()) {
    if (entry.kind() != v1::KIND_POOL_ROOT) piece.objects.push_back(ToObject(entry, reader));
  }
  for (const auto& entry : wire.clients()) piece.clients.push_back(ToClient(entry, reader));
  return piece;
}

Changes FromWire(const v1::WatchChangesResponse& wire, LocalNames& local) {
  const Reader reader(wire, local);
  Changes batch{.missed = wire.missed()};
  for (const v1::Change& change : wire.changes()) {
    if (change.kind() == v1::KIND_POOL_ROOT) continue;
    batch.changes.push_back(
        {.type = EnumWord(v1::Change::Type_Name(change.type())),
         .time = std::chrono::system_clock::time_point(std::chrono::nanoseconds(change.time())),
         .process = reader.Read(change.process()),
         .id = change.id(),
         .kind = EnumWord(v1::Kind_Name(change.kind())),
         .device = reader.DeviceOf(change),
         .size = change.size(),
         .name = change.name(),
         .generation = change.generation()});
  }
  return batch;
}

Usage FromWire(const v1::GetUsageResponse& wire, LocalNames& local) {
  const Reader reader(wire, local);
  Usage usage{.time = std::chrono::system_clock::now(), .pinned_count = wire.pinned_count()};
  for (const auto& device : wire.devices()) {
    usage.devices.push_back({reader.DeviceOf(device), device.device_uuid(), device.allocations(),
                             device.live_bytes(), device.pinned_bytes(),
                             device.persistent_bytes()});
  }
  for (const auto& entry : wire.clients()) {
    ClientUsage client{.process = reader.Read(entry.process()),
                       .connected = !entry.disconnected(),
                       .opens = {entry.cache_hits(), entry.cache_misses()}};
    for (const auto& share : entry.shares()) {
      if (share.device() >= usage.devices.size()) continue;
      client.shares.push_back({share.device(), share.exported_bytes(), share.open_bytes(),
                               share.idle_bytes(), share.pinned_bytes()});
    }
    usage.clients.push_back(std::move(client));
  }
  for (const auto& entry : wire.pinned()) usage.pinned.push_back(ToObject(entry, reader));
  for (const auto& entry : wire.causes()) {
    if (entry.device() >= usage.devices.size()) continue;
    Cause& cause = usage.causes.emplace_back(Cause{.device = entry.device(),
                                                   .bytes = entry.bytes(),
                                                   .pinned_bytes = entry.pinned_bytes(),
                                                   .processes = reader.Read(entry.processes())});
    const Process owner = reader.Read(entry.owner());
    for (const std::string& name : entry.names())
      cause.names.push_back({owner.who().tenant, owner.uid, name});
  }
  return usage;
}

}  // namespace peermap::cli
