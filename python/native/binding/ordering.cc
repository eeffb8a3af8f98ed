// Events and timelines.
#include "python/native/binding/client.h"

namespace peermap::python {
namespace {

peermap_role ToRole(bool signals) { return signals ? PEERMAP_SIGNALLER : PEERMAP_WAITER; }

void BindEvents(nb::module_& module) {
  Define(module, "event_create", [](nb::handle device) {
    const peermap_device chosen = ReadDevice(device);
    peermap_event event;
    Check(Unlocked([&] { return peermap_event_create(chosen, &event); }));
    return Handle(event, peermap_event_destroy);
  });
  Define(module, "event_export",
         [](const Client& client, const Handle& event, const Admitted& admitted, Seconds timeout) {
           const peermap_export_options options = ToExportOptions(admitted);
           peermap_token token;
           InterruptibleDeadline(timeout).Await(
               [&, from = client.id(), id = event.As<peermap_event>()](auto slice) {
                 return peermap_event_export(from, id, &options, slice, &token);
               });
           return ToBytes(token);
         });
  Define(module, "event_open",
         [](const Client& client, const nb::bytes& bytes, nb::handle device, Seconds timeout) {
           const peermap_token token = ReadToken(bytes);
           const peermap_open_options options{.struct_size = sizeof options,
                                              .device = ReadDevice(device)};
           peermap_event event;
           InterruptibleDeadline(timeout).Await([&, id = client.id()](auto slice) {
             return peermap_event_open(id, &token, &options, slice, &event);
           });
           return Handle(event, peermap_event_destroy);
         });
  Define(module, "event_record", [](const Handle& event, nb::handle stream) {
    const StreamRef queue = ReadStream(stream, kUnnamedDevice);
    Check(Unlocked(
        [&, id = event.As<peermap_event>()] { return peermap_event_record(id, queue.stream); }));
  });
  Define(module, "event_hold", [](const Handle& event, nb::handle stream) {
    const StreamRef queue = ReadStream(stream, kUnnamedDevice);
    Check(Unlocked([&, id = event.As<peermap_event>()] {
      return peermap_stream_wait_event(queue.stream, id);
    }));
  });
  Define(module, "event_query", [](const Handle& event) {
    int complete = 0;
    Check(Unlocked(
        [&, id = event.As<peermap_event>()] { return peermap_event_query(id, &complete); }));
    return complete != 0;
  });
  Define(module, "event_wait", [](const Handle& event, Seconds timeout) {
    InterruptibleDeadline(timeout).Await([id = event.As<peermap_event>()](auto slice) {
      return peermap_event_synchronize(id, slice);
    });
  });
}

uint64_t ReadValue(int64_t value) {
  if (value < 0) throw BadArgument("a timeline's values are not negative");
  return value;
}

void BindTimelines(nb::module_& module) {
  Define(module, "timeline_create", [](const Client& client, bool signals) {
    peermap_timeline timeline;
    Check(Unlocked(
        [&, id = client.id()] { return peermap_timeline_create(id, ToRole(signals), &timeline); }));
    return Handle(timeline, peermap_timeline_destroy);
  });
  Define(
      module, "timeline_export",
      [](const Handle& timeline, const Admitted& admitted, Seconds timeout) {
        const peermap_export_options options = ToExportOptions(admitted);
        peermap_token token;
        InterruptibleDeadline(timeout).Await([&, id = timeline.As<peermap_timeline>()](auto slice) {
          return peermap_timeline_export(id, &options, slice, &token);
        });
        return ToBytes(token);
      });
  Define(module, "timeline_open",
         [](const Client& client, const nb::bytes& bytes, bool signals, Seconds timeout) {
           const peermap_token token = ReadToken(bytes);
           peermap_timeline timeline;
           InterruptibleDeadline(timeout).Await([&, id = client.id()](auto slice) {
             return peermap_timeline_open(id, &token, ToRole(signals), slice, &timeline);
           });
           return Handle(timeline, peermap_timeline_destroy);
         });
  Define(module, "timeline_value", [](const Handle& timeline) {
    uint64_t value = 0;
    Check(peermap_timeline_get_value(timeline.As<peermap_timeline>(), &value));
    return value;
  });
  Define(module, "timeline_signal", [](const Handle& timeline, int64_t given, nb::handle stream) {
    const auto id = timeline.As<peermap_timeline>();
    const uint64_t value = ReadValue(given);
    if (stream.is_none()) return Check(peermap_timeline_signal(id, value));
    const StreamRef queue = ReadStream(stream, kUnnamedDevice);
    Check(Unlocked([&] { return peermap_stream_signal(queue.stream, id, value); }));
  });
  Define(module, "timeline_set_replay_step", [](const Handle& timeline, int64_t step) {
    Check(peermap_timeline_set_replay_step(timeline.As<peermap_timeline>(), ReadValue(step)));
  });
  Define(module, "timeline_hold", [](const Handle& timeline, int64_t given, nb::handle stream) {
    const auto id = timeline.As<peermap_timeline>();
    const uint64_t value = ReadValue(given);
    const StreamRef queue = ReadStream(stream, kUnnamedDevice);
    Check(Unlocked([&] { return peermap_stream_wait_timeline(queue.stream, id, value); }));
  });
  Define(module, "timeline_wait", [](const Handle& timeline, int64_t given, Seconds timeout) {
    const auto id = timeline.As<peermap_timeline>();
    const uint64_t value = ReadValue(given);
    InterruptibleDeadline(timeout).Await(
        [&](auto slice) { return peermap_timeline_wait(id, value, slice); });
  });
}

}  // namespace

void BindOrdering(nb::module_& module) {
  BindEvents(module);
  BindTimelines(module);
}

}  // namespace peermap::python
