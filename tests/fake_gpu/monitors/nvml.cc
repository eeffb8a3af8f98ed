// The part of NVML that the command uses. With FAKE_NVML_MIG the fake GPUs are the instances of one
// GPU, and with FAKE_NVML_HANG the library never answers.
#define NVML_NO_UNVERSIONED_FUNC_DEFS
#include <nvml.h>
#include <unistd.h>

#include <bit>
#include <cstdio>
#include <cstdlib>
#include <string>

#include "tests/fake_gpu/monitors/census.h"

namespace {

using peermap::fake_gpu::Census;
using peermap::fake_gpu::CountNodeDevices;
using peermap::fake_gpu::TakeCensus;

// A handle is 1 more than the number of its fake GPU.
constexpr uintptr_t kParent = 100;

bool HasMig() { return std::getenv("FAKE_NVML_MIG") != nullptr; }
unsigned IndexOf(nvmlDevice_t device) { return std::bit_cast<uintptr_t>(device) - 1; }

}  // namespace

// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name)
nvmlReturn_t nvmlInit_v2() {
  while (std::getenv("FAKE_NVML_HANG") != nullptr) pause();
  return CountNodeDevices() > 0 ? NVML_SUCCESS : NVML_ERROR_DRIVER_NOT_LOADED;
}

nvmlReturn_t nvmlDeviceGetCount_v2(unsigned* count) {
  *count = HasMig() ? 1 : CountNodeDevices();
  return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetHandleByIndex_v2(unsigned index, nvmlDevice_t* device) {
  *device = std::bit_cast<nvmlDevice_t>(HasMig() ? kParent : uintptr_t{index} + 1);
  return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetMaxMigDeviceCount(nvmlDevice_t /*device*/, unsigned* count) {
  *count = 7;
  return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetMigDeviceHandleByIndex(nvmlDevice_t /*device*/, unsigned index,
                                                 nvmlDevice_t* instance) {
  if (!HasMig() || index >= CountNodeDevices()) return NVML_ERROR_NOT_FOUND;
  *instance = std::bit_cast<nvmlDevice_t>(uintptr_t{index} + 1);
  return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetUUID(nvmlDevice_t device, char* uuid, unsigned length) {
  if (length < NVML_DEVICE_UUID_V2_BUFFER_SIZE) return NVML_ERROR_INSUFFICIENT_SIZE;
  std::string text = HasMig() ? "MIG" : "GPU";
  for (const int bytes : {4, 2, 2, 2, 6}) {
    text += '-';
    for (int i = 0; i < bytes; ++i) text += "f" + std::to_string(IndexOf(device));
  }
  std::snprintf(uuid, length, "%s", text.c_str());
  return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetMemoryInfo_v2(nvmlDevice_t device, nvmlMemory_v2_t* memory) {
  if (memory->version != nvmlMemory_v2) return NVML_ERROR_ARGUMENT_VERSION_MISMATCH;
  const Census census = TakeCensus(IndexOf(device));
  *memory = {.version = nvmlMemory_v2,
             .total = census.total_bytes,
             .reserved = 0,
             .free = census.total_bytes - census.used_bytes,
             .used = census.used_bytes};
  return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetComputeRunningProcesses_v2(nvmlDevice_t device, unsigned* count,
                                                     nvmlProcessInfo_v2_t* processes) {
  const Census census = TakeCensus(IndexOf(device));
  const bool fits = census.bytes_by_pid.size() <= *count;
  *count = census.bytes_by_pid.size();
  if (!fits) return NVML_ERROR_INSUFFICIENT_SIZE;
  for (const auto& [pid, bytes] : census.bytes_by_pid) {
    *processes++ = {.pid = static_cast<unsigned>(pid),
                    .usedGpuMemory = bytes,
                    .gpuInstanceId = ~0U,
                    .computeInstanceId = ~0U};
  }
  return NVML_SUCCESS;
}
// NOLINTEND(readability-inconsistent-declaration-parameter-name)
