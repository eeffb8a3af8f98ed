// Timelines.
#include <bit>

#include "client/api/boundary.h"
#include "client/api/handles.h"
#include "client/sync/timeline.h"
#include "peermap.h"

using namespace peermap::internal;  // NOLINT(google-build-using-namespace): C names are global

namespace {

Handles<Timeline>& Timelines() { return PerProcess<Handles<Timeline>>(); }

// Whether it signals.
Result<bool> ReadRole(const peermap_role& role) {
  const int number = NumberOf(role);
  if (number == PEERMAP_SIGNALLER || number == PEERMAP_WAITER) return number == PEERMAP_SIGNALLER;
  return Fail(Code::kInvalidArgument, "the role must be PEERMAP_SIGNALLER or PEERMAP_WAITER");
}

// Runs `body` on the timeline.
template <typename Body>
peermap_status WithTimeline(peermap_timeline handle, Body body) {
  return Guarded([&]() -> Status {
    PEERMAP_LET(const auto timeline, ReadHandle<Timeline>(handle.id, "timeline"));
    return body(*timeline);
  });
}

}  // namespace

peermap_status peermap_timeline_create(peermap_client client, peermap_role role,
                                       peermap_timeline* timeline) {
  return Guarded([&]() -> Status {
    HandlePolicy policy;
    PEERMAP_LET(auto self, ReadClient(client, &policy));
    PEERMAP_LET(const bool signals, ReadRole(role));
    PEERMAP_TRY(CheckGiven(timeline, "the output"));
    PEERMAP_LET(auto created, Timeline::Create(std::move(self), policy, signals));
    timeline->id = Timelines().Add(std::move(created));
    return {};
  });
}

peermap_status peermap_timeline_export(peermap_timeline timeline,
                                       const peermap_export_options* options,
                                       peermap_timeout timeout, peermap_token* token) {
  return WithTimeline(timeline, [&](const Timeline& shared) -> Status {
    FlushScope rdma_target{};
    PEERMAP_LET(const Access access, ReadExportOptions(options, &rdma_target));
    PEERMAP_TRY(CheckGiven(token, "the output"));
    PEERMAP_LET(const Token minted, shared.Export(access, After(timeout)));
    shared.MarkRdmaTarget(rdma_target);
    *token = std::bit_cast<peermap_token>(minted);
    return {};
  });
}

peermap_status peermap_timeline_open(peermap_client client, const peermap_token* token,
                                     peermap_role role, peermap_timeout timeout,
                                     peermap_timeline* timeline) {
  return Guarded([&]() -> Status {
    HandlePolicy policy;
    PEERMAP_LET(auto self, ReadClient(client, &policy));
    PEERMAP_LET(const bool signals, ReadRole(role));
    PEERMAP_TRY(CheckGiven(token, "the pointer to the token"));
    PEERMAP_TRY(CheckGiven(timeline, "the output"));
    PEERMAP_LET(auto opened, Timeline::Open(std::move(self), policy, std::bit_cast<Token>(*token),
                                            signals, After(timeout)));
    timeline->id = Timelines().Add(std::move(opened));
    return {};
  });
}

peermap_status peermap_timeline_signal(peermap_timeline timeline, uint64_t value) {
  return WithTimeline(timeline, [&](Timeline& shared) { return shared.Signal(value); });
}

peermap_status peermap_timeline_wait(peermap_timeline timeline, uint64_t value,
                                     peermap_timeout timeout) {
  return WithTimeline(timeline,
                      [&](Timeline& shared) { return shared.Wait(value, After(timeout)); });
}

peermap_status peermap_timeline_get_value(peermap_timeline timeline, uint64_t* value) {
  return WithTimeline(timeline, [&](const Timeline& shared) -> Status {
    PEERMAP_TRY(CheckGiven(value, "the output"));
    *value = shared.Value();
    return {};
  });
}

peermap_status peermap_timeline_on_end(peermap_timeline timeline, void (*on_end)(void*),
                                       void* argument) {
  return WithTimeline(timeline, [&](Timeline& shared) -> Status {
    if (on_end == nullptr) return CheckGiven(nullptr, "the callback");
    shared.OnEnd([=] { on_end(argument); });
    return {};
  });
}

peermap_status peermap_stream_signal(peermap_stream stream, peermap_timeline timeline,
                                     uint64_t value) {
  return WithTimeline(timeline, [&](Timeline& shared) -> Status {
    PEERMAP_LET(const auto queue, ReadStream(shared.policy(), stream));
    return shared.Signal(*queue, value);
  });
}

peermap_status peermap_stream_wait_timeline(peermap_stream stream, peermap_timeline timeline,
                                            uint64_t value) {
  return WithTimeline(timeline, [&](Timeline& shared) -> Status {
    PEERMAP_LET(const auto queue, ReadStream(shared.policy(), stream));
    return shared.Wait(*queue, value);
  });
}

peermap_status peermap_timeline_set_replay_step(peermap_timeline timeline, uint64_t step) {
  return WithTimeline(timeline, [&](Timeline& shared) { return shared.SetReplayStep(step); });
}

peermap_status peermap_timeline_destroy(peermap_timeline timeline) {
  return Guarded([&]() -> Status {
    const auto removed = Timelines().Remove(timeline.id);
    if (!removed) return NoSuchHandle("timeline");
    removed->Close();
    // So that it ends now if this was its last signaller.
    PerProcess<StreamMonitor>().Harvest();
    return {};
  });
}
