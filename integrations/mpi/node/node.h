// The ranks of MPI_COMM_WORLD that use the same daemon as this process.
#ifndef PEERMAP_INTEGRATIONS_MPI_NODE_NODE_H_
#define PEERMAP_INTEGRATIONS_MPI_NODE_NODE_H_

#include <optional>

#include "integrations/mpi/base/host.h"
#include "integrations/mpi/base/process.h"
#include "integrations/mpi/node/mailbox.h"

namespace peermap::mpi {

// Thread-safe, except for Join and Leave. The ranks of a node are numbered from 0.
class Node {
 public:
  // Every rank of `world` calls it. A rank that cannot reach a daemon joins no node.
  void Join(MPI_Comm world);
  void Leave();

  bool joined() const { return size_ != 0; }
  int index() const { return index_; }
  int size() const { return size_; }
  // A communicator of the node's ranks that the program never sees.
  MPI_Comm comm() const { return comm_; }
  const Client& client() const { return client_; }

  // Another rank may need the host's progress here, while this one waits for something else.
  void AdvanceHost() const;

  // NOLINTNEXTLINE(clang-analyzer-core.uninitialized.UndefReturn): only a joined node is asked.
  Mailbox& mailbox(int index) const { return static_cast<Mailbox*>(memory_)[index]; }
  std::atomic<uint32_t>& EmptiesFor(const Address& address, int receiver) const;
  void* SmallSpillOf(const Offer& offer) const;
  void RingSender(const Offer& offer) const { sem_post(&mailbox(offer.address.sender).bell); }
  // Each side calls it once, and does not touch the offer afterwards.
  void Release(Offer& offer) const;

  // These give nothing if the memory cannot be shared with the other process.
  std::optional<Exported> Export(const Block& block);
  View Open(const Token& token, Device device);

 private:
  // Returns whether this rank could open the memory of the first of the candidates.
  bool ShareMemory(MPI_Comm candidates);
  void NoteFailure(const Error& error);

  Client client_;
  Buffer owned_;
  View opened_;
  void* memory_ = nullptr;
  MPI_Comm comm_ = MPI_COMM_NULL;
  int index_ = 0;
  int size_ = 0;
  // Until then the daemon is taken to be away.
  std::atomic<Clock::time_point> away_until_{};
};

}  // namespace peermap::mpi

#endif  // PEERMAP_INTEGRATIONS_MPI_NODE_NODE_H_
