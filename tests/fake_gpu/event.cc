// Events: a count of records, and how many of them streams have reached.
#include <linux/futex.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <atomic>
#include <climits>
#include <ctime>
#include <utility>

#include "tests/fake_gpu/state.h"

namespace peermap::fake_gpu {

namespace {

struct Counters {
  std::atomic<uint32_t> recorded;
  std::atomic<uint32_t> reached;
  std::atomic<bool> spoiled;
};

Counters& CountersIn(Block& block) { return *reinterpret_cast<Counters*>(block.data()); }

}  // namespace

struct Event {
  Context* context = nullptr;
  uint64_t context_id = 0;
  bool imported = false;
  // Holds the counters of an interprocess event.
  std::shared_ptr<Block> block;
  Counters local{};
  std::weak_ptr<Stream> recorded_on;
  // If its latest record was captured: the graph, and the nodes that came before the record.
  std::weak_ptr<Graph> graph;
  std::vector<void*> tips;

  Counters& counters() { return block ? CountersIn(*block) : local; }
};

namespace {

// How often a waiter looks whether its context has ended.
constexpr timespec kWaitSlice = {.tv_nsec = 50'000'000};

struct EventHandle {
  uint64_t block_id;
  int64_t pid;
  uint64_t shm_device;
  uint64_t shm_inode;
};

EventHandle HandleFromHere(uint64_t block_id) {
  struct stat shm = {};
  stat("/dev/shm", &shm);
  return {block_id, getpid(), shm.st_dev, shm.st_ino};
}

void* AddEvent(Context& context, std::shared_ptr<Block> block, bool imported) {
  auto event = std::make_shared<Event>();
  event->context = &context;
  event->context_id = context.id;
  event->imported = imported;
  event->block = std::move(block);
  Gpu().events[event.get()] = event;
  return event.get();
}

Code FindEvent(std::shared_ptr<Event>* event, void* handle) {
  const auto found = Gpu().events.find(handle);
  if (found == Gpu().events.end()) return kInvalidHandle;
  *event = found->second;
  const Context& context = *(*event)->context;
  return context.id == (*event)->context_id ? context.error : kContextIsDestroyed;
}

// The event, and which record a wait that starts now is for.
Code FindLatestRecord(std::shared_ptr<Event>* event, uint32_t* record, void* handle) {
  FAKE_GPU_TRY(FindEvent(event, handle));
  *record = (*event)->counters().recorded;
  const uint32_t limit = Gpu().traits.max_event_records;
  return (*event)->block != nullptr && limit != 0 && *record > limit ? kInvalidValue : kOk;
}

void Reach(Event& event, uint32_t record) {
  std::atomic<uint32_t>& reached = event.counters().reached;
  uint32_t seen = reached;
  while (seen < record && !reached.compare_exchange_weak(seen, record)) {
  }
  syscall(SYS_futex, &reached, FUTEX_WAKE, INT_MAX);
}

// Nothing but `give_up` ends the wait for a record whose process has died.
void AwaitRecord(Lock& lock, Event& event, uint32_t record, const std::function<bool()>& give_up) {
  std::atomic<uint32_t>& reached = event.counters().reached;
  for (uint32_t seen = reached; seen < record && !give_up(); seen = reached) {
    lock.unlock();
    syscall(SYS_futex, &reached, FUTEX_WAIT, seen, &kWaitSlice);
    lock.lock();
  }
}

}  // namespace

Code EventCreate(void** event, bool interprocess) {
  FAKE_GPU_LOCK();
  Context* context = nullptr;
  FAKE_GPU_TRY(CurrentContext(&context));
  std::shared_ptr<Block> block;
  if (interprocess) {
    block = Block::Create({.size = sizeof(Counters), .kind = BlockKind::kEvent});
    if (block == nullptr) return kOutOfMemory;
  }
  *event = AddEvent(*context, std::move(block), false);
  return kOk;
}

Code EventDestroy(void* event) {
  FAKE_GPU_LOCK();
  const auto removed = Gpu().events.extract(event);
  if (!removed) return kInvalidHandle;
  Event& gone = *removed.mapped();
  if (gone.block == nullptr) return kOk;
  if (Gpu().traits.event_destroy_waits) {
    Context& context = *gone.context;
    AwaitRecord(lock, gone, gone.counters().recorded, [&] { return CheckContext(context) != kOk; });
    AwaitContext(lock, context);
  }
  if (Gpu().traits.event_close_spoils && gone.imported) gone.counters().spoiled = true;
  return kOk;
}

Code EventExport(Handle* handle, void* event) {
  FAKE_GPU_LOCK();
  Context* context = nullptr;
  FAKE_GPU_TRY(CurrentContext(&context));
  std::shared_ptr<Event> found;
  FAKE_GPU_TRY(FindEvent(&found, event));
  if (found->block == nullptr || found->imported) return kInvalidHandle;
  *handle = Pack(HandleFromHere(found->block->header().id));
  return kOk;
}

Code EventOpen(void** event, const Handle& handle) {
  FAKE_GPU_LOCK();
  Context* context = nullptr;
  FAKE_GPU_TRY(CurrentContext(&context));
  const auto named = Unpack<EventHandle>(handle);
  const EventHandle here = HandleFromHere(0);
  if (named.block_id == 0) return kInvalidValue;
  if (named.pid == here.pid) return kInvalidContext;
  // The handle of an event that is gone still opens, onto one that nobody will record.
  auto block = Block::Open(Block::NameOf(named.block_id));
  if (block != nullptr && block->header().kind != BlockKind::kEvent) return kInvalidValue;
  if (named.shm_device != here.shm_device || named.shm_inode != here.shm_inode ||
      (block != nullptr && !block->BelongsToThisUser())) {
    if (!Gpu().traits.foreign_event_reads_complete) return kMapFailed;
    block = nullptr;
  }
  if (block != nullptr && CountersIn(*block).spoiled) block = nullptr;
  *event = AddEvent(*context, std::move(block), true);
  return kOk;
}

Code EventRecord(void* event, void* stream) {
  FAKE_GPU_LOCK();
  std::shared_ptr<Event> found;
  std::shared_ptr<Stream> on;
  FAKE_GPU_TRY(FindEvent(&found, event));
  FAKE_GPU_TRY(FindStream(&on, stream));
  if (found->context != on->context) return kInvalidHandle;
  found->recorded_on = on;
  found->graph = on->graph;
  found->tips = on->tips;
  if (on->capture == CaptureStatus::kActive) return kOk;
  const auto record = std::make_shared<uint32_t>();
  return Enqueue(
      lock, on,
      [found, record, on = on.get()](Lock&) {
        if (!on->abandoned()) Reach(*found, *record);
      },
      [&] { *record = ++found->counters().recorded; });
}

Code EventQuery(void* event) {
  FAKE_GPU_LOCK();
  std::shared_ptr<Event> found;
  uint32_t record = 0;
  FAKE_GPU_TRY(FindLatestRecord(&found, &record, event));
  const std::shared_ptr<Stream> on = found->recorded_on.lock();
  FAKE_GPU_TRY(Gpu().traits.query_touches_stream && on ? CheckNoCapture(*on) : CheckNoCapture());
  return found->counters().reached >= record ? kOk : kNotReady;
}

Code EventSynchronize(void* event) {
  FAKE_GPU_LOCK();
  std::shared_ptr<Event> found;
  uint32_t record = 0;
  FAKE_GPU_TRY(FindLatestRecord(&found, &record, event));
  FAKE_GPU_TRY(CheckNoCapture());
  AwaitRecord(lock, *found, record, [&] { return CheckContext(*found->context) != kOk; });
  return CheckContext(*found->context);
}

Code StreamWaitEvent(void* stream, void* event) {
  FAKE_GPU_LOCK();
  std::shared_ptr<Event> found;
  std::shared_ptr<Stream> on;
  uint32_t record = 0;
  FAKE_GPU_TRY(FindLatestRecord(&found, &record, event));
  FAKE_GPU_TRY(FindStream(&on, stream));
  if (const auto graph = found->graph.lock()) {
    // The stream joins the capture.
    if (on->graph != graph) on->tips.clear();
    on->graph = graph;
    on->capture = CaptureStatus::kActive;
    on->tips.insert(on->tips.end(), found->tips.begin(), found->tips.end());
    return kOk;
  }
  return EnqueueWait(lock, on, [found, record, on = on.get()](Lock& held) {
    AwaitRecord(held, *found, record, [on] { return on->abandoned(); });
  });
}

}  // namespace peermap::fake_gpu
