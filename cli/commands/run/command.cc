#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <csignal>
#include <cstdlib>

#include "cli/commands/commands.h"
#include "cli/commands/run/mpi.h"
#include "console/output/failure.h"
#include "console/output/text.h"
#include "console/process/child.h"
#include "console/process/daemon_socket.h"
#include "console/process/private_daemon.h"
#include "peermap.hpp"

namespace peermap::cli {
namespace {

// Returns the socket that the user chose for the new daemon. $PEERMAP_SOCKET is ignored if a daemon
// already listens there, as happens when `run` is nested.
std::optional<std::string> ChosenSocket(const CommonOptions& options) {
  if (options.socket) return options.socket;
  std::optional<std::string> inherited = SocketFromEnvironment();
  if (inherited && IsListening(*inherited)) return std::nullopt;
  return inherited;
}

sigset_t AwaitedSignals() {
  sigset_t signals;
  sigemptyset(&signals);
  for (const int signal : {SIGCHLD, SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2, SIGALRM}) {
    sigaddset(&signals, signal);
  }
  for (int signal = SIGRTMIN; signal <= SIGRTMAX; ++signal) sigaddset(&signals, signal);
  return signals;
}

bool ShouldPassOn(const siginfo_t& info, pid_t job) {
  if (info.si_signo == SIGCHLD) return false;
  if (info.si_code != SI_KERNEL) return info.si_pid != job;
  // A terminal signals its whole foreground group, but tells only the session's leader of a
  // hang-up.
  const bool sent_to_group = info.si_signo == SIGINT || info.si_signo == SIGQUIT ||
                             (info.si_signo == SIGHUP && getsid(0) != getpid());
  return !sent_to_group || getpgid(job) != getpgrp();
}

// Returns the job's wait status. The awaited signals stay blocked afterwards, so that no signal
// interrupts the daemon's shutdown.
int RunJob(const std::vector<std::string>& command) {
  const sigset_t awaited = AwaitedSignals();
  sigset_t original;
  sigprocmask(SIG_BLOCK, &awaited, &original);
  Child job = Child::Fork(SIGTERM, [&] {
    const int error = Exec(command, original);
    PrintError("peermap", "cannot run " + command.front() + ": " + ErrorText(error));
    return error == ENOENT ? kExitNotFound : kExitCannotExecute;
  });
  while (true) {
    if (const std::optional<int> status = job.Wait()) return *status;
    siginfo_t info{};
    if (sigwaitinfo(&awaited, &info) > 0 && ShouldPassOn(info, job.pid())) {
      job.Signal(info.si_signo);
    }
  }
}

// Terminates this process with the job's signal. A shell stops a script after Ctrl-C only if its
// child was killed by the signal, so an exit code would not be enough.
int DieOf(int signal) {
  // A core dump of this process would overwrite the job's core dump.
  const rlimit no_core{};
  setrlimit(RLIMIT_CORE, &no_core);
  std::signal(signal, SIG_DFL);
  sigset_t only;
  sigemptyset(&only);
  sigaddset(&only, signal);
  sigprocmask(SIG_UNBLOCK, &only, nullptr);
  raise(signal);
  // This is reached as a container's PID 1, which cannot be killed from inside the container.
  return 128 + signal;
}

void WarnOfPersistentNames(const std::string& socket) try {
  constexpr std::chrono::milliseconds kPatience{500};
  const auto names = Client::Connect({.socket = socket, .timeout = kPatience}).ListNames(kPatience);
  const size_t count = std::ranges::count_if(
      names, [](const NameInfo& name) { return (name.flags & PEERMAP_PERSISTENT) != 0; });
  if (count == 0) return;
  PrintError("peermap", "the job's daemon ends, and with it " + Count(count, "persistent name") +
                            "; to keep memory, publish it outside `peermap run`");
} catch (
    const Error&) {  // NOLINT(bugprone-empty-catch): a daemon that does not answer has none to lose
}

}  // namespace

int RunCommand(const CommonOptions& options, const std::vector<std::string>& command, bool mpi) {
  int status = 0;
  try {
    const PrivateDaemon daemon(ChosenSocket(options));
    setenv(kSocketVariable, daemon.socket().c_str(), /*replace=*/1);
    if (mpi) PreloadMpiLayer();
    status = RunJob(command);
    WarnOfPersistentNames(daemon.socket());
  } catch (const std::exception& error) {
    throw Failure(kExitRunFailed, error.what());
  }
  return WIFEXITED(status) ? WEXITSTATUS(status) : DieOf(WTERMSIG(status));
}

}  // namespace peermap::cli
