// Tracks what timelines and channels have queued on the process's streams. It ensures that no
// stream waits for a dead process, or reports a failure to its peers as success.
#ifndef PEERMAP_CLIENT_SYNC_STREAM_MONITOR_H_
#define PEERMAP_CLIENT_SYNC_STREAM_MONITOR_H_

#include <deque>
#include <map>
#include <memory>
#include <ranges>
#include <tuple>
#include <vector>

#include "client/sync/graphs.h"
#include "client/sync/operation.h"
#include "client/sync/seat.h"
#include "client/sync/stream_words.h"
#include "common/os/mutex.h"
#include "common/os/random.h"

namespace peermap::internal {

class Client;

// A timeline or a channel. Its methods are called under the StreamMonitor's mutex, often on the I/O
// thread, so they must not block or call a driver.
class Watched {
 public:
  virtual ~Watched() = default;
  // Looks for peers that are gone, and releases the waits for them.
  virtual void Patrol() = 0;
  // Called whenever its seat's gate may be about to open.
  virtual void BeforeRelease() {}
  virtual Seat& seat() = 0;
};

// Thread-safe.
class StreamMonitor {
 public:
  // A backend, a device context id, and a stream id.
  using StreamKey = std::tuple<BackendKind, uint64_t, uint64_t>;

  // Where a stream's next operation would lie in the hardware queues.
  enum class Room : uint8_t {
    kFree,
    // Perhaps behind another stream's wait, since streams have come to share queues.
    kShared,
    // Behind a wait of another stream, since such waits hold all the queues.
    kCrowded,
    // On one of the library's streams, behind unrelated work.
    kSharesStream,
  };

  struct Entry {
    std::shared_ptr<Operation> operation;
    Room room = Room::kFree;
    bool waits = false;
    // Whether the stream's later work depends on its outcome.
    bool decides = false;
    // Whether it can fail after the stream's last gate, and is checked again once it is passed.
    bool rechecked = false;
    // Whether peers treat it as proof that the stream's earlier work has been done.
    bool vouches = false;
    // The stream has got through the operation when the cell has that value.
    const Cell* end = nullptr;
    uint64_t end_value = 0;
    // Owns the cell `end`, unless that cell belongs to the operation.
    StreamWord word;
    std::shared_ptr<void> kept;
    // Set by Add.
    uint64_t sequence = 0;
    // Whether it has been failed to end a deadlock.
    bool ended = false;

    bool Passed() const { return *end >= end_value; }
    bool AwaitsCopy() const { return decides && operation->CopiesLater(); }
    bool SharesQueue() const { return room == Room::kCrowded || room == Room::kShared; }
  };

  static Result<StreamKey> KeyOf(Stream& stream);
  static ContextKey ContextOf(const StreamKey& key) { return {std::get<0>(key), std::get<1>(key)}; }

  // The client's I/O thread does the watching, for as long as the object lives.
  void Watch(Client& client, std::weak_ptr<Watched> watched);
  // Fails for a stream whose wait was released by a failure, until Acknowledge is called.
  // No graph is launched on a stream that is the library's `own`.
  Result<Room> Admit(const StreamKey& key, size_t queues, bool own);
  // Whether a stream in the key's device context has a wait that the write would end.
  bool Awaits(const StreamKey& key, const Cell& cell, uint64_t value);
  // Call this before any step of the operation is enqueued.
  void Add(const StreamKey& key, const DeviceContext& place, Entry entry);
  void Add(const ContextKey& context, const DeviceContext& place, std::shared_ptr<Replay> replay);
  // The sequence of the newest entry.
  uint64_t last_sequence();
  // Waits for the context's stream waits up to that sequence. A timeout describes one of them.
  Status AwaitWaits(const ContextKey& context, uint64_t last, Deadline deadline);
  // Drops the entries that the streams have passed.
  void Harvest();

  // For a stream that has finished its work. Returns and clears the failure that released its wait,
  // if there was one. The deadline is for a failed transfer's copy; see Operation::CopiesLater.
  Status Acknowledge(Stream& stream, Deadline deadline);
  // The device address of a word that is set to 1 before a failure releases the stream, and cleared
  // by Acknowledge.
  Result<uintptr_t> LostWord(Stream& stream);
  // What the stream is waiting for, or nothing.
  std::string Describe(Stream& stream);
  // For a stream that has just been created, and so has no part in any earlier loss.
  void Welcome(Stream& stream);
  void Forget(Stream& stream);

 private:
  // What is to be destroyed once the lock has been dropped.
  using Litter = std::vector<Entry>;

  struct Track {
    DeviceContext place;
    std::deque<Entry> entries;
    Status lost;
    StreamWord lost_word;
    bool destroyed = false;
    // Ticks since its stream last passed an entry.
    int stalled = 0;
    // How many of its entries wait, and how many are kCrowded or kShared.
    size_t waits = 0;
    size_t sharing = 0;
  };

  using Tracks = std::map<StreamKey, Track>;

  // The tracks in the key's device context.
  std::ranges::subrange<Tracks::iterator> NeighboursOf(const StreamKey& key)
      PEERMAP_REQUIRES(mutex_);
  void Tick();
  // Returns the first track of the next device context.
  Tracks::iterator EndDeadlocks(Tracks::iterator first) PEERMAP_REQUIRES(mutex_);
  void Pop(const StreamKey& key, Track& track, Litter* litter) PEERMAP_REQUIRES(mutex_);
  // Returns whether it found a new failure.
  bool NoticeFailure(const StreamKey& key, Track& track) PEERMAP_REQUIRES(mutex_);
  void Lose(const StreamKey& key, Track& track, const Status& why) PEERMAP_REQUIRES(mutex_);
  void FailGraphs(const ContextKey& context, const Status& why) PEERMAP_REQUIRES(mutex_);
  static void Spoil(Track& track);
  Status GraphsLoss(const StreamKey& key) const PEERMAP_REQUIRES(mutex_);
  // Runs on the background thread. Abandons the stream's operations if its device context has
  // failed.
  void CheckPlace(const StreamKey& key, const DeviceContext& place);
  // The same for the operations in the device context's graphs.
  void CheckGraphs(const ContextKey& context, const DeviceContext& place);

  Mutex mutex_;
  std::vector<std::weak_ptr<Watched>> watched_ PEERMAP_GUARDED_BY(mutex_);
  Tracks tracks_ PEERMAP_GUARDED_BY(mutex_);
  Graphs graphs_ PEERMAP_GUARDED_BY(mutex_);
  uint64_t ticks_ PEERMAP_GUARDED_BY(mutex_) = 0;
  uint64_t last_sequence_ PEERMAP_GUARDED_BY(mutex_) = Random<uint64_t>() >> 1;
};

}  // namespace peermap::internal

#endif  // PEERMAP_CLIENT_SYNC_STREAM_MONITOR_H_
