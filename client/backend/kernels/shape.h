// Where the bytes of a 2D or 3D block lie in a larger array. The GPU's kernels compile this too.
#ifndef PEERMAP_CLIENT_BACKEND_KERNELS_SHAPE_H_
#define PEERMAP_CLIENT_BACKEND_KERNELS_SHAPE_H_

#include <cstdint>

namespace peermap::internal {

// The block's bytes are numbered row by row, and plane by plane. All zeros means that they are
// contiguous.
struct Shape {
  uint64_t row_bytes = 0;
  uint64_t plane_rows = 0;
  uint64_t row_stride = 0;
  uint64_t plane_stride = 0;

  bool contiguous() const { return row_bytes == 0; }
  uint64_t OffsetOf(uint64_t byte) const {
    if (contiguous()) return byte;
    const uint64_t row = byte / row_bytes;
    const uint64_t plane = row / plane_rows;
    return (plane * plane_stride) + ((row - (plane * plane_rows)) * row_stride) +
           (byte - (row * row_bytes));
  }
};

// The bytes of a block, from the one numbered `first`.
struct Strided {
  uint64_t base = 0;
  Shape shape;
  uint64_t first = 0;

  uint64_t AddressOf(uint64_t byte) const { return base + shape.OffsetOf(first + byte); }
};

// The most threads in a block of the kernel that copies.
constexpr uint64_t kWideBlockThreads = 1024;

struct StridedCopy {
  Strided to;
  Strided from;
  uint64_t size = 0;

  // The largest power of two, up to 16, that the copy can move at a time.
  uint64_t Unit() const {
    const auto bits = [](const Strided& end) {
      return end.base | end.first | end.shape.row_bytes | end.shape.row_stride |
             end.shape.plane_stride;
    };
    const uint64_t all = bits(to) | bits(from) | size | 16U;
    return all & (~all + 1);
  }
};

}  // namespace peermap::internal

#endif  // PEERMAP_CLIENT_BACKEND_KERNELS_SHAPE_H_
