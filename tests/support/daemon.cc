#include "tests/support/daemon.h"

#include <fcntl.h>
#include <gtest/gtest.h>
#include <poll.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <csignal>
#include <iostream>
#include <stdexcept>
#include <utility>

namespace peermap::testing {
namespace {

std::string ProgramFrom(const char* variable) {
  std::string path = GetEnv(variable);
  if (path.empty()) throw std::runtime_error(std::string("set ") + variable + " to the program");
  return path;
}

}  // namespace

std::string DaemonProgram() { return ProgramFrom("PEERMAP_TEST_DAEMON"); }
std::string CliProgram() { return ProgramFrom("PEERMAP_TEST_CLI"); }

Daemon::Daemon(std::vector<std::string> extra_arguments)
    : socket_(folder_.path() + "/peermap.sock"), arguments_(std::move(extra_arguments)) {
  arguments_.insert(arguments_.begin(), {DaemonProgram(), "--socket", socket_, "--ready-fd", "3"});
  Start(arguments_);
}

Daemon::~Daemon() {
  // In this order: a later SIGCONT could cancel the stop that LeakSanitizer waits for at exit.
  kill(pid_, SIGCONT);
  kill(pid_, SIGTERM);
  int status = 0;
  if (!Eventually([&] { return waitpid(pid_, &status, WNOHANG) != 0; })) {
    ADD_FAILURE() << "peermapd ignored SIGTERM";
    kill(pid_, SIGKILL);
    waitpid(pid_, &status, 0);
  }
  EXPECT_TRUE(status == 0 || (WIFSIGNALED(status) && WTERMSIG(status) == SIGKILL))
      << "peermapd ended with " << DescribeEnd(status);
  if (::testing::Test::HasFailure()) std::cout << "peermapd's log:\n" << Log();
}

void Daemon::Start(const std::vector<std::string>& arguments) {
  const Descriptor log(CheckCall(
      open((folder_.path() + "/log").c_str(), O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC, 0644),
      "opening the daemon's log"));
  std::array<int, 2> ends{};
  CheckCall(pipe2(ends.data(), O_CLOEXEC), "pipe2");
  const Descriptor ready(ends[0]);
  {
    const Descriptor daemon_end(ends[1]);
    pid_ = StartProgram(arguments, {}, log.get(), log.get(), daemon_end.get());
  }
  pollfd wait{.fd = ready.get(), .events = POLLIN};
  poll(&wait, 1, std::chrono::milliseconds(kPatience).count());
  if ((wait.revents & POLLIN) == 0) {
    kill(pid_, SIGKILL);
    waitpid(pid_, nullptr, 0);
    throw std::runtime_error("peermapd did not start: " + Log());
  }
}

std::string Daemon::Log() const { return ReadFile(folder_.path() + "/log"); }
size_t Daemon::CountDescriptors() const { return testing::CountDescriptors(pid_); }
void Daemon::Kill() const { KillProcess(pid_); }
void Daemon::Pause() const { PauseProcess(pid_); }
void Daemon::Resume() const { CheckCall(kill(pid_, SIGCONT), "kill"); }

void Daemon::Restart() {
  Kill();
  waitpid(pid_, nullptr, 0);
  Start(arguments_);
}

void Daemon::TakeOver() {
  const pid_t old = pid_;
  std::vector<std::string> arguments = arguments_;
  arguments.emplace_back("--take-over");
  Start(arguments);
  // A rank is not its parent, and can only see that it has let go.
  int status = 0;
  EXPECT_TRUE(Eventually([&] { return waitpid(old, &status, WNOHANG) != 0; }));
  EXPECT_EQ(status, 0) << DescribeEnd(status);
}

Json Daemon::Dump(const std::vector<std::string>& filters) const {
  std::vector<std::string> command = {CliProgram(), "dump", "--json"};
  command.insert(command.end(), filters.begin(), filters.end());
  const ProgramResult result = RunProgram(command, {{"PEERMAP_SOCKET", socket_}});
  if (result.exit_status != 0) throw std::runtime_error("peermap dump failed: " + result.err);
  return Json::Parse(result.out);
}

}  // namespace peermap::testing
