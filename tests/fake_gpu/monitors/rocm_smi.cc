// The part of ROCm SMI that the command uses. It identifies the GPUs as tests/hip/shim does.
#include <rocm_smi/rocm_smi.h>

#include <cstdlib>
#include <set>

#include "tests/fake_gpu/monitors/census.h"

using peermap::fake_gpu::CountNodeDevices;
using peermap::fake_gpu::TakeCensus;

namespace {

unsigned CardOf(uint32_t device) {
  return 0xf0 + (std::getenv("FAKE_HIP_PARTITIONS") != nullptr ? 0 : device);
}

}  // namespace

// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name)
rsmi_status_t rsmi_init(uint64_t /*flags*/) {
  return CountNodeDevices() > 0 ? RSMI_STATUS_SUCCESS : RSMI_STATUS_INIT_ERROR;
}

rsmi_status_t rsmi_num_monitor_devices(uint32_t* count) {
  *count = CountNodeDevices();
  return RSMI_STATUS_SUCCESS;
}

rsmi_status_t rsmi_dev_unique_id_get(uint32_t device, uint64_t* id) {
  if (std::getenv("FAKE_HIP_NO_UUID") != nullptr) return RSMI_STATUS_NOT_SUPPORTED;
  *id = CardOf(device) * uint64_t{0x0101010101010101};
  return RSMI_STATUS_SUCCESS;
}

rsmi_status_t rsmi_dev_pci_id_get(uint32_t device, uint64_t* id) {
  *id = CardOf(device) << 8U | (0xf0 + device - CardOf(device));
  return RSMI_STATUS_SUCCESS;
}

rsmi_status_t rsmi_dev_memory_total_get(uint32_t device, rsmi_memory_type_t type, uint64_t* total) {
  *total = type == RSMI_MEM_TYPE_VRAM ? TakeCensus(device).total_bytes : 0;
  return RSMI_STATUS_SUCCESS;
}

rsmi_status_t rsmi_dev_memory_usage_get(uint32_t device, rsmi_memory_type_t type, uint64_t* used) {
  *used = type == RSMI_MEM_TYPE_VRAM ? TakeCensus(device).used_bytes : 0;
  return RSMI_STATUS_SUCCESS;
}

rsmi_status_t rsmi_compute_process_info_get(rsmi_process_info_t* processes, uint32_t* count) {
  std::set<uint32_t> pids;
  for (uint32_t device = 0; device < CountNodeDevices(); ++device) {
    for (const auto& [pid, bytes] : TakeCensus(device).bytes_by_pid) pids.insert(pid);
  }
  if (pids.size() > *count) return RSMI_STATUS_INSUFFICIENT_SIZE;
  *count = pids.size();
  for (const uint32_t pid : pids) *processes++ = {.process_id = pid};
  return RSMI_STATUS_SUCCESS;
}

rsmi_status_t rsmi_compute_process_info_by_device_get(uint32_t pid, uint32_t device,
                                                      rsmi_process_info_t* process) {
  if (std::getenv("FAKE_RSMI_NO_PERMISSION") != nullptr) return RSMI_STATUS_PERMISSION;
  *process = {.process_id = pid,
              .vram_usage = TakeCensus(device).bytes_by_pid[static_cast<int>(pid)]};
  return std::getenv("FAKE_RSMI_NO_OCCUPANCY") != nullptr ? RSMI_STATUS_NOT_SUPPORTED
                                                          : RSMI_STATUS_SUCCESS;
}
// NOLINTEND(readability-inconsistent-declaration-parameter-name)
