#include "client/tracked/command.h"

#include <algorithm>
#include <condition_variable>
#include <thread>

#include "client/sync/stream_batch.h"
#include "common/os/mutex.h"

namespace peermap::internal {
namespace {

constexpr auto kTurnPoll = std::chrono::microseconds(50);

thread_local bool in_command = false;

// Lets one thread at a time enqueue a command on a stream. A turn does not wait for an earlier turn
// of the same stream, so that earlier turn must already be enqueued.
class BusyStreams {
 public:
  struct Release {
    void operator()(const StreamMonitor::StreamKey* key) const {
      auto& self = PerProcess<BusyStreams>();
      const MutexLock lock(self.mutex_);
      std::erase(self.busy_, *key);
      self.released_.notify_all();
      in_command = false;
    }
  };
  using Held = std::unique_ptr<const StreamMonitor::StreamKey, Release>;

  // The key must outlive the result.
  Result<Held> Take(const StreamMonitor::StreamKey& key, Deadline deadline) {
    if (in_command)
      return Fail(Code::kInvalidArgument, "a command's function may not enqueue a command");
    MutexLock lock(mutex_);
    if (!deadline.Await(released_, lock, [&] {
          mutex_.AssertHeld();
          return std::ranges::count(busy_, key) == 0;
        })) {
      return Fail(Code::kTimeout, "another thread is enqueuing a command on the stream");
    }
    busy_.push_back(key);
    in_command = true;
    return Held(&key);
  }

 private:
  Mutex mutex_;
  std::condition_variable released_;
  std::vector<StreamMonitor::StreamKey> busy_ PEERMAP_GUARDED_BY(mutex_);
};

uint64_t Fingerprint(const StreamMonitor::StreamKey& key) {
  const auto [backend, place, stream] = key;
  return (((place * kBackendKinds) + static_cast<uint64_t>(backend)) * 0x9e3779b97f4a7c15) ^ stream;
}

// The turns that one stream takes for one command.
class Turns final : public Operation {
 public:
  struct One {
    std::shared_ptr<Tracked> buffer;
    Tracked::Planned planned;
    bool writes = false;
    // Of the shared memory, for the stream.
    uintptr_t base = 0;
    // For a migration.
    std::optional<Tracked::Hop> hop;
    std::shared_ptr<void> kept;

    uintptr_t done() const {
      return base + offsetof(TrackedMemory, turns) + (planned.turn * sizeof(Tracked::Turn));
    }
  };

  Status Failure() const override {
    for (const One& one : all) PEERMAP_TRY(one.buffer->Failure());
    return {};
  }
  void Spoil() override {
    for (const One& one : all) {
      if (one.writes) one.buffer->Lose();
    }
  }
  void Break() override { Abandon(); }
  void Abandon() override {
    for (const One& one : all) one.buffer->GiveUp(one.planned.turn, one.planned.number);
  }

  // Enqueues everything except the writes that mark the uses as done.
  void Start(StreamBatch& batch, const std::shared_ptr<Turns>& self) const {
    const bool waits =
        std::ranges::any_of(all, [](const One& one) { return !one.planned.waits.empty(); });
    batch.Begin(self, {.waits = waits, .decides = true, .vouches = true});
    for (const One& one : all) {
      const uintptr_t gate =
          reinterpret_cast<uintptr_t>(&one.buffer->seat().gate) - one.buffer->region().address();
      for (const auto& [cell, number] : one.planned.waits)
        batch.Wait(one.base + cell, number, one.base + gate);
      if (!one.hop) continue;
      batch.Copy(one.hop->target.address, one.hop->source.address, one.buffer->size());
      batch.Write(one.done(), one.planned.number);
    }
  }

  Status End(StreamBatch& batch) const {
    for (const One& one : all) {
      if (!one.hop) batch.Write(one.done(), one.planned.number);
    }
    return batch.End();
  }

  std::vector<One> all;
};

class Command {
 public:
  Command(const Site& site, StreamBatch batch) : site_(site), batch_(std::move(batch)) {}

  // A buffer that is used twice is used once, in the stronger mode.
  Status Gather(std::span<const Use> uses) {
    parts_.reserve(uses.size());
    for (const Use& use : uses) {
      const auto known = Find(use);
      if (known == parts_.end()) {
        parts_.push_back({use});
      } else if (known->use.mode != use.mode) {
        known->use.mode = Mode::kWrite;
      }
    }
    // Every process locks them in this order.
    std::ranges::sort(parts_, {}, [](const Part& part) { return part.use.buffer->identity(); });
    for (Part& part : parts_) {
      PEERMAP_TRY(part.use.buffer->Failure());
      PEERMAP_LET(const Location shared, part.use.buffer->region().At(*site_.backend, site_.place));
      part.base = shared.device;
    }
    return {};
  }

  // Gives the command its position among all processes' commands, and enqueues the helpers'
  // migrations.
  Status Plan(Deadline deadline) {
    std::vector<TimedLock::Held> planning;
    for (const Part& part : parts_) {
      PEERMAP_LET(planning.emplace_back(),
                  part.use.buffer->planning().Take(deadline, &Background()));
    }
    while (true) {
      Tracked::Preparation preparation;
      PEERMAP_TRY(TryPlan(deadline, &preparation));
      if (!preparation) break;
      PEERMAP_TRY(preparation(deadline));
    }
    for (Part& part : parts_) {
      if (!part.helped) continue;
      part.helped->Start(*part.helper, part.helped);
      // A failure loses the buffer, which releases the command's own stream.
      if (Status status = part.helped->End(*part.helper); !status.ok())
        helpers_failure_ = std::move(status);
    }
    return {};
  }

  Status Run(std::span<const Use> uses, const CommandBody& body) {
    own_->Start(batch_, own_);
    Status status = helpers_failure_;
    if (batch_.Flush() && status.ok()) {
      std::vector<void*> pointers;
      pointers.reserve(uses.size());
      for (const Use& use : uses)
        pointers.push_back(std::bit_cast<void*>(Find(use)->route.reached.address));
      status = body(pointers);
    }
    if (!status.ok()) own_->Spoil();
    PEERMAP_TRY(own_->End(batch_));
    return status;
  }

 private:
  struct Part {
    Use use;
    uintptr_t base = 0;
    Tracked::Route route;
    // For a migration that a stream of another device has to make.
    std::optional<StreamBatch> helper;
    uintptr_t helper_base = 0;
    std::shared_ptr<Turns> helped;
  };

  std::vector<Part>::iterator Find(const Use& use) {
    // Not by identity, which a peer could forge.
    return std::ranges::find(parts_, use.buffer->region().address(),
                             [](const Part& part) { return part.use.buffer->region().address(); });
  }

  static Status AwaitRoom(Deadline deadline) {
    if (deadline.passed()) {
      return Fail(Code::kTimeout, "a buffer has ", TrackedMemory::kTurns,
                  " commands that have not ended");
    }
    std::this_thread::sleep_for(kTurnPoll);
    return {};
  }

  static Status PrepareHelper(Part& part, Stream& stream) {
    part.helper.reset();
    PEERMAP_LET(StreamBatch batch, StreamBatch::For(stream, StreamBatch::Use::kOwn));
    Backend& backend = *PerProcess<Backends>().Loaded(stream.backend());
    PEERMAP_LET(const Location shared, part.use.buffer->region().At(backend, stream.place()));
    part.helper_base = shared.device;
    part.helper.emplace(std::move(batch));
    return {};
  }

  // Plans the whole command, or plans nothing and sets `preparation`.
  Status TryPlan(Deadline deadline, Tracked::Preparation* preparation) {
    std::vector<Tracked::SharedLock> locks;
    for (Part& part : parts_) {
      Tracked& buffer = *part.use.buffer;
      PEERMAP_LET(locks.emplace_back(), buffer.Lock(deadline));
      const bool room = buffer.Tidy();
      // After the look at the turns, which a loss ends.
      PEERMAP_TRY(buffer.Failure());
      if (!room) *preparation = AwaitRoom;
      if (!room) return {};
      PEERMAP_LET(std::optional<Tracked::Route> route,
                  buffer.FindRoute(site_, part.use.mode, preparation));
      if (!route) return {};
      part.route = std::move(*route);
      const std::shared_ptr<Stream> helper =
          part.route.hops.empty() ? nullptr : part.route.hops[0].helper;
      if (helper && (!part.helper || &part.helper->stream() != helper.get())) {
        *preparation = [&part, helper](Deadline /*deadline*/) {
          return PrepareHelper(part, *helper);
        };
        return {};
      }
    }
    const uint64_t stream = Fingerprint(batch_.key());
    own_->all.reserve(parts_.size());
    for (Part& part : parts_) {
      const std::shared_ptr<Tracked>& buffer = part.use.buffer;
      for (Tracked::Hop& hop : part.route.hops) {
        // Drop this reference to the helper stream, so that the I/O thread never destroys the
        // stream. The buffer keeps it alive.
        const bool helped = std::exchange(hop.helper, nullptr) && part.helper;
        if (helped) part.helped = std::make_shared<Turns>();
        (helped ? part.helped : own_)
            ->all.push_back({.buffer = buffer,
                             .planned = buffer->PlanFill(
                                 hop, helped ? Fingerprint(part.helper->key()) : stream),
                             .base = helped ? part.helper_base : part.base,
                             .hop = hop});
      }
      own_->all.push_back({.buffer = buffer,
                           .planned = buffer->PlanUse(part.route, part.use.mode, stream),
                           .writes = part.use.mode != Mode::kRead,
                           .base = part.base,
                           .kept = part.route.reached.kept});
    }
    return {};
  }

  const Site site_;
  StreamBatch batch_;
  std::vector<Part> parts_;
  const std::shared_ptr<Turns> own_ = std::make_shared<Turns>();
  Status helpers_failure_;
};

}  // namespace

Status EnqueueCommand(Stream& stream, std::span<const Use> uses, const CommandBody& body,
                      Deadline deadline) {
  PEERMAP_LET(StreamBatch batch, StreamBatch::For(stream));
  const StreamMonitor::StreamKey key = batch.key();
  PEERMAP_LET(const BusyStreams::Held busy, PerProcess<BusyStreams>().Take(key, deadline));
  PEERMAP_LET(const Site site,
              Site::At(*PerProcess<Backends>().Loaded(stream.backend()), stream.place()));
  Command command(site, std::move(batch));
  PEERMAP_TRY(command.Gather(uses));
  PEERMAP_TRY(command.Plan(deadline));
  return command.Run(uses, body);
}

Status CloseTracked(const std::shared_ptr<Tracked>& buffer, Deadline deadline) {
  const auto save = [&]() -> Status {
    PEERMAP_LET(const bool needed, buffer->BeginClosing(deadline));
    if (!needed) return buffer->Synchronize(deadline, true);
    PEERMAP_LET(Backend * host, PerProcess<Backends>().Load(BackendKind::kHost));
    PEERMAP_LET(const DeviceContext place, host->Resolve(0));
    PEERMAP_LET(const std::unique_ptr<Stream> stream, host->CreateStream(place));
    const Use read{buffer, Mode::kRead};
    PEERMAP_TRY(
        EnqueueCommand(*stream, {&read, 1}, [](auto /*pointers*/) { return Status(); }, deadline));
    return buffer->Synchronize(deadline, true);
  };
  // One that is lost has nothing to save.
  if (Status saved = save(); !saved.ok() && saved.code() != Code::kPeerLost) return saved;
  buffer->Close();
  return {};
}

}  // namespace peermap::internal
