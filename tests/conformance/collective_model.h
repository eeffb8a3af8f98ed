// Random collectives, and what a serial program says that they give.
#ifndef PEERMAP_TESTS_CONFORMANCE_COLLECTIVE_MODEL_H_
#define PEERMAP_TESTS_CONFORMANCE_COLLECTIVE_MODEL_H_

#include <string>
#include <vector>

#include "tests/conformance/ordering.h"

namespace peermap::testing {

// Every rank makes the same one from the same seed.
class RandomCollective {
 public:
  using Bytes = std::vector<uint8_t>;
  static constexpr size_t kMostCount = 3000;
  // Each type with each reduction, and then every other collective, comes in turn.
  static constexpr uint32_t kRound = 13 * 8 + 24;

  RandomCollective(uint32_t seed, int ranks);

  std::string Describe() const;
  const Bytes& input(int rank) const { return inputs_[rank]; }
  Bytes Output(int rank) const;
  // Where the rank's input and output lie in a buffer of `kMostCount * 8 * (2 * ranks + 2)` bytes.
  // They are apart, in place, or overlap in some other way.
  std::pair<size_t, size_t> Offsets(int rank) const;
  void Post(const Group& group, const void* input, void* output, StreamRef stream) const;

 private:
  enum Verb : uint8_t {
    kAllReduce,
    kReduce,
    kReduceScatter,
    kBroadcast,
    kAllGather,
    kGather,
    kScatter,
    kAllToAll,
    kUneven,
  };

  // The elements that `from` gives to `to`, and where they start in its input.
  size_t Count(int from, int to) const;
  size_t Start(int from, int to) const;

  uint32_t seed_;
  int ranks_;
  Verb verb_;
  peermap_type type_;
  peermap_reduction reduction_;
  int root_;
  size_t count_;
  size_t bytes_;
  std::vector<size_t> uneven_;
  std::vector<Bytes> inputs_;
};

// A buffer of each kind, among them pageable memory and GPU memory that cannot be exported.
class Arenas {
 public:
  explicit Arenas(int ranks);
  std::vector<void*> all;

 private:
  std::vector<Memory> memory_;
  std::vector<uint64_t> pageable_;
};

// Every rank must have the same number of arenas. With `in_graphs`, each collective is captured and
// launched twice.
void ExpectLikeTheModel(const Group& group, const Stream& stream, const std::vector<void*>& arenas,
                        uint32_t first_seed, uint32_t count, bool in_graphs = false);

}  // namespace peermap::testing

#endif  // PEERMAP_TESTS_CONFORMANCE_COLLECTIVE_MODEL_H_
