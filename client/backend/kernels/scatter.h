// Small pieces of host memory that travel in a kernel's parameters. The GPU's kernels compile this
// too.
#ifndef PEERMAP_CLIENT_BACKEND_KERNELS_SCATTER_H_
#define PEERMAP_CLIENT_BACKEND_KERNELS_SCATTER_H_

#include <cstdint>

namespace peermap::internal {

// The pieces' entries fill `words` from the front, and their bytes fill it from the back.
struct Scatter {
  // A kernel's parameters may take 4 KiB.
  static constexpr uint64_t kBytes = 4000;
  // For a larger piece, the driver's copy is about as fast.
  static constexpr uint64_t kLargestPiece = 1024;
  // An entry holds the piece's address above this many bits, and the offset of its bytes in them.
  static constexpr int kOffsetBits = 12;

  uint64_t count = 0;
  uint64_t words[kBytes / sizeof(uint64_t)] = {};  // NOLINT(*-avoid-c-arrays): NVRTC has no <array>

  uint64_t AddressOf(uint64_t piece) const { return words[piece] >> kOffsetBits; }
  uint64_t StartOf(uint64_t piece) const { return words[piece] % (1U << kOffsetBits); }
  uint64_t EndOf(uint64_t piece) const { return piece == 0 ? kBytes : StartOf(piece - 1); }
  const uint8_t* bytes() const { return reinterpret_cast<const uint8_t*>(words); }

  bool HasRoomFor(uint64_t size) const {
    return ((count + 1) * sizeof(uint64_t)) + size <= EndOf(count);
  }
  // Returns the place for the piece's bytes.
  uint8_t* Add(uint64_t address, uint64_t size) {
    const uint64_t start = EndOf(count) - size;
    words[count++] = address << kOffsetBits | start;
    return reinterpret_cast<uint8_t*>(words) + start;
  }
};

}  // namespace peermap::internal

#endif  // PEERMAP_CLIENT_BACKEND_KERNELS_SCATTER_H_
