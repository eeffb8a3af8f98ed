// Ranks that have found each other by name: a channel between any two, and collectives.
#ifndef PEERMAP_CLIENT_GROUPS_GROUP_H_
#define PEERMAP_CLIENT_GROUPS_GROUP_H_

#include <memory>
#include <string>
#include <vector>

#include "client/channels/channel_end.h"
#include "client/collectives/poster.h"
#include "client/groups/job.h"
#include "client/sync/timeline.h"

namespace peermap::internal {

// Thread-safe.
class Group {
 public:
  struct Terms {
    std::string name;
    std::string job;
    Membership membership;
    EndTerms end;
  };

  // After kTimeout, calling it again soon continues the same join.
  static Result<std::shared_ptr<Group>> Join(std::shared_ptr<Client> client, const Terms& terms,
                                             Deadline deadline);

  // The ranks are this group's, in the order of their ranks in the new group.
  Result<std::shared_ptr<Group>> JoinSubgroup(std::span<const int32_t> ranks,
                                              Deadline deadline) const;
  Group(const Group&) = delete;
  Group& operator=(const Group&) = delete;
  ~Group();

  const Membership& membership() const { return terms_.membership; }
  const HandlePolicy& policy() const { return terms_.end.policy; }
  Result<std::shared_ptr<Channel>> ChannelTo(int rank) const;
  Member& member() const { return *member_; }
  Poster& poster() const { return *poster_; }

 private:
  struct Card;
  struct Joining;

  Group(std::shared_ptr<Client> client, Terms terms);
  std::string RendezvousOf(int rank) const;
  // Each of these steps can safely be repeated.
  Status Advance(Deadline deadline);
  Status Present(Deadline deadline);
  Status Meet(int rank, Deadline deadline);
  Status Greet(int rank, const Token& token, Deadline deadline);
  Status AwaitAll(uint64_t value, Deadline deadline);
  EndTerms TermsFor(int rank) const;
  Status TakeSeat(std::shared_ptr<Region> board);

  const std::shared_ptr<Client> client_;
  const Terms terms_;
  // By rank, while joining. Each rank signals its own timeline, and waits on the others.
  std::vector<std::shared_ptr<Timeline>> timelines_;
  std::vector<std::shared_ptr<Channel>> channels_;
  // The Card that this rank exports at its rendezvous, until all ranks have met.
  std::shared_ptr<Region> card_;
  bool presented_ = false;
  std::optional<Reach> reach_;
  std::shared_ptr<Member> member_;
  // The id of the board, which no other group has.
  ObjectId id_ = 0;
  std::unique_ptr<Poster> poster_;
};

}  // namespace peermap::internal

#endif  // PEERMAP_CLIENT_GROUPS_GROUP_H_
