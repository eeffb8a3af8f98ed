// The options of the subcommands: what each is called, and how its value is read.
#ifndef PEERMAP_CLI_ARGS_OPTIONS_H_
#define PEERMAP_CLI_ARGS_OPTIONS_H_

#include <chrono>
#include <string>

#include "cli/args/syntax.h"

namespace peermap::cli {

Option Flag(const std::string& name, const std::string& help, bool Arguments::* flag,
            const std::string& letter = "");
Option SocketOption();
Option JsonOption(const std::string& help = "Print JSON");
Option TimeoutOption(std::chrono::seconds usual);
Option IntervalOption();
// One device to work on.
Option DeviceOption(const std::string& help);
Option DeviceFilterOption();
Option PidFilterOption();
Option TypeFilterOption();
Option UserOption(const std::string& help);
Option TenantOption();
Option JobOption(const std::string& help);
Option SortOption();
// `name` is "--id", or "ID" for a positional argument.
Option IdOption(const std::string& name, const std::string& help);
Option ShellArgument();
Option PathArgument(const std::string& help);
Option NameOption(const std::string& help);

}  // namespace peermap::cli

#endif  // PEERMAP_CLI_ARGS_OPTIONS_H_
