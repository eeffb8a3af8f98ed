// peermapd: acquires the daemon's resources and hands them to the broker.
#include <fcntl.h>
#include <sys/epoll.h>
#include <sys/resource.h>
#include <sys/signalfd.h>
#include <unistd.h>

#include <algorithm>
#include <csignal>
#include <filesystem>

#include "common/version.h"
#include "daemon/broker.h"
#include "daemon/detach.h"
#include "daemon/event_loop.h"
#include "daemon/grpc_connection.h"
#include "daemon/listener.h"
#include "daemon/log.h"
#include "daemon/options.h"
#include "daemon/runtime_folder.h"

namespace peermap::internal {
namespace {

// Must come before any thread starts.
Descriptor CatchStopSignals() {
  static_cast<void>(signal(SIGPIPE, SIG_IGN));
  sigset_t stop;
  sigemptyset(&stop);
  sigaddset(&stop, SIGINT);
  sigaddset(&stop, SIGTERM);
  pthread_sigmask(SIG_BLOCK, &stop, nullptr);
  return Descriptor::From([&] { return signalfd(-1, &stop, SFD_CLOEXEC); });
}

// Raises the limit on descriptors, and gives quotas under which one user cannot take them all.
Limits DefaultLimits() {
  // A client has three on its sockets, a pidfd and its files, and a newcomer one more.
  constexpr size_t kPerConnection = 5 + kClientFiles;
  Limits limits;
  rlimit descriptors{};
  if (getrlimit(RLIMIT_NOFILE, &descriptors) != 0) return limits;
  descriptors.rlim_cur = descriptors.rlim_max;
  setrlimit(RLIMIT_NOFILE, &descriptors);
  limits.descriptors = std::min<size_t>(limits.descriptors, descriptors.rlim_max / 2);
  limits.connections =
      std::min<size_t>(limits.connections, descriptors.rlim_max / 3 / kPerConnection);
  return limits;
}

void SayReady(const Options& options) {
  if (options.ready_fd < 0) return;
  if (write(options.ready_fd, "\n", 1) != 1) Log(Level::kWarning, "nobody reads --ready-fd");
  close(options.ready_fd);
}

Status Serve(const Options& options) {
  if (options.ready_fd >= 0 && fcntl(options.ready_fd, F_GETFD) < 0) {
    return SystemFailure(Concat("--ready-fd ", options.ready_fd));
  }
  Descriptor signals = CatchStopSignals();
  PEERMAP_LET(const auto folder, RuntimeFolder::Claim(options.socket));
  PEERMAP_LET(Descriptor socket, folder->Listen());
  PEERMAP_LET(const auto loop, EventLoop::Create());
  PEERMAP_LET(const auto stop, loop->Add(std::move(signals), EPOLLIN, [&] { loop->Quit(); }));
  GrpcConnection::Initialize();
  Broker broker(*folder, *loop, options.policy);
  PEERMAP_TRY(broker.AwaitSurvivors());
  Listener listener(*loop, broker);
  PEERMAP_TRY(listener.Start(std::move(socket)));

  Log(Level::kInfo, "version ", kVersion, " is listening on ", options.socket);
  if (options.detach) PEERMAP_TRY(LogTo(options.socket + ".log"));
  SayReady(options);
  if (options.idle_exit) {
    broker.QuitWhenIdle(std::chrono::duration_cast<Deadline::Duration>(
        std::chrono::duration<double>(*options.idle_exit)));
  }
  loop->Run();
  Log(Level::kInfo, "stopping");
  return {};
}

int Main(int argc, char** argv) {
  Options options{.policy = {.limits = DefaultLimits()}};
  if (const auto exit_status = ParseOptions(argc, argv, &options)) return *exit_status;
  StartLog(options.log_level);
  if (options.detach) {
    if (!options.socket.empty()) options.socket = std::filesystem::absolute(options.socket);
    if (const auto exit_status = Detach(&options.ready_fd)) return *exit_status;
  }
  const Status status = Serve(options);
  if (options.detach && status.code() == Code::kUnavailable) {
    // Another was first.
    SayReady(options);
    return 0;
  }
  if (!status.ok()) Log(Level::kError, status.message());
  return status.ok() ? 0 : 1;
}

}  // namespace
}  // namespace peermap::internal

int main(int argc, char** argv) { return peermap::internal::Main(argc, argv); }
