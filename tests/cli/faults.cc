// Preloaded in front of libpeermap, to break it in the way that $PEERMAP_TEST_FAULT names.
#include <dlfcn.h>
#include <unistd.h>

#include <csignal>
#include <cstdlib>
#include <string_view>

#include "peermap.h"

namespace {

bool Is(std::string_view fault) {
  const char* chosen = std::getenv("PEERMAP_TEST_FAULT");
  return chosen != nullptr && chosen == fault;
}

}  // namespace

#define PEERMAP_REAL(function) reinterpret_cast<decltype(&(function))>(dlsym(RTLD_NEXT, #function))

peermap_status peermap_device_count(peermap_backend backend, int32_t* count) {
  if (Is("driver_dies") && backend == PEERMAP_BACKEND_CUDA) raise(SIGKILL);
  return PEERMAP_REAL(peermap_device_count)(backend, count);
}

peermap_status peermap_open(peermap_client client, const peermap_token* token,
                            const peermap_open_options* options, peermap_timeout timeout,
                            peermap_view* view) {
  const bool read_only = options->flags == PEERMAP_READ_ONLY;
  if (Is("open_dies") && !read_only) raise(SIGKILL);
  while (Is("open_hangs") && !read_only) pause();

  peermap_open_options changed = *options;
  if (Is("unprotected") || Is("falsely_protected")) changed.flags = 0;
  const peermap_status status = PEERMAP_REAL(peermap_open)(client, token, &changed, timeout, view);
  if (status == PEERMAP_OK && Is("falsely_protected")) view->flags = options->flags;
  return status;
}

peermap_status peermap_stream_copy(peermap_stream stream, void* to, const void* from, size_t size) {
  return PEERMAP_REAL(peermap_stream_copy)(stream, to, from, Is("short_copy") ? size - 1 : size);
}

peermap_status peermap_event_record(peermap_event event, peermap_stream stream) {
  return Is("no_record") ? PEERMAP_OK : PEERMAP_REAL(peermap_event_record)(event, stream);
}
