#ifndef PEERMAP_CLI_DUMP_FORMAT_H_
#define PEERMAP_CLI_DUMP_FORMAT_H_

#include <cstdint>
#include <string>
#include <vector>

#include "cli/dump.h"

namespace peermap::cli {

// For people: a table for each owner and device, then the clients and the totals.
std::string DumpAsTable(const Dump& dump);

// For programs. Fields may be added, but never changed or removed.
std::string DumpAsJson(const Dump& dump);

// The same two for an object that has been revoked, and the processes that still hold it.
std::string RevokedAsText(uint64_t id, const std::vector<Process>& holders);
std::string RevokedAsJson(uint64_t id, const std::vector<Process>& holders);

}  // namespace peermap::cli

#endif  // PEERMAP_CLI_DUMP_FORMAT_H_
