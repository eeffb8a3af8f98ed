#include <algorithm>

#include "cli/commands/commands.h"
#include "cli/output/entry_format.h"
#include "console/output/failure.h"
#include "console/output/text.h"

namespace peermap::cli {

int StatusCommand(const CommonOptions& options) {
  const DaemonAddress address = options.Address();
  const DaemonConnection daemon(address);
  const DaemonInfo info = daemon.GetInfo();
  const Usage usage = daemon.GetUsage({});
  const size_t names = daemon.ListNames().size();
  const size_t clients = std::ranges::count_if(
      usage.clients, [](const ClientUsage& one) { return one.process.client != 0; });
  const uint64_t live = usage.Sum(&DeviceUsage::live_bytes);
  const uint64_t pinned = usage.Sum(&DeviceUsage::pinned_bytes);
  const uint64_t persistent = usage.Sum(&DeviceUsage::persistent_bytes);

  if (options.json) {
    Json json = Json::Object();
    json.Set("socket", address.socket)
        .Set("version", info.version)
        .Set("tenant", info.tenant)
        .Set("tenants", JsonArray(info.tenants, std::identity()))
        .Set("admin", info.admin)
        .Set("client_count", clients)
        .Set("name_count", names)
        .Set("live_bytes", live)
        .Set("pinned_bytes", pinned)
        .Set("persistent_bytes", persistent);
    SetPartial(usage.unseen, &json);
    Print(json.text() + "\n");
    return kExitOk;
  }
  std::vector<std::string> lines{
      Concat("peermapd ", info.version, " is serving ", address.socket,
             info.tenant.empty() ? "" : " for the tenant " + info.tenant)};
  if (!info.tenants.empty()) lines.push_back("Tenants: " + Join(info.tenants, ", "));
  lines.push_back(Count(clients, "client") + ", " + Count(names, "name"));
  lines.push_back(Concat(HumanSize(live), " shared, ", HumanSize(pinned), " retained, ",
                         HumanSize(persistent), " persistent"));
  for (const DeviceUsage& device : usage.devices) {
    if (!device.whole) continue;
    lines.push_back(Concat(device.device, ": ", HumanSize(device.whole->used_bytes), " of ",
                           HumanSize(device.whole->total_bytes), " used"));
  }
  for (const std::string& line : lines) Print(Paragraph(Printable(line)));
  Print(PartialParagraph(usage.unseen, Palette::ForOutput()));
  return kExitOk;
}

}  // namespace peermap::cli
