// What tests need of the operating system: folders, descriptors, programs and patient waiting.
// Failures throw std::runtime_error.
#ifndef PEERMAP_TESTS_SUPPORT_PROCESS_H_
#define PEERMAP_TESTS_SUPPORT_PROCESS_H_

#include <sys/types.h>

#include <chrono>
#include <cstddef>
#include <functional>
#include <map>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

namespace peermap::testing {

// How long a test waits for what should happen at once, on a machine that is badly overloaded.
inline constexpr std::chrono::seconds kPatience{30};

// Variables to set. An empty value unsets one.
using Environment = std::map<std::string, std::string>;

// Gives `result`, or throws std::system_error from errno if it is negative.
int CheckCall(long result, std::string_view what);

// Empty if it is not set.
std::string GetEnv(const char* name);
// Only while the process has one thread.
void SetEnv(const Environment& environment);

// Polls until the condition holds. False if it never did.
[[nodiscard]] bool Eventually(const std::function<bool()>& condition,
                              std::chrono::milliseconds patience = kPatience);

// Whether it has something to read, or its other end has gone, within that time.
bool Readable(int descriptor, std::chrono::milliseconds within = {});

class Descriptor {
 public:
  Descriptor() = default;
  explicit Descriptor(int fd) : fd_(fd) {}
  Descriptor(Descriptor&& other) noexcept : fd_(std::exchange(other.fd_, -1)) {}
  Descriptor& operator=(Descriptor&& other) noexcept {
    const Descriptor old(std::exchange(fd_, std::exchange(other.fd_, -1)));
    return *this;
  }
  ~Descriptor();
  int get() const { return fd_; }

 private:
  int fd_ = -1;
};

// A new folder that every user may write in, with a path short enough for a socket.
class TempFolder {
 public:
  TempFolder();
  TempFolder(const TempFolder&) = delete;
  TempFolder& operator=(const TempFolder&) = delete;
  ~TempFolder();
  const std::string& path() const { return path_; }

 private:
  std::string path_;
};

// Empty if it cannot be read.
std::string ReadFile(const std::string& path);

// These take any process that the caller can see and signal, its child or not.
size_t CountDescriptors(pid_t pid);
size_t CountThreads(pid_t pid);
// Of its threads, those that are not asleep.
size_t CountBusyThreads(pid_t pid);
// Returns once every thread has stopped.
void PauseProcess(pid_t pid);
// Returns once every thread has gone. Does not reap it.
void KillProcess(pid_t pid);

// "exit status 3" or "signal 11", for what waitpid gives.
std::string DescribeEnd(int wait_status);

// Starts a program that is killed if the calling thread ends. Of the caller's descriptors it gets
// `out` and `err`, and `extra` as number 3.
pid_t StartProgram(const std::vector<std::string>& arguments, const Environment& environment,
                   int out, int err, int extra = -1);

struct ProgramResult {
  // 128 + the signal's number if one ended it.
  int exit_status = 0;
  std::string out;
  std::string err;
};

// Runs a program to its end. Past the deadline it kills it and throws.
ProgramResult RunProgram(const std::vector<std::string>& arguments,
                         const Environment& environment = {},
                         std::chrono::milliseconds deadline = 4 * kPatience);

}  // namespace peermap::testing

#endif  // PEERMAP_TESTS_SUPPORT_PROCESS_H_
