#include "client/groups/job.h"

#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <charconv>
#include <cstdlib>
#include <vector>

#include "common/os/environment.h"

namespace peermap::internal {
namespace {

ino_t Namespace(const char* kind) {
  struct stat space{};
  stat(Concat("/proc/self/ns/", kind).c_str(), &space);
  return space.st_ino;
}

Result<int> Number(const char* name) {
  const std::string text = Variable(name);
  int number = 0;
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), number);
  if (error == std::errc() && end == text.data() + text.size()) return number;
  return Fail(Code::kInvalidArgument, name, " is \"", Printable(text), "\", not a number");
}

// The variables with the rank and the size on this node, from the innermost launcher.
constexpr std::array<std::pair<const char*, const char*>, 3> kLocalRanks{
    {{"LOCAL_RANK", "LOCAL_WORLD_SIZE"},
     {"OMPI_COMM_WORLD_LOCAL_RANK", "OMPI_COMM_WORLD_LOCAL_SIZE"},
     {"MPI_LOCALRANKID", "MPI_LOCALNRANKS"}}};
constexpr const char* kSlurmTasks = "SLURM_STEP_TASKS_PER_NODE";

bool SrunIsTheLauncher() {
  const auto is_set = [](const auto& names) { return !Variable(names.second).empty(); };
  return !Variable(kSlurmTasks).empty() && std::ranges::none_of(kLocalRanks, is_set);
}

// Slurm lists each node's tasks in a form such as "4(x2),3".
Result<int> CountSlurmTasks() {
  PEERMAP_LET(int node, Number("SLURM_NODEID"));
  const std::string list = Variable(kSlurmTasks);
  const char* end = list.data() + list.size();
  for (const char* next = list.data(); next < end; next = std::find(next, end, ',') + 1) {
    int tasks = 0;
    int nodes = 1;
    next = std::from_chars(next, end, tasks).ptr;
    if (std::string_view(next, end).starts_with("(x")) std::from_chars(next + 2, end, nodes);
    if (tasks <= 0 || nodes <= 0) break;
    if (node < nodes) return tasks;
    node -= nodes;
  }
  return Fail(Code::kInvalidArgument, kSlurmTasks, " is \"", Printable(list),
              "\", which lacks this node");
}

}  // namespace

std::string CurrentJob(bool uses_launchers_ranks) {
  // The innermost launcher first. Its first variable says that it is the one.
  const std::vector<std::vector<const char*>> launchers{
      {"PEERMAP_JOB"},
      {"TORCHELASTIC_RUN_ID", "TORCHELASTIC_RESTART_COUNT", "MASTER_ADDR", "MASTER_PORT"},
      {"PMIX_NAMESPACE", "PMIX_SERVER_TMPDIR"},
      {"OMPI_MCA_ess_base_jobid"}};
  for (const auto& variables : launchers) {
    if (Variable(variables[0]).empty()) continue;
    std::string job;
    for (const char* name : variables) job += Concat(Variable(name), "\n");
    // torchrun's defaults are the same in every container, each of which has ports of its own.
    const bool by_port = std::string_view(variables.back()) == "MASTER_PORT";
    return by_port ? Concat(job, Namespace("net")) : job;
  }
  if (uses_launchers_ranks && SrunIsTheLauncher()) {
    return Concat("step ", Variable("SLURM_JOB_ID"), ".", Variable("SLURM_STEP_ID"));
  }
  // Other launchers start a node's ranks from one process, which is no other job's.
  return Concat("parent ", getppid(), " in ", Namespace("pid"));
}

Result<Membership> CurrentMembership() {
  if (SrunIsTheLauncher()) {
    Membership membership;
    PEERMAP_LET(membership.rank, Number("SLURM_LOCALID"));
    PEERMAP_LET(membership.size, CountSlurmTasks());
    return membership;
  }
  for (const auto& [rank, size] : kLocalRanks) {
    if (Variable(size).empty()) continue;
    Membership membership;
    PEERMAP_LET(membership.rank, Number(rank));
    PEERMAP_LET(membership.size, Number(size));
    return membership;
  }
  return Fail(Code::kInvalidArgument, "no mpirun, torchrun or srun has started this process; give ",
              "the rank and the size in the options");
}

}  // namespace peermap::internal
