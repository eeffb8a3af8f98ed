// What the layer knows of a communicator whose ranks all have the layer. Any other communicator has
// no such state, and all GPU buffers on it are staged.
#ifndef PEERMAP_INTEGRATIONS_MPI_NODE_COMMUNICATOR_H_
#define PEERMAP_INTEGRATIONS_MPI_NODE_COMMUNICATOR_H_

#include <map>
#include <memory>

#include "integrations/mpi/base/host_call.h"
#include "integrations/mpi/node/team.h"

namespace peermap::mpi {

class Lane;

struct Communicator {
  static std::shared_ptr<Communicator> Of(MPI_Comm comm);
  // Every rank of the communicator calls it.
  static void Adopt(MPI_Comm comm);
  static void ForgetAll();

  // These take the result of the host's call, and return it.
  static int Made(int result, MPI_Comm parent, const MPI_Comm* made);
  static int MadeBetweenGroups(int result, const MPI_Comm* made);
  static int BeganToDuplicate(int result, MPI_Comm parent, const MPI_Comm* made);
  static int End(const HostCall& call, const MPI_Comm* comm);

  // The number on the node of a rank that can be sent to. Nothing if it is on another node.
  std::optional<int> FindOnNode(int rank) const {
    const auto found = neighbours.find(rank);
    return found != neighbours.end() ? std::optional(found->second) : std::nullopt;
  }

  // It is the same on every rank.
  uint64_t id = 0;
  std::map<int, int> neighbours;
  // Null unless all ranks are on this node.
  std::unique_ptr<Team> team;
  // The MPIX_Stream that it was made with, and what carries its messages if that is a GPU's.
  std::optional<int> stream;
  std::shared_ptr<Lane> lane;
  uint64_t duplicates = 0;
  std::atomic<bool> freed = false;
};

}  // namespace peermap::mpi

#endif  // PEERMAP_INTEGRATIONS_MPI_NODE_COMMUNICATOR_H_
