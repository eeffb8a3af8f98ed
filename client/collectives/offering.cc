#include "client/collectives/offering.h"

#include <algorithm>

namespace peermap::internal {
namespace {

// This much staging memory is kept for later collectives: one region of each size up to 256 MiB.
constexpr size_t kKeptStagingBytes = (size_t{512} << 20) - 1;
constexpr size_t kStagingAlignment = 256;

}  // namespace

void Offering::StageIn(Mover& mover, StreamBatch& batch) const {
  if (input.array.staged != 0) mover.Copy(batch, {input.offered}, {input.own}, input.size);
}

void Offering::StageOut(Mover& mover, StreamBatch& batch) const {
  if (output.array.staged != 0) mover.Copy(batch, {output.own}, {output.offered}, output.size);
}

Setting::Setting(const Board& board, int rank, const Reach& reach, std::shared_ptr<Client> client)
    : reach(reach),
      audience(board.rank(rank).facts),
      staging(std::make_shared<Staging>(std::move(client), kKeptStagingBytes)) {
  const EndFacts& own = board.rank(rank).facts;
  const bool on_gpu = own.backend != BackendKind::kHost;
  std::vector<Uuid> devices;
  for (int other = 0; other < board.ranks(); ++other) {
    const EndFacts& facts = board.rank(other).facts;
    audience.Add(own, facts);
    works_by_call |= on_gpu && board.rank(other).runs_kernels == 0;
    const size_t device = std::ranges::find(devices, facts.device) - devices.begin();
    if (device == devices.size()) {
      devices.push_back(facts.device);
      leads |= other == rank && on_gpu && device < kMostShares;
    }
    share_of.push_back(device % kMostShares);
  }
  shares = std::min(devices.size(), kMostShares);
}

Result<Offering> Offerer::Offer(const Arguments& arguments, const Sizes& sizes, int rank,
                                const StreamBatch& batch, Deadline deadline) {
  const Signature& signature = arguments.signature;
  Offering offering{.input = {.size = sizes.input}, .output = {.size = sizes.output}};
  const bool clobbers = Clobbers(arguments, sizes, rank);
  const bool in_place =
      !clobbers && arguments.input == arguments.output && sizes.input == sizes.output;
  PEERMAP_TRY(TryDirectly(offering.input, arguments.input, signature, deadline));
  if (in_place) {
    offering.output = offering.input;
  } else {
    PEERMAP_TRY(TryDirectly(offering.output, arguments.output, signature, deadline));
  }
  if (clobbers) offering.input.array.staged = 1;
  PEERMAP_TRY(Stage(offering, in_place, batch, deadline));
  if (signature.verb != Verb::kUnevenAllToAll) return offering;
  PEERMAP_LET(offering.counts, setting_.staging->Take(2 * arguments.send_counts.size_bytes()));
  std::ranges::copy(arguments.receive_counts,
                    std::ranges::copy(arguments.send_counts, &offering.counts->As<size_t>()).out);
  PEERMAP_LET(offering.counts_token, offering.counts->Export(Token::Names::kMemory, {}, deadline));
  return offering;
}

Status Offerer::TryDirectly(Offering::Buffer& buffer, uintptr_t address, const Signature& signature,
                            Deadline deadline) const {
  if (buffer.size == 0) return {};
  const Reach& reach = setting_.reach;
  PEERMAP_LET(buffer.own, reach.Locate(address, buffer.size));
  buffer.offered = buffer.own;
  buffer.array.staged = 1;
  if (setting_.works_by_call) return {};
  PEERMAP_LET(const std::optional<Token> token,
              reach.Export({address, buffer.size}, setting_.audience, deadline));
  if (!token) return setting_.audience.CheckStaging();
  buffer.array = {.token = *token};
  return signature.Reduces() ? reach.backend().Admit(reach.place(), address, buffer.size)
                             : Status();
}

Status Offerer::Stage(Offering& offering, bool in_place, const StreamBatch& batch,
                      Deadline deadline) {
  Offering::Buffer& input = offering.input;
  Offering::Buffer& output = offering.output;
  size_t size = input.array.staged != 0 ? input.size : 0;
  if (output.array.staged != 0 && !in_place) {
    output.array.offset = Pieces::DivideUp(size, kStagingAlignment) * kStagingAlignment;
    size = output.array.offset + output.size;
  }
  if (size == 0) return {};
  const bool captured = batch.capture() != 0;
  if (!captured && batch.key() == latest_stream_) offering.staging = latest_.lock();
  if (!offering.staging || offering.staging->size() < size) {
    PEERMAP_LET(offering.staging, setting_.staging->Take(size));
  }
  if (!captured) std::tie(latest_, latest_stream_) = std::pair(offering.staging, batch.key());
  const Reach& reach = setting_.reach;
  PEERMAP_LET(const Location base, offering.staging->At(reach.backend(), reach.place()));
  PEERMAP_LET(const Token token, offering.staging->Export(Token::Names::kMemory, {}, deadline));
  for (Offering::Buffer* buffer : {&input, &output}) {
    if (buffer->array.staged == 0) continue;
    buffer->array.token = token;
    buffer->offered = base + buffer->array.offset;
  }
  return {};
}

}  // namespace peermap::internal
