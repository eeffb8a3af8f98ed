/* peermap: share GPU memory and events between the processes of one node.
 *
 * An owner exports a pointer and gets a token. It sends the token to a peer by any means. The peer
 * opens the token and gets a view: a pointer to the same memory.
 *
 * These rules apply to every call:
 * - A call may be made from any thread, but not from a signal handler or a stream callback.
 * - A call returns a status. After a failure, peermap_last_error() names the cause and the remedy,
 *   and no output has been written.
 * - An options pointer may be NULL. Otherwise zero the struct and set `struct_size`; zero selects
 *   the default of every field. Later releases add fields only at the end. A flag that belongs to
 *   another call is refused.
 * - Also set `struct_size` in a struct that the call fills. An older library lowers `struct_size`
 *   to the size that it has filled, and zeroes the rest of the struct.
 * - A call that can wait for the daemon, a peer or a stream takes a timeout. With a timeout of 0
 *   the call starts the work; repeat the call to poll. A timeout cannot interrupt a call into the
 *   GPU driver, such as the copy in peermap_copy.
 * - A call that needs the daemon waits for a lost daemon to restart, and returns
 *   PEERMAP_UNAVAILABLE if there is still no daemon at the timeout. Only peermap_connect does not
 *   wait for a daemon.
 * - Handles are checked. Using a handle that is closed, or was inherited through fork(), returns
 *   PEERMAP_INVALID_ARGUMENT. A forked child may make a new connection.
 * - The calling thread's current GPU context is left as it was. */
#ifndef PEERMAP_H_
#define PEERMAP_H_

#include "peermap/base.h"
#include "peermap/channels.h"
#include "peermap/client.h"
#include "peermap/collectives.h"
#include "peermap/memory.h"
#include "peermap/models.h"
#include "peermap/names.h"
#include "peermap/ordering.h"
#include "peermap/runtimes.h"
#include "peermap/streams.h"
#include "peermap/tracked.h"

#endif /* PEERMAP_H_ */
