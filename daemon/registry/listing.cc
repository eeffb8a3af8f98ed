#include "daemon/registry/listing.h"

#include <algorithm>
#include <cctype>
#include <charconv>

#include "daemon/registry/registry.h"

namespace peermap::internal {

Result<Filter> Filter::Parse(std::string_view device, int32_t pid) {
  if (pid < 0) return Fail(Code::kInvalidArgument, "there is no PID ", pid);
  Filter filter;
  filter.pid_ = pid;
  std::string lower(Strip(device, " "));
  for (char& c : lower) c = static_cast<char>(std::tolower(static_cast<unsigned char>(c)));
  if (lower.empty()) return filter;

  const Status bad =
      Fail(Code::kInvalidArgument, "\"", Printable(device.substr(0, kMaxNameBytes)),
           "\" is no device; give host, cuda, cuda:N, hip, hip:N or the start of a GPU's UUID");
  const size_t colon = lower.find(':');
  const std::string backend = lower.substr(0, colon);
  if (backend == "host") filter.backend_ = BackendKind::kHost;
  if (backend == "cuda") filter.backend_ = BackendKind::kCuda;
  if (backend == "hip") filter.backend_ = BackendKind::kHip;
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
  for (const auto& [id, client] : clients_) {
    if ((!IsAdmin(viewer) && viewer.uid != client.process->uid) || !filter.Matches(*client.process))
      continue;
    listings.push_back({.process = client.process,
                        .connected = client.connected,
                        .exports = client.exports,
                        .holds = client.held.size(),
                        .policies = client.policies});
  }
  std::ranges::sort(listings, {}, [](const ClientListing& listing) {
    return std::pair(listing.process->pid, listing.process->client);
  });
  return listings;
}

void Registry::ListUses(ObjectListing* listing) const {
  const ObjectId id = listing->object.id;
  for (const EditionId naming : EditionsWith(id)) {
    const Edition& edition = editions_.at(naming);
    if (!edition.listed()) continue;
    listing->names.push_back(edition.name.text);
    if (listing->state != State::kLive) listing->state = State::kPersistent;
  }
  if (const auto owner = clients_.find(OwnerOf(id)); owner != clients_.end()) {
    listing->ledgers = {owner->second.files.at(static_cast<size_t>(ClientFile::kOwnLedger)),
                        owner->second.files.at(static_cast<size_t>(ClientFile::kGuestLedger))};
  }
}

std::vector<ObjectListing> Registry::ListObjects(const Credentials& viewer, const Filter& filter,
                                                 ObjectId* cursor, size_t most) const {
  std::vector<ObjectListing> listings;
  auto next = entries_.lower_bound(*cursor);
  for (; next != entries_.end() && most > 0; ++next, --most) {
    const Entry& entry = next->second;
    if (!Sees(viewer, entry) || !filter.Matches(entry.object)) continue;
    ObjectListing listing{.object = entry.object, .state = entry.state, .owner = entry.owner};
    listing.object.secret = {};
    listing.object.rendezvous.clear();
    listing.object.handle.clear();
    // A guest is not shown the other guests.
    const bool sees_all = IsAdmin(viewer) || viewer.uid == entry.owner->uid;
    bool matches = filter.Matches(*entry.owner);
    if (sees_all) ListUses(&listing);
    std::map<ClientId, uint64_t> holding = AttachersOf(entry.object.id);
    for (const auto& [holder, hold] : entry.holds) holding.try_emplace(holder);
    for (const auto& [holder, attachments] : holding) {
      const Client& client = clients_.at(holder);
      if (!sees_all && client.process->uid != viewer.uid) continue;
      listing.holders.push_back({.process = client.process,
                                 .page = client.files.at(static_cast<size_t>(ClientFile::kPage)),
                                 .views = attachments});
      matches |= filter.Matches(*client.process);
    }
    if (matches) listings.push_back(std::move(listing));
  }
  *cursor = next == entries_.end() ? 0 : next->first;
  return listings;
}

}  // namespace peermap::internal
