// Streams and events on the host.
#include <sys/mman.h>

#include <array>
#include <atomic>
#include <cstring>
#include <limits>

#include "client/backend/host/host_backend.h"
#include "client/backend/host/host_queue.h"
#include "client/backend/kernels/on_host.h"
#include "common/os/futex.h"
#include "common/os/shared_memory.h"

namespace peermap::internal {
namespace {

// How soon a waiter notices that an event's creator has died.
constexpr auto kLivenessInterval = std::chrono::milliseconds(20);
// Moving this much takes less time than waking a thread.
constexpr size_t kBriefBytes = size_t{32} << 10;

// An event's shared page. Records are numbered from 1.
class Records {
 public:
  uint64_t Begin() { return ++begun_; }
  uint64_t latest() const { return begun_; }

  void Complete(uint64_t record) {
    std::atomic<uint64_t>& cell = completed_[record % completed_.size()];
    uint64_t seen = cell;
    while (seen < record && !cell.compare_exchange_weak(seen, record)) {
    }
    ++changes_;
    WakeAll(changes_);
  }

  bool IsComplete(uint64_t record) const {
    return completed_[record % completed_.size()] >= record;
  }

  void Doze(uint64_t record, Deadline deadline) {
    const uint32_t seen = changes_;
    if (!IsComplete(record)) AwaitChange(changes_, seen, deadline);
  }

 private:
  std::atomic<uint64_t> begun_;
  std::atomic<uint32_t> changes_;
  // Records on different streams complete in any order, and a wait is for one particular record. A
  // record is reported complete too early only if this many later records overtake it.
  std::array<std::atomic<uint64_t>, 500> completed_;
};

class HostEvent final : public Event {
 public:
  static Result<std::unique_ptr<Event>> Map(const Descriptor& page, Descriptor to_share) {
    PEERMAP_LET(FileMapping mapping,
                FileMapping::Map(page, sizeof(Records), PROT_READ | PROT_WRITE));
    auto event = std::make_unique<HostEvent>();
    const auto shared = std::make_shared<FileMapping>(std::move(mapping));
    event->records_ = {shared, shared->As<Records>()};
    event->descriptor_ = std::move(to_share);
    return event;
  }

  BackendKind backend() const override { return BackendKind::kHost; }
  int device() const override { return 0; }
  const std::shared_ptr<Records>& records() const { return records_; }

  Result<Shareable> Share() override {
    Descriptor copy = descriptor_.Duplicate();
    if (!copy) return SystemFailure("cannot share the event");
    return Shareable{.descriptor = std::move(copy)};
  }
  Result<bool> Query() override { return records_->IsComplete(records_->latest()); }
  void Doze(Deadline deadline) override { records_->Doze(records_->latest(), deadline); }

 private:
  Descriptor descriptor_;
  // Queued work shares it, so the event may be destroyed meanwhile.
  std::shared_ptr<Records> records_;
};

class HostMarker final : public Marker {
 public:
  bool Reached() override { return *reached; }
  const std::shared_ptr<std::atomic<bool>> reached = std::make_shared<std::atomic<bool>>(false);
};

class HostStream final : public Stream {
 public:
  HostStream() = default;
  HostStream(const HostStream&) = delete;
  HostStream& operator=(const HostStream&) = delete;
  ~HostStream() override { queue_->Close(); }

  BackendKind backend() const override { return BackendKind::kHost; }
  void* native() const override { return nullptr; }

  Status Copy(void* to, const void* from, size_t size) override {
    queue_->Add([=] { std::memmove(to, from, size); }, size <= kBriefBytes);
    return {};
  }

  // A host stream shares no queue and captures no graph, so its work is never guarded.
  Status ApplyStrided(const StridedCopy& copy, uintptr_t /*guard*/, bool /*may_load*/) override {
    queue_->Add([copy] { CopyOnHost(copy); }, copy.size <= kBriefBytes);
    return {};
  }

  Status ApplyReduction(const Reduction& job, uintptr_t /*guard*/) override {
    queue_->Add([job] { ReduceOnHost(job); },
                job.count * SizeOf(job.element) * job.sources <= kBriefBytes);
    return {};
  }

  Status Call(void (*function)(void*), void* argument) override {
    queue_->Add([=] { function(argument); }, false);
    return {};
  }

  Status Record(Event& event) override {
    const auto& records = static_cast<HostEvent&>(event).records();
    queue_->Add([records, record = records->Begin()] { records->Complete(record); }, true);
    return {};
  }

  Status Wait(Event& event, LivenessCheck is_alive) override {
    const auto& records = static_cast<HostEvent&>(event).records();
    queue_->Add(
        [records, record = records->latest(), is_alive = std::move(is_alive), lost = lost_] {
          while (!records->IsComplete(record) && is_alive()) {
            records->Doze(record, Deadline::In(kLivenessInterval));
          }
          if (!records->IsComplete(record)) *lost = true;
        },
        false);
    return {};
  }

  Status Apply(std::span<const CellStep> steps) override {
    queue_->Add(steps);
    return {};
  }

  DeviceContext place() const override { return kHostPlace; }
  Status Flush() override { return {}; }
  Result<uint64_t> Identify() override { return id_; }
  size_t queues() const override { return std::numeric_limits<size_t>::max(); }

  Result<std::unique_ptr<Marker>> Mark() override {
    auto marker = std::make_unique<HostMarker>();
    queue_->Add([reached = marker->reached] { *reached = true; }, true);
    return marker;
  }

  Status Synchronize(Deadline deadline) override {
    if (!queue_->Finish(deadline)) return Fail(Code::kTimeout, "the stream's work has not ended");
    if (!lost_->exchange(false)) return {};
    return Fail(
        Code::kPeerLost,
        "the stream waited for an event whose creator died before it completed, and ran on");
  }

 private:
  static inline std::atomic<uint64_t> last_id = 0;
  const uint64_t id_ = ++last_id;
  const std::shared_ptr<HostQueue> queue_ = std::make_shared<HostQueue>();
  std::shared_ptr<std::atomic<bool>> lost_ = std::make_shared<std::atomic<bool>>(false);
};

}  // namespace

std::unique_ptr<Stream> MakeHostStream() { return std::make_unique<HostStream>(); }

Result<std::unique_ptr<Event>> CreateHostEvent() {
  PEERMAP_LET(const Descriptor page, CreateSharedMemory("peermap-event", sizeof(Records)));
  Descriptor copy = page.Duplicate();
  if (!copy) return SystemFailure("cannot create an event");
  return HostEvent::Map(page, std::move(copy));
}

Result<std::unique_ptr<Event>> OpenHostEvent(const Descriptor& descriptor) {
  PEERMAP_TRY(CheckSharedMemory(descriptor, sizeof(Records)));
  return HostEvent::Map(descriptor, {});
}

}  // namespace peermap::internal
