#include "client/models/sleeping.h"

#include <bit>
#include <cstring>

#include "client/memory/import/cold_open.h"
#include "client/models/bulk_copy.h"
#include "common/protocol/envelope_format.h"

namespace peermap::internal {
namespace {

// A sleeping name has a range for each area of its Layout. Its metadata is this header, the areas,
// the ranges, and the metadata of the waking name.
struct Bedding {
  static constexpr std::array kMagic{'p', 'm', 'a', 'p', 'Z', 'Z', '1', '\n'};

  struct Header {
    std::array<char, 8> magic = kMagic;
    uint32_t areas = 0;
    uint32_t ranges = 0;
  };
  struct Area {
    uint64_t backend = 0;
    Uuid device{};
    uint64_t size = 0;
  };
  struct Range {
    uint64_t area = 0;
    uint64_t offset = 0;
    uint64_t length = 0;
  };

  std::string Encode() const {
    std::string out;
    envelope_format::Put(out, Header{.areas = static_cast<uint32_t>(areas.size()),
                                     .ranges = static_cast<uint32_t>(ranges.size())});
    envelope_format::PutAll(out, areas);
    envelope_format::PutAll(out, ranges);
    return out.append(metadata);
  }

  static Result<Bedding> Decode(std::string_view bytes) {
    const auto take = [&](auto& items, size_t count) {
      if (count > bytes.size() / sizeof items[0]) return false;
      items.resize(count);
      bytes.remove_prefix(
          bytes.copy(reinterpret_cast<char*>(items.data()), count * sizeof items[0]));
      return true;
    };
    std::vector<Header> header;
    Bedding bedding;
    const auto fits = [&](const Range& range) {
      return range.area < bedding.areas.size() && range.offset <= bedding.areas[range.area].size &&
             range.length <= bedding.areas[range.area].size - range.offset;
    };
    if (!take(header, 1) || header[0].magic != kMagic || !take(bedding.areas, header[0].areas) ||
        !take(bedding.ranges, header[0].ranges) || !std::ranges::all_of(bedding.ranges, fits)) {
      return Fail(Code::kUnsupported, "it was put to sleep by a later release");
    }
    bedding.metadata = bytes;
    return bedding;
  }

  std::vector<Area> areas;
  std::vector<Range> ranges;
  std::string_view metadata;
};

Result<Backends::Device> DeviceAt(BackendKind kind, const Uuid& uuid) {
  PEERMAP_LET(Backend * backend, LoadBackendOf(kind, uuid));
  PEERMAP_LET(const int ordinal, backend->FindDevice(uuid));
  return Backends::Device{backend, ordinal};
}

Status CopyToHost(const CopyJob& job, Attachment& awake, Publication publication) {
  const Metadata metadata = awake.metadata();
  Bedding bedding{.metadata = *metadata};
  for (const Layout::Spot& spot : awake.layout().spots) {
    bedding.ranges.push_back({spot.area.value_or(0), spot.offset, spot.length});
  }
  PEERMAP_LET(const Backends::Device host, DeviceAt(BackendKind::kHost, {}));
  FreshMemory memory(job);
  std::vector<BulkCopy> copies;
  for (const Layout::Area& area : awake.layout().areas) {
    bedding.areas.push_back({static_cast<uint64_t>(area.backend), area.device, area.size});
    PEERMAP_LET(const Backends::Device device, DeviceAt(area.backend, area.device));
    PEERMAP_LET(const uintptr_t to, memory.Alloc(host, area.size));
    publication.ranges.push_back({to, area.size});
    const auto keep = [to](size_t offset, std::span<char> bytes) {
      std::ranges::copy(bytes, std::bit_cast<char*>(to + offset));
      return Status();
    };
    const uintptr_t from = awake.areas()[copies.size()].window->base();
    copies.push_back({device, from, area.size, BulkCopy::Direction::kFromDevice, keep, to});
  }
  PEERMAP_TRY(RunCopies(job, copies));
  const std::string encoded = bedding.Encode();
  publication.metadata = encoded;
  return job.client->names().Publish(publication, job.Committed().deadline).status();
}

Status CopyFromHost(const CopyJob& job, Attachment& asleep, Publication publication) {
  const Metadata metadata = asleep.metadata();
  PEERMAP_LET(const Bedding bedding, Bedding::Decode(*metadata));
  if (!std::ranges::equal(bedding.areas, asleep.ranges(), {}, &Bedding::Area::size,
                          &Attachment::Placed::size)) {
    return Fail(Code::kInternal, "its metadata does not describe its memory");
  }
  FreshMemory memory(job);
  std::vector<BulkCopy> copies;
  for (const Bedding::Area& area : bedding.areas) {
    const BackendKind backend = FromNumber(static_cast<int>(area.backend), kLastBackend);
    PEERMAP_LET(const Backends::Device device, DeviceAt(backend, area.device));
    PEERMAP_LET(const uintptr_t to, memory.Alloc(device, area.size));
    const auto fetch = [from = asleep.ranges()[copies.size()].address](size_t offset,
                                                                       std::span<char> bytes) {
      std::memcpy(bytes.data(), std::bit_cast<const char*>(from + offset), bytes.size());
      return Status();
    };
    copies.push_back({device, to, area.size, BulkCopy::Direction::kToDevice, fetch});
  }
  PEERMAP_TRY(RunCopies(job, copies));
  publication.metadata = bedding.metadata;
  for (const Bedding::Range& range : bedding.ranges) {
    publication.ranges.push_back({copies[range.area].address + range.offset, range.length});
  }
  return job.client->names().Publish(publication, job.Committed().deadline).status();
}

// Puts the name to sleep if it was `seen` awake, and otherwise wakes it.
Status Move(const CopyJob& job, const Name& name, const NameInfo& seen) {
  Names& names = job.client->names();
  const bool sleeps = seen.state != NameState::kAsleep;
  // With the edition, this never gets the answer that was saved for a move of another version.
  const Stake claiming{
      .kind = StakeKind::kFill, .name = name, .edition = seen.edition, .moves = true};
  PEERMAP_LET(const Grant claim, names.Take(claiming, false, job.deadline));
  if ((claim.named.names[0].state == NameState::kAsleep) == sleeps) return {};
  Attachment::Terms terms{
      .stake = {.kind = StakeKind::kAttachment, .name = name, .guarded = true, .moves = true},
      .edition = claim.named.names[0].edition,
      .at_home = true};
  terms.request.read_only = true;
  terms.request.policy = job.policy;
  const auto attachment = std::make_shared<Attachment>(job.client, std::move(terms));
  PEERMAP_TRY(attachment->Attach(job.Committed().deadline).status());
  // If someone else moves the name after the claim has been lost, this keeps the memory mapped.
  PEERMAP_LET(const auto guard, attachment->TakeGuard(false, job.Committed().deadline));
  const Publication moved{.name = name.text,
                          .persistent = true,
                          .move = sleeps ? Publish::Move::kSleep : Publish::Move::kWake,
                          .claim = claim.stake->terms().id};
  return sleeps ? CopyToHost(job, *attachment, moved) : CopyFromHost(job, *attachment, moved);
}

}  // namespace

Status PutToSleep(const CopyJob& job, const Name& name) {
  Names& names = job.client->names();
  if (names.stakes().IsGuardedByThisThread(name)) {
    return Fail(Code::kInvalidArgument, "this thread holds a guard on it");
  }
  const Deadline::Duration left = job.deadline.remaining();
  PEERMAP_LET(const NameInfo before, names.GetInfo(name, job.deadline));
  if (before.state != NameState::kAsleep) PEERMAP_TRY(Move(job, name, before));
  return names.AwaitReadersGone(name, Deadline::In(left));
}

Status WakeUp(const CopyJob& job, const Name& name) {
  Names& names = job.client->names();
  PEERMAP_LET(NameInfo info, names.GetInfo(name, job.deadline));
  while (info.state == NameState::kAsleep) {
    Status moved = Move(job, name, info);
    if (moved.ok() || moved.code() == Code::kTimeout || moved.code() == Code::kUnavailable)
      return moved;
    // Any step fails if another caller has woken the name or published it anew.
    const EditionId tried = info.edition;
    PEERMAP_LET(info, names.GetInfo(name, job.Committed().deadline));
    if (info.edition == tried) return moved;
  }
  return {};
}

Result<Sleeper> LookAtSleeper(const CopyJob& job, const Name& name) {
  const Stake looking{.kind = StakeKind::kAttachment, .name = name, .guarded = true, .moves = true};
  PEERMAP_LET(const Grant grant, job.client->names().Take(looking, false, job.deadline));
  const NameInfo& info = grant.named.names[0];
  if (info.state != NameState::kAsleep) return Sleeper{info, *grant.named.metadata};
  PEERMAP_LET(const Bedding bedding, Bedding::Decode(*grant.named.metadata));
  return Sleeper{info, std::string(bedding.metadata)};
}

}  // namespace peermap::internal
