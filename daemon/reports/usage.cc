#include "daemon/reports/usage.h"

#include <algorithm>
#include <ranges>
#include <set>
#include <tuple>

namespace peermap::internal {
namespace {

constexpr size_t kMostPinned = 256;
constexpr size_t kMostCauses = 256;

class Tally {
 public:
  explicit Tally(const UsageQuery& query) : query_(query) {}

  void Add(const ClientListing& listing) {
    usage_.clients[{listing.process->tenant, listing.process->client}] = {
        .process = listing.process,
        .opens = listing.page ? ReadOpenCounts(*listing.page) : OpenCounts(),
        .disconnected = !listing.connected};
  }

  void Add(ObjectListing listing) {
    if (!query_.name.empty() && std::ranges::count(listing.names, query_.name) == 0) return;
    const uint64_t size = listing.object.size;
    const size_t index = IndexOf(listing.object);
    const bool live = listing.state == State::kLive;
    const bool pinned = !live && listing.state != State::kPersistent;
    Usage::Device& device = usage_.devices[index];
    ++device.allocations;
    if (live) {
      device.live_bytes += size;
      ShareOf(listing.owner, index).exported_bytes += size;
    } else {
      (pinned ? device.pinned_bytes : device.persistent_bytes) += size;
    }
    for (const Holder& holder : listing.holders) {
      Usage::Share& share = ShareOf(holder.process, index);
      (holder.views > 0 ? share.open_bytes : share.idle_bytes) += size;
      if (pinned) share.pinned_bytes += size;
    }
    if (query_.explain) Explain(listing, index, pinned);
    if (!pinned) return;
    ++usage_.pinned_count;
    usage_.pinned.push_back(std::move(listing));
    if (usage_.pinned.size() == 2 * kMostPinned) KeepLargestPinned();
  }

  Usage Finish() {
    KeepLargestPinned();
    std::erase_if(usage_.clients, [this](const auto& each) {
      return !query_.filter.Matches(*each.second.process);
    });
    for (auto& [key, cause] : causes_) usage_.causes.push_back(std::move(cause));
    std::ranges::stable_sort(usage_.causes, std::greater(), &Usage::Cause::bytes);
    usage_.causes.resize(std::min(usage_.causes.size(), kMostCauses));
    return std::move(usage_);
  }

 private:
  // The device, the tenant, the processes, and the names with their user.
  using CauseKey =
      std::tuple<size_t, std::string, std::set<ClientId>, uint32_t, std::set<std::string>>;

  void Explain(const ObjectListing& listing, size_t device, bool pinned) {
    std::map<ClientId, std::shared_ptr<const Process>> processes;
    // A revocation leaves the owner its memory.
    const bool owned =
        listing.state == State::kLive || (listing.state == State::kRevoked && listing.owner_lives);
    if (owned) processes[listing.owner->client] = listing.owner;
    // A holder closes an idle mapping by itself, unless it has been told to already and has not.
    for (const Holder& holder : listing.holders) {
      if (holder.views > 0 || pinned) processes[holder.process->client] = holder.process;
    }
    if (pinned) {
      for (const auto& absent : listing.absent) processes[absent->client] = absent;
    }
    const auto numbers = std::views::keys(processes);
    const std::set names(listing.persistent_names.begin(), listing.persistent_names.end());
    Usage::Cause& cause = causes_[{device,
                                   listing.owner->tenant,
                                   {numbers.begin(), numbers.end()},
                                   names.empty() ? 0 : listing.owner->uid,
                                   names}];
    if (!cause.owner) {
      const auto values = std::views::values(processes);
      cause = {.device = device,
               .processes = {values.begin(), values.end()},
               .names = {names.begin(), names.end()},
               .owner = listing.owner};
    }
    cause.bytes += listing.object.size;
    if (pinned) cause.pinned_bytes += listing.object.size;
  }

  size_t IndexOf(const Object& object) {
    const auto [found, added] =
        indexes_.try_emplace({object.backend, object.device_uuid}, usage_.devices.size());
    if (added) {
      const bool host = object.backend == BackendKind::kHost;
      usage_.devices.push_back({.name = DeviceName(object.backend, object.device_ordinal),
                                .uuid = host ? "" : UuidText(object.device_uuid)});
    }
    return found->second;
  }

  Usage::Share& ShareOf(const std::shared_ptr<const Process>& process, size_t device) {
    Usage::Client& client = usage_.clients[{process->tenant, process->client}];
    if (!client.process) client.process = process;
    return client.shares[device];
  }

  void KeepLargestPinned() {
    std::ranges::stable_sort(usage_.pinned, std::greater(),
                             [](const ObjectListing& each) { return each.object.size; });
    usage_.pinned.resize(std::min(usage_.pinned.size(), kMostPinned));
  }

  const UsageQuery& query_;
  std::map<CauseKey, Usage::Cause> causes_;
  Usage usage_;
  std::map<std::pair<BackendKind, Uuid>, size_t> indexes_;
};

void AddUp(Dump dump, Tally& tally) {
  while (std::optional<DumpPiece> piece = dump.Next()) {
    for (const ClientListing& client : piece->clients) tally.Add(client);
    for (ObjectListing& listing : piece->objects) {
      if (!IsAllocation(listing.object.kind)) continue;
      // A view of a range counts as a view of each of its chunks.
      for (Holder& holder : listing.holders) {
        for (const ObjectId whole : holder.wholes) holder.views += dump.ViewsOf(holder, whole);
      }
      tally.Add(std::move(listing));
    }
  }
}

}  // namespace

Usage MeasureUsage(const std::vector<Sight>& sights, const UsageQuery& query) {
  Tally tally(query);
  for (const Sight& sight : sights) AddUp(Dump(sight, query.filter, /*with_loans=*/false), tally);
  return tally.Finish();
}

}  // namespace peermap::internal
