// What other subcommands need to know of names.
#ifndef PEERMAP_CLI_NAMES_COMMANDS_H_
#define PEERMAP_CLI_NAMES_COMMANDS_H_

#include <cstdint>
#include <set>
#include <string>

#include "cli/commands.h"

namespace peermap::cli {

std::set<std::string> PersistentNames(const CommonOptions& options, uint32_t user);

}  // namespace peermap::cli

#endif  // PEERMAP_CLI_NAMES_COMMANDS_H_
