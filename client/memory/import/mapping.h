#ifndef PEERMAP_CLIENT_MEMORY_IMPORT_MAPPING_H_
#define PEERMAP_CLIENT_MEMORY_IMPORT_MAPPING_H_

#include <atomic>
#include <cstdint>
#include <memory>
#include <vector>

#include "client/backend/backend.h"
#include "client/connection/connection.h"
#include "client/connection/pages.h"
#include "common/protocol/protocol.h"

namespace peermap::internal {

// An object that this process has open. All views of the object share one Mapping. The cache holds
// a reference, as does each range that the object is a part of, and the Closer closes it when the
// last reference is dropped. It is aligned so that threads on different mappings share no cache
// line.
struct alignas(128) Mapping {
  // The object's address in one device context.
  struct Site {
    uint64_t place = 0;
    bool read_only = false;
    // Where the memory lies or, if this process cannot see that GPU, where it is used.
    int device = 0;
    Placement placement;
  };

  // Whether it may still be opened.
  bool Lives() const {
    return gone.load(std::memory_order_relaxed) == Notice::Reason::kNone &&
           (!page || page->Lives(object.slot, id));
  }
  Notice::Reason ReasonGone() const {
    const Notice::Reason told = gone;
    return told == Notice::Reason::kNone && page ? page->ReasonFor(object.slot, id) : told;
  }

  const ObjectId id;
  // The number of the client that holds the object.
  const ClientId holder;
  const uint64_t realm;

  // ---- Guarded by Importer::cold_. The fields that the cache reads are constant by the time the
  // cache gets the mapping. ----

  // The secret is set when the hold is requested, and the rest when the daemon grants it.
  Object object;
  Owner owner;
  // Null if the owner has no page. Only notices then report that the object is gone.
  std::shared_ptr<const PeerPage> page;
  // The ordinal of the device that holds the memory, or kHiddenDevice.
  int device = 0;
  std::vector<std::shared_ptr<Mapping>> parts;
  std::unique_ptr<Imported> imported;
  Page::ViewCount* view_count = nullptr;
  // When to give up on a handle that the driver refuses. It outlasts the calls that time out.
  Deadline clashes_until = Deadline::Never();
  // The daemon has been asked for a hold, and `acquiring` is null once it has granted that.
  bool held = false;
  std::shared_ptr<Call> acquiring;
  // Keeps the connection alive, and so the hold.
  std::shared_ptr<void> client;

  // The addresses under which the MappingTable has indexed it. Guarded by that table's mutex.
  std::vector<uintptr_t> addresses;

  std::atomic<Notice::Reason> gone = Notice::Reason::kNone;

  // ---- Guarded by the lock of the mapping's cache shard. ----

  std::vector<Site> sites;
  uint64_t views = 0;
  // How many of the views the library alone keeps open, for example until a stream has finished
  // with them.
  uint64_t reissued_views = 0;
  bool keep_idle = true;
  // Whether the application has had the notice that it is gone.
  bool told = false;
  uint64_t idle_since = 0;
  Mapping* older = nullptr;
  Mapping* newer = nullptr;
};

}  // namespace peermap::internal

#endif  // PEERMAP_CLIENT_MEMORY_IMPORT_MAPPING_H_
