#include "daemon/registry/listing.h"

#include <algorithm>
#include <charconv>

#include "daemon/registry/registry.h"

namespace peermap::internal {

Result<Filter> Filter::Parse(std::string_view device, int32_t pid, ObjectId id,
                             std::vector<Kind> kinds, std::set<ClientId> clients) {
  if (pid < 0) return Fail(Code::kInvalidArgument, "there is no PID ", pid);
  Filter filter;
  filter.pid_ = pid;
  filter.id_ = id;
  filter.clients_ = std::move(clients);
  std::ranges::sort(kinds);
  filter.kinds_.assign(kinds.begin(), std::ranges::unique(kinds).begin());
  const std::string lower = Lower(Strip(device, " "));
  if (lower.empty()) return filter;

  const Status bad =
      Fail(Code::kInvalidArgument, "\"", Printable(device.substr(0, kMaxNameBytes)),
           "\" is no device; give host, cuda, cuda:N, hip, hip:N or the start of a GPU's UUID");
  const size_t colon = lower.find(':');
  const std::string backend = lower.substr(0, colon);
  filter.backend_ = BackendNamed(backend);
  if (filter.backend_ == BackendKind::kNone) {
    const std::string digits = lower.starts_with("gpu-") ? lower.substr(4) : lower;
    // A shorter run of digits is more likely meant as an ordinal.
    if (digits.size() < 4 || digits.find_first_not_of("0123456789abcdef-") != std::string::npos) {
      return bad;
    }
    filter.uuid_start_ = "GPU-" + digits;
  } else if (colon != std::string::npos) {
    int ordinal = -1;
    const char* end = lower.data() + lower.size();
    if (std::from_chars(lower.data() + colon + 1, end, ordinal).ptr != end || ordinal < 0) {
      return bad;
    }
    filter.ordinal_ = ordinal;
  }
  return filter;
}

bool Filter::Matches(const Object& object) const {
  if (!kinds_.empty() && std::ranges::count(kinds_, object.kind) == 0) return false;
  if (!uuid_start_.empty()) {
    return object.backend != BackendKind::kHost &&
           UuidText(object.device_uuid).starts_with(uuid_start_);
  }
  return (backend_ == BackendKind::kNone || backend_ == object.backend) &&
         (!ordinal_ || ordinal_ == object.device_ordinal);
}

std::vector<ClientListing> Registry::ListClients(const Credentials& viewer,
                                                 const Filter& filter) const {
  std::vector<ClientListing> listings;
  if (filter.id() != 0) return listings;
  for (const auto& [id, client] : clients_.all()) {
    if (client.is_node_admin) continue;
    if ((!clients_.IsAdmin(viewer) && viewer.uid != client.process->uid) ||
        !filter.Matches(*client.process))
      continue;
    listings.push_back({.process = client.process,
                        .connected = client.connected,
                        .exports = client.exports,
                        .holds = client.held.size(),
                        .policies = client.policies,
                        .page = PageOf(id)});
  }
  std::ranges::sort(listings, {}, [](const ClientListing& listing) {
    return std::pair(listing.process->pid, listing.process->client);
  });
  return listings;
}

bool Registry::HidesUsersFrom(const Credentials& viewer) const {
  const auto is_other = [&](const auto& one) { return one.second.process->uid != viewer.uid; };
  return !clients_.IsAdmin(viewer) &&
         (std::ranges::any_of(clients_.all(), is_other) || names_.HasOtherUsersThan(viewer.uid));
}

SharedDescriptor Registry::PageOf(ClientId id) const {
  const ClientEntry* client = clients_.Find(id);
  if (client == nullptr) return nullptr;
  return client->files.at(static_cast<size_t>(ClientFile::kPage));
}

void Registry::ListUses(const ObjectEntry& entry, bool asked_for, ObjectListing* listing) const {
  // After a restart, every object would otherwise list every client.
  if (asked_for || entry.state != State::kLive) {
    for (const ClientId absent : objects_.AwaitedBy(entry)) {
      if (absent == OwnerOf(entry.object.id)) continue;
      listing->absent.push_back(clients_.at(absent).process);
    }
  }
  if (const ClientEntry* owner = clients_.Find(OwnerOf(entry.object.id))) {
    listing->ledgers = {owner->files.at(static_cast<size_t>(ClientFile::kOwnLedger)),
                        owner->files.at(static_cast<size_t>(ClientFile::kGuestLedger))};
  }
}

std::optional<ObjectListing> Registry::List(const Credentials& viewer, const Filter& filter,
                                            const ObjectEntry& entry) const {
  if (!filter.Matches(entry.object) || !Sees(viewer, entry)) return std::nullopt;
  const ObjectId id = entry.object.id;
  ObjectListing listing{.object = entry.object.Outline(),
                        .state = entry.state,
                        .ended_at = entry.ended_at,
                        .owner = entry.owner,
                        .owner_lives = clients_.Find(OwnerOf(id)) != nullptr};
  listing.object.secret = {};
  listing.object.parts = entry.object.parts;
  // A holder from another user sees only the holders of its own user.
  const bool sees_all = clients_.IsAdmin(viewer) || viewer.uid == entry.owner->uid;
  if (sees_all) ListUses(entry, filter.id() != 0, &listing);
  for (const EditionId naming : names_.EditionsWith(id)) {
    const Edition& edition = names_.editions().at(naming);
    if (!edition.listed()) continue;
    if (sees_all) listing.names.push_back(edition.name.text);
    if (sees_all && edition.persistent) listing.persistent_names.push_back(edition.name.text);
    if (listing.state != State::kLive) listing.state = State::kPersistent;
  }
  bool matches = filter.Matches(*entry.owner);
  std::map<ClientId, uint64_t> holding = names_.AttachersOf(id);
  for (const auto& [holder, hold] : entry.holds) holding.try_emplace(holder);
  for (const auto& [holder, attachments] : holding) {
    const ClientEntry& client = clients_.at(holder);
    if (!sees_all && client.process->uid != viewer.uid) continue;
    Holder& listed = listing.holders.emplace_back(
        Holder{.process = client.process, .page = PageOf(holder), .views = attachments});
    if (entry.object.kind == Kind::kVmm) {
      std::ranges::copy_if(entry.wholes, std::back_inserter(listed.wholes),
                           [&](ObjectId whole) { return client.held.contains(whole); });
    }
    matches |= filter.Matches(*client.process);
  }
  return matches ? std::optional(std::move(listing)) : std::nullopt;
}

std::set<ObjectId> Registry::RelativesOf(ObjectId id) const {
  const auto found = objects_.all().find(id);
  if (found == objects_.all().end()) return {};
  std::set<ObjectId> relatives{id};
  relatives.insert(found->second.object.parts.begin(), found->second.object.parts.end());
  relatives.insert(found->second.wholes.begin(), found->second.wholes.end());
  return relatives;
}

std::vector<ObjectListing> Registry::ListObjects(const Credentials& viewer, const Filter& filter,
                                                 ObjectId* cursor, size_t most) const {
  std::vector<ObjectListing> listings;
  const auto walk = [&](const auto& ids, auto entry_of) {
    auto next = ids.lower_bound(*cursor);
    for (; next != ids.end() && most > 0; ++next, --most) {
      if (auto listing = List(viewer, filter, entry_of(*next))) {
        listings.push_back(std::move(*listing));
      }
    }
    *cursor = next == ids.end() ? 0 : entry_of(*next).object.id;
  };
  if (filter.id() == 0) {
    walk(objects_.all(), [](const auto& pair) -> const ObjectEntry& { return pair.second; });
  } else {
    walk(RelativesOf(filter.id()),
         [this](ObjectId id) -> const ObjectEntry& { return objects_.all().at(id); });
  }
  return listings;
}

}  // namespace peermap::internal
