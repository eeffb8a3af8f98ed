// Opening and closing a channel end, and noticing when its peer closes or dies.
#include "client/channels/channel_end.h"

#include <algorithm>
#include <thread>

#include "client/channels/copy_streams.h"

namespace peermap::internal {
namespace {

constexpr auto kPeerPoll = std::chrono::microseconds(200);
// A stream wait that lasts longer may depend on the new channel, so the creator's first post sets
// the context up instead. That is only a last resort, since later waits may depend on that post.
constexpr auto kSetupPatience = std::chrono::seconds(3);

std::string NameOf(const Posting& posting) {
  return Concat(posting.sends != 0 ? "send" : "receive", " of ", posting.size, " bytes with ",
                posting.tag == kAnyTag ? "any tag" : Concat("tag ", posting.tag));
}

// It takes no lock, so the list may be a moment out of date.
std::string ListUnmatched(const ChannelMemory::End& end) {
  constexpr size_t kMostListed = 4;
  const size_t count = std::min<size_t>(end.waiting_count, ChannelMemory::kSlots);
  std::string text = count == 0 ? "none" : "";
  for (size_t i = 0; i < std::min(count, kMostListed); ++i) {
    const Slot& slot = end.slots.at(end.waiting.at(i) % ChannelMemory::kSlots);
    text += Concat(i == 0 ? "a " : ", a ", NameOf(slot.offer.posting));
  }
  return count > kMostListed ? Concat(text, " and ", count - kMostListed, " more") : text;
}

}  // namespace

ChannelEnd::ChannelEnd(std::shared_ptr<Region> region, const EndTerms& terms,
                       const DeviceContext& place)
    : region_(std::move(region)),
      memory_(region_->As<ChannelMemory>()),
      side_(region_->created() ? 0 : 1),
      reach_(region_->client(), *terms.device.backend, place),
      peer_rank_(terms.peer_rank),
      staging_(std::make_shared<Staging>(region_->shared_client())) {}

Result<std::shared_ptr<ChannelEnd>> ChannelEnd::Create(std::shared_ptr<Client> client,
                                                       const EndTerms& terms) {
  PEERMAP_LET(auto region, Region::Create(std::move(client), sizeof(ChannelMemory)));
  region->As<ChannelMemory>().layout = ChannelMemory::kLayout;
  return Join(std::move(region), terms, Deadline::In(kSetupPatience));
}

Result<std::shared_ptr<ChannelEnd>> ChannelEnd::Open(std::shared_ptr<Client> client,
                                                     const Token& token, const EndTerms& terms,
                                                     Deadline deadline) {
  PEERMAP_LET(auto region, Region::Open(std::move(client), token, Token::Names::kChannel,
                                        sizeof(ChannelMemory), deadline));
  if (region->As<ChannelMemory>().layout != ChannelMemory::kLayout) {
    return Fail(Code::kUnsupported, "the channel is of a later release; upgrade this library");
  }
  return Join(std::move(region), terms, deadline);
}

Result<std::shared_ptr<ChannelEnd>> ChannelEnd::Join(std::shared_ptr<Region> region,
                                                     const EndTerms& terms, Deadline deadline) {
  Backend& backend = *terms.device.backend;
  Client& client = region->client();
  PEERMAP_LET(const DeviceContext place, backend.Resolve(terms.device.ordinal));
  // A group does this once its ranks have met.
  const Status set_up =
      terms.peer_rank ? Status() : PerProcess<CopyStreams>().Prepare(backend, place, deadline);
  if (!region->created() || set_up.code() != Code::kTimeout) PEERMAP_TRY(set_up);
  PEERMAP_LET(const Location location, region->At(backend, place));
  const bool guest = !region->created() && !region->owner().same_user;
  std::shared_ptr<ChannelEnd> end(new ChannelEnd(std::move(region), terms, place));
  PEERMAP_LET(EndFacts facts, end->reach_.GetFacts(terms.policy));
  facts.guest = guest ? 1 : 0;
  end->device_base_ = location.device;
  end->policy_ = terms.policy;
  end->lacks_setup_ = !set_up.ok();
  Seat& seat = end->seat();
  if (uint32_t free = ChannelMemory::kFree;
      !seat.state.compare_exchange_strong(free, ChannelMemory::kClaimed)) {
    return Fail(Code::kStale,
                "the token is stale: a channel has two ends, and both have been opened");
  }
  Result<std::shared_ptr<void>> death_flag =
      client.connection().page().death_flags().Tie(seat.pulse);
  if (!death_flag.ok()) {
    seat.state = ChannelMemory::kFree;
    return death_flag.status();
  }
  end->death_flag_ = std::move(*death_flag);
  end->own().facts = facts;
  end->memory_.revisions.at(end->side_) = 1;
  seat.gate = Seat::kOpen;
  seat.state = ChannelMemory::kOpen;
  PerProcess<StreamMonitor>().Watch(client, end);
  return end;
}

ChannelEnd::~ChannelEnd() {
  if (!death_flag_) return;
  Close();
  seat().pulse = 0;
}

Result<Token> ChannelEnd::Export(const Access& access, Deadline deadline) {
  if (side_ != 0) return Fail(Code::kInvalidArgument, "only a channel's creator can export it");
  MutexLock lock(mutex_);
  Access all = admitted_;
  all.Add(access);
  PEERMAP_TRY(all.Check());
  admitted_ = all;
  lock.unlock();
  return region_->Export(Token::Names::kChannel, access, deadline);
}

void ChannelEnd::Close() {
  seat().state = ChannelMemory::kClosed;
  region_->Withdraw();
}

Status ChannelEnd::AwaitPeer(Deadline deadline) {
  while (!audience_ && peer_seat().state < ChannelMemory::kOpen && !peer_seat().Dead()) {
    if (deadline.passed())
      return Fail(Code::kTimeout, "nobody has opened the channel's other end yet");
    std::this_thread::sleep_for(std::min<Deadline::Duration>(deadline.remaining(), kPeerPoll));
  }
  if (peer_seat().Dead()) return Fail(Code::kPeerLost, "the channel's other end has died");
  if (audience_) return {};
  const EndFacts facts = peer().facts;
  const EndFacts& mine = own().facts;
  audience_ = std::make_unique<Audience>(mine);
  audience_->Add(mine, facts);
  if (side_ == 0 && facts.guest != 0) {
    const MutexLock lock(mutex_);
    audience_->access = admitted_;
  } else if (side_ == 1 && !region_->owner().same_user) {
    audience_->access.users = {region_->owner().uid};
  }
  yields_ = side_ == 0 && mine.backend != BackendKind::kHost && facts.backend == mine.backend &&
            facts.device == mine.device && facts.client != mine.client;
  return {};
}

std::string ChannelEnd::Describe(const Posting& posting, bool matched) const {
  const std::string other =
      peer_rank_ ? Concat("rank ", *peer_rank_) : Concat("PID ", peer().facts.own_pid);
  const bool sends = posting.sends != 0;
  const std::string own_post = Concat("the ", NameOf(posting), sends ? " to " : " from ", other);
  if (matched) return Concat(own_post, " has been matched, but has not ended");
  return Concat("no ", sends ? "receive" : "send", " matches ", own_post,
                " yet. Unmatched there: ", ListUnmatched(peer()),
                ". Unmatched here: ", ListUnmatched(own()));
}

Link ChannelEnd::LinkOf(Slot& slot) const {
  return {slot.ready.data(), &slot.ready[1], &slot.link_state, device_base_ - region_->address()};
}

Status ChannelEnd::LossOf(const Slot& slot) const {
  if (peer_seat().Dead()) return Fail(Code::kPeerLost, "a channel's other end has died");
  if (peer_seat().state != ChannelMemory::kClosed || slot.taken != 0) return {};
  return Fail(Code::kPeerLost,
              "a channel's other end was destroyed without a match for a transfer");
}

void ChannelEnd::Track(const std::shared_ptr<Transfer>& transfer) {
  const MutexLock lock(mutex_);
  incomplete_.push_back(transfer);
}

void ChannelEnd::DropComplete() {
  const MutexLock lock(mutex_);
  while (!incomplete_.empty() && incomplete_.front()->Finish()) incomplete_.pop_front();
}

void ChannelEnd::Patrol() {
  // In this order: a peer takes all the offers that it ever will before it closes.
  const bool dead = peer_seat().Dead();
  const bool closed = peer_seat().state == ChannelMemory::kClosed;
  const MutexLock lock(mutex_);
  std::erase_if(incomplete_, [](const auto& transfer) { return transfer->Finish(); });
  if (dead && !peer_at_rest_) {
    CloseGates(memory_.seats);
    peer_at_rest_ = Deadline::In(kDyingTime);
  }
  for (const std::shared_ptr<Transfer>& transfer : incomplete_) {
    if (dead && transfer->PostponeFailure()) continue;
    const bool orphan = (dead || closed) && !transfer->IsTaken();
    if (orphan || dead) transfer->Fail(closed && orphan ? Fault::kPeerClosed : Fault::kPeerDied);
    if (orphan || (dead && peer_at_rest_ && peer_at_rest_->passed())) transfer->Release();
  }
}

// A failure is never postponed past the opening of the gate.
void ChannelEnd::BeforeRelease() {
  const MutexLock lock(mutex_);
  for (const std::shared_ptr<Transfer>& transfer : incomplete_) {
    if (transfer->IsPostponed()) transfer->Fail(Fault::kPeerDied);
  }
}

}  // namespace peermap::internal
