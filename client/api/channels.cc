// Channels, and what is sent and received on them.
#include <bit>

#include "client/api/boundary.h"
#include "client/api/handles.h"
#include "client/api/layouts.h"
#include "client/channels/channel_end.h"
#include "peermap.h"

using namespace peermap::internal;  // NOLINT(google-build-using-namespace): C names are global

namespace {

static_assert(kAnyTag == PEERMAP_ANY_TAG);

Result<EndTerms> ReadChannelOptions(const HandlePolicy& policy,
                                    const peermap_channel_options* options) {
  PEERMAP_LET(const auto given, ReadOptions(options));
  PEERMAP_LET(const auto device, ReadDevice(policy, given.device));
  return EndTerms{device, policy};
}

peermap_channel AddChannel(const std::shared_ptr<ChannelEnd>& end) {
  return {PerProcess<Handles<Channel>>().Add(std::make_shared<Channel>(end))};
}

Status CheckTag(int32_t tag, bool sends) {
  if (tag >= (sends ? 0 : kAnyTag)) return {};
  return Fail(Code::kInvalidArgument, "the tag is ", tag,
              "; tags are from 0 up, and only a receive takes PEERMAP_ANY_TAG");
}

peermap_status Post(peermap_channel channel, const Message& message, peermap_stream stream,
                    peermap_timeout timeout, peermap_request* request) {
  return Guarded([&]() -> Status {
    PEERMAP_LET(const auto ends, ReadHandle<Channel>(channel.id, "channel"));
    if (!message.blocks) PEERMAP_TRY(CheckGiven(request, "the request's output"));
    const bool sends = message.posting.sends != 0;
    PEERMAP_TRY(CheckTag(message.posting.tag, sends));
    PEERMAP_LET(const auto queue, ReadStream(ends->sender->policy(), stream));
    auto posted = (sends ? ends->sender : ends->receiver)->Post(message, *queue, After(timeout));
    PEERMAP_TRY(posted.status().While(sends ? "cannot send" : "cannot receive"));
    if (request != nullptr) request->id = PerProcess<Handles<Posted>>().Add(std::move(*posted));
    return {};
  });
}

Message Sending(const void* data, size_t size, int32_t tag, bool blocks) {
  return {std::bit_cast<uintptr_t>(data), {.size = size, .tag = tag, .sends = 1}, blocks};
}

Message Receiving(const void* data, size_t size, int32_t tag, bool blocks) {
  return {std::bit_cast<uintptr_t>(data), {.size = size, .tag = tag}, blocks};
}

peermap_status PostStrided(peermap_channel channel, Message message, const peermap_layout* layout,
                           uint32_t flags, peermap_stream stream, peermap_timeout timeout,
                           peermap_request* request) {
  const peermap_status read = Guarded([&]() -> Status {
    PEERMAP_TRY(CheckFlags(flags, PEERMAP_START));
    PEERMAP_LET(const SizedShape block, ReadLayout(layout));
    message.shape = block.shape;
    message.posting.size = block.size;
    return {};
  });
  return read == PEERMAP_OK ? Post(channel, message, stream, timeout, request) : read;
}

Result<std::vector<std::shared_ptr<Posted>>> ReadRequests(const peermap_request* requests,
                                                          size_t count) {
  PEERMAP_TRY(CheckGiven(requests, "the array of requests"));
  std::vector<std::shared_ptr<Posted>> read(count);
  for (size_t i = 0; i < count; ++i) {
    PEERMAP_LET(read[i], ReadHandle<Posted>(requests[i].id, "request"));
  }
  return read;
}

}  // namespace

peermap_status peermap_channel_create(peermap_client client, const peermap_channel_options* options,
                                      peermap_channel* channel) {
  return Guarded([&]() -> Status {
    HandlePolicy policy;
    PEERMAP_LET(auto self, ReadClient(client, &policy));
    PEERMAP_TRY(CheckGiven(channel, "the output"));
    PEERMAP_LET(const EndTerms terms, ReadChannelOptions(policy, options));
    PEERMAP_LET(const auto end, ChannelEnd::Create(std::move(self), terms));
    *channel = AddChannel(end);
    return {};
  });
}

peermap_status peermap_channel_export(peermap_channel channel,
                                      const peermap_export_options* options,
                                      peermap_timeout timeout, peermap_token* token) {
  return Guarded([&]() -> Status {
    PEERMAP_LET(const auto ends, ReadHandle<Channel>(channel.id, "channel"));
    PEERMAP_LET(const Access access, ReadExportOptions(options));
    PEERMAP_TRY(CheckGiven(token, "the output"));
    PEERMAP_LET(const Token minted, ends->sender->Export(access, After(timeout)));
    *token = std::bit_cast<peermap_token>(minted);
    return {};
  });
}

peermap_status peermap_channel_open(peermap_client client, const peermap_token* token,
                                    const peermap_channel_options* options, peermap_timeout timeout,
                                    peermap_channel* channel) {
  return Guarded([&]() -> Status {
    HandlePolicy policy;
    PEERMAP_LET(auto self, ReadClient(client, &policy));
    PEERMAP_TRY(CheckGiven(token, "the pointer to the token"));
    PEERMAP_TRY(CheckGiven(channel, "the output"));
    PEERMAP_LET(const EndTerms terms, ReadChannelOptions(policy, options));
    PEERMAP_LET(const auto end, ChannelEnd::Open(std::move(self), std::bit_cast<Token>(*token),
                                                 terms, After(timeout)));
    *channel = AddChannel(end);
    return {};
  });
}

peermap_status peermap_channel_destroy(peermap_channel channel) {
  return Guarded([&] {
    return PerProcess<Handles<Channel>>().Remove(channel.id) ? Status() : NoSuchHandle("channel");
  });
}

peermap_status peermap_send(peermap_channel channel, const void* data, size_t size, int32_t tag,
                            peermap_stream stream, peermap_timeout timeout,
                            peermap_request* request) {
  return Post(channel, Sending(data, size, tag, true), stream, timeout, request);
}

peermap_status peermap_receive(peermap_channel channel, void* data, size_t size, int32_t tag,
                               peermap_stream stream, peermap_timeout timeout,
                               peermap_request* request) {
  return Post(channel, Receiving(data, size, tag, true), stream, timeout, request);
}

peermap_status peermap_start_send(peermap_channel channel, const void* data, size_t size,
                                  int32_t tag, peermap_stream stream, peermap_timeout timeout,
                                  peermap_request* request) {
  return Post(channel, Sending(data, size, tag, false), stream, timeout, request);
}

peermap_status peermap_start_receive(peermap_channel channel, void* data, size_t size, int32_t tag,
                                     peermap_stream stream, peermap_timeout timeout,
                                     peermap_request* request) {
  return Post(channel, Receiving(data, size, tag, false), stream, timeout, request);
}

peermap_status peermap_send_strided(peermap_channel channel, const void* data,
                                    const peermap_layout* layout, int32_t tag, uint32_t flags,
                                    peermap_stream stream, peermap_timeout timeout,
                                    peermap_request* request) {
  return PostStrided(channel, Sending(data, 0, tag, flags == 0), layout, flags, stream, timeout,
                     request);
}

peermap_status peermap_receive_strided(peermap_channel channel, void* data,
                                       const peermap_layout* layout, int32_t tag, uint32_t flags,
                                       peermap_stream stream, peermap_timeout timeout,
                                       peermap_request* request) {
  return PostStrided(channel, Receiving(data, 0, tag, flags == 0), layout, flags, stream, timeout,
                     request);
}

peermap_status peermap_channel_probe(peermap_channel channel, int32_t tag, peermap_timeout timeout,
                                     peermap_transfer_info* info) {
  return Guarded([&]() -> Status {
    PEERMAP_LET(const auto ends, ReadHandle<Channel>(channel.id, "channel"));
    PEERMAP_TRY(CheckTag(tag, false));
    PEERMAP_LET(const Posting send, ends->receiver->Probe(tag, After(timeout)));
    if (info == nullptr) return {};
    return WriteSized<peermap_transfer_info>({.message_size = send.size, .tag = send.tag}, info);
  });
}

peermap_status peermap_stream_wait_request(peermap_stream stream, peermap_request request) {
  return peermap_stream_wait_all(stream, &request, 1);
}

peermap_status peermap_stream_wait_all(peermap_stream stream, const peermap_request* requests,
                                       size_t count) {
  return Guarded([&]() -> Status {
    PEERMAP_LET(const auto queue, ReadStream(stream));
    if (count == 0) return {};
    PEERMAP_LET(auto awaited, ReadRequests(requests, count));
    return Posted::MakeWait(*queue, std::move(awaited));
  });
}

peermap_status peermap_request_wait_any(const peermap_request* requests, size_t count,
                                        peermap_timeout timeout, size_t* index) {
  return Guarded([&]() -> Status {
    if (count == 0) return Fail(Code::kInvalidArgument, "there is no request to wait for");
    PEERMAP_TRY(CheckGiven(index, "the output"));
    PEERMAP_LET(const auto awaited, ReadRequests(requests, count));
    PEERMAP_LET(*index, Posted::WaitAny(awaited, After(timeout)));
    return {};
  });
}

peermap_status peermap_request_synchronize(peermap_request request, peermap_timeout timeout,
                                           peermap_transfer_info* info) {
  return Guarded([&]() -> Status {
    PEERMAP_LET(const auto posted, ReadHandle<Posted>(request.id, "request"));
    PEERMAP_LET(const Outcome outcome, posted->Synchronize(After(timeout)));
    if (info == nullptr) return {};
    return WriteSized<peermap_transfer_info>(
        {.size = outcome.size,
         .message_size = outcome.message_size,
         .tag = outcome.tag,
         .flags = (outcome.size < outcome.message_size ? PEERMAP_TRUNCATED : 0) |
                  (outcome.staged ? PEERMAP_STAGED : 0)},
        info);
  });
}

peermap_status peermap_request_destroy(peermap_request request) {
  return Guarded([&] {
    return PerProcess<Handles<Posted>>().Remove(request.id) ? Status() : NoSuchHandle("request");
  });
}
