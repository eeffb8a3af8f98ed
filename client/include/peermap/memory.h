/* Owning memory, using a peer's, and loans. A part of peermap.h. */
#ifndef PEERMAP_MEMORY_H_
#define PEERMAP_MEMORY_H_

/* This header is C. NOLINTBEGIN(modernize-*,performance-enum-size,readability-identifier-naming) */
#include "client.h"
#include "streams.h"

#ifdef __cplusplus
extern "C" {
#endif

/* ---- Owning memory ---- */

typedef enum peermap_memory_kind {
  PEERMAP_MEMORY_DEFAULT = 0, /* As an argument: the kind that can be shared most widely. */
  PEERMAP_MEMORY_HOST = 1,
  PEERMAP_MEMORY_LEGACY = 2, /* cudaMalloc, hipMalloc */
  PEERMAP_MEMORY_VMM = 3,    /* cuMemCreate, hipMemCreate */
  /* A stream-ordered pool. To be shared, the pool must have the file descriptor handle type. */
  PEERMAP_MEMORY_POOL = 4,
  /* The remaining kinds cannot be allocated or shared through peermap. */
  PEERMAP_MEMORY_MANAGED = 5,
  PEERMAP_MEMORY_PAGE_LOCKED = 6, /* Host memory that a GPU driver has allocated or registered. */
  PEERMAP_MEMORY_UNKNOWN = 7      /* Any other memory, such as memory from malloc. */
} peermap_memory_kind;

typedef struct peermap_alloc_options {
  size_t struct_size;
  /* On a GPU the default is VMM, if the device supports it. VMM memory can be shared across any
   * container boundary. */
  peermap_memory_kind kind;
} peermap_alloc_options;

/* Allocates memory that can be shared. Host memory starts as zeros; GPU memory is not cleared. */
PEERMAP_API peermap_status peermap_alloc(peermap_device device, size_t size,
                                         const peermap_alloc_options* options, void** data);

/* Frees memory from peermap_alloc, and makes its tokens stale. The call never blocks: open views
 * stay mapped, and the memory is retained until the last view is closed. The caller's own GPU work
 * on the memory must have ended. */
PEERMAP_API peermap_status peermap_free(void* data);

/* The users and groups that may open an export, in addition to the owner's user. The ids are those
 * of the daemon's user namespace. Access covers the whole allocation for the rest of its life;
 * later exports can add users and groups, but cannot remove any. */
typedef struct peermap_access {
  const uint32_t* users;
  size_t user_count;
  const uint32_t* groups;
  size_t group_count;
} peermap_access;

typedef struct peermap_export_options {
  size_t struct_size;
  peermap_access access;
  /* Marks memory or a timeline, for the rest of its life, as signalling RDMA writes that must be
   * visible in this scope. A wait for a loan of that memory then flushes the memory's device, as
   * peermap_flush does. A wait on that timeline flushes the device of the waiting stream or
   * thread. */
  peermap_scope rdma_target;
} peermap_export_options;

/* Makes a token for `size` bytes at `data`, which may point anywhere inside an allocation. A size
 * of 0 means the rest of the allocation (or of the chunk, for VMM memory). A range may span several
 * VMM chunks, and may lie in an open view. Only the first export of an allocation contacts the
 * daemon. */
PEERMAP_API peermap_status peermap_export(peermap_client client, const void* data, size_t size,
                                          const peermap_export_options* options,
                                          peermap_timeout timeout, peermap_token* token);

/* Exports `count` ranges in one round trip. It returns all the tokens or none. */
PEERMAP_API peermap_status peermap_export_batch(peermap_client client, const peermap_range* ranges,
                                                size_t count, const peermap_export_options* options,
                                                peermap_timeout timeout, peermap_token* tokens);

/* Withdraws the allocation that contains `data`, and waits until no living process maps any of it.
 * The memory is then safe to free. If `size` is not 0, the call applies to every allocation and VMM
 * chunk that the range touches.
 *
 * The memory's tokens are stale from the start of the call, and stay stale even after
 * PEERMAP_TIMEOUT. The timeout's message names the holders. The memory cannot be exported again
 * until the wait would succeed. */
PEERMAP_API peermap_status peermap_retire(peermap_client client, const void* data, size_t size,
                                          peermap_timeout timeout);

/* Like peermap_retire, but does not wait. Calls `on_safe` once, when the memory is safe to free.
 * The rules for peermap_notice_callback apply to `on_safe`. */
PEERMAP_API peermap_status peermap_retire_async(peermap_client client, const void* data,
                                                size_t size, void (*on_safe)(void* argument),
                                                void* argument);

/* Closes the process's idle mappings, and withdraws the exports whose memory the process has freed,
 * so that the daemon releases them. The library also does both automatically; call this if you need
 * the memory now. Like cudaFree, the call may wait for the process's queued GPU work, and may block
 * other threads' kernel launches meanwhile. */
PEERMAP_API peermap_status peermap_trim(peermap_client client, peermap_timeout timeout);

/* Waits until other processes map at most `tolerated` bytes of the memory that this process has
 * freed or retired. If `tolerated` is 0, all of that memory has then been returned to the driver.
 * Memory that was published as persistent is not counted. A timeout's message names the holders. */
PEERMAP_API peermap_status peermap_reclaim(peermap_client client, size_t tolerated,
                                           peermap_timeout timeout);

/* ---- Using a peer's memory ---- */

#define PEERMAP_READ_ONLY 1u

typedef struct peermap_open_options {
  size_t struct_size;
  /* The GPU that will use the memory. The default is the GPU of the calling thread's context. If
   * the thread has no context, the default is the only GPU on which the process has a context, or
   * the only GPU that the process can see. */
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
  /* PEERMAP_READ_ONLY if writes through `data` fault. Only another process's host and VMM memory
   * can be write-protected. For any other read-only view, nothing stops the holder from writing. */
  uint32_t flags;
} peermap_view;

/* Opens a token. The view stays mapped until it is closed, whatever happens to the owner or the
 * daemon. In the owner's own process, the view has the original pointer. If the allocation's
 * mapping is cached, the call makes no system call and allocates nothing. */
PEERMAP_API peermap_status peermap_open(peermap_client client, const peermap_token* token,
                                        const peermap_open_options* options,
                                        peermap_timeout timeout, peermap_view* view);

/* Opens `count` tokens in one round trip. It returns all the views or none. */
PEERMAP_API peermap_status peermap_open_batch(peermap_client client, const peermap_token* tokens,
                                              size_t count, const peermap_open_options* options,
                                              peermap_timeout timeout, peermap_view* views);

/* Closes a view. No queued work may still use the view. The call never blocks, and the mapping
 * stays cached. */
PEERMAP_API peermap_status peermap_close(const peermap_view* view);

/* Closes a view now, but keeps its memory mapped until the work now in `stream` has ended. */
PEERMAP_API peermap_status peermap_close_after(const peermap_view* view, peermap_stream stream);

/* Reports why the view's memory can no longer be opened, or PEERMAP_REASON_NONE if it still can. */
PEERMAP_API peermap_status peermap_view_get_reason(const peermap_view* view,
                                                   peermap_reason* reason);

/* ---- Loans ---- */

/* A range that is lent for a fixed number of opens. A loan tells the owner when the range may be
 * reused, while the allocation stays exported and cached. Each open of the loan's token takes a
 * ticket, and fails with PEERMAP_STALE if no ticket is left. The ticket is returned when the view
 * is closed or its holder dies. Once the allocation is known, none of this involves the daemon. */
typedef struct peermap_loan {
  uint64_t id;
} peermap_loan;

/* With this value of `opens`, a loan never runs out of tickets, and does not count as returned
 * until it has been withdrawn. */
#define PEERMAP_OPENS_UNLIMITED UINT32_MAX

typedef struct peermap_lend_options {
  size_t struct_size;
  uint32_t opens;              /* Default 1; at most 65536, or PEERMAP_OPENS_UNLIMITED. */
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

typedef struct peermap_loan_info {
  size_t struct_size; /* Set by the caller. */
  uint32_t untaken;
  uint32_t taken;    /* Taken and not yet returned. */
  uint64_t returned; /* 1 if peermap_loan_wait would succeed, else 0. */
} peermap_loan_info;

/* Counts a loan's tickets. It never blocks, and runs no callback. */
PEERMAP_API peermap_status peermap_loan_get_info(peermap_loan loan, peermap_loan_info* info);

/* Cancels the tickets that have not been taken, and forbids further peermap_pass_on calls for the
 * loan. Open views are not affected. */
PEERMAP_API peermap_status peermap_loan_withdraw(peermap_loan loan);

/* Withdraws the loan and closes the handle, even if some tickets have not been returned. */
PEERMAP_API peermap_status peermap_loan_destroy(peermap_loan loan);

/* Makes a token for the range of an open view. If the view came from a loan, the call adds a ticket
 * to the loan, so that the loan is not returned until the next holder is done. A loan can have
 * about half a million such tickets at once. */
PEERMAP_API peermap_status peermap_pass_on(const peermap_view* view, peermap_token* token);

#ifdef __cplusplus
}
#endif
/* NOLINTEND(modernize-*,performance-enum-size,readability-identifier-naming) */

#endif /* PEERMAP_MEMORY_H_ */
