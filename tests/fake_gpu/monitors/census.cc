#include "tests/fake_gpu/monitors/census.h"

#include <fcntl.h>
#include <unistd.h>

#include <algorithm>
#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <set>
#include <string>

#include "tests/fake_gpu/block.h"

namespace peermap::fake_gpu {
namespace {

int NumberIn(const std::string& text) {
  return static_cast<int>(std::strtol(text.c_str(), nullptr, 10));
}

int OwnPidOf(int pid) {
  std::ifstream status("/proc/" + std::to_string(pid) + "/status");
  for (std::string line; std::getline(status, line);) {
    if (line.starts_with("NSpid:")) return NumberIn(line.substr(line.rfind('\t')));
  }
  return pid;
}

// The processes that map each file of the folder.
std::map<std::string, std::set<int>> FindMappers(const std::string& folder) {
  std::map<std::string, std::set<int>> mappers;
  for (const auto& process : std::filesystem::directory_iterator("/proc")) {
    const int pid = NumberIn(process.path().filename());
    if (pid == 0) continue;
    std::ifstream maps(process.path() / "maps");
    for (std::string line; std::getline(maps, line);) {
      const size_t at = line.find(folder);
      if (at != std::string::npos) mappers[line.substr(at)].insert(pid);
    }
  }
  return mappers;
}

}  // namespace

unsigned CountNodeDevices() {
  const char* folder = std::getenv("FAKE_GPU_DIR");
  if (folder == nullptr || !Block::UseFolder(folder)) return 0;
  const char* count = std::getenv("FAKE_GPU_DEVICES");
  return count != nullptr ? NumberIn(count) : 2;
}

Census TakeCensus(unsigned node_device) {
  Census census{.used_bytes = Block::UsedOn(static_cast<int>(node_device))};
  const char* folder = std::getenv("FAKE_GPU_DIR");
  if (census.used_bytes == 0 || folder == nullptr) return census;
  for (const auto& [path, pids] : FindMappers(folder)) {
    const int file = open(path.c_str(), O_RDONLY | O_CLOEXEC);
    if (file < 0) continue;
    const auto header = Block::HeaderOf(file);
    close(file);
    if (!header || header->charge == 0 || std::cmp_not_equal(header->node_device, node_device))
      continue;
    auto payer = std::ranges::find(pids, header->creator_pid, OwnPidOf);
    if (header->kind == BlockKind::kLegacy && pids.size() == 1) payer = pids.begin();
    if (payer != pids.end()) census.bytes_by_pid[*payer] += header->charge;
  }
  return census;
}

}  // namespace peermap::fake_gpu
