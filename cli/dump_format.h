#ifndef PEERMAP_CLI_DUMP_FORMAT_H_
#define PEERMAP_CLI_DUMP_FORMAT_H_

#include <string>

#include "cli/dump.h"

namespace peermap::cli {

// For people: a table for each owner and device, then the clients and the totals.
std::string DumpAsTable(const Dump& dump);

// For programs. Fields may be added, but never changed or removed.
std::string DumpAsJson(const Dump& dump);

}  // namespace peermap::cli

#endif  // PEERMAP_CLI_DUMP_FORMAT_H_
