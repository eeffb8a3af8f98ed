// A parent shares a buffer with its child, which reads it and answers in place. It uses the GPU if
// there is one. Run it as `peermap run -- ./share`.
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <iostream>
#include <stdexcept>

#include "peermap.hpp"

namespace {

void Owner(int peer) {
  const auto client = peermap::Client::Connect();
  const auto buffer = peermap::Buffer::Alloc(sizeof(int));
  const auto stream = peermap::Stream::Create();
  int value = 41;
  stream.Copy(buffer.data(), &value, sizeof value);
  stream.Synchronize();

  // A loan is returned when the peer has opened its token and closed the view.
  const peermap::Loan loan = client.Lend(buffer.data(), buffer.size());
  if (write(peer, &loan.token(), sizeof(peermap::Token)) < 0) throw std::runtime_error("no peer");
  loan.Wait(std::chrono::minutes(1));

  stream.Copy(&value, buffer.data(), sizeof value);
  stream.Synchronize();
  std::cout << "the peer answered " << value << '\n';
  client.Retire(buffer.data());
}

void Peer(int owner) {
  peermap::Token token{};
  if (recv(owner, &token, sizeof token, MSG_WAITALL) <= 0) throw std::runtime_error("no token");
  const auto client = peermap::Client::Connect();
  const peermap::View view = client.Open(token);
  const auto stream = peermap::Stream::Create(view.device());
  int value = 0;
  stream.Copy(&value, view.data(), sizeof value);
  stream.Synchronize();
  ++value;
  stream.Copy(view.data(), &value, sizeof value);
  stream.Synchronize();
}

}  // namespace

int main() try {
  std::array<int, 2> ends{};
  if (socketpair(AF_UNIX, SOCK_STREAM, 0, ends.data()) != 0) return 1;
  // Before either starts a GPU driver, which does not survive a fork.
  const pid_t child = fork();
  if (child < 0) return 1;
  close(ends[child == 0 ? 0 : 1]);
  if (child == 0) {
    Peer(ends[1]);
    return 0;
  }
  Owner(ends[0]);
  int status = 0;
  return waitpid(child, &status, 0) == child && status == 0 ? 0 : 1;
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
