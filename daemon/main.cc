// The entry point of peermapd. It handles signals, resource limits and the exit status.
#include <fcntl.h>
#include <sys/epoll.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/signalfd.h>
#include <unistd.h>

#include <array>
#include <csignal>
#include <filesystem>
#include <span>
#include <system_error>

#include "common/base/version.h"
#include "daemon/config/options.h"
#include "daemon/daemon.h"
#include "daemon/keeper/keeper.h"
#include "daemon/keeper/protocol.h"
#include "daemon/runtime/headroom.h"
#include "daemon/runtime/log.h"
#include "daemon/service/detach.h"

namespace peermap::internal {
namespace {

// A daemon that has been taken over runs again under this name, and only waits for a stop signal.
constexpr std::string_view kLingering = "peermapd (taken over)";

// Must be called before any thread starts.
sigset_t BlockStopSignals() {
  // With these ignored, writes fail with an error instead, and exited children are reaped.
  for (const int ignored : {SIGPIPE, SIGXFSZ, SIGCHLD}) static_cast<void>(signal(ignored, SIG_IGN));
  sigset_t stop;
  sigemptyset(&stop);
  sigaddset(&stop, SIGINT);
  sigaddset(&stop, SIGTERM);
  pthread_sigmask(SIG_BLOCK, &stop, nullptr);
  return stop;
}

Descriptor WatchStopSignals() {
  const sigset_t stop = BlockStopSignals();
  return Descriptor::From([&] { return signalfd(-1, &stop, SFD_CLOEXEC | SFD_NONBLOCK); });
}

// Returns an empty string if no signal has arrived.
std::string DescribeSender(const Descriptor& signals) {
  signalfd_siginfo signal{};
  if (read(signals.get(), &signal, sizeof signal) <= 0) return "";
  return Describe(Credentials{.uid = signal.ssi_uid, .pid = static_cast<int32_t>(signal.ssi_pid)});
}

size_t RaiseDescriptorLimit() {
  rlimit descriptors{};
  if (getrlimit(RLIMIT_NOFILE, &descriptors) != 0) return SIZE_MAX;
  descriptors.rlim_cur = descriptors.rlim_max;
  setrlimit(RLIMIT_NOFILE, &descriptors);
  return descriptors.rlim_max;
}

// Both exec and _exit close the daemon's file descriptors without running destructors, which would
// touch files that now belong to the successor.
[[noreturn]] void Leave(bool linger) {
  if (linger) {
    std::string name(kLingering);
    execv("/proc/self/exe", std::array<char*, 2>{name.data(), nullptr}.data());
    Log(Level::kError, SystemFailure("cannot linger").message());
  }
  _exit(0);
}

int ExitStatusOf(const Status& status) {
  if (!status.ok()) Log(Level::kError, status.message());
  return status.ok() ? 0 : 1;
}

void SayReady(const Options& options) {
  if (options.ready_fd < 0) return;
  if (write(options.ready_fd, "\n", 1) != 1) Log(Level::kWarning, "nobody reads --ready-fd");
  close(options.ready_fd);
}

Status Serve(const Options& options) try {
  if (options.ready_fd >= 0 && fcntl(options.ready_fd, F_GETFD) < 0) {
    return SystemFailure(Concat("--ready-fd ", options.ready_fd));
  }
  PEERMAP_LET(auto passed, TakePassedDescriptors());
  Descriptor signals = WatchStopSignals();
  // A daemon with --ready-fd was started by another program. It is not a systemd service, whatever
  // variables it has inherited.
  PEERMAP_LET(const auto manager, options.ready_fd < 0 ? ServiceManager::Find() : nullptr);
  PEERMAP_LET(const auto loop, EventLoop::Create());
  PEERMAP_LET(const auto watch, loop->Add(std::move(signals), EPOLLIN, [&] { loop->Quit(); }));
  GrpcConnection::Initialize();
  Daemon daemon(options, *loop, manager.get(), [&] { Leave(options.linger); });
  PEERMAP_TRY(daemon.Start(std::move(passed)));
  StartKeepingHeadroom();

  const std::string socket = daemon.settings().tenants.front().socket;
  const std::string listening =
      Concat("version ", kVersion, " is listening on ", Printable(socket));
  Log(Level::kInfo, listening);
  for (const TenantSettings& tenant : std::span(daemon.settings().tenants).subspan(1)) {
    Log(Level::kInfo, "tenant ", tenant.name, " is on ", tenant.socket);
  }
  if (const Status log = options.detach ? LogTo(socket + ".log") : Status(); !log.ok()) {
    // Keep running, because after a takeover this daemon may be the only holder of some memory.
    Log(Level::kWarning, log.message());
  }
  SayReady(options);
  if (manager) manager->Notify("READY=1\nSTATUS=" + listening);
  loop->Run();
  if (manager) manager->NotifyFirst("STOPPING=1");
  daemon.Stop(DescribeSender(watch->descriptor()));
  return {};
} catch (const std::system_error& error) {
  return Fail(Code::kExhausted, "cannot start a thread: ", error.what());
}

// The arguments are those of kKeeperProgram.
int KeepForDaemon(const std::string& main_socket, const std::string& socket_name) {
  prctl(PR_SET_NAME, kKeeperProgram.data());  // NOLINT(bugprone-suspicious-stringview-data-usage)
  CloseInherited(kKeeperLifeline);
  StartLog("info");
  // The keeper holds the memory even if it cannot log.
  static_cast<void>(LogTo(main_socket + ".log"));
  if (chdir("/") != 0) Log(Level::kWarning, "cannot leave the working folder");
  return ExitStatusOf(RunSpawnedKeeper(main_socket, socket_name, WatchStopSignals()));
}

// Opens /dev/null for each closed standard stream. Otherwise the daemon's own file descriptors
// would get those numbers, and be written to or replaced.
void OpenStandardStreams() {
  for (int number = STDIN_FILENO; number <= STDERR_FILENO; ++number) {
    if (fcntl(number, F_GETFD) < 0) open("/dev/null", O_RDWR);  // NOLINT(android-cloexec-open)
  }
}

int Main(int argc, char** argv) {
  OpenStandardStreams();
  if (argc == 1 && argv[0] == kLingering) {
    const sigset_t stop = BlockStopSignals();
    int signal = 0;
    return sigwait(&stop, &signal);
  }
  if (argc == 3 && argv[0] == kKeeperProgram) return KeepForDaemon(argv[1], argv[2]);

  Options options;
  if (const auto exit_status = ParseOptions(argc, argv, RaiseDescriptorLimit(), &options))
    return *exit_status;
  Settings& settings = options.configuration.settings;
  StartLog(settings.log_level);
  if (options.as_keeper)
    return ExitStatusOf(RunOwnKeeper(settings.tenants.front().socket, WatchStopSignals(),
                                     settings.keep_after_stop));
  // A stand-in is run through /proc/self/fd, so its process name would otherwise be a number.
  if (options.stand_in) prctl(PR_SET_NAME, "peermapd");
  if (options.detach) {
    for (TenantSettings& tenant : settings.tenants)
      tenant.socket = std::filesystem::absolute(tenant.socket);
    for (Assignment& one : options.configuration.assignments) {
      if (one.key == "socket") one.value = std::filesystem::absolute(one.value);
    }
    if (const auto exit_status = Detach(&options.ready_fd)) return *exit_status;
  }
  const Status status = Serve(options);
  if (options.detach && !options.take_over && status.code() == Code::kUnavailable) {
    // Another daemon is already running.
    SayReady(options);
    return 0;
  }
  return ExitStatusOf(status);
}

}  // namespace
}  // namespace peermap::internal

int main(int argc, char** argv) {
  const int status = peermap::internal::Main(argc, argv);
  // LeakSanitizer's exit handler needs the status of a child.
  static_cast<void>(signal(SIGCHLD, SIG_DFL));
  return status;
}
