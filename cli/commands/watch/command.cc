#include <algorithm>
#include <utility>

#include "cli/commands/commands.h"
#include "cli/commands/watch/format.h"
#include "cli/output/endless.h"
#include "cli/rpc/daemon_calls.h"
#include "console/output/text.h"

namespace peermap::cli {

int WatchCommand(const CommonOptions& options, const Filter& filter, std::optional<uint64_t> id,
                 const std::vector<std::string>& types) {
  ExitQuietlyWhenStopped();
  const std::string socket = options.Socket();
  const WatchFormat format(options.json, Palette::ForOutput());
  std::vector<std::string> unseen;
  bool begun = false;
  bool connected = false;
  const auto take = [&](const Changes& batch) {
    if (!std::exchange(connected, true)) {
      Print(std::exchange(begun, true) ? format.Reconnected(socket)
                                       : format.Watching(socket, unseen));
    }
    if (batch.missed > 0) Print(format.Missed(batch.missed));
    for (const Change& change : batch.changes) {
      const bool of_type = types.empty() || std::ranges::count(types, change.type) > 0;
      if (of_type && (!id || id == change.id)) Print(format.Of(change));
    }
    SleepWhileRead({});
  };
  while (true) {
    try {
      const DaemonConnection daemon({socket, options.timeout, options.tenant},
                                    [] { SleepWhileRead({}); });
      unseen = daemon.UnseenThrough(filter);
      daemon.WatchChanges(filter, take);
    } catch (const Failure& failure) {
      if (!begun || !IsOutage(failure)) throw;
      if (std::exchange(connected, false)) Print(format.Lost(failure.what()));
    }
    SleepWhileRead(kReconnectInterval);
  }
}

}  // namespace peermap::cli
