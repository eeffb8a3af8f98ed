#include "cli/commands/top/panels.h"

#include <algorithm>
#include <cmath>
#include <utility>

#include "cli/output/entry_format.h"
#include "console/output/text.h"

namespace peermap::cli {
namespace {

constexpr auto kRight = Table::kRight;
constexpr size_t kIndent = 2;

std::string Bytes(uint64_t bytes) { return bytes == 0 ? "-" : ShortSize(bytes); }

// Rounded down, so that 100% means no miss.
std::string Percent(const std::optional<Opens>& opens) {
  const std::optional<double> rate = opens ? opens->HitRate() : std::nullopt;
  if (!rate) return "-";
  return opens->misses == 0 ? "100%"
                            : Fixed(std::min(std::floor(*rate * 1000), 999.0) / 10, 1) + "%";
}

// Lists as many items as fit, followed by the number of omitted items.
std::string Listed(const std::vector<std::string>& items, size_t room) {
  const auto more = [&](size_t shown) {
    return shown < items.size() ? Concat(" +", items.size() - shown) : "";
  };
  if (items.empty()) return "-";
  std::string text = Shorten(items[0], room - std::min(room, more(1).size()));
  size_t shown = 1;
  while (shown < items.size() && Columns(text + items[shown] + more(shown + 1)) + 2 <= room) {
    text += ", " + items[shown++];
  }
  return text + more(shown);
}

std::string Fate(const Object& object) {
  if (object.state == "withdrawn") return "freed";
  return object.state == "orphaned" ? "gone" : object.state;
}

std::vector<std::string> HoldersOf(const Object& object) {
  std::vector<std::string> holders;
  holders.reserve(object.holders.size() + object.absent.size());
  for (const Holder& holder : object.holders) holders.push_back(ProcessText(holder.process));
  for (const Process& process : object.absent) holders.push_back(ProcessText(process) + "?");
  return holders;
}

std::string ProcessesHeading(const Usage& usage) {
  Opens all;
  Opens recent;
  for (const ClientUsage& client : usage.clients) {
    const Opens own = client.recent_opens.value_or(Opens());
    all = {all.hits + client.opens.hits, all.misses + client.opens.misses};
    recent = {recent.hits + own.hits, recent.misses + own.misses};
  }
  std::string heading = Concat("Processes: ", usage.clients.size());
  const auto disconnected = std::ranges::count(usage.clients, false, &ClientUsage::connected);
  if (disconnected > 0) heading += Concat(", ", disconnected, " disconnected");
  if (!all.HitRate()) return heading;
  heading += "; cache hits " + Percent(all) + " overall";
  if (!recent.HitRate() || !usage.interval) return heading;
  const double per_second = static_cast<double>(recent.hits + recent.misses) /
                            std::chrono::duration<double>(*usage.interval).count();
  return Concat(heading, ", ", Percent(recent), " now at ",
                Fixed(per_second, per_second < 10 ? 1 : 0), " opens/s");
}

bool HasWholeGpu(const Usage& usage) {
  return std::ranges::any_of(usage.devices,
                             [](const DeviceUsage& one) { return one.whole.has_value(); });
}

// Who the process is. The viewer's own user goes without saying.
std::string Introduction(const ClientUsage& client, uint32_t viewer) {
  const Process& process = client.process;
  std::string text = Printable(process.who().facts.Command(process.name));
  if (!client.connected) text += " (disconnected)";
  if (process.uid != viewer) text += ", user " + UserText(process);
  const std::string where = WhereText(process);
  return where.empty() ? text : text + ", " + where;
}

struct ProcessColumns {
  bool has_private = false;
  bool has_now = false;

  // Takes all columns, and leaves out those that are not shown.
  template <typename Cell>
  std::vector<Cell> Select(std::vector<Cell> cells) const {
    if (!has_now) cells.erase(cells.end() - 2);
    if (!has_private) cells.erase(cells.begin() + 2);
    return cells;
  }
};

}  // namespace

Panel RetainedPanel(const Usage& usage, size_t width) {
  Table table({{"ID"}, {"DEVICE"}, {"SIZE", kRight}, {"OWNER"}, {"FOR", kRight}, {"HELD BY"}});
  for (const Object& object : usage.pinned) {
    table.AddRow({IdText(object.id), object.device, ShortSize(object.size),
                  PidText(object.owner) + " " + Fate(object), HumanAge(object.ended_ago), ""});
  }
  Panel section{.table = table.Lines(kIndent)};
  if (usage.pinned_count == 0) {
    section.heading = {
        {usage.unseen.empty() ? "Retained: nothing" : "Retained: nothing that you can see",
         Style::kGood}};
    return section;
  }
  const size_t start = section.table[0].text.rfind("HELD BY");
  for (size_t i = 0; i < usage.pinned.size(); ++i) {
    std::string& row = section.table[i + 1].text;
    row.resize(start, ' ');
    row += Listed(HoldersOf(usage.pinned[i]), width - std::min(width, start));
  }
  section.unlisted = usage.pinned_count - std::min<uint64_t>(usage.pinned_count, section.rows());
  section.heading = {
      {Concat("Retained: ", HumanSize(usage.Sum(&DeviceUsage::pinned_bytes)), " in ",
              Count(usage.pinned_count, "allocation"), ", freed or orphaned but still held"),
       Style::kAlert}};
  std::vector<std::string> holders;
  for (const ClientUsage& client : usage.clients) {
    const uint64_t bytes = client.Sum(&Share::pinned_bytes);
    if (bytes > 0) holders.push_back(ProcessText(client.process) + " " + ShortSize(bytes));
  }
  if (!holders.empty()) {
    section.heading.push_back(
        {"  by " + Listed(holders, width - std::min<size_t>(width, 5)), Style::kAlert});
  }
  return section;
}

Panel DevicesPanel(const Usage& usage) {
  const bool has_whole = HasWholeGpu(usage);
  std::vector<Table::Column> columns{
      {"DEVICE"}, {"SHARED", kRight}, {"RETAINED", kRight}, {"PERSISTENT", kRight}, {"UUID"}};
  if (has_whole) {
    columns.insert(columns.end() - 1,
                   {{"PRIVATE", kRight}, {"OTHER", kRight}, {"USED", kRight}, {"TOTAL", kRight}});
  }
  Table table(columns);
  for (const DeviceUsage& device : usage.devices) {
    std::vector<std::string> cells{device.device, Bytes(device.live_bytes),
                                   Bytes(device.pinned_bytes), Bytes(device.persistent_bytes)};
    for (const auto bytes : {&WholeGpu::private_bytes, &WholeGpu::other_bytes,
                             &WholeGpu::used_bytes, &WholeGpu::total_bytes}) {
      if (has_whole) cells.push_back(device.whole ? Bytes(*device.whole.*bytes) : "");
    }
    cells.push_back(device.device_uuid.substr(0, has_whole ? 8 : 12));
    table.AddRow(std::move(cells));
  }
  return {{{Concat("Devices: ", HumanSize(usage.Sum(&DeviceUsage::live_bytes)), " shared, ",
                   HumanSize(usage.Sum(&DeviceUsage::persistent_bytes)),
                   " persistent; see `peermap why --device`"),
            Style::kHeading}},
          table.Lines(kIndent)};
}

Panel ProcessesPanel(const Usage& usage, size_t width) {
  constexpr size_t kWidthForAll = 100;
  const ProcessColumns shown{HasWholeGpu(usage), !HasWholeGpu(usage) || width >= kWidthForAll};
  Table table(shown.Select<Table::Column>({{"PID", kRight},
                                           {"DEVICE"},
                                           {"PRIVATE", kRight},
                                           {"EXPORTED", kRight},
                                           {"OPEN", kRight},
                                           {"IDLE", kRight},
                                           {"RETAINED", kRight},
                                           {"HITS", kRight},
                                           {"NOW", kRight},
                                           {"NAME"}}));
  for (const ClientUsage& client : usage.clients) {
    std::string overall = Percent(client.opens);
    std::string now = Percent(client.recent_opens);
    const Style usual = client.connected ? Style::kPlain : Style::kWarning;
    for (const Share& share : client.shares.empty() ? std::vector<Share>(1) : client.shares) {
      // The cache belongs to the whole process, so only the process's first row shows hit rates.
      table.AddRow(shown.Select<std::string>(
                       {PidText(client.process),
                        client.shares.empty() ? "-" : usage.devices.at(share.device).device,
                        Bytes(share.private_bytes), Bytes(share.exported_bytes),
                        Bytes(share.open_bytes), Bytes(share.idle_bytes), Bytes(share.pinned_bytes),
                        std::exchange(overall, ""), std::exchange(now, ""), client.process.name}),
                   share.pinned_bytes > 0 ? Style::kAlert : usual);
    }
  }

  // An introduction takes the place of the name in the process's last row, or else follows that
  // row.
  const std::vector<Line> rows = table.Lines(kIndent);
  const size_t start = rows[0].text.rfind("NAME");
  const size_t indent = rows[0].text.find("DEVICE");
  Panel panel{{{ProcessesHeading(usage), Style::kHeading}}, {rows[0]}};
  auto next = rows.begin() + 1;
  for (const ClientUsage& client : usage.clients) {
    for (size_t left = std::max<size_t>(client.shares.size(), 1); left > 0; --left)
      panel.table.push_back(*next++);
    const std::string who = Introduction(client, usage.viewer);
    if (start + Columns(who) <= width) {
      panel.table.back().text.resize(start, ' ');
      panel.table.back().text += who;
      continue;
    }
    for (const std::string& line : Wrap(who, std::max(width, 2 * indent) - indent)) {
      panel.continuations.insert(panel.table.size());
      panel.table.push_back({std::string(indent, ' ') + line, Style::kFaint});
    }
  }
  return panel;
}

}  // namespace peermap::cli
