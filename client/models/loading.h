// Reads a checkpoint into a persistent name.
#ifndef PEERMAP_CLIENT_MODELS_LOADING_H_
#define PEERMAP_CLIENT_MODELS_LOADING_H_

#include <string>

#include "client/models/copy_job.h"

namespace peermap::internal {

// As peermap_load. The publication has no ranges or metadata yet, and its name may be empty.
Result<NameInfo> LoadCheckpoint(const CopyJob& job, const std::string& path,
                                Backends::Device device, Publication publication);

}  // namespace peermap::internal

#endif  // PEERMAP_CLIENT_MODELS_LOADING_H_
