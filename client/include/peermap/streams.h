/* Streams. A part of peermap.h. */
#ifndef PEERMAP_STREAMS_H_
#define PEERMAP_STREAMS_H_

/* This header is C. NOLINTBEGIN(modernize-*,performance-enum-size,readability-identifier-naming) */
#include "base.h"

#ifdef __cplusplus
extern "C" {
#endif

/* A queue of work on one device. */
typedef struct peermap_stream {
  uint64_t id;  /* 0 for a stream of the caller's own. */
  void* native; /* The cudaStream_t or hipStream_t, to launch kernels on. NULL on the host. */
  peermap_backend backend;
} peermap_stream;

/* Wraps one of your own streams, which may be the default stream (NULL). You keep ownership. */
static inline peermap_stream peermap_native_stream(peermap_backend backend, void* native) {
  peermap_stream stream = {0, native, backend};
  return stream;
}

/* Creates a stream that does not synchronise with the default stream. If the calling thread has a
 * green context on the device, the stream is created in that context.
 *
 * A CUDA graph can capture sends, receives, waits for their requests, collectives, barriers,
 * strided copies, and the signals and waits of a timeline that has a replay step. Every other call
 * that takes a stream returns PEERMAP_UNSUPPORTED while the stream is capturing. */
PEERMAP_API peermap_status peermap_stream_create(peermap_device device, peermap_stream* stream);

/* Returns a handle on a GPU's default stream. Destroy the handle with peermap_stream_destroy.
 * Unlike NULL, the handle means the same stream on every thread, whichever GPU is current there. */
PEERMAP_API peermap_status peermap_stream_get_default(peermap_device device,
                                                      peermap_stream* stream);

/* Like peermap_stream_get_default, for a GPU's per-thread default streams. On each thread, the
 * handle means that thread's default stream. */
PEERMAP_API peermap_status peermap_stream_get_per_thread(peermap_device device,
                                                         peermap_stream* stream);

/* Closes the handle and returns at once. Queued work still runs. */
PEERMAP_API peermap_status peermap_stream_destroy(peermap_stream stream);

/* Waits until the stream's work has ended. Returns PEERMAP_PEER_LOST, once, if the stream has been
 * released; see peermap_stream_get_lost_word. */
PEERMAP_API peermap_status peermap_stream_synchronize(peermap_stream stream,
                                                      peermap_timeout timeout);

/* If a stream waits for a timeline value or a transfer that will never come, peermap releases the
 * stream, and its later work runs anyway. Until peermap_stream_synchronize has reported the loss,
 * the stream's queued signals and sends fail at their other ends, and new ones are refused.
 *
 * This call returns the address of a word that the stream's own kernels can read to detect a
 * release. The word becomes nonzero before the stream is released, and stays nonzero until the loss
 * has been reported. The address is valid until the stream is destroyed. */
PEERMAP_API peermap_status peermap_stream_get_lost_word(peermap_stream stream,
                                                        const volatile uint64_t** word);

/* Enqueues a copy between any two places that the stream's device can reach, host memory included.
 * A GPU driver may finish a copy to or from pageable host memory before the call returns. */
PEERMAP_API peermap_status peermap_stream_copy(peermap_stream stream, void* to, const void* from,
                                               size_t size);

/* A 2D or 3D block of a larger array. Its bytes are taken row by row, and plane by plane. A stride
 * counts the bytes from the start of one row or plane to the start of the next. For a 2D block, set
 * `planes` to 1. Rows and planes must not overlap. */
typedef struct peermap_layout {
  size_t row_bytes;
  size_t rows;
  size_t row_stride;
  size_t planes;
  size_t plane_stride;
} peermap_layout;

/* Like peermap_stream_copy, for blocks that do not overlap. The two layouts may differ, but must
 * have the same number of bytes. One of them may be NULL, which means contiguous memory. */
PEERMAP_API peermap_status peermap_stream_copy_strided(peermap_stream stream, void* to,
                                                       const peermap_layout* to_layout,
                                                       const void* from,
                                                       const peermap_layout* from_layout);

typedef struct peermap_range {
  const void* data;
  size_t size;
} peermap_range;

/* Copies consecutive bytes of host memory to `count` ranges that do not overlap. On CUDA, hundreds
 * of small ranges take one kernel launch, instead of a copy each. `from` must hold its bytes from
 * the call until the stream has made the copies. */
PEERMAP_API peermap_status peermap_stream_scatter(peermap_stream stream, const peermap_range* to,
                                                  size_t count, const void* from);

/* Enqueues a call on a host thread. The function must call neither a GPU driver nor peermap. */
PEERMAP_API peermap_status peermap_stream_call(peermap_stream stream, void (*function)(void*),
                                               void* argument);

/* Calls `on_done` once, when the work now in the stream has ended or the stream's context has
 * failed. The callback does not block the stream. As with peermap_notice_callback, it may call
 * drivers and peermap. */
PEERMAP_API peermap_status peermap_stream_notify(peermap_stream stream,
                                                 void (*on_done)(void* argument), void* argument);

#ifdef __cplusplus
}
#endif
/* NOLINTEND(modernize-*,performance-enum-size,readability-identifier-naming) */

#endif /* PEERMAP_STREAMS_H_ */
