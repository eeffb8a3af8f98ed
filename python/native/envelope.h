// What travels beside tokens to make tensors of their memory. It is plain bytes, and is checked.
#ifndef PEERMAP_PYTHON_NATIVE_ENVELOPE_H_
#define PEERMAP_PYTHON_NATIVE_ENVELOPE_H_

#include <string>
#include <string_view>
#include <vector>

#include "python/native/layout.h"
#include "python/native/marks.h"

namespace peermap::python {

// As bytes, little-endian: the header, the marks, the blocks, the entries, and a checksum of 8.
struct Envelope {
  enum class Kind : uint8_t { kTensor = 1, kDict = 2, kPublished = 3 };

  // A run of bytes that one or more tensors lie in.
  struct Block {
    // Zeros if the block is empty, or is published: the name's ranges are the others, in order.
    peermap_token token{};
    // How far into the token's range it starts.
    uint64_t start = 0;
    uint64_t size = 0;
    Uuid device{};
    uint32_t backend = 0;
    uint32_t read_only = 0;
  };

  struct Entry {
    std::string name;
    uint32_t block = 0;
    uint8_t traits = 0;
    Layout layout;
  };

  Kind kind = Kind::kTensor;
  // Tell its sender which of its envelopes this is.
  uint64_t sender = 0;
  uint64_t serial = 0;
  std::vector<MarkToken> marks;
  std::vector<Block> blocks;
  std::vector<Entry> entries;

  nb::bytes Encode() const;
  // Any bytes-like object. Every entry of the result lies within its block.
  static Envelope Decode(nb::handle bytes);
};

}  // namespace peermap::python

#endif  // PEERMAP_PYTHON_NATIVE_ENVELOPE_H_
