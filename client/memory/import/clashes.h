// The driver can refuse a handle while memory that its owner has freed is still mapped here. The
// cache, a finished transfer and the Closer's queue all keep such mappings for a while.
#ifndef PEERMAP_CLIENT_MEMORY_IMPORT_CLASHES_H_
#define PEERMAP_CLIENT_MEMORY_IMPORT_CLASHES_H_

#include "client/memory/import/mapping.h"

namespace peermap::internal {

// Maps the object, and closes what is in its way. For a pool's memory that is known beforehand, and
// for legacy memory only from the driver's refusal.
Result<Placement> MapAndMakeRoom(Mapping& mapping, const DeviceContext& place, bool read_only,
                                 const Descriptor& descriptor, Deadline deadline);

}  // namespace peermap::internal

#endif  // PEERMAP_CLIENT_MEMORY_IMPORT_CLASHES_H_
