#ifndef PEERMAP_CLI_TABLE_H_
#define PEERMAP_CLI_TABLE_H_

#include <cstddef>
#include <cstdint>
#include <string>
#include <utility>
#include <vector>

#include "cli/text.h"

namespace peermap::cli {

// Aligned columns. The last one wraps to keep within the line, and only it may hold more than
// ASCII.
class Table {
 public:
  enum Align : uint8_t { kLeft, kRight };
  struct Column {
    std::string title;
    Align align = kLeft;
  };

  explicit Table(std::vector<Column> columns) : columns_(std::move(columns)) {}

  // One cell for each column. Cells may be users' text.
  void AddRow(std::vector<std::string> cells);

  // Has no line of titles if they are all empty.
  std::string Render(size_t indent = 0, size_t line_width = kLineWidth) const;

 private:
  std::vector<Column> columns_;
  std::vector<std::vector<std::string>> rows_;
};

}  // namespace peermap::cli

#endif  // PEERMAP_CLI_TABLE_H_
