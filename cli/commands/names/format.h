// Names, for people and for programs.
#ifndef PEERMAP_CLI_COMMANDS_NAMES_FORMAT_H_
#define PEERMAP_CLI_COMMANDS_NAMES_FORMAT_H_

#include <string>
#include <vector>

#include "cli/rpc/name.h"
#include "console/output/json.h"
#include "console/output/palette.h"

namespace peermap::cli {

// "published 3 d ago by PID ..., last used 2 d ago". It may be empty.
std::string HistoryText(const NameEntry& name);
Json NameJson(const NameEntry& name);

std::string NamesAsTable(const std::vector<NameEntry>& names, const Palette& palette);
std::string NamesAsJson(const std::vector<NameEntry>& names,
                        const std::vector<std::string>& unseen);

}  // namespace peermap::cli

#endif  // PEERMAP_CLI_COMMANDS_NAMES_FORMAT_H_
