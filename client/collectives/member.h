// One rank's seat at a group's board. It watches the other ranks for the collectives in flight.
#ifndef PEERMAP_CLIENT_COLLECTIVES_MEMBER_H_
#define PEERMAP_CLIENT_COLLECTIVES_MEMBER_H_

#include <deque>
#include <functional>
#include <memory>
#include <vector>

#include "client/channels/reach.h"
#include "client/collectives/board.h"

namespace peermap::internal {

class Collective;

// What a patrol knows of a rank that will post no more collectives.
struct Departure {
  int rank = 0;
  bool dead = false;
  // Whether its GPU has surely stopped.
  bool at_rest = false;
};

// Its collectives keep it alive until they are complete. Thread-safe.
class Member final : public Watched {
 public:
  // The first rank creates the region, and the others open it.
  static Result<std::shared_ptr<Member>> Join(std::shared_ptr<Region> region, int rank, int ranks,
                                              const EndFacts& facts, bool runs_kernels);
  Member(const Member&) = delete;
  Member& operator=(const Member&) = delete;
  ~Member() override;

  Region& region() const { return *region_; }
  const Board& board() const { return board_; }
  int rank() const { return rank_; }

  // Nothing more will be posted.
  void Close();
  // Fails every rank's unfinished and future collectives.
  void Abort();
  // It is called on the I/O thread, before a stream is released from a failed collective.
  void OnLoss(std::function<void()> callback);
  void NoteLoss() { has_loss_ = true; }
  // Why the collective with that number cannot take place, or ok.
  Status LossAt(uint64_t number) const;

  // The collectives must be tracked in the order of their numbers.
  void Track(std::shared_ptr<Collective> collective);
  void RetireFinished();

  void Patrol() override;
  void BeforeRelease() override;
  Seat& seat() override { return board_.seats()[rank_]; }

 private:
  Member(std::shared_ptr<Region> region, int rank, int ranks);

  const std::shared_ptr<Region> region_;
  const Board board_;
  const int rank_;
  std::shared_ptr<void> death_flag_;
  std::atomic<bool> has_loss_ = false;

  // Never held while blocking.
  Mutex mutex_;
  std::deque<std::shared_ptr<Collective>> unretired_ PEERMAP_GUARDED_BY(mutex_);
  // For each dead rank, when its GPU has surely stopped.
  std::map<int, Deadline> at_rest_ PEERMAP_GUARDED_BY(mutex_);
  std::function<void()> on_loss_ PEERMAP_GUARDED_BY(mutex_);
};

}  // namespace peermap::internal

#endif  // PEERMAP_CLIENT_COLLECTIVES_MEMBER_H_
