#include "tests/support/process.h"

#include <fcntl.h>
#include <poll.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <csignal>
#include <cstdlib>
#include <filesystem>
#include <stdexcept>
#include <system_error>
#include <thread>

// The fake GPU's streams signal through a second mapping of a word, so ThreadSanitizer cannot see
// that a host which reads the first comes after them. The host backend's streams are checked in
// full. NOLINTNEXTLINE(bugprone-reserved-identifier,readability-identifier-naming,cert-dcl*)
extern "C" const char* __tsan_default_suppressions() { return "race:tests/fake_gpu/stream.cc"; }

namespace peermap::testing {
namespace {

std::vector<std::string> ListProcFolder(pid_t pid, const char* folder) {
  std::vector<std::string> paths;
  std::error_code error;
  std::filesystem::directory_iterator entry("/proc/" + std::to_string(pid) + folder, error);
  for (; !error && entry != std::filesystem::directory_iterator(); entry.increment(error)) {
    paths.push_back(entry->path());
  }
  return paths;
}

// One letter for each thread, as ps prints it.
std::string ThreadStates(pid_t pid) {
  std::string states;
  for (const std::string& task : ListProcFolder(pid, "/task")) {
    const std::string stat = ReadFile(task + "/stat");
    const size_t name_end = stat.rfind(") ");
    if (name_end != std::string::npos) states += stat[name_end + 2];
  }
  return states;
}

void SignalAndAwait(pid_t pid, int signal, const char* states) {
  CheckCall(kill(pid, signal), "kill");
  if (!Eventually(
          [&] { return ThreadStates(pid).find_first_not_of(states) == std::string::npos; })) {
    throw std::runtime_error("a process did not heed signal " + std::to_string(signal));
  }
}

std::vector<char*> Pointers(std::vector<std::string>& strings) {
  std::vector<char*> pointers(strings.size() + 1);
  std::ranges::transform(strings, pointers.begin(), [](std::string& text) { return text.data(); });
  return pointers;
}

std::vector<std::string> MergeEnvironment(const Environment& changes) {
  std::vector<std::string> merged;
  for (char** entry = environ; *entry != nullptr; ++entry) {
    const std::string text = *entry;
    if (!changes.contains(text.substr(0, text.find('=')))) merged.push_back(text);
  }
  for (const auto& [name, value] : changes) {
    if (!value.empty()) merged.emplace_back(name).append("=").append(value);
  }
  return merged;
}

std::string ReadAll(const Descriptor& file) {
  std::string text;
  std::array<char, 16384> block{};
  while (true) {
    const ssize_t got =
        pread(file.get(), block.data(), block.size(), static_cast<off_t>(text.size()));
    if (got <= 0) return text;
    text.append(block.data(), got);
  }
}

}  // namespace

int CheckCall(long result, std::string_view what) {
  if (const int error = errno; result < 0) {
    throw std::system_error(error, std::generic_category(), std::string(what));
  }
  return static_cast<int>(result);
}

std::string GetEnv(const char* name) {
  const char* value = std::getenv(name);
  return value == nullptr ? "" : value;
}

void SetEnv(const Environment& environment) {
  for (const auto& [name, value] : environment) {
    CheckCall(value.empty() ? unsetenv(name.c_str()) : setenv(name.c_str(), value.c_str(), 1),
              name);
  }
}

bool Eventually(const std::function<bool()>& condition, std::chrono::milliseconds patience) {
  const auto deadline = std::chrono::steady_clock::now() + patience;
  for (std::chrono::microseconds pause(200);;
       pause = std::min(2 * pause, std::chrono::microseconds(20'000))) {
    const bool last_try = std::chrono::steady_clock::now() > deadline;
    if (condition()) return true;
    if (last_try) return false;
    std::this_thread::sleep_for(pause);
  }
}

bool Readable(int descriptor, std::chrono::milliseconds within) {
  pollfd wait{.fd = descriptor, .events = POLLIN};
  return poll(&wait, 1, static_cast<int>(within.count())) > 0;
}

Descriptor::~Descriptor() {
  if (fd_ >= 0) close(fd_);
}

TempFolder::TempFolder() : path_("/tmp/peermap-test-XXXXXX") {
  CheckCall(mkdtemp(path_.data()) == nullptr ? -1 : 0, "mkdtemp");
  CheckCall(chmod(path_.c_str(), S_ISVTX | ACCESSPERMS), "chmod");
}

TempFolder::~TempFolder() {
  std::error_code ignored;
  std::filesystem::remove_all(path_, ignored);
}

std::string ReadFile(const std::string& path) {
  return ReadAll(Descriptor(open(path.c_str(), O_RDONLY | O_CLOEXEC)));
}

size_t CountDescriptors(pid_t pid) { return ListProcFolder(pid, "/fd").size(); }
size_t CountThreads(pid_t pid) { return ListProcFolder(pid, "/task").size(); }
size_t CountBusyThreads(pid_t pid) {
  return std::ranges::count_if(ThreadStates(pid), [](char state) { return state != 'S'; });
}
void PauseProcess(pid_t pid) { SignalAndAwait(pid, SIGSTOP, "TtZ"); }
void KillProcess(pid_t pid) { SignalAndAwait(pid, SIGKILL, "Z"); }

std::string DescribeEnd(int wait_status) {
  return WIFEXITED(wait_status) ? "exit status " + std::to_string(WEXITSTATUS(wait_status))
                                : "signal " + std::to_string(WTERMSIG(wait_status));
}

pid_t StartProgram(const std::vector<std::string>& arguments, const Environment& environment,
                   int out, int err, int extra) {
  CheckCall(access(arguments.at(0).c_str(), X_OK), "cannot run '" + arguments[0] + "'");
  // The caller may have threads, so the child must not allocate.
  std::vector<std::string> words = arguments;
  std::vector<std::string> variables = MergeEnvironment(environment);
  const std::vector<char*> argv = Pointers(words);
  const std::vector<char*> envp = Pointers(variables);
  const pid_t pid = CheckCall(fork(), "fork");
  if (pid != 0) return pid;
  prctl(PR_SET_PDEATHSIG, SIGKILL);
  dup2(out, STDOUT_FILENO);
  dup2(err, STDERR_FILENO);
  if (extra >= 0) fcntl(dup2(extra, 3), F_SETFD, 0);
  execve(argv[0], argv.data(), envp.data());
  _exit(127);
}

ProgramResult RunProgram(const std::vector<std::string>& arguments, const Environment& environment,
                         std::chrono::milliseconds deadline) {
  const Descriptor out(CheckCall(memfd_create("stdout", MFD_CLOEXEC), "memfd_create"));
  const Descriptor err(CheckCall(memfd_create("stderr", MFD_CLOEXEC), "memfd_create"));
  // The program's own children share the file position, and must not overwrite each other.
  for (const int file : {out.get(), err.get()}) CheckCall(fcntl(file, F_SETFL, O_APPEND), "fcntl");
  const pid_t pid = StartProgram(arguments, environment, out.get(), err.get());
  int status = 0;
  if (!Eventually([&] { return waitpid(pid, &status, WNOHANG) == pid; }, deadline)) {
    kill(pid, SIGKILL);
    waitpid(pid, nullptr, 0);
    throw std::runtime_error(arguments[0] + " hung after printing: " + ReadAll(out) + ReadAll(err));
  }
  return {.exit_status = WIFEXITED(status) ? WEXITSTATUS(status) : 128 + WTERMSIG(status),
          .out = ReadAll(out),
          .err = ReadAll(err)};
}

}  // namespace peermap::testing
