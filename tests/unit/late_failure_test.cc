// An operation is failed just as its copy ends.
#include <latch>

#include "client/channels/channel_end.h"
#include "client/collectives/poster.h"
#include "tests/unit/library_test.h"

namespace peermap::internal {
namespace {

class LateFailureTest : public LibraryTest {
 public:
  LateFailureTest() { EXPECT_TRUE(Ok(HoldBack(*copier_, held_))); }

 protected:
  // As if the stream had passed the seat's gate before the failure closed it.
  void FinishTheCopy(Seat& seat) {
    seat.gate = Seat::kOpen;
    held_.count_down();
    EXPECT_TRUE(Ok(copier_->Synchronize(Soon())));
  }

  static Status Acknowledge(Stream& stream) {
    EXPECT_TRUE(Ok(stream.Synchronize(Soon())));
    return PerProcess<StreamMonitor>().Acknowledge(stream, Soon());
  }

  std::latch held_{1};
  const std::unique_ptr<Stream> peer_ = NewHostStream();
  const std::unique_ptr<Stream> copier_ = NewHostStream();
};

TEST_F(LateFailureTest, TheStreamOfAFailedReceiveReportsItOnce) {
  const auto sender = ValueOf(ChannelEnd::Create(owner_.client, {Host()}));
  const auto receiver = ValueOf(
      ChannelEnd::Open(importer_.client, ValueOf(sender->Export({}, Soon())), {Host()}, Soon()));
  const auto send = std::static_pointer_cast<Transfer>(
      ValueOf(sender->Post({Allocate(), {1, 0, 1}, false}, *peer_, Soon())));
  const auto receive = ValueOf(
      receiver->Post({.data = Allocate(), .posting = {1, 0, 0}, .blocks = true}, *copier_, Soon()));

  send->Spoil();
  FinishTheCopy(receiver->seat());
  EXPECT_TRUE(Refused(receive->Synchronize(Soon()).status(), Code::kPeerLost, "had lost a peer"));
  EXPECT_TRUE(Refused(Acknowledge(*copier_), Code::kPeerLost, "had lost a peer"));
  EXPECT_TRUE(Ok(Acknowledge(*copier_)));
  sender->Close();
  receiver->Close();
}

// Two ranks have posted a broadcast, and rank 1 is its worker. If the ranks disagreed on its
// outcome, one would go on to its next collective while the other repeats this one.
class LateCollectiveFailureTest : public LateFailureTest {
 public:
  ~LateCollectiveFailureTest() override {
    for (const auto& rank : ranks_) rank->member->Close();
    owner_.connection.Tick();
  }

 protected:
  struct Rank {
    Rank(const std::shared_ptr<Region>& board, int index, const DeviceContext& place)
        : reach(board->client(), *Host().backend, place),
          member(ValueOf(Member::Join(board, index, 2, ValueOf(reach.GetFacts({})), false))) {
      member->OnLoss([this] { ++losses; });
    }

    Reach reach;
    std::shared_ptr<Member> member;
    std::unique_ptr<Poster> poster;
    std::shared_ptr<Collective> part;
    int losses = 0;
  };

  void SetUp() override {
    const size_t bytes = Board(0, 2).bytes();
    const auto created = ValueOf(Region::Create(owner_.client, bytes));
    const Token token = ValueOf(created->Export(Token::Names::kChannel, {}, Soon()));
    const auto opened =
        ValueOf(Region::Open(importer_.client, token, Token::Names::kChannel, bytes, Soon()));
    ranks_.push_back(std::make_unique<Rank>(created, 0, peer_->place()));
    ranks_.push_back(std::make_unique<Rank>(opened, 1, copier_->place()));
    for (const auto& rank : ranks_) {
      const uintptr_t data = Allocate();
      const Arguments arguments{
          .signature = {.verb = Verb::kBroadcast, .count = 1}, .input = data, .output = data};
      rank->poster = std::make_unique<Poster>(rank->member, rank->reach);
      rank->part = std::static_pointer_cast<Collective>(
          ValueOf(rank->poster->Post(arguments, StreamOf(*rank), true, Soon())));
    }
  }

  Stream& StreamOf(const Rank& rank) const { return rank.member->rank() == 0 ? *peer_ : *copier_; }

  void ExpectEveryRankToFail(const char* cause) {
    for (const auto& rank : ranks_) {
      EXPECT_TRUE(Refused(rank->part->Synchronize(Soon()).status(), Code::kPeerLost, cause));
      EXPECT_TRUE(Refused(Acknowledge(StreamOf(*rank)), Code::kPeerLost, cause));
      owner_.connection.Tick();
      EXPECT_EQ(rank->losses, 1);
      EXPECT_TRUE(Ok(Acknowledge(StreamOf(*rank))));
    }
  }

  std::vector<std::unique_ptr<Rank>> ranks_;
};

TEST_F(LateCollectiveFailureTest, TheWorkerReportsItAsTheOtherRankDoes) {
  ranks_[0]->part->Spoil();
  FinishTheCopy(ranks_[1]->member->seat());
  owner_.connection.Tick();
  ExpectEveryRankToFail("rank 0's stream had lost a peer");
}

TEST_F(LateCollectiveFailureTest, ARankReportsItAlthoughItsGateWasClosedTooLate) {
  ranks_[0]->part->Spoil();
  ranks_[0]->member->seat().gate = Seat::kOpen;
  WakeCell(ranks_[0]->member->seat().gate);
  FinishTheCopy(ranks_[1]->member->seat());
  ExpectEveryRankToFail("rank 0's stream had lost a peer");
}

TEST_F(LateCollectiveFailureTest, NoRankReportsItOnceAnotherHasReportedSuccess) {
  FinishTheCopy(ranks_[1]->member->seat());
  EXPECT_TRUE(Ok(Acknowledge(*copier_)));
  // As by a thread that was stopped after it had found the work unfinished.
  ranks_[0]->part->round().Fail(Round::Fault::kSpoilt, 0);
  owner_.connection.Tick();
  for (const auto& rank : ranks_) {
    EXPECT_TRUE(Ok(rank->part->Synchronize(Soon()).status()));
    EXPECT_TRUE(Ok(Acknowledge(StreamOf(*rank))));
    EXPECT_EQ(rank->losses, 0);
  }
}

TEST_F(LateCollectiveFailureTest, ARankThatCannotFinishItsOwnPartFailsEvenThen) {
  ranks_[0]->member->seat().gate = 0;
  FinishTheCopy(ranks_[1]->member->seat());
  EXPECT_TRUE(Ok(Acknowledge(*copier_)));
  ranks_[0]->part->Break();
  owner_.connection.Tick();
  EXPECT_TRUE(Refused(Acknowledge(*peer_), Code::kPeerLost, "rank 0's stream has failed"));
}

}  // namespace
}  // namespace peermap::internal
