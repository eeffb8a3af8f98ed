// Host memory that stands in for a GPU buffer in a call of the host.
#ifndef PEERMAP_INTEGRATIONS_MPI_BUFFERS_SHADOW_H_
#define PEERMAP_INTEGRATIONS_MPI_BUFFERS_SHADOW_H_

#include <memory>
#include <span>
#include <vector>

#include "integrations/mpi/buffers/elements.h"

namespace peermap::mpi {

// It has the buffer's own layout, so the call keeps its counts, displacements and datatypes. Only
// the bytes that the datatypes name are copied, and the gaps take no memory.
class Shadow {
 public:
  // No piece may be empty. Without a GPU, it is a plain copy of host memory.
  Shadow(std::vector<Elements> pieces, std::optional<Device> gpu);

  // The address in the shadow that stands for one in the buffer.
  void* Translate(int64_t address) const { return reinterpret_cast<void*>(address + shift_); }
  size_t size() const;

  void Download() const { Copy(pieces_, SIZE_MAX, /*down=*/true); }
  // Of each piece, at most the first `bytes` bytes.
  void Upload(size_t bytes = SIZE_MAX) const { Copy(pieces_, bytes, /*down=*/false); }
  void DownloadPiece(size_t index) const { Copy({&pieces_.at(index), 1}, SIZE_MAX, /*down=*/true); }
  void UploadPiece(size_t index) const { Copy({&pieces_.at(index), 1}, SIZE_MAX, /*down=*/false); }

 private:
  void Copy(std::span<const Elements> pieces, size_t bytes, bool down) const;

  std::vector<Elements> pieces_;
  std::optional<Device> gpu_;
  std::shared_ptr<void> memory_;
  int64_t shift_ = 0;
};

}  // namespace peermap::mpi

#endif  // PEERMAP_INTEGRATIONS_MPI_BUFFERS_SHADOW_H_
