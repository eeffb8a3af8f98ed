#include "cli/node/processes.h"

#include <glob.h>

#include <algorithm>
#include <array>
#include <charconv>
#include <filesystem>
#include <span>
#include <sstream>
#include <utility>

#include "common/os/process_facts.h"
#include "console/output/text.h"

namespace peermap::cli {
namespace {

using internal::ReadProcFile;

// The numbers on one line of /proc/PID/status.
std::vector<uint32_t> StatusNumbers(const std::string& status, const std::string& field) {
  const size_t start = status.find("\n" + field + ":");
  if (start == std::string::npos) return {};
  std::istringstream words(status.substr(start + field.size() + 2));
  std::vector<uint32_t> numbers;
  for (uint32_t number = 0; words >> number;) numbers.push_back(number);
  return numbers;
}

}  // namespace

std::set<uint32_t> ClientNumbersOf(int32_t pid) {
  constexpr std::string_view kFolder = ".clients/";
  const std::string maps = ReadProcFile(pid, "maps");
  std::set<uint32_t> numbers;
  for (size_t at = 0; (at = maps.find(kFolder, at)) != std::string::npos;) {
    at += kFolder.size();
    uint32_t number = 0;
    std::from_chars(maps.data() + at, maps.data() + maps.size(), number, 16);
    if (number != 0) numbers.insert(number);
  }
  return numbers;
}

std::multimap<int32_t, int32_t> PidsByOwnPid() {
  std::multimap<int32_t, int32_t> pids;
  std::error_code error;
  for (std::filesystem::directory_iterator next("/proc", error), end; !error && next != end;
       next.increment(error)) {
    const std::string name = next->path().filename();
    int32_t pid = 0;
    std::from_chars(name.data(), name.data() + name.size(), pid);
    if (pid == 0) continue;
    const std::vector<uint32_t> nested = StatusNumbers(ReadProcFile(pid, "status"), "NSpid");
    pids.emplace(nested.empty() ? pid : static_cast<int32_t>(nested.back()), pid);
  }
  return pids;
}

bool IsDriversPidLocal(int32_t pid) {
  constexpr uint64_t kFirstPidNamespace = 0xEFFFFFFC;
  if (internal::OwnPidNamespace() == kFirstPidNamespace) return true;
  const std::string maps = ReadProcFile(pid, "maps");
  const auto is_mapped = [&](const char* file) { return maps.find(file) != std::string::npos; };
  const std::vector<uint32_t> leader = StatusNumbers(ReadProcFile(pid, "status"), "Tgid");
  return !leader.empty() && std::cmp_equal(leader[0], pid) &&
         std::ranges::any_of(
             std::array{"/dev/nvidia", "/dev/kfd", "/libcuda.so", "/libamdhip64.so"}, is_mapped);
}

Process LocalProcess(int32_t pid) {
  const std::vector<uint32_t> users = StatusNumbers(ReadProcFile(pid, "status"), "Uid");
  if (users.empty()) return {.uid = kUnknownUser};
  Identity identity{.facts = internal::FactsOfCgroups(ReadProcFile(pid, "cgroup"))};
  identity.facts.Set(internal::FactKey::kScript, internal::ScriptOf(ReadProcFile(pid, "cmdline")),
                     /*claimed=*/true);
  return {.pid = pid,
          .uid = users[0],
          .name = Printable(internal::Strip(ReadProcFile(pid, "comm"), "\n")),
          .identity = std::make_shared<Identity>(std::move(identity))};
}

std::vector<std::string> SocketsWithKeepers() {
  glob_t found{};
  // NOLINTNEXTLINE(concurrency-mt-unsafe): it is unsafe only when it expands a tilde
  glob("{/run/peermap*,/run/user/*/peermap,/tmp/peermap-*}/*.keepers/*", GLOB_BRACE, nullptr,
       &found);
  std::set<std::string> sockets;
  for (const std::string_view keeper : std::span(found.gl_pathv, found.gl_pathc)) {
    sockets.emplace(keeper.substr(0, keeper.rfind(".keepers/")));
  }
  globfree(&found);
  return {sockets.begin(), sockets.end()};
}

}  // namespace peermap::cli
