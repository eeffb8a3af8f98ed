#include "cli/rpc/usage.h"

#include <algorithm>
#include <map>
#include <tuple>
#include <utility>

namespace peermap::cli {

uint64_t ClientUsage::Sum(uint64_t Share::* bytes) const {
  uint64_t sum = 0;
  for (const Share& share : shares) sum += share.*bytes;
  return sum;
}

uint64_t Usage::Sum(uint64_t DeviceUsage::* bytes) const {
  uint64_t sum = 0;
  for (const DeviceUsage& device : devices) sum += device.*bytes;
  return sum;
}

void CountRecentOpens(const Usage& before, Usage* usage) {
  std::map<std::pair<uint64_t, int32_t>, Opens> earlier;
  for (const ClientUsage& client : before.clients) {
    earlier[{client.process.client, client.process.pid}] = client.opens;
  }
  for (ClientUsage& client : usage->clients) {
    const auto found = earlier.find({client.process.client, client.process.pid});
    if (found == earlier.end()) continue;
    const auto [hits, misses] = found->second;
    // A client writes its own counters, so they cannot be trusted to increase.
    if (hits > client.opens.hits || misses > client.opens.misses) continue;
    client.recent_opens = Opens{client.opens.hits - hits, client.opens.misses - misses};
  }
}

void SortUsage(Usage* usage) {
  const std::vector<DeviceUsage> unsorted = usage->devices;
  const auto key = [](const DeviceUsage& device) {
    return std::tie(device.device, device.device_uuid);
  };
  std::ranges::sort(usage->devices, {}, key);
  const auto renumber = [&](size_t& device) {
    device = std::ranges::lower_bound(usage->devices, key(unsorted.at(device)), {}, key) -
             usage->devices.begin();
  };
  for (ClientUsage& client : usage->clients) {
    for (Share& share : client.shares) renumber(share.device);
    std::ranges::sort(client.shares, {}, &Share::device);
  }
  for (Cause& cause : usage->causes) renumber(cause.device);
  std::ranges::stable_sort(usage->causes, std::greater(), &Cause::bytes);
  std::ranges::sort(usage->clients, {}, [](const ClientUsage& client) {
    const uint64_t bytes = client.Sum(&Share::exported_bytes) + client.Sum(&Share::open_bytes) +
                           client.Sum(&Share::idle_bytes) + client.Sum(&Share::private_bytes);
    return std::tuple(~client.Sum(&Share::pinned_bytes), ~bytes, client.process.pid,
                      client.process.client);
  });
}

}  // namespace peermap::cli
