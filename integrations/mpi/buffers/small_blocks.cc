#include "integrations/mpi/buffers/small_blocks.h"

#include <algorithm>
#include <span>

#include "integrations/mpi/buffers/gpu.h"

namespace peermap::mpi {
namespace {

// Reading this much for each block costs less than a call of the driver.
constexpr size_t kMostBytesPerBlock = size_t{32} << 10;
constexpr size_t kLongestCluster = size_t{1} << 20;
constexpr size_t kFewRows = 4;
// A scatter takes a kernel, which on a shared GPU costs as much as this many copies.
constexpr size_t kFewCopies = 32;
constexpr size_t kMostBytesPerSmallBlock = 1024;
constexpr size_t kMostRowsPerSmallBlock = 64;
constexpr size_t kMostRowsAtOnce = size_t{1} << 16;

// The driver would copy each plane by itself.
bool IsSmall(const Block& block) {
  const Layout& layout = block.layout;
  return layout.rows <= kMostRowsPerSmallBlock &&
         layout.rows * layout.row_bytes <= kMostBytesPerSmallBlock;
}

// Any two rows of one size form a block, however far apart they lie, so such blocks are split.
Blocks SplitAndSort(const Blocks& blocks) {
  Blocks sorted;
  for (const Block& block : blocks) {
    if (block.layout.rows * block.layout.planes > kFewRows) {
      sorted.push_back(block);
    } else {
      block.ForEachRow(
          [&](int64_t row, size_t size) { sorted.push_back({row, Contiguous(size)}); });
    }
  }
  std::ranges::sort(sorted, {}, &Block::start);
  return sorted;
}

struct Cluster {
  std::span<const Block> members;
  // From the first byte of any member to the last.
  Block hull;
};

// The first block and as many of the next as fit. The blocks are sorted by their start.
Cluster FirstCluster(std::span<const Block> blocks) {
  const int64_t start = blocks.front().start;
  // Only within one allocation are the gaps sure to be readable.
  const size_t most = std::min(kLongestCluster, BytesLeftInAllocation(start));
  size_t count = 1;
  size_t length = blocks.front().span();
  for (; count < blocks.size(); ++count) {
    const size_t longer = std::max(length, blocks[count].start - start + blocks[count].span());
    if (longer > std::min(most, (count + 1) * kMostBytesPerBlock)) break;
    length = longer;
  }
  return {blocks.first(count), {start, Contiguous(length)}};
}

}  // namespace

Blocks DownloadNearbyBlocks(Device device, Blocks blocks, int64_t shift) {
  if (blocks.size() == 1) return blocks;
  blocks = SplitAndSort(blocks);
  Blocks rest;
  // The gaps may not be written in the target, where other messages' bytes can lie.
  std::vector<char> read;
  for (std::span<const Block> left = blocks; !left.empty();) {
    const Cluster cluster = FirstCluster(left);
    left = left.subspan(cluster.members.size());
    if (cluster.members.size() == 1) {
      Append(rest, cluster.members.front());
      continue;
    }
    read.resize(cluster.hull.size());
    Copies copies;
    copies.Add(device, BlockAt(read.data(), read.size()), cluster.hull);
    copies.Wait();
    const int64_t to_read = reinterpret_cast<int64_t>(read.data()) - cluster.hull.start;
    for (const Block& member : cluster.members) CopyOnHost(member, shift, to_read);
  }
  return rest;
}

Blocks UploadSmallBlocks(Device device, Blocks blocks, int64_t shift) {
  size_t planes = 0;
  for (const Block& block : blocks) planes += IsSmall(block) ? block.layout.planes : 0;
  if (planes <= kFewCopies) return blocks;
  std::vector<Range> rows;
  std::vector<char> packed;
  const auto write = [&] {
    Copies copies;
    copies.Scatter(device, rows, packed.data());
    copies.Wait();
    rows.clear();
    packed.clear();
  };
  for (const Block& small : blocks) {
    if (!IsSmall(small)) continue;
    small.ForEachRow([&](int64_t row, size_t size) {
      if (rows.size() == kMostRowsAtOnce) write();
      rows.push_back({reinterpret_cast<void*>(row), size});
      const auto* bytes = reinterpret_cast<const char*>(row + shift);
      packed.insert(packed.end(), bytes, bytes + size);
    });
  }
  write();
  std::erase_if(blocks, IsSmall);
  return blocks;
}

}  // namespace peermap::mpi
