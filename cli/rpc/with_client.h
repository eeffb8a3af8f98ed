// For the subcommands that use the library, as any program would.
#ifndef PEERMAP_CLI_RPC_WITH_CLIENT_H_
#define PEERMAP_CLI_RPC_WITH_CLIENT_H_

#include <functional>

#include "cli/args/options.h"
#include "console/output/failure.h"
#include "peermap.hpp"

namespace peermap::cli {

// Runs `body` with a connected client, and returns its result. An Error becomes a Failure.
int WithClient(const CommonOptions& options, const std::function<int(const Client&)>& body);
// The same, but it starts the user's daemon if no socket is named and none is running.
int WithStartedClient(const CommonOptions& options, const std::function<int(const Client&)>& body);

}  // namespace peermap::cli

#endif  // PEERMAP_CLI_RPC_WITH_CLIENT_H_
