#include "cli/commands/watch/format.h"

#include "cli/output/entry_format.h"
#include "console/output/text.h"

namespace peermap::cli {
namespace {

// The columns have fixed widths, since later lines are not known yet.
std::string Left(const std::string& text, size_t width) {
  return text + std::string(width - std::min(width, text.size()) + 1, ' ');
}
std::string Right(const std::string& text, size_t width) {
  return std::string(width - std::min(width, text.size()), ' ') + text + " ";
}

std::string Start(const std::string& time, const std::string& type) {
  return Left(time, 12) + Left(type, 12);
}

std::string Middle(const std::string& pid, const std::string& id, const std::string& device,
                   const std::string& size) {
  return Right(pid, 7) + Left(id, 16) + Left(device, 6) + Right(size, 5);
}

Style StyleOf(const std::string& type) {
  if (type == "orphaned" || type == "revoked" || type == "torn") return Style::kAlert;
  return type == "disconnected" ? Style::kWarning : Style::kPlain;
}

std::string ChangeText(const Change& change) {
  const std::string start = Start(TimeOfDay(change.time, 3), change.type);
  const std::string size = change.size > 0 ? ShortSize(change.size) : "-";
  const std::string where = WhereSuffix(change.process);
  const std::string command = change.process.who().facts.Command(change.process.name);
  if (!change.name.empty()) {
    return Concat(start, Middle(PidText(change.process), "-", "-", size), change.name, " (uid ",
                  change.process.uid, ", gen ", change.generation, ")",
                  command.empty() ? "" : " " + command, where);
  }
  const bool object = change.id != 0;
  return start +
         Middle(PidText(change.process), object ? IdText(change.id) : "-",
                object ? change.device : "-", change.kind == "event" ? "event" : size) +
         command + where;
}

Json ChangeJson(const Change& change) {
  Json json = Json::Object();
  json.Set("time", Timestamp(change.time)).Set("type", change.type);
  if (!change.name.empty()) {
    return json.Set("name", Json::Exact(change.name))
        .Set("uid", change.process.uid)
        .Set("tenant", change.process.who().tenant)
        .Set("generation", change.generation)
        .Set("size", change.size)
        .Set("process", ProcessJson(change.process));
  }
  json.Set("process", ProcessJson(change.process));
  if (change.id == 0) return json;
  return json.Set("id", IdText(change.id))
      .Set("kind", change.kind)
      .Set("device", change.device)
      .Set("size", change.size);
}

}  // namespace

std::string WatchFormat::Of(const Change& change) const {
  if (json_) return ChangeJson(change).text() + "\n";
  return palette_.Paint(StyleOf(change.type), Printable(ChangeText(change)) + "\n");
}

std::string WatchFormat::Watching(const std::string& socket,
                                  const std::vector<std::string>& unseen) const {
  if (json_) {
    Json json = Json::Object();
    json.Set("time", Timestamp(std::chrono::system_clock::now()))
        .Set("type", "watching")
        .Set("socket", socket);
    SetPartial(unseen, &json);
    return json.text() + "\n";
  }
  const std::string warning =
      unseen.empty() ? "" : palette_.Paint(Style::kWarning, Paragraph(PartialText(unseen)));
  return warning +
         palette_.Paint(Style::kFaint,
                        Start("TIME", "TYPE") + Middle("PID", "ID", "DEVICE", "SIZE") + "NAME\n");
}

std::string WatchFormat::Missed(uint64_t count) const {
  return Note("missed", "count", count, Count(count, "change") + ", by reading too slowly");
}

std::string WatchFormat::Lost(const std::string& reason) const {
  return Note("lost", "reason", reason, "the daemon; waiting for it to return");
}

std::string WatchFormat::Reconnected(const std::string& socket) const {
  return Note("reconnected", "socket", socket, "changes since the loss may have been missed");
}

std::string WatchFormat::Note(const char* type, const char* key, const Json& value,
                              const std::string& text) const {
  const auto now = std::chrono::system_clock::now();
  if (!json_) return palette_.Paint(Style::kWarning, Start(TimeOfDay(now, 3), type) + text + "\n");
  return Json::Object().Set("time", Timestamp(now)).Set("type", type).Set(key, value).text() + "\n";
}

}  // namespace peermap::cli
