// Events and timelines. A part of peermap.hpp.
#ifndef PEERMAP_ORDERING_HPP_
#define PEERMAP_ORDERING_HPP_

#include "memory.hpp"

namespace peermap {

class Event : public detail::Owner<peermap_event, detail::Close> {
 public:
  using Owner::Owner;
  static Event Create(Device device = kDefaultDevice) {
    peermap_event event{};
    detail::Check(peermap_event_create(device, &event));
    return Event(event);
  }
  void Record(StreamRef stream) const { detail::Check(peermap_event_record(get(), stream.get())); }
  // Makes the stream wait for the event.
  void Wait(StreamRef stream) const {
    detail::Check(peermap_stream_wait_event(stream.get(), get()));
  }
  bool Query() const {
    int complete = 0;
    detail::Check(peermap_event_query(get(), &complete));
    return complete != 0;
  }
  void Synchronize(Timeout timeout = kForever) const {
    detail::Check(peermap_event_synchronize(get(), timeout.count()));
  }
};

class Timeline : public detail::Owner<peermap_timeline, detail::Close> {
 public:
  using Owner::Owner;
  Token Export(const ExportOptions& options = {}) const {
    const auto plain = detail::Plain(options);
    Token token{};
    detail::Check(peermap_timeline_export(get(), &plain, options.timeout.count(), &token));
    return token;
  }
  uint64_t GetValue() const {
    uint64_t value = 0;
    detail::Check(peermap_timeline_get_value(get(), &value));
    return value;
  }
  void Signal(uint64_t value) const { detail::Check(peermap_timeline_signal(get(), value)); }
  void Signal(StreamRef stream, uint64_t value) const {
    detail::Check(peermap_stream_signal(stream.get(), get(), value));
  }
  void Wait(uint64_t value, Timeout timeout = kForever) const {
    detail::Check(peermap_timeline_wait(get(), value, timeout.count()));
  }
  // Makes the stream wait until the timeline has at least `value`.
  void Wait(StreamRef stream, uint64_t value) const {
    detail::Check(peermap_stream_wait_timeline(stream.get(), get(), value));
  }
  void SetReplayStep(uint64_t step) const {
    detail::Check(peermap_timeline_set_replay_step(get(), step));
  }
};

}  // namespace peermap

#endif  // PEERMAP_ORDERING_HPP_
