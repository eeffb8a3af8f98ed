#include "client/backend/kernels/on_host.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cstring>

namespace peermap::internal {
namespace {

// How many of the next `left` bytes are contiguous.
size_t RunAt(const Strided& end, size_t done, size_t left) {
  const size_t row = end.shape.row_bytes;
  return end.shape.contiguous() ? left : std::min(left, row - ((end.first + done) % row));
}

// How many evenly spaced pieces of `bytes` come next, and their stride.
std::pair<size_t, size_t> PiecesAt(const Strided& end, size_t done, size_t left, size_t bytes) {
  const Shape& shape = end.shape;
  if (bytes != shape.row_bytes) return {RunAt(end, done, left) / bytes, bytes};
  const size_t row = (end.first + done) / bytes % shape.plane_rows;
  return {std::min(left / bytes, shape.plane_rows - row), shape.row_stride};
}

}  // namespace

size_t SizeOf(Element element) {
#define PEERMAP_SIZE(name, Type, ...) sizeof(Type),
  constexpr std::array kSizes{PEERMAP_ELEMENTS(PEERMAP_SIZE)};
#undef PEERMAP_SIZE
  return kSizes.at(static_cast<size_t>(element));
}

void ReduceOnHost(const Reduction& job) {
#define PEERMAP_RUN(name, ...) Reduce<__VA_ARGS__, 64>,
  constexpr std::array kRuns{PEERMAP_ELEMENTS(PEERMAP_RUN)};
#undef PEERMAP_RUN
  kRuns.at(static_cast<size_t>(job.element))(job, true, 0, 1);
}

void ForEachRows(const StridedCopy& copy, const std::function<bool(const Rows&)>& visit) {
  for (size_t done = 0; done < copy.size;) {
    const size_t left = copy.size - done;
    const size_t bytes = std::min(RunAt(copy.to, done, left), RunAt(copy.from, done, left));
    const auto [to_count, to_stride] = PiecesAt(copy.to, done, left, bytes);
    const auto [from_count, from_stride] = PiecesAt(copy.from, done, left, bytes);
    const size_t count = std::min(to_count, from_count);
    if (!visit({copy.to.AddressOf(done), to_stride, copy.from.AddressOf(done), from_stride, bytes,
                count})) {
      return;
    }
    done += count * bytes;
  }
}

void CopyOnHost(const StridedCopy& copy) {
  ForEachRows(copy, [](const Rows& rows) {
    for (size_t i = 0; i < rows.count; ++i) {
      std::memmove(std::bit_cast<void*>(rows.to + (i * rows.to_stride)),
                   std::bit_cast<void*>(rows.from + (i * rows.from_stride)), rows.bytes);
    }
    return true;
  });
}

}  // namespace peermap::internal
