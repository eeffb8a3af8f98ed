// Writes a dump as it arrives. Memory use does not grow with the number of objects.
#ifndef PEERMAP_CLI_COMMANDS_DUMP_FORMAT_H_
#define PEERMAP_CLI_COMMANDS_DUMP_FORMAT_H_

#include <functional>
#include <optional>
#include <string_view>
#include <vector>

#include "cli/rpc/dump.h"
#include "console/output/palette.h"

namespace peermap::cli {

// Makes one pass over the clients and the objects. Given a Sort, it may omit objects of other
// sorts.
using DumpSource = std::function<void(std::optional<Sort>, const std::function<void(DumpPiece)>&)>;
using TextSink = std::function<void(std::string_view)>;

// A dump of up to this many objects is sorted as a whole, unless they have very many details.
inline constexpr size_t kObjectsPerChunk = 4096;

// Each chunk is sorted by device, owner, sort and base address. Returns the clients, sorted by PID.
std::vector<ClientEntry> ReadInChunks(
    const DumpSource& source, std::optional<Sort> sort,
    const std::function<void(const std::vector<const Object*>&)>& take);

// For people: a table for each owner and device, then the clients and the totals.
void WriteDumpAsTable(const DumpSource& source, const Palette& palette, size_t width,
                      const TextSink& write);

// For programs.
void WriteDumpAsJson(const DumpSource& source, const std::vector<std::string>& unseen,
                     const TextSink& write);

}  // namespace peermap::cli

#endif  // PEERMAP_CLI_COMMANDS_DUMP_FORMAT_H_
