// A rank's buffers, in the form in which the workers get them.
#ifndef PEERMAP_CLIENT_COLLECTIVES_OFFERING_H_
#define PEERMAP_CLIENT_COLLECTIVES_OFFERING_H_

#include <memory>

#include "client/channels/reach.h"
#include "client/channels/staging.h"
#include "client/collectives/board.h"

namespace peermap::internal {

struct Offering {
  struct Buffer {
    size_t size = 0;
    // The caller's memory, and what the workers use: the same, or a part of the staging region.
    Location own;
    Location offered;
    BoardMemory::Array array{};
  };

  // Before the rank says that it is ready, and after the work is done.
  void StageIn(Mover& mover, StreamBatch& batch) const;
  void StageOut(Mover& mover, StreamBatch& batch) const;

  Buffer input;
  Buffer output;
  std::shared_ptr<Region> staging;
  std::shared_ptr<Region> counts;
  Token counts_token;
};

// What is the same for all of a rank's collectives.
struct Setting {
  Setting(const Board& board, int rank, const Reach& reach, std::shared_ptr<Client> client);

  const Reach reach;
  Audience audience;
  const std::shared_ptr<Staging> staging;
  // Whether host functions do a GPU rank's work, on staged buffers, since some rank cannot run the
  // kernels. The driver's own copies will not do: they would still run after a failure.
  bool works_by_call = false;
  size_t shares = 1;
  // By rank: the share of its GPU.
  std::vector<uint8_t> share_of;
  // Whether this is the first rank on its GPU, and so volunteers for that share.
  bool leads = false;
};

// Its owner must lock it.
class Offerer {
 public:
  explicit Offerer(const Setting& setting) : setting_(setting) {}

  Result<Offering> Offer(const Arguments& arguments, const Sizes& sizes, int rank,
                         const StreamBatch& batch, Deadline deadline);

 private:
  // Leaves the buffer marked as staged if the others cannot map it.
  Status TryDirectly(Offering::Buffer& buffer, uintptr_t address, const Signature& signature,
                     Deadline deadline) const;
  Status Stage(Offering& offering, bool in_place, const StreamBatch& batch, Deadline deadline);

  const Setting& setting_;
  // The next collective on the same stream can share the latest one's staging region.
  std::weak_ptr<Region> latest_;
  StreamMonitor::StreamKey latest_stream_;
};

}  // namespace peermap::internal

#endif  // PEERMAP_CLIENT_COLLECTIVES_OFFERING_H_
