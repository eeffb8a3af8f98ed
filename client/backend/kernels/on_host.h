// The work of the kernels, done by the calling thread or by a driver's plain copies.
#ifndef PEERMAP_CLIENT_BACKEND_KERNELS_ON_HOST_H_
#define PEERMAP_CLIENT_BACKEND_KERNELS_ON_HOST_H_

#include <cstddef>
#include <functional>

#include "client/backend/kernels/reduction.h"
#include "client/backend/kernels/shape.h"

namespace peermap::internal {

size_t SizeOf(Element element);
void ReduceOnHost(const Reduction& job);
void CopyOnHost(const StridedCopy& copy);

// A part of a strided copy that is a 2D copy.
struct Rows {
  uintptr_t to;
  size_t to_stride;
  uintptr_t from;
  size_t from_stride;
  size_t bytes;
  size_t count;
};
// Splits the copy, and stops early if `visit` returns false.
void ForEachRows(const StridedCopy& copy, const std::function<bool(const Rows&)>& visit);

}  // namespace peermap::internal

#endif  // PEERMAP_CLIENT_BACKEND_KERNELS_ON_HOST_H_
