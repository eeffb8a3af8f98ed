/* Memory that is found by name, and can outlive its owner. A part of peermap.h. */
#ifndef PEERMAP_NAMES_H_
#define PEERMAP_NAMES_H_

/* This header is C. NOLINTBEGIN(modernize-*,performance-enum-size,readability-identifier-naming) */
#include "memory.h"
#include "streams.h"

#ifdef __cplusplus
extern "C" {
#endif

/* A name points to ranges of memory, and to metadata that describes them. A name is 1 to
 * PEERMAP_MAX_NAME_SIZE bytes of UTF-8, and is never treated as a path. Each user has a separate
 * set of names. */
#define PEERMAP_MAX_NAME_SIZE 255
#define PEERMAP_MAX_METADATA_SIZE ((size_t)16 << 20)

typedef enum peermap_name_state {
  PEERMAP_NAME_ABSENT = 0,  /* There is no such name, or it no longer points to this memory. */
  PEERMAP_NAME_FILLING = 1, /* A process has been elected to publish it. */
  PEERMAP_NAME_READY = 2,
  PEERMAP_NAME_UPDATING = 3, /* Its memory is being written in place. */
  PEERMAP_NAME_TORN = 4,     /* An update was never committed, so old and new data may be mixed. */
  PEERMAP_NAME_ASLEEP = 5    /* Its bytes are in host memory until it is woken; see models.h. */
} peermap_name_state;

/* Keeps the memory, even with no process attached, until the name is removed or expires. */
#define PEERMAP_PERSISTENT 16u

typedef struct peermap_name_info {
  size_t struct_size; /* Set by the caller. */
  char name[PEERMAP_MAX_NAME_SIZE + 1];
  uint32_t user;
  peermap_name_state state;
  /* Increases with every publish and commit, and is not reset when the name is removed. It is 0
   * before the first publish. */
  uint64_t generation;
  size_t range_count;
  size_t size; /* The total size of the allocations that contain the ranges. */
  size_t metadata_size;
  peermap_device device;        /* The first range's device, as the publisher numbers it. */
  uint32_t flags;               /* PEERMAP_PERSISTENT */
  peermap_timeout time_to_live; /* The remaining time, or PEERMAP_FOREVER. */
  uint32_t attachments;
  int32_t writer_pid; /* The filling or updating process, in the daemon's PID namespace; else 0. */
} peermap_name_info;

/* The rules for peermap_notice_callback apply to this callback too. */
typedef void (*peermap_name_callback)(const peermap_name_info* info, void* argument);

/* ---- Publishing ---- */

typedef struct peermap_publish_options {
  size_t struct_size;
  const void* metadata;
  size_t metadata_size;
  uint32_t flags;               /* PEERMAP_PERSISTENT, for VMM and host memory. */
  peermap_timeout time_to_live; /* Counted from now. Default: no limit. */
  peermap_access access;        /* Who may find and attach the name, besides its own user. */
} peermap_publish_options;

/* Points the name to up to 65536 ranges of the caller's own memory. The change is atomic: a reader
 * gets either all the old ranges or all the new ranges. The caller's GPU work on the ranges must
 * have ended. `generation` may be NULL.
 *
 * A name that is not persistent is removed as soon as a token for any of its ranges would be stale.
 * Persistent memory may be freed immediately, but must not be reused; peermap_retire waits until
 * the name is gone. */
PEERMAP_API peermap_status peermap_publish(peermap_client client, const char* name,
                                           const peermap_range* ranges, size_t count,
                                           const peermap_publish_options* options,
                                           peermap_timeout timeout, uint64_t* generation);

typedef struct peermap_name_options {
  size_t struct_size;
  const uint32_t* user; /* The user that owns the name. Default: the caller's user. */
} peermap_name_options;

/* Removes a name. Its attachments stay mapped, and are notified. Only the socket's admins may
 * remove another user's name. */
PEERMAP_API peermap_status peermap_name_remove(peermap_client client, const char* name,
                                               const peermap_name_options* options,
                                               peermap_timeout timeout);

/* ---- Finding ---- */

/* Asks the daemon for the name's current state. Returns PEERMAP_NOT_FOUND if the name is absent, or
 * is not shared with the caller. */
PEERMAP_API peermap_status peermap_name_get_info(peermap_client client, const char* name,
                                                 const peermap_name_options* options,
                                                 peermap_timeout timeout, peermap_name_info* info);

/* Waits until the name is ready and has at least the given generation. Returns PEERMAP_PEER_LOST if
 * the name is torn. `info` may be NULL. */
PEERMAP_API peermap_status peermap_name_wait(peermap_client client, const char* name,
                                             uint64_t generation,
                                             const peermap_name_options* options,
                                             peermap_timeout timeout, peermap_name_info* info);

/* Calls `each`, on the calling thread, for every name that the caller may see, ordered by user and
 * then by name. The socket's admins see all names. */
PEERMAP_API peermap_status peermap_name_list(peermap_client client, peermap_name_callback each,
                                             void* argument, peermap_timeout timeout);

typedef struct peermap_watch {
  uint64_t id;
} peermap_watch;

/* Calls `on_change` with the name's current state, and again whenever its state or generation
 * changes. Changes that happen while there is no daemon are reported as a single change. */
PEERMAP_API peermap_status peermap_name_watch(peermap_client client, const char* name,
                                              const peermap_name_options* options,
                                              peermap_name_callback on_change, void* argument,
                                              peermap_timeout timeout, peermap_watch* watch);

/* Ends the watch. The callback is not called again once this call has returned. */
PEERMAP_API peermap_status peermap_watch_destroy(peermap_watch watch);

/* ---- Attaching ---- */

/* A mapping of the memory that a name pointed to. The memory stays mapped until the attachment is
 * released or destroyed, whatever happens to the name, its publisher or the daemon. Only a guarded
 * attachment is unmapped when its name is put to sleep. */
typedef struct peermap_attachment {
  uint64_t id;
} peermap_attachment;

/* The exclusive right to write a name that belongs to the caller's user. A claim ends when it is
 * destroyed, when its process dies, or when the name is published or removed. */
typedef struct peermap_claim {
  uint64_t id;
} peermap_claim;

#define PEERMAP_ATTACH_WRITABLE 2u
#define PEERMAP_ATTACH_WAIT 4u     /* Wait for a name that is absent or asleep. */
#define PEERMAP_ATTACH_UNREADY 8u  /* Attach even if the name is being updated or is torn. */
#define PEERMAP_ATTACH_GUARDED 32u /* The caller uses the memory only under guards. */

typedef struct peermap_attach_options {
  size_t struct_size;
  const uint32_t* user; /* As in peermap_name_options. */
  /* As for peermap_open. The GPU on which the memory lies can use the mapping too. */
  peermap_device device;
  uint32_t flags;
  /* Called when an update of this memory begins, is committed or is torn. Also called, with
   * PEERMAP_NAME_ABSENT, when the name is removed or is pointed to other memory. */
  peermap_name_callback on_change;
  void* argument;
  /* For an updater: attach exactly the memory that this claim covers, or fail with
   * PEERMAP_STALE. */
  peermap_claim update;
  /* For peermap_attach_or_claim: the generations up to this one count as absent. */
  uint64_t outdated;
} peermap_attach_options;

/* Maps a name's ranges, read-only by default. Waits while the name is being filled or updated, and
 * returns PEERMAP_PEER_LOST if the name is torn, and PEERMAP_UNREACHABLE if it is asleep. */
PEERMAP_API peermap_status peermap_attach(peermap_client client, const char* name,
                                          const peermap_attach_options* options,
                                          peermap_timeout timeout, peermap_attachment* attachment);

/* One mapped range of an attachment. `flags` has the same meaning as in peermap_view. */
typedef struct peermap_attached_range {
  void* data;
  size_t size;
  peermap_device device;
  peermap_memory_kind kind;
  uint32_t flags;
} peermap_attached_range;

/* Returns the ranges in the order in which they were published. The array is valid for as long as
 * the attachment exists. */
PEERMAP_API peermap_status peermap_attachment_get_ranges(peermap_attachment attachment,
                                                         const peermap_attached_range** ranges,
                                                         size_t* count);

/* Returns the metadata as it was at the attach or at the latest remap. The pointer is valid until
 * the next remap. */
PEERMAP_API peermap_status peermap_attachment_get_metadata(peermap_attachment attachment,
                                                           const void** metadata, size_t* size);

/* Returns the latest state of this memory that the process has received. Does not ask the
 * daemon. */
PEERMAP_API peermap_status peermap_attachment_get_info(peermap_attachment attachment,
                                                       peermap_name_info* info);

/* Unmaps the memory but keeps its addresses reserved. Any access to those addresses faults until
 * the remap. The caller's GPU work on the memory must have ended. Only VMM and host memory can be
 * released. */
PEERMAP_API peermap_status peermap_attachment_release(peermap_attachment attachment);

/* Maps the name's current memory at the addresses of a released attachment, so that pointers and
 * captured graphs are valid again. Waits under the same conditions as the original attach. If the
 * layout of the ranges has changed, returns PEERMAP_INVALID_ARGUMENT, and the attachment stays
 * released. */
PEERMAP_API peermap_status peermap_attachment_remap(peermap_attachment attachment,
                                                    peermap_timeout timeout);

/* Unmaps the attachment. The caller's GPU work on its memory must have ended. */
PEERMAP_API peermap_status peermap_attachment_destroy(peermap_attachment attachment);

/* ---- Guards ---- */

/* While a guard counts, no update writes to the attachment's memory, and no sleep unmaps it. */
typedef struct peermap_guard {
  uint64_t id;
} peermap_guard;

/* Changes whether the attachment has PEERMAP_ATTACH_GUARDED. Updates wait only for the guards of
 * such attachments. Turning it off first takes a guard, and fails if that does. */
PEERMAP_API peermap_status peermap_attachment_set_guarded(peermap_attachment attachment,
                                                          int guarded, peermap_timeout timeout);

/* For a thread that works on behalf of another thread's guard: succeed at once if any is open. */
#define PEERMAP_GUARD_JOIN 64u
/* For work that goes on without the calling thread. The guard belongs to no thread, so the
 * caller may begin an update, and its later guards wait for one. */
#define PEERMAP_GUARD_DETACHED 128u

/* Waits while an update is waiting or under way, unless the thread has begun that update or already
 * holds a guard on the attachment. If the name has slept and woken, maps its memory at the old
 * addresses first. Returns PEERMAP_PEER_LOST if the memory is torn. If the name is asleep, waits if
 * the attachment has PEERMAP_ATTACH_WAIT, and otherwise returns PEERMAP_UNREACHABLE. */
PEERMAP_API peermap_status peermap_guard_take(peermap_attachment attachment, uint32_t flags,
                                              peermap_timeout timeout, peermap_guard* guard);

/* Closes the guard without waiting. It counts until the work now in the streams has ended. `count`
 * may be 0. A stream that is capturing a graph is ignored, so guard each launch of the graph. After
 * a failure the guard is still open. */
PEERMAP_API peermap_status peermap_guard_release(peermap_guard guard, const peermap_stream* streams,
                                                 size_t count);

/* ---- Filling and updating ---- */

/* Get-or-create. If the name is ready, attaches it and sets `claim->id` to 0. If the name is absent
 * or torn, one caller gets a claim and an `attachment->id` of 0. That caller must publish the name
 * and then destroy the claim. The other callers wait, and one of them gets the next claim if the
 * first claim ends without a publish. */
PEERMAP_API peermap_status peermap_attach_or_claim(peermap_client client, const char* name,
                                                   const peermap_attach_options* options,
                                                   peermap_timeout timeout,
                                                   peermap_attachment* attachment,
                                                   peermap_claim* claim);

/* Waits until no other process has a claim on the name and no guard counts, and then marks the name
 * as being updated in place. New guards wait meanwhile. If the claim ends without a commit or a
 * cancel, the name is torn. Returns PEERMAP_DENIED, and names the process, if another process has
 * attached the memory without guards. */
PEERMAP_API peermap_status peermap_update_begin(peermap_client client, const char* name,
                                                peermap_timeout timeout, peermap_claim* claim);

/* The same, for a caller that keeps the readers without guards away from the update by itself.
 * They are notified, but the call neither refuses them nor waits for them. */
PEERMAP_API peermap_status peermap_update_begin_coordinated(peermap_client client, const char* name,
                                                            peermap_timeout timeout,
                                                            peermap_claim* claim);

/* Declares that the update has written every byte of the name's memory. Only such an update repairs
 * a torn name. */
#define PEERMAP_COMMIT_WHOLE 1u

typedef struct peermap_commit_options {
  size_t struct_size;
  const void* metadata; /* Default: keep the current metadata. */
  size_t metadata_size;
  uint32_t flags; /* PEERMAP_COMMIT_WHOLE */
} peermap_commit_options;

/* Marks the name as ready, and advances its generation. The caller's GPU work on the memory must
 * have ended. Returns PEERMAP_STALE if the name has been published or removed since the update
 * began. Returns PEERMAP_PEER_LOST if the name was torn before this update and PEERMAP_COMMIT_WHOLE
 * is not set. `generation` may be NULL. */
PEERMAP_API peermap_status peermap_update_commit(peermap_claim claim,
                                                 const peermap_commit_options* options,
                                                 peermap_timeout timeout, uint64_t* generation);

/* Ends an update that has written nothing, and leaves the name as it was before the update. The
 * claim must still be destroyed. */
PEERMAP_API peermap_status peermap_update_cancel(peermap_claim claim);

PEERMAP_API peermap_status peermap_claim_destroy(peermap_claim claim);

#ifdef __cplusplus
}
#endif
/* NOLINTEND(modernize-*,performance-enum-size,readability-identifier-naming) */

#endif /* PEERMAP_NAMES_H_ */
