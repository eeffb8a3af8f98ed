#include "cli/commands/commands.h"
#include "cli/output/entry_format.h"
#include "cli/rpc/daemon_calls.h"
#include "console/output/failure.h"
#include "console/output/table.h"
#include "console/output/text.h"

namespace peermap::cli {
namespace {

std::string AsText(uint64_t id, const std::vector<Process>& holders) {
  const std::string done = "Revoked " + IdText(id) + ": its tokens are stale. ";
  if (holders.empty()) return Paragraph(done + "Nobody holds it.");
  Table table({{"PID", Table::kRight}, {"UID", Table::kRight}, {"NAME"}});
  for (const Process& holder : holders) {
    table.AddRow({PidText(holder), std::to_string(holder.uid), NameAndWhereText(holder)});
  }
  return Paragraph(done + "It is still held by:") + table.Render(2) +
         Paragraph(
             "Idle mappings go by themselves. Open views stay mapped until their holders "
             "close them or end.");
}

std::string AsJson(uint64_t id, const std::vector<Process>& holders) {
  Json json = Json::Object();
  json.Set("id", IdText(id)).Set("holders", JsonArray(holders, ProcessJson));
  return json.text() + "\n";
}

}  // namespace

int RevokeCommand(const CommonOptions& options, uint64_t id) {
  const std::vector<Process> holders = DaemonConnection(options.Address()).Revoke(id);
  Print(options.json ? AsJson(id, holders) : AsText(id, holders));
  return kExitOk;
}

}  // namespace peermap::cli
