// Which send meets which receive, and what a peer's death does to channels and timelines.
#include <deque>
#include <latch>
#include <random>

#include "client/channels/channel_end.h"
#include "client/sync/timeline.h"
#include "tests/unit/library_test.h"

namespace peermap::internal {
namespace {

class MatchingTest : public LibraryTest {
 public:
  ~MatchingTest() override {
    sender_->Close();
    receiver_->Close();
  }

 protected:
  // Each has a stream of its own, so that only the matching orders them.
  Result<std::shared_ptr<Transfer>> Post(ChannelEnd& end, uintptr_t data, Posting posting) {
    Stream& stream = *streams_.emplace_back(NewHostStream());
    PEERMAP_LET(const auto posted, end.Post({data, posting}, stream, Soon()));
    return std::static_pointer_cast<Transfer>(posted);
  }
  std::shared_ptr<Transfer> Send(char byte, int32_t tag, size_t size = 1) {
    return ValueOf(Post(*sender_, Allocate(byte), {size, tag, 1}));
  }
  std::shared_ptr<Transfer> Receive(uintptr_t into, int32_t tag, size_t size = 1) {
    return ValueOf(Post(*receiver_, into, {size, tag, 0}));
  }

  std::shared_ptr<ChannelEnd> sender_ = ValueOf(ChannelEnd::Create(owner_.client, {Host()}));
  std::shared_ptr<ChannelEnd> receiver_ = ValueOf(
      ChannelEnd::Open(importer_.client, ValueOf(sender_->Export({}, Soon())), {Host()}, Soon()));
  std::vector<std::unique_ptr<Stream>> streams_;
};

TEST_F(MatchingTest, ATagOvertakesEarlierMessagesAndAnyTagTakesTheEarliest) {
  const std::array sent{Send('a', 1), Send('b', 2), Send('c', 1)};
  for (const auto& [tag, byte, met] : {std::tuple(2, 'b', 2), {kAnyTag, 'a', 1}, {1, 'c', 1}}) {
    const uintptr_t into = Allocate();
    EXPECT_EQ(ValueOf(Receive(into, tag)->Synchronize(Soon())).tag, met);
    EXPECT_EQ(ByteAt(into), byte);
  }
}

TEST_F(MatchingTest, AShortMessageLeavesTheRestOfTheBufferAlone) {
  const uintptr_t into = Allocate('-');
  const auto receive = Receive(into, 0, 8);
  const auto send = Send('a', 0, 3);
  EXPECT_EQ(ValueOf(receive->Synchronize(Soon())).size, 3);
  EXPECT_EQ(std::string(&ByteAt(into), 5), "aaa--");
}

TEST_F(MatchingTest, AgreesWithTwoQueuesInRandomHistories) {
  struct Posted {
    int32_t tag;
    // The byte that is sent, or where it is received.
    uintptr_t what;
    std::shared_ptr<Transfer> transfer;
  };
  std::mt19937 random(1);  // NOLINT(bugprone-random-generator-seed,cert-msc32-c,cert-msc51-cpp)
  std::deque<Posted> sends;
  std::deque<Posted> receives;
  for (int step = 1; step < 100 || !sends.empty() || !receives.empty(); ++step) {
    // At the end it posts what is still missing.
    const bool ending = step >= 100;
    const bool sending = ending ? !receives.empty() : random() % 2 == 0;
    auto tag = static_cast<int32_t>(random() % 3);
    if (ending) tag = sending ? std::max(receives.front().tag, 0) : kAnyTag;
    if (!sending && random() % 4 == 0) tag = kAnyTag;
    const uintptr_t what = sending ? step : Allocate();
    const Posted posted{tag, what,
                        sending ? Send(static_cast<char>(step), tag) : Receive(what, tag)};

    std::deque<Posted>& others = sending ? receives : sends;
    const auto match = std::ranges::find_if(others, [&](const Posted& other) {
      return other.tag == tag || other.tag == kAnyTag || tag == kAnyTag;
    });
    ASSERT_EQ(posted.transfer->IsTaken(), match != others.end());
    if (match == others.end()) {
      (sending ? sends : receives).push_back(posted);
      continue;
    }
    const Posted& receive = sending ? *match : posted;
    ValueOf(receive.transfer->Synchronize(Soon()));
    ASSERT_EQ(ByteAt(receive.what), static_cast<char>((sending ? posted : *match).what));
    others.erase(match);
  }
}

TEST_F(MatchingTest, AReceiveEndsWithItsSendersDeath) {
  const auto receive = Receive(Allocate(), 0);
  EXPECT_EQ(receive->Synchronize(Now()).status().code(), Code::kTimeout);
  owner_.connection.Die(false);
  // The dead peer's GPU is given time to stop copying.
  for (int ticks = 0; ticks < 2; ++ticks) {
    importer_.connection.Tick();
    Skip(60s);
  }
  EXPECT_EQ(receive->Synchronize(Soon()).status().code(), Code::kPeerLost);
}

// Runs after the channel's ends in each patrol, and so before the monitor looks at the streams.
struct Interlude final : Watched {
  void Patrol() override {
    if (once) std::exchange(once, nullptr)();
  }
  Seat& seat() override { return own; }

  std::function<void()> once;
  Seat own{.gate = Seat::kOpen};
};

class DeathDuringCopyTest : public MatchingTest, public ::testing::WithParamInterface<bool> {};

TEST_P(DeathDuringCopyTest, NoSignalPassesBehindARequestThatFails) {
  const bool ends_first = GetParam();
  Stream& stream = *streams_.emplace_back(NewHostStream());
  const auto heard = ValueOf(Timeline::Create(importer_.client, {}, true));
  const auto offer = ValueOf(sender_->Post({Allocate(), {1, 0, 0}, false}, stream, Soon()));
  ASSERT_TRUE(Ok(stream.Synchronize(Soon())));
  std::latch held(1);
  ASSERT_TRUE(Ok(HoldBack(stream, held)));
  const auto send = ValueOf(
      receiver_->Post({.data = Allocate(), .posting = {1, 0, 1}, .blocks = true}, stream, Soon()));
  ASSERT_TRUE(Ok(heard->Signal(stream, 1)));

  const auto interlude = std::make_shared<Interlude>();
  interlude->once = [&] {
    if (!ends_first) return;
    // As if the stream had passed its gate before the death was noticed.
    receiver_->seat().gate = Seat::kOpen;
    held.count_down();
    EXPECT_TRUE(Ok(heard->Wait(1, Soon())));
  };
  PerProcess<StreamMonitor>().Watch(*importer_.client, interlude);
  owner_.connection.Die(false);
  importer_.connection.Tick();
  if (!ends_first) held.count_down();
  EXPECT_TRUE(Ok(stream.Synchronize(Soon())));
  EXPECT_EQ(heard->Value(), ends_first ? 1 : 0);
  const Status sent = send->Synchronize(Soon()).status();
  EXPECT_TRUE(ends_first ? Ok(sent) : Refused(sent, Code::kPeerLost, "has died"));
  static_cast<void>(PerProcess<StreamMonitor>().Acknowledge(stream, Soon()));
  heard->Close();
}
INSTANTIATE_TEST_SUITE_P(EndedOrNot, DeathDuringCopyTest, ::testing::Bool());

TEST_F(MatchingTest, ADeathFailsAQueuedReceiveOfAStreamThatIsLostAlready) {
  Stream& stream = *streams_.emplace_back(NewHostStream());
  const auto offer = ValueOf(sender_->Post({Allocate(), {1, 0, 1}, false}, stream, Soon()));
  ASSERT_TRUE(Ok(stream.Synchronize(Soon())));
  auto signaller = ValueOf(Timeline::Create(importer_.client, {}, true));
  const auto waiter = ValueOf(
      Timeline::Open(importer_.client, {}, ValueOf(signaller->Export({}, Soon())), false, Soon()));
  ASSERT_TRUE(Ok(waiter->Wait(stream, 1)));
  std::latch held(1);
  ASSERT_TRUE(Ok(HoldBack(stream, held)));
  const auto receive = std::static_pointer_cast<Transfer>(
      ValueOf(receiver_->Post({Allocate(), {1, 0, 0}}, stream, Soon())));
  std::exchange(signaller, nullptr)->Close();
  importer_.connection.Tick();

  owner_.connection.Die(false);
  importer_.connection.Tick();
  EXPECT_TRUE(Refused(receive->Failure(), Code::kPeerLost, "has died"));
  held.count_down();
  importer_.connection.Tick();
  EXPECT_TRUE(Ok(stream.Synchronize(Soon())));
  EXPECT_EQ(PerProcess<StreamMonitor>().Acknowledge(stream, Soon()).code(), Code::kPeerLost);
  waiter->Close();
}

// Otherwise the search for a cycle through that wait would stop here, and the streams would hang.
TEST_F(MatchingTest, ATransferThatWasFailedInADeadlockStillSaysWhatItsStreamWaitsFor) {
  const auto memory = std::make_unique<ChannelMemory>();
  Slot slot{};
  Transfer second({.memory = memory.get()}, {&slot, {1, 0, 0}, Posting{1, 0, 1}});
  slot.blocked_by = 7;
  second.EndDeadlock();
  EXPECT_TRUE(second.Complete());
  EXPECT_EQ(second.AwaitsLabel(), 7);
  slot.first = 1;
  EXPECT_EQ(second.AwaitsLabel(), 0);
}

using TimelineTest = LibraryTest;

TEST_F(TimelineTest, AValueThatWasReachedStandsAfterItsSignallersDeathAndNoLaterOneComes) {
  const auto signaller = ValueOf(Timeline::Create(owner_.client, {}, true));
  const auto waiter = ValueOf(
      Timeline::Open(importer_.client, {}, ValueOf(signaller->Export({}, Soon())), false, Soon()));
  EXPECT_EQ(waiter->Wait(1, Now()).code(), Code::kTimeout);
  EXPECT_FALSE(waiter->Signal(1).ok());
  ASSERT_TRUE(Ok(signaller->Signal(5)));

  owner_.connection.Die(false);
  importer_.connection.Tick();
  EXPECT_TRUE(Ok(waiter->Wait(5, Now())));
  EXPECT_EQ(waiter->Wait(6, Soon()).code(), Code::kPeerLost);
  EXPECT_EQ(waiter->Value(), 5);
  waiter->Close();
  signaller->Close();
}

using StagingTest = LibraryTest;

TEST_F(StagingTest, UnusedRingsStayWithinTheLimitTogetherAndThePeerDropsThemToo) {
  constexpr size_t kKept = size_t{1} << 20;
  const auto own = std::make_shared<Staging>(owner_.client, kKept);
  const auto peers = std::make_shared<Staging>(importer_.client, kKept);
  std::vector<std::pair<std::weak_ptr<Region>, ObjectId>> opened;
  for (const size_t size : {kKept / 4, kKept / 2, kKept / 4, kKept, kKept}) {
    const std::shared_ptr<Region> ring = ValueOf(own->Take(size));
    const Token token = ValueOf(ring->Export(Token::Names::kMemory, {}, Soon()));
    opened.emplace_back(ValueOf(peers->OpenPeers(token, size, Soon())), token.id);
  }
  EXPECT_EQ(opened[0].second, opened[2].second);
  EXPECT_EQ(opened[3].second, opened[4].second);
  for (size_t i = 0; i < opened.size(); ++i) EXPECT_EQ(opened[i].first.expired(), i < 3) << i;
}

}  // namespace

}  // namespace peermap::internal
