/* Connecting to the daemon. A part of peermap.h. */
#ifndef PEERMAP_CLIENT_H_
#define PEERMAP_CLIENT_H_

/* This header is C. NOLINTBEGIN(modernize-*,performance-enum-size,readability-identifier-naming) */
#include "base.h"

#ifdef __cplusplus
extern "C" {
#endif

/* A handle on this process's connection to a daemon. A process's handles share their exports and
 * one cache of mappings. */
typedef struct peermap_client {
  uint64_t id;
} peermap_client;

typedef enum peermap_reason {
  PEERMAP_REASON_NONE = 0,
  PEERMAP_REASON_WITHDRAWN = 1, /* Its owner has retired, freed or replaced it. */
  PEERMAP_REASON_ORPHANED = 2,  /* Its owner has died or exited. */
  PEERMAP_REASON_REVOKED = 3    /* The operator has revoked it. */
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

/* Whether data may go straight from one process's or device's memory to another's. */
typedef enum peermap_peer_to_peer {
  PEERMAP_PEER_TO_PEER_DEFAULT = 0,
  PEERMAP_PEER_TO_PEER_ENABLED = 1,   /* peermap chooses. */
  PEERMAP_PEER_TO_PEER_REQUIRED = 2,  /* Fail rather than stage through the host. */
  PEERMAP_PEER_TO_PEER_PREFERRED = 3, /* Stage only where there is no other way. */
  PEERMAP_PEER_TO_PEER_DISABLED = 4   /* Always stage, and open no other GPU's memory. */
} peermap_peer_to_peer;

typedef enum peermap_choice {
  PEERMAP_CHOICE_DEFAULT = 0,
  PEERMAP_CHOICE_YES = 1,
  PEERMAP_CHOICE_NO = 2,
  PEERMAP_CHOICE_AUTO = 3 /* Where it can be had. */
} peermap_choice;

/* What the application demands of one handle; peermap_capabilities is what a device can do. A field
 * that is 0 is taken from its variable, and else has its default. */
typedef struct peermap_policy {
  size_t struct_size;
  peermap_peer_to_peer peer_to_peer; /* $PEERMAP_PEER_TO_PEER, else enabled. */
  /* $PEERMAP_DEVICE_API, else yes; never auto. With no, peermap makes no GPU call for the handle
   * once it is connected: it shares host memory and raw handles, and refuses the rest as
   * unsupported. */
  peermap_choice device_api;
  /* Whether peermap_copy goes through GDRCopy. $PEERMAP_SMALL_COPIES, else auto. */
  peermap_choice small_copies;
  size_t small_copy_limit; /* The most bytes for that. $PEERMAP_SMALL_COPY_LIMIT, else 4096. */
} peermap_policy;

/* If no daemon runs, start one for the user, or under Slurm for the job, and again whenever it is
 * lost. It exits when it has been idle and holds nothing. A socket that `socket` or $PEERMAP_SOCKET
 * names is never started this way. */
#define PEERMAP_AUTOSTART 32u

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
  uint32_t flags; /* PEERMAP_AUTOSTART */
  /* The peermapd to start. Default: the one that was installed with this library, else on PATH. */
  const char* daemon;
  /* A demand that cannot be met fails the connect as PEERMAP_UNSUPPORTED. */
  const peermap_policy* policy;
} peermap_connect_options;

PEERMAP_API peermap_status peermap_connect(const peermap_connect_options* options,
                                           peermap_timeout timeout, peermap_client* client);

/* Closes the handle. With a daemon's last handle the process's exports to it go stale and its idle
 * mappings are closed. Open views, buffers, events and streams stay valid until they are closed. */
PEERMAP_API peermap_status peermap_disconnect(peermap_client client);

/* The policy in force, with no field left 0. */
PEERMAP_API peermap_status peermap_get_policy(peermap_client client, peermap_policy* policy);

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
  uint64_t small_copies;     /* The process's copies that went through GDRCopy. */
} peermap_stats;

PEERMAP_API peermap_status peermap_get_stats(peermap_client client, peermap_stats* stats);

#ifdef __cplusplus
}
#endif
/* NOLINTEND(modernize-*,performance-enum-size,readability-identifier-naming) */

#endif /* PEERMAP_CLIENT_H_ */
