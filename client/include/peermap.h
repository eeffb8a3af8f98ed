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
 *     every field. Later releases add fields only at the end.
 *   - A call that can block takes a timeout. With 0 it starts the work; repeat it to poll.
 *   - A call that needs the daemon waits out its restart, and gives PEERMAP_UNAVAILABLE if there is
 *     none by the timeout. Only peermap_connect does not wait for one.
 *   - Handles are checked: one that is closed, or was inherited through fork(), gives
 *     PEERMAP_INVALID_ARGUMENT. A forked child may connect afresh.
 *   - The calling thread's current GPU context is left as it was.
 */
#ifndef PEERMAP_H_
#define PEERMAP_H_

/* This header is C. NOLINTBEGIN(modernize-*,performance-enum-size,readability-identifier-naming) */
#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

#define PEERMAP_API __attribute__((visibility("default")))

/* ---- Statuses ---- */

typedef enum peermap_status {
  PEERMAP_OK = 0,
  PEERMAP_INVALID_ARGUMENT = 1,
  PEERMAP_STALE = 2,       /* What the token named was freed or replaced, or its owner is gone. */
  PEERMAP_DENIED = 3,      /* The owner has not admitted this user. */
  PEERMAP_TIMEOUT = 4,     /* Not finished yet; the call may be repeated. */
  PEERMAP_PEER_LOST = 5,   /* The process that was waited for has died. */
  PEERMAP_UNAVAILABLE = 6, /* There is no daemon. */
  PEERMAP_UNREACHABLE = 7, /* The token is of another node, boot or daemon, or of an unseen GPU. */
  PEERMAP_UNSUPPORTED = 8, /* This memory, device or driver cannot do it. */
  PEERMAP_EXHAUSTED = 9,   /* Out of memory, descriptors, or some other limit. */
  PEERMAP_DRIVER_ERROR = 10,
  PEERMAP_INTERNAL = 11
} peermap_status;

/* "STALE" for PEERMAP_STALE, and so on. The text is static. */
PEERMAP_API const char* peermap_status_name(peermap_status status);

/* Why the calling thread's last failed call failed. Valid until its next call into peermap. */
PEERMAP_API const char* peermap_last_error(void);

/* The library's release, as "major.minor.patch". */
PEERMAP_API const char* peermap_version(void);

/* Nanoseconds. Negative values never expire. */
typedef int64_t peermap_timeout;
#define PEERMAP_FOREVER ((peermap_timeout) - 1)
#define PEERMAP_MILLISECONDS(n) ((peermap_timeout)(n) * 1000000)
#define PEERMAP_SECONDS(n) ((peermap_timeout)(n) * 1000000000)

/* ---- Devices ---- */

typedef enum peermap_backend {
  PEERMAP_BACKEND_DEFAULT = 0, /* As an argument: the current GPU, else the first, else the host. */
  PEERMAP_BACKEND_HOST = 1,
  PEERMAP_BACKEND_CUDA = 2,
  PEERMAP_BACKEND_HIP = 3
} peermap_backend;

/* A device as the calling process numbers them. The host is ordinal 0 of its backend.
 * Naming a GPU in a call uses the calling thread's context if that is on this GPU, and otherwise
 * asks for the GPU's primary context, the one that the runtime API uses. */
typedef struct peermap_device {
  peermap_backend backend;
  int32_t ordinal;
} peermap_device;

typedef struct peermap_device_info {
  size_t struct_size; /* Set by the caller. */
  peermap_device device;
  uint8_t uuid[16]; /* The same in every process; zero for the host. */
  char name[128];
} peermap_device_info;

/* Counts a backend's devices. PEERMAP_UNSUPPORTED if its driver is missing or finds none. */
PEERMAP_API peermap_status peermap_device_count(peermap_backend backend, int32_t* count);

/* Describes a device, without making a context on it. */
PEERMAP_API peermap_status peermap_device_get_info(peermap_device device,
                                                   peermap_device_info* info);

/* ---- Tokens ---- */

/* Names a range of one life of one allocation, an event, a timeline or a channel. Plain bytes: copy
 * and send it freely, but only to those who may use the memory. */
typedef struct peermap_token {
  uint8_t bytes[64];
} peermap_token;

/* Room for a token's text and its terminating NUL. */
#define PEERMAP_TOKEN_TEXT_SIZE 96

/* Writes the token as text that is safe in JSON, a URL or a command line. */
PEERMAP_API peermap_status peermap_token_to_text(const peermap_token* token,
                                                 char text[PEERMAP_TOKEN_TEXT_SIZE]);

/* Reads such text. White space and quotes round it are ignored. */
PEERMAP_API peermap_status peermap_token_from_text(const char* text, peermap_token* token);

/* Checks `size` received bytes, and copies them if they are one whole token. */
PEERMAP_API peermap_status peermap_token_from_bytes(const void* bytes, size_t size,
                                                    peermap_token* token);

/* ---- Connecting ---- */

/* A handle on this process's attachment to a daemon. A process's handles share their exports and
 * one cache of mappings. */
typedef struct peermap_client {
  uint64_t id;
} peermap_client;

typedef enum peermap_reason {
  PEERMAP_REASON_NONE = 0,
  PEERMAP_REASON_RETIRED = 1,    /* Its owner has retired, freed or replaced it. */
  PEERMAP_REASON_OWNER_LOST = 2, /* Its owner has died or exited. */
  PEERMAP_REASON_REVOKED = 3     /* The operator has revoked it. */
} peermap_reason;

/* Says that memory with open views can no longer be opened. The views stay mapped, but they keep
 * the memory from coming back, so close them soon. It comes once for each address that they map it
 * at. */
typedef struct peermap_notice {
  size_t struct_size;
  peermap_reason reason;
  peermap_device device;
  void* base; /* The views in question lie in these `size` bytes. */
  size_t size;
} peermap_notice;

/* Callbacks run one at a time on the library's background thread, or in peermap_progress. They may
 * call peermap and GPU drivers, but hold up the closing of mappings while they run. */
typedef void (*peermap_notice_callback)(const peermap_notice* notice, void* argument);

/* As a cache bound: keep nothing idle. (Zero asks for the default.) */
#define PEERMAP_CACHE_NONE ((int64_t)-1)

typedef struct peermap_connect_options {
  size_t struct_size;
  /* Default: $PEERMAP_SOCKET, else the node's socket if there is one, else the user's. */
  const char* socket;
  /* Bounds on the process's idle mappings; the latest connect that states one sets it.
   * Defaults: $PEERMAP_CACHE_MAX_COUNT, else 4096; $PEERMAP_CACHE_MAX_BYTES, else no bound. */
  int64_t cache_max_count;
  int64_t cache_max_bytes;
  /* Not called again once peermap_disconnect has returned for this handle. */
  peermap_notice_callback on_notice;
  void* notice_argument;
} peermap_connect_options;

PEERMAP_API peermap_status peermap_connect(const peermap_connect_options* options,
                                           peermap_timeout timeout, peermap_client* client);

/* Closes the handle. With a daemon's last handle the process's exports to it go stale and its idle
 * mappings are closed. Open views, buffers, events and streams stay valid until they are closed. */
PEERMAP_API peermap_status peermap_disconnect(peermap_client client);

/* One empty round trip to the daemon. When it returns, the daemon has handled all that this process
 * sent before. */
PEERMAP_API peermap_status peermap_ping(peermap_client client, peermap_timeout timeout);

/* Takes the background thread's job onto the application's, for the whole process and for good:
 * from now on peermap calls drivers and callbacks only inside the application's calls. Call
 * peermap_progress whenever `*descriptor` is readable. The descriptor stays the library's. */
PEERMAP_API peermap_status peermap_take_progress(int* descriptor);

/* Does the work that is due: closes mappings, looks for frees, and runs callbacks. Closing may wait
 * for the process's queued GPU work. */
PEERMAP_API peermap_status peermap_progress(void);

/* Counters since the process started. */
typedef struct peermap_stats {
  size_t struct_size;            /* Set by the caller. */
  uint64_t round_trips;          /* Waits for an answer from this handle's daemon. */
  uint64_t descriptor_exchanges; /* Groups of descriptors sent to it or fetched from it. */
  uint64_t exports;              /* Allocations, ranges and events now exported to it. */
  uint64_t imports;              /* Times that the process had a driver open a peer's memory. */
  uint64_t cache_hits;           /* Opens that found their mapping cached. */
  uint64_t views;                /* Open now. */
  uint64_t mappings;             /* Cached now, in use or idle. */
  uint64_t idle_mappings;
  uint64_t idle_bytes;
  uint64_t direct_transfers; /* The process's sends and receives that it did not stage. */
  uint64_t staged_transfers; /* Those that it took through host memory. */
} peermap_stats;

PEERMAP_API peermap_status peermap_get_stats(peermap_client client, peermap_stats* stats);

/* ---- Owning memory ---- */

typedef enum peermap_memory_kind {
  PEERMAP_MEMORY_DEFAULT = 0, /* As an argument: the kind that can be shared most widely. */
  PEERMAP_MEMORY_HOST = 1,
  PEERMAP_MEMORY_LEGACY = 2, /* cudaMalloc, hipMalloc */
  PEERMAP_MEMORY_VMM = 3,    /* cuMemCreate, hipMemCreate */
  PEERMAP_MEMORY_POOL = 4    /* A stream-ordered pool with a descriptor handle type. */
} peermap_memory_kind;

typedef struct peermap_alloc_options {
  size_t struct_size;
  /* Default on a GPU: VMM where the device has it, which crosses any container boundary. */
  peermap_memory_kind kind;
} peermap_alloc_options;

/* Allocates memory that can be shared. Host memory starts as zeros; GPU memory is not cleared. */
PEERMAP_API peermap_status peermap_alloc(peermap_device device, size_t size,
                                         const peermap_alloc_options* options, void** data);

/* Frees what peermap_alloc gave, and makes its tokens stale. Never blocks: open views stay mapped,
 * and the memory goes when the last of them does. The caller's own GPU work on it must have ended.
 */
PEERMAP_API peermap_status peermap_free(void* data);

/* Who may open an export besides its owner's user, as the daemon's user namespace numbers them.
 * They are admitted to the whole allocation, for the rest of its life; later exports can only add
 * more. */
typedef struct peermap_access {
  const uint32_t* users;
  size_t user_count;
  const uint32_t* groups;
  size_t group_count;
} peermap_access;

typedef struct peermap_export_options {
  size_t struct_size;
  peermap_access access;
} peermap_export_options;

/* Makes a token for `size` bytes at `data`, which may point anywhere inside an allocation. A size
 * of 0 means the rest of the allocation (of the chunk, for VMM memory). A range may run over
 * several VMM chunks, and may lie in an open view. Only an allocation's first export goes to the
 * daemon. */
PEERMAP_API peermap_status peermap_export(peermap_client client, const void* data, size_t size,
                                          const peermap_export_options* options,
                                          peermap_timeout timeout, peermap_token* token);

typedef struct peermap_range {
  const void* data;
  size_t size;
} peermap_range;

/* Exports `count` ranges in one round trip. It gives all the tokens or none. */
PEERMAP_API peermap_status peermap_export_batch(peermap_client client, const peermap_range* ranges,
                                                size_t count, const peermap_export_options* options,
                                                peermap_timeout timeout, peermap_token* tokens);

/* Withdraws the allocation round `data`, or with a `size` every allocation and VMM chunk that the
 * range touches, and waits until no living process maps any of it: then it is safe to free. Its
 * tokens are stale from the start of the call, for good even after PEERMAP_TIMEOUT, whose message
 * names the holders. It cannot be exported again before the wait would succeed. */
PEERMAP_API peermap_status peermap_retire(peermap_client client, const void* data, size_t size,
                                          peermap_timeout timeout);

/* The same without waiting: calls `on_safe` once, as a callback, when it is safe to free. */
PEERMAP_API peermap_status peermap_retire_async(peermap_client client, const void* data,
                                                size_t size, void (*on_safe)(void* argument),
                                                void* argument);

/* Closes the process's idle mappings, and withdraws its exports whose memory has been freed, so
 * that the daemon lets go of them. Both happen unprompted too; this is for a program that needs the
 * memory now. Closing may wait for the process's queued GPU work. */
PEERMAP_API peermap_status peermap_trim(peermap_client client, peermap_timeout timeout);

/* ---- Streams ---- */

/* A queue of work on one device. */
typedef struct peermap_stream {
  uint64_t id;  /* 0 for a stream of the caller's own. */
  void* native; /* The cudaStream_t or hipStream_t, to launch kernels on. NULL on the host. */
  peermap_backend backend;
} peermap_stream;

/* Passes a stream of your own, the default stream (NULL) included. It stays yours. */
static inline peermap_stream peermap_native_stream(peermap_backend backend, void* native) {
  peermap_stream stream = {0, native, backend};
  return stream;
}

/* Creates a stream that does not synchronise with the default stream. Every call that takes a
 * stream gives PEERMAP_UNSUPPORTED while that stream is capturing a graph. */
PEERMAP_API peermap_status peermap_stream_create(peermap_device device, peermap_stream* stream);

/* Returns at once; queued work still runs. */
PEERMAP_API peermap_status peermap_stream_destroy(peermap_stream stream);

/* PEERMAP_PEER_LOST, once, if the stream has been released: see peermap_stream_get_lost_word. */
PEERMAP_API peermap_status peermap_stream_synchronize(peermap_stream stream,
                                                      peermap_timeout timeout);

/* A stream that waits for a timeline value or a transfer that will never come is released, and runs
 * on. From then on its signals and sends fail at their other ends, those that were queued already
 * too, and new ones are refused, until peermap_stream_synchronize has reported the loss.
 *
 * This gives the address, for the stream's own kernels, of a word that is not 0 from before the
 * release until that report. It is valid until the stream is destroyed. */
PEERMAP_API peermap_status peermap_stream_get_lost_word(peermap_stream stream,
                                                        const volatile uint64_t** word);

/* Enqueues a copy between any two places that the stream's device can reach, host memory included.
 * A GPU driver may finish a copy to or from pageable host memory before the call returns. */
PEERMAP_API peermap_status peermap_stream_copy(peermap_stream stream, void* to, const void* from,
                                               size_t size);

/* Enqueues a call on a host thread. The function must call neither a GPU driver nor peermap. */
PEERMAP_API peermap_status peermap_stream_call(peermap_stream stream, void (*function)(void*),
                                               void* argument);

/* ---- Using a peer's memory ---- */

#define PEERMAP_READ_ONLY 1u

typedef struct peermap_open_options {
  size_t struct_size;
  /* The GPU that will use the memory. Default: that of the calling thread's context; without one,
   * the only GPU that the process has a context on, or the only one that it can see. */
  peermap_device device;
  uint32_t flags; /* PEERMAP_READ_ONLY */
} peermap_open_options;

/* One counted reference to a mapping. Copies of the struct are the same view. */
typedef struct peermap_view {
  uint64_t id;
  void* data;
  size_t size;
  peermap_device device; /* Where the memory lies. */
  peermap_memory_kind kind;
  /* PEERMAP_READ_ONLY if writes through `data` fault. Only host and VMM memory of another process
   * can be protected; other read-only views rest on the holder's word. */
  uint32_t flags;
} peermap_view;

/* Opens a token. The view stays mapped until it is closed, whatever happens to the owner or the
 * daemon. In the owner's own process it is the original pointer. If the allocation is cached the
 * call makes no system call and allocates nothing. */
PEERMAP_API peermap_status peermap_open(peermap_client client, const peermap_token* token,
                                        const peermap_open_options* options,
                                        peermap_timeout timeout, peermap_view* view);

/* Opens `count` tokens in one round trip. It gives all the views or none. */
PEERMAP_API peermap_status peermap_open_batch(peermap_client client, const peermap_token* tokens,
                                              size_t count, const peermap_open_options* options,
                                              peermap_timeout timeout, peermap_view* views);

/* Closes a view on which no work is queued any more. Never blocks; the mapping stays cached. */
PEERMAP_API peermap_status peermap_close(const peermap_view* view);

/* Closes a view now, but keeps its memory mapped until the work now in `stream` has ended. */
PEERMAP_API peermap_status peermap_close_after(const peermap_view* view, peermap_stream stream);

/* Says why the view's memory can no longer be opened, or PEERMAP_REASON_NONE while it can. */
PEERMAP_API peermap_status peermap_view_get_reason(const peermap_view* view,
                                                   peermap_reason* reason);

/* ---- Loans ---- */

/* A range that is lent for a number of opens, so that its owner knows when it may be reused while
 * the allocation stays exported and cached. Each open of the loan's token takes a ticket, and is
 * PEERMAP_STALE if none is left. Closing the view returns the ticket, as does its holder's death.
 * None of this goes through the daemon once the allocation is known. */
typedef struct peermap_loan {
  uint64_t id;
} peermap_loan;

typedef struct peermap_lend_options {
  size_t struct_size;
  uint32_t opens;              /* Default 1; at most 65536. */
  peermap_timeout take_within; /* Untaken tickets lapse after this long. Default: never. */
  peermap_access access;
} peermap_lend_options;

/* Exports a range of the caller's own memory as a loan. */
PEERMAP_API peermap_status peermap_lend(peermap_client client, const void* data, size_t size,
                                        const peermap_lend_options* options,
                                        peermap_timeout timeout, peermap_token* token,
                                        peermap_loan* loan);

/* Waits until every ticket has been returned, has lapsed or was withdrawn. */
PEERMAP_API peermap_status peermap_loan_wait(peermap_loan loan, peermap_timeout timeout);

/* Ends the tickets that have not been taken, and all passing on. Open views are not affected. */
PEERMAP_API peermap_status peermap_loan_withdraw(peermap_loan loan);

/* Withdraws the loan and closes the handle, whether or not all has been returned. */
PEERMAP_API peermap_status peermap_loan_destroy(peermap_loan loan);

/* Makes a token for the range of an open view. For a borrowed view it adds a ticket to the loan, so
 * that the loan is not returned before the next holder is done. A loan has room for at least 12
 * tickets at once, and for at least twice its opens. */
PEERMAP_API peermap_status peermap_pass_on(const peermap_view* view, peermap_token* token);

/* ---- Events ---- */

/* An interprocess event: it completes when the work before its latest record has ended, and is
 * complete before its first. Any process that has it may record it. */
typedef struct peermap_event {
  uint64_t id;
} peermap_event;

PEERMAP_API peermap_status peermap_event_create(peermap_device device, peermap_event* event);

/* Makes a token for an event that this process created or opened. */
PEERMAP_API peermap_status peermap_event_export(peermap_client client, peermap_event event,
                                                const peermap_export_options* options,
                                                peermap_timeout timeout, peermap_token* token);

/* Opens a token as a new handle, to be destroyed like a created one. `options->flags` must be 0. */
PEERMAP_API peermap_status peermap_event_open(peermap_client client, const peermap_token* token,
                                              const peermap_open_options* options,
                                              peermap_timeout timeout, peermap_event* event);

PEERMAP_API peermap_status peermap_event_record(peermap_event event, peermap_stream stream);

/* Sets `*complete` to 1 or 0. PEERMAP_PEER_LOST if the event is incomplete and its creator has
 * died; the same goes for the two waits below. */
PEERMAP_API peermap_status peermap_event_query(peermap_event event, int* complete);

PEERMAP_API peermap_status peermap_event_synchronize(peermap_event event, peermap_timeout timeout);

/* Holds the stream's later work until the event's latest record is complete. On a GPU nobody can
 * release such a wait if the recorder dies after it was enqueued; a timeline has no such flaw. */
PEERMAP_API peermap_status peermap_stream_wait_event(peermap_stream stream, peermap_event event);

/* Closes the handle. When the creator closes its own, the event's tokens go stale, but the event
 * lives on until its last importer is done. */
PEERMAP_API peermap_status peermap_event_destroy(peermap_event event);

/* ---- Timelines ---- */

/* A counter that starts at 0, and that streams and hosts signal and wait on, in any process, of any
 * admitted user, in any container. Values stay below 2^62. Nothing goes through the daemon once it
 * is open.
 *
 * It ends, at the value that it has, when a signaller dies, when the last one is destroyed, or when
 * a signal is spoilt by its stream's release. Waits for higher values then give PEERMAP_PEER_LOST.
 */
typedef struct peermap_timeline {
  uint64_t id;
} peermap_timeline;

typedef enum peermap_role {
  PEERMAP_SIGNALLER = 1, /* May wait too. */
  PEERMAP_WAITER = 2     /* Its death changes nothing. */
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

/* Sets the timeline to `value` after the stream's earlier work. It is for the caller to see that
 * signals of different streams come in rising order. */
PEERMAP_API peermap_status peermap_stream_signal(peermap_stream stream, peermap_timeline timeline,
                                                 uint64_t value);

/* Holds the stream's later work until the timeline has at least `value`. If the timeline is known
 * to have ended below that, it gives PEERMAP_PEER_LOST and enqueues nothing. */
PEERMAP_API peermap_status peermap_stream_wait_timeline(peermap_stream stream,
                                                        peermap_timeline timeline, uint64_t value);

/* Closes the handle. Its queued signals and waits still take place. */
PEERMAP_API peermap_status peermap_timeline_destroy(peermap_timeline timeline);

/* ---- Channels ---- */

/* One of two ends that send each other tagged messages in stream order. A message moves in one copy
 * from buffer to buffer; where no mapping is possible, it is staged through pinned host memory.
 * The other end is admitted to the whole allocation of every buffer. Keep the client connected. */
typedef struct peermap_channel {
  uint64_t id;
} peermap_channel;

typedef struct peermap_channel_options {
  size_t struct_size;
  peermap_device device; /* Whose streams this end will be used with. */
} peermap_channel_options;

PEERMAP_API peermap_status peermap_channel_create(peermap_client client,
                                                  const peermap_channel_options* options,
                                                  peermap_channel* channel);

/* Makes the token for the other end, which can be opened once, also by the same process. */
PEERMAP_API peermap_status peermap_channel_export(peermap_channel channel,
                                                  const peermap_export_options* options,
                                                  peermap_timeout timeout, peermap_token* token);

PEERMAP_API peermap_status peermap_channel_open(peermap_client client, const peermap_token* token,
                                                const peermap_channel_options* options,
                                                peermap_timeout timeout, peermap_channel* channel);

/* Closes the handle. What has been posted still takes place if the other end matches it. What the
 * other end has posted without a match fails with PEERMAP_PEER_LOST. */
PEERMAP_API peermap_status peermap_channel_destroy(peermap_channel channel);

/* A send or a receive that has been posted. Destroy it. */
typedef struct peermap_request {
  uint64_t id;
} peermap_request;

/* For a receive. Other tags are from 0 up. */
#define PEERMAP_ANY_TAG ((int32_t)-1)

/* These four post a message and return. A receive matches the earliest unmatched send with its tag,
 * and a send the earliest unmatched receive that takes its tag. The buffer is GPU or host memory;
 * it is used after the stream's earlier work, and until the transfer is complete. A send is
 * complete only when it has been received. A message that is longer than its receive is cut off.
 *
 * The timeout is for what the call itself may need: the other end's being opened, the daemon for a
 * buffer's first use, and room among the end's 512 open transfers. After PEERMAP_PEER_LOST or
 * PEERMAP_DRIVER_ERROR the message is lost, and its match fails too; after any other failure
 * nothing has been posted.
 *
 * With the first two the stream's later work waits for the transfer, and `request` may be NULL. */
PEERMAP_API peermap_status peermap_send(peermap_channel channel, const void* data, size_t size,
                                        int32_t tag, peermap_stream stream, peermap_timeout timeout,
                                        peermap_request* request);
PEERMAP_API peermap_status peermap_receive(peermap_channel channel, void* data, size_t size,
                                           int32_t tag, peermap_stream stream,
                                           peermap_timeout timeout, peermap_request* request);
PEERMAP_API peermap_status peermap_start_send(peermap_channel channel, const void* data,
                                              size_t size, int32_t tag, peermap_stream stream,
                                              peermap_timeout timeout, peermap_request* request);
PEERMAP_API peermap_status peermap_start_receive(peermap_channel channel, void* data, size_t size,
                                                 int32_t tag, peermap_stream stream,
                                                 peermap_timeout timeout, peermap_request* request);

/* Each holds the stream's later work until the transfers are complete. */
PEERMAP_API peermap_status peermap_stream_wait_request(peermap_stream stream,
                                                       peermap_request request);
PEERMAP_API peermap_status peermap_stream_wait_all(peermap_stream stream,
                                                   const peermap_request* requests, size_t count);

#define PEERMAP_TRUNCATED 1u
#define PEERMAP_STAGED 2u

typedef struct peermap_transfer_info {
  size_t struct_size;  /* Set by the caller. */
  size_t size;         /* How many bytes were moved. */
  size_t message_size; /* How many were sent. */
  int32_t tag;
  uint32_t flags; /* PEERMAP_TRUNCATED, PEERMAP_STAGED */
} peermap_transfer_info;

/* Waits on the host until the transfer is complete. `info` may be NULL. After PEERMAP_PEER_LOST the
 * buffer is free again, and a receive's holds nothing to rely on. */
PEERMAP_API peermap_status peermap_request_synchronize(peermap_request request,
                                                       peermap_timeout timeout,
                                                       peermap_transfer_info* info);

/* Closes the handle. The transfer goes on. */
PEERMAP_API peermap_status peermap_request_destroy(peermap_request request);

/* ---- Groups ---- */

/* Up to 250 processes of one user and job that have found each other by name. */
typedef struct peermap_group {
  uint64_t id;
} peermap_group;

typedef struct peermap_group_options {
  size_t struct_size;
  /* With a size of 0: the process's rank among those that mpirun or torchrun has put on this node.
   */
  int32_t rank;
  int32_t size;
  /* Keeps jobs apart. Default: $PEERMAP_JOB, else the launcher's name for it, else the parent
   * process. */
  const char* job;
  peermap_device device; /* As for a channel. */
} peermap_group_options;

/* Waits until every rank has joined; the name, of up to 200 bytes, is then free again. After
 * PEERMAP_TIMEOUT the rank keeps its place for five seconds. */
PEERMAP_API peermap_status peermap_group_join(peermap_client client, const char* name,
                                              const peermap_group_options* options,
                                              peermap_timeout timeout, peermap_group* group);

typedef struct peermap_group_info {
  size_t struct_size; /* Set by the caller. */
  int32_t rank;
  int32_t size;
} peermap_group_info;

PEERMAP_API peermap_status peermap_group_get_info(peermap_group group, peermap_group_info* info);

/* Gives a new handle on the channel to that rank, which may be the caller's own. The end is
 * destroyed with the last of the group and these handles. */
PEERMAP_API peermap_status peermap_group_get_channel(peermap_group group, int32_t rank,
                                                     peermap_channel* channel);

/* Holds the stream's later work until every rank's stream has reached its barrier. A rank's
 * barriers must take place in the order of its calls. */
PEERMAP_API peermap_status peermap_group_barrier(peermap_group group, peermap_stream stream);

PEERMAP_API peermap_status peermap_group_destroy(peermap_group group);

#ifdef __cplusplus
}
#endif
/* NOLINTEND(modernize-*,performance-enum-size,readability-identifier-naming) */

#endif /* PEERMAP_H_ */
