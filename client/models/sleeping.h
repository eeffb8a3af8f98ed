// Moves a name to host memory and back.
//
// Each move publishes a copy of the name's memory, under a claim that keeps updates out. So a
// failure or a death leaves the name as it was.
#ifndef PEERMAP_CLIENT_MODELS_SLEEPING_H_
#define PEERMAP_CLIENT_MODELS_SLEEPING_H_

#include <string>

#include "client/models/copy_job.h"

namespace peermap::internal {

// As peermap_name_sleep and peermap_name_wake.
Status PutToSleep(const CopyJob& job, const Name& name);
Status WakeUp(const CopyJob& job, const Name& name);

struct Sleeper {
  NameInfo info;
  // What the name has while it is awake.
  std::string metadata;
};

// It does not wake the name.
Result<Sleeper> LookAtSleeper(const CopyJob& job, const Name& name);

}  // namespace peermap::internal

#endif  // PEERMAP_CLIENT_MODELS_SLEEPING_H_
