/* Events and timelines. A part of peermap.h. */
#ifndef PEERMAP_ORDERING_H_
#define PEERMAP_ORDERING_H_

/* This header is C. NOLINTBEGIN(modernize-*,performance-enum-size,readability-identifier-naming) */
#include "memory.h"

#ifdef __cplusplus
extern "C" {
#endif

/* ---- Events ---- */

/* An interprocess event. It completes when the work that precedes its latest record has ended. An
 * event that has never been recorded is complete. Any process with a handle on the event may record
 * it. */
typedef struct peermap_event {
  uint64_t id;
} peermap_event;

PEERMAP_API peermap_status peermap_event_create(peermap_device device, peermap_event* event);

/* Makes a token for an event that this process created or opened. */
PEERMAP_API peermap_status peermap_event_export(peermap_client client, peermap_event event,
                                                const peermap_export_options* options,
                                                peermap_timeout timeout, peermap_token* token);

/* Opens a token as a new handle. Destroy it with peermap_event_destroy. `options->flags` must be
 * 0. */
PEERMAP_API peermap_status peermap_event_open(peermap_client client, const peermap_token* token,
                                              const peermap_open_options* options,
                                              peermap_timeout timeout, peermap_event* event);

PEERMAP_API peermap_status peermap_event_record(peermap_event event, peermap_stream stream);

/* Sets `*complete` to 1 or 0. Returns PEERMAP_PEER_LOST if the event is incomplete and its creator
 * has died, and so do the two waits below. */
PEERMAP_API peermap_status peermap_event_query(peermap_event event, int* complete);

PEERMAP_API peermap_status peermap_event_synchronize(peermap_event event, peermap_timeout timeout);

/* Makes the stream's later work wait until the event's latest record is complete. On a GPU, if the
 * recording process dies after the wait was enqueued, nothing can release the waiting stream.
 * Timelines do not have this problem. */
PEERMAP_API peermap_status peermap_stream_wait_event(peermap_stream stream, peermap_event event);

/* Closes the handle. When the creator closes its handle, the event's tokens become stale, but the
 * event exists until its last importer is done with it. */
PEERMAP_API peermap_status peermap_event_destroy(peermap_event event);

/* ---- Timelines ---- */

/* A counter that starts at 0. Streams and host threads signal it and wait on it, from any process
 * of an admitted user, in any container. Values must stay below 2^62. Once a timeline is open,
 * using it does not involve the daemon.
 *
 * A timeline ends at its current value when a signaller dies, when the last signaller's handle is
 * destroyed, or when a signal fails because its stream was released (see
 * peermap_stream_get_lost_word). Waits for higher values then return PEERMAP_PEER_LOST. */
typedef struct peermap_timeline {
  uint64_t id;
} peermap_timeline;

typedef enum peermap_role {
  PEERMAP_SIGNALLER = 1, /* May signal and wait. */
  PEERMAP_WAITER = 2     /* May only wait. Its death does not end the timeline. */
} peermap_role;

PEERMAP_API peermap_status peermap_timeline_create(peermap_client client, peermap_role role,
                                                   peermap_timeline* timeline);

/* Makes a token, which is stale once the creator has destroyed its handle. */
PEERMAP_API peermap_status peermap_timeline_export(peermap_timeline timeline,
                                                   const peermap_export_options* options,
                                                   peermap_timeout timeout, peermap_token* token);

PEERMAP_API peermap_status peermap_timeline_open(peermap_client client, const peermap_token* token,
                                                 peermap_role role, peermap_timeout timeout,
                                                 peermap_timeline* timeline);

/* Raises the timeline to `value` now. */
PEERMAP_API peermap_status peermap_timeline_signal(peermap_timeline timeline, uint64_t value);

/* Waits until the timeline has at least `value`. */
PEERMAP_API peermap_status peermap_timeline_wait(peermap_timeline timeline, uint64_t value,
                                                 peermap_timeout timeout);

PEERMAP_API peermap_status peermap_timeline_get_value(peermap_timeline timeline, uint64_t* value);

/* Calls `on_end` once when the timeline has ended, before any stream that waits on this handle is
 * released. `on_end` is never called after the handle has been destroyed. Like a signal handler, it
 * should only set a flag: it runs on the library's I/O thread, and must not block or call peermap
 * or a driver. */
PEERMAP_API peermap_status peermap_timeline_on_end(peermap_timeline timeline,
                                                   void (*on_end)(void* argument), void* argument);

/* Sets the timeline to `value` after the stream's earlier work. The caller must ensure that signals
 * from different streams execute in increasing order of value. */
PEERMAP_API peermap_status peermap_stream_signal(peermap_stream stream, peermap_timeline timeline,
                                                 uint64_t value);

/* Makes the stream's later work wait until the timeline has at least `value`. If the timeline is
 * known to have ended below `value`, returns PEERMAP_PEER_LOST and enqueues nothing. */
PEERMAP_API peermap_status peermap_stream_wait_timeline(peermap_stream stream,
                                                        peermap_timeline timeline, uint64_t value);

/* Lets a CUDA graph capture this handle's signals and waits. The graph's first launch uses the
 * values that they were captured with, and each later launch adds `step` to those values. */
PEERMAP_API peermap_status peermap_timeline_set_replay_step(peermap_timeline timeline,
                                                            uint64_t step);

/* Closes the handle. Its queued signals and waits still take place. */
PEERMAP_API peermap_status peermap_timeline_destroy(peermap_timeline timeline);

#ifdef __cplusplus
}
#endif
/* NOLINTEND(modernize-*,performance-enum-size,readability-identifier-naming) */

#endif /* PEERMAP_ORDERING_H_ */
