// The ranks of a communicator that lies within one node. For each collective they vote on whether
// to use peermap's own, since each rank knows only its own buffers.
#ifndef PEERMAP_INTEGRATIONS_MPI_NODE_TEAM_H_
#define PEERMAP_INTEGRATIONS_MPI_NODE_TEAM_H_

#include <atomic>
#include <memory>
#include <optional>
#include <vector>

#include "integrations/mpi/base/host.h"

namespace peermap::mpi {

// MPI lets only one thread at a time call a communicator's collectives.
class Team {
 public:
  // Every rank calls it. It gives null if some rank has too many communicators.
  static std::unique_ptr<Team> Form(MPI_Comm comm, uint64_t id);

  Team(const Team&) = delete;
  Team& operator=(const Team&) = delete;
  ~Team();

  int rank() const { return rank_; }
  int size() const { return static_cast<int>(seats_.size()); }

  // Votes yes if there is a `gpu`, and the team can use it. Returns the vote. It does not wait.
  bool Vote(std::optional<Device> gpu);
  // After a vote of yes: whether all have voted so, or nothing if that is not known yet.
  std::optional<bool> Tally() const;
  // After all have voted yes. Null if some rank could not join the group.
  const Group* JoinGroup(MPI_Comm comm);
  // Once the group is joined. Other threads' collectives must not be queued behind the team's.
  const Stream& stream() const { return *stream_; }
  // After a collective has failed, so that no rank waits for this one.
  void GiveUpGroup();

 private:
  // Where a rank's votes are.
  struct Seat {
    int32_t index;
    int32_t cell;
    // How many votes earlier communicators have cast in the cell.
    uint64_t earlier;
  };

  explicit Team(uint64_t id) : id_(id) {}
  static std::atomic<uint64_t>& CellOf(const Seat& seat);

  const uint64_t id_;
  int rank_ = 0;
  int32_t cell_ = -1;
  std::vector<Seat> seats_;
  uint64_t votes_ = 0;
  Device gpu_{};
  std::shared_ptr<const Stream> stream_;
  Group group_;
  bool given_up_ = false;
};

}  // namespace peermap::mpi

#endif  // PEERMAP_INTEGRATIONS_MPI_NODE_TEAM_H_
