/* Channels and groups. A part of peermap.h. */
#ifndef PEERMAP_CHANNELS_H_
#define PEERMAP_CHANNELS_H_

/* This header is C. NOLINTBEGIN(modernize-*,performance-enum-size,readability-identifier-naming) */
#include "memory.h"

#ifdef __cplusplus
extern "C" {
#endif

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

#endif /* PEERMAP_CHANNELS_H_ */
