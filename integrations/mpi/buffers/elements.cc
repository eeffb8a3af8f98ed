#include "integrations/mpi/buffers/elements.h"

#include <algorithm>
#include <cstring>

#include "integrations/mpi/base/host.h"
#include "integrations/mpi/buffers/gpu.h"

namespace peermap::mpi {
namespace {

// Returns the first answer of `ask` that is true, for the bytes that may lie in another allocation
// than the lowest byte. A datatype of absolute addresses can join any number of allocations.
template <typename Answer>
Answer FindPastLowest(const Elements& elements, Answer (*ask)(int64_t)) {
  const Answer last = ask(elements.end() - 1);
  if (last || elements.address != reinterpret_cast<int64_t>(MPI_BOTTOM)) return last;
  for (const Block& block : elements.type->blocks()) {
    for (const int64_t byte : {block.start, block.start + static_cast<int64_t>(block.span()) - 1}) {
      if (const Answer found = ask(elements.address + byte)) return found;
    }
  }
  return {};
}

}  // namespace

Elements Elements::Of(const void* buffer, MPI_Count count, MPI_Datatype type) {
  const bool valid = count >= 0 && type != MPI_DATATYPE_NULL;
  return {reinterpret_cast<int64_t>(buffer), count, valid ? Datatype::Of(type) : nullptr};
}

int64_t Elements::lowest() const {
  return address + type->lowest + std::min<int64_t>(0, (count - 1) * type->extent);
}

int64_t Elements::end() const {
  return address + type->lowest + type->span + std::max<int64_t>(0, (count - 1) * type->extent);
}

std::optional<Device> Elements::FindGpu() const {
  if (size() == 0) return std::nullopt;
  const std::optional<Device> gpu = GpuAt(lowest());
  if (gpu || type->predefined) return gpu;
  return FindPastLowest(*this, GpuAt);
}

// A host that accepts GPU memory looks at one address, and takes all the bytes to be of that kind.
bool Elements::SuitHost(Device gpu) const {
  if (!HostKnows(gpu.backend)) return false;
  if (type->predefined) return true;
  const int64_t first = std::min(address, lowest());
  const Block all{first, Contiguous(std::max(address + 1, end()) - first)};
  return GpuAt(first) && SpanInAllocation(all) == all.span();
}

bool Elements::SuitCpu() const {
  return !IsOnlyForGpu(lowest()) && !FindPastLowest(*this, IsOnlyForGpu);
}

std::optional<Block> Elements::AsBlock(size_t bytes) const {
  const Blocks& blocks = type->blocks();
  if (bytes == 0 || blocks.size() != 1) return std::nullopt;
  const std::optional<Block> all = blocks[0].Widen(((bytes - 1) / type->size) + 1, type->extent);
  if (!all) return std::nullopt;
  if (all->size() == bytes) return *all + address;
  Blocks first;
  AppendFirstBytes(first, {*all}, address, bytes);
  return first.size() == 1 ? std::optional(first[0]) : std::nullopt;
}

std::optional<Block> Elements::AsGpuBlock(size_t bytes) const {
  const std::optional<Block> block = AsBlock(bytes);
  const bool whole = block && (type->predefined || SpanInAllocation(*block) == block->span());
  return whole ? block : std::nullopt;
}

Blocks Elements::Cover(size_t bytes) const {
  Blocks blocks;
  if (bytes == 0) return blocks;
  const auto whole = static_cast<int64_t>(bytes / type->size);
  // One strided copy moves the same field of every element.
  for (const Block& field : type->blocks()) {
    AppendRepeated(blocks, {field}, address, whole, type->extent);
  }
  AppendFirstBytes(blocks, type->blocks(), address + (whole * type->extent), bytes % type->size);
  return blocks;
}

void Elements::Unpack(const void* packed, size_t bytes) const {
  const auto* next = static_cast<const char*>(packed);
  const auto fill = [&](int64_t row, size_t row_bytes) {
    const size_t taken = std::min(bytes, row_bytes);
    std::memcpy(reinterpret_cast<void*>(row), next, taken);
    next += taken;
    bytes -= taken;
  };
  if (const std::optional<Block> block = AsBlock(bytes)) return block->ForEachRow(fill);
  for (int64_t element = address; bytes != 0; element += type->extent) {
    for (const Block& block : type->blocks()) (block + element).ForEachRow(fill);
  }
}

}  // namespace peermap::mpi
