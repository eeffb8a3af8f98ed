#include "integrations/mpi/node/communicator.h"

#include <sys/random.h>

#include <numeric>
#include <random>

#include "integrations/mpi/base/failure.h"
#include "integrations/mpi/base/handle_table.h"
#include "integrations/mpi/node/node.h"

namespace peermap::mpi {
namespace {

using Communicators = HandleTable<MPI_Comm, Communicator>;

struct HostGroup {
  HostGroup() = default;
  explicit HostGroup(MPI_Comm comm, bool remote = false) {
    Check(remote ? HOST(Comm_remote_group)(comm, &handle) : HOST(Comm_group)(comm, &handle));
  }
  HostGroup(const HostGroup&) = delete;
  HostGroup& operator=(const HostGroup&) = delete;
  ~HostGroup() {
    if (handle != MPI_GROUP_EMPTY) HOST(Group_free)(&handle);
  }

  MPI_Group handle = MPI_GROUP_EMPTY;
};

bool IsWithinWorld(const HostGroup& group) {
  HostGroup strangers;
  Check(HOST(Group_difference)(group.handle, HostGroup(MPI_COMM_WORLD).handle, &strangers.handle));
  return strangers.handle == MPI_GROUP_EMPTY;
}

std::map<int, int> FindNeighbours(const HostGroup& peers) {
  const Node& node = PerProcess<Node>();
  std::map<int, int> neighbours;
  if (!node.joined()) return neighbours;
  std::vector<int> indices(node.size());
  std::vector<int> ranks(node.size());
  std::iota(indices.begin(), indices.end(), 0);
  Check(HOST(Group_translate_ranks)(HostGroup(node.comm()).handle, node.size(), indices.data(),
                                    peers.handle, ranks.data()));
  for (const int index : indices) {
    if (ranks[index] != MPI_UNDEFINED) neighbours[ranks[index]] = index;
  }
  return neighbours;
}

uint64_t AgreeOnId(MPI_Comm comm, bool between_groups) {
  uint64_t own = 0;
  if (getrandom(&own, sizeof own, 0) < 0) throw Failure(MPI_ERR_OTHER, "getrandom has failed");
  uint64_t theirs = 0;
  Check(HOST(Allreduce)(&own, &theirs, 1, MPI_UINT64_T, MPI_BXOR, comm));
  // Each group of an intercommunicator has received only the other group's number.
  uint64_t ours = 0;
  if (between_groups) Check(HOST(Allreduce)(&theirs, &ours, 1, MPI_UINT64_T, MPI_BOR, comm));
  return ours ^ theirs;
}

}  // namespace

std::shared_ptr<Communicator> Communicator::Of(MPI_Comm comm) {
  return PerProcess<Communicators>().Find(comm);
}

void Communicator::Adopt(MPI_Comm comm) {
  int between_groups = 0;
  int size = 0;
  Check(HOST(Comm_test_inter)(comm, &between_groups));
  Check(HOST(Comm_size)(comm, &size));
  const auto state = std::make_shared<Communicator>();
  state->id = AgreeOnId(comm, between_groups != 0);
  state->neighbours = FindNeighbours(HostGroup(comm, between_groups != 0));
  if (between_groups == 0 && std::ssize(state->neighbours) == size) {
    state->team = Team::Form(comm, state->id);
  }
  PerProcess<Communicators>().Set(comm, state);
}

void Communicator::ForgetAll() {
  for (const auto& [handle, state] : PerProcess<Communicators>().TakeAll()) {
    state->team = nullptr;
    state->lane = nullptr;
  }
}

int Communicator::Made(int result, MPI_Comm parent, const MPI_Comm* made) {
  if (result == MPI_SUCCESS && *made != MPI_COMM_NULL && Of(parent)) Adopt(*made);
  return result;
}

int Communicator::MadeBetweenGroups(int result, const MPI_Comm* made) {
  if (result == MPI_SUCCESS && *made != MPI_COMM_NULL && Of(MPI_COMM_WORLD) &&
      IsWithinWorld(HostGroup(*made)) && IsWithinWorld(HostGroup(*made, /*remote=*/true))) {
    Adopt(*made);
  }
  return result;
}

// The ranks cannot talk on the new communicator yet, so each derives its id from the parent's.
int Communicator::BeganToDuplicate(int result, MPI_Comm parent, const MPI_Comm* made) {
  const auto original = result == MPI_SUCCESS ? Of(parent) : nullptr;
  if (!original) return result;
  const auto state = std::make_shared<Communicator>();
  state->id = std::mt19937_64(original->id + ++original->duplicates)();
  state->neighbours = original->neighbours;
  PerProcess<Communicators>().Set(*made, state);
  return result;
}

int Communicator::End(const HostCall& call, const MPI_Comm* comm) {
  const MPI_Comm handle = comm != nullptr ? *comm : MPI_COMM_NULL;
  // The callbacks of its attributes may still use it.
  const auto state = Of(handle);
  const int result = call();
  if (result == MPI_SUCCESS && state) {
    state->freed = true;
    state->team = nullptr;
    state->lane = nullptr;
    PerProcess<Communicators>().Take(handle, state.get());
  }
  return result;
}

}  // namespace peermap::mpi
