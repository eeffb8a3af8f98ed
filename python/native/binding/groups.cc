// Groups.
#include "python/native/binding/client.h"
#include "python/native/tensors/streams.h"
#include "python/native/transfer/unwritten.h"

namespace peermap::python {
namespace {

nb::tuple Joined(peermap_group joined) {
  const Handle group(joined, peermap_group_destroy);
  peermap_group_info info{.struct_size = sizeof info};
  Check(peermap_group_get_info(joined, &info));
  return nb::make_tuple(group, info.rank, info.size);
}

nb::tuple Join(const Client& client, const std::string& name, int32_t rank, int32_t size,
               const std::optional<std::string>& job, nb::handle device, Seconds timeout) {
  const peermap_group_options options{.struct_size = sizeof options,
                                      .rank = rank,
                                      .size = size,
                                      .job = job ? ToCString(*job, "a job") : nullptr,
                                      .device = ReadDevice(device)};
  peermap_group joined;
  InterruptibleDeadline(timeout).Await(
      [&, id = client.id(), text = ToCString(name, "a name")](auto slice) {
        return peermap_group_join(id, text, &options, slice, &joined);
      });
  return Joined(joined);
}

}  // namespace

void BindGroups(nb::module_& module) {
  Define(module, "group_join", Join);
  Define(module, "group_join_subgroup",
         [](const Handle& group, const std::vector<int32_t>& ranks, Seconds timeout) {
           peermap_group joined;
           InterruptibleDeadline(timeout).Await([&, id = group.As<peermap_group>()](auto slice) {
             return peermap_group_join_subgroup(id, ranks.data(), ranks.size(), slice, &joined);
           });
           return Joined(joined);
         });
  Define(module, "group_abort",
         [](const Handle& group) { Check(peermap_group_abort(group.As<peermap_group>())); });
  Define(module, "group_alarm", AlarmAtLossOf);
  Define(module, "group_channel", [](const Handle& group, int32_t rank) {
    peermap_channel channel;
    Check(Unlocked([&, id = group.As<peermap_group>()] {
      return peermap_group_get_channel(id, rank, &channel);
    }));
    return Handle(channel, peermap_channel_destroy);
  });
  Define(module, "group_barrier", [](const Handle& group, nb::handle stream, nb::handle device) {
    const StreamRef queue = ReadStream(stream, ReadDevice(device));
    Check(Unlocked(
        [&, id = group.As<peermap_group>()] { return peermap_group_barrier(id, queue.stream); }));
  });
}

}  // namespace peermap::python
