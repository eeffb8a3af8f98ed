// What each collective means: its arguments, the sizes of its buffers, and what goes where.
#ifndef PEERMAP_CLIENT_COLLECTIVES_SIGNATURE_H_
#define PEERMAP_CLIENT_COLLECTIVES_SIGNATURE_H_

#include <functional>
#include <span>
#include <string>
#include <vector>

#include "client/backend/kernels/reduction.h"
#include "common/base/status.h"

namespace peermap::internal {

enum class Verb : uint8_t {
  kBarrier,
  kAllReduce,
  kReduce,
  kReduceScatter,
  kBroadcast,
  kAllGather,
  kGather,
  kScatter,
  kAllToAll,
  kUnevenAllToAll,
};

// The arguments on which all ranks must agree.
struct Signature {
  // A type is an Element, or this.
  static constexpr uint8_t kBool = static_cast<uint8_t>(Element::kCount);

  Verb verb = Verb::kBarrier;
  uint8_t type = 0;
  Operator operation = Operator::kSum;
  uint8_t captured = 0;
  int32_t root = 0;
  // The elements that one rank contributes to one rank. 0 for an uneven all-to-all.
  uint64_t count = 0;

  bool operator==(const Signature&) const = default;
  bool Reduces() const { return verb >= Verb::kAllReduce && verb <= Verb::kReduceScatter; }
  size_t ElementBytes() const;
  // What the kernels compute for it.
  std::pair<Element, Operator> Arithmetic() const;
  const char* VerbName() const;
  // As in "an all-reduce of 4 float32 elements by sum".
  std::string Describe() const;
};

// One rank's call.
struct Arguments {
  Signature signature;
  uintptr_t input = 0;
  uintptr_t output = 0;
  // For an uneven all-to-all: the elements to and from each rank.
  std::span<const size_t> send_counts;
  std::span<const size_t> receive_counts;
};

// Of one rank's buffers, in bytes.
struct Sizes {
  size_t input = 0;
  size_t output = 0;
};

// Checks the arguments too.
Result<Sizes> Measure(const Arguments& arguments, int rank, int ranks);
// Whether working on the buffers as they are could overwrite input that is still needed.
bool Clobbers(const Arguments& arguments, const Sizes& sizes, int rank);

// A part of a collective. It is a reduction if the source is every rank, and otherwise a copy.
struct Move {
  static constexpr int kEveryRank = -1;
  // A rank, and the first element in its input or output.
  struct End {
    int rank;
    size_t first;
  };

  End from;
  End to;
  size_t count;
};

// For an uneven all-to-all, `counts` has a row for each sender and a column for each receiver.
void ForEachMove(const Signature& signature, int ranks, std::span<const size_t> counts,
                 const std::function<void(const Move&)>& visit);

}  // namespace peermap::internal

#endif  // PEERMAP_CLIENT_COLLECTIVES_SIGNATURE_H_
