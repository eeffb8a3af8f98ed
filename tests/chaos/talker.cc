// A worker's thread that holds conversations on channels: stamped messages in both directions, each
// followed by a signal that must not come if the message has not. Some end with collectives.
#include <algorithm>
#include <functional>
#include <numeric>
#include <optional>
#include <vector>

#include "tests/chaos/collectives.h"
#include "tests/chaos/memory.h"
#include "tests/chaos/worker.h"

namespace peermap::chaos {
namespace {

using std::chrono_literals::operator""ms;

constexpr size_t kMostMessages = 24;
constexpr Timeout kLeastPatience = 100ms;

struct Identity {
  uint32_t seat = 0;
  uint32_t life = 0;
};

class Talker {
 public:
  Talker(const Worker& worker, const Dice& dice) : worker_(worker), dice_(dice) {}

  void Run() {
    while (worker_.working()) {
      dice_.SleepUpTo(40ms);
      if (!Accept()) Invite();
    }
    worker_.client.Retire(Range{memory_.window.get(), kWindowWords * sizeof(uint32_t)}, kHang);
  }

 private:
  bool Accept() {
    for (size_t first = dice_.Below(kSeats), i = 0; i < kSeats; ++i) {
      const std::optional<Offer> offer = board_.seats[(first + i) % kSeats].invitation.Read();
      if (!offer || offer->words == 0 || !Lives({offer->seat, offer->life})) continue;
      auto options = detail::Sized<peermap_channel_options>();
      options.device = TestDevice();
      peermap_channel opened{};
      if (!worker_.Check(peermap_channel_open(
                             worker_.client.get(), &offer->token, &options,
                             dice_.OneIn(2) ? kPatient : Worker::ShortTimeout(dice_), &opened),
                         "opening a channel",
                         {PEERMAP_STALE, PEERMAP_TIMEOUT, PEERMAP_UNAVAILABLE})) {
        return false;
      }
      const Channel channel(opened);
      Identity self{worker_.index, worker_.life};
      // Its creator may just have given up waiting.
      if (Greet([&] { return channel.Send(&self, sizeof self, 0, stream_, kHang); })) {
        Talk(channel, {offer->seat, offer->life}, offer->stamp, false);
      }
      return true;
    }
    return false;
  }

  void Invite() {
    const Channel channel = worker_.client.CreateChannel({.device = TestDevice()});
    const Offer offer{.token = channel.Export({.timeout = kHang}),
                      .seat = worker_.index,
                      .life = worker_.life,
                      .stamp = static_cast<uint32_t>(dice_.Below(1U << 31)),
                      .words = 1};
    worker_.seat.invitation.Write(offer);
    Identity peer;
    const bool greeted =
        Greet([&] { return channel.Receive(&peer, sizeof peer, 0, stream_, patience_); });
    worker_.seat.invitation.Write({});
    // On a busy machine an answer takes longer.
    patience_ = greeted ? kLeastPatience : std::min<Timeout>(2 * patience_, 16 * kLeastPatience);
    if (greeted) Talk(channel, peer, offer.stamp, true);
  }

  bool Greet(const std::function<Request()>& post) {
    Request request;
    try {
      request = post();
    } catch (const Error& error) {
      if (error.code() != PEERMAP_TIMEOUT && error.code() != PEERMAP_UNAVAILABLE &&
          error.code() != PEERMAP_PEER_LOST)
        throw;
      return false;
    }
    const bool done = worker_.Check(peermap_request_synchronize(request.get(), kPatient, nullptr),
                                    "a greeting", {PEERMAP_PEER_LOST});
    Drain();
    return done;
  }

  // Both sides throw the same dice for what they must agree on.
  void Talk(const Channel& channel, Identity peer, uint32_t seed, bool invited) {
    Dice script{seed};
    const Timeline heard = worker_.client.CreateTimeline();
    const size_t messages = 1 + script.Below(kMostMessages);
    for (uint32_t number = 1; number <= messages; ++number) {
      const bool sends = script.OneIn(2) == invited;
      const size_t words = script.Below(kWindowWords + 1);
      try {
        Exchange(channel, sends, words, seed + number, heard, number);
      } catch (const Error& error) {
        if (error.code() != PEERMAP_PEER_LOST || Lives(peer)) {
          board_.Fail(std::string("a message gave ") + peermap_status_name(error.code()) + ": " +
                      error.what());
        }
        Drain();
        if (heard.GetValue() == number)
          board_.Fail("a signal passed for success behind a message that failed");
        ++board_.counts.lost_talks;
        return;
      }
    }
    if (!script.OneIn(3)) return;
    RunCollectives({.worker = worker_,
                    .rank = invited ? 1 : 0,
                    .seed = seed,
                    .peer_lives = [&] { return Lives(peer); },
                    .stamper = stamper_,
                    .exportable = memory_.window.get(),
                    .pageable = pageable_.data()});
    Drain();
  }

  void Exchange(const Channel& channel, bool sends, size_t words, uint32_t stamp,
                const Timeline& heard, uint32_t number) {
    const bool pageable = dice_.OneIn(4);
    const bool blocks = dice_.OneIn(2);
    uint32_t* data = pageable ? pageable_.data() : memory_.window.get();
    if (sends && pageable) std::iota(data, data + words, stamp);
    if (sends && !pageable && words != 0) stamper_.Write(data, words, stamp);
    const size_t size = (sends ? words : kWindowWords) * sizeof(uint32_t);
    const Request request = sends
                                ? (channel.*(blocks ? &Channel::Send : &Channel::StartSend))(
                                      data, size, 1, stream_, kHang)
                                : (channel.*(blocks ? &Channel::Receive : &Channel::StartReceive))(
                                      data, size, kAnyTag, stream_, kHang);
    // If the stream has been released already, this is refused.
    peermap_status status =
        blocks ? PEERMAP_OK : peermap_stream_wait_request(stream_.get(), request.get());
    if (status == PEERMAP_OK) status = peermap_stream_signal(stream_.get(), heard.get(), number);
    worker_.Check(status, "enqueuing behind a message", {PEERMAP_PEER_LOST});
    const TransferInfo info = request.Synchronize(kHang);
    heard.Wait(number, kHang);
    // ThreadSanitizer sees only this order, and would crawl through a suppressed race on every
    // word.
    stream_.Synchronize(kHang);
    if (sends) return;
    const bool intact = words == 0 || (pageable ? IsStamp({data, words}, stamp)
                                                : stamper_.Holds(data, words, stamp));
    if (!intact || info.size != words * sizeof(uint32_t)) board_.Fail("a message has wrong bytes");
    ++board_.counts.messages;
    if ((info.flags & PEERMAP_STAGED) != 0) ++board_.counts.staged_messages;
  }

  void Drain() const {
    worker_.Check(peermap_stream_synchronize(stream_.get(), kPatient), "synchronising a stream",
                  {PEERMAP_PEER_LOST});
  }

  bool Lives(Identity who) const { return board_.seats.at(who.seat).life == who.life; }

  const Worker& worker_;
  Board& board_ = worker_.board;
  Dice dice_;
  Timeout patience_ = kLeastPatience;
  Stamper stamper_;
  const Stream& stream_ = stamper_.stream();
  Allocator allocator_;
  Memory memory_ = allocator_.Allocate(dice_);
  std::vector<uint32_t> pageable_ = std::vector<uint32_t>(kWindowWords);
};

}  // namespace

void RunTalker(const Worker& worker, Dice dice) { Talker(worker, dice).Run(); }

}  // namespace peermap::chaos
