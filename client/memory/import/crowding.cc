#include "client/memory/import/crowding.h"

#include <thread>

#include "client/connection/process.h"
#include "client/memory/import/closer.h"
#include "client/memory/import/mapping_cache.h"

namespace peermap::internal {
namespace {

// Closes wait for queued work, which in turn may be waiting for the caller.
constexpr auto kLongestWaitForRoom = std::chrono::seconds(60);
// Another thread may be about to close its view. The caller's own would stay open for good.
constexpr auto kPatienceWithViews = std::chrono::seconds(1);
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
  Result<Placement> placement = imported.Map(place, read_only, descriptor);
  if (!imported.WasCrowdedOut()) return placement;
  deadline = std::min(deadline, Deadline::In(kLongestWaitForRoom));
  const Deadline patience = std::min(deadline, Deadline::In(kPatienceWithViews));
  while (true) {
    const bool awaits_work = DropIdleOf(OwnerOf(mapping.id));
    const bool flushed = PerProcess<Closer>().Flush(deadline);
    placement = imported.Map(place, read_only, descriptor);
    if (!imported.WasCrowdedOut()) return placement;
    if (!flushed || (awaits_work && deadline.passed())) {
      return Fail(Code::kTimeout, "what lay at its address before is still being closed, which ",
                  "waits for this process's queued GPU work");
    }
    if (!awaits_work && patience.passed()) return placement;
    std::this_thread::sleep_for(kRoomPoll);
  }
}

}  // namespace peermap::internal
