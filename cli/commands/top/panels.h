// The sections of `peermap top`, at their full length.
#ifndef PEERMAP_CLI_COMMANDS_TOP_PANELS_H_
#define PEERMAP_CLI_COMMANDS_TOP_PANELS_H_

#include <cstddef>
#include <cstdint>
#include <set>
#include <vector>

#include "cli/rpc/usage.h"
#include "console/output/table.h"

namespace peermap::cli {

struct Panel {
  std::vector<Line> heading;
  // The titles, and the rows.
  std::vector<Line> table;
  // The positions in `table` of the lines that only continue a row.
  std::set<size_t> continuations;
  // Rows that the daemon has left out.
  uint64_t unlisted = 0;

  size_t rows() const { return table.size() - 1; }
  size_t wanted() const { return rows() + (unlisted > 0 ? 1 : 0); }
};

Panel RetainedPanel(const Usage& usage, size_t width);
Panel DevicesPanel(const Usage& usage);
Panel ProcessesPanel(const Usage& usage, size_t width);

}  // namespace peermap::cli

#endif  // PEERMAP_CLI_COMMANDS_TOP_PANELS_H_
