#include "tests/chaos/collectives.h"

#include <numeric>
#include <string>

namespace peermap::chaos {
namespace {

constexpr size_t kMostCollectives = 12;

// Polls, since a peer that is killed before it has joined is never missed.
Group JoinUnlessPeerDies(const Meeting& meeting) {
  const auto give_up = std::chrono::steady_clock::now() + kHang;
  while (true) {
    try {
      return meeting.worker.client.JoinGroup(std::to_string(meeting.seed),
                                             {.rank = meeting.rank,
                                              .size = 2,
                                              .job = "chaos",
                                              .device = TestDevice(),
                                              .timeout = std::chrono::milliseconds(100)});
    } catch (const Error& error) {
      const bool passing = error.code() == PEERMAP_TIMEOUT || error.code() == PEERMAP_UNAVAILABLE;
      if (!passing || !meeting.peer_lives() || std::chrono::steady_clock::now() > give_up) throw;
    }
  }
}

// Each leaves the higher of the two ranks' stamps in the first `words` words.
void CheckOne(const Meeting& meeting, const Group& group, Dice& script, uint32_t stamp) {
  const size_t words = 1 + script.Below(kWindowWords / 2);
  const auto higher = static_cast<int32_t>(script.Below(2));
  const bool pageable = script.Below(6) == static_cast<size_t>(meeting.rank);
  const size_t verb = script.Below(3);
  const Stream& stream = meeting.stamper.stream();
  uint32_t* data = pageable ? meeting.pageable : meeting.exportable;
  const uint32_t own = meeting.rank == higher ? stamp + 1 : stamp;
  pageable ? std::iota(data, data + words, own) : meeting.stamper.Write(data, words, own);
  if (verb == 0) group.AllReduce(data, data, words, PEERMAP_MAX, stream, kHang);
  if (verb == 1) group.Broadcast(data, words, higher, stream, kHang);
  if (verb == 2) {
    group.AllGather(data, data, words, stream, kHang);
    data += higher * words;
  }
  stream.Synchronize(kHang);
  if (pageable ? !IsStamp({data, words}, stamp + 1)
               : !meeting.stamper.Holds(data, words, stamp + 1))
    meeting.worker.board.Fail("a collective has given wrong bytes");
  ++meeting.worker.board.counts.collectives;
}

}  // namespace

void RunCollectives(const Meeting& meeting) {
  try {
    const Group group = JoinUnlessPeerDies(meeting);
    Dice script{meeting.seed, 1};
    for (size_t left = 1 + script.Below(kMostCollectives); left > 0; --left) {
      CheckOne(meeting, group, script, meeting.seed + (2 * left));
    }
  } catch (const Error& error) {
    const peermap_status code = error.code();
    const bool in_join = std::string_view(error.what()).starts_with("cannot join");
    if (meeting.peer_lives() || (code != PEERMAP_PEER_LOST && !in_join)) {
      meeting.worker.board.Fail(std::string("a collective gave ") + peermap_status_name(code) +
                                ": " + error.what());
    }
    ++meeting.worker.board.counts.lost_talks;
  }
}

}  // namespace peermap::chaos
