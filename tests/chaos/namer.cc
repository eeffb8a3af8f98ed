// A worker's thread that fills, attaches, guards, updates, puts to sleep and removes a few names
// that all workers share. A name's metadata is the stamp of its memory.
#include <array>
#include <string>

#include "tests/chaos/memory.h"
#include "tests/chaos/worker.h"

namespace peermap::chaos {
namespace {

using std::chrono_literals::operator""ms;

constexpr std::array kNames{"first", "second", "third"};

class Namer {
 public:
  Namer(const Worker& worker, const Dice& dice) : worker_(worker), dice_(dice) {}

  void Run() {
    while (worker_.working()) {
      dice_.SleepUpTo(60ms);
      const std::string name = kNames.at(dice_.Below(kNames.size()));
      const size_t choice = dice_.Below(16);
      Excused([&] {
        if (choice == 0) return client_.RemoveName(name, {.timeout = Patience()});
        if (choice == 1) return Publish(name);
        if (choice == 2) return Nap(name);
        if (choice < 7) return Update(name);
        return choice < 11 ? ReadGuarded(name) : Read(name);
      });
    }
    own_ = {};
    for (const char* name : kNames) Excused([&] { client_.RemoveName(name, {.timeout = kHang}); });
  }

 private:
  // Others replace, remove and tear the names at any time.
  void Excused(const std::function<void()>& calls) {
    try {
      calls();
    } catch (const Error& error) {
      const bool slow = error.code() == PEERMAP_TIMEOUT || error.code() == PEERMAP_UNAVAILABLE;
      if (error.code() == PEERMAP_PEER_LOST) ++board_.counts.torn_names;
      if (slow ? patient_
               : !Worker::IsInjected(error) && error.code() != PEERMAP_NOT_FOUND &&
                     error.code() != PEERMAP_STALE && error.code() != PEERMAP_PEER_LOST &&
                     error.code() != PEERMAP_UNREACHABLE) {
        board_.Fail(std::string("a name gave ") + peermap_status_name(error.code()) + ": " +
                    error.what());
      }
    }
    patient_ = true;
  }

  Timeout Patience() {
    if (!dice_.OneIn(4)) return kHang;
    patient_ = false;
    return Timeout(Worker::ShortTimeout(dice_));
  }

  uint32_t NewStamp() { return dice_.Below(1U << 31); }

  void Publish(const std::string& name) {
    Buffer buffer = Buffer::Alloc(kWindowWords * sizeof(uint32_t), TestDevice());
    const uint32_t stamp = NewStamp();
    stamper_.Write(static_cast<uint32_t*>(buffer.data()), kWindowWords, stamp);
    const bool persistent = !dice_.OneIn(4);
    client_.Publish(
        name, {{buffer.data(), buffer.size()}},
        {.metadata = std::to_string(stamp), .persistent = persistent, .timeout = Patience()});
    if (!persistent) own_ = std::move(buffer);
  }

  void Update(const std::string& name) {
    const peermap::Claim claim = client_.BeginCoordinatedUpdate(name, Patience());
    const Attachment attached =
        client_.Attach(name, {.writable = true, .update = claim.get(), .timeout = Patience()});
    auto* words = static_cast<uint32_t*>(attached.GetRanges().at(0).data);
    const uint32_t stamp = NewStamp();
    // A kill in between leaves half of each stamp.
    stamper_.Write(words, kWindowWords / 2, stamp);
    dice_.SleepUpTo(10ms);
    stamper_.Write(words, kWindowWords, stamp);
    claim.CommitWhole(std::to_string(stamp), Patience());
    ++board_.counts.updates;
  }

  void Read(const std::string& name) {
    const auto [attached, claim] =
        dice_.OneIn(2) ? client_.AttachOrClaim(name, {.timeout = Patience()})
                       : AttachmentOrClaim{client_.Attach(name, {.timeout = Patience()})};
    if (claim) return Publish(name);
    Check(name, attached);
    if (!dice_.OneIn(4)) return;
    attached.Release();
    attached.Remap(Patience());
    Check(name, attached);
  }

  void Nap(const std::string& name) {
    try {
      client_.Sleep(name, {.timeout = Patience()});
    } catch (const Error& error) {
      // It has a reader without guards, or is not persistent.
      if (error.code() != PEERMAP_DENIED && error.code() != PEERMAP_UNSUPPORTED) throw;
    }
    client_.Wake(name, {.timeout = kHang});
  }

  void ReadGuarded(const std::string& name) {
    const Attachment attached = client_.Attach(name, {.timeout = Patience(), .guarded = true});
    const uint32_t stamp = std::stoul(std::string(attached.GetMetadata()));
    const auto holds = [&] {
      return stamper_.Holds(attached.GetRanges().at(0).data, kWindowWords, stamp);
    };
    for (int pass = 0; pass < 3; ++pass) {
      dice_.SleepUpTo(10ms);
      const Guard guard = attached.TakeGuard(stamper_.stream(), Patience());
      const bool held = holds();
      dice_.SleepUpTo(20ms);
      if (held != holds()) board_.Fail("a name has changed under a guard");
      if (held) ++board_.counts.attachments;
    }
  }

  // Wrong bytes are right only if the name has changed since it was attached.
  void Check(const std::string& name, const Attachment& attached) {
    const uint32_t stamp = std::stoul(std::string(attached.GetMetadata()));
    dice_.SleepUpTo(20ms);
    if (stamper_.Holds(attached.GetRanges().at(0).data, kWindowWords, stamp)) {
      ++board_.counts.attachments;
      return;
    }
    const Attachment again = client_.Attach(name, {.timeout = kHang});
    if (again.GetMetadata() == attached.GetMetadata()) board_.Fail("a ready name has wrong bytes");
  }

  const Worker& worker_;
  Board& board_ = worker_.board;
  const Client& client_ = worker_.client;
  Dice dice_;
  Stamper stamper_;
  // The memory of the last name that it published without persistence.
  Buffer own_;
  // Whether all of this step's calls had time enough.
  bool patient_ = true;
};

}  // namespace

void RunNamer(const Worker& worker, Dice dice) { Namer(worker, dice).Run(); }

}  // namespace peermap::chaos
