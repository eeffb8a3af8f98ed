// Reads NVIDIA's GPUs through NVML.
#include <algorithm>
#include <array>

#include "cli/node/gpu_survey.h"
#include "cli/node/vendor_library.h"
#include "console/output/text.h"

namespace peermap::cli {
namespace {

constexpr int kNvmlNoPermission = 4;
constexpr int kNvmlInsufficientSize = 7;
constexpr int kNvmlDriverNotLoaded = 9;
constexpr uint64_t kNvmlNotAvailable = ~uint64_t{0};

// nvmlMemory_v2_t. Unlike the first version, it counts as used what nvidia-smi does.
struct NvmlMemory {
  unsigned version = sizeof(NvmlMemory) | 2U << 24U;
  uint64_t total = 0;
  uint64_t reserved = 0;
  uint64_t free = 0;
  uint64_t used = 0;
};

// nvmlProcessInfo_v2_t. The lists' _v3 functions write a longer struct on early 535 drivers.
struct NvmlProcess {
  unsigned pid;
  uint64_t bytes;
  unsigned gpu_instance;
  unsigned compute_instance;
};

class Nvml {
 public:
  void Survey(GpuSurvey* survey) {
    if (!library_) return;
    if (started_ != 0) started_ = library_.Call("nvmlInit_v2");
    if (started_ == kNvmlDriverNotLoaded) return;
    unsigned count = 0;
    const int counted = started_ != 0 ? started_ : library_.Call("nvmlDeviceGetCount_v2", &count);
    Check(counted, "NVIDIA's GPUs", survey);
    for (unsigned index = 0; index < count; ++index) {
      const std::string name = Concat("cuda:", index);
      void* device = nullptr;
      const int found = library_.Call("nvmlDeviceGetHandleByIndex_v2", index, &device);
      if (Check(found, name, survey) && !AddInstances(device, name, survey))
        Add(device, name, survey);
    }
  }

 private:
  static bool Check(int code, const std::string& what, GpuSurvey* survey) {
    if (code == 0) return true;
    survey->unseen.push_back(
        Concat(what, ", since NVML ",
               code == kNvmlNoPermission ? "denies you access" : Concat("gives error ", code)));
    return false;
  }

  // To CUDA, each MIG instance is a GPU with its own UUID. Returns whether there is any.
  bool AddInstances(void* device, const std::string& name, GpuSurvey* survey) const {
    unsigned most = 0;
    library_.Call("nvmlDeviceGetMaxMigDeviceCount", device, &most);
    bool any = false;
    for (unsigned index = 0; index < most; ++index) {
      void* instance = nullptr;
      if (library_.Call("nvmlDeviceGetMigDeviceHandleByIndex", device, index, &instance) != 0)
        continue;
      Add(instance, Concat(name, "/", index), survey);
      any = true;
    }
    return any;
  }

  void Add(void* device, const std::string& name, GpuSurvey* survey) const {
    std::array<char, 96> uuid{};
    const int identified =
        library_.Call("nvmlDeviceGetUUID", device, uuid.data(), unsigned{uuid.size()});
    if (!Check(identified, name, survey)) return;
    // An instance's UUID starts with "MIG".
    Gpu& gpu = survey->gpus.emplace_back(Gpu{name, Concat("GPU", &uuid.at(3))});
    NvmlMemory memory;
    if (!Check(library_.Call("nvmlDeviceGetMemoryInfo_v2", device, &memory), "the total of " + name,
               survey))
      return;
    gpu.total_bytes = memory.total;
    gpu.used_bytes = memory.used;
    Check(AddProcesses("nvmlDeviceGetComputeRunningProcesses_v2", device, &gpu),
          "the private memory on " + name, survey);
    // Many GPUs have neither of these.
    AddProcesses("nvmlDeviceGetGraphicsRunningProcesses_v2", device, &gpu);
    AddProcesses("nvmlDeviceGetMPSComputeRunningProcesses_v2", device, &gpu);
  }

  // A process may be in several lists, each time with all its memory.
  int AddProcesses(const char* list, void* device, Gpu* gpu) const {
    constexpr unsigned kRoomForNewcomers = 64;
    std::vector<NvmlProcess> processes;
    unsigned count = 0;
    int code = kNvmlInsufficientSize;
    for (int tries = 0; tries < 3 && code == kNvmlInsufficientSize; ++tries) {
      processes.resize(count += kRoomForNewcomers);
      code = library_.Call(list, device, &count, processes.data());
    }
    processes.resize(code == 0 ? count : 0);
    for (const NvmlProcess& process : processes) {
      if (process.bytes != kNvmlNotAvailable)
        gpu->bytes_by_pid[static_cast<int32_t>(process.pid)] = process.bytes;
    }
    return code;
  }

  VendorLibrary library_{"libnvidia-ml.so.1"};
  int started_ = -1;
};

}  // namespace

void SurveyWithNvml(GpuSurvey* survey) {
  static Nvml nvml;
  nvml.Survey(survey);
}

}  // namespace peermap::cli
