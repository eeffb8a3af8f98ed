// Fills or reads much of a device's memory, on several threads and through pinned host memory.
#ifndef PEERMAP_CLIENT_MODELS_BULK_COPY_H_
#define PEERMAP_CLIENT_MODELS_BULK_COPY_H_

#include <functional>
#include <span>

#include "client/models/copy_job.h"

namespace peermap::internal {

struct BulkCopy {
  enum class Direction : uint8_t { kToDevice, kFromDevice };

  Backends::Device device;
  uintptr_t address = 0;
  size_t size = 0;
  Direction direction = Direction::kToDevice;
  // Writes, or reads, the host's copy of the bytes from `offset`. Several threads call it at once.
  std::function<Status(size_t offset, std::span<char> bytes)> serve;
  // Where `serve` writes, if that is fresh shared memory.
  uintptr_t served = 0;
};

Status RunCopies(const CopyJob& job, std::span<const BulkCopy> copies);

}  // namespace peermap::internal

#endif  // PEERMAP_CLIENT_MODELS_BULK_COPY_H_
