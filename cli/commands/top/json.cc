#include "cli/commands/top/format.h"
#include "cli/output/entry_format.h"
#include "console/output/text.h"

namespace peermap::cli {
namespace {

Json Named(const DeviceUsage& device) {
  return Json::Object().Set("device", device.device).Set("device_uuid", device.device_uuid);
}

Json OpensJson(const Opens& opens) {
  return Json::Object()
      .Set("hits", opens.hits)
      .Set("misses", opens.misses)
      .Set("hit_rate", opens.HitRate());
}

}  // namespace

Json DeviceUsageJson(const DeviceUsage& device) {
  const auto whole = [&](uint64_t WholeGpu::* bytes) {
    return device.whole ? Json(*device.whole.*bytes) : Json();
  };
  return Named(device)
      .Set("allocation_count", device.allocations)
      .Set("live_bytes", device.live_bytes)
      .Set("pinned_bytes", device.pinned_bytes)
      .Set("persistent_bytes", device.persistent_bytes)
      .Set("total_bytes", whole(&WholeGpu::total_bytes))
      .Set("used_bytes", whole(&WholeGpu::used_bytes))
      .Set("private_bytes", whole(&WholeGpu::private_bytes))
      .Set("other_bytes", whole(&WholeGpu::other_bytes));
}

std::string UsageAsJson(const Usage& usage) {
  const auto share_json = [&](const Share& share) -> Json {
    const DeviceUsage& device = usage.devices.at(share.device);
    return Named(device)
        .Set("exported_bytes", share.exported_bytes)
        .Set("open_bytes", share.open_bytes)
        .Set("idle_bytes", share.idle_bytes)
        .Set("pinned_bytes", share.pinned_bytes)
        .Set("private_bytes", device.whole ? Json(share.private_bytes) : Json());
  };
  const auto client_json = [&](const ClientUsage& client) -> Json {
    return ProcessJson(client.process)
        .Set("connected", client.connected)
        .Set("opens", OpensJson(client.opens))
        .Set("recent_opens", client.recent_opens ? OpensJson(*client.recent_opens) : Json())
        .Set("devices", JsonArray(client.shares, share_json));
  };
  Json clients = Json::Array();
  Json others = Json::Array();
  for (const ClientUsage& one : usage.clients)
    (one.process.client != 0 ? clients : others).Push(client_json(one));
  Json json = Json::Object();
  json.Set("time", Timestamp(usage.time))
      .Set("interval", usage.interval)
      .Set("pinned", Json::Object()
                         .Set("bytes", usage.Sum(&DeviceUsage::pinned_bytes))
                         .Set("count", usage.pinned_count)
                         .Set("allocations", JsonArray(usage.pinned, ObjectJson)))
      .Set("devices", JsonArray(usage.devices, DeviceUsageJson))
      .Set("clients", clients)
      .Set("other_processes", others);
  SetPartial(usage.unseen, &json);
  return json.text() + "\n";
}

}  // namespace peermap::cli
