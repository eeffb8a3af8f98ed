// The files and tensors of a checkpoint.
#ifndef PEERMAP_CLIENT_MODELS_CHECKPOINT_H_
#define PEERMAP_CLIENT_MODELS_CHECKPOINT_H_

#include <filesystem>
#include <string>
#include <vector>

#include "client/models/safetensors.h"

namespace peermap::internal {

struct Checkpoint {
  struct File {
    std::filesystem::path path;
    Descriptor descriptor;
    // Changes whenever the file does.
    std::string stamp;
    uint64_t size = 0;
    std::vector<StoredTensor> tensors;
  };

  // `path` is a safetensors file, an index, or a folder. It reads no header yet.
  static Result<Checkpoint> Open(const std::string& path);
  Status ReadHeaders();
  // Fails if a file has been written since it was opened.
  Status CheckUnchanged() const;
  // A line for each file.
  std::string Source() const;

  // The model's id in the Hugging Face cache, or else the absolute path.
  std::string title;
  // The index, if there is one, comes first.
  std::vector<File> files;
  // From the index: each tensor's shard.
  std::map<std::string, std::string> shards;
};

}  // namespace peermap::internal

#endif  // PEERMAP_CLIENT_MODELS_CHECKPOINT_H_
