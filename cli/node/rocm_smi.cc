// Reads AMD's GPUs through ROCm SMI.
#include <algorithm>
#include <set>

#include "cli/node/gpu_survey.h"
#include "cli/node/vendor_library.h"
#include "common/protocol/hip_uuid.h"
#include "common/protocol/protocol.h"
#include "console/output/text.h"

namespace peermap::cli {
namespace {

constexpr int kRsmiVram = 0;
constexpr int kRsmiNotSupported = 2;
constexpr int kRsmiInitError = 8;
constexpr int kRsmiNotFound = 10;
constexpr int kRsmiInsufficientSize = 11;

// rsmi_process_info_t
struct RsmiProcess {
  uint32_t pid;
  uint32_t pasid;
  uint64_t bytes;
  uint64_t sdma_time;
  uint32_t occupancy;
};

internal::Uuid PaddedUuid(const std::string& text) {
  internal::Uuid uuid{};
  std::ranges::copy(text.substr(0, uuid.size()), uuid.begin());
  return uuid;
}

class RocmSmi {
 public:
  void Survey(GpuSurvey* survey) {
    if (!library_) return;
    if (started_ != 0) started_ = library_.Call("rsmi_init", uint64_t{0});
    // That is how it says that the machine has no AMD driver.
    if (started_ == kRsmiInitError) return;
    uint32_t count = 0;
    const int counted =
        started_ != 0 ? started_ : library_.Call("rsmi_num_monitor_devices", &count);
    if (!Check(counted, "AMD's GPUs", survey) || count == 0) return;
    const std::vector<RsmiProcess> processes = ListProcesses(survey);
    for (uint32_t index = 0; index < count; ++index) {
      Gpu& gpu = survey->gpus.emplace_back(Gpu{Concat("hip:", index), UuidOf(index)});
      int code = library_.Call("rsmi_dev_memory_usage_get", index, kRsmiVram, &gpu.used_bytes);
      if (code == 0)
        code = library_.Call("rsmi_dev_memory_total_get", index, kRsmiVram, &gpu.total_bytes);
      Check(code, "the total of " + gpu.name, survey);
      Check(ReadProcesses(processes, index, &gpu), "the private memory on " + gpu.name, survey);
    }
    if (HasPartitions(count)) {
      survey->unseen.emplace_back(
          "each partition's own total and used memory, since ROCm SMI may give its whole card's");
    }
  }

 private:
  static bool Check(int code, const std::string& what, GpuSurvey* survey) {
    if (code != 0)
      survey->unseen.push_back(Concat(
          what, ", since ROCm SMI ",
          code == VendorLibrary::kLacksFunction ? "is too old" : Concat("gives error ", code)));
    return code == 0;
  }

  std::vector<RsmiProcess> ListProcesses(GpuSurvey* survey) const {
    constexpr uint32_t kMostProcesses = 1 << 16;
    std::vector<RsmiProcess> processes;
    uint32_t count = 0;
    int code = kRsmiInsufficientSize;
    for (uint32_t room = 256; room <= kMostProcesses && code == kRsmiInsufficientSize; room *= 16) {
      processes.resize(count = room);
      code = library_.Call("rsmi_compute_process_info_get", processes.data(), &count);
    }
    processes.resize(Check(code, "the private memory on AMD's GPUs", survey) ? count : 0);
    return processes;
  }

  // Returns the last error, or 0.
  int ReadProcesses(const std::vector<RsmiProcess>& processes, uint32_t index, Gpu* gpu) const {
    int error = 0;
    for (const RsmiProcess& process : processes) {
      RsmiProcess here{};
      const int code =
          library_.Call("rsmi_compute_process_info_by_device_get", process.pid, index, &here);
      // Before ROCm 6.1 it gives the bytes, and then fails if the GPU reports no occupancy.
      // Without bytes, the two codes mean that the process has ended or does not use this GPU.
      if (here.bytes != 0) {
        gpu->bytes_by_pid[static_cast<int32_t>(process.pid)] = here.bytes;
      } else if (code != 0 && code != kRsmiNotFound && code != kRsmiNotSupported) {
        error = code;
      }
    }
    return error;
  }

  uint64_t PciIdOf(uint32_t index) const {
    uint64_t pci = 0;
    library_.Call("rsmi_dev_pci_id_get", index, &pci);
    return pci;
  }

  // A card's partitions have the same PCI domain, bus and device.
  bool HasPartitions(uint32_t count) const {
    constexpr uint64_t kCardBits = 0xffff'ffff'0000'fff8;
    std::set<uint64_t> cards;
    for (uint32_t index = 0; index < count; ++index) cards.insert(PciIdOf(index) & kCardBits);
    return cards.size() < count;
  }

  // Spells the two numbers as HIP does.
  std::string UuidOf(uint32_t index) const {
    uint64_t id = 0;
    library_.Call("rsmi_dev_unique_id_get", index, &id);
    const uint64_t pci = PciIdOf(index);
    const std::string bus = Concat(Hex(pci >> 32U, 4), ":", Hex(pci >> 8U & 0xffU, 2), ":",
                                   Hex(pci >> 3U & 0x1fU, 2), ".", pci & 7U);
    return internal::UuidText(
        internal::IdentifyHipDevice(PaddedUuid(id != 0 ? Hex(id, 16) : ""), PaddedUuid(bus)));
  }

  VendorLibrary library_{"librocm_smi64.so.1", "librocm_smi64.so.7",
                         "librocm_smi64.so.6", "librocm_smi64.so.5",
                         "librocm_smi64.so",   "/opt/rocm/lib/librocm_smi64.so"};
  int started_ = -1;
};

}  // namespace

void SurveyWithRocmSmi(GpuSurvey* survey) {
  static RocmSmi smi;
  smi.Survey(survey);
}

}  // namespace peermap::cli
