/* Loading checkpoints into names, and moving names off the GPU and back. A part of peermap.h.
 *
 * The timeout of these calls covers the waits for the daemon and for other processes, but not the
 * copying. After a failure the name is as it was. */
#ifndef PEERMAP_MODELS_H_
#define PEERMAP_MODELS_H_

/* This header is C. NOLINTBEGIN(modernize-*,performance-enum-size,readability-identifier-naming) */
#include "names.h"

#ifdef __cplusplus
extern "C" {
#endif

typedef struct peermap_progress_report {
  /* Called on the calling thread with the bytes copied so far, about every 50 ms and at the end. If
   * it returns anything but 0, the call stops and returns PEERMAP_DENIED. It may be NULL. */
  int (*callback)(uint64_t done, uint64_t total, void* argument);
  void* argument;
} peermap_progress_report;

typedef struct peermap_load_options {
  size_t struct_size;
  /* Default: the model's id for a folder in the Hugging Face cache, and otherwise the absolute
   * path. On a GPU it is followed by "@" and the start of that GPU's UUID. */
  const char* name;
  peermap_device device;
  /* As in peermap_publish_options. They apply only if the checkpoint is read. */
  peermap_timeout time_to_live;
  peermap_access access;
  peermap_progress_report progress;
} peermap_load_options;

/* Reads a safetensors file, the index of a sharded checkpoint, or a folder with either, and
 * publishes its tensors persistently. If the name already has those very files on that device,
 * nothing is read, and the name is woken if it is asleep. Of several callers one reads, and the
 * others wait. `info` may be NULL. */
PEERMAP_API peermap_status peermap_load(peermap_client client, const char* path,
                                        const peermap_load_options* options,
                                        peermap_timeout timeout, peermap_name_info* info);

typedef struct peermap_move_options {
  size_t struct_size;
  peermap_progress_report progress;
} peermap_move_options;

/* Moves a persistent name to host memory, and waits until its readers have unmapped its old memory.
 * Returns PEERMAP_DENIED if that memory would stay in use: by an attachment without guards, by its
 * publisher, or by another name. If only the wait times out, the name is asleep, and a further call
 * goes on waiting. */
PEERMAP_API peermap_status peermap_name_sleep(peermap_client client, const char* name,
                                              const peermap_move_options* options,
                                              peermap_timeout timeout);

/* Moves the name back to the devices that it came from. Each reader's next guard maps it at the
 * reader's old addresses. It does nothing to a name that is awake. */
PEERMAP_API peermap_status peermap_name_wake(peermap_client client, const char* name,
                                             const peermap_move_options* options,
                                             peermap_timeout timeout);

/* Copies up to `capacity` bytes of a name's metadata, without mapping its memory or waking it. So a
 * caller can tell whether a sleeping name is worth waking. `info` describes the name at that
 * moment, and its `metadata_size` is the size of the whole metadata. It waits and fails like an
 * attach. */
PEERMAP_API peermap_status peermap_name_read_metadata(peermap_client client, const char* name,
                                                      void* metadata, size_t capacity,
                                                      peermap_timeout timeout,
                                                      peermap_name_info* info);

#ifdef __cplusplus
}
#endif
/* NOLINTEND(modernize-*,performance-enum-size,readability-identifier-naming) */

#endif /* PEERMAP_MODELS_H_ */
