/* Channels and groups. A part of peermap.h. */
#ifndef PEERMAP_CHANNELS_H_
#define PEERMAP_CHANNELS_H_

/* This header is C. NOLINTBEGIN(modernize-*,performance-enum-size,readability-identifier-naming) */
#include "memory.h"

#ifdef __cplusplus
extern "C" {
#endif

/* ---- Channels ---- */

/* One end of a channel. The two ends send each other tagged messages in stream order. A message is
 * copied once, from buffer to buffer. If no mapping is possible, the message is staged through
 * pinned host memory. The other end gets access to the whole allocation of every buffer that is
 * used. Keep the client connected while you use the channel. */
typedef struct peermap_channel {
  uint64_t id;
} peermap_channel;

typedef struct peermap_channel_options {
  size_t struct_size;
  peermap_device device; /* The device whose streams this end will be used with. */
} peermap_channel_options;

PEERMAP_API peermap_status peermap_channel_create(peermap_client client,
                                                  const peermap_channel_options* options,
                                                  peermap_channel* channel);

/* Makes the token for the other end. It can be opened once, by this process or by another. */
PEERMAP_API peermap_status peermap_channel_export(peermap_channel channel,
                                                  const peermap_export_options* options,
                                                  peermap_timeout timeout, peermap_token* token);

PEERMAP_API peermap_status peermap_channel_open(peermap_client client, const peermap_token* token,
                                                const peermap_channel_options* options,
                                                peermap_timeout timeout, peermap_channel* channel);

/* Closes the handle. Transfers that this end has posted still take place if the other end matches
 * them. Unmatched transfers that the other end has posted fail with PEERMAP_PEER_LOST. */
PEERMAP_API peermap_status peermap_channel_destroy(peermap_channel channel);

/* A send, a receive or a collective that has been posted. Close it with peermap_request_destroy. */
typedef struct peermap_request {
  uint64_t id;
} peermap_request;

/* Makes a receive match any tag. All other tags are 0 or greater. */
#define PEERMAP_ANY_TAG ((int32_t)-1)

/* These four calls post a transfer and return. With peermap_send and peermap_receive, the stream's
 * later work waits for the transfer, and `request` may be NULL.
 *
 * A receive matches the earliest unmatched send with its tag, and a send matches the earliest
 * unmatched receive that accepts its tag. The buffer may be GPU or host memory. It is in use from
 * the end of the stream's earlier work until the transfer is complete. A send is complete only when
 * it has been received. A message that is longer than the receive buffer is truncated.
 *
 * The timeout covers only the posting. The call may wait for the other end to be opened, for the
 * daemon on a buffer's first use, and for a free slot among this end's 512 open transfers. After
 * PEERMAP_PEER_LOST or PEERMAP_DRIVER_ERROR the message is lost, and the matching transfer fails
 * too. After any other failure nothing has been posted. */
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

/* Makes a strided call behave as peermap_start_send or peermap_start_receive does. */
#define PEERMAP_START 1u

/* These two calls send or receive a block of a larger array. The message is the block's bytes, so
 * the other end may use any layout, or none. `flags` is 0 or PEERMAP_START. */
PEERMAP_API peermap_status peermap_send_strided(peermap_channel channel, const void* data,
                                                const peermap_layout* layout, int32_t tag,
                                                uint32_t flags, peermap_stream stream,
                                                peermap_timeout timeout, peermap_request* request);
PEERMAP_API peermap_status peermap_receive_strided(peermap_channel channel, void* data,
                                                   const peermap_layout* layout, int32_t tag,
                                                   uint32_t flags, peermap_stream stream,
                                                   peermap_timeout timeout,
                                                   peermap_request* request);

/* These two calls make the stream's later work wait until the transfers are complete. */
PEERMAP_API peermap_status peermap_stream_wait_request(peermap_stream stream,
                                                       peermap_request request);
PEERMAP_API peermap_status peermap_stream_wait_all(peermap_stream stream,
                                                   const peermap_request* requests, size_t count);

#define PEERMAP_TRUNCATED 1u
#define PEERMAP_STAGED 2u

typedef struct peermap_transfer_info {
  size_t struct_size;  /* Set by the caller. */
  size_t size;         /* How many bytes were moved. */
  size_t message_size; /* How many bytes were sent. */
  int32_t tag;
  uint32_t flags; /* PEERMAP_TRUNCATED, PEERMAP_STAGED */
} peermap_transfer_info;

/* Waits on the host until the transfer is complete. `info` may be NULL. After PEERMAP_PEER_LOST the
 * buffer may be reused, and the contents of a receive buffer are undefined. */
PEERMAP_API peermap_status peermap_request_synchronize(peermap_request request,
                                                       peermap_timeout timeout,
                                                       peermap_transfer_info* info);

/* Waits on the host until one of the requests is complete or has failed, and returns the index of
 * the first such request. peermap_request_synchronize then gives its outcome at once. */
PEERMAP_API peermap_status peermap_request_wait_any(const peermap_request* requests, size_t count,
                                                    peermap_timeout timeout, size_t* index);

/* Waits until the other end has posted a send that a receive with `tag` would match, and describes
 * that send without receiving it. `info` may be NULL. */
PEERMAP_API peermap_status peermap_channel_probe(peermap_channel channel, int32_t tag,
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
  /* If `size` is 0, the rank and size are those of the processes that mpirun, torchrun or srun
   * has started on this node. */
  int32_t rank;
  int32_t size;
  /* Separates the groups of different jobs. Default: $PEERMAP_JOB, else the launcher's name for the
   * job, else the identity of the parent process. */
  const char* job;
  peermap_device device; /* As for a channel. */
} peermap_group_options;

/* Joins a group, and waits until every rank has joined. The name has at most 200 bytes, and can be
 * reused once the group is complete. After PEERMAP_TIMEOUT or PEERMAP_UNAVAILABLE the rank keeps
 * its place for five seconds. */
PEERMAP_API peermap_status peermap_group_join(peermap_client client, const char* name,
                                              const peermap_group_options* options,
                                              peermap_timeout timeout, peermap_group* group);

typedef struct peermap_group_info {
  size_t struct_size; /* Set by the caller. */
  int32_t rank;
  int32_t size;
} peermap_group_info;

PEERMAP_API peermap_status peermap_group_get_info(peermap_group group, peermap_group_info* info);

/* Returns a new handle on the channel to `rank`, which may be the caller's own rank. This end of
 * the channel is destroyed once the group and all such handles have been destroyed. */
PEERMAP_API peermap_status peermap_group_get_channel(peermap_group group, int32_t rank,
                                                     peermap_channel* channel);

/* Makes the stream's later work wait until every rank's stream has reached its barrier. It is a
 * collective, without a timeout. */
PEERMAP_API peermap_status peermap_group_barrier(peermap_group group, peermap_stream stream);

PEERMAP_API peermap_status peermap_group_destroy(peermap_group group);

#ifdef __cplusplus
}
#endif
/* NOLINTEND(modernize-*,performance-enum-size,readability-identifier-naming) */

#endif /* PEERMAP_CHANNELS_H_ */
