// Tells which offer, if any, an empty message stands for.
#ifndef PEERMAP_INTEGRATIONS_MPI_MESSAGES_INBOX_H_
#define PEERMAP_INTEGRATIONS_MPI_MESSAGES_INBOX_H_

#include <deque>
#include <list>
#include <map>

#include "integrations/mpi/node/communicator.h"
#include "integrations/mpi/node/node.h"

namespace peermap::mpi {

// Guarded by the Lock. Of the empty messages with one address that have not been received, those
// that stand for offers come first. So they must be looked at in the order of their matching.
class Inbox {
 public:
  // A receive whose message has not been looked at.
  class Open {
   public:
    virtual ~Open() = default;
    virtual bool CouldMatch(const Address& address) const = 0;
    // Looks at its message and calls Close, or returns false if it cannot do so yet.
    virtual bool Resolve() = 0;
  };
  using Place = std::list<Open*>::iterator;

  // The address of an empty message from this node. Nothing for any other status.
  static std::optional<Address> AddressOf(const Communicator& communicator,
                                          const MPI_Status& status);

  // Call this in the order in which the receives are posted.
  Place Add(Open& receive) { return open_.insert(open_.end(), &receive); }
  void Close(Place place) { open_.erase(place); }

  // Whether it is the turn of the receive at `place`, which has an empty message with that address.
  bool IsTurnOf(Place place, const Address& address);
  // Waits for the turn of a call that is later than all open receives. They have all been matched
  // if they could be, so it does not wait long.
  void AwaitLastTurn(const Address& address);
  // In a message's turn, these give its offer, or null if it is truly empty. Take receives it.
  const Offer* Peek(const Address& address) const;
  Offer* Take(const Address& address);

  // While the result is kept, waiting for any request also advances the receives of offers.
  std::shared_ptr<void> KeepSweeping();

 private:
  class Sweeper;

  void Collect();
  void Sweep();

  Node& node_ = PerProcess<Node>();
  std::list<Open*> open_;
  std::map<Address, std::deque<Offer*>> offers_;
  std::shared_ptr<Sweeper> sweeper_;
};

}  // namespace peermap::mpi

#endif  // PEERMAP_INTEGRATIONS_MPI_MESSAGES_INBOX_H_
