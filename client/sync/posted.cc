#include "client/sync/posted.h"

#include <algorithm>

namespace peermap::internal {

// A stream's wait for requests. A failure of the waiting stream does not fail the requests.
struct Posted::Awaiting final : Operation {
  Status Failure() const override {
    for (const auto& request : requests) PEERMAP_TRY(request->Failure());
    return {};
  }
  void Spoil() override {}
  void Abandon() override {}
  std::string Describe() const override {
    for (const auto& request : requests) {
      if (!request->AwaitEnd(Deadline::Passed())) return request->Describe();
    }
    return {};
  }
  uint64_t AwaitsLabel() const override {
    uint64_t label = 0;
    for (const auto& request : requests) label = std::max(label, request->AwaitsLabel());
    return label;
  }
  bool CopiesLater() const override { return std::ranges::any_of(requests, &Posted::CopiesLater); }

  std::vector<std::shared_ptr<Posted>> requests;
};

Status Posted::MakeWait(Stream& stream, std::vector<std::shared_ptr<Posted>> requests) {
  PEERMAP_LET(StreamBatch batch, StreamBatch::For(stream, StreamBatch::Use::kCapturable));
  for (const auto& request : requests) {
    if (request->context_ != batch.context()) {
      return Fail(Code::kInvalidArgument, "the stream is not of the request's device");
    }
    if (request->capture_ != batch.capture()) {
      return Fail(Code::kUnsupported, "a request that was posted while capturing a graph can be ",
                  "waited for only in that capture, and no other request can be");
    }
  }
  const auto awaiting = std::make_shared<Awaiting>();
  awaiting->requests = std::move(requests);
  if (batch.capture() == 0) batch.Begin(awaiting, {.waits = true, .decides = true});
  for (const auto& request : awaiting->requests) request->EnqueueWait(batch);
  PEERMAP_TRY(batch.End());
  for (const auto& request : awaiting->requests) request->NoteAwaitedBy(batch.key());
  return {};
}

Result<size_t> Posted::WaitAny(std::span<const std::shared_ptr<Posted>> requests,
                               Deadline deadline) {
  for (const auto& request : requests) PEERMAP_TRY(request->CheckNotCaptured());
  size_t index = 0;
  const auto any_ended = [&] {
    for (index = 0; index < requests.size(); ++index) {
      if (requests[index]->AwaitEnd(Deadline::Passed())) return true;
    }
    return false;
  };
  if (Poll(any_ended, deadline)) return index;
  return Fail(Code::kTimeout, "none of the ", requests.size(),
              " requests is complete; as for the first, ", requests[0]->Describe());
}

Result<Outcome> Posted::Synchronize(Deadline deadline) const {
  PEERMAP_TRY(CheckNotCaptured());
  if (!AwaitEnd(deadline)) return Fail(Code::kTimeout, Describe());
  PEERMAP_TRY(Failure());
  return GetOutcome();
}

Status Posted::CheckNotCaptured() const {
  if (capture_ == 0) return {};
  return Fail(Code::kUnsupported, "the request was captured in a graph, and so ends once in each ",
              "launch; synchronise the stream that the graph is launched on");
}

}  // namespace peermap::internal
