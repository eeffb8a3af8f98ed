// An operation that has been captured in a graph, and so runs any number of times.
//
// A graph repeats the same waits and writes, so counters are of no use to it. Instead, two sides
// hand each other *batons*. A baton is a cell whose low half is set by one side's stream, and
// awaited and cleared by the other's. The high half belongs to the hosts. It is normally 0. A
// negative value holds the waiting stream whatever the low half is, and 1 releases it for good.
#ifndef PEERMAP_CLIENT_SYNC_REPLAY_H_
#define PEERMAP_CLIENT_SYNC_REPLAY_H_

#include <deque>
#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <vector>

#include "client/sync/mover.h"
#include "client/sync/posted.h"

namespace peermap::internal {

// Joins a side that offers its buffer to the side that works on that buffer.
struct Link {
  // The bits of `state`. A side that has left never touches the link or the other's buffer again.
  static constexpr uint64_t kOffererLeft = 1;
  static constexpr uint64_t kWorkerLeft = 2;
  static constexpr uint64_t kFailed = 4;
  static constexpr uint64_t kRefused = 8;
  // From this bit on, a collective's worker notes its rank plus one.
  static constexpr int kWorkerShift = 8;

  // The batons from the offerer to the worker, and back.
  Cell* ready = nullptr;
  Cell* done = nullptr;
  Cell* state = nullptr;
  // What to add to these addresses for the stream's device.
  uintptr_t to_device = 0;

  // The offerer calls this before the worker can learn of the link.
  void Reset() const;
  // For a worker that will not take part.
  void Refuse() const { *state |= kWorkerLeft | kFailed | kRefused; }
};

// The capturing thread calls the first group of methods, and the StreamMonitor the second.
class Replay final : public Posted, public std::enable_shared_from_this<Replay> {
 public:
  struct Terms {
    // Why the other sides will never run again, apart from what their links say.
    std::function<Status()> loss;
    // Called once when it fails, before any stream is released.
    std::function<void()> on_failure;
    // For a collective: whether that rank is alive.
    std::function<bool(int)> lives = [](int /*rank*/) { return false; };
  };

  // The batch must be capturing. The result lasts as long as the graph.
  static Result<std::shared_ptr<Replay>> Begin(StreamBatch& batch, Terms terms);

  // Each of these enqueues a part of the protocol. An offerer calls Offer, and then AwaitWork at
  // least once unless the offer is `unawaited`. A worker calls AwaitOffers, and then EndWork.
  void Offer(StreamBatch& batch, std::span<const Link> links, bool unawaited);
  void AwaitWork(StreamBatch& batch);
  void AwaitOffers(StreamBatch& batch, std::span<const Link> links);
  void EndWork(StreamBatch& batch);
  // Puts the steps from here until End on a branch of the graph, which a wait for the request
  // joins.
  void Fork(StreamBatch& batch) { fork_ = batch.GetTips(); }
  // A worker's mover does nothing once the operation has failed.
  Mover& mover() { return mover_; }
  // The object is dropped on the I/O thread after the graph has ended.
  void Keep(std::shared_ptr<void> kept);
  // Ends the batch. If that fails, so does the operation.
  Status End(StreamBatch& batch);

  // ---- These never block or call a driver. ----

  bool destroyed() const { return *destroyed_; }
  bool failed() const { return failed_word_.cell() != 0; }
  // The reason why it must fail now, if there is one.
  Status Check();
  // Keeps it from telling any peer of a success. Fail must follow.
  void Silence();
  // Fails it for good, here and at the other sides. Its launches then skip their work, and a
  // worker's stream goes on without a wait. So silence all that may lie behind it first.
  void Fail();
  // After Fail, lets its waits through as soon as no other side can touch this side's buffers.
  void Release();
  // Leaves the links, and drops what it has kept.
  void Retire();

 private:
  struct Side {
    Link link;
    bool works;
    // When the other side's GPU has surely stopped, once that side is known to have gone.
    std::optional<Deadline> at_rest;

    Cell& awaited() const { return works ? *link.ready : *link.done; }
    Cell& given() const { return works ? *link.done : *link.ready; }
    uintptr_t AddressOf(const Cell& cell) const {
      return reinterpret_cast<uintptr_t>(&cell) + link.to_device;
    }
  };

  Replay(const StreamBatch& batch, Terms terms, StreamWord waiting, StreamWord failed);
  void EnqueueWait(StreamBatch& batch) override;
  void Add(std::span<const Link> links, bool works);
  // The sides that work, or those that offer.
  std::vector<Side> Sides(bool works);
  void Await(StreamBatch& batch, bool works);
  // Whether the other side has gone, and its GPU has stopped.
  static bool IsAtRest(Side& side, const Status& loss);

  // Holds 1 while a stream is in an offerer's wait, and 2 in a worker's.
  const StreamWord waiting_word_;
  const StreamWord failed_word_;
  const std::shared_ptr<std::atomic<bool>> destroyed_ = std::make_shared<std::atomic<bool>>();
  Mover mover_;
  std::optional<GraphTips> fork_;
  GraphTips last_steps_;
  bool unawaited_ = false;

  // Never held while calling a driver.
  Mutex mutex_;
  Terms terms_ PEERMAP_GUARDED_BY(mutex_);
  std::vector<Side> sides_ PEERMAP_GUARDED_BY(mutex_);
  std::vector<std::shared_ptr<void>> kept_ PEERMAP_GUARDED_BY(mutex_);
  bool broken_ PEERMAP_GUARDED_BY(mutex_) = false;
};

}  // namespace peermap::internal

#endif  // PEERMAP_CLIENT_SYNC_REPLAY_H_
