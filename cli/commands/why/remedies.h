// What to end or remove to get a device's memory back, or a name's.
#ifndef PEERMAP_CLI_COMMANDS_WHY_REMEDIES_H_
#define PEERMAP_CLI_COMMANDS_WHY_REMEDIES_H_

#include <optional>
#include <string>
#include <vector>

#include "cli/rpc/name.h"
#include "cli/rpc/usage.h"
#include "console/output/palette.h"

namespace peermap::cli {

struct Occupancy {
  // With its causes.
  Usage usage;
  // All the names that the caller can see.
  std::vector<NameEntry> names;
  // The text of the name in question. It is empty if the question is about devices.
  std::string subject;
  // What --socket was given.
  std::optional<std::string> socket;
  // The sockets of other daemons that keep persistent memory.
  std::vector<std::string> other_daemons;
};

std::string RemediesAsText(const Occupancy& occupancy, const Palette& palette);
std::string RemediesAsJson(const Occupancy& occupancy);

}  // namespace peermap::cli

#endif  // PEERMAP_CLI_COMMANDS_WHY_REMEDIES_H_
