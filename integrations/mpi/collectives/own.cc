#include "integrations/mpi/collectives/own.h"

#include <functional>

#include "integrations/mpi/collectives/arithmetic.h"
#include "integrations/mpi/node/node.h"
#include "integrations/mpi/requests/progress.h"

namespace peermap::mpi {
namespace {

// Contiguous bytes on a GPU, or none.
struct Bytes {
  char* data = nullptr;
  size_t size = 0;
};

// Nothing unless the pieces follow each other without a gap.
std::optional<Bytes> Join(const std::optional<GpuBuffer>& buffer) {
  if (!buffer) return std::nullopt;
  Bytes all;
  for (const Elements& piece : buffer->pieces) {
    const std::optional<Block> block = piece.AsBlock(piece.size());
    if (!block || !block->contiguous()) return std::nullopt;
    if (all.data == nullptr) all.data = static_cast<char*>(block->data());
    if (block->data() != all.data + all.size) return std::nullopt;
    all.size += block->size();
  }
  return all;
}

using Post = std::function<peermap_status(peermap_group, peermap_stream)>;

Post PlanReduction(const Collective& collective, const Bytes& input, const Bytes& output,
                   size_t ranks) {
  const std::optional<Arithmetic> known = FindArithmetic(collective.input.type, collective.op);
  if (!known) return nullptr;
  const Verb verb = collective.verb;
  const int root = collective.root;
  return [=, how = *known](peermap_group group, peermap_stream stream) {
    const size_t count = input.size / how.element_bytes;
    if (verb == Verb::kReduce) {
      return peermap_reduce(group, input.data, output.data, count, how.type, how.reduction, root,
                            stream, PEERMAP_FOREVER, nullptr);
    }
    const bool all = verb == Verb::kAllReduce;
    return (all ? peermap_all_reduce : peermap_reduce_scatter)(
        group, input.data, output.data, all ? count : count / ranks, how.type, how.reduction,
        stream, PEERMAP_FOREVER, nullptr);
  };
}

Post PlanUnevenAllToAll(const Operand& from, const Operand& to, const Bytes& input,
                        const Bytes& output, int ranks) {
  std::vector<size_t> sent(ranks);
  std::vector<size_t> received(ranks);
  for (int rank = 0; rank < ranks; ++rank) {
    sent[rank] = from.PieceOf(rank).size();
    received[rank] = to.PieceOf(rank).size();
  }
  return [=](peermap_group group, peermap_stream stream) {
    return peermap_all_to_all_uneven(group, input.data, sent.data(), output.data, received.data(),
                                     PEERMAP_UINT8, stream, PEERMAP_FOREVER, nullptr);
  };
}

Post PlanCopies(Verb verb, int root, const Bytes& input, const Bytes& output, size_t block) {
  return [=](peermap_group group, peermap_stream stream) {
    if (verb == Verb::kBroadcast) {
      return peermap_broadcast(group, input.size != 0 ? input.data : output.data, block,
                               PEERMAP_UINT8, root, stream, PEERMAP_FOREVER, nullptr);
    }
    if (verb == Verb::kGather || verb == Verb::kScatter) {
      return (verb == Verb::kGather ? peermap_gather : peermap_scatter)(
          group, input.data, output.data, block, PEERMAP_UINT8, root, stream, PEERMAP_FOREVER,
          nullptr);
    }
    return (verb == Verb::kAllGather ? peermap_all_gather : peermap_all_to_all)(
        group, input.data, output.data, block, PEERMAP_UINT8, stream, PEERMAP_FOREVER, nullptr);
  };
}

// Null if this rank's arguments do not suit peermap's collectives.
Post Plan(const Collective& collective, const Part& part, int ranks) {
  const Verb verb = collective.verb;
  std::optional<Bytes> input = part.reads ? Join(part.buffers[0]) : Bytes();
  std::optional<Bytes> output = part.writes ? Join(part.buffers[1]) : Bytes();
  if (!input || !output || collective.root < 0 || collective.root >= ranks) return nullptr;
  if (part.in_place) input = output;
  if (collective.op != MPI_OP_NULL) return PlanReduction(collective, *input, *output, ranks);
  if (collective.output.shape == Operand::Shape::kUneven) {
    return PlanUnevenAllToAll(part.in_place ? collective.output : collective.input,
                              collective.output, *input, *output, ranks);
  }
  const bool gathers = verb == Verb::kGather || verb == Verb::kAllGather;
  const size_t in_blocks = verb == Verb::kBroadcast || (gathers && !part.in_place) ? 1 : ranks;
  const size_t out_blocks = gathers || verb == Verb::kAllToAll ? ranks : 1;
  const size_t block = input->size != 0 ? input->size / in_blocks : output->size / out_blocks;
  if (block == 0 || (part.writes && output->size != block * out_blocks)) return nullptr;
  if (gathers && part.in_place) input->data += part.rank * block;
  if (verb == Verb::kScatter && !part.writes) output->data = input->data + (part.rank * block);
  return PlanCopies(verb, collective.root, *input, *output, block);
}

// It depends only on the call's name, so all ranks agree.
bool HasOwn(const Collective& collective) {
  const Verb verb = collective.verb;
  if (verb == Verb::kNeighbours || verb == Verb::kScan || verb == Verb::kExclusiveScan)
    return false;
  return verb == Verb::kAllToAll || (collective.input.shape != Operand::Shape::kUneven &&
                                     collective.output.shape != Operand::Shape::kUneven);
}

// If the daemon is away, this gives up after a while, where the collective would wait for it.
bool CanShare(const std::optional<GpuBuffer>& buffer) {
  const std::optional<Bytes> bytes = Join(buffer);
  return !buffer || (bytes && PerProcess<Node>().Export(BlockAt(bytes->data, bytes->size)));
}

bool AwaitTally(const Team& team) {
  std::optional<bool> unanimous;
  Await([&] {
    unanimous = team.Tally();
    if (!unanimous) PerProcess<Node>().AdvanceHost();
    return unanimous.has_value();
  });
  return unanimous == true;
}

}  // namespace

bool RunOwn(Team& team, const Collective& collective, const Part& part) {
  if (!HasOwn(collective)) return false;
  const auto& [input, output] = part.buffers;
  const std::optional<GpuBuffer>& any = input ? input : output;
  const bool on_one_gpu = any && (!output || Same(any->gpu, output->gpu));
  const bool shareable = on_one_gpu && CanShare(input) && CanShare(output);
  const Post post = shareable ? Plan(collective, part, team.size()) : nullptr;
  if (!team.Vote(post && any ? std::optional(any->gpu) : std::nullopt)) return false;
  const Group* group = AwaitTally(team) ? team.JoinGroup(collective.comm) : nullptr;
  if (group == nullptr) return false;
  try {
    detail::Check(post(group->get(), team.stream().get()));
    team.stream().Synchronize();
  } catch (const Error&) {
    team.GiveUpGroup();
    throw;
  }
  for (const std::optional<GpuBuffer>& buffer : part.buffers) {
    PerProcess<Traffic>().own_collectives += Join(buffer).value_or(Bytes()).size;
  }
  return true;
}

}  // namespace peermap::mpi
