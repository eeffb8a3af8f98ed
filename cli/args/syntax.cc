#include "cli/args/syntax.h"

#include <utility>

#include "cli/args/completion.h"
#include "cli/args/options.h"
#include "common/base/version.h"
#include "console/output/failure.h"
#include "console/output/text.h"

namespace peermap::cli {
namespace {

using Given = const Arguments&;

Filter FilterOf(Given given) { return {.device = given.device.value_or(""), .pid = given.pid}; }

// Adds the options of a subcommand that waits for a daemon.
Command Calling(int timeout_seconds, Command command) {
  command.timeout = std::chrono::seconds(timeout_seconds);
  command.options.insert(command.options.begin(), SocketOption());
  command.options.push_back(TimeoutOption(command.timeout));
  return command;
}

Command Program() {
  return {.name = "peermap",
          .summary = "Share GPU memory and events between the processes of one node.",
          .options = {SocketOption()},
          .footer = R"(Examples:
  peermap demo                        see it work
  peermap run -- mpirun -n 4 ./app    give one job a daemon of its own
  peermap top                         where the memory is, and who retains it
  peermap why --device 0              what to end or remove to free a GPU
  peermap dump --device cuda:0        who owns and holds what on a GPU
  peermap revoke 0000010000000001     let nobody open an object again
  peermap ls                          the memory that has names
  peermap load ./llama-8b             keep a model on the GPU for any process
  peermap doctor                      what can be shared on this machine

Exit codes: 0 done, 1 failed, 2 bad usage, 3 no daemon, 4 no answer in time,
5 no such object or name, 6 not allowed.)"};
}

Command Top() {
  return {.name = "top",
          .summary = "Show who has the GPUs' memory, live",
          .options = {DeviceFilterOption(), PidFilterOption(), TenantOption(), IntervalOption(),
                      Flag("--once", "Print one report, and exit", &Arguments::once),
                      JsonOption("Print each report as a line of JSON")},
          .footer = R"(Memory is retained when its owner has freed it or is gone, or it was revoked,
and someone still holds it. On a terminal the report fills the screen, and q
quits. Elsewhere one report follows another.

Examples:
  peermap top
  peermap top --device cuda:0 --interval 500ms
  peermap top --once --json | jq .pinned.bytes)",
          .run = [](Given given) {
            return TopCommand(given.common, FilterOf(given), given.interval, given.once);
          }};
}

Command Why() {
  return {
      .name = "why",
      .summary = "Say what to end or remove to get memory back",
      .options = {DeviceFilterOption(), TenantOption(), JsonOption()},
      .footer = R"(For a device or a name it lists what keeps the memory, largest first. For the id
of an object it says what blocks a retire. It exits with 0 whether or not
anything does, and with 5 if there is no such name or object.

Examples:
  peermap why --device 0
  peermap why llama-8b
  peermap why 0000010000000001 --json | jq '.reasons[] | select(.blocks)')",
      .run =
          [](Given given) {
            return WhyCommand(given.common, given.rest, given.device.value_or(""));
          },
      .rest = Command::kNames,
      .rest_is_optional = true,
      .usage = "peermap why [OPTIONS] [--] [NAME|ID]"};
}

Command Status() {
  return {.name = "status",
          .summary = "Summarise the daemon and its memory",
          .options = {TenantOption(), JsonOption()},
          .footer = R"(Examples:
  peermap status
  peermap status --json | jq .pinned_bytes)",
          .run = [](Given given) { return StatusCommand(given.common); }};
}

Command Watch() {
  return {.name = "watch",
          .summary = "Print changes as they happen",
          .options = {DeviceFilterOption(), PidFilterOption(), IdOption("--id", "Only this object"),
                      TypeFilterOption(), TenantOption(),
                      JsonOption("Print each change as a line of JSON")},
          .footer = R"(A process has joined, disconnected, resumed or left. An object was exported,
acquired, released, withdrawn, orphaned, revoked or drained. A name was
published, committed, torn or removed. It carries on after a daemon's restart.

Examples:
  peermap watch --pid 4242
  peermap watch --type orphaned,revoked --json >> peermap.jsonl)",
          .run = [](Given given) {
            return WatchCommand(given.common, FilterOf(given), given.id, given.types);
          }};
}

Command Dump() {
  return {
      .name = "dump",
      .summary = "Show who owns and holds what",
      .options = {DeviceFilterOption(), PidFilterOption(), TenantOption(), JsonOption()},
      .footer = R"(A holder with 0 views keeps an idle mapping in its cache. One with ? views has
not returned since the daemon's restart.

Examples:
  peermap dump --device cuda:0 --pid 4242
  peermap dump --json | jq '.allocations[] | select(.state != "live")')",
      .run = [](Given given) { return DumpCommand(given.common, FilterOf(given)); }};
}

Command Revoke() {
  return {.name = "revoke",
          .summary = "Make an object's tokens stale, and tell its holders",
          .options = {IdOption("ID", "As `peermap dump` shows it"), JsonOption()},
          .footer = R"(Open views stay mapped until their holders close them. It is for the owner's
user and the socket's admins.

Examples:
  peermap revoke 0000010000000001
  peermap revoke 0000010000000001 --json | jq '.holders[].pid')",
          .run = [](Given given) { return RevokeCommand(given.common, *given.id); }};
}

Command List() {
  return {
      .name = "ls",
      .summary = "List the names",
      .options = {UserOption("Only this user's"),
                  JobOption("Only those that this Slurm job has published"), TenantOption(),
                  SortOption(), JsonOption()},
      .footer = R"(UNTIL says what ends a name: its owner's exit, rm, or the time that is left.

Examples:
  peermap ls --sort idle
  peermap ls --json | jq -r '.names[] | select(.state == "torn") | .name')",
      .run = [](Given given) { return ListCommand(given.common, given.selection, given.order); }};
}

Command Remove() {
  const auto run = [](Given given) {
    return RemoveCommand(given.common, given.rest, given.selection, given.force);
  };
  return {.name = "rm",
          .summary = "Remove names, and let their memory go",
          .options = {UserOption("Whose names they are (default: yours)"), TenantOption(),
                      JobOption("Every name that this Slurm job has published"),
                      Flag("--force", "Say nothing of names that do not exist", &Arguments::force,
                           "-f")},
          .footer = R"(Attachments stay mapped, and the memory goes with the last of them. Only the
socket's admins may remove another user's names.

Examples:
  peermap rm llama-8b
  peermap rm --job 4242
  peermap rm --user 1001 -- -name-with-a-dash)",
          .run = run,
          .rest = Command::kNames,
          .rest_is_optional = true,
          .usage = "peermap rm [OPTIONS] [--] NAME..."};
}

Command Load() {
  return {
      .name = "load",
      .summary = "Read a checkpoint into persistent memory",
      .options = {PathArgument("A safetensors file, an index of shards, or a folder"),
                  NameOption("The name (default: made from the path and the GPU)"),
                  DeviceOption("host, cuda:N or hip:N (default: a GPU, else the host)"),
                  JsonOption()},
      .footer = R"(It prints the name. If that name already has these very files, nothing is read.
If no daemon is running and no socket is named, it starts one.

Examples:
  peermap load ./llama-8b
  peermap load model.safetensors --name llama --device cuda:1)",
      .run = [](Given given) {
        return LoadCommand(given.common, given.path, given.name, given.device);
      }};
}

Command Sleep() {
  return {.name = "sleep",
          .summary = "Move names to host memory, and free their GPU memory",
          .footer = R"(It waits until the readers have let go of the memory. It is refused while a
reader uses no guards.

Examples:
  peermap sleep llama
  peermap sleep llama && peermap wake mistral)",
          .run = [](Given given) { return MoveCommand(given.common, given.rest, true); },
          .rest = Command::kNames,
          .usage = "peermap sleep [OPTIONS] [--] NAME..."};
}

Command Wake() {
  return {.name = "wake",
          .summary = "Move sleeping names back to their GPUs",
          .footer = R"(The readers find the memory at their old addresses.

Examples:
  peermap wake llama
  peermap wake --timeout 5min llama mistral)",
          .run = [](Given given) { return MoveCommand(given.common, given.rest, false); },
          .rest = Command::kNames,
          .usage = "peermap wake [OPTIONS] [--] NAME..."};
}

Command Run() {
  return {
      .name = "run",
      .summary = "Run a job with a daemon of its own",
      .options = {Flag("--mpi", "Let an unmodified MPI program use GPU buffers", &Arguments::mpi),
                  SocketOption()},
      .footer = R"(The job finds the daemon through PEERMAP_SOCKET. Signals and the exit status are
passed on; 125 means that the daemon did not start, 126 or 127 that the job
did not.

Examples:
  peermap run --mpi -- mpirun -n 4 ./app
  peermap run --socket /tmp/job/socket -- torchrun --nproc-per-node 8 train.py)",
      .run = [](Given given) { return RunCommand(given.common, given.rest, given.mpi); },
      .rest = Command::kJob,
      .usage = "peermap run [OPTIONS] -- COMMAND [ARGUMENT...]"};
}

Command Health() {
  return {
      .name = "health",
      .summary = "Exit with 0 if a new client can connect",
      .options = {Flag("--own", "Demand that its instance is PEERMAP_INSTANCE", &Arguments::own),
                  Flag("--alive", "Demand only that the daemon answers", &Arguments::alive),
                  JsonOption()},
      .footer = R"(It prints nothing while all is well. It exits with 3 if there is no daemon, 4 if
that does not answer in time, and 1 if it refuses a new client or --own finds
another instance.

Examples:
  peermap health --timeout 500ms
  PEERMAP_INSTANCE=node-a peermap health --own)",
      .run = [](Given given) { return HealthCommand(given.common, given.own, given.alive); }};
}

Command Metrics() {
  return {.name = "metrics",
          .summary = "Print the daemon's metrics, for Prometheus",
          .footer = R"(It is for the socket's admins and the daemon's own user.

Examples:
  peermap metrics | grep ^peermap_pinned_bytes
  peermap metrics > peermap.tmp && mv peermap.tmp peermap.prom)",
          .run = [](Given given) { return MetricsCommand(given.common); }};
}

Command Demo() {
  return {.name = "demo",
          .summary = "Share a buffer between processes, and time it",
          .options = {DeviceOption("host, cuda:N or hip:N (default: a GPU, else the host)")},
          .footer = R"(It starts a private daemon unless --socket or PEERMAP_SOCKET names one.

Examples:
  peermap demo
  peermap demo --device cuda:1)",
          .run = [](Given given) { return DemoCommand(given.common, given.device); }};
}

Command Doctor() {
  return {.name = "doctor",
          .summary = "Try each kind of sharing, and say what works",
          .options = {DeviceOption("Only this device: host, cuda:N or hip:N"), JsonOption()},
          .footer = R"(With no daemon it exits with 3, but still probes through a private one.

Examples:
  peermap doctor
  peermap doctor --json | jq '.devices[].probes[] | select(.result != "works")')",
          .run = [](Given given) { return DoctorCommand(given.common, given.device); }};
}

Command Completion() {
  return {.name = "completion",
          .summary = "Print a shell's completion script",
          .options = {ShellArgument()},
          .footer = R"(Examples:
  peermap completion bash > ~/.local/share/bash-completion/completions/peermap
  peermap completion zsh > "${fpath[1]}/_peermap"
  peermap completion fish > ~/.config/fish/completions/peermap.fish)",
          .run = [](Given given) {
            Print(CompletionScript(given.shell, PeermapSyntax()));
            return kExitOk;
          }};
}

Command Help() {
  const auto run = [](Given given) {
    Print(given.help_of(Join(given.rest, " ")));
    return kExitOk;
  };
  return {.name = "help",
          .summary = "Print the help of a command",
          .footer = "Examples:\n  peermap help why",
          .run = run,
          .rest = Command::kNames,
          .rest_is_optional = true,
          .usage = "peermap help [COMMAND]"};
}

Command Version() {
  return {.name = "version",
          .summary = "Print the version",
          .footer = "Examples:\n  peermap version",
          .run = [](Given) {
            Print(Concat("peermap ", internal::kVersion, "\n"));
            return kExitOk;
          }};
}

}  // namespace

const Syntax& PeermapSyntax() {
  static const auto* const kSyntax = new Syntax{
      Program(),
      {Calling(10, Status()), Calling(5, Top()), Calling(10, Why()), Calling(10, Watch()),
       Calling(10, Dump()), Calling(10, Revoke()), Calling(10, List()), Calling(10, Remove()),
       Calling(30, Load()), Calling(60, Sleep()), Calling(60, Wake()), Run(), Calling(5, Health()),
       Calling(10, Metrics()), Calling(60, Demo()), Calling(30, Doctor()), Completion(), Help(),
       Version()}};
  return *kSyntax;
}

}  // namespace peermap::cli
