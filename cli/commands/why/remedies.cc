#include "cli/commands/why/remedies.h"

#include <algorithm>

#include "cli/commands/names/format.h"
#include "cli/commands/top/format.h"
#include "cli/output/entry_format.h"
#include "console/output/text.h"

namespace peermap::cli {
namespace {

constexpr size_t kMostCausesShown = 12;
constexpr size_t kMostKeepersShown = 8;

std::string NameLabel(const NameKey& key) {
  return Concat("name \"", Printable(key.text), "\" of user ", key.uid,
                key.tenant.empty() ? "" : " in tenant " + Printable(key.tenant));
}

// A process's claims are no ground for a command, since they may name someone else's pod or job.
std::vector<std::string> CommandsFor(const Cause& cause, const Occupancy& occupancy) {
  std::vector<std::string> commands;
  commands.reserve(cause.names.size() + 1);
  for (const NameKey& name : cause.names)
    commands.push_back(RemovalCommand(name, occupancy.socket));
  std::string pids;
  for (const Process& process : cause.processes) {
    if (process.pid != 0) pids += Concat(" ", process.pid);
  }
  if (!pids.empty()) commands.push_back("kill" + pids);
  return commands;
}

std::string SizeAndKind(const Cause& cause) {
  std::vector<std::string> kinds;
  for (const auto& [bytes, kind] :
       {std::pair(cause.pinned_bytes, "retained"), {cause.private_bytes, "private"}}) {
    if (bytes != 0) kinds.push_back(bytes == cause.bytes ? kind : HumanSize(bytes) + " " + kind);
  }
  return HumanSize(cause.bytes) + (kinds.empty() ? "" : " (" + Join(kinds, ", ") + ")");
}

std::string CauseText(const Cause& cause, const Occupancy& occupancy) {
  std::vector<std::string> keepers;
  for (const NameKey& key : cause.names) {
    const auto name = std::ranges::find(occupancy.names, key, &NameEntry::key);
    const std::string history =
        name != occupancy.names.end() && occupancy.subject != key.text ? HistoryText(*name) : "";
    keepers.push_back("the " + NameLabel(key) + (history.empty() ? "" : ", " + history));
  }
  for (const Process& process : cause.processes) keepers.push_back(FullProcessText(process));
  if (keepers.empty()) keepers.emplace_back("holders that you cannot see, or that are letting go");
  if (const size_t count = keepers.size(); count > kMostKeepersShown) {
    keepers.resize(kMostKeepersShown);
    keepers.push_back(Concat(count - kMostKeepersShown, " more"));
  }

  std::string text =
      Paragraph(SizeAndKind(cause) +
                    (keepers.size() == 1 ? ": " + keepers[0] : ", kept by each of these:"),
                2)
          .replace(0, 1, "-");
  for (const std::string& keeper : keepers) {
    if (keepers.size() > 1) text += Paragraph(keeper, 4).replace(2, 1, "-");
  }
  // A command is never wrapped, so that it can be pasted.
  for (const std::string& command : CommandsFor(cause, occupancy))
    text += "    $ " + command + "\n";
  if (std::ranges::count(cause.processes, 0, &Process::pid) != 0) {
    text += Paragraph("For a missing PID, run this command as root on the node itself.", 4);
  }
  return text;
}

// The driver keeps a little that it counts for no process.
std::string UnexplainedText(const DeviceUsage& device, const Occupancy& occupancy) {
  if (!device.whole || device.whole->other_bytes <= device.whole->total_bytes / 100) return "";
  const std::string text = HumanSize(device.whole->other_bytes) +
                           " more is used by processes or daemons that this view does not cover.";
  if (occupancy.other_daemons.empty()) return Paragraph(text);
  return Paragraph(Printable(text +
                             " These daemons keep persistent memory; give one as --socket: " +
                             Join(occupancy.other_daemons, " ")));
}

std::string DeviceText(size_t index, const Occupancy& occupancy, const Palette& palette) {
  const DeviceUsage& device = occupancy.usage.devices[index];
  std::string heading = device.device;
  if (device.whole)
    heading += Concat(": ", HumanSize(device.whole->used_bytes), " of ",
                      HumanSize(device.whole->total_bytes), " is used");
  std::string bullets;
  size_t count = 0;
  uint64_t unlisted = device.live_bytes + device.pinned_bytes + device.persistent_bytes +
                      (device.whole ? device.whole->private_bytes : 0);
  for (const Cause& cause : occupancy.usage.causes) {
    if (cause.device != index || count++ >= kMostCausesShown) continue;
    bullets += CauseText(cause, occupancy);
    unlisted -= std::min(unlisted, cause.bytes);
  }
  if (unlisted > 0) bullets += Concat("- ", HumanSize(unlisted), " in smaller parts; see --json\n");
  return palette.Paint(Style::kHeading, Paragraph(Printable(heading))) +
         (bullets.empty() ? "" : "To get memory back, largest first:\n" + bullets) +
         UnexplainedText(device, occupancy);
}

std::vector<NameEntry> SubjectsOf(const Occupancy& occupancy) {
  std::vector<NameEntry> subjects = occupancy.names;
  std::erase_if(subjects,
                [&](const NameEntry& name) { return name.key.text != occupancy.subject; });
  return subjects;
}

}  // namespace

std::string RemediesAsText(const Occupancy& occupancy, const Palette& palette) {
  std::vector<std::string> sections;
  for (const NameEntry& name : SubjectsOf(occupancy)) {
    const std::string history = HistoryText(name);
    sections.push_back(Paragraph(
        Concat("The ", NameLabel(name.key), " has ", HumanSize(name.size), " and is ", name.state,
               ".", history.empty() ? "" : " It was " + history + ".",
               name.persistent ? "" : " It is not persistent, so it keeps no memory by itself.")));
  }
  for (size_t i = 0; i < occupancy.usage.devices.size(); ++i)
    sections.push_back(DeviceText(i, occupancy, palette));
  if (sections.empty()) sections.emplace_back("Nothing that you can see has memory there.\n");
  return Join(sections, "\n") + PartialParagraph(occupancy.usage.unseen, palette);
}

std::string RemediesAsJson(const Occupancy& occupancy) {
  const Usage& usage = occupancy.usage;
  const auto key_json = [](const NameKey& key) -> Json {
    return Json::Object()
        .Set("name", Json::Exact(key.text))
        .Set("uid", key.uid)
        .Set("tenant", key.tenant);
  };
  const auto cause_json = [&](const Cause& cause) -> Json {
    return Json::Object()
        .Set("device", usage.devices.at(cause.device).device)
        .Set("bytes", cause.bytes)
        .Set("pinned_bytes", cause.pinned_bytes)
        .Set("private_bytes", cause.private_bytes)
        .Set("processes", JsonArray(cause.processes, ProcessJson))
        .Set("names", JsonArray(cause.names, key_json))
        .Set("commands", JsonArray(CommandsFor(cause, occupancy), std::identity()));
  };
  Json json = Json::Object();
  json.Set("names", JsonArray(SubjectsOf(occupancy), NameJson))
      .Set("devices", JsonArray(usage.devices, DeviceUsageJson))
      .Set("causes", JsonArray(usage.causes, cause_json));
  SetPartial(usage.unseen, &json);
  return json.text() + "\n";
}

}  // namespace peermap::cli
