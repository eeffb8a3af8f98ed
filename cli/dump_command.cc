#include "cli/commands.h"
#include "cli/daemon_calls.h"
#include "cli/dump_format.h"
#include "cli/failure.h"
#include "cli/text.h"
#include "common/socket_path.h"

namespace peermap::cli {

int DumpCommand(const CommonOptions& options, const DumpFilter& filter) {
  const std::string socket = options.socket ? *options.socket : internal::DefaultSocketPath();
  const Dump dump = FetchDump(socket, options.timeout, filter);
  Print(options.json ? DumpAsJson(dump) : DumpAsTable(dump));
  return kExitOk;
}

}  // namespace peermap::cli
