// Publishing, finding and updating names.
#include "client/api/boundary.h"
#include "client/api/handles.h"
#include "client/api/name_conversions.h"
#include "peermap.h"

using namespace peermap::internal;  // NOLINT(google-build-using-namespace): C names are global

namespace {

struct NameWatch {
  std::shared_ptr<HeldStake> stake;
  std::shared_ptr<Subscriber<NameInfo>> subscriber;
};

Result<Name> ReadNameOf(const char* name, const peermap_name_options* options) {
  PEERMAP_LET(const auto given, ReadOptions(options));
  return ReadName(name, given.user);
}

Status BeginUpdate(peermap_client client, const char* name, Readers readers,
                   peermap_timeout timeout, peermap_claim* claim) {
  PEERMAP_LET(const auto self, ReadClient(client));
  PEERMAP_LET(const Name own, ReadName(name));
  PEERMAP_TRY(CheckGiven(claim, "the output"));
  const Result<Grant> grant = self->names().Take(
      {.kind = StakeKind::kUpdate, .name = own, .readers = readers}, false, After(timeout));
  PEERMAP_TRY(grant.status().While("cannot update ", Describe(own)));
  claim->id = PerProcess<Handles<NameClaim>>().Add(std::make_shared<NameClaim>(self, grant->stake));
  grant->stake->Touch();
  return {};
}

}  // namespace

peermap_status peermap_publish(peermap_client client, const char* name, const peermap_range* ranges,
                               size_t count, const peermap_publish_options* options,
                               peermap_timeout timeout, uint64_t* generation) {
  return Guarded([&]() -> Status {
    HandlePolicy policy;
    PEERMAP_LET(const auto self, ReadClient(client, &policy));
    PEERMAP_LET(const Name own, ReadName(name));
    PEERMAP_LET(const auto given, ReadOptions(options));
    PEERMAP_TRY(CheckFlags(given.flags, PEERMAP_PERSISTENT));
    Publication publication{.name = own.text,
                            .persistent = given.flags != 0,
                            .time_to_live = std::max<int64_t>(given.time_to_live, 0)};
    PEERMAP_LET(publication.ranges, ReadRanges(policy, ranges, count));
    PEERMAP_LET(publication.metadata, ReadMetadata(given.metadata, given.metadata_size));
    PEERMAP_LET(publication.access, ReadAccess(given.access));
    const Result<uint64_t> published = self->names().Publish(publication, After(timeout));
    PEERMAP_TRY(published.status().While("cannot publish ", Describe(own)));
    if (generation != nullptr) *generation = *published;
    return {};
  });
}

peermap_status peermap_name_remove(peermap_client client, const char* name,
                                   const peermap_name_options* options, peermap_timeout timeout) {
  return Guarded([&]() -> Status {
    PEERMAP_LET(const auto self, ReadClient(client));
    PEERMAP_LET(const Name which, ReadNameOf(name, options));
    return self->names().Remove(which, After(timeout));
  });
}

peermap_status peermap_name_get_info(peermap_client client, const char* name,
                                     const peermap_name_options* options, peermap_timeout timeout,
                                     peermap_name_info* info) {
  return Guarded([&]() -> Status {
    PEERMAP_LET(const auto self, ReadClient(client));
    PEERMAP_LET(const Name which, ReadNameOf(name, options));
    PEERMAP_LET(const NameInfo found, self->names().GetInfo(which, After(timeout)));
    return WriteSized(ToC(found), info);
  });
}

peermap_status peermap_name_wait(peermap_client client, const char* name, uint64_t generation,
                                 const peermap_name_options* options, peermap_timeout timeout,
                                 peermap_name_info* info) {
  return Guarded([&]() -> Status {
    PEERMAP_LET(const auto self, ReadClient(client));
    PEERMAP_LET(const Name which, ReadNameOf(name, options));
    PEERMAP_LET(const NameInfo found, self->names().AwaitReady(which, generation, After(timeout)));
    return info != nullptr ? WriteSized(ToC(found), info) : Status();
  });
}

peermap_status peermap_name_list(peermap_client client, peermap_name_callback each, void* argument,
                                 peermap_timeout timeout) {
  return Guarded([&]() -> Status {
    PEERMAP_LET(const auto self, ReadClient(client));
    const OnNameChange call = Calling(each, argument);
    if (!call) return CheckGiven(nullptr, "the callback");
    PEERMAP_LET(const std::vector<NameInfo> names, self->names().List(After(timeout)));
    for (const NameInfo& info : names) call(info);
    return {};
  });
}

peermap_status peermap_name_watch(peermap_client client, const char* name,
                                  const peermap_name_options* options,
                                  peermap_name_callback on_change, void* argument,
                                  peermap_timeout timeout, peermap_watch* watch) {
  return Guarded([&]() -> Status {
    PEERMAP_LET(const auto self, ReadClient(client));
    PEERMAP_LET(const Name which, ReadNameOf(name, options));
    PEERMAP_TRY(CheckGiven(watch, "the output"));
    if (on_change == nullptr) return CheckGiven(nullptr, "the callback");
    PEERMAP_LET(const Grant grant, self->names().Take({.kind = StakeKind::kWatch, .name = which},
                                                      true, After(timeout)));
    const auto subscriber = std::make_shared<Subscriber<NameInfo>>(Calling(on_change, argument));
    watch->id =
        PerProcess<Handles<NameWatch>>().Add(std::make_shared<NameWatch>(grant.stake, subscriber));
    grant.stake->Listen(subscriber);
    return {};
  });
}

peermap_status peermap_watch_destroy(peermap_watch watch) {
  return Guarded([&] {
    const auto removed = PerProcess<Handles<NameWatch>>().Remove(watch.id);
    if (removed) removed->subscriber->Cancel();
    return removed ? Status() : NoSuchHandle("watch");
  });
}

peermap_status peermap_update_begin(peermap_client client, const char* name,
                                    peermap_timeout timeout, peermap_claim* claim) {
  return Guarded([&] { return BeginUpdate(client, name, Readers::kAll, timeout, claim); });
}

peermap_status peermap_update_begin_coordinated(peermap_client client, const char* name,
                                                peermap_timeout timeout, peermap_claim* claim) {
  return Guarded([&] { return BeginUpdate(client, name, Readers::kGuarded, timeout, claim); });
}

peermap_status peermap_update_commit(peermap_claim claim, const peermap_commit_options* options,
                                     peermap_timeout timeout, uint64_t* generation) {
  return Guarded([&]() -> Status {
    PEERMAP_LET(const auto held, ReadHandle<NameClaim>(claim.id, "claim"));
    PEERMAP_LET(const auto given, ReadOptions(options));
    PEERMAP_TRY(CheckFlags(given.flags, PEERMAP_COMMIT_WHOLE));
    PEERMAP_LET(const auto bytes, ReadMetadata(given.metadata, given.metadata_size));
    if (held->stake->terms().kind != StakeKind::kUpdate) {
      return Fail(Code::kInvalidArgument, "the claim is a filler's; publish the name instead");
    }
    if (held->committed)
      return Fail(Code::kInvalidArgument, "the update has been committed already");
    const auto metadata = given.metadata != nullptr ? std::optional(bytes) : std::nullopt;
    PEERMAP_LET(const uint64_t next, held->client->names().Commit(
                                         *held->stake, metadata, given.flags != 0, After(timeout)));
    held->committed = true;
    held->stake->NoteCommitted();
    if (generation != nullptr) *generation = next;
    return {};
  });
}

peermap_status peermap_update_cancel(peermap_claim claim) {
  return Guarded([&]() -> Status {
    PEERMAP_LET(const auto held, ReadHandle<NameClaim>(claim.id, "claim"));
    if (held->committed) {
      return Fail(Code::kInvalidArgument, "the update has been committed already");
    }
    held->stake->Cancel();
    return {};
  });
}

peermap_status peermap_claim_destroy(peermap_claim claim) {
  return Guarded([&] {
    return PerProcess<Handles<NameClaim>>().Remove(claim.id) ? Status() : NoSuchHandle("claim");
  });
}
