
#include <unistd.h>

#include <algorithm>
#include <filesystem>
#include <map>
#include <utility>

#include "cli/commands/commands.h"
#include "cli/commands/why/reasons.h"
#include "cli/commands/why/remedies.h"
#include "cli/node/processes.h"
#include "cli/output/entry_format.h"
#include "cli/rpc/daemon_calls.h"
#include "console/output/failure.h"
#include "console/output/text.h"

namespace peermap::cli {
namespace {

// Fetches the object, its parts, and the ranges that contain the object or any of its parts. The
// result is empty if there is no such object.
std::map<uint64_t, Object> FetchFamily(const DaemonConnection& daemon, uint64_t id) {
  std::map<uint64_t, Object> family;
  const auto fetch = [&](uint64_t member) {
    daemon.Dump({.id = member}, [&](const DumpPiece& piece) {
      for (const Object& object : piece.objects) family.try_emplace(object.id, object);
    });
  };
  // To the daemon, 0 means every object.
  if (id != 0) fetch(id);
  if (!family.contains(id)) return {};
  for (const uint64_t part : family.at(id).parts) {
    if (family.contains(part) && !family.at(part).holders.empty()) fetch(part);
  }
  return family;
}

std::string ExplainObject(const CommonOptions& options, const DaemonConnection& daemon, uint64_t id,
                          std::map<uint64_t, Object> family) {
  Evidence evidence{.socket = options.socket};
  bool named = false;
  bool held = false;
  for (auto& [member, object] : family) {
    named |= !object.names.empty();
    held |= !object.holders.empty();
    (member == id ? evidence.object : evidence.relatives.emplace_back()) = std::move(object);
  }
  const Process& owner = evidence.object.owner;
  evidence.partial = owner.uid != geteuid() && !daemon.GetInfo().admin;
  for (const NameEntry& name : named ? daemon.ListNames() : std::vector<NameEntry>()) {
    if (name.persistent && name.key == NameKey{owner.who().tenant, owner.uid, name.key.text})
      evidence.persistent_names.insert(name.key.text);
  }
  if (held) {
    daemon.Dump({.sort = Sort::kEvent}, [&](const DumpPiece& piece) {
      for (const ClientEntry& client : piece.clients) {
        if (!client.connected) evidence.disconnected.insert(client.process.client);
      }
    });
  }
  return options.json ? ReasonsAsJson(evidence) : ReasonsAsText(evidence, Palette::ForOutput());
}

Failure NothingCalled(const std::string& subject, const std::vector<std::string>& unseen) {
  const std::string what =
      ParseId(subject)
          ? "there is no object " + subject +
                " that you can see. One that was freed goes once nothing holds it; `peermap dump` "
                "lists the ids"
          : Concat(
                "there is no name \"", subject,
                "\" that you can see, and an id has 16 hex digits; `peermap ls` lists the names");
  return {kExitNoObject, unseen.empty() ? what : what + ". " + PartialText(unseen)};
}

}  // namespace

int WhyCommand(const CommonOptions& options, const std::vector<std::string>& subjects,
               const std::string& device) {
  if (subjects.size() > 1 || (subjects.empty() ? device : subjects[0]).empty()) {
    throw Failure(kExitUsage, "why needs one ID, one name or --device; see `peermap why --help`");
  }
  const DaemonAddress address = options.Address();
  const DaemonConnection daemon(address);
  Occupancy occupancy{.subject = subjects.empty() ? "" : subjects[0], .socket = options.socket};
  if (const std::optional<uint64_t> id = ParseId(occupancy.subject)) {
    if (std::map<uint64_t, Object> family = FetchFamily(daemon, *id); !family.empty()) {
      Print(ExplainObject(options, daemon, *id, std::move(family)));
      return kExitOk;
    }
  }

  occupancy.names = daemon.ListNames();
  const auto is_subject = [&](const NameEntry& name) { return name.key.text == occupancy.subject; };
  if (!subjects.empty() && std::ranges::none_of(occupancy.names, is_subject))
    throw NothingCalled(occupancy.subject, daemon.GetInfo().unseen);
  occupancy.usage =
      daemon.GetUsage({.filter = {.device = device}, .explain = true, .name = occupancy.subject});
  occupancy.other_daemons = SocketsWithKeepers();
  std::erase(occupancy.other_daemons, std::filesystem::absolute(address.socket).lexically_normal());
  Print(options.json ? RemediesAsJson(occupancy) : RemediesAsText(occupancy, Palette::ForOutput()));
  return kExitOk;
}

}  // namespace peermap::cli
