// Which copy a command uses, and how the bytes get there.
#include <algorithm>

#include "client/memory/export/buffers.h"
#include "client/tracked/tracked.h"

namespace peermap::internal {
namespace {

constexpr size_t kOnHost = 0;
// Up to this size, a valid copy on the host is as good as a peer's, and spares a mapping.
constexpr size_t kSmallBuffer = size_t{64} << 10;

}  // namespace

Status Tracked::MapCopy(const Token& token, const Uuid& device, const Site& site,
                        Deadline deadline) {
  const OpenRequest request{
      .backend = site.backend->kind(), .device = site.place.device, .place = &site.place};
  PEERMAP_LET(const auto reachable, site.backend->ReachableFrom(site.place));
  Result<std::vector<View>> views =
      token.length >= size_ && token.backend == site.backend->kind() &&
              std::ranges::count(reachable, device) != 0
          ? region_->client().importer().Open({&token, 1}, request, deadline)
          : Fail(Code::kUnsupported, "it is on a device that this one cannot reach");
  const Code code = views.status().code();
  const ReachKey key(token.id, site.backend->kind(), site.place.id);
  if (code == Code::kStale || code == Code::kUnsupported || code == Code::kUnreachable ||
      code == Code::kDenied) {
    reached_.emplace(key, views.status());
    return {};
  }
  PEERMAP_TRY(views.status());
  // The application is not to get notices about it.
  const ViewId view = PerProcess<MappingCache>().Reissue((*views)[0].id);
  const std::shared_ptr<void> kept(
      nullptr, [view](void* /*none*/) { PerProcess<MappingCache>().Close(view); });
  reached_.emplace(key, Reached{(*views)[0].address, kept});
  return {};
}

Status Tracked::AddCopy(const Site& site, Deadline deadline) {
  auto& buffers = PerProcess<Buffers>();
  PEERMAP_LET(const uintptr_t base,
              buffers.Alloc({site.backend, site.place.device}, size_, Kind::kNone));
  const std::shared_ptr<void> kept(nullptr,
                                   [base, client = region_->shared_client()](void* /*none*/) {
                                     const auto freed = PerProcess<Buffers>().Free(base);
                                     client->exporter().WithdrawAllocation(base);
                                   });
  const Range all{base, size_};
  // Making it is the most of the work, so even a poll finishes this.
  const Deadline patient = std::max(deadline, Deadline::In(std::chrono::milliseconds(100)));
  PEERMAP_LET(const auto tokens,
              region_->client().exporter().ExportRanges({&all, 1}, access_, patient));
  PEERMAP_LET(const SharedLock lock, Lock(deadline));
  size_t free = copies().size();
  for (size_t index = 1; index < copies().size(); ++index) {
    const Copy& copy = copies()[index];
    if (IsOrphan(copy) && !IsValid(copy)) free = index;
    // Another process has been quicker.
    if (!IsOrphan(copy) && copy.device == site.uuid && IsReachable(index, site)) return {};
  }
  if (free == TrackedMemory::kCopies) {
    return Fail(Code::kExhausted, "a tracked buffer may have at most ", TrackedMemory::kCopies,
                " copies");
  }
  Copy& copy = memory_.copies.at(free);
  copy.token = tokens[0];
  copy.device = site.uuid;
  copy.seat = seat_;
  copy.orphaned = 0;
  copy.version = copy.producer_number = 0;
  memory_.copy_count = std::max(copies().size(), free + 1);
  reached_.emplace(ReachKey(tokens[0].id, site.backend->kind(), site.place.id),
                   Reached{base, kept});
  return {};
}

bool Tracked::IsReachable(size_t copy, const Site& site) const {
  const auto known =
      reached_.find({memory_.copies.at(copy).token.id, site.backend->kind(), site.place.id});
  return known == reached_.end() || known->second.ok();
}

bool Tracked::IsGone(const Copy& copy) const {
  return IsOrphan(copy) && copy.orphaned != Copy::kLeaving &&
         std::ranges::none_of(reached_, [&](const auto& known) {
           return std::get<0>(known.first) == copy.token.id && known.second.ok();
         });
}

std::optional<Tracked::Reached> Tracked::Reach(size_t copy, const Site& site,
                                               Preparation* preparation) {
  if (copy == kOnHost && site.on_host()) return Reached{host_->address()};
  const Token token = memory_.copies.at(copy).token;
  const Uuid device = memory_.copies.at(copy).device;
  const ReachKey key(copy == kOnHost ? 0 : token.id, site.backend->kind(), site.place.id);
  if (const auto known = reached_.find(key); known != reached_.end() && known->second.ok())
    return *known->second;
  *preparation = [=, this](Deadline deadline) -> Status {
    if (copy != kOnHost) return MapCopy(token, device, site, deadline);
    PEERMAP_LET(const Location pinned, host_->At(*site.backend, site.place));
    reached_.emplace(key, Reached{pinned.device});
    return {};
  };
  return std::nullopt;
}

void Tracked::ForgetOldCopies() {
  std::erase_if(reached_, [this](const auto& known) {
    const ObjectId id = std::get<0>(known.first);
    return id != 0 && std::ranges::none_of(copies(), [&](const Copy& copy) {
             return copy.token.id == id && (IsValid(copy) || !IsOrphan(copy));
           });
  });
}

std::optional<size_t> Tracked::FindCopyAt(const Site& site, bool writes, Preparation* preparation) {
  if (site.on_host()) return kOnHost;
  std::optional<size_t> outdated;
  for (size_t index = 1; index < copies().size(); ++index) {
    const Copy& copy = copies()[index];
    if (copy.device != site.uuid || !IsReachable(index, site)) continue;
    if (IsValid(copy) && !(writes && IsOrphan(copy))) return index;
    if (!IsOrphan(copy)) outdated = index;
  }
  if (!outdated) *preparation = [=, this](Deadline deadline) { return AddCopy(site, deadline); };
  return outdated;
}

Result<std::optional<Tracked::Hop>> Tracked::FindHopToHost(Preparation* preparation) {
  Status why = Fail(Code::kPeerLost, "its only valid copy has gone with its process");
  for (size_t index = 1; index < copies().size(); ++index) {
    const Copy& copy = copies()[index];
    if (!IsValid(copy) || IsGone(copy)) continue;
    // A peer may have written anything here.
    const BackendKind kind = copy.token.backend;
    if (std::ranges::count(kGpuBackends, kind) == 0) continue;
    PEERMAP_TRY(policy_.Permit(kind));
    const auto helper = helpers_.find(copy.device);
    if (helper == helpers_.end()) {
      const Result<Backend*> backend = LoadBackendOf(kind, copy.device);
      const Result<int> device =
          backend.ok() ? (*backend)->FindDevice(copy.device) : backend.status();
      if (device.ok() && (*backend)->IsInUse(*device)) {
        *preparation = [this, backend = *backend,
                        device = *device](Deadline /*deadline*/) -> Status {
          PEERMAP_LET(const DeviceContext place, backend->Resolve(device));
          PEERMAP_LET(const Site site, Site::At(*backend, place));
          PEERMAP_LET(std::shared_ptr<Stream> stream, backend->CreateStream(place));
          helpers_[site.uuid] = {site, std::move(stream)};
          return {};
        };
        return std::nullopt;
      }
      why = !device.ok()
                ? device.status()
                : Fail(Code::kUnsupported, "its valid copy is on ", DeviceName(kind, *device),
                       ", where this process has no context to copy it from; create a stream there "
                       "first");
      continue;
    }
    const auto& [site, stream] = helper->second;
    if (!IsReachable(index, site)) {
      const Status& failure = reached_.at({copy.token.id, kind, site.place.id}).status();
      if (failure.code() != Code::kStale) why = failure;
      continue;
    }
    const std::optional<Reached> source = Reach(index, site, preparation);
    const std::optional<Reached> target = source ? Reach(kOnHost, site, preparation) : std::nullopt;
    if (!source || !target) return std::nullopt;
    return Hop{index, kOnHost, *source, *target, stream};
  }
  return why;
}

Result<std::vector<Tracked::Hop>> Tracked::FindHops(size_t target, const Site& site,
                                                    Preparation* preparation) {
  std::vector<Hop> hops;
  const PeerToPeer policy = policy_.peer_to_peer;
  const bool host_valid = IsValid(copies()[kOnHost]);
  const bool host_will_do = host_valid && policy == PeerToPeer::kEnabled && size_ <= kSmallBuffer;
  size_t source = kOnHost;
  for (size_t index = 1; !site.on_host() && index < copies().size(); ++index) {
    const Copy& copy = copies()[index];
    if (!IsValid(copy) || !IsReachable(index, site)) continue;
    if (copy.device == site.uuid ||
        (source == kOnHost && policy != PeerToPeer::kDisabled && !host_will_do))
      source = index;
  }
  if (source == kOnHost && !host_valid) {
    Result<std::optional<Hop>> to_host = FindHopToHost(preparation);
    if (!site.on_host() && policy == PeerToPeer::kRequired &&
        to_host.status().code() != Code::kPeerLost) {
      return Fail(Code::kUnsupported, "the policy requires peer-to-peer, and ",
                  DeviceName(site.backend->kind(), site.place.device), " can reach no valid copy");
    }
    PEERMAP_LET(std::optional<Hop> hop, std::move(to_host));
    if (!hop) return hops;
    hops.push_back(std::move(*hop));
  }
  if (site.on_host()) return hops;
  const std::optional<Reached> from = Reach(source, site, preparation);
  const std::optional<Reached> to = from ? Reach(target, site, preparation) : std::nullopt;
  if (from && to) hops.push_back({source, target, *from, *to});
  return hops;
}

Result<std::optional<Tracked::Route>> Tracked::FindRoute(const Site& site, Mode mode,
                                                         Preparation* preparation) {
  const std::optional<size_t> copy = FindCopyAt(site, mode != Mode::kRead, preparation);
  const std::optional<Reached> reached = copy ? Reach(*copy, site, preparation) : std::nullopt;
  if (!copy || !reached) return std::nullopt;
  Route route{.copy = *copy, .reached = *reached};
  if (IsValid(copies()[*copy])) return route;
  ForgetOldCopies();
  if (mode == Mode::kOverwrite) return route;
  PEERMAP_LET(route.hops, FindHops(*copy, site, preparation));
  if (*preparation) return std::nullopt;
  return route;
}

}  // namespace peermap::internal
