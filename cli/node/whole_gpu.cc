#include "cli/node/whole_gpu.h"

#include <algorithm>
#include <map>
#include <set>

#include "console/output/text.h"

namespace peermap::cli {
namespace {

// What one process has on one GPU.
struct Occupant {
  uint64_t private_bytes = 0;
  uint64_t revoked_bytes = 0;
  uint64_t pinned_bytes = 0;
  uint64_t mapped_bytes = 0;
};

bool Selects(const std::string& filter, const Gpu& gpu) {
  const std::string wanted = internal::Lower(internal::Strip(filter, " "));
  const std::string uuid = internal::Lower(gpu.uuid);
  return gpu.name.starts_with(wanted + ":") || uuid.starts_with(wanted) ||
         uuid.starts_with("gpu-" + wanted);
}

// The driver counts an allocation for its owner, so what the owner has exported is not private.
std::map<int32_t, Occupant> OccupantsOf(const Gpu& gpu, size_t device, const Usage& usage) {
  std::map<int32_t, Occupant> occupants;
  for (const auto& [pid, bytes] : gpu.bytes_by_pid) occupants[pid].private_bytes = bytes;
  for (const ClientUsage& client : usage.clients) {
    const auto share = std::ranges::find(client.shares, device, &Share::device);
    const auto found = occupants.find(client.process.pid);
    if (share == client.shares.end() || found == occupants.end()) continue;
    Occupant& occupant = found->second;
    occupant.private_bytes -= std::min(occupant.private_bytes, share->exported_bytes);
    occupant.pinned_bytes += share->pinned_bytes;
    occupant.mapped_bytes += share->open_bytes + share->idle_bytes;
  }
  // The owner of revoked memory usually still has it.
  for (const Object& object : usage.pinned) {
    const auto owner = occupants.find(object.owner.pid);
    if (object.state == "revoked" && object.device_uuid == gpu.uuid && owner != occupants.end()) {
      owner->second.revoked_bytes += object.size;
    }
  }
  return occupants;
}

// The driver may also count shared memory for a holder, above all for the only holder of retained
// memory. That shows as a sum above the used memory. Returns the sum, which is then at most `room`.
uint64_t RemoveDoubleCounts(uint64_t room, std::map<int32_t, Occupant>& occupants) {
  uint64_t sum = 0;
  std::vector<std::reference_wrapper<Occupant>> largest_first;
  for (auto& [pid, occupant] : occupants) {
    sum += occupant.private_bytes;
    largest_first.emplace_back(occupant);
  }
  std::ranges::stable_sort(largest_first, std::greater(),
                           [](const Occupant& one) { return one.private_bytes; });
  for (const auto suspect : {&Occupant::revoked_bytes, &Occupant::pinned_bytes,
                             &Occupant::mapped_bytes, &Occupant::private_bytes}) {
    for (Occupant& occupant : largest_first) {
      const uint64_t twice =
          std::min({sum - std::min(sum, room), occupant.*suspect, occupant.private_bytes});
      occupant.private_bytes -= twice;
      sum -= twice;
    }
  }
  return sum;
}

void AddPrivateMemory(ClientUsage& client, size_t device, uint64_t bytes,
                      std::vector<Cause>& causes) {
  auto share = std::ranges::find(client.shares, device, &Share::device);
  if (share == client.shares.end()) share = client.shares.insert(share, {.device = device});
  share->private_bytes = bytes;

  auto cause = std::ranges::find_if(causes, [&](const Cause& one) {
    return one.device == device && one.names.empty() && one.processes.size() == 1 &&
           one.processes[0].pid == client.process.pid && client.process.pid != 0;
  });
  if (cause == causes.end())
    cause = causes.insert(cause, {.device = device, .processes = {client.process}});
  cause->bytes += bytes;
  cause->private_bytes = bytes;
}

}  // namespace

void KeepListedProcesses(const Usage& usage, const std::function<bool(int32_t pid)>& keep,
                         GpuSurvey* survey) {
  std::set<int32_t> listed;
  for (const ClientUsage& client : usage.clients) listed.insert(client.process.pid);
  size_t dropped = 0;
  for (Gpu& gpu : survey->gpus) {
    dropped += std::erase_if(gpu.bytes_by_pid, [&](const auto& one) {
      return !listed.contains(one.first) && !keep(one.first);
    });
  }
  if (dropped != 0) survey->unseen.emplace_back("the private memory of processes outside the view");
}

void AddWholeGpus(const GpuSurvey& survey, const std::string& device,
                  const std::function<Process(int32_t pid)>& describe, Usage* usage) {
  std::vector<DeviceUsage>& devices = usage->devices;
  std::vector<ClientUsage>& clients = usage->clients;
  for (const Gpu& gpu : survey.gpus) {
    if (gpu.total_bytes == 0 || !Selects(device, gpu)) continue;
    const size_t index =
        std::ranges::find(devices, gpu.uuid, &DeviceUsage::device_uuid) - devices.begin();
    if (index == devices.size()) devices.push_back({gpu.name, gpu.uuid});
    DeviceUsage& own = devices[index];
    const uint64_t shared = own.live_bytes + own.pinned_bytes + own.persistent_bytes;
    const uint64_t room = gpu.used_bytes - std::min(gpu.used_bytes, shared);
    std::map<int32_t, Occupant> occupants = OccupantsOf(gpu, index, *usage);
    const uint64_t private_bytes = RemoveDoubleCounts(room, occupants);
    own.whole = {gpu.total_bytes, gpu.used_bytes, private_bytes, room - private_bytes};

    for (const auto& [pid, occupant] : occupants) {
      if (occupant.private_bytes == 0) continue;
      auto client =
          std::ranges::find(clients, pid, [](const ClientUsage& one) { return one.process.pid; });
      if (client == clients.end()) client = clients.insert(client, {describe(pid)});
      AddPrivateMemory(*client, index, occupant.private_bytes, usage->causes);
    }
  }

  const auto is_unread = [&](const DeviceUsage& one) {
    return !one.device_uuid.empty() &&
           std::ranges::count(survey.gpus, one.device_uuid, &Gpu::uuid) == 0;
  };
  if (device != "host")
    usage->unseen.insert(usage->unseen.end(), survey.unseen.begin(), survey.unseen.end());
  if (survey.unseen.empty() && std::ranges::any_of(devices, is_unread)) {
    usage->unseen.emplace_back(
        "the totals and private memory of GPUs that neither NVML nor ROCm SMI shows here");
  }
}

}  // namespace peermap::cli
