/* The API as a C99 program sees it. */
#include <stddef.h>
#include <string.h>

#include "peermap.h"

#define REQUIRE(condition) \
  if (!(condition)) return __LINE__

/* Compiled programs depend on these; a struct may only grow at its end. */
static int CheckLayout(void) {
  REQUIRE(sizeof(peermap_token) == 64);
  REQUIRE(sizeof(peermap_device) == 8);
  REQUIRE(sizeof(peermap_stream) == 24);
  REQUIRE(sizeof(peermap_view) == 40);
  REQUIRE(offsetof(peermap_view, flags) == 36);
  REQUIRE(offsetof(peermap_device_info, name) == 32);
  REQUIRE(offsetof(peermap_connect_options, cache_max_bytes) == 24);
  REQUIRE(offsetof(peermap_alloc_options, kind) == 8);
  REQUIRE(offsetof(peermap_open_options, flags) == 16);
  REQUIRE(offsetof(peermap_stats, idle_bytes) == 72);
  return 0;
}

/* Gives 0 if all went well. */
int FirstFailingLineFromC(peermap_backend backend) {
  static const char kGreeting[] = "hello from C";
  const peermap_timeout timeout = PEERMAP_SECONDS(30);
  const peermap_device device = {backend, 0};
  char received[sizeof kGreeting] = "";
  peermap_client client;
  peermap_stream stream;
  peermap_token token;
  peermap_view view;
  void* data = NULL;

  REQUIRE(peermap_connect(NULL, timeout, &client) == PEERMAP_OK);
  REQUIRE(peermap_stream_create(device, &stream) == PEERMAP_OK);
  REQUIRE(peermap_alloc(device, sizeof kGreeting, NULL, &data) == PEERMAP_OK);
  REQUIRE(peermap_export(client, data, sizeof kGreeting, NULL, timeout, &token) == PEERMAP_OK);
  REQUIRE(peermap_open(client, &token, NULL, PEERMAP_FOREVER, &view) == PEERMAP_OK);
  REQUIRE(peermap_stream_copy(stream, data, kGreeting, sizeof kGreeting) == PEERMAP_OK);
  REQUIRE(peermap_stream_copy(stream, received, view.data, view.size) == PEERMAP_OK);
  REQUIRE(peermap_stream_synchronize(stream, timeout) == PEERMAP_OK);
  REQUIRE(strcmp(received, kGreeting) == 0);
  REQUIRE(peermap_close(&view) == PEERMAP_OK);
  REQUIRE(peermap_free(data) == PEERMAP_OK);
  REQUIRE(strcmp(peermap_status_name(peermap_open(client, &token, NULL, timeout, &view)),
                 "STALE") == 0);
  REQUIRE(peermap_stream_destroy(stream) == PEERMAP_OK);
  REQUIRE(peermap_disconnect(client) == PEERMAP_OK);
  return CheckLayout();
}
