#include "client/collectives/work.h"

#include <algorithm>

namespace peermap::internal {
namespace {

// Shares start at multiples of this many elements, which keeps them aligned.
constexpr size_t kShareUnit = 256;

Status Unfit() { return Fail(Code::kInternal, "a rank's buffer does not fit the collective"); }

Result<Location> OpenArray(const Setting& setting, BoardMemory::Array array, size_t size,
                           Deadline deadline, std::shared_ptr<void>* kept) {
  if (size == 0) return Location{};
  const Token& token = array.token;
  if (array.offset > token.length || size > token.length - array.offset) return Unfit();
  const Reach& reach = setting.reach;
  if (array.staged == 0) return reach.Open(token, deadline, kept);
  PEERMAP_LET(const auto region, setting.staging->OpenPeers(token, token.length, deadline));
  *kept = region;
  PEERMAP_LET(const Location base, region->At(reach.backend(), reach.place()));
  return base + array.offset;
}

}  // namespace

Status Work::ReadCounts(const Setting& setting, const Round& round, Deadline deadline) {
  const size_t ranks = setting.share_of.size();
  std::vector<size_t> expected(ranks * ranks);
  counts_.resize(ranks * ranks);
  for (size_t rank = 0; rank < ranks; ++rank) {
    PEERMAP_LET(const auto region,
                setting.staging->OpenPeers(Token(round.entry(static_cast<int>(rank)).counts),
                                           2 * ranks * sizeof(size_t), deadline));
    const size_t* given = &region->As<size_t>();
    for (size_t other = 0; other < ranks; ++other) {
      counts_[(rank * ranks) + other] = given[other];
      expected[(other * ranks) + rank] = given[ranks + other];
    }
  }
  const auto [sent, wanted] = std::ranges::mismatch(counts_, expected);
  if (sent == counts_.end()) return {};
  const size_t index = sent - counts_.begin();
  round.shared().dispute = {index / ranks, index % ranks, *sent, *wanted};
  return {Code::kInvalidArgument, {}};
}

Status Work::Open(const Setting& setting, const Round& round, const Signature& signature, int rank,
                  const Offering& own, Deadline deadline) {
  const bool uneven = signature.verb == Verb::kUnevenAllToAll;
  if (uneven && counts_.empty()) PEERMAP_TRY(ReadCounts(setting, round, deadline));
  const int ranks = static_cast<int>(setting.share_of.size());
  ranks_.resize(ranks);
  ranks_[rank] = {own.input.offered, own.output.offered};
  std::vector<size_t> received(uneven ? ranks : 0);
  for (int other = 0; other < ranks; ++other) {
    if (other == rank) continue;
    Arguments theirs{.signature = signature};
    if (uneven) {
      for (int from = 0; from < ranks; ++from) received[from] = counts_[(from * ranks) + other];
      theirs.send_counts = std::span(counts_).subspan(static_cast<size_t>(other) * ranks, ranks);
      theirs.receive_counts = received;
    }
    PEERMAP_LET(const Sizes sizes, Measure(theirs, other, ranks));
    const BoardMemory::Entry& entry = round.entry(other);
    auto& [input, output, kept] = ranks_[other];
    PEERMAP_LET(input, OpenArray(setting, entry.input, sizes.input, deadline, kept.data()));
    PEERMAP_LET(output, OpenArray(setting, entry.output, sizes.output, deadline, &kept[1]));
  }
  return {};
}

void Work::Enqueue(const Setting& setting, const Signature& signature, Shares shares, Mover& mover,
                   StreamBatch& batch) const {
  const size_t bytes = signature.ElementBytes();
  const auto is_own = [&](size_t share) { return (shares >> share & 1U) != 0; };
  const bool is_split = signature.verb == Verb::kAllReduce || signature.verb == Verb::kReduce;
  ForEachMove(signature, static_cast<int>(ranks_.size()), counts_, [&](const Move& move) {
    if (is_split) {
      const size_t each = Pieces::DivideUp(move.count, setting.shares * kShareUnit) * kShareUnit;
      for (size_t share = 0, first = 0; first < move.count; ++share, first += each) {
        if (!is_own(share)) continue;
        const size_t count = std::min(each, move.count - first);
        Reduce(setting, signature, {{move.from.rank, first}, {move.to.rank, first}, count}, mover,
               batch);
      }
      return;
    }
    // Any other move falls to the GPU of the rank that receives it.
    if (move.count == 0 || !is_own(setting.share_of[move.to.rank])) return;
    if (signature.Reduces()) return Reduce(setting, signature, move, mover, batch);
    const Location to = ranks_[move.to.rank].output + (move.to.first * bytes);
    const Location from = ranks_[move.from.rank].input + (move.from.first * bytes);
    if (to.device == from.device) return;
    const auto block = [&](const Location& at) {
      return Block{setting.works_by_call ? Location{.host = at.host} : at};
    };
    mover.Copy(batch, block(to), block(from), move.count * bytes);
  });
}

void Work::Reduce(const Setting& setting, const Signature& signature, const Move& move,
                  Mover& mover, StreamBatch& batch) const {
  const auto [element, operation] = signature.Arithmetic();
  Reduction job{.count = move.count, .element = element, .operation = operation};
  const auto add = [&](const Location& array, size_t first, uint16_t& count) {
    const Location at = array + (first * signature.ElementBytes());
    job.arrays[job.sources + job.targets] = setting.works_by_call ? at.host : at.device;
    ++count;
  };
  for (const Mapped& rank : ranks_) add(rank.input, move.from.first, job.sources);
  for (int rank = 0; rank < std::ssize(ranks_); ++rank) {
    if (move.to.rank == rank || move.to.rank == Move::kEveryRank)
      add(ranks_[rank].output, move.to.first, job.targets);
  }
  mover.Reduce(batch, job, setting.works_by_call);
}

}  // namespace peermap::internal
