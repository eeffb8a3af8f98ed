#include "cli/node/gpu_survey.h"

#include <thread>
#include <utility>

#include "cli/node/processes.h"

namespace peermap::cli {

const GpuSurvey& GpuMonitor::Refresh() {
  const bool is_stuck = pending_.valid();
  std::thread surveyor;
  if (!is_stuck) {
    std::packaged_task task([] {
      GpuSurvey survey;
      SurveyWithNvml(&survey);
      SurveyWithRocmSmi(&survey);
      size_t foreign = 0;
      for (Gpu& gpu : survey.gpus) {
        foreign += std::erase_if(gpu.bytes_by_pid,
                                 [](const auto& one) { return !IsDriversPidLocal(one.first); });
      }
      if (foreign != 0)
        survey.unseen.emplace_back(
            "the private memory of processes whose PIDs mean nothing in this container");
      return survey;
    });
    pending_ = task.get_future();
    surveyor = std::thread(std::move(task));
  }
  const bool is_ready = pending_.wait_for(is_stuck ? std::chrono::nanoseconds() : timeout_) ==
                        std::future_status::ready;
  // Only a thread that hangs may outlast this call, and run while the process exits.
  if (surveyor.joinable()) is_ready ? surveyor.join() : surveyor.detach();
  if (is_ready) return latest_.emplace(pending_.get());
  return latest_.emplace(
      GpuSurvey{.unseen = {"the GPUs' own figures, since their driver has not answered in time"}});
}

}  // namespace peermap::cli
