// `peermap ls` and `peermap rm`.
#include <unistd.h>

#include <algorithm>

#include "cli/commands/commands.h"
#include "cli/commands/names/format.h"
#include "cli/output/entry_format.h"
#include "cli/rpc/with_client.h"
#include "common/os/socket_path.h"
#include "console/output/failure.h"
#include "console/output/text.h"

namespace peermap::cli {
namespace {

std::vector<NameEntry> ListSelected(const DaemonConnection& daemon,
                                    const NameSelection& selection) {
  if (selection.job) daemon.RequireRecent("--job");
  std::vector<NameEntry> names = daemon.ListNames();
  std::erase_if(names, [&](const NameEntry& name) {
    const std::string job =
        name.publisher ? name.publisher->who().facts[internal::FactKey::kJob].value : "";
    return selection.user.value_or(name.key.uid) != name.key.uid ||
           selection.job.value_or(job) != job;
  });
  return names;
}

// Says which options select the names with this text that are another user's or tenant's.
std::string PointToNamesakes(const CommonOptions& options, const std::string& text) {
  constexpr size_t kMostShown = 3;
  std::vector<std::string> commands;
  for (const NameEntry& name : DaemonConnection({options.Socket(), options.timeout}).ListNames()) {
    if (name.key.text == text && commands.size() < kMostShown)
      commands.push_back("`" + RemovalCommand(name.key, options.socket) + "`");
  }
  if (commands.empty()) return "";
  return Concat("the name \"", text, "\" is another user's or tenant's; to remove it, run ",
                Join(commands, " or "));
}

// Goes on after a name that cannot be removed. `remove` throws a Failure.
int RemoveEach(const CommonOptions& options, const std::vector<NameKey>& names, bool force,
               const std::function<void(const NameKey&)>& remove) {
  ExitCode code = kExitOk;
  for (const NameKey& name : names) {
    try {
      remove(name);
    } catch (const Failure& failure) {
      if (failure.code() == kExitNoDaemon || failure.code() == kExitTimeout) throw;
      if (failure.code() == kExitNoObject && force) continue;
      const std::string hint =
          failure.code() == kExitNoObject ? PointToNamesakes(options, name.text) : "";
      PrintError("peermap", hint.empty() ? failure.what() : hint);
      code = failure.code();
    }
  }
  return code;
}

}  // namespace

int ListCommand(const CommonOptions& options, const NameSelection& selection,
                const std::string& order) {
  for (const std::string& moved : internal::FindMovedSockets()) {
    if (moved == options.Socket()) continue;
    PrintError("peermap", "a daemon has lost its folder, and now listens on " + moved +
                              "; give that as --socket to see its names");
  }
  const DaemonConnection daemon(options.Address());
  const std::vector<std::string> unseen = daemon.GetInfo().unseen;
  std::vector<NameEntry> names = ListSelected(daemon, selection);
  if (order == "name")
    std::ranges::stable_sort(names, {},
                             [](const NameEntry& name) { return std::string_view(name.key.text); });
  if (order == "size") std::ranges::stable_sort(names, std::greater(), &NameEntry::size);
  if (order == "age") std::ranges::stable_sort(names, std::greater(), &NameEntry::age);
  if (order == "idle") std::ranges::stable_sort(names, std::greater(), &NameEntry::idle);
  const Palette palette = Palette::ForOutput();
  Print(options.json ? NamesAsJson(names, unseen)
                     : NamesAsTable(names, palette) + PartialParagraph(unseen, palette));
  return kExitOk;
}

int RemoveCommand(const CommonOptions& options, const std::vector<std::string>& texts,
                  const NameSelection& selection, bool force) {
  if (texts.empty() == !selection.job) {
    throw Failure(kExitUsage, "rm needs a name or --job, but not both; see `peermap rm --help`");
  }
  std::vector<NameKey> names;
  names.reserve(texts.size());
  for (const std::string& text : texts)
    names.push_back({options.tenant.value_or(""), selection.user.value_or(geteuid()), text});
  if (selection.job || options.tenant) {
    const DaemonConnection daemon(options.Address());
    if (selection.job) {
      for (const NameEntry& name : ListSelected(daemon, selection)) names.push_back(name.key);
    }
    return RemoveEach(options, names, force || selection.job,
                      [&](const NameKey& name) { daemon.RemoveName(name); });
  }
  // Unlike gRPC, the library needs no thread of the daemon's, which may be short of memory.
  return WithClient(options, [&](const Client& client) {
    return RemoveEach(options, names, force, [&](const NameKey& name) {
      try {
        client.RemoveName(name.text, {.user = selection.user, .timeout = options.timeout});
      } catch (const Error& error) {
        throw Failure(ExitCodeOfStatus(error.code()), error.what());
      }
    });
  });
}

}  // namespace peermap::cli
