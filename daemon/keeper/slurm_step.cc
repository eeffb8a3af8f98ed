#include "daemon/keeper/slurm_step.h"

#include <fcntl.h>
#include <unistd.h>

#include <csignal>
#include <cstdlib>
#include <filesystem>
#include <thread>

#include "common/os/descriptor.h"
#include "daemon/keeper/spawn.h"

namespace peermap::internal {
namespace {

// No client is served meanwhile.
constexpr auto kStepStartTime = std::chrono::seconds(10);
constexpr auto kStepPollInterval = std::chrono::milliseconds(5);

// The step ends with its task, so the task is neither of the two processes that may die. A takeover
// fails if the first step ends in the middle of it.
constexpr const char* kStepScript = R"(unset SLURM_STEP_ID
"$0" --as-keeper --socket "$1" &
for _ in 1 2 3; do "$0" --take-over --detach --idle-exit never --socket "$1" && break; sleep 1; done
exec sleep infinity)";

std::string SlurmVariable(const char* name) {
  const char* value = secure_getenv(name);
  return value != nullptr ? value : "";
}

}  // namespace

bool EndsWithSlurmStep(const std::string& main_socket) {
  return !SlurmVariable("SLURM_STEP_ID").empty() &&
         main_socket.ends_with(Concat("/job-", SlurmVariable("SLURM_JOB_ID"), ".sock"));
}

Status StartSlurmStep(const std::string& main_socket, const std::function<bool()>& keeper_listens) {
  // srun would take this step's other variables as options.
  std::vector<std::string> command{"env", "-i"};
  for (const char* name : {"PATH", "SLURM_CONF", "SLURM_CONF_SERVER"}) {
    if (!SlurmVariable(name).empty()) command.push_back(Concat(name, "=", SlurmVariable(name)));
  }
  std::error_code error;
  command.insert(command.end(),
                 {"srun", "--jobid=" + SlurmVariable("SLURM_JOB_ID"),
                  "--nodelist=" + SlurmVariable("SLURMD_NODENAME"), "--nodes=1", "--ntasks=1",
                  "--overlap", "--cpu-bind=none", "--gres=none", "--mpi=none", "--job-name=peermap",
                  "--input=none", "--output=none", "--error=none", "/bin/sh", "-c", kStepScript,
                  std::filesystem::read_symlink("/proc/self/exe", error), main_socket});
  const Descriptor null = Descriptor::From([] { return open("/dev/null", O_RDWR | O_CLOEXEC); });
  // Its errors go to the daemon's log.
  PEERMAP_LET(const pid_t srun, Spawn("/usr/bin/env", command,
                                      {{STDIN_FILENO, null.get()}, {STDOUT_FILENO, null.get()}}));

  Status outcome;
  for (const Deadline limit = Deadline::In(kStepStartTime); outcome.ok() && !keeper_listens();) {
    if (kill(srun, 0) != 0) return Fail(Code::kUnavailable, "srun has failed");
    if (limit.passed()) outcome = Fail(Code::kTimeout, "srun has not started it in time");
    std::this_thread::sleep_for(kStepPollInterval);
  }
  // srun has a child that cancels the step when srun dies, as it will with this step. So both go
  // now, and the child is stopped first so that it cannot notice.
  kill(-srun, SIGSTOP);
  kill(-srun, SIGKILL);
  return outcome;
}

}  // namespace peermap::internal
