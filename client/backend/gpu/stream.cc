// Streams and events on a GPU.
#include <algorithm>
#include <map>
#include <thread>

#include "client/backend/gpu/parts.h"

namespace peermap::internal {
namespace {

// The drivers' own waits take no timeout, so waits poll.
void Nap(Deadline deadline) {
  std::this_thread::sleep_for(
      std::min<Deadline::Duration>(deadline.remaining(), std::chrono::microseconds(50)));
}

Status ContextGone() {
  return Fail(Code::kDriverError, "its context has been reset or destroyed, or has failed");
}

class GpuEvent final : public Event {
 public:
  GpuEvent(Gpu& gpu, const DeviceContext& place, void* event)
      : gpu_(gpu), place_(place), event_(event) {}
  GpuEvent(const GpuEvent&) = delete;
  GpuEvent& operator=(const GpuEvent&) = delete;
  ~GpuEvent() override { gpu_.DestroyEvent(place_, event_); }

  BackendKind backend() const override { return gpu_.kind(); }
  int device() const override { return place_.device; }
  const DeviceContext& place() const { return place_; }
  void* native() const { return event_; }
  void Doze(Deadline deadline) override { Nap(deadline); }

  Result<Shareable> Share() override {
    if (!gpu_.Exists(place_)) return ContextGone();
    const Gpu::Scope scope(gpu_, place_.context);
    IpcHandle handle{};
    PEERMAP_TRY(gpu_.Check(gpu_->event_export(&handle, event_), "make a handle for the event"));
    return Shareable{.handle = ToHandle(handle)};
  }

  Result<bool> Query() override {
    if (!gpu_.Exists(place_)) return ContextGone();
    const Gpu::Scope scope(gpu_, place_.context);
    const DriverCode code = gpu_->event_query(event_);
    if (code == kDriverNotReady) return false;
    PEERMAP_TRY(gpu_.Check(code, "query the event"));
    return true;
  }

  Status CountRecord() {
    const uint32_t most = gpu_->max_event_records;
    if (most == 0 || ++records_ <= most) return {};
    return Fail(Code::kExhausted, "this release of ", gpu_->name, " breaks an interprocess event ",
                "after ", most, " records; create a new event, or upgrade");
  }

 private:
  Gpu& gpu_;
  DeviceContext place_;
  void* event_;
  std::atomic<uint64_t> records_ = 0;
};

using OpenEvents = std::vector<std::unique_ptr<GpuEvent>>;

// The imported events that the driver must not close, kept for when they are opened again.
class UnclosedEvents {
 public:
  static UnclosedEvents& Get() {
    static auto* const kOnly = new UnclosedEvents;
    return *kOnly;
  }

  void Keep(ObjectId id, OpenEvents events) {
    const MutexLock lock(mutex_);
    std::ranges::move(events, std::back_inserter(kept_[id]));
  }

  OpenEvents Take(ObjectId id) {
    const MutexLock lock(mutex_);
    auto found = kept_.extract(id);
    return found ? std::move(found.mapped()) : OpenEvents();
  }

 private:
  Mutex mutex_;
  std::map<ObjectId, OpenEvents> kept_ PEERMAP_GUARDED_BY(mutex_);
};

class EventImported final : public Imported {
 public:
  EventImported(Gpu& gpu, const Object& object)
      : gpu_(gpu), id_(object.id), handle_(FromHandle(object.handle)) {
    if (gpu_->event_close_spoils) events_ = UnclosedEvents::Get().Take(id_);
  }

  void LeaveToOthers() override {
    if (gpu_->event_close_spoils) UnclosedEvents::Get().Keep(id_, std::exchange(events_, {}));
  }

  Result<Placement> Map(const DeviceContext& place, bool /*read_only*/,
                        const Descriptor& /*descriptor*/) override {
    auto found = std::ranges::find(events_, place.id, [](auto& open) { return open->place().id; });
    if (found == events_.end()) {
      const Gpu::Scope scope(gpu_, place.context);
      void* event = nullptr;
      const DriverCode code = gpu_->event_open(&event, handle_);
      if (code == kDriverMapFailed) {
        return Fail(Code::kUnsupported, gpu_->name, "'s events work only between processes of one ",
                    "user that share /dev/shm (", gpu_->error_name(code), ")");
      }
      PEERMAP_TRY(gpu_.Check(code, "open its handle"));
      found = events_.insert(found, std::make_unique<GpuEvent>(gpu_, place, event));
    }
    return Placement{.address = reinterpret_cast<uintptr_t>(static_cast<Event*>(found->get()))};
  }

 private:
  Gpu& gpu_;
  ObjectId id_;
  IpcHandle handle_;
  OpenEvents events_;
};

// A marker is an event rather than a host function, which a failed context would never run. Where a
// recorded event cannot be queried safely, the marker uses a host function, and queries an
// unrecorded event only to detect a failure.
class GpuMarker final : public Marker {
 public:
  GpuMarker(Gpu& gpu, SpareEvents& spares, const DeviceContext& place, void* event)
      : gpu_(gpu), spares_(spares), place_(place), event_(event) {}
  GpuMarker(const GpuMarker&) = delete;
  GpuMarker& operator=(const GpuMarker&) = delete;
  ~GpuMarker() override {
    const MutexLock lock(spares_.mutex);
    spares_.by_place.emplace(place_.id, event_);
  }

  DriverCode Enqueue(void* stream) {
    if (!gpu_->query_touches_stream) return gpu_->event_record(event_, stream);
    called_ = std::make_shared<std::atomic<bool>>();
    auto* flag = new Flag(called_);
    const auto raise = [](void* erased) {
      **std::unique_ptr<Flag>(static_cast<Flag*>(erased)) = true;
    };
    const DriverCode code = gpu_->stream_call(stream, raise, flag);
    if (code != kDriverOk) delete flag;
    return code;
  }

  bool Reached() override {
    bool reached = true;
    gpu_.ReleaseAt(place_, [&] {
      const DriverCode code = gpu_->event_query(event_);
      reached = called_ ? *called_ || IsFatal(code) : code != kDriverNotReady;
    });
    return reached;
  }

 private:
  using Flag = std::shared_ptr<std::atomic<bool>>;

  Flag called_;
  Gpu& gpu_;
  SpareEvents& spares_;
  DeviceContext place_;
  void* event_;
};

class GpuStream final : public Stream {
 public:
  GpuStream(Gpu& gpu, SpareEvents& spares, const DeviceContext& place, void* context, void* stream,
            bool owned)
      : gpu_(gpu),
        spares_(spares),
        place_(place),
        context_(context),
        context_id_(context == place.context ? place.id : gpu->context_id(context)),
        stream_(stream),
        owned_(owned) {}
  GpuStream(const GpuStream&) = delete;
  GpuStream& operator=(const GpuStream&) = delete;
  ~GpuStream() override {
    if (owned_) gpu_.DestroyStream(place_, stream_);
  }

  BackendKind backend() const override { return gpu_.kind(); }
  void* native() const override { return stream_; }

  Status Copy(void* to, const void* from, size_t size) override {
    PEERMAP_LET(const std::optional<PeerCopy> peers,
                PlanCopy(gpu_, place_, reinterpret_cast<uintptr_t>(to),
                         reinterpret_cast<uintptr_t>(from), size));
    if (!peers) return Do("copy", [&] { return gpu_->stream_copy(stream_, to, from, size); });
    return Do("copy between GPUs that have no peer access", [&] {
      return gpu_->stream_copy_peer(stream_, to, peers->to, from, peers->from, size);
    });
  }

  Status Call(void (*function)(void*), void* argument) override {
    return Do("enqueue a call", [&] { return gpu_->stream_call(stream_, function, argument); });
  }

  Status Record(Event& event) override {
    auto& own = static_cast<GpuEvent&>(event);
    if (!gpu_.Exists(own.place())) return ContextGone();
    if (own.place().id != place_.id) {
      return Fail(Code::kInvalidArgument, "the event and the stream are of different devices or ",
                  "contexts; create or open the event on the stream's device");
    }
    PEERMAP_TRY(own.CountRecord());
    return Do("record the event", [&] { return gpu_->event_record(own.native(), stream_); });
  }

  Status Wait(Event& event, LivenessCheck /*is_alive*/) override {
    const auto& own = static_cast<GpuEvent&>(event);
    if (!gpu_.Exists(own.place())) return ContextGone();
    return Do("wait for the event", [&] { return gpu_->stream_wait_event(stream_, own.native()); });
  }

  Status Apply(std::span<const CellStep> steps) override {
    return DoNext([&] {
      return gpu_.Check(gpu_->stream_steps(stream_, steps.data(), steps.size()),
                        "wait for or write a word");
    });
  }

  Status ApplyCopy(void* to, const void* from, size_t size) override {
    return DoNext([&] { return gpu_.Check(gpu_->stream_copy(stream_, to, from, size), "copy"); });
  }

  Status ApplyCall(void (*function)(void*), void* argument) override {
    return DoNext([&] {
      return gpu_.Check(gpu_->stream_call(stream_, function, argument), "enqueue a call");
    });
  }

  Status ApplyStrided(const StridedCopy& copy, uintptr_t guard, bool may_load) override {
    return DoNext([&] { return gpu_.kernels.Copy(place_, stream_, copy, guard, may_load); });
  }

  Status ApplyReduction(const Reduction& job, uintptr_t guard) override {
    return DoNext([&] { return gpu_.kernels.Reduce(place_, stream_, job, guard); });
  }

  Status ApplySmallPieces(std::vector<Piece>* pieces, bool may_load) override {
    if (!may_load && !gpu_.kernels.Has(place_, Module::kScatter)) return {};
    return DoNext([&] { return gpu_.kernels.ScatterSmall(place_, stream_, pieces); });
  }

  Result<uint64_t> IdentifyCapture() override {
    if (!gpu_.Exists(place_)) return ContextGone().While("cannot use the stream");
    const Gpu::Scope scope(gpu_, context_);
    bool capturing = false;
    PEERMAP_TRY(gpu_.Check(gpu_->stream_is_capturing(&capturing, stream_), "use the stream"));
    if (!capturing) return 0;
    if (!gpu_.kernels.RunIn(place_)) {
      return Fail(Code::kUnsupported, "the stream is capturing a graph, and peermap's operations ",
                  "can be captured only on CUDA 12 or later; do it outside the capture");
    }
    uint64_t id = 0;
    if (gpu_->capture_id(&id, stream_) == kDriverOk) return id + 1;
    return Fail(Code::kUnsupported, "the stream's capture has failed, or it is the default stream ",
                "while another stream is capturing a graph");
  }

  Status KeepWithGraph(std::shared_ptr<void> kept) override {
    using Kept = std::shared_ptr<void>;
    const auto release = [](void* erased) { delete static_cast<Kept*>(erased); };
    const Gpu::Scope scope(gpu_, context_);
    return gpu_.Check(gpu_->capture_keep(stream_, release, new Kept(std::move(kept))),
                      "attach an object to the graph");
  }

  Status GetTips(GraphTips* tips) override {
    const Gpu::Scope scope(gpu_, context_);
    void* const* nodes = nullptr;
    size_t count = 0;
    PEERMAP_TRY(gpu_.Check(gpu_->capture_get_tips(&nodes, &count, stream_), "fork the graph"));
    tips->assign(nodes, nodes + count);
    return {};
  }

  Status SetTips(const GraphTips& tips) override {
    const Gpu::Scope scope(gpu_, context_);
    return gpu_.Check(gpu_->capture_set_tips(stream_, tips.data(), tips.size()), "fork the graph");
  }

  Status Flush() override {
    return Do("flush remote writes", [&] { return gpu_->stream_flush(stream_); });
  }

  DeviceContext place() const override { return place_; }
  size_t queues() const override { return gpu_.queues(); }

  Result<uint64_t> Identify() override {
    uint64_t id = 0;
    PEERMAP_TRY(Do("signal, wait, send or receive", [&] {
      id = gpu_->stream_id(stream_);
      return kDriverOk;
    }));
    return id;
  }

  Result<std::unique_ptr<Marker>> Mark() override {
    std::unique_ptr<GpuMarker> marker;
    PEERMAP_TRY(Do("record an event", [&] {
      void* event = TakeSpare();
      if (event == nullptr) {
        // The event is reused, so it must not be destroyed along with a green context.
        const Gpu::Scope scope(gpu_, place_.context);
        if (const DriverCode code = gpu_->event_create(&event, false)) return code;
      }
      marker = std::make_unique<GpuMarker>(gpu_, spares_, place_, event);
      return marker->Enqueue(stream_);
    }));
    return std::unique_ptr<Marker>(std::move(marker));
  }

  Status Synchronize(Deadline deadline) override {
    bool ended = true;
    PEERMAP_TRY(Do("synchronise the stream", [&] {
      if (deadline.never()) return gpu_->stream_synchronize(stream_);
      DriverCode code = gpu_->stream_query(stream_);
      for (; code == kDriverNotReady && !deadline.passed(); code = gpu_->stream_query(stream_)) {
        Nap(deadline);
      }
      ended = code != kDriverNotReady;
      return ended ? code : kDriverOk;
    }));
    return ended ? Status() : Fail(Code::kTimeout, "the stream's work has not ended");
  }

 private:
  template <typename Step>
  Status Do(std::string_view what, Step step) {
    if (!gpu_.Exists(place_)) return ContextGone().While("cannot use the stream");
    const Gpu::Scope scope(gpu_, context_);
    bool capturing = false;
    PEERMAP_TRY(gpu_.Check(gpu_->stream_is_capturing(&capturing, stream_), "use the stream"));
    if (capturing) {
      return Fail(Code::kUnsupported, "cannot ", what,
                  " while the stream is capturing a graph; do it outside the capture");
    }
    return gpu_.Check(step(), what);
  }

  // For a step that only enqueues, on a stream that has just been checked.
  template <typename Step>
  Status DoNext(Step step) {
    if (gpu_->context_id(nullptr) == context_id_) return step();
    if (!gpu_.Exists(place_)) return ContextGone().While("cannot use the stream");
    const Gpu::Scope scope(gpu_, context_);
    return step();
  }

  void* TakeSpare() {
    const MutexLock lock(spares_.mutex);
    const auto spare = spares_.by_place.extract(place_.id);
    return spare ? spare.mapped() : nullptr;
  }

  Gpu& gpu_;
  SpareEvents& spares_;
  DeviceContext place_;
  // The context in which `stream_` means this stream: `place_.context`, or a green context that is
  // a part of it.
  void* context_;
  uint64_t context_id_;
  void* stream_;
  bool owned_;
};

}  // namespace

Result<std::unique_ptr<Stream>> CreateGpuStream(Gpu& gpu, SpareEvents& spares,
                                                const DeviceContext& place, void* context) {
  const Gpu::Scope scope(gpu, context);
  void* stream = nullptr;
  PEERMAP_TRY(gpu.Check(gpu->stream_create(&stream), "create a stream"));
  return std::make_unique<GpuStream>(gpu, spares, place, place.context, stream, true);
}

Result<std::unique_ptr<Stream>> BorrowGpuStream(Gpu& gpu, SpareEvents& spares, void* native) {
  PEERMAP_TRY(gpu.Devices().status());
  DeviceContext place;
  void* green = nullptr;
  DriverCode code = gpu->stream_context(&place.context, &green, native);
  if (code == kDriverInvalidContext) {
    // A default stream, on a thread that has not yet called the runtime API.
    PEERMAP_LET(place, gpu.Resolve(std::nullopt));
    const Gpu::Scope scope(gpu, place.context);
    code = gpu->stream_context(&place.context, &green, native);
  }
  PEERMAP_TRY(gpu.Check(code, "find the stream's context"));
  place.id = gpu->context_id(place.context);
  if (place.id == 0) return ContextGone().While("cannot use the stream");
  // Only a default stream's meaning depends on the context.
  const bool by_context =
      green != nullptr && reinterpret_cast<uintptr_t>(native) <= kStreamPerThread;
  void* context = by_context ? gpu.CallersContext(place) : place.context;
  return std::make_unique<GpuStream>(gpu, spares, place, context, native, false);
}

Result<std::unique_ptr<Event>> CreateGpuEvent(Gpu& gpu, const DeviceContext& place) {
  const Gpu::Scope scope(gpu, place.context);
  void* event = nullptr;
  PEERMAP_TRY(gpu.Check(gpu->event_create(&event, true), "create an interprocess event"));
  return std::make_unique<GpuEvent>(gpu, place, event);
}

std::unique_ptr<Imported> ImportGpuEvent(Gpu& gpu, const Object& object) {
  return std::make_unique<EventImported>(gpu, object);
}

}  // namespace peermap::internal
