// Channels and requests.
#include "python/native/binding/client.h"
#include "python/native/binding/poller.h"
#include "python/native/tensors/sources.h"

namespace peermap::python {
namespace {

Handle Post(const Handle& channel, nb::handle memory, bool receives, bool holds_stream, int32_t tag,
            nb::handle stream, nb::handle device, Seconds timeout) {
  const StreamRef queue = ReadStream(stream, ReadDevice(device));
  const auto [buffer, block] = ReadBlock(memory, stream, receives);
  const uint32_t flags = holds_stream ? 0 : PEERMAP_START;
  peermap_request posted;
  InterruptibleDeadline(timeout).Await([&, id = channel.As<peermap_channel>()](auto slice) {
    if (receives)
      return peermap_receive_strided(id, buffer.data, &block, tag, flags, queue.stream, slice,
                                     &posted);
    return peermap_send_strided(id, buffer.data, &block, tag, flags, queue.stream, slice, &posted);
  });
  return KeepUntilComplete(posted, buffer.owner);
}

std::vector<peermap_request> ToRequests(const std::vector<const Handle*>& handles) {
  std::vector<peermap_request> requests;
  requests.reserve(handles.size());
  for (const Handle* handle : handles) requests.push_back(handle->As<peermap_request>());
  return requests;
}

nb::tuple ToTuple(const peermap_transfer_info& info) {
  return nb::make_tuple(info.size, info.message_size, info.tag,
                        (info.flags & PEERMAP_TRUNCATED) != 0, (info.flags & PEERMAP_STAGED) != 0);
}

void BindRequests(nb::module_& module) {
  Define(module, "post", Post);
  Define(module, "requests_hold", [](const std::vector<const Handle*>& handles, nb::handle stream) {
    const StreamRef queue = ReadStream(stream, kUnnamedDevice);
    const std::vector<peermap_request> requests = ToRequests(handles);
    Check(Unlocked(
        [&] { return peermap_stream_wait_all(queue.stream, requests.data(), requests.size()); }));
  });
  Define(module, "request_wait", [](const Handle& request, Seconds timeout) {
    peermap_transfer_info info{.struct_size = sizeof info};
    InterruptibleDeadline(timeout).Await([&, id = request.As<peermap_request>()](auto slice) {
      return peermap_request_synchronize(id, slice, &info);
    });
    return ToTuple(info);
  });
  Define(module, "requests_wait_any",
         [](const std::vector<const Handle*>& handles, Seconds timeout) {
           const std::vector<peermap_request> requests = ToRequests(handles);
           size_t index = 0;
           InterruptibleDeadline(timeout).Await([&](auto slice) {
             return peermap_request_wait_any(requests.data(), requests.size(), slice, &index);
           });
           return index;
         });
  Define(module, "channel_probe", [](const Handle& channel, int32_t tag, Seconds timeout) {
    peermap_transfer_info info{.struct_size = sizeof info};
    InterruptibleDeadline(timeout).Await([&, id = channel.As<peermap_channel>()](auto slice) {
      return peermap_channel_probe(id, tag, slice, &info);
    });
    return ToTuple(info);
  });
}

}  // namespace

Handle KeepUntilComplete(peermap_request posted, const nb::object& kept) {
  Handle request(posted, peermap_request_destroy);
  if (!kept) return request;
  PollOldestTasks();
  AddPollTask([request, kept] {
    return peermap_request_synchronize(request.As<peermap_request>(), 0, nullptr) !=
           PEERMAP_TIMEOUT;
  });
  return request;
}

void BindChannels(nb::module_& module) {
  BindRequests(module);
  Define(module, "channel_create", [](const Client& client, nb::handle device) {
    const peermap_channel_options options{.struct_size = sizeof options,
                                          .device = ReadDevice(device)};
    peermap_channel channel;
    Check(
        Unlocked([&, id = client.id()] { return peermap_channel_create(id, &options, &channel); }));
    return Handle(channel, peermap_channel_destroy);
  });
  Define(
      module, "channel_export",
      [](const Handle& channel, const Admitted& admitted, Seconds timeout) {
        const peermap_export_options options = ToExportOptions(admitted);
        peermap_token token;
        InterruptibleDeadline(timeout).Await([&, id = channel.As<peermap_channel>()](auto slice) {
          return peermap_channel_export(id, &options, slice, &token);
        });
        return ToBytes(token);
      });
  Define(module, "channel_open",
         [](const Client& client, const nb::bytes& bytes, nb::handle device, Seconds timeout) {
           const peermap_token token = ReadToken(bytes);
           const peermap_channel_options options{.struct_size = sizeof options,
                                                 .device = ReadDevice(device)};
           peermap_channel channel;
           InterruptibleDeadline(timeout).Await([&, id = client.id()](auto slice) {
             return peermap_channel_open(id, &token, &options, slice, &channel);
           });
           return Handle(channel, peermap_channel_destroy);
         });
}

}  // namespace peermap::python
