/* Tracked buffers, and native commands on them. A part of peermap.h. */
#ifndef PEERMAP_TRACKED_H_
#define PEERMAP_TRACKED_H_

/* This header is C. NOLINTBEGIN(modernize-*,performance-enum-size,readability-identifier-naming) */
#include "memory.h"

#ifdef __cplusplus
extern "C" {
#endif

/* Bytes that start as zeros, and that commands on any device and in any process use in turn. It
 * knows its last writer, its readers and where its valid copies are. It is lost for good, and gives
 * PEERMAP_PEER_LOST, once a write has begun and cannot end. Keep the client connected. */
typedef struct peermap_tracked {
  uint64_t id;
} peermap_tracked;

typedef struct peermap_tracked_options {
  size_t struct_size;
  peermap_access access; /* Who may open it, and each copy that any process makes of it. */
} peermap_tracked_options;

PEERMAP_API peermap_status peermap_tracked_create(peermap_client client, size_t size,
                                                  const peermap_tracked_options* options,
                                                  peermap_tracked* tracked);

/* Makes a token, which is stale once the creator has destroyed its handle. */
PEERMAP_API peermap_status peermap_tracked_export(peermap_tracked tracked, peermap_timeout timeout,
                                                  peermap_token* token);

PEERMAP_API peermap_status peermap_tracked_open(peermap_client client, const peermap_token* token,
                                                peermap_timeout timeout, peermap_tracked* tracked);

typedef struct peermap_tracked_info {
  size_t struct_size; /* Set by the caller. */
  size_t size;
  uint64_t writes;     /* Commands that have written it, or are to. */
  uint64_t migrations; /* Copies that have been enqueued, in all processes. */
  uint32_t valid_copies;
  uint32_t readers;   /* Reads and migrations that have not ended. */
  int32_t writer_pid; /* Of the last writer, as it sees itself; 0 before the first. */
} peermap_tracked_info;

PEERMAP_API peermap_status peermap_tracked_get_info(peermap_tracked tracked,
                                                    peermap_timeout timeout,
                                                    peermap_tracked_info* info);

/* Waits on the host for every process's commands on it so far. */
PEERMAP_API peermap_status peermap_tracked_synchronize(peermap_tracked tracked,
                                                       peermap_timeout timeout);

/* Closes the handle; its queued commands still run. If others have it open and the only valid
 * copies are this handle's, it first saves one on the host. If that fails, it is still open.
 */
PEERMAP_API peermap_status peermap_tracked_destroy(peermap_tracked tracked,
                                                   peermap_timeout timeout);

typedef enum peermap_mode {
  PEERMAP_READ = 1,
  PEERMAP_WRITE = 2,    /* It may read too. */
  PEERMAP_OVERWRITE = 3 /* It writes every byte and reads none, so nothing is copied for it. */
} peermap_mode;

typedef struct peermap_use {
  peermap_tracked buffer;
  peermap_mode mode;
} peermap_use;

/* Enqueues work on the stream, given a pointer for each use that is good for that work alone. Any
 * status but PEERMAP_OK loses the buffers that it was to write, and is the command's. */
typedef peermap_status (*peermap_command)(peermap_stream stream, void* const* pointers,
                                          void* argument);

/* Makes the stream wait for earlier commands that conflict with this one, copies each buffer to the
 * stream's device unless a valid copy is there, calls `command` on the calling thread, and records
 * the end of what that has enqueued. Readers overlap. The function may not enqueue a command
 * itself.
 *
 * The timeout is for what the call itself may need: the daemon, for a copy's first use, and room
 * among a buffer's 512 open commands. After a failure other than the function's own or a driver's,
 * the function has not been called. */
PEERMAP_API peermap_status peermap_enqueue_command(peermap_stream stream, const peermap_use* uses,
                                                   size_t count, peermap_command command,
                                                   void* argument, peermap_timeout timeout);

#ifdef __cplusplus
}
#endif
/* NOLINTEND(modernize-*,performance-enum-size,readability-identifier-naming) */

#endif /* PEERMAP_TRACKED_H_ */
