#include "cli/commands/commands.h"
#include "cli/commands/dump/format.h"
#include "cli/output/entry_format.h"
#include "cli/rpc/daemon_calls.h"
#include "console/output/failure.h"
#include "console/output/text.h"

namespace peermap::cli {

int DumpCommand(const CommonOptions& options, const Filter& filter) {
  const DaemonConnection daemon(options.Address());
  const std::vector<std::string> unseen = daemon.UnseenThrough(filter);
  const DumpSource source = [&](std::optional<Sort> sort, const auto& take) {
    daemon.Dump({filter, sort}, take);
  };
  if (options.json) {
    WriteDumpAsJson(source, unseen, Print);
  } else {
    WriteDumpAsTable(source, Palette::ForOutput(), OutputWidth(), Print);
    Print(PartialParagraph(unseen, Palette::ForOutput()));
  }
  return kExitOk;
}

}  // namespace peermap::cli
