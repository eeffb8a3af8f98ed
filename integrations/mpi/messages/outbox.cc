#include "integrations/mpi/messages/outbox.h"

#include <algorithm>
#include <bit>
#include <csignal>

#include "integrations/mpi/base/failure.h"

namespace peermap::mpi {
namespace {

constexpr size_t kMostSpareBytes = size_t{256} << 20;

}  // namespace

Offer* Outbox::Publish(const Address& address, int receiver, const Exported& source,
                       const Block& block, Device gpu) {
  const Uuid uuid = Gpu::Of(gpu)->uuid;
  const internal::MutexLock lock(mutex_);
  const std::optional<size_t> index = FindFreeSlot();
  if (!index) return nullptr;
  if (!server_.joinable()) server_ = std::thread(&Outbox::Serve, this);
  Slot& slot = slots_.at(*index);
  Reclaim(slot);
  slot.block = block;
  slot.gpu = gpu;
  Offer& offer = node_.mailbox(node_.index()).offers.at(*index);
  offer.address = address;
  offer.gpu = uuid;
  offer.source = source;
  offer.users.store(2, std::memory_order_relaxed);
  offer.state.store(Offer::kOffered, std::memory_order_release);
  const uint32_t number = (node_.index() * Mailbox::kOffers) + *index + 1;
  std::atomic<uint32_t>& inbox = node_.mailbox(receiver).inbox;
  uint32_t latest = 0;
  for (offer.earlier = 0; !inbox.compare_exchange_weak(latest, number);) offer.earlier = latest;
  return &offer;
}

std::optional<size_t> Outbox::FindFreeSlot() {
  const auto& offers = node_.mailbox(node_.index()).offers;
  for (size_t tried = 0; tried < used_; ++tried) {
    next_ = (next_ + 1) % used_;
    if (offers.at(next_).users == 0) return next_;
  }
  return used_ < slots_.size() ? std::optional(used_++) : std::nullopt;
}

void Outbox::Reclaim(Slot& slot) {
  if (!slot.spill) return;
  spare_.push_back(std::move(slot.spill));
  size_t bytes = 0;
  for (const Buffer& buffer : spare_) bytes += buffer.size();
  for (; bytes > kMostSpareBytes; spare_.erase(spare_.begin())) bytes -= spare_.front().size();
}

void* Outbox::MakeRoom(Offer& offer, Slot& slot) {
  if (offer.size() <= Offer::kSmall) return node_.SmallSpillOf(offer);
  const size_t size = offer.size() > kMostSpareBytes ? offer.size() : std::bit_ceil(offer.size());
  const internal::MutexLock lock(mutex_);
  if (const auto spare = std::ranges::find(spare_, size, &Buffer::size); spare != spare_.end()) {
    slot.spill = std::move(*spare);
    spare_.erase(spare);
  } else {
    slot.spill = Buffer::Alloc(size, kHost);
  }
  offer.spill = node_.client().Export(slot.spill);
  return slot.spill.data();
}

void Outbox::Spill(Offer& offer, Offer::State from) {
  if (!offer.Change(from, Offer::kCopying)) return;
  Slot& slot = slots_.at(&offer - node_.mailbox(node_.index()).offers.data());
  try {
    Copies copies;
    copies.Add(slot.gpu, BlockAt(MakeRoom(offer, slot), offer.size()), slot.block);
    copies.Wait();
    offer.state = Offer::kSpilled;
  } catch (const Error& error) {
    Say(std::string("cannot copy a message to host memory: ") + error.what());
    offer.state = Offer::kFailed;
  }
}

void Outbox::Serve() {
  sigset_t all;
  sigfillset(&all);
  pthread_sigmask(SIG_BLOCK, &all, nullptr);
  Mailbox& mailbox = node_.mailbox(node_.index());
  while (!stopping_) {
    for (size_t index = 0; index < used_; ++index) {
      Offer& offer = mailbox.offers.at(index);
      if (offer.state == Offer::kWanted) Spill(offer, Offer::kWanted);
      const internal::MutexLock lock(mutex_);
      if (offer.users == 0) Reclaim(slots_.at(index));
    }
    sem_wait(&mailbox.bell);
    while (sem_trywait(&mailbox.bell) == 0) {
    }
  }
}

void Outbox::Stop() {
  if (!server_.joinable()) return;
  stopping_ = true;
  sem_post(&node_.mailbox(node_.index()).bell);
  server_.join();
  const internal::MutexLock lock(mutex_);
  for (Slot& slot : slots_) slot.spill = {};
  spare_.clear();
}

}  // namespace peermap::mpi
