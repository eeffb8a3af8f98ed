// The commands that a daemon sends to a keeper, which is the small process that holds a second copy
// of the descriptors of persistent memory. The daemon sends frames of operation kKeep, and the
// keeper answers each with one key, which is 1 if a daemon has started the keeper. A starting
// daemon first reads the keeper's descriptors, as in a takeover.
#ifndef PEERMAP_DAEMON_KEEPER_PROTOCOL_H_
#define PEERMAP_DAEMON_KEEPER_PROTOCOL_H_

#include <cstddef>
#include <cstdint>
#include <string_view>

namespace peermap::internal {

// A frame's first key. Its second key is the verb's argument.
enum class KeeperVerb : uint8_t {
  // The first verb on a connection. Its descriptors, if it has any, are the daemon's program and
  // settings, from which the keeper starts a stand-in if the daemon dies.
  kAdopt = 1,
  // The argument is a tenant. The other keys are objects, each with its descriptor.
  kPut = 2,
  // Drops objects. The keys are those of kPut, and there are no descriptors.
  kDrop = 3,
  // Drops every object that has not been put on this connection.
  kSweep = 4,
  // The daemon is stopping. The argument is how many milliseconds to wait for the next daemon, or
  // UINT64_MAX for no limit.
  kStop = 5,
  // Another keeper has taken this one's place.
  kDismiss = 6,
};
inline constexpr size_t kKeeperHeadKeys = 2;

// A daemon starts a keeper by running its own program under this name. The arguments are the main
// socket's path and the name of the keeper's socket.
inline constexpr std::string_view kKeeperProgram = "peermap-keeper";
// The file descriptor of the keeper's socket, which is already listening.
inline constexpr int kKeeperListener = 3;
// Under systemd, this file descriptor is a pipe whose other end is in the service's descriptor
// store, and so is closed when the service is stopped. Otherwise it is /dev/null.
inline constexpr int kKeeperLifeline = 4;

}  // namespace peermap::internal

#endif  // PEERMAP_DAEMON_KEEPER_PROTOCOL_H_
