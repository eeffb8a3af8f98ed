// A ring of frames with one writer and three readers: a quick one, a slow one, and one that dies
// with a frame in its hands. The writer never waits for any of them. It uses the GPU if there is
// one. Run it as `peermap run -- ./ring`.
//
// A frame is a loan, so the writer knows when its slot is free again, and a timeline tells the
// readers' streams when it has been written.
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <chrono>
#include <csignal>
#include <cstdint>
#include <exception>
#include <iostream>
#include <stdexcept>
#include <thread>
#include <vector>

#include "peermap.hpp"

namespace {

using std::chrono_literals::operator""ms;

constexpr size_t kPixels = size_t{64} << 10;
constexpr size_t kFrameBytes = kPixels * sizeof(uint32_t);
constexpr uint32_t kFrames = 200;
constexpr auto kFrameTime = 5ms;

enum class Habit : uint8_t { kQuick, kSlow, kDying };
constexpr std::array kReaders{Habit::kQuick, Habit::kSlow, Habit::kDying};
// A reader holds one frame at a time, so one slot is always left besides the latest frame's.
constexpr size_t kSlots = kReaders.size() + 2;

struct Announcement {
  uint32_t number;
  peermap::Token token;
};

template <typename Message>
bool Receive(int socket, Message* message) {
  return recv(socket, message, sizeof *message, 0) == sizeof *message;
}

// A reader whose socket is full misses the message.
template <typename Message>
void Offer(int socket, const Message& message) {
  send(socket, &message, sizeof message, MSG_DONTWAIT | MSG_NOSIGNAL);
}

void Read(int writer, Habit habit) {
  const auto client = peermap::Client::Connect();
  const auto stream = peermap::Stream::Create();
  peermap::Token token{};
  if (!Receive(writer, &token)) throw std::runtime_error("no writer");
  const peermap::Timeline written = client.OpenTimeline(token);
  Offer(writer, true);

  std::vector<uint32_t> pixels(kPixels);
  int seen = 0;
  for (Announcement frame{}; Receive(writer, &frame);) {
    peermap::View view;
    try {
      view = client.Open(frame.token);
    } catch (const peermap::Error& error) {
      if (error.code() == PEERMAP_STALE) continue;  // The writer has moved on.
      throw;
    }
    if (habit == Habit::kDying) kill(getpid(), SIGKILL);
    if (habit == Habit::kSlow) std::this_thread::sleep_for(20 * kFrameTime);
    written.Wait(stream, frame.number);
    stream.Copy(pixels.data(), view.data(), kFrameBytes);
    stream.Synchronize();
    if (std::ranges::count(pixels, frame.number) != kPixels)
      throw std::runtime_error("a torn frame");
    ++seen;
  }
  std::cout << "the " << (habit == Habit::kSlow ? "slow" : "quick") << " reader saw " << seen
            << " whole frames\n";
}

void Write(const std::vector<int>& readers) {
  const auto client = peermap::Client::Connect();
  const auto stream = peermap::Stream::Create();
  const auto ring = peermap::Buffer::Alloc(kSlots * kFrameBytes);
  const peermap::Timeline written = client.CreateTimeline();
  for (const int reader : readers) Offer(reader, written.Export());
  for (const int reader : readers) {
    if (bool ready = false; !Receive(reader, &ready))
      throw std::runtime_error("a reader has failed");
  }

  std::array<peermap::Loan, kSlots> loans;
  std::vector<uint32_t> pixels(kPixels);
  for (uint32_t number = 1, slot = 0; number <= kFrames; ++number) {
    // Tickets that nobody has taken by now are for frames that are out of date.
    for (size_t tries = 0;; ++tries) {
      if (tries == 100 * kSlots) throw std::runtime_error("the writer would have to wait");
      slot = (slot + 1) % kSlots;
      if (loans[slot]) loans[slot].Withdraw();
      if (!loans[slot] || loans[slot].Returned()) break;
    }
    void* frame = static_cast<char*>(ring.data()) + (slot * kFrameBytes);
    stream.Synchronize();  // For `pixels`, which stands for a camera.
    std::ranges::fill(pixels, number);
    stream.Copy(frame, pixels.data(), kFrameBytes);
    written.Signal(stream, number);
    loans[slot] = client.Lend(frame, kFrameBytes, {.opens = kReaders.size()});
    for (const int reader : readers) Offer(reader, Announcement{number, loans[slot].token()});
    std::this_thread::sleep_for(kFrameTime);
  }
  stream.Synchronize();  // The last copy still reads `pixels`.
  std::cout << "the writer wrote " << kFrames << " frames without waiting\n";
  for (const int reader : readers) close(reader);
  client.Retire(ring.data());
}

}  // namespace

int main() try {
  std::vector<int> readers;
  // Before anyone starts a GPU driver, which does not survive a fork.
  for (const Habit habit : kReaders) {
    std::array<int, 2> ends{};
    if (socketpair(AF_UNIX, SOCK_SEQPACKET, 0, ends.data()) != 0) return 1;
    readers.push_back(ends[0]);
    if (fork() == 0) {
      for (const int other : readers) close(other);
      Read(ends[1], habit);
      return 0;
    }
    close(ends[1]);
  }
  Write(readers);
  bool failed = false;
  for (int status = 0; wait(&status) > 0;) failed |= WIFEXITED(status) && WEXITSTATUS(status) != 0;
  return failed ? 1 : 0;
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
