#include <array>
#include <string>
#include <utility>

#include "cli/commands/dump/format.h"
#include "cli/output/entry_format.h"
#include "console/output/text.h"

namespace peermap::cli {

void WriteDumpAsJson(const DumpSource& source, const std::vector<std::string>& unseen,
                     const TextSink& write) {
  constexpr size_t kBytesPerWrite = 64 << 10;
  constexpr std::array kLists = {std::pair(Sort::kAllocation, "allocations"),
                                 std::pair(Sort::kRange, "ranges"),
                                 std::pair(Sort::kEvent, "events")};
  // Buffer the output, so that a short dump prints nothing if it fails.
  std::string unwritten = "{";
  std::vector<ClientEntry> clients;
  for (const auto& [sort, key] : kLists) {
    unwritten += Concat("\"", key, "\": [");
    const char* separator = "";
    clients = ReadInChunks(source, sort, [&](const std::vector<const Object*>& chunk) {
      for (const Object* object : chunk) {
        unwritten.append(std::exchange(separator, ", ")).append(ObjectJson(*object).text());
        if (unwritten.size() < kBytesPerWrite) continue;
        write(unwritten);
        unwritten.clear();
      }
    });
    unwritten += "], ";
  }
  Json rest = Json::Object().Set("clients", JsonArray(clients, ClientJson));
  SetPartial(unseen, &rest);
  write(Concat(unwritten, rest.text().substr(1), "\n"));
}

}  // namespace peermap::cli
