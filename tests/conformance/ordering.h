// For tests of timelines, channels and groups.
#ifndef PEERMAP_TESTS_CONFORMANCE_ORDERING_H_
#define PEERMAP_TESTS_CONFORMANCE_ORDERING_H_

#include "tests/conformance/holding.h"

namespace peermap::testing {

// A stream of the first device, with the kernels loaded: that would wait behind a held stream.
Stream MakeStream();

// The host's reading of a stream's lost word, made in the stream itself.
class LostWordReading {
 public:
  explicit LostWordReading(const Stream& stream);
  // Once the stream has got there.
  uint64_t value() const;

 private:
  Memory copy_{kPage};
};

// One rank's end of a channel to another, and what it takes to use it.
struct End {
  // The other rank must be making its own, with the opposite `creates`.
  End(const Link& peer, bool creates, const ExportOptions& options = {},
      Device device = FirstDevice());

  Client client = Attach();
  Stream stream;
  Channel channel;
};

// Runs the bodies with the two ends of a channel. The first is the creator's.
void RunEnds(const std::function<void(Peer&, End&)>& first,
             const std::function<void(Peer&, End&)>& second, const RankOptions& first_options = {},
             const RankOptions& second_options = {});

// One rank's part in a group of all the test's ranks.
struct Party {
  explicit Party(const Rank& rank, Device device = FirstDevice());

  Client client = Attach();
  Stream stream;
  Group group;
};

void RunParties(int ranks, const std::function<void(Rank&, Party&)>& body,
                const RankOptions& options = {});

// Copies to and from any memory, on no stream of the test's.
void Put(void* to, const void* from, size_t size);
template <typename T>
void Put(void* to, const std::vector<T>& values) {
  Put(to, values.data(), values.size() * sizeof(T));
}
template <typename T>
std::vector<T> Get(const void* from, size_t count) {
  std::vector<T> values(count);
  Put(values.data(), from, count * sizeof(T));
  return values;
}

inline uint32_t* WordsOf(const Memory& memory) { return static_cast<uint32_t*>(memory.data()); }

// Posts after the other rank if `second`, and else before it.
template <typename Post>
Request PostInTurn(const Link& peer, bool second, Post post) {
  if (second) peer.Sync();
  Request request = post();
  if (!second) peer.Sync();
  return request;
}

}  // namespace peermap::testing

#endif  // PEERMAP_TESTS_CONFORMANCE_ORDERING_H_
