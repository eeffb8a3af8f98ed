#include "client/channels/reach.h"

#include <sys/uio.h>
#include <unistd.h>

#include <algorithm>

namespace peermap::internal {
namespace {

std::span<const Uuid> ReachableBy(const EndFacts& end) {
  return std::span(end.reachable)
      .first(std::min<size_t>(end.reachable_count, end.reachable.size()));
}

}  // namespace

Audience::Audience(const EndFacts& own)
    : reachable(ReachableBy(own).begin(), ReachableBy(own).end()) {
  Add(own, own);
}

void Audience::Add(const EndFacts& own, const EndFacts& peer) {
  disabled |= peer.peer_to_peer == PeerToPeer::kDisabled;
  must_map |= peer.peer_to_peer == PeerToPeer::kRequired;
  may_map &= !disabled && peer.backend == own.backend;
  shares_pid |= peer.own_pid == own.own_pid && peer.client != own.client;
  std::erase_if(reachable, [&](const Uuid& device) {
    return std::ranges::count(ReachableBy(peer), device) == 0;
  });
}

Status Audience::CheckStaging() const {
  if (!must_map) return {};
  return Fail(Code::kUnsupported,
              "a policy requires peer-to-peer, and the data would have to be staged: ",
              disabled ? "another policy disables it" : "a peer cannot map the buffer");
}

Result<EndFacts> Reach::GetFacts(const HandlePolicy& policy) const {
  PEERMAP_LET(const DeviceInfo info, backend_.GetDeviceInfo(place_.device));
  PEERMAP_LET(const auto reachable, backend_.ReachableFrom(place_));
  EndFacts facts{.backend = backend_.kind(),
                 .peer_to_peer = policy.peer_to_peer,
                 .client = client_.connection().client(),
                 .own_pid = getpid(),
                 .device = info.uuid};
  facts.reachable_count = std::min(reachable.size(), facts.reachable.size());
  std::copy_n(reachable.begin(), facts.reachable_count, facts.reachable.begin());
  return facts;
}

Status Reach::CheckStream(const Stream& stream, const char* owner) const {
  if (stream.backend() == backend_.kind() && stream.place().id == place_.id) return {};
  return Fail(Code::kInvalidArgument, "the stream is not of ",
              DeviceName(backend_.kind(), place_.device), ", or not of the context that ", owner,
              " was made in");
}

bool HostCanRead(uintptr_t data, size_t size) {
  std::array<char, 2> bytes{};
  const iovec into{bytes.data(), bytes.size()};
  const std::array ends{iovec{std::bit_cast<void*>(data), 1},
                        iovec{std::bit_cast<void*>(data + size - 1), 1}};
  const ssize_t read = process_vm_readv(getpid(), &into, 1, ends.data(), ends.size(), 0);
  return read == std::ssize(bytes) || (read < 0 && errno != EFAULT);
}

Result<Location> Locate(Backend& backend, const DeviceContext& place, uintptr_t data, size_t size) {
  if (size == 0) return Location{};
  const auto refuse = [&](const auto&... why) {
    return Fail(Code::kInvalidArgument, "cannot use ", size, " bytes at 0x", Hex(data), ": ",
                why...);
  };
  if (data == 0) return refuse("the pointer is null");
  const bool on_host = backend.kind() == BackendKind::kHost;
  if (const uint64_t life = backend.LifeOf(data)) {
    const uint64_t last = backend.LifeOf(data + size - 1);
    if (last != life) {
      // Only VMM memory can continue from one allocation into the next.
      const Result<Allocation> start = backend.Describe(data);
      if (last == 0 || (start.ok() && start->kind != Kind::kVmm)) {
        return refuse("they run past the end of their allocation");
      }
    }
    PEERMAP_TRY(backend.AdmitCopies(place, data, size).While("cannot use the buffer"));
    return Location{on_host ? data : 0, data};
  }
  if (HostCanRead(data, size)) return Location{data, on_host ? data : 0};
  return refuse("they are neither host memory nor live memory for ",
                DeviceName(backend.kind(), place.device));
}

Result<std::optional<Token>> Reach::Export(const Range& range, const Audience& audience,
                                           Deadline deadline) const {
  if (!audience.may_map || backend_.LifeOf(range.address) == 0) return std::nullopt;
  Exporter& exporter = client_.exporter();
  Token token;
  if (!exporter.TryExport(range, audience.access, &token)) {
    const auto tokens = exporter.ExportRanges({&range, 1}, audience.access, deadline);
    const Code code = tokens.status().code();
    if (code == Code::kUnsupported || code == Code::kDenied) return std::nullopt;
    PEERMAP_TRY(tokens.status());
    token = (*tokens)[0];
  }
  // There is none for a view, whose owner may not admit the peer.
  const std::optional<Allocation> allocation = exporter.FindAllocation(token.id);
  if (!allocation || (allocation->kind == Kind::kLegacy && audience.shares_pid) ||
      std::ranges::count(audience.reachable, allocation->device_uuid) == 0) {
    return std::nullopt;
  }
  return token;
}

Result<Location> Reach::Open(const Token& token, Deadline deadline,
                             std::shared_ptr<void>* view) const {
  View opened;
  auto& cache = PerProcess<MappingCache>();
  if (!cache.TryOpen(token, place_.id, false, &opened)) {
    const OpenRequest request{
        .backend = backend_.kind(), .device = place_.device, .place = &place_};
    PEERMAP_LET(const auto views, client_.importer().Open({&token, 1}, request, deadline));
    opened = views[0];
  }
  // The application is not to get notices about it.
  const ViewId id = cache.Reissue(opened.id);
  *view = {nullptr, [id](void* /*none*/) { PerProcess<MappingCache>().Close(id); }};
  return Location{backend_.kind() == BackendKind::kHost ? opened.address : 0, opened.address};
}

}  // namespace peermap::internal
