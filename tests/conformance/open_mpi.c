/* A walk through docs/open-mpi.md in C99. Each function gives 0, or the line that failed. */
#include "tests/conformance/open_mpi.h"

#include <string.h>

#define REQUIRE(condition) \
  if (!(condition)) return __LINE__
#define STEP(operation, call) REQUIRE((call) == PEERMAP_OK)

enum { kSize = 4096, kOffset = 256 };
static const char kText[] = "0123456789";
static const peermap_timeout kTimeout = PEERMAP_SECONDS(30);

static int DescribeMemory(peermap_device device, char* data) {
  peermap_pointer_info info = {.struct_size = sizeof info};
  peermap_capabilities capabilities = {.struct_size = sizeof capabilities};
  int can = 0;
  STEP(is_ipc_enabled, peermap_device_get_capabilities(device, &capabilities));
  STEP(device_can_access_peer, peermap_device_can_access_peer(device, device, &can));
  REQUIRE(capabilities.ipc && can);
  STEP(check_addr, peermap_pointer_get_info(&can, &info));
  REQUIRE(info.kind == PEERMAP_MEMORY_UNKNOWN && info.device.backend == PEERMAP_BACKEND_HOST);
  STEP(get_address_range, peermap_pointer_get_info(data + kOffset, &info));
  REQUIRE(info.device.backend == device.backend && info.base == data && info.size >= kSize);
  STEP(get_buffer_id, peermap_pointer_get_info(data, &info));
  REQUIRE(info.buffer_id != 0);
  return 0;
}

int SendAsOpenMpi(peermap_backend backend, void (*send)(const void* handles, size_t size)) {
  const peermap_device any = {PEERMAP_BACKEND_DEFAULT, 0};
  peermap_device_info own = {.struct_size = sizeof own};
  peermap_client client;
  peermap_stream stream;
  peermap_event event;
  peermap_token handles[4];
  void* memory = NULL;
  char* data = NULL;
  int failed = 0;
  REQUIRE(peermap_connect(NULL, kTimeout, &client) == PEERMAP_OK);
  STEP(get_device, peermap_device_get_info(any, &own));
  own.device.backend = backend;
  STEP(mem_alloc, peermap_alloc(own.device, kSize, NULL, &memory));
  data = memory;
  failed = DescribeMemory(own.device, data);
  if (failed) return failed;

  STEP(mem_copy, peermap_copy(client, data, kText, sizeof kText));
  STEP(mem_move, peermap_copy(client, data + 2, data, sizeof kText));
  STEP(create_stream, peermap_stream_create(own.device, &stream));
  STEP(mem_copy_async, peermap_stream_copy(stream, data + kOffset, data, sizeof kText + 2));
  STEP(create_event, peermap_event_create(own.device, &event));
  STEP(record_event, peermap_event_record(event, stream));
  STEP(get_ipc_handle, peermap_export(client, data + kOffset, 0, NULL, kTimeout, &handles[0]));
  REQUIRE(peermap_export(client, data, 0, NULL, kTimeout, &handles[1]) == PEERMAP_OK);
  STEP(get_ipc_event_handle, peermap_event_export(client, event, NULL, kTimeout, &handles[2]));
  REQUIRE(peermap_event_export(client, event, NULL, kTimeout, &handles[3]) == PEERMAP_OK);
  send(handles, sizeof handles);

  STEP(destroy_stream, peermap_stream_destroy(stream));
  STEP(mem_release, peermap_free(memory));
  return 0;
}

int ReceiveAsOpenMpi(peermap_backend backend, const unsigned char* handles) {
  const peermap_device device = {backend, 0};
  peermap_client client;
  peermap_token tokens[4];
  peermap_stream stream;
  peermap_event event;
  peermap_view view;
  char received[sizeof kText + 2] = "";
  int answer = 0;
  REQUIRE(peermap_connect(NULL, kTimeout, &client) == PEERMAP_OK);
  for (size_t i = 0; i < 2; ++i) {
    STEP(import_ipc_handle, peermap_token_from_bytes(handles + (64 * i), 64, &tokens[i]));
    STEP(import_ipc_event_handle,
         peermap_token_from_bytes(handles + (64 * (i + 2)), 64, &tokens[i + 2]));
  }
  STEP(compare_ipc_handles, peermap_token_compare(&tokens[0], &tokens[1], &answer));
  REQUIRE(answer == 1);
  STEP(compare_ipc_event_handles, peermap_token_compare(&tokens[2], &tokens[3], &answer));
  REQUIRE(answer == 1);
  REQUIRE(peermap_token_compare(&tokens[0], &tokens[2], &answer) == PEERMAP_OK && answer == 0);

  REQUIRE(peermap_stream_create(device, &stream) == PEERMAP_OK);
  STEP(open_ipc_handle, peermap_open(client, &tokens[0], NULL, kTimeout, &view));
  STEP(open_ipc_event_handle, peermap_event_open(client, &tokens[2], NULL, kTimeout, &event));
  STEP(wait_event, peermap_stream_wait_event(stream, event));
  REQUIRE(peermap_stream_copy(stream, received, view.data, sizeof received) == PEERMAP_OK);
  STEP(sync_stream, peermap_stream_synchronize(stream, kTimeout));
  STEP(query_event, peermap_event_query(event, &answer));
  REQUIRE(answer == 1 && strcmp(received, "010123456789") == 0);
  STEP(close_ipc_event_handle, peermap_event_destroy(event));
  STEP(close_ipc_handle, peermap_close(&view));
  return 0;
}
