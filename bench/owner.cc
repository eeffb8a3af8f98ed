#include "bench/owner.h"

#include <memory>

namespace peermap::bench {
namespace {

void Serve(const cli::Link& parent, const Setup& setup, size_t count) {
  Rank rank(setup);
  std::vector<std::shared_ptr<void>> allocations(count);
  for (auto& allocation : allocations) allocation = Allocate(setup);
  while (true) {
    parent.Await();
    rank.Reconnect();
    for (const auto& allocation : allocations) {
      Offer offer{.token = rank.client().Export(allocation.get())};
      if (setup.on_gpu()) {
        CheckCuda(Driver().cuIpcGetMemHandle(&offer.handle, DevicePointer(allocation.get())));
      }
      parent.Send(offer);
    }
  }
}

}  // namespace

Owner::Owner(const Setup& setup, size_t allocations)
    : allocations_(allocations), worker_({"the owner", kPeerTimeout}, [&](const cli::Link& parent) {
        Serve(parent, setup, allocations);
      }) {}

std::vector<Offer> Owner::Export() {
  worker_.link().Signal();
  std::vector<Offer> offers(allocations_);
  for (Offer& offer : offers) offer = worker_.Receive<Offer>();
  return offers;
}

}  // namespace peermap::bench
