// Translates between what a daemon calls processes and GPUs, and what the caller's own tools do.
#ifndef PEERMAP_CLI_NODE_LOCAL_NAMES_H_
#define PEERMAP_CLI_NODE_LOCAL_NAMES_H_

#include <chrono>
#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "cli/node/gpu_survey.h"
#include "cli/rpc/dump.h"

namespace peermap::cli {

class LocalNames {
 public:
  explicit LocalNames(std::chrono::nanoseconds timeout) : monitor_(timeout) {}

  GpuMonitor& monitor() { return monitor_; }
  // 0 if the daemon does not say.
  void SetDaemonsPidNamespace(uint64_t inode);
  bool sees_daemons_pids() const { return sees_daemons_pids_; }

  // The PID that the caller can give to `kill`, or 0. The process's `pid` is the daemon's.
  int32_t PidOf(const Process& process);
  // Call it when new processes may have joined.
  void ForgetProcesses();

  // Each process numbers the GPUs in its own way. This is the number that nvidia-smi or rocm-smi
  // shows, or else the start of the UUID.
  std::string NameOf(const std::string& owners_name, const std::string& uuid);
  // Turns such a name, or its number alone, into the UUID. Other text is returned unchanged.
  std::string DeviceForDaemon(const std::string& device);
  // Whether that leaves a number, which the daemon takes for each owner's own.
  bool IsOwnersNumber(const std::string& device) {
    return DeviceForDaemon(device).find(':') != std::string::npos;
  }

 private:
  GpuMonitor monitor_;
  bool sees_daemons_pids_ = true;
  std::optional<std::multimap<int32_t, int32_t>> pids_by_own_pid_;
  // By own PID and client number. A process that has ended keeps its entry.
  std::map<std::pair<int32_t, uint64_t>, int32_t> found_;
};

}  // namespace peermap::cli

#endif  // PEERMAP_CLI_NODE_LOCAL_NAMES_H_
