#include "common/page.h"

#include <unistd.h>

#include <algorithm>

namespace peermap::internal {

std::unordered_map<uint64_t, uint64_t> ReadViewCounts(const Descriptor& page) {
  constexpr size_t kWords = sizeof(Page::ViewCount) / sizeof(uint64_t);
  std::unordered_map<uint64_t, uint64_t> counts;
  uint32_t used = 0;
  if (pread(page.get(), &used, sizeof used, offsetof(Page, view_counts_used)) != sizeof used) {
    return counts;
  }
  used = std::min(used, kPageSlots);
  std::array<std::array<uint64_t, kWords>, 256> block{};
  for (size_t first = 0; first < used; first += block.size()) {
    const size_t count = std::min(block.size(), used - first);
    const size_t bytes = count * sizeof(Page::ViewCount);
    const size_t offset = offsetof(Page, view_counts) + (first * sizeof(Page::ViewCount));
    if (std::cmp_not_equal(pread(page.get(), block.data(), bytes, static_cast<off_t>(offset)),
                           bytes)) {
      break;
    }
    for (size_t i = 0; i < count; ++i) {
      if (block[i][1] != 0) counts[block[i][0]] = block[i][1];
    }
  }
  return counts;
}

}  // namespace peermap::internal
