// A channel's shared memory. The peer can write anything here, so whatever is read from it is
// checked before it decides where memory is touched.
//
// Of a send and its matching receive, the one that is posted earlier is called the first, and the
// other the second. The first takes a slot and offers its memory. The second takes the offer, and
// its process makes the copy. So the GPU completes a transfer without help from a thread of either
// process.
#ifndef PEERMAP_CLIENT_CHANNELS_CHANNEL_MEMORY_H_
#define PEERMAP_CLIENT_CHANNELS_CHANNEL_MEMORY_H_

#include <array>
#include <atomic>
#include <cstddef>
#include <cstdint>

#include "client/backend/kernels/shape.h"
#include "client/sync/seat.h"
#include "common/protocol/token.h"

namespace peermap::internal {

inline constexpr int32_t kAnyTag = -1;

// What a send or a receive asks for.
struct Posting {
  uint64_t size = 0;
  int32_t tag = 0;
  uint8_t sends = 0;

  bool Matches(const Posting& other) const {
    if ((sends != 0) == (other.sends != 0)) return false;
    return tag == other.tag || (sends != 0 ? other.tag : tag) == kAnyTag;
  }
};

struct Offer {
  Posting posting;
  // Names the buffer, or the staging ring that replaces it. Unused if the buffer is empty.
  Token token;
};

// Why a transfer has failed.
enum class Fault : uint8_t {
  kNone,
  kPeerDied,
  kPeerClosed,
  kSpoilt,
  kAbandoned,
  kUnopened,
  kDeadlock
};

struct alignas(64) Slot {
  static constexpr uint8_t kFirst = 1;
  static constexpr uint8_t kSecond = 2;
  // More than any number of pieces.
  static constexpr uint64_t kDone = 1000;
  // Ends a deadlock, although that side's stream will still copy. The stream then writes kDone.
  static constexpr uint64_t kCopiesLater = kDone + 1;

  Offer offer;
  Posting taker;
  // How many pieces of the offered memory the first and the second have each finished, or kDone at
  // the end. Each cell is written only by that side's streams, unless those streams will never
  // write it.
  Cell first;
  Cell second;
  // For the first and for the second: tells its copy stream that the caller's stream has reached
  // the call. In a graph, they are the batons of a Link.
  std::array<Cell, 2> ready;
  // Who still uses the slot.
  std::atomic<uint8_t> users;
  std::atomic<uint8_t> taken;
  std::atomic<Fault> fault;
  // Whether the offer is of a ring, and whether either side has staged.
  uint8_t offers_ring;
  uint8_t staged;
  // Whether the offer was captured in a graph. A ring then holds the whole buffer.
  uint8_t captured;
  // For `first` and `second`.
  SleepFlag sleep;
  // The label of what blocks either side; see queue_deadlock.h.
  Cell blocked_by;
  // Of the offered buffer. A ring is contiguous.
  Shape shape;
  Cell link_state;
};

// What an end tells the other of itself, before it is `kOpen`.
struct EndFacts {
  BackendKind backend = BackendKind::kNone;
  // Nonzero if this end belongs to a different user than the creator.
  uint8_t guest = 0;
  PeerToPeer peer_to_peer = PeerToPeer::kNone;
  ClientId client = 0;
  int32_t own_pid = 0;
  uint32_t reachable_count = 0;
  Uuid device{};
  std::array<Uuid, 64> reachable{};
};

struct ChannelMemory {
  static constexpr uint64_t kLayout = 1;
  static constexpr size_t kSlots = 512;
  enum SeatState : uint8_t { kFree, kClaimed, kOpen, kClosed };

  struct End {
    EndFacts facts;
    // How often it has offered; for the other end to poll.
    std::atomic<uint32_t> offers;
    // Under `lock`: the slots whose offers have not been taken, in the order of their posting.
    uint32_t waiting_count;
    std::array<uint16_t, kSlots> waiting;
    std::array<Slot, kSlots> slots;
  };

  alignas(4096) uint64_t layout;
  std::atomic<uint32_t> lock;
  // For each end: 1 if its release knows of strided and captured offers.
  std::array<uint8_t, 2> revisions;
  // The creator's, and the opener's.
  alignas(64) std::array<Seat, 2> seats;
  std::array<End, 2> ends;
};

}  // namespace peermap::internal

#endif  // PEERMAP_CLIENT_CHANNELS_CHANNEL_MEMORY_H_
