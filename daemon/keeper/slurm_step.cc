#include "daemon/keeper/slurm_step.h"

#include <fcntl.h>
#include <poll.h>
#include <sys/socket.h>
#include <unistd.h>

#include <array>
#include <csignal>
#include <filesystem>

#include "common/os/environment.h"
#include "daemon/keeper/spawn.h"

namespace peermap::internal {
namespace {

// It is less than a client's default timeout, after which a load would begin again.
constexpr auto kStepStartTime = std::chrono::seconds(25);

// The step ends with its task, so the task is neither of the two processes that may die. A takeover
// fails if the first step ends in the middle of it.
constexpr const char* kStepScript = R"(unset SLURM_STEP_ID
"$0" --as-keeper --socket "$1" &
for _ in 1 2 3; do "$0" --take-over --detach --idle-exit never --socket "$1" && break; sleep 1; done
exec sleep infinity)";

// Its arguments are srun's command, and its output is a socket to the daemon. It ends with the
// daemon. The status 127 means that there is no srun, and it then prints a line.
constexpr const char* kAskerScript = R"({ read -r _; kill -KILL 0; } <&1 &
pause=1
while "$@" >/dev/null; [ $? != 127 ]; do
  sleep $pause
  pause=$((pause < 60 ? 2 * pause : pause))
done
echo)";

}  // namespace

bool EndsWithSlurmStep(const std::string& main_socket) {
  return !Variable("SLURM_STEP_ID").empty() &&
         main_socket.ends_with(Concat("/job-", Variable("SLURM_JOB_ID"), ".sock"));
}

Result<std::unique_ptr<SlurmStepRequest>> SlurmStepRequest::Start(const std::string& main_socket) {
  // srun would take this step's other variables as options.
  std::vector<std::string> command{"sh", "-c", kAskerScript, "peermap-step", "env", "-i"};
  for (const char* name : {"PATH", "SLURM_CONF", "SLURM_CONF_SERVER"}) {
    if (!Variable(name).empty()) command.push_back(Concat(name, "=", Variable(name)));
  }
  std::error_code error;
  command.insert(
      command.end(),
      {"srun", "--jobid=" + Variable("SLURM_JOB_ID"), "--nodelist=" + Variable("SLURMD_NODENAME"),
       "--nodes=1", "--ntasks=1", "--overlap", "--cpu-bind=none", "--gres=none", "--mpi=none",
       "--job-name=peermap", "--input=none", "--output=none", "--error=none", "/bin/sh", "-c",
       kStepScript, std::filesystem::read_symlink("/proc/self/exe", error), main_socket});
  const Descriptor null = Descriptor::From([] { return open("/dev/null", O_RDWR | O_CLOEXEC); });
  std::array<int, 2> ends{};
  if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends.data()) != 0)
    return SystemFailure("cannot make a socket");
  Descriptor ours = Descriptor::From([&] { return ends[0]; });
  const Descriptor output = Descriptor::From([&] { return ends[1]; });
  // srun's errors go to the daemon's log.
  PEERMAP_LET(
      const pid_t asker,
      Spawn("/bin/sh", command, {{STDIN_FILENO, null.get()}, {STDOUT_FILENO, output.get()}}));
  return std::make_unique<SlurmStepRequest>(asker, std::move(ours));
}

SlurmStepRequest::SlurmStepRequest(pid_t asker, Descriptor output)
    : asker_(asker), output_(std::move(output)), patience_(Deadline::In(kStepStartTime)) {}

SlurmStepRequest::~SlurmStepRequest() {
  // The number of a group that has ended may be another's by now.
  if (output_.Await(POLLHUP, Deadline::In({}))) return;
  // srun has a child that cancels the step when srun dies, as it will with this step. So both go
  // now, and the child is stopped first so that it cannot notice.
  kill(-asker_, SIGSTOP);
  kill(-asker_, SIGKILL);
}

Status SlurmStepRequest::Refusal() const {
  const auto refuse = [](Code code, const char* cause) {
    return Fail(code, "the name would end with this Slurm step, since ", cause,
                "; to allow that, start the daemon or its ranks with PEERMAP_OUTLAST_STEP=off");
  };
  if (output_.Await(POLLIN, Deadline::In({})))
    return refuse(Code::kUnsupported, "the daemon has no srun on its PATH to get another step");
  return refuse(patience_.passed() ? Code::kExhausted : Code::kUnavailable,
                "Slurm has not yet granted the daemon a step (its log has srun's errors)");
}

}  // namespace peermap::internal
