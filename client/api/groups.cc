// Groups.
#include "client/api/boundary.h"
#include "client/api/handles.h"
#include "client/groups/group.h"
#include "peermap.h"

using namespace peermap::internal;  // NOLINT(google-build-using-namespace): C names are global

peermap_status peermap_group_join(peermap_client client, const char* name,
                                  const peermap_group_options* options, peermap_timeout timeout,
                                  peermap_group* group) {
  return Guarded([&]() -> Status {
    HandlePolicy policy;
    PEERMAP_LET(auto self, ReadClient(client, &policy));
    PEERMAP_TRY(CheckGiven(name, "the name"));
    PEERMAP_TRY(CheckGiven(group, "the output"));
    PEERMAP_LET(const auto given, ReadOptions(options));
    const bool by_launcher = given.size == 0 && given.rank == 0;
    Group::Terms terms{
        .name = name,
        .job = given.job != nullptr ? Concat(given.job, "\n") : CurrentJob(by_launcher),
        .membership = {given.rank, given.size}};
    if (by_launcher) {
      PEERMAP_LET(terms.membership, CurrentMembership());
    }
    terms.end.policy = policy;
    PEERMAP_LET(terms.end.device, ReadDevice(policy, given.device));
    PEERMAP_LET(auto joined, Group::Join(std::move(self), terms, After(timeout)));
    group->id = PerProcess<Handles<Group>>().Add(std::move(joined));
    return {};
  });
}

peermap_status peermap_group_get_info(peermap_group group, peermap_group_info* info) {
  return Guarded([&]() -> Status {
    PEERMAP_LET(const auto joined, ReadHandle<Group>(group.id, "group"));
    const auto [rank, size] = joined->membership();
    return WriteSized<peermap_group_info>({.rank = rank, .size = size}, info);
  });
}

peermap_status peermap_group_get_channel(peermap_group group, int32_t rank,
                                         peermap_channel* channel) {
  return Guarded([&]() -> Status {
    PEERMAP_LET(const auto joined, ReadHandle<Group>(group.id, "group"));
    PEERMAP_TRY(CheckGiven(channel, "the output"));
    PEERMAP_LET(auto ends, joined->ChannelTo(rank));
    channel->id = PerProcess<Handles<Channel>>().Add(std::move(ends));
    return {};
  });
}

peermap_status peermap_group_join_subgroup(peermap_group group, const int32_t* ranks, size_t count,
                                           peermap_timeout timeout, peermap_group* subgroup) {
  return Guarded([&]() -> Status {
    PEERMAP_LET(const auto whole, ReadHandle<Group>(group.id, "group"));
    PEERMAP_TRY(CheckGiven(ranks, "the array of ranks"));
    PEERMAP_TRY(CheckGiven(subgroup, "the output"));
    PEERMAP_LET(auto joined, whole->JoinSubgroup({ranks, count}, After(timeout)));
    subgroup->id = PerProcess<Handles<Group>>().Add(std::move(joined));
    return {};
  });
}

peermap_status peermap_group_abort(peermap_group group) {
  return Guarded([&]() -> Status {
    PEERMAP_LET(const auto joined, ReadHandle<Group>(group.id, "group"));
    joined->member().Abort();
    return {};
  });
}

peermap_status peermap_group_on_loss(peermap_group group, void (*on_loss)(void*), void* argument) {
  return Guarded([&]() -> Status {
    PEERMAP_LET(const auto joined, ReadHandle<Group>(group.id, "group"));
    if (on_loss == nullptr) return CheckGiven(nullptr, "the callback");
    joined->member().OnLoss([=] { on_loss(argument); });
    return {};
  });
}

peermap_status peermap_group_destroy(peermap_group group) {
  return Guarded([&] {
    return PerProcess<Handles<Group>>().Remove(group.id) ? Status() : NoSuchHandle("group");
  });
}
