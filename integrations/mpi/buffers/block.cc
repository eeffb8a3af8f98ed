#include "integrations/mpi/buffers/block.h"

#include <algorithm>
#include <cstring>
#include <utility>

namespace peermap::mpi {
namespace {

// Makes `last` cover a contiguous block that follows it, if it can.
bool Extend(Block& last, const Block& next) {
  Layout& layout = last.layout;
  const int64_t distance = next.start - last.start;
  if (!next.contiguous() || layout.planes != 1) return false;
  if (last.contiguous() && std::cmp_equal(distance, layout.row_bytes)) {
    layout.row_bytes += next.size();
    return true;
  }
  if (next.size() != layout.row_bytes || std::cmp_less(distance, last.span())) return false;
  if (last.contiguous()) layout.row_stride = distance;
  if (std::cmp_not_equal(distance, layout.rows * layout.row_stride)) return false;
  ++layout.rows;
  return true;
}

}  // namespace

std::optional<Block> Block::Widen(size_t count, int64_t stride) const {
  if (count == 1) return *this;
  if (std::cmp_less(stride, span())) return std::nullopt;
  const auto step = static_cast<size_t>(stride);
  Layout wide = layout;
  if (contiguous()) {
    wide = step == size() ? Contiguous(size() * count) : Block2D(size(), count, step);
  } else if (layout.planes == 1 && step == layout.rows * layout.row_stride) {
    wide.rows *= count;
  } else if (layout.planes == 1 || step == layout.planes * layout.plane_stride) {
    if (layout.planes == 1) wide.plane_stride = step;
    wide.planes *= count;
  } else {
    return std::nullopt;
  }
  return Block{start, wide};
}

void Append(Blocks& blocks, const Block& block) {
  if (blocks.empty() || !Extend(blocks.back(), block)) blocks.push_back(block);
}

void AppendRepeated(Blocks& blocks, const Blocks& part, int64_t start, size_t count,
                    int64_t stride) {
  if (count == 0 || part.empty()) return;
  if (const auto wide = part.size() == 1 ? part[0].Widen(count, stride) : std::nullopt) {
    return Append(blocks, *wide + start);
  }
  for (size_t i = 0; i < count; ++i, start += stride) {
    for (const Block& block : part) Append(blocks, block + start);
  }
}

void AppendFirstBytes(Blocks& blocks, const Blocks& part, int64_t start, size_t size) {
  for (const Block& block : part) {
    if (size == 0) return;
    const auto [row_bytes, rows, row_stride, planes, plane_stride] = block.layout;
    const size_t taken = std::min(size, block.size());
    const size_t whole_planes = taken / row_bytes / rows;
    const size_t whole_rows = taken / row_bytes % rows;
    int64_t next = start + block.start;
    if (whole_planes != 0) {
      Append(blocks, {next, Block3D(row_bytes, rows, row_stride, whole_planes, plane_stride)});
    }
    next += static_cast<int64_t>(whole_planes * plane_stride);
    if (whole_rows != 0) Append(blocks, {next, Block2D(row_bytes, whole_rows, row_stride)});
    next += static_cast<int64_t>(whole_rows * row_stride);
    if (taken % row_bytes != 0) Append(blocks, {next, Contiguous(taken % row_bytes)});
    size -= taken;
  }
}

void CopyOnHost(const Block& block, int64_t to_shift, int64_t from_shift) {
  block.ForEachRow([&](int64_t row, size_t size) {
    std::memcpy(reinterpret_cast<void*>(row + to_shift), reinterpret_cast<void*>(row + from_shift),
                size);
  });
}

}  // namespace peermap::mpi
