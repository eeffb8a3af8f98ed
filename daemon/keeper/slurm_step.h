// Slurm kills all of a step's processes when the step ends, and with them a daemon that one of its
// ranks has started. Such a daemon therefore moves into a step of its own, which lasts as long as
// the job. It does so only at the first persistent publish, since each step costs Slurm a request.
#ifndef PEERMAP_DAEMON_KEEPER_SLURM_STEP_H_
#define PEERMAP_DAEMON_KEEPER_SLURM_STEP_H_

#include <sys/types.h>

#include <memory>
#include <string>

#include "common/base/status.h"
#include "common/os/descriptor.h"

namespace peermap::internal {

// Whether this process runs in a step of `srun`, and the socket is that job's.
bool EndsWithSlurmStep(const std::string& main_socket);

// Asks Slurm for a step that runs a keeper, and then a daemon that takes over from this one. It
// asks again and again while Slurm refuses.
class SlurmStepRequest {
 public:
  static Result<std::unique_ptr<SlurmStepRequest>> Start(const std::string& main_socket);

  SlurmStepRequest(pid_t asker, Descriptor output);
  SlurmStepRequest(const SlurmStepRequest&) = delete;
  SlurmStepRequest& operator=(const SlurmStepRequest&) = delete;
  // Stops asking. A step that has started then outlasts the current step.
  ~SlurmStepRequest();

  // The answer to a persistent publish until the step has started. At first it is kUnavailable,
  // after which a client tries again. It is final if there is no srun, or Slurm takes too long.
  Status Refusal() const;

 private:
  // It leads a process group, of which one member always holds the other end of `output_`.
  const pid_t asker_;
  const Descriptor output_;
  const Deadline patience_;
};

}  // namespace peermap::internal

#endif  // PEERMAP_DAEMON_KEEPER_SLURM_STEP_H_
