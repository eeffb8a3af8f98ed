#include "tests/cli/running.h"

#include <fcntl.h>
#include <sys/ioctl.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <termios.h>
#include <unistd.h>

#include <array>
#include <csignal>
#include <cstdlib>
#include <stdexcept>

namespace peermap::testing {

Running::Running(std::vector<std::string> command, const Environment& environment,
                 std::optional<TerminalSize> terminal) {
  Descriptor pipe_end;
  if (terminal) {
    end_ = Descriptor(CheckCall(posix_openpt(O_RDWR | O_NOCTTY | O_CLOEXEC), "posix_openpt"));
    CheckCall(unlockpt(end_.get()), "unlockpt");
    terminal_ = Descriptor(
        CheckCall(open(ptsname(end_.get()), O_RDWR | O_NOCTTY | O_CLOEXEC), "opening a terminal"));
    Resize(*terminal);
  } else {
    std::array<int, 2> ends{};
    CheckCall(pipe2(ends.data(), O_CLOEXEC), "pipe2");
    end_ = Descriptor(ends[0]);
    pipe_end = Descriptor(ends[1]);
  }
  for (const auto& [name, value] : environment) command.insert(command.begin(), name + "=" + value);
  command.insert(command.begin(), "/usr/bin/env");
  std::vector<char*> arguments(command.size() + 1);
  for (size_t i = 0; i < command.size(); ++i) arguments[i] = command[i].data();

  pid_ = CheckCall(fork(), "fork");
  if (pid_ != 0) return;
  prctl(PR_SET_PDEATHSIG, SIGKILL);
  for (const int signal : {SIGINT, SIGTSTP, SIGTTOU, SIGTTIN}) std::signal(signal, SIG_DFL);
  if (terminal) {
    setsid();
    ioctl(terminal_.get(), TIOCSCTTY, 0);
    dup2(terminal_.get(), STDIN_FILENO);
  }
  for (const int to : {STDOUT_FILENO, STDERR_FILENO}) {
    dup2((terminal ? terminal_ : pipe_end).get(), to);
  }
  execv(arguments[0], arguments.data());
  _exit(127);
}

Running::~Running() {
  if (pid_ == 0) return;
  kill(pid_, SIGKILL);
  waitpid(pid_, nullptr, 0);
}

bool Running::Read() {
  if (!Readable(end_.get())) return false;
  std::array<char, 65536> bytes{};
  const ssize_t count = read(end_.get(), bytes.data(), bytes.size());
  if (count > 0) output_.append(bytes.data(), count);
  return count > 0;
}

::testing::AssertionResult Running::Await(const std::string& piece) {
  const bool came = Eventually([&] {
    while (output_.find(piece, seen_) == std::string::npos) {
      if (!Read()) return false;
    }
    return true;
  });
  if (!came) {
    return ::testing::AssertionFailure() << "no \"" << piece << "\" in:\n"
                                         << output_.substr(seen_, 8192);
  }
  seen_ = output_.find(piece, seen_) + piece.size();
  return ::testing::AssertionSuccess();
}

std::string Running::Line() {
  const size_t start = output_.rfind('\n', seen_ - 1) + 1;
  EXPECT_TRUE(Await("\n"));
  return output_.substr(start, seen_ - start);
}

int Running::AwaitExit() {
  int status = 0;
  const bool ended = Eventually([&] {
    Read();
    return waitpid(pid_, &status, WNOHANG) == pid_;
  });
  if (!ended) throw std::runtime_error("the program did not end, after printing: " + output_);
  pid_ = 0;
  while (Read()) {
  }
  return WIFEXITED(status) ? WEXITSTATUS(status) : 128 + WTERMSIG(status);
}

void Running::Type(const std::string& keys) const {
  CheckCall(write(end_.get(), keys.data(), keys.size()), "typing");
}

void Running::Resize(TerminalSize size) const {
  const winsize window{static_cast<uint16_t>(size.rows), static_cast<uint16_t>(size.columns)};
  CheckCall(ioctl(end_.get(), TIOCSWINSZ, &window), "resizing a terminal");
}

bool Running::Echoes() const {
  termios settings{};
  CheckCall(tcgetattr(end_.get(), &settings), "tcgetattr");
  return (settings.c_lflag & ECHO) != 0 && (settings.c_lflag & ICANON) != 0;
}

}  // namespace peermap::testing
