#include "python/native/tensors/streams.h"

#include <algorithm>
#include <atomic>
#include <bit>
#include <map>
#include <thread>
#include <tuple>

#include "python/native/binding/callbacks.h"
#include "python/native/binding/handle.h"
#include "python/native/binding/poller.h"
#include "python/native/binding/values.h"
#include "python/native/tensors/sources.h"
#include "python/native/transfer/unwritten.h"

namespace peermap::python {
namespace {

// cudaStreamPerThread. Lower handles name the legacy default stream.
constexpr uintptr_t kPerThreadStream = 2;
// Spin for this long first. The library sleeps between its polls, which would dominate a short
// wait.
constexpr auto kSpin = std::chrono::microseconds(200);

struct DefaultStreams {
  // Keyed by backend, ordinal, and whether the stream is the per-thread default stream.
  std::map<std::tuple<peermap_backend, int32_t, bool>, peermap_stream> by_device;
};

// Returns a number for the calling thread. Unlike a thread id, the number is never reused.
uint64_t ThreadNumber() {
  static constinit std::atomic<uint64_t> last = 0;
  thread_local const uint64_t kOwn = ++last;
  return kOwn;
}

// The library's own GPU streams, so that a bare handle of one keeps it alive too.
struct OwnStreams {
  std::map<uintptr_t, std::weak_ptr<const peermap_stream>> by_handle;
};

// Bound as _native.Stream.
struct OwnStream {
  explicit OwnStream(nb::handle device) {
    const peermap_device chosen = ReadDevice(device);
    peermap_stream made;
    Check(Unlocked([&] { return peermap_stream_create(chosen, &made); }));
    owned = Own(made, peermap_stream_destroy);
    auto& all = PerProcess<OwnStreams>().by_handle;
    std::erase_if(all, [](const auto& known) { return known.second.expired(); });
    all[std::bit_cast<uintptr_t>(made.native)] = owned;
  }

  StreamRef Ref() const {
    if (!owned) throw BadArgument("the stream has been closed");
    return {.stream = *owned, .owned = owned};
  }

  std::shared_ptr<const peermap_stream> owned;
};

struct Markers {
  int being_enqueued = 0;
  int holds = 0;
};

// Returns false if no marker can be enqueued now, for example during graph capture.
bool TryKeepBehind(const StreamRef& wanted, const std::shared_ptr<const void>& kept) {
  auto& markers = PerProcess<Markers>();
  if (markers.holds != 0) return false;
  const auto enqueuing = Counted(markers.being_enqueued);
  const StreamRef reachable = wanted.Reachable();
  const peermap_stream stream = reachable.stream;
  if (reachable.thread != wanted.thread) {
    // Poll instead. A marker in the legacy stream would make every thread's stream wait for all the
    // others.
    const peermap_status status = Unlocked([&] { return peermap_stream_synchronize(stream, 0); });
    return status != PEERMAP_TIMEOUT && status != PEERMAP_UNSUPPORTED;
  }
  using Kept = std::shared_ptr<const void>;
  auto* copy = new Kept(kept);
  const peermap_status status = Unlocked([&] {
    return peermap_stream_notify(stream, [](void* last) { delete static_cast<Kept*>(last); }, copy);
  });
  if (status != PEERMAP_OK) delete copy;
  // A stream whose context has failed does no more work.
  return status != PEERMAP_UNSUPPORTED && status != PEERMAP_EXHAUSTED;
}

void Copy(nb::handle stream, nb::handle to, nb::handle from) {
  const StreamRef queue = ReadStream(stream, kUnnamedDevice);
  const auto [target, to_block] = ReadBlock(to, stream, true);
  const auto [origin, from_block] = ReadBlock(from, stream, false);
  const size_t size = BytesIn(from_block);
  if (size > BytesIn(to_block)) {
    throw BadArgument("cannot copy " + std::to_string(size) + " bytes into " +
                      std::to_string(BytesIn(to_block)));
  }
  Check(Unlocked([&] {
    if (to_block.rows == 1 && from_block.rows == 1)
      return peermap_stream_copy(queue.stream, target.data, origin.data, size);
    return peermap_stream_copy_strided(queue.stream, target.data,
                                       to_block.rows == 1 ? nullptr : &to_block, origin.data,
                                       &from_block);
  }));
  const auto pending = std::make_shared<bool>();
  KeepBehind(queue, pending);
  PollOldestTasks();
  AddPollTask([ended = std::weak_ptr(pending), kept = std::pair(target.owner, origin.owner)] {
    return ended.expired();
  });
}

}  // namespace

StreamRef NativeStream(uintptr_t native, const peermap_device& device) {
  const bool named = device.backend > PEERMAP_BACKEND_HOST;
  const peermap_backend backend = named ? device.backend : GpuBackend();
  if (native > kPerThreadStream) {
    const auto& own = PerProcess<OwnStreams>().by_handle;
    const auto found = own.find(native);
    return {.stream = peermap_native_stream(backend, std::bit_cast<void*>(native)),
            .lifeline = found != own.end() ? found->second.lock() : nullptr};
  }
  const peermap_device gpu = named ? device : CurrentDevice();
  auto& known = PerProcess<DefaultStreams>().by_device;
  const bool per_thread = native == kPerThreadStream;
  const std::tuple key(gpu.backend, gpu.ordinal, per_thread);
  auto found = known.find(key);
  if (found == known.end()) {
    const auto get = per_thread ? peermap_stream_get_per_thread : peermap_stream_get_default;
    peermap_stream made;
    Check(Unlocked([&] { return get(gpu, &made); }));
    found = known.emplace(key, made).first;
  }
  return {.stream = found->second, .thread = per_thread ? ThreadNumber() : 0, .device = gpu};
}

StreamRef StreamRef::Reachable() const {
  return thread == 0 || thread == ThreadNumber() ? *this : NativeStream(0, device);
}

StreamRef ReadStream(nb::handle stream, const peermap_device& device) {
  if (nb::isinstance<OwnStream>(stream)) return nb::cast<const OwnStream&>(stream).Ref();
  const nb::object found = nb::module_::import_("peermap._foreign").attr("locate_stream")(stream);
  const peermap_device home =
      found[1].is_none() ? device : peermap_device{GpuBackend(), nb::cast<int32_t>(found[1])};
  StreamRef borrowed = NativeStream(nb::cast<uintptr_t>(found[0]), home);
  borrowed.lender = nb::borrow(stream);
  return borrowed;
}

void AddOnce(std::vector<StreamRef>& streams, const StreamRef& stream) {
  if (std::ranges::find(streams, stream) == streams.end()) streams.push_back(stream);
}

bool KeepBehind(const StreamRef& stream, const std::shared_ptr<const void>& kept) {
  if (TryKeepBehind(stream, kept)) return true;
  AddPollTask([stream, kept] { return TryKeepBehind(stream, kept); });
  return false;
}

std::shared_ptr<void> HoldBackMarkers() {
  auto& markers = PerProcess<Markers>();
  std::shared_ptr<void> hold = Counted(markers.holds);
  while (markers.being_enqueued != 0) {
    const WithoutGil unlocked;
    std::this_thread::yield();
  }
  return hold;
}

peermap_status Synchronize(const peermap_stream& stream, const InterruptibleDeadline& deadline) {
  const peermap_status ended = deadline.Try([&](peermap_timeout slice) {
    const auto spin = std::min<std::chrono::nanoseconds>(std::chrono::nanoseconds(slice), kSpin);
    for (const auto until = std::chrono::steady_clock::now() + spin;
         stream.backend != PEERMAP_BACKEND_HOST && std::chrono::steady_clock::now() < until;) {
      const peermap_status status = peermap_stream_synchronize(stream, 0);
      if (status != PEERMAP_TIMEOUT) return status;
    }
    return peermap_stream_synchronize(stream, slice);
  });
  if (ended == PEERMAP_PEER_LOST) RaiseUnwrittenOn(stream);
  return ended;
}

void BindStreams(nb::module_& module) {
  nb::class_<OwnStream>(module, "Stream")
      .def(nb::init<nb::handle>())
      .def("_close", [](OwnStream& self) { self.owned = nullptr; })
      .def("_native", [](const OwnStream& self) {
        return std::bit_cast<uintptr_t>(self.Ref().stream.native);
      });
  Define(module, "stream_copy", Copy);
  Define(module, "stream_synchronize", [](nb::handle stream, Seconds timeout) {
    Check(Synchronize(ReadStream(stream, kUnnamedDevice).stream, InterruptibleDeadline(timeout)));
  });
  Define(module, "stream_notify", [](nb::handle stream, CallbackKey key) {
    const peermap_stream queue = ReadStream(stream, kUnnamedDevice).stream;
    Check(Unlocked([&] { return peermap_stream_notify(queue, DispatchBare, ToArgument(key)); }));
  });
  Define(module, "stream_lost_word", [](nb::handle stream) {
    const peermap_stream queue = ReadStream(stream, kUnnamedDevice).stream;
    const volatile uint64_t* word = nullptr;
    Check(Unlocked([&] { return peermap_stream_get_lost_word(queue, &word); }));
    return std::bit_cast<uintptr_t>(word);
  });
}

}  // namespace peermap::python
