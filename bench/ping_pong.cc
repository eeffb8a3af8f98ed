#include "bench/ping_pong.h"

#include <sys/mman.h>
#include <unistd.h>

#include <stdexcept>
#include <utility>

#include "bench/series.h"

namespace peermap::bench {
namespace {

constexpr size_t kWordsBytes = 4096;
// The partner's word, and the leader's, a cache line apart.
constexpr size_t kReady = 0;
constexpr size_t kDone = 8;
// Added to those in a graph.
constexpr size_t kGraphWords = 16;

std::shared_ptr<void> MapWords() {
  void* words =
      mmap(nullptr, kWordsBytes, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
  if (words == MAP_FAILED) throw std::runtime_error("cannot map a page");
  // The driver has it until the process ends.
  return {words, [](void* /*kept*/) {}};
}

}  // namespace

Player::Player(const Setup& setup, const cli::Link& other, bool leads, void* words, size_t largest)
    : leads_(leads),
      largest_(largest),
      rank_(setup),
      stream_(Stream::Create(setup.device)),
      memory_(Allocate(setup, Piece::kBuffers * largest)),
      own_(rank_.client().CreateTimeline()) {
  const Client& client = rank_.client();
  other.Send(own_.Export());
  others_ = client.OpenTimeline(other.Receive<Token>());
  if (leads) {
    channel_ = client.CreateChannel({.device = setup.device});
    other.Send(channel_.Export());
  } else {
    channel_ = client.OpenChannel(other.Receive<Token>(), {.device = setup.device});
  }
  if (leads) other.Send(getpid());
  group_ =
      client.JoinGroup(std::to_string(leads ? getpid() : other.Receive<pid_t>()),
                       {.rank = leads ? 0 : 1, .size = 2, .job = "bench", .device = setup.device});
  if (!setup.on_gpu()) return;

  gpu_ = testing::OpenRawCuda();
  gpu_->LaunchAdd(native(), memory_.get(), 1, 1);
  CheckCuda(Driver().cuMemHostRegister(words, kWordsBytes, CU_MEMHOSTREGISTER_DEVICEMAP));
  CheckCuda(Driver().cuMemHostGetDevicePointer(&words_, words, 0));
  if (leads) {
    CheckCuda(Driver().cuIpcOpenMemHandle(&partners_memory_, other.Receive<CUipcMemHandle>(),
                                          CU_IPC_MEM_LAZY_ENABLE_PEER_ACCESS));
  } else {
    CUipcMemHandle handle{};
    CheckCuda(Driver().cuIpcGetMemHandle(&handle, DevicePointer(memory_.get())));
    other.Send(handle);
  }
}

void Player::Prepare(const Piece& piece) {
  if (piece.in_graph) graphs_.try_emplace(piece, native(), [&] { Enqueue(piece); });
}

void Player::Play(const Piece& piece) {
  piece.in_graph ? graphs_.at(piece).Launch(native()) : Enqueue(piece);
  stream_.Synchronize();
}

void Player::Exchange(const Piece& piece) {
  const Request sent = channel_.StartSend(Slot(memory_.get(), 0), piece.size, 0, stream_);
  const Request received = channel_.StartReceive(Slot(memory_.get(), 1), piece.size, 0, stream_);
  sent.Wait(stream_);
  received.Wait(stream_);
}

void Player::Enqueue(const Piece& piece) {
  in_flight_.resize(piece.window);
  for (int i = 0; i < piece.count; ++i) {
    if (piece.work == Piece::kStream) Message(piece, false, i);
    if (piece.work == Piece::kWindowed) Window(piece, i);
    if (piece.work == Piece::kExchange) Exchange(piece);
    if (piece.work == Piece::kBarrier) group_.Barrier(stream_);
    if (piece.work == Piece::kBarrier && piece.then == Piece::kSynchronize) stream_.Synchronize();
    for (const bool from_leader : {true, false}) {
      if (piece.work == Piece::kPingPong) Message(piece, from_leader, 0);
      if (piece.work == Piece::kHops) Hop(piece, from_leader);
    }
  }
  for (Request& request : in_flight_) {
    if (request) std::exchange(request, {}).Wait(stream_);
  }
}

char* Player::Slot(void* base, int index) const {
  return static_cast<char*>(base) + (index % Piece::kBuffers * largest_);
}

void Player::Message(const Piece& piece, bool from_leader, int index) {
  if (piece.bare) {
    BareMessage(piece, from_leader, index);
  } else if (from_leader == leads_) {
    channel_.Send(Slot(memory_.get(), index), piece.size, 0, stream_);
  } else {
    channel_.Receive(Slot(memory_.get(), index), piece.size, 0, stream_);
  }
  if (piece.then == Piece::kKernel) gpu_->LaunchAdd(native(), memory_.get(), 1, 1);
  if (piece.then == Piece::kSynchronize) {
    piece.bare ? CheckCuda(Driver().cuStreamSynchronize(native())) : stream_.Synchronize();
  }
}

void Player::BareMessage(const Piece& piece, bool from_leader, int index) {
  // The floor of a stream of messages is the copies alone.
  const bool ordered = piece.work != Piece::kStream;
  // A graph repeats its values, so each side clears the word that it has waited for.
  const uint64_t step = piece.in_graph ? 1 : ++bare_steps_;
  const size_t ready = kReady + (piece.in_graph ? kGraphWords : 0);
  const size_t done = kDone + (piece.in_graph ? kGraphWords : 0);
  if (!leads_) {
    const int ahead = piece.work == Piece::kWindowed ? piece.window - 1 : 0;
    if (ordered) BareWrite(ready, step);
    if (ordered && index >= ahead) BareWait(done, step - ahead);
    if (piece.in_graph) BareWrite(done, 0);
    return;
  }
  const CUdeviceptr own = DevicePointer(Slot(memory_.get(), index));
  const CUdeviceptr far = partners_memory_ + (own - DevicePointer(memory_.get()));
  if (ordered) BareWait(ready, step);
  if (piece.in_graph) BareWrite(ready, 0);
  CheckCuda(Driver().cuMemcpyAsync(from_leader ? far : own, from_leader ? own : far, piece.size,
                                   native()));
  if (ordered) BareWrite(done, step);
}

void Player::Window(const Piece& piece, int index) {
  if (piece.bare) return BareMessage(piece, false, index);
  Request& request = in_flight_.at(index % piece.window);
  if (request) request.Wait(stream_);
  char* data = Slot(memory_.get(), index);
  request = leads_ ? channel_.StartReceive(data, piece.size, 0, stream_)
                   : channel_.StartSend(data, piece.size, 0, stream_);
}

void Player::Hop(const Piece& piece, bool from_leader) {
  const bool signals = from_leader == leads_;
  if (piece.bare) {
    const size_t word = from_leader ? kDone : kReady;
    signals ? BareWrite(word, ++bare_steps_) : BareWait(word, ++bare_steps_);
  } else {
    signals ? own_.Signal(stream_, ++hops_[0]) : others_.Wait(stream_, ++hops_[1]);
  }
}

void Player::BareWrite(size_t word, uint64_t value) const {
  CheckCuda(Driver().cuStreamWriteValue64(native(), words_ + (word * sizeof value), value, 0));
}

void Player::BareWait(size_t word, uint64_t value) const {
  CheckCuda(Driver().cuStreamWaitValue64(native(), words_ + (word * sizeof value), value,
                                         CU_STREAM_WAIT_VALUE_GEQ));
}

PingPong::PingPong(const Setup& setup, size_t largest)
    : words_(MapWords()),
      partner_({"the partner", kPeerTimeout},
               [&](const cli::Link& leader) {
                 Player player(setup, leader, false, words_.get(), largest);
                 while (true) {
                   const auto piece = leader.Receive<Piece>();
                   player.Prepare(piece);
                   leader.Signal();
                   player.Play(piece);
                   leader.Signal();
                 }
               }),
      player_(setup, partner_.link(), true, words_.get(), largest) {}

double PingPong::Time(const Piece& piece) {
  partner_.link().Send(piece);
  partner_.ReceiveText();
  player_.Prepare(piece);
  const double time = Nanoseconds([&] { player_.Play(piece); });
  partner_.ReceiveText();
  const bool both_ways = piece.work == Piece::kPingPong || piece.work == Piece::kHops;
  return time / (piece.count * (both_ways ? 2 : 1));
}

}  // namespace peermap::bench
