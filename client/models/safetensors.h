// Reads and checks the header of a safetensors file, and the index of a sharded checkpoint.
#ifndef PEERMAP_CLIENT_MODELS_SAFETENSORS_H_
#define PEERMAP_CLIENT_MODELS_SAFETENSORS_H_

#include <map>
#include <string>
#include <vector>

#include "common/base/status.h"
#include "common/os/descriptor.h"
#include "common/protocol/envelope_format.h"

namespace peermap::internal {

struct StoredTensor {
  std::string name;
  envelope_format::Dtype dtype;
  std::vector<int64_t> shape;
  // Where its bytes lie in the file.
  uint64_t offset = 0;
  uint64_t size = 0;
};

// Fails unless it gets all `size` bytes.
Status ReadAt(const Descriptor& file, uint64_t offset, char* to, size_t size);

// Returns the tensors in the order of their bytes, which must fill the file without overlapping.
Result<std::vector<StoredTensor>> ReadSafetensors(const Descriptor& file, uint64_t file_size);

// Returns each tensor's shard.
Result<std::map<std::string, std::string>> ReadIndex(const Descriptor& file, uint64_t file_size);

}  // namespace peermap::internal

#endif  // PEERMAP_CLIENT_MODELS_SAFETENSORS_H_
