// What a worker does: it maps every rank's buffers, and enqueues its shares of the moves.
#ifndef PEERMAP_CLIENT_COLLECTIVES_WORK_H_
#define PEERMAP_CLIENT_COLLECTIVES_WORK_H_

#include <vector>

#include "client/collectives/offering.h"

namespace peermap::internal {

// It keeps the buffers mapped.
class Work {
 public:
  // For an uneven all-to-all. If two ranks disagree, it notes that in the round, and fails with
  // kInvalidArgument.
  Status ReadCounts(const Setting& setting, const Round& round, Deadline deadline);
  // Every rank must have arrived with that signature.
  Status Open(const Setting& setting, const Round& round, const Signature& signature, int rank,
              const Offering& own, Deadline deadline);
  void Enqueue(const Setting& setting, const Signature& signature, Shares shares, Mover& mover,
               StreamBatch& batch) const;

 private:
  struct Mapped {
    Location input;
    Location output;
    std::array<std::shared_ptr<void>, 2> kept;
  };

  void Reduce(const Setting& setting, const Signature& signature, const Move& move, Mover& mover,
              StreamBatch& batch) const;

  std::vector<Mapped> ranks_;
  // As for ForEachMove.
  std::vector<size_t> counts_;
};

}  // namespace peermap::internal

#endif  // PEERMAP_CLIENT_COLLECTIVES_WORK_H_
