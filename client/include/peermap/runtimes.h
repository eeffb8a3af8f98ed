/* What a communication runtime needs besides: pointers, copies, flushes and raw handles. A part of
 * peermap.h. */
#ifndef PEERMAP_RUNTIMES_H_
#define PEERMAP_RUNTIMES_H_

/* This header is C. NOLINTBEGIN(modernize-*,performance-enum-size,readability-identifier-naming) */
#include "memory.h"

#ifdef __cplusplus
extern "C" {
#endif

/* ---- Pointers and copies ---- */

typedef struct peermap_pointer_info {
  size_t struct_size; /* Set by the caller. */
  peermap_memory_kind kind;
  peermap_device device;
  /* Of the allocation, or VMM chunk, round it. They are 0 for PEERMAP_MEMORY_UNKNOWN. */
  void* base;
  size_t size;
  uint64_t buffer_id; /* Tells one life of that address from the next. */
} peermap_pointer_info;

/* Says what any pointer is. It loads no driver that the application has not loaded. */
PEERMAP_API peermap_status peermap_pointer_get_info(const void* data, peermap_pointer_info* info);

/* Copies between any two places, which may overlap, and waits for that. It is not ordered with any
 * stream's work, though a process's first in a context makes a stream, which waits for that
 * context. A small copy between the host and a GPU goes through GDRCopy if the policy says so. */
PEERMAP_API peermap_status peermap_copy(peermap_client client, void* to, const void* from,
                                        size_t size);

/* ---- Remote writes ---- */

/* Returns once what has been written into the device's memory by RDMA can be seen in that scope. If
 * the device needs no flush for that, it calls no driver; name the device for this.
 * PEERMAP_UNSUPPORTED if it needs one and cannot. */
PEERMAP_API peermap_status peermap_flush(peermap_device device, peermap_scope scope);

/* The same before the later work of one of that device's streams. A stream's flush is promised only
 * to its own device, so PEERMAP_SCOPE_ALL_DEVICES is unsupported where that needs one. */
PEERMAP_API peermap_status peermap_stream_flush(peermap_stream stream, peermap_device device,
                                                peermap_scope scope);

/* ---- Raw handles: none of these calls a GPU driver ---- */

typedef enum peermap_raw_kind {
  PEERMAP_RAW_LEGACY = 1, /* `handle` is a cudaIpcMemHandle_t or hipIpcMemHandle_t. */
  PEERMAP_RAW_VMM = 2,    /* `descriptor` is one chunk's. */
  PEERMAP_RAW_EVENT = 3   /* `handle` is an IPC event handle. */
} peermap_raw_kind;

/* One GPU allocation or event, as its owner's driver describes it. */
typedef struct peermap_raw {
  size_t struct_size; /* Set by the caller. */
  peermap_raw_kind kind;
  peermap_device device; /* As the owner numbers them. */
  uint8_t device_uuid[16];
  void* base; /* In the owner. For an event, the owner's cudaEvent_t or hipEvent_t. */
  size_t size;
  uint64_t buffer_id; /* The driver's, and not 0. It is not passed on, nor used for an event. */
  uint8_t handle[64];
  int descriptor;
  /* The range that the token names. A length of 0 means the rest. */
  size_t offset;
  size_t length;
} peermap_raw;

/* Exports what the caller has asked the driver for. The descriptor stays the caller's. Registering
 * an allocation again is warm, and a new buffer id at its address makes the old tokens stale. A
 * free is not noticed, so retire first. Its tokens can be opened like any others. It cannot be an
 * `rdma_target`. */
PEERMAP_API peermap_status peermap_raw_register(peermap_client client, const peermap_raw* raw,
                                                const peermap_export_options* options,
                                                peermap_timeout timeout, peermap_token* token);

/* As peermap_retire, for the allocation or event of a token of the caller's own. */
PEERMAP_API peermap_status peermap_raw_retire(peermap_client client, const peermap_token* token,
                                              peermap_timeout timeout);

/* Takes a hold as peermap_open does, and gives the driver's handle instead of opening it. The
 * caller is to close the descriptor, if it is not -1. The view has no data, and stands for the
 * hold: close it after the driver's close. Its device and a notice's base are the owner's, and its
 * kind is 0.
 *
 * A replaced handle opens with success onto other data. So after the driver's open, check that
 * peermap_view_get_reason says PEERMAP_REASON_NONE. */
PEERMAP_API peermap_status peermap_raw_acquire(peermap_client client, const peermap_token* token,
                                               peermap_timeout timeout, peermap_raw* raw,
                                               peermap_view* view);

#ifdef __cplusplus
}
#endif
/* NOLINTEND(modernize-*,performance-enum-size,readability-identifier-naming) */

#endif /* PEERMAP_RUNTIMES_H_ */
