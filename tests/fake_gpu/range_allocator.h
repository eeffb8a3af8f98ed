#ifndef PEERMAP_TESTS_FAKE_GPU_RANGE_ALLOCATOR_H_
#define PEERMAP_TESTS_FAKE_GPU_RANGE_ALLOCATOR_H_

#include <cstddef>
#include <cstdint>
#include <iterator>
#include <map>

namespace peermap::fake_gpu {

constexpr size_t RoundUp(size_t size, size_t unit) { return (size + unit - 1) / unit * unit; }

// Hands out the lowest addresses that fit, so that a freed address soon comes again.
class RangeAllocator {
 public:
  // 0 if nothing fits.
  uintptr_t Take(size_t size) {
    for (const auto [base, length] : free_) {
      if (length < size) continue;
      free_.erase(base);
      if (length > size) free_[base + size] = length - size;
      return base;
    }
    return 0;
  }

  void Give(uintptr_t base, size_t size) {
    if (auto next = free_.extract(base + size)) size += next.mapped();
    const auto range = free_.emplace(base, size).first;
    if (range == free_.begin()) return;
    const auto before = std::prev(range);
    if (before->first + before->second != base) return;
    before->second += size;
    free_.erase(range);
  }

 private:
  std::map<uintptr_t, size_t> free_;
};

// The entry of a map by base address that starts nearest below `address`, if it reaches that far.
template <typename Map>
Map::mapped_type* FindRange(Map& ranges, uintptr_t address) {
  auto found = ranges.upper_bound(address);
  if (found == ranges.begin()) return nullptr;
  --found;
  return address - found->first < found->second.size ? &found->second : nullptr;
}

}  // namespace peermap::fake_gpu

#endif  // PEERMAP_TESTS_FAKE_GPU_RANGE_ALLOCATOR_H_
