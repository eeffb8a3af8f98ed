#include "integrations/mpi/buffers/shadow.h"

#include <sys/mman.h>

#include <algorithm>

#include "integrations/mpi/buffers/gpu.h"
#include "integrations/mpi/buffers/small_blocks.h"

namespace peermap::mpi {
namespace {

// The host's reductions may need their elements to be aligned as they are in the buffer.
constexpr int64_t kAlignment = 16;
// The heap would refuse a span that is larger than the machine's memory, however sparse it is.
constexpr size_t kMostFromHeap = size_t{1} << 30;

std::shared_ptr<void> Reserve(size_t size) {
  if (size <= kMostFromHeap) return std::shared_ptr<char[]>(new char[size]);
  void* memory = mmap(nullptr, size, PROT_READ | PROT_WRITE,
                      MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  if (memory == MAP_FAILED) throw std::bad_alloc();
  return {memory, [size](void* mapped) { munmap(mapped, size); }};
}

// Adds the parts of a block of which only the first `whole` bytes lie in one allocation.
void Split(const Block& block, size_t whole, Blocks& parts) {
  if (!block.contiguous()) {
    return block.ForEachRow(
        [&](int64_t row, size_t size) { parts.push_back({row, Contiguous(size)}); });
  }
  parts.push_back({block.start, Contiguous(whole)});
  parts.push_back(Block{block.start, Contiguous(block.size() - whole)} +
                  static_cast<int64_t>(whole));
}

Blocks SplitAtAllocations(Blocks blocks) {
  Blocks parts;
  while (!blocks.empty()) {
    const Block block = blocks.back();
    blocks.pop_back();
    const size_t whole = SpanInAllocation(block);
    whole < block.span() ? Split(block, whole, blocks) : parts.push_back(block);
  }
  return parts;
}

}  // namespace

Shadow::Shadow(std::vector<Elements> pieces, std::optional<Device> gpu)
    : pieces_(std::move(pieces)), gpu_(gpu) {
  int64_t lowest = INT64_MAX;
  int64_t end = 0;
  for (const Elements& piece : pieces_) {
    lowest = std::min(lowest, piece.lowest() / kAlignment * kAlignment);
    // A host may touch the padding after the last element of a type such as MPI_DOUBLE_INT.
    end = std::max(end, piece.end() + kAlignment);
  }
  memory_ = Reserve(end - lowest);
  shift_ = reinterpret_cast<int64_t>(memory_.get()) - lowest;
}

size_t Shadow::size() const {
  size_t size = 0;
  for (const Elements& piece : pieces_) size += piece.size();
  return size;
}

void Shadow::Copy(std::span<const Elements> pieces, size_t bytes, bool down) const {
  Blocks blocks;
  for (const Elements& piece : pieces) {
    for (const Block& block : piece.Cover(std::min(bytes, piece.size()))) Append(blocks, block);
  }
  const int64_t to = down ? shift_ : 0;
  const int64_t from = down ? 0 : shift_;
  if (!gpu_) {
    for (const Block& block : blocks) CopyOnHost(block, to, from);
    return;
  }
  blocks = down ? SplitAtAllocations(DownloadNearbyBlocks(*gpu_, std::move(blocks), shift_))
                : UploadSmallBlocks(*gpu_, SplitAtAllocations(std::move(blocks)), shift_);
  Copies copies;
  for (const Block& block : blocks) copies.Add(*gpu_, block + to, block + from);
  copies.Wait();
}

}  // namespace peermap::mpi
