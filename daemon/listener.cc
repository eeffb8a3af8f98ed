#include "daemon/listener.h"

#include <sys/epoll.h>
#include <sys/socket.h>

#include <array>

#include "daemon/log.h"

namespace peermap::internal {
namespace {

Descriptor AcceptFrom(const Descriptor& listener) {
  return Descriptor::From(
      [&] { return accept4(listener.get(), nullptr, nullptr, SOCK_CLOEXEC | SOCK_NONBLOCK); });
}

Result<Credentials> CredentialsOf(const Descriptor& socket) {
  ucred peer{};
  socklen_t size = sizeof peer;
  if (getsockopt(socket.get(), SOL_SOCKET, SO_PEERCRED, &peer, &size) != 0) {
    return SystemFailure("cannot read a caller's credentials");
  }
  return Credentials{.uid = peer.uid, .pid = peer.pid};
}

}  // namespace

Listener::~Listener() {
  listening_ = nullptr;
  while (!connections_.empty()) Close(connections_.begin()->first);
}

Status Listener::Start(Descriptor socket) {
  spare_ = socket.Duplicate();
  PEERMAP_LET(listening_, loop_.Add(std::move(socket), EPOLLIN, [this] { Accept(); }));
  return {};
}

void Listener::Accept() {
  const Descriptor& listener = listening_->descriptor();
  Descriptor socket = AcceptFrom(listener);
  if (!socket) {
    if (errno != EMFILE && errno != ENFILE) return;
    Log(Level::kWarning, "turned a caller away: out of file descriptors; raise the limit");
    spare_ = {};
    AcceptFrom(listener);
    spare_ = listener.Duplicate();
    return;
  }
  const Result<Credentials> credentials = CredentialsOf(socket);
  if (!credentials.ok()) return;
  const uint64_t id = ++next_id_;
  // Edge-triggered, since peeking leaves the bytes where they are.
  auto watch =
      loop_.Add(std::move(socket), EPOLLIN | EPOLLRDHUP | EPOLLET, [this, id] { Sniff(id); });
  if (watch.ok()) connections_[id] = {.credentials = *credentials, .watch = std::move(*watch)};
}

void Listener::Sniff(uint64_t id) {
  Connection& connection = connections_.at(id);
  const Descriptor& socket = connection.watch->descriptor();
  if (!connection.speaks_frames) {
    std::array<char, 2> start{};
    const ssize_t count = recv(socket.get(), start.data(), start.size(), MSG_PEEK);
    if (count < std::ssize(start)) {
      if (socket.Await(EPOLLRDHUP, Deadline::In({}))) Close(id);
      return;
    }
    if (start == std::array{'P', 'R'}) {
      StartGrpc(id);
      return;
    }
    connection.speaks_frames = true;
  }
  ReadFirstFrame(id);
}

void Listener::ReadFirstFrame(uint64_t id) {
  Connection& connection = connections_.at(id);
  const Descriptor& socket = connection.watch->descriptor();
  do {
    auto received = connection.reader.Read(socket);
    if (!received.ok()) {
      Log(Level::kDebug, "dropped a connection from PID ", connection.credentials.pid, ": ",
          received.status().message());
    } else if (*received) {
      broker_.AdoptDescriptorConnection(socket.Duplicate(), connection.credentials,
                                        std::move(**received));
    } else {
      continue;
    }
    Close(id);
    return;
  } while (socket.Await(EPOLLIN, Deadline::In({})));
}

void Listener::StartGrpc(uint64_t id) {
  Connection& connection = connections_.at(id);
  const Descriptor& socket = connection.watch->descriptor();
  // gRPC does not say when a connection ends, so one copy of the socket stays here to tell.
  auto theirs = std::make_shared<Descriptor>(socket.Duplicate());
  auto watch = loop_.Add(socket.Duplicate(), EPOLLRDHUP, [this, id] { Close(id); });
  if (!*theirs || !watch.ok()) {
    Log(Level::kWarning, "turned a caller away: out of file descriptors; raise the limit");
    Close(id);
    return;
  }
  connection.watch = std::move(*watch);
  connection.grpc = std::make_shared<std::unique_ptr<GrpcConnection>>();
  janitor_.Post([this, theirs, grpc = connection.grpc, credentials = connection.credentials] {
    *grpc = GrpcConnection::Serve(std::move(*theirs), credentials, broker_);
  });
}

void Listener::Close(uint64_t id) {
  const auto closed = connections_.extract(id);
  if (const auto& grpc = closed.mapped().grpc) janitor_.Post([grpc] { *grpc = nullptr; });
}

}  // namespace peermap::internal
