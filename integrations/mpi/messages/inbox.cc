#include "integrations/mpi/messages/inbox.h"

#include <algorithm>
#include <ranges>

#include "integrations/mpi/requests/progress.h"

namespace peermap::mpi {

class Inbox::Sweeper final : public Task {
 public:
  const std::shared_ptr<void> wanted = std::make_shared<bool>();

 private:
  Next Step(Copies& /*copies*/) override {
    if (wanted.use_count() == 1) return Next::kEnded;
    PerProcess<Inbox>().Sweep();
    return Next::kWaits;
  }
  void End(std::exception_ptr /*failure*/) override { PerProcess<Inbox>().sweeper_ = nullptr; }
};

std::optional<Address> Inbox::AddressOf(const Communicator& communicator,
                                        const MPI_Status& status) {
  if (BytesIn(status) != 0) return std::nullopt;
  const std::optional<int> sender = communicator.FindOnNode(status.MPI_SOURCE);
  if (!sender) return std::nullopt;
  return Address{communicator.id, status.MPI_TAG, *sender};
}

void Inbox::Collect() {
  std::atomic<uint32_t>& inbox = node_.mailbox(node_.index()).inbox;
  if (inbox == 0) return;
  std::vector<Offer*> arrived;
  for (uint32_t number = inbox.exchange(0); number != 0; number = arrived.back()->earlier) {
    const auto [sender, index] = std::div(static_cast<int>(number - 1), int{Mailbox::kOffers});
    arrived.push_back(&node_.mailbox(sender).offers.at(index));
  }
  std::ranges::reverse(arrived);
  for (Offer* offer : arrived) offers_[offer->address].push_back(offer);
}

bool Inbox::IsTurnOf(Place place, const Address& address) {
  Collect();
  if (!offers_.contains(address)) return true;
  for (auto next = open_.begin(); next != place;) {
    Open& earlier = **next++;
    if (earlier.CouldMatch(address) && !earlier.Resolve()) return false;
  }
  return true;
}

void Inbox::AwaitLastTurn(const Address& address) {
  while (!IsTurnOf(open_.end(), address)) sched_yield();
}

const Offer* Inbox::Peek(const Address& address) const {
  const auto found = offers_.find(address);
  return found != offers_.end() ? found->second.front() : nullptr;
}

Offer* Inbox::Take(const Address& address) {
  const auto found = offers_.find(address);
  if (found == offers_.end()) {
    --node_.EmptiesFor(address, node_.index());
    return nullptr;
  }
  Offer* offer = found->second.front();
  found->second.pop_front();
  if (found->second.empty()) offers_.erase(found);
  return offer;
}

std::shared_ptr<void> Inbox::KeepSweeping() {
  if (!sweeper_) {
    sweeper_ = std::make_shared<Sweeper>();
    PerProcess<Progress>().Add(sweeper_);
  }
  return sweeper_->wanted;
}

void Inbox::Sweep() {
  Collect();
  std::vector<Address> addresses;
  std::ranges::copy(std::views::keys(offers_), std::back_inserter(addresses));
  for (const Address& address : addresses) {
    for (auto next = open_.begin(); next != open_.end() && offers_.contains(address);) {
      Open& receive = **next++;
      if (receive.CouldMatch(address) && !receive.Resolve()) break;
    }
  }
}

}  // namespace peermap::mpi
