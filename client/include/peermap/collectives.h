/* Collectives. A part of peermap.h. */
#ifndef PEERMAP_COLLECTIVES_H_
#define PEERMAP_COLLECTIVES_H_

/* This header is C. NOLINTBEGIN(modernize-*,performance-enum-size,readability-identifier-naming) */
#include "channels.h"

#ifdef __cplusplus
extern "C" {
#endif

typedef enum peermap_type {
  PEERMAP_INT8 = 1,
  PEERMAP_UINT8 = 2,
  PEERMAP_INT16 = 3,
  PEERMAP_UINT16 = 4,
  PEERMAP_INT32 = 5,
  PEERMAP_UINT32 = 6,
  PEERMAP_INT64 = 7,
  PEERMAP_UINT64 = 8,
  PEERMAP_FLOAT16 = 9,
  PEERMAP_BFLOAT16 = 10,
  PEERMAP_FLOAT32 = 11,
  PEERMAP_FLOAT64 = 12,
  PEERMAP_BOOL = 13 /* One byte, which is 0 or 1. */
} peermap_type;

/* The ranks' elements are combined in the order of the ranks, so every rank and every run gets the
 * same bits. The 16-bit floats are combined as float32, and rounded once. */
typedef enum peermap_reduction {
  PEERMAP_SUM = 1,     /* Integers wrap round. For bool, this is "or". */
  PEERMAP_PRODUCT = 2, /* For bool, this is "and". */
  PEERMAP_MIN = 3,     /* These two give a NaN if any element is one. */
  PEERMAP_MAX = 4,
  PEERMAP_AVERAGE = 5, /* For integers, it is rounded toward zero. Not for bool. */
  PEERMAP_BIT_AND = 6, /* These three are not for floats. */
  PEERMAP_BIT_OR = 7,
  PEERMAP_BIT_XOR = 8
} peermap_reduction;

/* Each of these calls posts a collective and returns. The stream's later work waits until the
 * collective is complete. The stream must be of the group's device. `request` may be NULL.
 *
 * Every rank must make the same calls in the same order, barriers included, with the same count,
 * type, reduction and root. If the ranks disagree, the last to call gets PEERMAP_INVALID_ARGUMENT,
 * and the others' streams are released. The group can still be used afterwards.
 *
 * `count` is the number of elements that one rank contributes to one rank. The buffers may be GPU
 * or host memory, and may overlap in any way. A buffer that a rank does not need may be NULL. After
 * a failure, the contents of the output are undefined.
 *
 * The timeout covers only the posting. The call may wait for the daemon on a buffer's first use,
 * and for the slowest rank if this rank is far ahead. After PEERMAP_TIMEOUT nothing has been
 * posted. The rank that does the work gets at least 30 s to open the others' buffers. */
PEERMAP_API peermap_status peermap_all_reduce(peermap_group group, const void* input, void* output,
                                              size_t count, peermap_type type,
                                              peermap_reduction reduction, peermap_stream stream,
                                              peermap_timeout timeout, peermap_request* request);

/* Only the root has an output. */
PEERMAP_API peermap_status peermap_reduce(peermap_group group, const void* input, void* output,
                                          size_t count, peermap_type type,
                                          peermap_reduction reduction, int32_t root,
                                          peermap_stream stream, peermap_timeout timeout,
                                          peermap_request* request);

/* The input has a block for each rank. Each rank gets the reduction of the blocks meant for it. */
PEERMAP_API peermap_status peermap_reduce_scatter(peermap_group group, const void* input,
                                                  void* output, size_t count, peermap_type type,
                                                  peermap_reduction reduction,
                                                  peermap_stream stream, peermap_timeout timeout,
                                                  peermap_request* request);

PEERMAP_API peermap_status peermap_broadcast(peermap_group group, void* data, size_t count,
                                             peermap_type type, int32_t root, peermap_stream stream,
                                             peermap_timeout timeout, peermap_request* request);

/* The output gets a block from each rank. */
PEERMAP_API peermap_status peermap_all_gather(peermap_group group, const void* input, void* output,
                                              size_t count, peermap_type type,
                                              peermap_stream stream, peermap_timeout timeout,
                                              peermap_request* request);

/* The same, but only the root has an output. */
PEERMAP_API peermap_status peermap_gather(peermap_group group, const void* input, void* output,
                                          size_t count, peermap_type type, int32_t root,
                                          peermap_stream stream, peermap_timeout timeout,
                                          peermap_request* request);

/* Only the root has an input, with a block for each rank. */
PEERMAP_API peermap_status peermap_scatter(peermap_group group, const void* input, void* output,
                                           size_t count, peermap_type type, int32_t root,
                                           peermap_stream stream, peermap_timeout timeout,
                                           peermap_request* request);

/* The input has a block for each rank, and the output gets a block from each rank. */
PEERMAP_API peermap_status peermap_all_to_all(peermap_group group, const void* input, void* output,
                                              size_t count, peermap_type type,
                                              peermap_stream stream, peermap_timeout timeout,
                                              peermap_request* request);

/* The same with blocks of any sizes, which follow each other without gaps. Each of the two arrays
 * has a count of elements for each rank. */
PEERMAP_API peermap_status peermap_all_to_all_uneven(peermap_group group, const void* input,
                                                     const size_t* input_counts, void* output,
                                                     const size_t* output_counts, peermap_type type,
                                                     peermap_stream stream, peermap_timeout timeout,
                                                     peermap_request* request);

/* Joins a new group of some of this group's ranks, on the same device. Only those ranks call it,
 * all with the same list. Their ranks in the new group are their positions in the list. It waits as
 * peermap_group_join does. */
PEERMAP_API peermap_status peermap_group_join_subgroup(peermap_group group, const int32_t* ranks,
                                                       size_t count, peermap_timeout timeout,
                                                       peermap_group* subgroup);

/* Fails the group's unfinished and later collectives with PEERMAP_PEER_LOST, on every rank. Use it
 * to give up on a rank that has not called a collective. The channels are not affected. */
PEERMAP_API peermap_status peermap_group_abort(peermap_group group);

/* Calls `on_loss` before a stream is released from one of this rank's collectives that has failed,
 * or from a captured transfer on one of the group's channels. If the rank's output was completed in
 * spite of the failure, the call may come afterwards. The rules for peermap_timeline_on_end apply,
 * but it may be called more than once. */
PEERMAP_API peermap_status peermap_group_on_loss(peermap_group group,
                                                 void (*on_loss)(void* argument), void* argument);

#ifdef __cplusplus
}
#endif
/* NOLINTEND(modernize-*,performance-enum-size,readability-identifier-naming) */

#endif /* PEERMAP_COLLECTIVES_H_ */
