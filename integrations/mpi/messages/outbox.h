// This rank's offers, and the host memory that they are spilled into.
#ifndef PEERMAP_INTEGRATIONS_MPI_MESSAGES_OUTBOX_H_
#define PEERMAP_INTEGRATIONS_MPI_MESSAGES_OUTBOX_H_

#include <thread>
#include <vector>

#include "common/os/mutex.h"
#include "integrations/mpi/node/node.h"

namespace peermap::mpi {

// Thread-safe. Its thread spills the offers that a receiver asks for, so that no receive depends on
// what the sender's program is doing.
class Outbox {
 public:
  // Puts an offer into the receiver's inbox. Null if too many are open.
  Offer* Publish(const Address& address, int receiver, const Exported& source, const Block& block,
                 Device gpu);
  // Copies the offer's bytes to host memory, unless it has left the state `from`.
  void Spill(Offer& offer, Offer::State from);
  void Stop();

 private:
  struct Slot {
    Block block;
    Device gpu{};
    Buffer spill;
  };

  std::optional<size_t> FindFreeSlot() PEERMAP_REQUIRES(mutex_);
  void Reclaim(Slot& slot) PEERMAP_REQUIRES(mutex_);
  void* MakeRoom(Offer& offer, Slot& slot);
  void Serve();

  Node& node_ = PerProcess<Node>();
  internal::Mutex mutex_;
  // The mutex guards a free slot. A slot in use belongs to the thread that copies its offer.
  std::array<Slot, Mailbox::kOffers> slots_;
  // How many slots have ever been used, and where the search for a free one goes on.
  std::atomic<size_t> used_ = 0;
  size_t next_ PEERMAP_GUARDED_BY(mutex_) = 0;
  // Buffers for later spills, the oldest first.
  std::vector<Buffer> spare_ PEERMAP_GUARDED_BY(mutex_);
  std::thread server_;
  std::atomic<bool> stopping_ = false;
};

}  // namespace peermap::mpi

#endif  // PEERMAP_INTEGRATIONS_MPI_MESSAGES_OUTBOX_H_
