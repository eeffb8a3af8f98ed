// Bytes that one copy can move.
#ifndef PEERMAP_INTEGRATIONS_MPI_BUFFERS_BLOCK_H_
#define PEERMAP_INTEGRATIONS_MPI_BUFFERS_BLOCK_H_

#include <cstdint>
#include <optional>
#include <vector>

#include "peermap.hpp"

namespace peermap::mpi {

// It is never empty.
struct Block {
  // An address, or an offset in a datatype.
  int64_t start = 0;
  Layout layout{};

  void* data() const { return reinterpret_cast<void*>(start); }
  size_t size() const { return layout.row_bytes * layout.rows * layout.planes; }
  // From its first byte to just after its last.
  size_t span() const {
    return ((layout.planes - 1) * layout.plane_stride) + ((layout.rows - 1) * layout.row_stride) +
           layout.row_bytes;
  }
  bool contiguous() const { return layout.rows == 1 && layout.planes == 1; }
  Block operator+(int64_t bytes) const { return {start + bytes, layout}; }

  // `count` copies of it, each `stride` bytes after the last, if they form one block.
  std::optional<Block> Widen(size_t count, int64_t stride) const;

  template <typename Visit>
  void ForEachRow(Visit visit) const {
    for (size_t plane = 0; plane < layout.planes; ++plane) {
      for (size_t row = 0; row < layout.rows; ++row) {
        visit(start + (plane * layout.plane_stride) + (row * layout.row_stride), layout.row_bytes);
      }
    }
  }
};

inline Block BlockAt(const void* data, size_t size) {
  return {reinterpret_cast<int64_t>(data), Contiguous(size)};
}

// Copies the block's bytes from `from_shift` bytes after it to `to_shift` bytes after it. Both
// places lie in host memory.
void CopyOnHost(const Block& block, int64_t to_shift, int64_t from_shift);

using Blocks = std::vector<Block>;

// These add bytes to the end of `blocks`, in as few blocks as they can.
void Append(Blocks& blocks, const Block& block);
// `count` copies of `part`, the first at `start`.
void AppendRepeated(Blocks& blocks, const Blocks& part, int64_t start, size_t count,
                    int64_t stride);
// The first `size` bytes of `part`.
void AppendFirstBytes(Blocks& blocks, const Blocks& part, int64_t start, size_t size);

}  // namespace peermap::mpi

#endif  // PEERMAP_INTEGRATIONS_MPI_BUFFERS_BLOCK_H_
