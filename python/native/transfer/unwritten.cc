#include "python/native/transfer/unwritten.h"

#include <algorithm>
#include <atomic>
#include <bit>
#include <map>
#include <vector>

#include "python/native/binding/poller.h"

namespace peermap::python {
namespace {

struct Awaited {
  // The awaited fence with the highest value on its timeline.
  ReadyFence fence;
  std::vector<StreamRef> streams;
};

struct Alarms {
  // By timeline.
  std::map<uint64_t, Awaited> awaited;
  std::vector<StreamRef> alarmed;
  // An exception that is to be raised again.
  nb::object dropped;
};

// The key of the latest group that has lost a collective, or 0. One exception serves for all.
constinit std::atomic<uintptr_t> lost_group = 0;

uint64_t KeyOf(const ReadyFence& fence) { return fence.timeline.As<peermap_timeline>().id; }

// Removes the lost fences that `pick` selects, and returns the names of their senders.
template <typename Pick>
std::string TakeLosses(Pick pick) {
  auto& alarms = PerProcess<Alarms>();
  std::string senders;
  // Destroying a fence can run other threads, so keep the fences alive until the iteration ends.
  std::vector<Awaited> taken;
  std::erase_if(alarms.awaited, [&](const auto& known) {
    const auto& [fence, streams] = known.second;
    if (!pick(known.second) || !fence.IsLost()) return false;
    taken.push_back(known.second);
    senders += (senders.empty() ? "" : " and ") + NameSender(fence.sender);
    for (const StreamRef& stream : streams) AddOnce(alarms.alarmed, stream);
    return true;
  });
  if (!senders.empty()) nb::module_::import_("peermap._unwritten").attr("note")();
  return senders;
}

std::string Unwritten(const std::string& senders) {
  return senders +
         " died or failed before writing a tensor that this process has received; that tensor, and "
         "all that was computed from it, is garbage";
}

int RaiseAlarm(void* nothing);

// Python discards an exception that is raised in a __del__ or a weak reference's callback, and
// passes it to sys.unraisablehook. This hook then raises the alarm again.
void CatchDroppedAlarms() {
  static nb::handle ours;
  const nb::module_ sys = nb::module_::import_("sys");
  const nb::object earlier = sys.attr("unraisablehook");
  if (earlier.is(ours)) return;
  ours = nb::cpp_function([earlier](nb::handle dropped) -> nb::object {
           const nb::object error = dropped.attr("exc_value");
           if (!nb::hasattr(error, "_is_alarm")) return earlier(dropped);
           PerProcess<Alarms>().dropped = error;
           InterruptMainThread(RaiseAlarm);
           return nb::none();
         }).release();
  sys.attr("unraisablehook") = ours;
}

int RaiseAlarm(void* /*nothing*/) try {
  nb::object error = std::move(PerProcess<Alarms>().dropped);
  const std::string senders = TakeLosses([](const Awaited&) { return true; });
  if (!senders.empty())
    error = nb::module_::import_("peermap._unwritten").attr("error")(Unwritten(senders));
  if (const uintptr_t key = lost_group.exchange(0); key != 0 && !error)
    error = nb::module_::import_("peermap._unwritten").attr("group_error")(key);
  if (!error || error.is_none()) return 0;
  error.attr("_is_alarm") = true;
  CatchDroppedAlarms();
  PyErr_SetObject(error.type().ptr(), error.ptr());
  return -1;
} catch (nb::python_error& error) {
  error.restore();
  return -1;
}

}  // namespace

void AlarmAtEndOf(const Handle& timeline) {
  const auto on_end = [](void* /*nothing*/) { InterruptMainThread(RaiseAlarm); };
  Check(peermap_timeline_on_end(timeline.As<peermap_timeline>(), on_end, nullptr));
}

void AlarmAtLossOf(const Handle& group, uintptr_t key) {
  const auto on_loss = [](void* erased) {
    lost_group = std::bit_cast<uintptr_t>(erased);
    InterruptMainThread(RaiseAlarm);
  };
  Check(peermap_group_on_loss(group.As<peermap_group>(), on_loss, std::bit_cast<void*>(key)));
}

void AlarmIfNeverReached(const ReadyFence& fence, const StreamRef& stream) {
  auto& all = PerProcess<Alarms>().awaited;
  const auto [found, added] = all.try_emplace(KeyOf(fence), Awaited{fence});
  Awaited& awaited = found->second;
  awaited.fence.value = std::max(awaited.fence.value, fence.value);
  AddOnce(awaited.streams, stream);
  if (!added) return;
  AddPollTask([&all, key = found->first] {
    const auto known = all.find(key);
    if (known == all.end()) return true;
    if (!known->second.fence.Reached()) return false;
    // Destroying the entry can run other threads, so remove it from the map first.
    const auto reached = all.extract(known);
    return true;
  });
}

void CallOffAlarm(const ReadyFence& fence) {
  if (!IsMainThread()) return;
  TakeLosses([&](const Awaited& awaited) { return KeyOf(awaited.fence) == KeyOf(fence); });
}

void RaiseUnwrittenOn(const peermap_stream& stream) {
  if (!IsMainThread()) return;
  const auto is_it = [&](const StreamRef& other) {
    return other.stream.id == stream.id && other.stream.native == stream.native;
  };
  const std::string senders = TakeLosses(
      [&](const Awaited& awaited) { return std::ranges::any_of(awaited.streams, is_it); });
  if (senders.empty()) return;
  std::erase_if(PerProcess<Alarms>().alarmed, is_it);
  throw Failure(PEERMAP_PEER_LOST, Unwritten(senders));
}

bool TakeAlarmedStream(const StreamRef& stream) {
  return std::erase(PerProcess<Alarms>().alarmed, stream) != 0;
}

}  // namespace peermap::python
