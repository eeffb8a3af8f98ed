// Loading checkpoints, and putting names to sleep and waking them.
#include "client/api/boundary.h"
#include "client/api/handles.h"
#include "client/api/name_conversions.h"
#include "client/models/loading.h"
#include "client/models/sleeping.h"
#include "peermap.h"

using namespace peermap::internal;  // NOLINT(google-build-using-namespace): C names are global

namespace {

Result<CopyJob> ReadCopyJob(peermap_client client, const peermap_progress_report& progress,
                            peermap_timeout timeout) {
  CopyJob job{.deadline = After(timeout)};
  PEERMAP_LET(job.client, ReadClient(client, &job.policy));
  job.report = [progress](uint64_t done, uint64_t total) {
    return progress.callback == nullptr || progress.callback(done, total, progress.argument) == 0;
  };
  return job;
}

peermap_status MoveName(peermap_client client, const char* name,
                        const peermap_move_options* options, peermap_timeout timeout, bool sleeps) {
  return Guarded([&]() -> Status {
    PEERMAP_LET(const auto given, ReadOptions(options));
    PEERMAP_LET(const CopyJob job, ReadCopyJob(client, given.progress, timeout));
    PEERMAP_LET(const Name own, ReadName(name));
    return sleeps ? PutToSleep(job, own).While("cannot put ", Describe(own), " to sleep")
                  : WakeUp(job, own).While("cannot wake ", Describe(own));
  });
}

}  // namespace

peermap_status peermap_load(peermap_client client, const char* path,
                            const peermap_load_options* options, peermap_timeout timeout,
                            peermap_name_info* info) {
  return Guarded([&]() -> Status {
    PEERMAP_LET(const auto given, ReadOptions(options));
    PEERMAP_LET(const CopyJob job, ReadCopyJob(client, given.progress, timeout));
    PEERMAP_TRY(CheckGiven(path, "the path"));
    Publication publication{.persistent = true,
                            .time_to_live = std::max<int64_t>(given.time_to_live, 0)};
    if (given.name != nullptr) {
      PEERMAP_LET(const Name own, ReadName(given.name));
      publication.name = own.text;
    }
    PEERMAP_LET(publication.access, ReadAccess(given.access));
    PEERMAP_LET(const auto device, ReadDevice(job.policy, given.device));
    const Result<NameInfo> loaded = LoadCheckpoint(job, path, device, std::move(publication));
    PEERMAP_TRY(loaded.status().While("cannot load ", Printable(path)));
    return info != nullptr ? WriteSized(ToC(*loaded), info) : Status();
  });
}

peermap_status peermap_name_sleep(peermap_client client, const char* name,
                                  const peermap_move_options* options, peermap_timeout timeout) {
  return MoveName(client, name, options, timeout, true);
}

peermap_status peermap_name_wake(peermap_client client, const char* name,
                                 const peermap_move_options* options, peermap_timeout timeout) {
  return MoveName(client, name, options, timeout, false);
}

peermap_status peermap_name_read_metadata(peermap_client client, const char* name, void* metadata,
                                          size_t capacity, peermap_timeout timeout,
                                          peermap_name_info* info) {
  return Guarded([&]() -> Status {
    PEERMAP_LET(const CopyJob job, ReadCopyJob(client, {}, timeout));
    PEERMAP_LET(const Name own, ReadName(name));
    PEERMAP_TRY(CheckGiven(info, "the output"));
    if (capacity != 0) PEERMAP_TRY(CheckGiven(metadata, "the buffer"));
    Result<Sleeper> found = LookAtSleeper(job, own);
    PEERMAP_TRY(found.status().While("cannot read the metadata of ", Describe(own)));
    found->info.metadata_size = found->metadata.size();
    PEERMAP_TRY(WriteSized(ToC(found->info), info));
    found->metadata.copy(static_cast<char*>(metadata), capacity);
    return {};
  });
}
