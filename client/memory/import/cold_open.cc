// The second half of a cold open: from holds to mappings and views.
#include "client/memory/import/cold_open.h"

#include <algorithm>

#include "client/memory/import/clashes.h"

namespace peermap::internal {
namespace {

// The driver refuses to open a process's own memory, so such a token yields the original address.
// Another GPU may first need to be given access to it.
class OwnImported final : public Imported {
 public:
  OwnImported(Exporter::Original original, const Object& object)
      : original_(std::move(original)), object_(object) {}

  Result<Placement> Map(const DeviceContext& place, bool /*read_only*/,
                        const Descriptor& /*descriptor*/) override {
    if (place.id != kOwnPlace && object_.kind != Kind::kEvent) {
      Backend& backend = *PerProcess<Backends>().Loaded(object_.backend);
      PEERMAP_TRY(backend.Admit(place, object_.base, object_.size));
    }
    return Placement{.address = original_.address};
  }

 private:
  Exporter::Original original_;
  const Object& object_;
};

// The error for a descriptor that the daemon lacks. Either a notice with the reason is on its way,
// or the owner has yet to send the descriptor to a restarted daemon.
Status Missing(const Mapping& mapping) {
  if (!mapping.Lives()) return Stale(mapping);
  return Fail(Code::kUnavailable, "cannot open ", Describe(mapping.object),
              ": its owner has not caught up since the daemon's restart; is it paused?");
}

}  // namespace

Result<Backend*> LoadBackendOf(BackendKind kind, const Uuid& device) {
  Result<Backend*> backend = PerProcess<Backends>().Load(kind);
  Status seen = backend.status();
  if (backend.ok()) {
    seen = (*backend)->DeviceCount().status();
    if (seen.ok()) return *backend;
  }
  return Fail(Code::kUnreachable, "this process cannot see ", UuidText(device), ": ",
              seen.message());
}

Result<int> LocateDevice(Backend& backend, const Uuid& device) {
  Result<int> found = backend.FindDevice(device);
  return found.status().code() == Code::kUnreachable ? kHiddenDevice : found;
}

Status ExplainHidden(Backend& backend, const Uuid& device, const Status& failure) {
  const Code code = failure.code();
  if (failure.ok() || code == Code::kExhausted || code == Code::kTimeout) return failure;
  return backend.FindDevice(device).status().While(failure.message());
}

Result<DeviceContext> ResolvePlace(Backend& backend, const OpenRequest& request) {
  if (request.place != nullptr) return *request.place;
  if (request.backend == backend.kind()) return backend.Resolve(request.device);
  if (request.backend == BackendKind::kNone || backend.kind() == BackendKind::kHost) {
    return backend.Resolve(std::nullopt);
  }
  return Fail(Code::kInvalidArgument, "it cannot be used from ",
              DeviceName(request.backend, request.device), "; name a GPU of its own backend");
}

Status CheckReach(const HandlePolicy& policy, BackendKind backend, const DeviceContext& place,
                  int device) {
  if (policy.peer_to_peer != PeerToPeer::kDisabled || place.device == device) return {};
  return Fail(Code::kUnsupported, "this handle's policy disables peer-to-peer, so ",
              DeviceName(backend, place.device), " may not use memory on ",
              device == kHiddenDevice ? "another GPU" : DeviceName(backend, device),
              "; open it on that device, or send it on a channel");
}

uint64_t ResolvePlaceIfCached(Backend& backend, const Token& token, const OpenRequest& request) {
  if (!token.Intact() || !PerProcess<MappingCache>().Contains(token.id)) return 0;
  const Result<DeviceContext> resolved = ResolvePlace(backend, request);
  return resolved.ok() ? resolved->id : 0;
}

Status Importer::ColdOpen::Run(std::span<View> views) {
  PEERMAP_TRY(Each(&ColdOpen::Claim));
  StartAcquiring();
  Anticipate();
  PEERMAP_TRY(SettleAll());
  PEERMAP_TRY(FetchPages());
  PEERMAP_TRY(Each(&ColdOpen::Check));
  PEERMAP_TRY(Each(&ColdOpen::Prepare));
  PEERMAP_TRY(MapAll());
  // Check again, because a handle whose allocation was replaced meanwhile opens successfully onto
  // the new allocation.
  PEERMAP_TRY(Each(&ColdOpen::Check));

  auto& cache = PerProcess<MappingCache>();
  for (const Wanted& wanted : wanted_) {
    Mapping& mapping = *wanted.mapping;
    const Mapping::Site& site = sites_.at(&mapping);
    if (!IsOwn(mapping) && mapping.object.kind != Kind::kEvent && !request_.raw) {
      importer_.mappings_.Index(mapping, site.placement.address);
    }
    culprit_ = &wanted;
    PEERMAP_LET(views[wanted.index], cache.Open(wanted.mapping, site, *wanted.token));
    // The notice may have come before there was a view to tell of.
    if (mapping.gone != Notice::Reason::kNone) importer_.Announce(mapping);
  }
  culprit_ = nullptr;
  return {};
}

Status Importer::ColdOpen::Each(Status (ColdOpen::*step)(Wanted&)) {
  for (Wanted& wanted : wanted_) {
    culprit_ = &wanted;
    PEERMAP_TRY((this->*step)(wanted));
  }
  culprit_ = nullptr;
  return {};
}

void Importer::ColdOpen::Anticipate() {
  sites_.reserve(wanted_.size());
  work_.reserve(wanted_.size());
  grants_.reserve(1);
  const Wanted& first = wanted_.front();
  if (request_.raw || request_.backend != BackendKind::kNone || IsOwn(*first.mapping)) return;
  Backend* backend = PerProcess<Backends>().Loaded(first.token->backend);
  if (backend == nullptr || backend->CurrentPlaceId() == 0) return;
  if (const Result<DeviceContext> place = ResolvePlace(*backend, request_); place.ok()) {
    places_.at(static_cast<size_t>(backend->kind())) = *place;
  }
}

Status Importer::ColdOpen::Check(Wanted& wanted) {
  const Mapping& mapping = *wanted.mapping;
  if (mapping.owner.has_page && !mapping.page) return Missing(mapping);
  if (!mapping.held || mapping.object.secret != wanted.token->secret || !mapping.Lives()) {
    return Stale(mapping);
  }
  if (wanted.token->Fits(mapping.object)) return {};
  return Fail(Code::kInvalidArgument, "the token does not fit ", internal::Describe(mapping.object),
              ", which it names");
}

Status Importer::ColdOpen::Prepare(Wanted& wanted) {
  Mapping& mapping = *wanted.mapping;
  if (mapping.view_count == nullptr) {
    PEERMAP_LET(mapping.view_count, importer_.connection_.page().AddViewCount(mapping.object.id));
  }
  if (sites_.contains(&mapping)) return {};
  if (request_.raw) {
    sites_[&mapping] = {.place = kRawPlace,
                        .device = mapping.imported && mapping.device != kHiddenDevice
                                      ? mapping.device
                                      : mapping.object.device_ordinal,
                        .placement = {.address = mapping.object.base}};
    return {};
  }
  Backend* backend = PerProcess<Backends>().Loaded(mapping.object.backend);
  if (IsOwn(mapping)) {
    if (!mapping.imported) {
      auto original = importer_.exporter_.FindOriginal(mapping.object.id);
      if (!original) return Stale(mapping);
      mapping.imported = std::make_unique<OwnImported>(std::move(*original), mapping.object);
      mapping.device = mapping.object.device_ordinal;
    }
    sites_[&mapping];
    work_.emplace_back(&mapping, &wanted);
    if (backend == nullptr || (NamesNoDevice() && backend->CurrentPlaceId() == 0)) return {};
  } else {
    const Result<Backend*> loaded =
        LoadBackendOf(mapping.object.backend, mapping.object.device_uuid);
    if (!loaded.ok()) return CannotOpen(mapping, loaded.status());
    backend = *loaded;
    PEERMAP_TRY(CannotOpen(mapping, Import(mapping, *backend)));
  }
  std::optional<DeviceContext>& place = places_.at(static_cast<size_t>(mapping.object.backend));
  if (!place) {
    const Result<DeviceContext> resolved = ResolvePlace(*backend, request_);
    PEERMAP_TRY(CannotOpen(mapping, resolved.status()));
    place = *resolved;
  }
  if (mapping.object.kind == Kind::kEvent) return {};
  return CannotOpen(mapping,
                    CheckReach(request_.policy, mapping.object.backend, *place, mapping.device));
}

Status Importer::ColdOpen::Import(Mapping& mapping, Backend& backend) {
  if (!sites_.try_emplace(&mapping).second) return {};
  std::vector<Imported*> parts;
  for (const MappingPtr& part : mapping.parts) {
    PEERMAP_TRY(Import(*part, backend));
    parts.push_back(part->imported.get());
  }
  if (!mapping.imported) {
    PEERMAP_LET(mapping.device, LocateDevice(backend, mapping.object.device_uuid));
    PEERMAP_LET(mapping.imported,
                backend.Import(mapping.object, mapping.owner, mapping.device, std::move(parts)));
  }
  work_.emplace_back(&mapping, culprit_);
  return {};
}

Status Importer::ColdOpen::MapAll() {
  // Descriptors come a frame at a time, so that a large batch needs few at once.
  for (size_t first = 0, end = 0; first < work_.size(); first = end) {
    std::vector<uint64_t> ids;
    for (; end < work_.size() && ids.size() < kFrameKeys; ++end) {
      const Mapping& mapping = *work_[end].first;
      if (mapping.imported->NeedsDescriptor(request_.read_only)) ids.push_back(mapping.object.id);
    }
    std::vector<Descriptor> descriptors;
    if (!ids.empty()) {
      PEERMAP_LET(descriptors, importer_.connection_.Get(Frame::Op::kGet, ids, deadline_));
    }
    for (size_t i = first, next = 0; i < end; ++i) {
      Mapping& mapping = *work_[i].first;
      culprit_ = work_[i].second;
      const bool asked = next < ids.size() && ids[next] == mapping.object.id;
      const Descriptor descriptor = asked ? std::move(descriptors[next++]) : Descriptor();
      if (asked && !descriptor) return Missing(*culprit_->mapping);
      PEERMAP_TRY(CannotOpen(*culprit_->mapping, Map(mapping, descriptor)));
    }
    culprit_ = nullptr;
  }
  return {};
}

Status Importer::ColdOpen::Map(Mapping& mapping, const Descriptor& descriptor) {
  Backend* backend = PerProcess<Backends>().Loaded(mapping.object.backend);
  const uint64_t current = backend != nullptr && NamesNoDevice() ? backend->CurrentPlaceId() : 0;
  const DeviceContext unplaced{.id = kOwnPlace};
  const DeviceContext place =
      IsOwn(mapping) && NamesNoDevice() && current == 0
          ? unplaced
          : places_.at(static_cast<size_t>(mapping.object.backend)).value_or(unplaced);
  const Result<Placement> placement =
      MapAndMakeRoom(mapping, place, request_.read_only, descriptor, deadline_);
  const bool hidden = mapping.device == kHiddenDevice;
  PEERMAP_TRY(hidden && backend != nullptr
                  ? ExplainHidden(*backend, mapping.object.device_uuid, placement.status())
                  : placement.status());
  // A warm open will look for the id of the thread's context, which may be a green one.
  sites_[&mapping] = {.place = current != 0 ? current : place.id,
                      .read_only = request_.read_only,
                      .device = hidden ? place.device : mapping.device,
                      .placement = *placement};
  return {};
}

Status Importer::ColdOpen::CannotOpen(const Mapping& mapping, const Status& why) const {
  if (why.ok()) return {};
  if (!mapping.Lives()) return Stale(mapping);
  return why.While("cannot open ", internal::Describe(mapping.object));
}

bool Importer::ColdOpen::IsOwn(const Mapping& mapping) const {
  return OwnerOf(mapping.object.id) == importer_.connection_.client();
}

}  // namespace peermap::internal
