// A Shipment tracks a sent envelope until all of its loans have been returned.
#ifndef PEERMAP_PYTHON_NATIVE_TRANSFER_SHIPMENT_H_
#define PEERMAP_PYTHON_NATIVE_TRANSFER_SHIPMENT_H_

#include <chrono>
#include <list>
#include <memory>
#include <vector>

#include "python/native/binding/client.h"
#include "python/native/transfer/custody.h"

namespace peermap::python {

// What keeps one block of memory from being freed or reused.
struct Owners {
  Owners() = default;
  // For a PyTorch storage, only the block is kept, and only until the loan (if any) is returned.
  Owners(const std::vector<nb::object>& all, peermap_loan loan);

  std::vector<nb::object> objects;
  std::vector<BlockRef> blocks;
};

struct Shipment : std::enable_shared_from_this<Shipment> {
  struct Lent {
    // The id is 0 if the loan has been returned, or if the block is not lent.
    peermap_loan loan{};
    peermap_token token{};
    char* data = nullptr;
    size_t size = 0;
    peermap_device device{};
    Owners owners;
  };

  Shipment(Client& from, nb::handle owner);
  Shipment(const Shipment&) = delete;
  Shipment& operator=(const Shipment&) = delete;
  ~Shipment();

  // Returns the shipments of every client.
  static std::vector<std::shared_ptr<Shipment>> All();
  // Returns null if all of the envelope's loans have been returned.
  static std::shared_ptr<Shipment> Find(const Client& client, nb::handle envelope);

  // From now on the shipment keeps itself alive, and releases each block when its loan is returned.
  void KeepUntilReturned();
  // Releases the block if its loan has been returned. Returns whether the loan has been returned.
  bool Settle(size_t block);
  void SettleAll();
  void Withdraw(bool spares = true);
  bool AnyLent() const;

  Client& client;
  const nb::object client_object;
  const uint64_t serial;
  std::vector<Lent> blocks;
  std::vector<ReadyFence> fences;
  nb::bytes envelope;
  Admitted admitted;
  std::chrono::steady_clock::time_point lapses_at = std::chrono::steady_clock::time_point::max();

 private:
  std::list<Shipment*>::iterator listed_;
};

}  // namespace peermap::python

#endif  // PEERMAP_PYTHON_NATIVE_TRANSFER_SHIPMENT_H_
