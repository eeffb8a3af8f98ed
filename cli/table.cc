#include "cli/table.h"

#include <algorithm>

namespace peermap::cli {
namespace {

constexpr size_t kGap = 2;
constexpr size_t kNarrowestLastColumn = 12;

}  // namespace

void Table::AddRow(std::vector<std::string> cells) {
  cells.resize(columns_.size());
  for (std::string& cell : cells) cell = Printable(cell);
  rows_.push_back(std::move(cells));
}

std::string Table::Render(size_t indent, size_t line_width) const {
  std::vector<std::string> titles;
  std::vector<size_t> widths;
  for (const Column& column : columns_) {
    titles.push_back(column.title);
    widths.push_back(column.title.size());
  }
  const bool has_titles = std::ranges::max(widths) > 0;
  for (const auto& row : rows_) {
    for (size_t i = 0; i < row.size(); ++i) widths[i] = std::max(widths[i], row[i].size());
  }

  std::string text;
  const auto append = [&](const std::vector<std::string>& cells) {
    std::string line(indent, ' ');
    for (size_t i = 0; i + 1 < cells.size(); ++i) {
      const std::string padding(widths[i] - cells[i].size(), ' ');
      line += columns_[i].align == kRight ? padding + cells[i] : cells[i] + padding;
      line.append(kGap, ' ');
    }
    const size_t start = line.size();
    const size_t room = std::max(line_width, start + kNarrowestLastColumn) - start;
    for (const std::string& piece : Wrap(cells.back(), room)) {
      line += piece;
      line.erase(line.find_last_not_of(' ') + 1);
      text += line + "\n";
      line.assign(start, ' ');
    }
  };
  if (has_titles) append(titles);
  for (const auto& row : rows_) append(row);
  return text;
}

}  // namespace peermap::cli
