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
