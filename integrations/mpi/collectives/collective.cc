#include "integrations/mpi/collectives/collective.h"

#include <algorithm>

#include "integrations/mpi/collectives/own.h"
#include "integrations/mpi/node/communicator.h"

namespace peermap::mpi {
namespace {

// How many ranks this one sends to and receives from.
std::pair<int, int> CountPartners(Verb verb, MPI_Comm comm, int rank, bool between_groups) {
  int out = 0;
  if (verb != Verb::kNeighbours) {
    const bool remote = between_groups && verb != Verb::kReduceScatter;
    Check(remote ? HOST(Comm_remote_size)(comm, &out) : HOST(Comm_size)(comm, &out));
    return {out, out};
  }
  int topology = 0;
  Check(HOST(Topo_test)(comm, &topology));
  if (topology == MPI_DIST_GRAPH) {
    int in = 0;
    int weighted = 0;
    Check(HOST(Dist_graph_neighbors_count)(comm, &in, &out, &weighted));
    return {out, in};
  }
  if (topology == MPI_GRAPH) Check(HOST(Graph_neighbors_count)(comm, rank, &out));
  if (topology == MPI_CART) {
    Check(HOST(Cartdim_get)(comm, &out));
    out *= 2;
  }
  return {out, out};
}

// A bit for each neighbour that is MPI_PROC_NULL, at the edge of a grid.
uint64_t FindAbsent(MPI_Comm comm, int neighbours) {
  int topology = 0;
  Check(HOST(Topo_test)(comm, &topology));
  uint64_t absent = 0;
  for (int i = 0; topology == MPI_CART && i < std::min(neighbours, 64); ++i) {
    std::array<int, 2> sides{};
    Check(HOST(Cart_shift)(comm, i / 2, 1, sides.data(), &sides[1]));
    if (sides.at(i % 2) == MPI_PROC_NULL) absent |= uint64_t{1} << i;
  }
  return absent;
}

Part FindPart(const Collective& collective) {
  auto [verb, input, output, comm, root, op] = collective;
  int between_groups = 0;
  Part part;
  Check(HOST(Comm_test_inter)(comm, &between_groups));
  Check(HOST(Comm_rank)(comm, &part.rank));
  const auto [out, in] = CountPartners(verb, comm, part.rank, between_groups != 0);
  if (verb == Verb::kNeighbours) input.absent = output.absent = FindAbsent(comm, out);
  const bool is_root = root == (between_groups != 0 ? MPI_ROOT : part.rank);
  const bool is_leaf = between_groups == 0 || root >= 0;
  part.reads = part.writes = true;
  if (verb == Verb::kBroadcast || verb == Verb::kScatter) {
    part.reads = is_root;
    part.writes = is_leaf && (verb == Verb::kScatter || !is_root);
  } else if (verb == Verb::kGather || verb == Verb::kReduce) {
    part.reads = is_leaf;
    part.writes = is_root;
  }
  part.in_place = part.reads && *input.buffer == MPI_IN_PLACE;
  part.reads &= !part.in_place;
  part.writes &= *output.buffer != MPI_IN_PLACE;
  part.writes &= verb != Verb::kExclusiveScan || part.rank != 0 || part.in_place;
  if (part.reads) part.buffers[0] = GpuBuffer::Of(input, Use::kRead, part.rank, out);
  if (!part.writes) return part;
  Operand written = part.in_place && verb == Verb::kReduceScatter ? input : output;
  written.buffer = output.buffer;
  // A graph too may have MPI_PROC_NULL as a neighbour, whose block is left as it is.
  const Use use = part.in_place || verb == Verb::kNeighbours ? Use::kUpdate : Use::kWrite;
  part.buffers[1] = GpuBuffer::Of(written, use, part.rank, in);
  return part;
}

// Hosts that accept GPU memory still crash on it in many reductions and non-blocking collectives.
bool SuitsHost(const Collective& collective, const Part& part) {
  const auto suits = [](const std::optional<GpuBuffer>& buffer) {
    return !buffer || std::ranges::all_of(buffer->pieces, [&](const Elements& piece) {
      return piece.SuitHost(buffer->gpu);
    });
  };
  return (part.buffers[0] || part.buffers[1]) && collective.op == MPI_OP_NULL && !part.in_place &&
         std::ranges::all_of(part.buffers, suits);
}

}  // namespace

int Collective::Run(const HostCall& call) const {
  const Part part = FindPart(*this);
  if (call.form() == Form::kBlocking) {
    const auto communicator = Communicator::Of(comm);
    if (communicator && communicator->team) {
      if (RunOwn(*communicator->team, *this, part)) return MPI_SUCCESS;
    } else if (SuitsHost(*this, part)) {
      return call();
    }
  }
  return CallStaged(call, {comm}, part.buffers);
}

}  // namespace peermap::mpi
