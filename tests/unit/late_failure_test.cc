// A peer fails an operation while the stream is making its copy, and the copy ends before the
// monitor's next patrol.
#include <latch>

#include "client/channels/channel_end.h"
#include "client/collectives/poster.h"
#include "tests/unit/library_test.h"

namespace peermap::internal {
namespace {

class LateFailureTest : public LibraryTest {
 public:
  LateFailureTest() {
    const auto hold = [](void* latch) { static_cast<std::latch*>(latch)->wait(); };
    EXPECT_TRUE(Ok(copier_->Call(hold, &held_)));
  }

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
  Backend& host_ = *Host().backend;
  const DeviceContext place_ = ValueOf(host_.Resolve(0));
  const std::unique_ptr<Stream> peer_ = ValueOf(host_.CreateStream(place_));
  const std::unique_ptr<Stream> copier_ = ValueOf(host_.CreateStream(place_));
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

// Otherwise one rank would go on to its next collective while the others repeat this one.
TEST_F(LateFailureTest, TheWorkersStreamReportsAFailedCollectiveAsTheOtherRanksDo) {
  const auto created = ValueOf(Region::Create(owner_.client, Board(0, 2).bytes()));
  const Token token = ValueOf(created->Export(Token::Names::kChannel, {}, Soon()));
  const auto opened = ValueOf(
      Region::Open(importer_.client, token, Token::Names::kChannel, Board(0, 2).bytes(), Soon()));
  const Reach first_reach(*owner_.client, host_, place_);
  const Reach worker_reach(*importer_.client, host_, place_);
  const auto first = ValueOf(Member::Join(created, 0, 2, ValueOf(first_reach.GetFacts({})), false));
  const auto worker =
      ValueOf(Member::Join(opened, 1, 2, ValueOf(worker_reach.GetFacts({})), false));
  Poster first_poster(first, first_reach);
  Poster worker_poster(worker, worker_reach);
  const auto broadcast = [&](Poster& poster, Stream& stream) {
    const uintptr_t data = Allocate();
    const Arguments arguments{
        .signature = {.verb = Verb::kBroadcast, .count = 1}, .input = data, .output = data};
    return std::static_pointer_cast<Collective>(
        ValueOf(poster.Post(arguments, stream, true, Soon())));
  };
  const auto firsts_part = broadcast(first_poster, *peer_);
  const auto workers_part = broadcast(worker_poster, *copier_);

  firsts_part->Spoil();
  FinishTheCopy(worker->seat());
  EXPECT_TRUE(Refused(workers_part->Synchronize(Soon()).status(), Code::kPeerLost, "rank 0's"));
  EXPECT_TRUE(Refused(Acknowledge(*copier_), Code::kPeerLost, "rank 0's"));
  owner_.connection.Tick();
  EXPECT_TRUE(Refused(Acknowledge(*peer_), Code::kPeerLost, "rank 0's"));
  EXPECT_TRUE(Ok(Acknowledge(*copier_)));
  owner_.connection.Tick();
  first->Close();
  worker->Close();
}

}  // namespace
}  // namespace peermap::internal
