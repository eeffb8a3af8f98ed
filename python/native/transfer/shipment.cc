#include "python/native/transfer/shipment.h"

#include <algorithm>

#include "python/native/binding/poller.h"
#include "python/native/tensors/torch.h"
#include "python/native/transfer/envelope.h"

namespace peermap::python {

Owners::Owners(const std::vector<nb::object>& all, peermap_loan loan) {
  for (const nb::object& owner : all) {
    if (IsTorchStorage(owner)) {
      blocks.emplace_back(owner, loan);
    } else {
      objects.push_back(owner);
    }
  }
}

Shipment::Shipment(Client& from, nb::handle owner)
    : client(from), client_object(nb::borrow(owner)), serial(++from.last_serial) {
  auto& all = PerProcess<std::list<Shipment*>>();
  listed_ = all.insert(all.end(), this);
}

Shipment::~Shipment() {
  for (const Lent& block : blocks) {
    if (block.loan.id != 0) peermap_loan_destroy(block.loan);
  }
  client.shipments.erase(serial);
  PerProcess<std::list<Shipment*>>().erase(listed_);
}

std::vector<std::shared_ptr<Shipment>> Shipment::All() {
  std::vector<std::shared_ptr<Shipment>> all;
  for (Shipment* shipment : PerProcess<std::list<Shipment*>>()) {
    // Skip a shipment that another thread is still packing.
    if (shipment->client.shipments.contains(shipment->serial))
      all.push_back(shipment->shared_from_this());
  }
  return all;
}

std::shared_ptr<Shipment> Shipment::Find(const Client& client, nb::handle envelope) {
  const Envelope decoded = Envelope::Decode(envelope);
  if (decoded.sender != client.sender) {
    throw BadArgument("the envelope is not from this client, and only its sender knows its loans");
  }
  const auto found = client.shipments.find(decoded.serial);
  return found == client.shipments.end() ? nullptr : found->second.lock();
}

void Shipment::KeepUntilReturned() {
  for (size_t i = 0; i < blocks.size(); ++i) {
    if (blocks[i].loan.id != 0)
      AddPollTask([self = shared_from_this(), i] { return self->Settle(i); });
  }
  client.shipments.emplace(serial, weak_from_this());
}

bool Shipment::Settle(size_t block) {
  Lent& lent = blocks[block];
  if (lent.loan.id == 0) return true;
  if (peermap_loan_wait(lent.loan, 0) != PEERMAP_OK) return false;
  // Destroy the owners last. That can run other threads, which must see the block as returned.
  const Owners owners = std::move(lent.owners);
  peermap_loan_destroy(std::exchange(lent.loan, {}));
  return true;
}

void Shipment::SettleAll() {
  for (size_t i = 0; i < blocks.size(); ++i) Settle(i);
}

void Shipment::Withdraw(bool spares) {
  for (const Lent& block : blocks) {
    if (block.loan.id == 0) continue;
    Check(peermap_loan_withdraw(block.loan));
    if (!spares) continue;
    for (const BlockRef& kept : block.owners.blocks) kept.WithdrawSpare();
  }
  SettleAll();
}

bool Shipment::AnyLent() const {
  return std::ranges::any_of(blocks, [](const Lent& block) { return block.loan.id != 0; });
}

}  // namespace peermap::python
