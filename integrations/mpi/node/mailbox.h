// The memory that the ranks of a node share. docs/internals/mpi.md describes its use.
#ifndef PEERMAP_INTEGRATIONS_MPI_NODE_MAILBOX_H_
#define PEERMAP_INTEGRATIONS_MPI_NODE_MAILBOX_H_

#include <semaphore.h>

#include <array>
#include <atomic>
#include <compare>
#include <cstdint>

#include "integrations/mpi/buffers/gpu.h"

namespace peermap::mpi {

// MPI keeps the messages that have the same address in order.
struct Address {
  uint64_t communicator = 0;
  int32_t tag = 0;
  // The sender's number on the node.
  int32_t sender = 0;

  auto operator<=>(const Address&) const = default;
};

// A block that another process can open.
struct Exported {
  Token token;
  Layout layout;
};

// A message whose bytes stay on the GPU, while the host carries an empty message in its place.
struct alignas(64) Offer {
  enum State : uint32_t {
    kOffered,
    // The receiver asks the sender to copy the bytes to `target`.
    kInvited,
    // The receiver cannot read `source`, and asks for the bytes in host memory.
    kWanted,
    // One side is copying the bytes, and only that side may change the state.
    kCopying,
    // In the remaining states the sender's buffer is free. In this one, the bytes are in host
    // memory.
    kSpilled,
    kDone,
    kFailed,
  };

  // A message of up to this size is spilled into the mailbox, and a larger one into `spill`.
  static constexpr size_t kSmall = size_t{64} << 10;

  bool Change(State from, State to) { return state.compare_exchange_strong(from, to); }
  size_t size() const { return Block{0, source.layout}.size(); }

  std::atomic<State> state;
  // How many of the two sides still use the offer.
  std::atomic<uint32_t> users;
  // The offer that was put into the same inbox before it.
  uint32_t earlier;
  Address address;
  Uuid gpu;
  Exported source;
  Exported target;
  Token spill;
};

struct Mailbox {
  static constexpr uint32_t kOffers = 512;
  static constexpr size_t kVotes = 4096;

  // The latest offer to this rank. The offers of all ranks are numbered from 1.
  alignas(64) std::atomic<uint32_t> inbox;
  // Wakes the thread that spills this rank's offers.
  alignas(64) sem_t bell;
  // How many invitations this rank is serving.
  alignas(64) std::atomic<uint32_t> copying;
  // For each of some communicators: twice the number of its collectives so far, plus 1 if this
  // rank's buffers in the latest suit peermap's own collectives.
  alignas(64) std::array<std::atomic<uint64_t>, kVotes> votes;
  // This rank's offers to others.
  std::array<Offer, kOffers> offers;
  // Only the pages that are used take memory.
  alignas(4096) std::array<std::array<char, Offer::kSmall>, kOffers> small_spills;
};

// Counts the truly empty messages from one rank to another that have been sent and not yet
// received, by a hash of their address.
using Empties = std::array<std::atomic<uint32_t>, 64>;

}  // namespace peermap::mpi

#endif  // PEERMAP_INTEGRATIONS_MPI_NODE_MAILBOX_H_
