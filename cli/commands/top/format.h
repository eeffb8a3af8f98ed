// One report of `peermap top`.
#ifndef PEERMAP_CLI_COMMANDS_TOP_FORMAT_H_
#define PEERMAP_CLI_COMMANDS_TOP_FORMAT_H_

#include <cstddef>
#include <limits>
#include <string>
#include <vector>

#include "cli/rpc/usage.h"
#include "console/output/json.h"
#include "console/output/table.h"

namespace peermap::cli {

struct Frame {
  size_t width = kLineWidth;
  size_t height = std::numeric_limits<size_t>::max();
  // Shown at the right of the first line, if there is room.
  std::string hint;
  // Why the figures are out of date; empty if they are current.
  std::string outage;
};

// Fits the report into the frame. A table that is too long says how many rows it omits.
std::vector<Line> UsageAsLines(const Usage& usage, const Frame& frame);

std::string UsageAsJson(const Usage& usage);
Json DeviceUsageJson(const DeviceUsage& device);

}  // namespace peermap::cli

#endif  // PEERMAP_CLI_COMMANDS_TOP_FORMAT_H_
