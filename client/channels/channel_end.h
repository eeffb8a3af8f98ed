// One end of a channel.
#ifndef PEERMAP_CLIENT_CHANNELS_CHANNEL_END_H_
#define PEERMAP_CLIENT_CHANNELS_CHANNEL_END_H_

#include <deque>
#include <memory>
#include <optional>

#include "client/channels/post_last_wait.h"
#include "client/channels/reach.h"
#include "client/channels/transfer.h"
#include "client/connection/timed_lock.h"
#include "client/sync/replay.h"
#include "common/os/mutex.h"

namespace peermap::internal {

// What the application has asked of a channel.
struct Message {
  uintptr_t data = 0;
  Posting posting;
  // Whether the stream's later work waits for it.
  bool blocks = true;
  Shape shape;
};

struct EndTerms {
  Backends::Device device{};
  HandlePolicy policy;
  // The rank at the other end, in a group.
  std::optional<int> peer_rank;
};

// Its transfers keep it alive until they are complete. Thread-safe.
class ChannelEnd final : public Watched, public std::enable_shared_from_this<ChannelEnd> {
 public:
  // ---- channel_end.cc ----

  static Result<std::shared_ptr<ChannelEnd>> Create(std::shared_ptr<Client> client,
                                                    const EndTerms& terms);
  static Result<std::shared_ptr<ChannelEnd>> Open(std::shared_ptr<Client> client,
                                                  const Token& token, const EndTerms& terms,
                                                  Deadline deadline);
  ChannelEnd(const ChannelEnd&) = delete;
  ChannelEnd& operator=(const ChannelEnd&) = delete;
  ~ChannelEnd() override;

  Result<Token> Export(const Access& access, Deadline deadline);
  const HandlePolicy& policy() const { return policy_; }
  // Nothing more will be posted.
  void Close();

  void Patrol() override;
  void BeforeRelease() override;
  Seat& seat() override { return memory_.seats.at(side_); }

  // For the message of a timeout.
  std::string Describe(const Posting& posting, bool matched) const;
  // For a transfer in a graph: its link, and why the other end will never run its side again.
  Link LinkOf(Slot& slot) const;
  Status LossOf(const Slot& slot) const;
  // It is called when such a transfer fails. Set it before anything is posted.
  void OnGraphFailure(std::function<void()> callback) { on_graph_failure_ = std::move(callback); }
  const std::function<void()>& on_graph_failure() const { return on_graph_failure_; }

  // ---- posting.cc ----

  // The deadline bounds the waits for the peer to open the channel, for the daemon, and for a free
  // slot.
  Result<std::shared_ptr<Posted>> Post(const Message& message, Stream& stream, Deadline deadline);
  // Waits for a send that a receive with this tag would match.
  Result<Posting> Probe(int32_t tag, Deadline deadline);

 private:
  class SharedLock;

  // A message whose buffer has been checked.
  struct Checked {
    Posting posting;
    Block buffer;
    Range extent;
    bool captured = false;
  };

  // The offer and route of a transfer that is posted before its match.
  struct Prepared {
    Token token;
    Route route;
    size_t slot = 0;
  };

  ChannelEnd(std::shared_ptr<Region> region, const EndTerms& terms, const DeviceContext& place);
  // ---- channel_end.cc ----
  static Result<std::shared_ptr<ChannelEnd>> Join(std::shared_ptr<Region> region,
                                                  const EndTerms& terms, Deadline deadline);
  Seat& peer_seat() const { return memory_.seats.at(1 - side_); }
  ChannelMemory::End& own() const { return memory_.ends.at(side_); }
  ChannelMemory::End& peer() const { return memory_.ends.at(1 - side_); }
  Status AwaitPeer(Deadline deadline);
  void Track(const std::shared_ptr<Transfer>& transfer);
  void DropComplete();

  // ---- posting.cc: under `posting_` ----
  // Nothing if the message needs a new offer and no slot is free.
  Result<std::optional<Matched>> Match(const Checked& message, Deadline deadline);
  // The index of the first match among the peer's waiting offers. The caller must hold the
  // SharedLock.
  std::optional<size_t> FindMatch(const Posting& posting) const;
  // Spins briefly, and returns whether the peer made a new offer meanwhile.
  bool AwaitOffer(uint32_t seen, bool captured);
  std::optional<size_t> FindFreeSlot();
  Matched Publish(const Checked& message, Prepared prepared);
  Result<Matched> Take(Slot& slot, const Checked& message, Deadline deadline);
  Mooring Moor();

  // ---- routing.cc: under `posting_` ----
  Status RouteAsFirst(const Checked& message, Prepared* prepared, Deadline deadline);
  Result<Route> RouteAsSecond(const Slot& slot, const Offer& offer, const Checked& message,
                              Deadline deadline);

  const std::shared_ptr<Region> region_;
  ChannelMemory& memory_;
  const size_t side_;
  const Reach reach_;
  const std::optional<int> peer_rank_;
  const std::shared_ptr<Staging> staging_;
  uintptr_t device_base_ = 0;
  HandlePolicy policy_;
  // Whether the end was made before its context had copy streams.
  bool lacks_setup_ = false;
  std::shared_ptr<void> death_flag_;
  std::function<void()> on_graph_failure_;

  // Lets one thread at a time match. It is released before the transfer is enqueued.
  TimedLock posting_;
  // Set once the peer has opened its end.
  std::unique_ptr<Audience> audience_;
  bool yields_ = false;
  PostLastWait post_last_;
  size_t next_slot_ = 0;

  // Never held while blocking.
  Mutex mutex_;
  Access admitted_ PEERMAP_GUARDED_BY(mutex_);
  std::deque<std::shared_ptr<Transfer>> incomplete_ PEERMAP_GUARDED_BY(mutex_);
  // The time after which the dead peer's GPU can no longer be copying.
  std::optional<Deadline> peer_at_rest_ PEERMAP_GUARDED_BY(mutex_);
};

// What a peermap_channel stands for. A channel to oneself has both of its ends.
struct Channel {
  Channel() = default;
  explicit Channel(const std::shared_ptr<ChannelEnd>& end) : sender(end), receiver(end) {}
  Channel(const Channel&) = delete;
  Channel& operator=(const Channel&) = delete;
  ~Channel() {
    if (sender) sender->Close();
    if (receiver) receiver->Close();
  }

  std::shared_ptr<ChannelEnd> sender;
  std::shared_ptr<ChannelEnd> receiver;
};

}  // namespace peermap::internal

#endif  // PEERMAP_CLIENT_CHANNELS_CHANNEL_END_H_
