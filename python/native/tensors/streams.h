// Streams: the library's own, and those of frameworks.
#ifndef PEERMAP_PYTHON_NATIVE_TENSORS_STREAMS_H_
#define PEERMAP_PYTHON_NATIVE_TENSORS_STREAMS_H_

#include <memory>
#include <vector>

#include "python/native/binding/devices.h"

namespace peermap::python {

// A stream, and whatever keeps it from being destroyed.
struct StreamRef {
  peermap_stream stream{};
  std::shared_ptr<const peermap_stream> owned;
  nb::object lender;
  // For a per-thread default stream: its thread's unique number, and its device.
  uint64_t thread = 0;
  peermap_device device{};
  // For the bare handle of a peermap.Stream.
  std::shared_ptr<const void> lifeline;

  bool operator==(const StreamRef& other) const {
    return stream.id == other.stream.id && stream.native == other.stream.native &&
           thread == other.thread;
  }

  // Returns a stream that the calling thread can use, and whose work is ordered after this stream's
  // work. That is this stream itself or, for another thread's default stream, the legacy default
  // stream.
  StreamRef Reachable() const;
};

// Accepts a peermap.Stream, a framework's stream, or a cudaStream_t as an int. A default stream is
// assumed to belong to `device`, unless the object names its own device.
StreamRef ReadStream(nb::handle stream, const peermap_device& device);

// Like ReadStream, for a cudaStream_t or hipStream_t. The values 0, 1 and 2 are default streams.
StreamRef NativeStream(uintptr_t native, const peermap_device& device);

void AddOnce(std::vector<StreamRef>& streams, const StreamRef& stream);

// Keeps `kept` alive until the work now in the stream has ended, and then drops it on the library's
// thread, without the GIL. Returns false if the stream cannot take a marker now; a PollTask then
// retries.
bool KeepBehind(const StreamRef& stream, const std::shared_ptr<const void>& kept);

// While the result is kept, KeepBehind enqueues nothing. Another thread's marker could otherwise
// slip into a graph capture that is just beginning, and break it.
std::shared_ptr<void> HoldBackMarkers();

// Returns the status of peermap_stream_synchronize. Throws instead if the stream was waiting for a
// tensor whose sender died before writing it.
peermap_status Synchronize(const peermap_stream& stream, const InterruptibleDeadline& deadline);

void BindStreams(nb::module_& module);

}  // namespace peermap::python

#endif  // PEERMAP_PYTHON_NATIVE_TENSORS_STREAMS_H_
