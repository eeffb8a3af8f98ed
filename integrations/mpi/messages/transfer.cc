#include "integrations/mpi/messages/transfer.h"

#include "integrations/mpi/base/failure.h"
#include "integrations/mpi/buffers/shadow.h"
#include "integrations/mpi/messages/inbox.h"
#include "integrations/mpi/messages/outbox.h"

namespace peermap::mpi {
namespace {

// How long a sender leaves its buffer to a receiver that may be inside a call of the host.
constexpr auto kSenderPatience = std::chrono::milliseconds(1);
// A little less than a GPU needs to switch to another process.
constexpr auto kReceiverPatience = std::chrono::microseconds(100);

[[noreturn]] void ThrowLost() {
  throw Failure(MPI_ERR_OTHER, "the message could not be copied from the sender's GPU buffer");
}

}  // namespace

Task::Next Transfer::CopyDirectly(Copies& copies, Offer::State from, const Block& own, bool sends) {
  const Exported& other = sends ? offer_.target : offer_.source;
  const Device gpu = gpu_.value_or(kHost);
  view_ = node_.Open(other.token, gpu);
  if (!view_) return Next::kEnded;
  copying_ = offer_.Change(from, Offer::kCopying);
  if (!copying_) return Next::kWaits;
  if (sends) ++node_.mailbox(node_.index()).copying;
  const Block theirs{reinterpret_cast<int64_t>(view_.data()), other.layout};
  copies.Add(gpu, sends ? theirs : own, sends ? own : theirs);
  return Next::kCopies;
}

void Transfer::End(std::exception_ptr failure) {
  view_ = {};
  if (copying_) offer_.state = failure ? Offer::kFailed : Offer::kDone;
  node_.Release(offer_);
  failure_ = std::move(failure);
  ended_ = true;
}

Outgoing::Outgoing(Offer& offer, Device gpu, const Block& block, MPI_Request placeholder,
                   bool eager)
    : Transfer(offer, gpu),
      block_(block),
      placeholder_(placeholder),
      eager_(eager),
      sweeping_(PerProcess<Inbox>().KeepSweeping()) {}

Task::Next Outgoing::Step(Copies& copies) {
  switch (const Offer::State state = offer_.state) {
    case Offer::kInvited: {
      const Next next = CopyDirectly(copies, state, block_, /*sends=*/true);
      if (next == Next::kEnded) offer_.Change(state, Offer::kOffered);
      return next == Next::kCopies ? next : Next::kWaits;
    }
    case Offer::kOffered:
    case Offer::kWanted:
      if (state == Offer::kWanted || IsOverdue()) PerProcess<Outbox>().Spill(offer_, state);
      return Next::kWaits;
    case Offer::kCopying:
      return Next::kWaits;
    case Offer::kFailed:
      ThrowLost();
    default:
      return Next::kEnded;
  }
}

bool Outgoing::IsOverdue() {
  if (!matched_) {
    // This also lets the host make progress.
    int done = 0;
    Check(HOST(Request_get_status)(placeholder_, &done, MPI_STATUS_IGNORE));
    matched_ = done != 0;
    if (matched_) since_.reset();
  }
  if (!matched_ && !eager_) return false;
  if (!since_) since_ = Clock::now();
  return Clock::now() - *since_ > kSenderPatience;
}

void Outgoing::End(std::exception_ptr failure) {
  Traffic& traffic = PerProcess<Traffic>();
  (offer_.state == Offer::kSpilled ? traffic.spilled : traffic.direct) += block_.size();
  if (copying_) --node_.mailbox(node_.index()).copying;
  sweeping_ = nullptr;
  Transfer::End(std::move(failure));
}

Incoming::Incoming(Offer& offer, Elements room, std::optional<Device> gpu)
    : Transfer(offer, gpu),
      room_(std::move(room)),
      size_(std::min(offer.size(), room_.size())),
      truncated_(offer.size() > size_) {}

Task::Next Incoming::Step(Copies& copies) {
  const Offer::State state = offer_.state;
  if (state == Offer::kFailed) ThrowLost();
  if (state == Offer::kDone) return Next::kEnded;
  if (state == Offer::kSpilled) return ReadSpill(copies);
  if (state == Offer::kCopying || state == Offer::kWanted) return Next::kWaits;
  if (state == Offer::kInvited && invited_) {
    if (node_.mailbox(offer_.address.sender).copying != 0) invited_ = Clock::now();
    if (Clock::now() - *invited_ < kReceiverPatience) return Next::kWaits;
  }
  if (const auto target = gpu_ && !truncated_ ? room_.AsGpuBlock(size_) : std::nullopt) {
    if (!invited_ && Invite(*target)) return Next::kWaits;
    const Next next = CopyDirectly(copies, state, *target, /*sends=*/false);
    if (next != Next::kEnded) return next;
  }
  if (offer_.Change(state, Offer::kWanted)) node_.RingSender(offer_);
  return Next::kWaits;
}

// If the lower of two ranks on a GPU makes all their copies, the GPU never switches between them.
bool Incoming::Invite(const Block& target) {
  if (!gpu_ || offer_.address.sender >= node_.index() || Gpu::Of(*gpu_)->uuid != offer_.gpu) {
    return false;
  }
  const std::optional<Exported> exported = node_.Export(target);
  if (!exported) return false;
  offer_.target = *exported;
  offer_.Change(Offer::kOffered, Offer::kInvited);
  invited_ = Clock::now();
  return true;
}

Task::Next Incoming::ReadSpill(Copies& copies) {
  if (size_ == 0) return Next::kEnded;
  const void* bytes = node_.SmallSpillOf(offer_);
  if (offer_.size() > Offer::kSmall) {
    view_ = node_.client().Open(offer_.spill, {.device = kHost});
    bytes = view_.data();
  }
  if (!gpu_) {
    room_.Unpack(bytes, size_);
  } else if (const std::optional<Block> target = room_.AsGpuBlock(size_)) {
    copies.Add(*gpu_, *target, BlockAt(bytes, size_));
    return Next::kCopies;
  } else {
    const Shadow shadow({room_}, gpu_);
    Elements::At(shadow.Translate(room_.address), room_).Unpack(bytes, size_);
    shadow.Upload(size_);
  }
  return Next::kEnded;
}

}  // namespace peermap::mpi
