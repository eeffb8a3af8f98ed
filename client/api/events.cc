// Interprocess events.
#include <bit>

#include "client/api/boundary.h"
#include "client/api/handles.h"
#include "client/api/open_options.h"
#include "client/sync/shared_event.h"
#include "peermap.h"

using namespace peermap::internal;  // NOLINT(google-build-using-namespace): C names are global

namespace {

Handles<SharedEvent>& Events() { return PerProcess<Handles<SharedEvent>>(); }

// Runs `body` on the event.
template <typename Body>
peermap_status WithEvent(peermap_event handle, Body body) {
  return Guarded([&]() -> Status {
    PEERMAP_LET(const auto event, ReadHandle<SharedEvent>(handle.id, "event"));
    return body(*event);
  });
}

}  // namespace

peermap_status peermap_event_create(peermap_device device, peermap_event* event) {
  return Guarded([&]() -> Status {
    PEERMAP_TRY(CheckGiven(event, "the output"));
    PEERMAP_LET(const auto chosen, ReadDevice(device));
    PEERMAP_LET(auto created, SharedEvent::Create(chosen));
    event->id = Events().Add(std::move(created));
    return {};
  });
}

peermap_status peermap_event_export(peermap_client client, peermap_event event,
                                    const peermap_export_options* options, peermap_timeout timeout,
                                    peermap_token* token) {
  return WithEvent(event, [&](const SharedEvent& shared) -> Status {
    HandlePolicy policy;
    PEERMAP_LET(const auto self, ReadClient(client, &policy));
    PEERMAP_LET(const Access access, ReadExportOptions(options));
    PEERMAP_TRY(CheckGiven(token, "the output"));
    PEERMAP_TRY(policy.Permit(shared.backend()));
    PEERMAP_LET(const Token minted, shared.Export(*self, access, After(timeout)));
    *token = std::bit_cast<peermap_token>(minted);
    return {};
  });
}

peermap_status peermap_event_open(peermap_client client, const peermap_token* token,
                                  const peermap_open_options* options, peermap_timeout timeout,
                                  peermap_event* event) {
  return Guarded([&]() -> Status {
    HandlePolicy policy;
    PEERMAP_LET(const auto self, ReadClient(client, &policy));
    PEERMAP_TRY(CheckGiven(token, "the pointer to the token"));
    PEERMAP_TRY(CheckGiven(event, "the output"));
    PEERMAP_LET(OpenRequest request, ReadOpenOptions(options));
    if (request.read_only) return Fail(Code::kInvalidArgument, "an event takes no flags");
    request.names = Token::Names::kEvent;
    request.policy = policy;
    PEERMAP_LET(auto opened,
                SharedEvent::Open(*self, std::bit_cast<Token>(*token), request, After(timeout)));
    event->id = Events().Add(std::move(opened));
    return {};
  });
}

peermap_status peermap_event_record(peermap_event event, peermap_stream stream) {
  return WithEvent(event, [&](const SharedEvent& shared) -> Status {
    PEERMAP_LET(const auto queue, ReadStream(stream));
    return shared.Record(*queue);
  });
}

peermap_status peermap_event_query(peermap_event event, int* complete) {
  return WithEvent(event, [&](const SharedEvent& shared) -> Status {
    PEERMAP_TRY(CheckGiven(complete, "the output"));
    PEERMAP_LET(const bool done, shared.Query());
    *complete = done ? 1 : 0;
    return {};
  });
}

peermap_status peermap_event_synchronize(peermap_event event, peermap_timeout timeout) {
  return WithEvent(event,
                   [&](const SharedEvent& shared) { return shared.Synchronize(After(timeout)); });
}

peermap_status peermap_stream_wait_event(peermap_stream stream, peermap_event event) {
  return WithEvent(event, [&](const SharedEvent& shared) -> Status {
    PEERMAP_LET(const auto queue, ReadStream(stream));
    return shared.MakeWait(*queue);
  });
}

peermap_status peermap_event_destroy(peermap_event event) {
  return Guarded([&] { return Events().Remove(event.id) ? Status() : NoSuchHandle("event"); });
}
