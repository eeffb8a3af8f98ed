#include "client/groups/group.h"

#include <algorithm>
#include <thread>

#include "client/channels/copy_streams.h"
#include "common/os/mutex.h"

namespace peermap::internal {
namespace {

// Each rank takes a seat of every other's timeline.
constexpr int kMostRanks = 250;
constexpr size_t kLongestName = 200;
constexpr auto kFirstPoll = std::chrono::microseconds(200);
constexpr auto kSlowestPoll = std::chrono::milliseconds(10);
constexpr auto kParkingTime = std::chrono::seconds(5);

// The values of a rank's timeline. A name is free for the next group only
// when no card of this one is left.
constexpr uint64_t kMetAll = 1;
constexpr uint64_t kCardGone = 2;

Status Check(const Group::Terms& terms) {
  const auto [rank, size] = terms.membership;
  if (size < 1 || size > kMostRanks) {
    return Fail(Code::kInvalidArgument, "a group has from 1 to ", kMostRanks, " ranks, not ", size);
  }
  if (rank < 0 || rank >= size) {
    return Fail(Code::kInvalidArgument, "a group of ", size, " has no rank ", rank);
  }
  if (terms.name.size() <= kLongestName) return {};
  return Fail(Code::kInvalidArgument, "a group's name may have at most ", kLongestName, " bytes");
}

// FNV-1a, so that a job's name may have any length. Ranks of different releases must agree on it.
uint64_t Hash(std::string_view text) {
  uint64_t hash = 0xcbf29ce484222325;
  for (const char c : text) hash = (hash ^ static_cast<uint8_t>(c)) * 0x100000001b3;
  return hash;
}

}  // namespace

struct Group::Card {
  int64_t size = 0;
  Token timeline;
  // For each higher rank to open.
  std::array<Token, kMostRanks> channels;
  // Only on the first rank's card.
  Token board;
};

// Joins that have timed out or found no daemon, by client, size and rendezvous.
struct Group::Joining {
  using Key = std::tuple<Client*, int, std::string>;

  std::shared_ptr<Group> Resume(const Key& key) {
    const MutexLock lock(mutex);
    auto found = parked.extract(key);
    return found ? std::move(found.mapped().first) : nullptr;
  }

  void Park(const Key& key, std::shared_ptr<Group> group) {
    const MutexLock lock(mutex);
    parked.insert_or_assign(key, std::pair(std::move(group), Deadline::In(kParkingTime)));
    if (!std::exchange(expiring, true)) ExpireLater();
  }

  void ExpireLater() PEERMAP_REQUIRES(mutex) {
    Background().PostAfter(std::chrono::seconds(1), [this] {
      const MutexLock lock(mutex);
      std::erase_if(parked, [](const auto& one) { return one.second.second.passed(); });
      expiring = !parked.empty();
      if (expiring) ExpireLater();
    });
  }

  Mutex mutex;
  std::map<Key, std::pair<std::shared_ptr<Group>, Deadline>> parked PEERMAP_GUARDED_BY(mutex);
  bool expiring PEERMAP_GUARDED_BY(mutex) = false;
};

Group::Group(std::shared_ptr<Client> client, Terms terms)
    : client_(std::move(client)),
      terms_(std::move(terms)),
      timelines_(terms_.membership.size),
      channels_(terms_.membership.size) {}

Result<std::shared_ptr<Group>> Group::Join(std::shared_ptr<Client> client, const Terms& terms,
                                           Deadline deadline) {
  PEERMAP_TRY(Check(terms));
  std::shared_ptr<Group> group(new Group(std::move(client), terms));
  const auto [rank, size] = terms.membership;
  const Joining::Key key(group->client_.get(), size, group->RendezvousOf(rank));
  if (auto earlier = PerProcess<Joining>().Resume(key)) group = std::move(earlier);
  const Status status = group->Advance(deadline);
  if (status.ok()) return group;
  if (status.code() == Code::kTimeout || status.code() == Code::kUnavailable)
    PerProcess<Joining>().Park(key, std::move(group));
  return status.While("cannot join the group \"", Printable(terms.name), "\" as rank ", rank,
                      " of ", size);
}

Group::~Group() {
  if (member_) member_->Close();
}

Result<std::shared_ptr<Group>> Group::JoinSubgroup(std::span<const int32_t> ranks,
                                                   Deadline deadline) const {
  std::vector<bool> listed(membership().size);
  std::string list;
  for (const int32_t rank : ranks) {
    PEERMAP_TRY(ChannelTo(rank).status());
    if (listed[rank]) return Fail(Code::kInvalidArgument, "rank ", rank, " is listed twice");
    listed[rank] = true;
    list += Concat(rank, ",");
  }
  if (!listed[membership().rank]) {
    return Fail(Code::kInvalidArgument, "only a subgroup's members join it, and rank ",
                membership().rank, " is not listed");
  }
  Terms terms = terms_;
  terms.name = Concat("subgroup ", Hex(id_), "-", Hex(Hash(list)));
  terms.membership = {static_cast<int>(std::ranges::find(ranks, membership().rank) - ranks.begin()),
                      static_cast<int>(ranks.size())};
  return Join(client_, terms, deadline);
}

EndTerms Group::TermsFor(int rank) const {
  EndTerms terms = terms_.end;
  terms.peer_rank = rank;
  return terms;
}

Status Group::TakeSeat(std::shared_ptr<Region> board) {
  const auto [backend, ordinal] = terms_.end.device;
  PEERMAP_LET(const DeviceContext place, backend->Resolve(ordinal));
  PEERMAP_LET(const DeviceFacts device, backend->FactsOf(place.device));
  const Reach& reach = reach_.emplace(*client_, *backend, place);
  PEERMAP_LET(const EndFacts facts, reach.GetFacts(policy()));
  PEERMAP_LET(member_, Member::Join(std::move(board), membership().rank, membership().size, facts,
                                    device.runs_kernels));
  return {};
}

std::string Group::RendezvousOf(int rank) const {
  return Concat("group/", Hex(Hash(terms_.job), 16), "/", rank, "/", terms_.name);
}

Status Group::Advance(Deadline deadline) {
  PEERMAP_TRY(Present(deadline));
  for (int rank = 0; rank < membership().size; ++rank) {
    if (rank != membership().rank) PEERMAP_TRY(Meet(rank, deadline).While("rank ", rank));
  }
  if (card_) {
    PEERMAP_TRY(AwaitAll(kMetAll, deadline));
    card_ = nullptr;
  }
  poster_ = std::make_unique<Poster>(member_, *reach_);
  for (const auto& channel : channels_) {
    for (const auto& end : {channel->sender, channel->receiver})
      end->OnGraphFailure([member = std::weak_ptr(member_)] {
        if (const auto living = member.lock()) living->NoteLoss();
      });
  }
  PEERMAP_TRY(client_->Ping(deadline));
  PEERMAP_TRY(AwaitAll(kCardGone, deadline));
  // These wait for this process's streams, which may wait for what a rank does after its join.
  PEERMAP_TRY(PerProcess<CopyStreams>().Prepare(reach_->backend(), reach_->place(), deadline));
  return poster_->LoadKernels(deadline);
}

Status Group::Present(Deadline deadline) {
  if (presented_) return {};
  const auto [own, size] = membership();
  if (!card_) {
    static_assert(offsetof(Card, timeline) == 8 && offsetof(Card, channels) == 72, "it is shared");
    PEERMAP_LET(card_, Region::Create(client_, sizeof(Card)));
    PEERMAP_LET(timelines_[own], Timeline::Create(client_, terms_.end.policy, true));
    for (int rank = own; rank < size; ++rank) {
      auto channel = std::make_shared<Channel>();
      PEERMAP_LET(channel->sender, ChannelEnd::Create(client_, TermsFor(rank)));
      if (rank != own) channel->receiver = channel->sender;
      channels_[rank] = std::move(channel);
    }
  }
  Card& card = card_->As<Card>();
  if (card.size == 0) {
    PEERMAP_LET(card.timeline, timelines_[own]->Export({}, deadline));
    for (int rank = own; rank < size; ++rank) {
      PEERMAP_LET(card.channels.at(rank), channels_[rank]->sender->Export({}, deadline));
    }
    if (own == 0) {
      if (!member_) {
        PEERMAP_LET(auto board, Region::Create(client_, Board(0, size).bytes()));
        PEERMAP_TRY(TakeSeat(std::move(board)));
      }
      PEERMAP_LET(card.board, member_->region().Export(Token::Names::kMemory, {}, deadline));
      id_ = card.board.id;
    }
    PEERMAP_LET(channels_[own]->receiver,
                ChannelEnd::Open(client_, card.channels.at(own), TermsFor(own), deadline));
    card.size = size;
  }
  Status status = client_->exporter()
                      .ExportAtRendezvous(card_->address(), RendezvousOf(own), deadline)
                      .status();
  presented_ = status.ok();
  if (status.code() != Code::kInvalidArgument) return status;
  return Fail(status.code(), status.message(),
              "; if that is of another job, give each its own PEERMAP_JOB");
}

Status Group::Meet(int rank, Deadline deadline) {
  if (timelines_[rank] && channels_[rank]) return {};
  Result<Token> token =
      client_->Find(RendezvousOf(rank), std::max(deadline, Deadline::In(kSlowestPoll)));
  for (Deadline::Duration pause = kFirstPoll; token.status().code() == Code::kStale; pause *= 2) {
    if (deadline.passed()) {
      return Fail(Code::kTimeout, "it has not come; all must give the same name, job and daemon");
    }
    // The ranks that have joined will not wait for a rank that has left, so this rank must not
    // either.
    for (const auto& timeline : timelines_) {
      const Status status = timeline ? timeline->Wait(kMetAll, Deadline::In({})) : Status();
      if (status.code() == Code::kPeerLost) return status.While("another rank has left");
    }
    pause = std::min<Deadline::Duration>(pause, kSlowestPoll);
    std::this_thread::sleep_for(std::min(pause, deadline.remaining()));
    token = client_->Find(RendezvousOf(rank), std::max(deadline, Deadline::In(kSlowestPoll)));
  }
  PEERMAP_TRY(token.status());
  const Status status = Greet(rank, *token, deadline);
  return status.code() == Code::kStale ? Fail(Code::kPeerLost, "it has left") : status;
}

Status Group::Greet(int rank, const Token& token, Deadline deadline) {
  const auto [own, size] = membership();
  if (token.length < sizeof(Card)) {
    return Fail(Code::kUnsupported, "its library is of release 0.1; upgrade it");
  }
  PEERMAP_LET(const auto region,
              Region::Open(client_, token, Token::Names::kMemory, sizeof(Card), deadline));
  const Card& card = region->As<Card>();
  if (card.size != size) {
    return Fail(Code::kInvalidArgument, "it takes the group to have ", card.size, " ranks");
  }
  if (rank == 0 && !member_) {
    id_ = card.board.id;
    PEERMAP_LET(auto board, Region::Open(client_, Token(card.board), Token::Names::kMemory,
                                         Board(0, size).bytes(), deadline));
    PEERMAP_TRY(TakeSeat(std::move(board)));
  }
  if (!timelines_[rank]) {
    PEERMAP_LET(timelines_[rank],
                Timeline::Open(client_, terms_.end.policy, Token(card.timeline), false, deadline));
  }
  if (channels_[rank]) return {};
  PEERMAP_LET(const auto end,
              ChannelEnd::Open(client_, Token(card.channels.at(own)), TermsFor(rank), deadline));
  channels_[rank] = std::make_shared<Channel>(end);
  return {};
}

Status Group::AwaitAll(uint64_t value, Deadline deadline) {
  PEERMAP_TRY(timelines_[membership().rank]->Signal(value));
  for (size_t rank = 0; rank < timelines_.size(); ++rank) {
    PEERMAP_TRY(timelines_[rank]
                    ->Wait(value, deadline)
                    .While("rank ", rank, " has not met all the others"));
  }
  return {};
}

Result<std::shared_ptr<Channel>> Group::ChannelTo(int rank) const {
  if (rank >= 0 && rank < membership().size) return channels_[rank];
  return Fail(Code::kInvalidArgument, "a group of ", membership().size, " has no rank ", rank);
}

}  // namespace peermap::internal
