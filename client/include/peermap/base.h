/* Statuses, devices and tokens. A part of peermap.h. */
#ifndef PEERMAP_BASE_H_
#define PEERMAP_BASE_H_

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
  PEERMAP_STALE = 2,       /* The token's object was freed or replaced, or its owner is gone. */
  PEERMAP_DENIED = 3,      /* The owner has not admitted this user. */
  PEERMAP_TIMEOUT = 4,     /* Not finished yet; the call may be repeated. */
  PEERMAP_PEER_LOST = 5,   /* The process that was waited for has died. */
  PEERMAP_UNAVAILABLE = 6, /* There is no daemon. */
  /* The token is from another node, boot or daemon, or its GPU is not visible to this process. */
  PEERMAP_UNREACHABLE = 7,
  PEERMAP_UNSUPPORTED = 8, /* The memory, device or driver does not support the operation. */
  PEERMAP_EXHAUSTED = 9,   /* Out of memory, descriptors, or some other limit. */
  PEERMAP_DRIVER_ERROR = 10,
  PEERMAP_INTERNAL = 11,
  PEERMAP_NOT_FOUND = 12 /* There is no such name. */
} peermap_status;

/* Returns "STALE" for PEERMAP_STALE, and so on. The text is static. */
PEERMAP_API const char* peermap_status_name(peermap_status status);

/* Returns the message of the calling thread's last failed call. The text is valid until the
 * thread's next call into peermap. */
PEERMAP_API const char* peermap_last_error(void);

/* The release of these headers. */
#define PEERMAP_VERSION_MAJOR 0
#define PEERMAP_VERSION_MINOR 2
#define PEERMAP_VERSION_PATCH 0

/* The library's release, as "major.minor.patch". */
PEERMAP_API const char* peermap_version(void);

/* A duration in nanoseconds. A negative timeout never expires. */
typedef int64_t peermap_timeout;
#define PEERMAP_FOREVER ((peermap_timeout) - 1)
#define PEERMAP_MILLISECONDS(n) ((peermap_timeout)((n) * 1000000LL))
#define PEERMAP_SECONDS(n) ((peermap_timeout)((n) * 1000000000LL))

/* ---- Devices ---- */

typedef enum peermap_backend {
  /* As an argument, this selects the current GPU, or the first GPU if none is current. It selects
   * the host only if there is no GPU. If a GPU's driver fails, the call returns that error. */
  PEERMAP_BACKEND_DEFAULT = 0,
  PEERMAP_BACKEND_HOST = 1,
  PEERMAP_BACKEND_CUDA = 2,
  PEERMAP_BACKEND_HIP = 3
} peermap_backend;

/* A device, as the calling process numbers it. The host is ordinal 0 of PEERMAP_BACKEND_HOST.
 *
 * A call that names a GPU uses the calling thread's context if that context is on the GPU.
 * Otherwise it uses the GPU's primary context, which is the context that the runtime API uses. */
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

/* Counts a backend's devices. Returns PEERMAP_UNSUPPORTED if the backend's driver is missing or
 * finds no device. */
PEERMAP_API peermap_status peermap_device_count(peermap_backend backend, int32_t* count);

/* Describes a device, without making a context on it. */
PEERMAP_API peermap_status peermap_device_get_info(peermap_device device,
                                                   peermap_device_info* info);

/* Which devices must see the data that a network adapter has written into a device's memory. */
typedef enum peermap_scope {
  PEERMAP_SCOPE_NONE = 0,
  PEERMAP_SCOPE_OWNER = 1, /* Only the device that owns the memory. */
  PEERMAP_SCOPE_ALL_DEVICES = 2
} peermap_scope;

/* What a device can do. Each field after `struct_size` is 1 or 0. */
typedef struct peermap_capabilities {
  size_t struct_size;   /* Set by the caller. */
  int32_t ipc;          /* Its memory and events can be shared between processes. */
  int32_t peer_to_peer; /* It can reach every other device of its backend that the process sees. */
  int32_t small_copies; /* GDRCopy is available for it. */
  int32_t flush_needed_for_owner;
  int32_t flush_needed_for_all_devices;
  int32_t can_flush;
  int32_t can_flush_in_stream;
} peermap_capabilities;

/* Reports a device's capabilities, without making a context on it. */
PEERMAP_API peermap_status peermap_device_get_capabilities(peermap_device device,
                                                           peermap_capabilities* capabilities);

/* Sets `*can` to 1 if work on `device` can use memory that lies on `peer`, else to 0. */
PEERMAP_API peermap_status peermap_device_can_access_peer(peermap_device device,
                                                          peermap_device peer, int* can);

/* Waits for the queued work of every stream on a GPU, and blocks other threads' launches meanwhile,
 * as cudaFree does. Unlike cudaDeviceSynchronize, it leaves graph captures intact. */
PEERMAP_API peermap_status peermap_device_synchronize(peermap_device device);

/* ---- Tokens ---- */

/* Identifies a range of an allocation, or an event, a timeline, a channel or a tracked buffer. A
 * token never refers to a later allocation at the same address. It is plain bytes that can be
 * copied and sent freely, but send it only to processes that may use the memory. */
typedef struct peermap_token {
  uint8_t bytes[64];
} peermap_token;

/* Room for a token's text and its terminating NUL. */
#define PEERMAP_TOKEN_TEXT_SIZE 96

/* Writes the token as text that is safe in JSON, a URL or a command line. */
PEERMAP_API peermap_status peermap_token_to_text(const peermap_token* token,
                                                 char text[PEERMAP_TOKEN_TEXT_SIZE]);

/* Parses the output of peermap_token_to_text. Surrounding white space and quotes are ignored. */
PEERMAP_API peermap_status peermap_token_from_text(const char* text, peermap_token* token);

/* Checks `size` received bytes, and copies them if they are one whole token. */
PEERMAP_API peermap_status peermap_token_from_bytes(const void* bytes, size_t size,
                                                    peermap_token* token);

/* Sets `*same` to 1 if both tokens refer to the same allocation or the same event, and to 0
 * otherwise. Their ranges and loans are ignored. A later allocation at the same address counts as a
 * different allocation. */
PEERMAP_API peermap_status peermap_token_compare(const peermap_token* a, const peermap_token* b,
                                                 int* same);

#ifdef __cplusplus
}
#endif
/* NOLINTEND(modernize-*,performance-enum-size,readability-identifier-naming) */

#endif /* PEERMAP_BASE_H_ */
