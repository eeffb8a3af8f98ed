// `peermap load`, `peermap sleep` and `peermap wake`.
#include <unistd.h>

#include <cstdio>

#include "cli/commands/commands.h"
#include "cli/commands/names/format.h"
#include "cli/rpc/with_client.h"
#include "console/output/text.h"
#include "console/process/device.h"

namespace peermap::cli {
namespace {

// A line on a terminal that each report overwrites, and that is erased at the end.
class ProgressLine {
 public:
  explicit ProgressLine(const char* doing) : doing_(doing) {}
  ProgressLine(const ProgressLine&) = delete;
  ProgressLine& operator=(const ProgressLine&) = delete;
  ~ProgressLine() { Show(""); }

  OnProgress Reporter() const {
    return [this](uint64_t done, uint64_t total) {
      Show(Concat(doing_, ": ", HumanSize(done), " of ", HumanSize(total)));
      return true;
    };
  }

 private:
  static void Show(const std::string& text) {
    if (isatty(STDERR_FILENO) != 0) std::fprintf(stderr, "\r%s\033[K", text.c_str());
  }

  const char* doing_;
};

std::string LoadedAsJson(const CommonOptions& options, const NameInfo& info) {
  std::vector<NameEntry> names =
      DaemonConnection({options.Socket(), options.timeout, ""}).ListNames();
  std::erase_if(names, [&](const NameEntry& name) {
    return name.key.uid != info.user || name.key.text != info.name;
  });
  return NamesAsJson(names, {});
}

}  // namespace

int LoadCommand(const CommonOptions& options, const std::string& path, const std::string& name,
                const std::optional<std::string>& device) {
  const Device place = device ? ParseDevice(*device) : kDefaultDevice;
  const auto load = [&](const Client& client) {
    const ProgressLine line("loading");
    return client.Load(path, {.name = name, .device = place, .on_progress = line.Reporter()});
  };
  return WithStartedClient(options, [&](const Client& client) {
    const NameInfo info = load(client);
    Print(options.json ? LoadedAsJson(options, info) : Printable(info.name) + "\n");
    return kExitOk;
  });
}

int MoveCommand(const CommonOptions& options, const std::vector<std::string>& names, bool sleeps) {
  return WithClient(options, [&](const Client& client) {
    for (const std::string& name : names) {
      const ProgressLine line(sleeps ? "putting to sleep" : "waking");
      const MoveOptions how{.on_progress = line.Reporter(), .timeout = options.timeout};
      sleeps ? client.Sleep(name, how) : client.Wake(name, how);
    }
    return kExitOk;
  });
}

}  // namespace peermap::cli
