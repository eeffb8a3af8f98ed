// Host memory in the states that the tests of the service need.
#ifndef PEERMAP_TESTS_DAEMON_SCENES_H_
#define PEERMAP_TESTS_DAEMON_SCENES_H_

#include <gtest/gtest.h>
#include <sys/stat.h>

#include <csignal>
#include <cstring>
#include <filesystem>
#include <string>
#include <vector>

#include "peermap.hpp"
#include "tests/daemon/caller.h"
#include "tests/support/ranks.h"

namespace peermap::testing {

inline constexpr size_t kPage = 4096;

inline Buffer HostBuffer(size_t size = kPage) {
  return Buffer::Alloc(size, {PEERMAP_BACKEND_HOST, 0});
}

inline ProgramResult Cli(const std::string& socket, std::vector<std::string> words) {
  words.insert(words.begin(), CliProgram());
  return RunProgram(words, {{"PEERMAP_SOCKET", socket}});
}

// From a process that then leaves. The i-th of its allocations is filled with `first` + i.
inline void Persist(const std::string& socket, const std::string& name, size_t count = 1,
                    int first = 1) {
  RunAlone([&] {
    const Client client = Client::Connect({.socket = socket});
    std::vector<Buffer> buffers;
    std::vector<Range> ranges;
    for (size_t i = 0; i < count; ++i) {
      void* data = buffers.emplace_back(HostBuffer()).data();
      std::memset(data, first + static_cast<int>(i), kPage);
      ranges.push_back({data, kPage});
    }
    client.Publish(name, ranges, {.persistent = true});
  });
  ASSERT_TRUE(Eventually(
      [&] { return Json::Parse(Cli(socket, {"dump", "--json"}).out)["clients"].size() == 0; }));
}

inline void ExpectPersisted(const std::string& socket, const std::string& name, size_t count = 1,
                            int first = 1) {
  RunAlone([&] {
    const Attachment attached = Client::Connect({.socket = socket}).Attach(name);
    const std::vector<AttachedRange> ranges = attached.GetRanges();
    ASSERT_EQ(ranges.size(), count);
    for (size_t i = 0; i < count; ++i) {
      EXPECT_EQ(static_cast<const uint8_t*>(ranges[i].data)[kPage - 1],
                static_cast<uint8_t>(first + i));
    }
  });
}

// The status with which the call fails.
template <typename Call>
peermap_status StatusOf(Call call) {
  try {
    call();
    return PEERMAP_OK;
  } catch (const Error& error) {
    return error.code();
  }
}

// The message with which the call fails, or nothing.
template <typename Call>
std::string ErrorOf(Call call) {
  try {
    call();
    return "";
  } catch (const Error& error) {
    return error.what();
  }
}

inline bool IsRunning(pid_t pid) {
  const std::string facts = ReadFile("/proc/" + std::to_string(pid) + "/stat");
  return !facts.empty() && facts.at(facts.rfind(')') + 2) != 'Z';
}

// How many allocations of host memory the process has a descriptor of.
inline size_t CountAllocations(pid_t pid) {
  size_t count = 0;
  std::error_code error;
  for (const auto& entry :
       std::filesystem::directory_iterator("/proc/" + std::to_string(pid) + "/fd", error)) {
    const std::string target = std::filesystem::read_symlink(entry.path(), error);
    count += target.starts_with("/memfd:") && !target.starts_with("/memfd:peermapd") ? 1 : 0;
  }
  return count;
}

inline pid_t OnlyKeeperOf(const std::string& socket) {
  std::vector<pid_t> keepers;
  EXPECT_TRUE(Eventually([&] { return (keepers = KeepersOf(socket)).size() == 1; }))
      << keepers.size() << " keepers\n"
      << ReadFile(socket + ".log");
  return keepers.at(0);
}

// 0 if no daemon is healthy there.
inline pid_t DaemonAt(const std::string& socket) {
  const Json health = Json::Parse(Cli(socket, {"health", "--json"}).out);
  return health["daemon"].is_null() ? 0 : static_cast<pid_t>(health["daemon"]["pid"].integer());
}

// Stops whatever daemon serves the socket when this goes, and its keepers.
class Detached {
 public:
  explicit Detached(std::string socket) : socket_(std::move(socket)) {}
  Detached(const Detached&) = delete;
  Detached& operator=(const Detached&) = delete;
  ~Detached() {
    if (const pid_t pid = DaemonAt(socket_); pid != 0) KillProcess(pid);
    KillKeepers(socket_);
  }

 private:
  std::string socket_;
};

// The daemon may put a file back before its folder has been removed.
inline void RemoveAsACleanerWould(const std::filesystem::path& path) {
  std::error_code error;
  std::filesystem::remove_all(path, error);
  EXPECT_TRUE(!error || error == std::errc::directory_not_empty) << error.message();
}

}  // namespace peermap::testing

#endif  // PEERMAP_TESTS_DAEMON_SCENES_H_
