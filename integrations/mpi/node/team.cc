#include "integrations/mpi/node/team.h"

#include <algorithm>

#include "integrations/mpi/base/failure.h"
#include "integrations/mpi/node/node.h"
#include "integrations/mpi/node/team_streams.h"

namespace peermap::mpi {
namespace {

// Guarded by the Lock.
struct VoteCells {
  std::array<bool, Mailbox::kVotes> used{};
};

}  // namespace

std::atomic<uint64_t>& Team::CellOf(const Seat& seat) {
  return PerProcess<Node>().mailbox(seat.index).votes.at(seat.cell);
}

std::unique_ptr<Team> Team::Form(MPI_Comm comm, uint64_t id) {
  std::unique_ptr<Team> team(new Team(id));
  Seat own{.index = PerProcess<Node>().index(), .cell = -1};
  {
    const Lock lock;
    auto& used = PerProcess<VoteCells>().used;
    if (auto* const free = std::ranges::find(used, false); free != used.end()) {
      *free = true;
      team->cell_ = own.cell = static_cast<int32_t>(free - used.begin());
      own.earlier = CellOf(own) / 2;
    }
  }
  int size = 0;
  Check(HOST(Comm_rank)(comm, &team->rank_));
  Check(HOST(Comm_size)(comm, &size));
  team->seats_.resize(size);
  Check(
      HOST(Allgather)(&own, sizeof own, MPI_BYTE, team->seats_.data(), sizeof own, MPI_BYTE, comm));
  return std::ranges::count(team->seats_, -1, &Seat::cell) == 0 ? std::move(team) : nullptr;
}

Team::~Team() {
  const Lock lock;
  if (cell_ >= 0) PerProcess<VoteCells>().used.at(cell_) = false;
}

bool Team::Vote(std::optional<Device> gpu) {
  // The program may have reset the device.
  if (gpu && group_ && peermap_stream_synchronize(stream_->get(), 0) != PEERMAP_OK) GiveUpGroup();
  const bool yes = gpu && !given_up_ && (!group_ || Same(*gpu, gpu_));
  if (yes) gpu_ = *gpu;
  const Seat& own = seats_[rank_];
  CellOf(own).store((2 * (own.earlier + ++votes_)) + (yes ? 1 : 0), std::memory_order_release);
  return yes;
}

// A rank that has gone on to a later vote did not wait for this one, and so used the host.
std::optional<bool> Team::Tally() const {
  bool complete = true;
  for (const Seat& seat : seats_) {
    const uint64_t no = 2 * (seat.earlier + votes_);
    const uint64_t cast = CellOf(seat);
    if (cast == no || cast > no + 1) return false;
    complete &= cast > no;
  }
  return complete ? std::optional(true) : std::nullopt;
}

const Group* Team::JoinGroup(MPI_Comm comm) {
  if (group_) return &group_;
  const auto all_can = [&](const auto& step) {
    int done = 0;
    try {
      done = step() ? 1 : 0;
    } catch (const Error&) {
      // The MPI runs the collectives instead.
    }
    Check(HOST(Allreduce)(MPI_IN_PLACE, &done, 1, MPI_INT, MPI_MIN, comm));
    return done != 0;
  };
  const auto take_stream = [&] {
    return (stream_ = PerProcess<TeamStreams>().Take(gpu_)) != nullptr;
  };
  const auto join = [&] {
    group_ = PerProcess<Node>().client().JoinGroup(
        "mpi", {.rank = rank_, .size = size(), .job = std::to_string(id_), .device = gpu_});
    return true;
  };
  if (all_can(take_stream) && all_can(join)) return &group_;
  GiveUpGroup();
  return nullptr;
}

void Team::GiveUpGroup() {
  given_up_ = true;
  if (group_) group_.Abort();
  group_ = {};
  stream_ = nullptr;
}

}  // namespace peermap::mpi
