// Copies of small enqueued sends, so that the stream need not wait for their receives.
#ifndef PEERMAP_INTEGRATIONS_MPI_STREAMS_SEND_BUFFERS_H_
#define PEERMAP_INTEGRATIONS_MPI_STREAMS_SEND_BUFFERS_H_

#include <array>
#include <memory>
#include <optional>
#include <vector>

#include "integrations/mpi/buffers/block.h"

namespace peermap::mpi {

class SendBuffers {
 public:
  // Enqueues a copy of the block, and starts a send of that copy. Returns false if the block is
  // large or no buffer is free. Throws if an earlier send has failed.
  bool TryToSend(const Block& block, const Channel& channel, int tag, StreamRef stream);
  // Whether every send has ended.
  bool IsIdle() const;

 private:
  static constexpr size_t kBytes = 16 << 10;
  static constexpr size_t kCount = 128;

  struct Slot {
    peermap::Request send;
    // For a block in host memory, which a host function copies.
    Block source;
    std::vector<char> on_host;
  };

  static void CopyOnHost(void* slot);
  std::optional<size_t> FindFree();

  Buffer on_gpu_;
  std::array<Slot, kCount> slots_;
  size_t next_ = 0;
};

}  // namespace peermap::mpi

#endif  // PEERMAP_INTEGRATIONS_MPI_STREAMS_SEND_BUFFERS_H_
