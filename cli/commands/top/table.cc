// Fits the panels into a frame.
#include <algorithm>
#include <array>
#include <utility>

#include "cli/commands/top/format.h"
#include "cli/commands/top/panels.h"
#include "cli/output/entry_format.h"
#include "console/output/text.h"

namespace peermap::cli {
namespace {

std::vector<Line> Title(const Usage& usage, const Frame& frame) {
  std::string title = "peermap top, " + TimeOfDay(usage.time);
  if (!frame.hint.empty() && title.size() + frame.hint.size() < frame.width) {
    title.resize(frame.width - frame.hint.size(), ' ');
    title += frame.hint;
  }
  std::vector<Line> lines = {{title, Style::kFaint}};
  const auto warn = [&](const std::string& text) {
    for (std::string& line : Wrap(Printable(text), frame.width))
      lines.push_back({std::move(line), Style::kWarning});
  };
  if (!frame.outage.empty()) warn("These figures are old. Waiting for the daemon: " + frame.outage);
  if (!usage.unseen.empty()) warn(PartialText(usage.unseen));
  return lines;
}

// Divides the available lines among the sections, round-robin. A section's share covers its rows
// and its line about omitted rows.
std::array<size_t, 3> Deal(const std::array<Panel, 3>& sections, size_t room) {
  std::array<size_t, 3> dealt{};
  // If there is no room for a row in every section, the retained memory section gets lines first.
  if (room < 2 * sections.size()) dealt[0] = std::min<size_t>(sections[0].wanted(), 3);
  room -= std::min(room, dealt[0]);
  for (bool wanted = true; std::exchange(wanted, false);) {
    for (size_t i = 0; i < sections.size() && room > 0; ++i) {
      if (dealt[i] == sections[i].wanted()) continue;
      ++dealt[i];
      --room;
      wanted = true;
    }
  }
  return dealt;
}

}  // namespace

std::vector<Line> UsageAsLines(const Usage& usage, const Frame& frame) {
  std::vector<Line> lines = Title(usage, frame);
  const std::array sections = {RetainedPanel(usage, frame.width), DevicesPanel(usage),
                               ProcessesPanel(usage, frame.width)};
  size_t fixed = lines.size();
  for (const Panel& section : sections) {
    fixed += 1 + section.heading.size() + (section.rows() > 0 ? 1 : 0);
  }
  const std::array dealt = Deal(sections, frame.height - std::min(frame.height, fixed));
  for (size_t i = 0; i < sections.size(); ++i) {
    const Panel& section = sections[i];
    lines.emplace_back();
    lines.insert(lines.end(), section.heading.begin(), section.heading.end());
    const uint64_t all = section.rows() + section.unlisted;
    const bool whole = section.unlisted == 0 && dealt[i] == all;
    const size_t shown = whole ? all : std::max<size_t>(dealt[i], 1) - 1;
    if (shown == 0) continue;
    lines.insert(lines.end(), section.table.begin(), section.table.begin() + 1 + shown);
    const uint64_t omitted =
        all - shown -
        std::distance(section.continuations.upper_bound(shown), section.continuations.end());
    if (omitted > 0) lines.push_back({Concat("  and ", omitted, " more"), Style::kFaint});
  }
  if (lines.size() > frame.height) lines.resize(frame.height);
  for (Line& line : lines) line.text = Shorten(line.text, frame.width);
  return lines;
}

}  // namespace peermap::cli
