// Two processes on one device that do things in turn, through peermap and through the bare driver.
#ifndef PEERMAP_BENCH_PING_PONG_H_
#define PEERMAP_BENCH_PING_PONG_H_

#include <array>
#include <cstdint>
#include <map>
#include <memory>
#include <vector>

#include "bench/rank.h"
#include "console/process/worker.h"
#include "tests/support/raw_gpu.h"

namespace peermap::bench {

// What both do, `count` times.
struct Piece {
  enum Work : uint8_t {
    // A message each way.
    kPingPong,
    // A message from the partner, behind the one before.
    kStream,
    // The same, but started without waiting, as soon as fewer than `window` are in flight.
    kWindowed,
    // A signal each way.
    kHops,
    // A barrier of both.
    kBarrier,
    // A message each way, started without waiting, and then a wait for both.
    kExchange,
  };
  // What each process does after each message.
  enum Then : uint8_t { kNothing, kSynchronize, kKernel };

  // Messages take turns at this many buffers, so that no cache holds them.
  static constexpr size_t kBuffers = 7;

  Work work = kPingPong;
  Then then = kNothing;
  bool bare = false;
  size_t size = 0;
  int count = 0;
  int window = 0;
  // It is captured once, and each play launches the graph.
  bool in_graph = false;

  auto operator<=>(const Piece&) const = default;
};

// One of the two. The leader creates the channel, and makes all the bare driver's copies.
class Player {
 public:
  // `words` is a page that both share. `largest` is the largest message.
  Player(const Setup& setup, const cli::Link& other, bool leads, void* words, size_t largest);

  // Returns when its stream has ended the piece.
  void Play(const Piece& piece);
  // Captures its graph, if it has none yet.
  void Prepare(const Piece& piece);

 private:
  char* Slot(void* base, int index) const;
  void Enqueue(const Piece& piece);
  void Exchange(const Piece& piece);
  void Message(const Piece& piece, bool from_leader, int index);
  void BareMessage(const Piece& piece, bool from_leader, int index);
  void Window(const Piece& piece, int index);
  void Hop(const Piece& piece, bool from_leader);
  void BareWrite(size_t word, uint64_t value) const;
  void BareWait(size_t word, uint64_t value) const;
  CUstream native() const { return static_cast<CUstream>(stream_.native()); }

  const bool leads_;
  const size_t largest_;
  Rank rank_;
  std::unique_ptr<testing::RawGpu> gpu_;
  Stream stream_;
  std::shared_ptr<void> memory_;
  Channel channel_;
  Group group_;
  Timeline own_;
  Timeline others_;
  std::array<uint64_t, 2> hops_{};
  std::vector<Request> in_flight_;

  CUdeviceptr words_ = 0;
  CUdeviceptr partners_memory_ = 0;
  uint64_t bare_steps_ = 0;
  std::map<Piece, testing::Graph> graphs_;
};

// Starts the partner, and leads.
class PingPong {
 public:
  PingPong(const Setup& setup, size_t largest);

  // Nanoseconds for each message or signal.
  double Time(const Piece& piece);

 private:
  std::shared_ptr<void> words_;
  cli::Worker partner_;
  Player player_;
};

}  // namespace peermap::bench

#endif  // PEERMAP_BENCH_PING_PONG_H_
