// The two sides of an offer.
#ifndef PEERMAP_INTEGRATIONS_MPI_MESSAGES_TRANSFER_H_
#define PEERMAP_INTEGRATIONS_MPI_MESSAGES_TRANSFER_H_

#include "integrations/mpi/buffers/elements.h"
#include "integrations/mpi/node/node.h"
#include "integrations/mpi/requests/progress.h"

namespace peermap::mpi {

// Guarded by the Lock.
class Transfer : public Task {
 public:
  bool ended() const { return ended_; }
  void ThrowIfFailed() const {
    if (failure_) std::rethrow_exception(failure_);
  }

 protected:
  Transfer(Offer& offer, std::optional<Device> gpu) : offer_(offer), gpu_(gpu) {}

  void End(std::exception_ptr failure) override;
  // Starts the copy between `own` and the other side's block. Returns kEnded if it cannot open that
  // block, and kWaits if the offer has left the state `from`.
  Next CopyDirectly(Copies& copies, Offer::State from, const Block& own, bool sends);

  Node& node_ = PerProcess<Node>();
  Offer& offer_;
  const std::optional<Device> gpu_;
  View view_;
  // Whether this side has put the offer into the state kCopying.
  bool copying_ = false;

 private:
  bool ended_ = false;
  std::exception_ptr failure_;
};

class Outgoing final : public Transfer {
 public:
  // `placeholder` is the host's synchronous send of the empty message, and must outlive it.
  Outgoing(Offer& offer, Device gpu, const Block& block, MPI_Request placeholder, bool eager);

  // Lets it end although no receive has matched it.
  void Hurry() { eager_ = true; }

 private:
  Next Step(Copies& copies) override;
  void End(std::exception_ptr failure) override;
  bool IsOverdue();

  const Block block_;
  const MPI_Request placeholder_;
  bool eager_;
  bool matched_ = false;
  std::optional<Clock::time_point> since_;
  std::shared_ptr<void> sweeping_;
};

class Incoming final : public Transfer {
 public:
  Incoming(Offer& offer, Elements room, std::optional<Device> gpu);

  // How many bytes the buffer gets.
  size_t size() const { return size_; }
  bool truncated() const { return truncated_; }

 private:
  Next Step(Copies& copies) override;
  bool Invite(const Block& target);
  Next ReadSpill(Copies& copies);

  const Elements room_;
  const size_t size_;
  const bool truncated_;
  std::optional<Clock::time_point> invited_;
};

}  // namespace peermap::mpi

#endif  // PEERMAP_INTEGRATIONS_MPI_MESSAGES_TRANSFER_H_
