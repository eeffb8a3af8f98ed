// The node's GPUs as their vendors' monitoring libraries see them. The daemon loads none of these.
#ifndef PEERMAP_CLI_NODE_GPU_SURVEY_H_
#define PEERMAP_CLI_NODE_GPU_SURVEY_H_

#include <chrono>
#include <cstdint>
#include <future>
#include <map>
#include <optional>
#include <string>
#include <vector>

namespace peermap::cli {

struct Gpu {
  // With the number that nvidia-smi or rocm-smi shows: "cuda:1", or "cuda:1/0" for a MIG instance.
  std::string name;
  // As the daemon writes it.
  std::string uuid;
  // 0 if the library does not tell.
  uint64_t total_bytes = 0;
  uint64_t used_bytes = 0;
  std::map<int32_t, uint64_t> bytes_by_pid;
};

struct GpuSurvey {
  std::vector<Gpu> gpus;
  // What could not be read and why, each as a phrase.
  std::vector<std::string> unseen;
};

// Each adds nothing if its library is not installed.
void SurveyWithNvml(GpuSurvey* survey);
void SurveyWithRocmSmi(GpuSurvey* survey);

// A library can hang on a broken GPU, so it is called on another thread.
class GpuMonitor {
 public:
  explicit GpuMonitor(std::chrono::nanoseconds timeout) : timeout_(timeout) {}

  // The first call makes a survey.
  const GpuSurvey& Latest() { return latest_ ? *latest_ : Refresh(); }
  const GpuSurvey& Refresh();

 private:
  std::chrono::nanoseconds timeout_;
  std::future<GpuSurvey> pending_;
  std::optional<GpuSurvey> latest_;
};

}  // namespace peermap::cli

#endif  // PEERMAP_CLI_NODE_GPU_SURVEY_H_
