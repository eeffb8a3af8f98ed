// The command line of `peermap`. This is the only file that includes CLI11, which is slow to
// compile. A subcommand is a function in commands.h and an Add function here.
#include <pwd.h>

#include <CLI/CLI.hpp>
#include <algorithm>
#include <chrono>
#include <functional>
#include <limits>
#include <memory>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "cli/commands.h"
#include "cli/failure.h"
#include "cli/text.h"
#include "common/version.h"

namespace peermap::cli {
namespace {

// Prints examples as they are written.
class HelpFormatter : public CLI::Formatter {
 public:
  HelpFormatter() {
    enable_footer_formatting(false);
    column_width(26);
    right_column_width(kLineWidth - 26);
  }
};

Failure UsageError(const std::string& message) {
  return {kExitUsage, message + "; see `peermap --help`"};
}

class CommandLine {
 public:
  CommandLine() {
    app_.formatter(std::make_shared<HelpFormatter>());
    app_.set_version_flag("--version", std::string("peermap ") + internal::kVersion);
    app_.require_subcommand(0, 1);
    AddSocket(&app_);
    app_.footer(R"(Examples:
  peermap demo                        see it work
  peermap run -- mpirun -n 4 ./app    give one job a daemon of its own
  peermap dump --device cuda:0        who owns and holds what on a GPU
  peermap revoke 0000010000000001     let nobody open an object again
  peermap ls                          the memory that has names
  peermap doctor                      what can be shared on this machine

Exit codes: 0 done, 1 failed, 2 bad usage, 3 no daemon, 4 no answer in time,
5 no such object or name, 6 not allowed.)");
    AddDump();
    AddRevoke();
    AddList();
    AddRemove();
    AddRun();
    AddDemo();
    AddDoctor();
  }

  int Execute(int argc, char** argv) {
    // CLI11 would take a job's argument such as "[a,b]" for a list, so it never sees them.
    char** const dashes = std::find(argv + 1, argv + argc, std::string_view("--"));
    from_dashes_.assign(dashes, argv + argc);
    try {
      app_.parse(static_cast<int>(dashes - argv), argv);
    } catch (const CLI::Success& help_or_version) {
      return app_.exit(help_or_version);
    } catch (const CLI::ParseError& error) {
      throw UsageError(error.what());
    }
    for (const auto& [command, action] : actions_) {
      if (!command->parsed()) continue;
      if (from_dashes_.size() > 1 && !command->get_prefix_command() &&
          command->get_name() != "rm") {
        throw UsageError(command->get_name() + " takes nothing after --");
      }
      return action();
    }
    std::fputs(app_.help().c_str(), stderr);
    return kExitUsage;
  }

 private:
  CLI::App* Add(const std::string& name, const std::string& summary, std::function<int()> action) {
    CLI::App* command = app_.add_subcommand(name, summary);
    AddSocket(command);
    actions_.emplace_back(command, std::move(action));
    return command;
  }

  static CLI::Option* AddText(CLI::App* command, const std::string& name,
                              std::optional<std::string>* value, const std::string& help) {
    const auto store = [value](const std::string& text) { *value = text; };
    return command->add_option_function<std::string>(name, store, help)
        ->check([](const std::string& text) { return text.empty() ? "must not be empty" : ""; });
  }

  void AddSocket(CLI::App* command) {
    AddText(command, "--socket", &common_.socket, "The daemon's socket; overrides PEERMAP_SOCKET")
        ->option_text("PATH");
  }

  void AddJson(CLI::App* command) { command->add_flag("--json", common_.json, "Print JSON"); }

  void AddTimeout(CLI::App* command, int default_seconds) {
    const auto store = [this](double seconds) {
      const bool in_range = seconds >= 0.001 && seconds <= 86400;  // False for NaN.
      if (!in_range) throw CLI::ValidationError("--timeout", "must be from 0.001 to 86400 seconds");
      common_.timeout = std::chrono::duration_cast<std::chrono::nanoseconds>(
          std::chrono::duration<double>(seconds));
    };
    command->preparse_callback([store, default_seconds](size_t) { store(default_seconds); });
    const std::string help =
        "How long to wait for each answer (default " + std::to_string(default_seconds) + ")";
    command->add_option_function<double>("--timeout", store, help)->option_text("SECONDS");
  }

  void AddDump() {
    CLI::App* dump = Add("dump", "Show who owns and holds what", [this] {
      return DumpCommand(common_, {.device = device_.value_or(""), .pid = pid_});
    });
    AddText(dump, "--device", &device_, "Only this device: host, cuda, cuda:0, or a UUID's start")
        ->option_text("DEVICE");
    dump->add_option("--pid", pid_, "Only this process, and what it owns or holds")
        ->check(CLI::Range(1, std::numeric_limits<int32_t>::max()))
        ->option_text("PID");
    AddJson(dump);
    AddTimeout(dump, 10);
    dump->footer(R"(A holder with 0 views keeps an idle mapping in its cache.

Examples:
  peermap dump --device cuda:0 --pid 4242
  peermap dump --json | jq '.allocations[] | select(.state != "live")')");
  }

  void AddRevoke() {
    CLI::App* revoke = Add("revoke", "Make an object's tokens stale, and tell its holders",
                           [this] { return RevokeCommand(common_, id_); });
    revoke->add_option("ID", id_, "As `peermap dump` shows it")->required()->option_text(" ");
    AddJson(revoke);
    AddTimeout(revoke, 10);
    revoke->footer(R"(Open views stay mapped until their holders close them. It is for the owner's
user, root and the daemon's admin group.

Examples:
  peermap revoke 0000010000000001
  peermap revoke 0000010000000001 --json | jq '.holders[].pid')");
  }

  void AddUser(CLI::App* command, const std::string& help) {
    const auto store = [this](const std::string& text) {
      // NOLINTNEXTLINE(concurrency-mt-unsafe): there is no other thread yet
      const passwd* named = getpwnam(text.c_str());
      if (named != nullptr) {
        user_ = named->pw_uid;
      } else if (!CLI::detail::lexical_cast(text, user_.emplace())) {
        throw CLI::ValidationError("--user", "there is no user " + text);
      }
    };
    command->add_option_function<std::string>("--user", store, help)->option_text("NAME|UID");
  }

  void AddList() {
    CLI::App* list = Add("ls", "List the names", [this] { return ListCommand(common_, user_); });
    AddUser(list, "Only this user's");
    AddJson(list);
    AddTimeout(list, 10);
    list->footer(R"(UNTIL says what ends a name: its owner's exit, rm, or the time that is left.

Examples:
  peermap ls
  peermap ls --json | jq -r '.names[] | select(.state == "torn") | .name')");
  }

  // They are not a CLI11 option, which would read a name such as "[a,b]" as a list.
  std::vector<std::string> NamesToRemove() const {
    std::vector<std::string> names = app_.get_subcommand("rm")->remaining();
    for (const std::string& name : names) {
      if (name.starts_with('-')) throw UsageError("rm has no option " + name);
    }
    if (!from_dashes_.empty())
      names.insert(names.end(), from_dashes_.begin() + 1, from_dashes_.end());
    if (names.empty()) throw UsageError("rm needs a name");
    return names;
  }

  void AddRemove() {
    CLI::App* remove = Add("rm", "Remove names, and let their memory go", [this] {
      return RemoveCommand(common_, NamesToRemove(), user_, force_);
    });
    remove->allow_extras();
    remove->usage("peermap rm [OPTIONS] [--] NAME...");
    AddUser(remove, "Whose names they are (default: yours)");
    remove->add_flag("-f,--force", force_, "Say nothing of names that do not exist");
    AddTimeout(remove, 10);
    remove->footer(R"(Attachments stay mapped, and the memory goes with the last of them. Only root
and the daemon's admin group may remove another user's names.

Examples:
  peermap rm llama-8b
  peermap rm --user 1001 -- -name-with-a-dash)");
  }

  // The dashes may be left out, and any that follow the command's name are the job's own.
  std::vector<std::string> Job() const {
    std::vector<std::string> job = app_.get_subcommand("run")->remaining();
    if (!job.empty() && job.front().starts_with('-')) {
      throw UsageError("run has no option " + job.front());
    }
    const bool skip_dashes = job.empty() && !from_dashes_.empty();
    job.insert(job.end(), from_dashes_.begin() + (skip_dashes ? 1 : 0), from_dashes_.end());
    if (job.empty()) throw UsageError("run needs a command, as in `peermap run -- ./app`");
    return job;
  }

  void AddRun() {
    CLI::App* run = Add("run", "Run a job with a daemon of its own",
                        [this] { return RunCommand(common_, Job()); });
    run->prefix_command();
    run->usage("peermap run [OPTIONS] -- COMMAND [ARGUMENT...]");
    run->footer(R"(The job finds the daemon through PEERMAP_SOCKET. Signals and the exit status are
passed on; 125 means that the daemon did not start, 126 or 127 that the job
did not.

Examples:
  peermap run -- mpirun -n 4 ./app
  peermap run --socket /tmp/job/socket -- torchrun --nproc-per-node 8 train.py)");
  }

  void AddDemo() {
    CLI::App* demo = Add("demo", "Share a buffer between processes, and time it",
                         [this] { return DemoCommand(common_, device_); });
    AddText(demo, "--device", &device_, "host, cuda:N or hip:N (default: a GPU, else the host)")
        ->option_text("DEVICE");
    AddTimeout(demo, 60);
    demo->footer(R"(It starts a private daemon unless --socket or PEERMAP_SOCKET names one.

Examples:
  peermap demo
  peermap demo --device cuda:1)");
  }

  void AddDoctor() {
    CLI::App* doctor = Add("doctor", "Try each kind of sharing, and say what works",
                           [this] { return DoctorCommand(common_, device_); });
    AddText(doctor, "--device", &device_, "Only this device: host, cuda:N or hip:N")
        ->option_text("DEVICE");
    AddJson(doctor);
    AddTimeout(doctor, 30);
    doctor->footer(R"(With no daemon it exits with 3, but still probes through a private one.

Examples:
  peermap doctor
  peermap doctor --json | jq '.devices[].probes[] | select(.result != "works")')");
  }

  CLI::App app_{"Share GPU memory and events between the processes of one node.", "peermap"};
  std::vector<std::pair<CLI::App*, std::function<int()>>> actions_;
  CommonOptions common_;
  std::optional<std::string> device_;
  int32_t pid_ = 0;
  std::string id_;
  std::optional<uint32_t> user_;
  bool force_ = false;
  std::vector<std::string> from_dashes_;
};

}  // namespace
}  // namespace peermap::cli

int main(int argc, char** argv) {
  namespace cli = peermap::cli;
  return cli::ExitCodeOrReport("peermap", [&] { return cli::CommandLine().Execute(argc, argv); });
}
