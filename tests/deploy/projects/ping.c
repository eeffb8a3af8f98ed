/* A C program that reaches the daemon with nothing but the package's header and library. */
#include <peermap.h>
#include <stdio.h>

int main(void) {
  const peermap_timeout timeout = PEERMAP_SECONDS(60);
  peermap_client client;
  if (peermap_connect(NULL, timeout, &client) != PEERMAP_OK ||
      peermap_ping(client, timeout) != PEERMAP_OK || peermap_disconnect(client) != PEERMAP_OK) {
    fprintf(stderr, "%s\n", peermap_last_error());
    return 1;
  }
  puts("it works");
  return 0;
}
