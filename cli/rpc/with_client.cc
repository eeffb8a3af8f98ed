#include "cli/rpc/with_client.h"

#include "console/process/daemon_socket.h"

namespace peermap::cli {

int WithClient(const CommonOptions& options, const std::function<int(const Client&)>& body) {
  const std::string socket = options.Socket();
  // Connect directly first, so that a missing daemon gives the same message as in other
  // subcommands.
  ConnectToDaemon(socket);
  try {
    return body(Client::Connect({.socket = socket, .timeout = options.timeout}));
  } catch (const Error& error) {
    throw Failure(ExitCodeOfStatus(error.code()), error.what());
  }
}

int WithStartedClient(const CommonOptions& options, const std::function<int(const Client&)>& body) {
  if (options.socket) return WithClient(options, body);
  try {
    return body(Client::Connect({.timeout = options.timeout, .autostart = true}));
  } catch (const Error& error) {
    throw Failure(ExitCodeOfStatus(error.code()), error.what());
  }
}

}  // namespace peermap::cli
