#include "client/models/loading.h"

#include <algorithm>

#include "client/models/bulk_copy.h"
#include "client/models/checkpoint.h"
#include "client/models/sleeping.h"

namespace peermap::internal {
namespace {

namespace format = envelope_format;

// The alignment that frameworks give their own allocations, and that kernels expect.
constexpr size_t kTensorAlignment = 512;
// "GPU-" and the first group of the UUID.
constexpr size_t kGpuTagSize = 12;

// A tensor, and where it goes in the name's one allocation.
struct Placing {
  const Checkpoint::File* file = nullptr;
  const StoredTensor* tensor = nullptr;
  size_t offset = 0;

  size_t end() const { return offset + tensor->size; }
};

std::vector<Placing> PlaceTensors(const Checkpoint& checkpoint) {
  std::vector<Placing> placings;
  for (const Checkpoint::File& file : checkpoint.files) {
    for (const StoredTensor& tensor : file.tensors) {
      const size_t free = placings.empty() ? 0 : placings.back().end();
      placings.push_back(
          {&file, &tensor, (free + kTensorAlignment - 1) / kTensorAlignment * kTensorAlignment});
    }
  }
  return placings;
}

Status ReadPiece(std::span<const Placing> placings, size_t offset, std::span<char> bytes) {
  const size_t end = offset + bytes.size();
  size_t filled = offset;
  for (auto next = std::ranges::upper_bound(placings, offset, {}, &Placing::end);
       next != placings.end() && next->offset < end; ++next) {
    const size_t from = std::max(offset, next->offset);
    std::ranges::fill(bytes.subspan(filled - offset, from - filled), 0);
    filled = std::min(end, next->end());
    const Status read = ReadAt(next->file->descriptor, next->tensor->offset + from - next->offset,
                               bytes.data() + from - offset, filled - from);
    if (!read.ok()) return read.While(Printable(next->file->path.filename().string()));
  }
  std::ranges::fill(bytes.subspan(filled - offset), 0);
  return {};
}

// Each tensor has a block, and so a storage, of its own, unless a name cannot have so many ranges.
bool ShareOneBlock(std::span<const Placing> placings) {
  return placings.size() > kMaxNamedRanges / 2;
}

// Their addresses are offsets in the allocation.
std::vector<Range> BlocksOf(std::span<const Placing> placings) {
  if (ShareOneBlock(placings)) return {{0, placings.back().end()}};
  std::vector<Range> blocks;
  for (const Placing& placing : placings) blocks.push_back({placing.offset, placing.tensor->size});
  return blocks;
}

std::string DescribeTensors(std::span<const Placing> placings, BackendKind backend,
                            const Uuid& device, std::string_view source) {
  const std::vector<Range> blocks = BlocksOf(placings);
  const bool shared = ShareOneBlock(placings);
  std::string out;
  format::Put(out, format::Header{.version = format::kVersionWithNotes,
                                  .kind = format::Kind::kPublished,
                                  .blocks = static_cast<uint32_t>(blocks.size()),
                                  .entries = placings.size()});
  format::PutNotes(out, source, {});
  for (const Range& block : blocks) {
    format::Put(out, format::Block<std::array<uint64_t, 8>>{
                         .size = block.size,
                         .device = std::bit_cast<std::array<uint8_t, 16>>(device),
                         .backend = static_cast<uint32_t>(backend)});
  }
  for (uint32_t index = 0; index < placings.size(); ++index) {
    const StoredTensor& tensor = *placings[index].tensor;
    format::Put(out, format::EntryHeader{
                         .offset = static_cast<int64_t>(shared ? placings[index].offset : 0),
                         .block = shared ? 0 : index,
                         .name_size = static_cast<uint32_t>(tensor.name.size()),
                         .dtype = tensor.dtype,
                         .dimensions = static_cast<uint16_t>(tensor.shape.size())});
    std::vector<int64_t> strides(tensor.shape.size(), 1);
    for (size_t i = strides.size(); i-- > 1;) {
      strides[i - 1] = strides[i] * std::max<int64_t>(tensor.shape[i], 1);
    }
    out += tensor.name;
    format::PutAll(out, tensor.shape);
    format::PutAll(out, strides);
  }
  format::Put(out, format::Checksum(out));
  return out;
}

// The end of a long path says the most, and the checksum keeps two such paths apart.
std::string DefaultName(const std::string& title, const std::string& gpu) {
  std::string name = Printable(title) + (gpu.empty() ? "" : "@" + gpu.substr(0, kGpuTagSize));
  if (name.size() <= kMaxNameTextBytes) return name;
  std::string_view end = std::string_view(name).substr(name.size() - 200);
  while (!CheckName(end).ok()) end.remove_prefix(1);
  return Concat(Hex(format::Checksum(name), 16), "...", end);
}

// Wakes the name and returns 0 if it has that source, and otherwise returns its generation.
Result<uint64_t> WakeIfCurrent(const CopyJob& job, const Name& name, std::string_view source) {
  PEERMAP_LET(const Sleeper sleeper, LookAtSleeper(job, name));
  if (!format::HasSource(sleeper.metadata, source)) return sleeper.info.generation;
  PEERMAP_TRY(WakeUp(job, name));
  return uint64_t{0};
}

// Returns the claim to publish the name, or null if the name already has that source.
Result<std::shared_ptr<HeldStake>> ClaimUnlessCurrent(const CopyJob& job, const Name& name,
                                                      std::string_view source) {
  for (uint64_t outdated = 0;;) {
    // It maps nothing, since the memory may be on a GPU that this process cannot see.
    const Stake looking{
        .kind = StakeKind::kFill, .name = name, .guarded = true, .outdated = outdated};
    const Result<Grant> grant = job.client->names().Take(looking, false, job.deadline);
    if (grant.status().code() == Code::kUnreachable) {
      const Result<uint64_t> other = WakeIfCurrent(job, name, source);
      // If it has been removed or torn meanwhile, the next try claims it.
      const Code code = other.status().code();
      if (code != Code::kNotFound && code != Code::kPeerLost) PEERMAP_TRY(other.status());
      outdated = other.ok() ? *other : 0;
      continue;
    }
    PEERMAP_TRY(grant.status());
    if (grant->named.taken == StakeKind::kFill) return grant->stake;
    if (format::HasSource(*grant->named.metadata, source)) return std::shared_ptr<HeldStake>();
    outdated = grant->named.names[0].generation;
  }
}

Status ReadAndPublish(const CopyJob& job, Checkpoint& checkpoint, Backends::Device device,
                      const Uuid& uuid, std::string_view source, Publication publication) {
  PEERMAP_TRY(checkpoint.ReadHeaders());
  const std::vector<Placing> placings = PlaceTensors(checkpoint);
  const std::string metadata = DescribeTensors(placings, device.backend->kind(), uuid, source);
  if (metadata.size() > kMaxMetadataBytes) {
    return Fail(Code::kExhausted, "the names and shapes of its ", placings.size(),
                " tensors take more than ", HumanSize(kMaxMetadataBytes));
  }
  publication.metadata = metadata;
  FreshMemory memory(job);
  BulkCopy copy{.device = device, .size = placings.empty() ? 0 : placings.back().end()};
  copy.serve = [&](size_t offset, std::span<char> bytes) {
    return ReadPiece(placings, offset, bytes);
  };
  if (copy.size != 0) {
    PEERMAP_LET(copy.address, memory.Alloc(device, copy.size));
  }
  PEERMAP_TRY(RunCopies(job, {&copy, 1}));
  PEERMAP_TRY(checkpoint.CheckUnchanged());
  for (const Range& block : BlocksOf(placings)) {
    if (block.size != 0) publication.ranges.push_back({copy.address + block.address, block.size});
  }
  return job.client->names().Publish(publication, job.Committed().deadline).status();
}

}  // namespace

Result<NameInfo> LoadCheckpoint(const CopyJob& job, const std::string& path,
                                Backends::Device device, Publication publication) {
  PEERMAP_LET(Checkpoint checkpoint, Checkpoint::Open(path));
  PEERMAP_LET(const DeviceInfo info, device.backend->GetDeviceInfo(device.ordinal));
  const std::string gpu = device.backend->kind() == BackendKind::kHost ? "" : UuidText(info.uuid);
  if (publication.name.empty()) publication.name = DefaultName(checkpoint.title, gpu);
  const Name name{.text = publication.name};
  const std::string source =
      Concat("safetensors on ", gpu.empty() ? "the host" : gpu, "\n", checkpoint.Source());
  PEERMAP_LET(auto claim, ClaimUnlessCurrent(job, name, source));
  if (claim) {
    PEERMAP_TRY(ReadAndPublish(job, checkpoint, device, info.uuid, source, std::move(publication)));
  }
  return job.client->names().GetInfo(name, job.Committed().deadline);
}

}  // namespace peermap::internal
