#include "cli/node/local_names.h"

#include <algorithm>

#include "cli/node/processes.h"
#include "common/os/process_facts.h"
#include "console/output/failure.h"
#include "console/output/text.h"

namespace peermap::cli {

void LocalNames::SetDaemonsPidNamespace(uint64_t inode) {
  const uint64_t own = internal::OwnPidNamespace();
  sees_daemons_pids_ = inode == 0 || own == 0 || inode == own;
}

int32_t LocalNames::PidOf(const Process& process) {
  if (sees_daemons_pids_) return process.pid;
  const int32_t own_pid = process.who().own_pid;
  const auto [entry, added] = found_.try_emplace({own_pid, process.client}, 0);
  if (!added || own_pid == 0) return entry->second;
  if (!pids_by_own_pid_) pids_by_own_pid_ = PidsByOwnPid();
  // The own PID is only a claim, which must not make the operator end another process.
  for (auto [next, end] = pids_by_own_pid_->equal_range(own_pid); next != end; ++next) {
    if (ClientNumbersOf(next->second).contains(process.client)) return entry->second = next->second;
  }
  return 0;
}

void LocalNames::ForgetProcesses() {
  constexpr size_t kMostRemembered = 1 << 16;
  pids_by_own_pid_.reset();
  // A process that has only just joined may not have mapped its record yet.
  std::erase_if(found_, [](const auto& one) { return one.second == 0; });
  if (found_.size() > kMostRemembered) found_.clear();
}

std::string LocalNames::NameOf(const std::string& owners_name, const std::string& uuid) {
  if (uuid.empty()) return owners_name;
  const std::vector<Gpu>& gpus = monitor_.Latest().gpus;
  const auto known = std::ranges::find(gpus, uuid, &Gpu::uuid);
  if (known != gpus.end()) return known->name;
  // AMD's UUIDs are text, so they have few bits in each byte.
  return uuid.substr(0, owners_name.starts_with("hip") ? 22 : 12);
}

std::string LocalNames::DeviceForDaemon(const std::string& device) {
  const std::string wanted = internal::Lower(internal::Strip(device, " "));
  // That is how nvidia-smi spells the UUID of a MIG instance.
  if (wanted.starts_with("mig-")) return "GPU" + wanted.substr(3);
  // A longer run of digits is the start of a UUID.
  const bool is_number = !wanted.empty() && wanted.size() < 4 &&
                         wanted.find_first_not_of("0123456789/") == std::string::npos;
  if (!is_number && wanted.find(':') == std::string::npos) return device;
  std::vector<std::string> known;
  for (const Gpu& gpu : monitor_.Latest().gpus) {
    if (gpu.name == wanted || gpu.name.substr(gpu.name.find(':') + 1) == wanted) return gpu.uuid;
    known.push_back(gpu.name);
  }
  if (!known.empty()) {
    throw Failure(kExitUsage,
                  Concat("there is no GPU ", Printable(wanted), " here, only ", Join(known, ", ")));
  }
  // Without a vendor's library, the owners' own numbers are all there is.
  if (!is_number) return device;
  throw Failure(kExitUsage, Concat("neither NVML nor ROCm SMI shows a GPU ", wanted,
                                   " here; give the start of its UUID, as `peermap top` shows it"));
}

}  // namespace peermap::cli
