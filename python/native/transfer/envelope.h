// An envelope carries tokens, and the layouts that turn their memory into tensors. It is plain
// bytes, and is validated when it is decoded.
#ifndef PEERMAP_PYTHON_NATIVE_TRANSFER_ENVELOPE_H_
#define PEERMAP_PYTHON_NATIVE_TRANSFER_ENVELOPE_H_

#include <string>
#include <string_view>
#include <vector>

#include "common/protocol/envelope_format.h"
#include "python/native/tensors/layout.h"
#include "python/native/transfer/ready_fence.h"

namespace peermap::python {

struct Envelope {
  using Kind = envelope_format::Kind;
  using Block = envelope_format::Block<peermap_token>;

  // What a dict was made from, and its entries that are not plain tensors. Python interprets both.
  struct Notes {
    // From None, or from a pair of bytes.
    static Notes Read(nb::handle given);

    std::string source;
    std::string extras;
  };

  struct Entry {
    std::string name;
    uint32_t block = 0;
    uint8_t traits = 0;
    Layout layout;
  };

  Kind kind = Kind::kTensor;
  // The sender uses these to recognise its own envelopes.
  uint64_t sender = 0;
  uint64_t serial = 0;
  std::vector<FenceToken> fences;
  std::vector<Block> blocks;
  // Either empty, or one spare token for each block, to try if the block's own token has been used
  // up. A block without a spare token has zeros.
  std::vector<peermap_token> spares;
  std::vector<Entry> entries;
  // Empty if there are spares.
  Notes notes;

  nb::bytes Encode() const;
  // Accepts any bytes-like object. Every entry of the result lies within its block.
  static Envelope Decode(nb::handle bytes);
};

}  // namespace peermap::python

#endif  // PEERMAP_PYTHON_NATIVE_TRANSFER_ENVELOPE_H_
