// Reads a peermap_layout.
#ifndef PEERMAP_CLIENT_API_LAYOUTS_H_
#define PEERMAP_CLIENT_API_LAYOUTS_H_

#include "client/api/boundary.h"
#include "client/sync/mover.h"

namespace peermap::internal {

struct SizedShape {
  Shape shape;
  size_t size = 0;
};

// A block without gaps becomes contiguous.
inline Result<SizedShape> ReadLayout(const peermap_layout* given) {
  PEERMAP_TRY(CheckGiven(given, "the layout"));
  auto [row_bytes, rows, row_stride, planes, plane_stride] = *given;
  size_t size = 0;
  if (__builtin_mul_overflow(row_bytes, rows, &size) || __builtin_mul_overflow(size, planes, &size))
    size = SIZE_MAX;
  if (rows == 1) std::tie(rows, row_stride, planes) = std::tuple(planes, plane_stride, 1);
  if (rows == 1) row_stride = row_bytes;
  if (planes == 1) plane_stride = SIZE_MAX;
  const Shape shape{row_bytes, rows, row_stride, plane_stride};
  PEERMAP_LET(const size_t extent, ExtentOf(shape, size));
  if (extent == size) return SizedShape{.size = size};
  // A single plane's stride must not limit how much is copied at a time.
  return SizedShape{{row_bytes, rows, row_stride, planes == 1 ? rows * row_stride : plane_stride},
                    size};
}

}  // namespace peermap::internal

#endif  // PEERMAP_CLIENT_API_LAYOUTS_H_
