#include "client/memory/import/clashes.h"

#include <thread>

#include "client/connection/process.h"
#include "client/memory/import/closer.h"
#include "client/memory/import/mapping_cache.h"

namespace peermap::internal {
namespace {

// Closes wait for queued work, which in turn may be waiting for the caller.
constexpr auto kLongestWaitForRoom = std::chrono::seconds(60);
// The application may be about to close its view, as Python does behind a stream. Or it never will.
constexpr auto kPatienceWithViews = std::chrono::seconds(5);
constexpr auto kCloseSlice = std::chrono::milliseconds(20);
constexpr auto kRoomPoll = std::chrono::milliseconds(2);

// The owner may not have noticed all of its frees yet, so its live idle mappings go too. Returns
// whether queued work alone keeps a mapping of its freed memory.
bool DropIdleOf(ClientId owner) {
  bool awaits_work = false;
  PerProcess<MappingCache>().Drop([&](const Mapping& cached) {
    if (OwnerOf(cached.id) != owner || cached.object.kind != Kind::kLegacy) return false;
    awaits_work |= cached.views != 0 && cached.views == cached.reissued_views && !cached.Lives();
    return true;
  });
  return awaits_work;
}

}  // namespace

Result<Placement> MapAndMakeRoom(Mapping& mapping, const DeviceContext& place, bool read_only,
                                 const Descriptor& descriptor, Deadline deadline) {
  Imported& imported = *mapping.imported;
  if (imported.Clashes()) {
    PerProcess<MappingCache>().Drop([](const Mapping& cached) { return !cached.Lives(); });
    if (!Background().Flush(deadline)) {
      return Fail(Code::kTimeout, "what lay at its address before is still being closed");
    }
  }
  Result<Placement> placement = imported.Map(place, read_only, descriptor);
  if (!imported.HasClashed()) return placement;
  deadline = std::min(deadline, Deadline::In(kLongestWaitForRoom));
  if (mapping.clashes_until.never()) mapping.clashes_until = Deadline::In(kPatienceWithViews);
  while (true) {
    const bool awaits_work = DropIdleOf(OwnerOf(mapping.id));
    // This waits for more than is in the way, so the driver is asked again meanwhile.
    const bool closed =
        PerProcess<Closer>().AwaitCloses(std::min(deadline, Deadline::In(kCloseSlice)));
    placement = imported.Map(place, read_only, descriptor);
    if (!imported.HasClashed() || (closed && !awaits_work && mapping.clashes_until.passed())) {
      mapping.clashes_until = Deadline::Never();
      return placement;
    }
    if (deadline.passed()) {
      return Fail(Code::kTimeout, "memory that its owner has freed is still mapped here, by a ",
                  "view or for this process's queued GPU work");
    }
    Background().Help();
    std::this_thread::sleep_for(kRoomPoll);
  }
}

}  // namespace peermap::internal
