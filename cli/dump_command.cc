#include "cli/commands.h"
#include "cli/daemon_calls.h"
#include "cli/dump_format.h"
#include "cli/failure.h"
#include "cli/text.h"

namespace peermap::cli {

int DumpCommand(const CommonOptions& options, const Filter& filter) {
  const DaemonConnection daemon(options.Socket(), options.timeout);
  const DumpSource source = [&](std::optional<Sort> sort, const auto& take) {
    daemon.Dump({filter, sort}, take);
  };
  if (options.json) {
    WriteDumpAsJson(source, Print);
  } else {
    WriteDumpAsTable(source, Palette::ForOutput(), OutputWidth(), Print);
  }
  return kExitOk;
}

}  // namespace peermap::cli
