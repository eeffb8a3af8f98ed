/* peermap: share GPU memory and events between the processes of one node.
 *
 * An owner exports a pointer and gets a token. It sends the token to a peer by any means. The peer
 * opens the token and gets a view: a pointer to the same memory.
 *
 * What holds for every call:
 *   - It may be made from any thread, but not from a signal handler or a stream callback.
 *   - It returns a status. After a failure, peermap_last_error() names the cause and the remedy,
 *     and no output has been written.
 *   - Options may be NULL. Otherwise zero the struct and set `struct_size`; zero is the default of
 *     every field. Later releases add fields only at the end. Another call's flag is refused.
 *   - For a struct that a call fills, set `struct_size` too. An older library lowers it to what it
 *     has filled, and zeroes the rest.
 *   - A call that can wait for the daemon, a peer or a stream takes a timeout. With 0 it starts the
 *     work; repeat it to poll. A driver's own calls, as in peermap_copy, cannot be cut short.
 *   - A call that needs the daemon waits out its restart, and gives PEERMAP_UNAVAILABLE if there is
 *     none by the timeout. Only peermap_connect does not wait for one.
 *   - Handles are checked: one that is closed, or was inherited through fork(), gives
 *     PEERMAP_INVALID_ARGUMENT. A forked child may connect afresh.
 *   - The calling thread's current GPU context is left as it was.
 */
#ifndef PEERMAP_H_
#define PEERMAP_H_

#include "peermap/base.h"
#include "peermap/channels.h"
#include "peermap/client.h"
#include "peermap/memory.h"
#include "peermap/names.h"
#include "peermap/ordering.h"
#include "peermap/runtimes.h"
#include "peermap/streams.h"
#include "peermap/tracked.h"

#endif /* PEERMAP_H_ */
