// Accounts for all of each GPU's used memory, from a daemon's usage and a survey.
#ifndef PEERMAP_CLI_NODE_WHOLE_GPU_H_
#define PEERMAP_CLI_NODE_WHOLE_GPU_H_

#include <cstdint>
#include <functional>
#include <string>

#include "cli/node/gpu_survey.h"
#include "cli/rpc/usage.h"

namespace peermap::cli {

// For a view that hides some clients, whose shared memory would pass for private. Drops the figures
// of the processes that are not among its clients, except for those that `keep` selects.
void KeepListedProcesses(const Usage& usage, const std::function<bool(int32_t pid)>& keep,
                         GpuSurvey* survey);

// Adds each GPU's totals and each process's private memory, also as causes. `device` is the filter
// that the daemon was given. `describe` gives a process that is no client.
void AddWholeGpus(const GpuSurvey& survey, const std::string& device,
                  const std::function<Process(int32_t pid)>& describe, Usage* usage);

}  // namespace peermap::cli

#endif  // PEERMAP_CLI_NODE_WHOLE_GPU_H_
