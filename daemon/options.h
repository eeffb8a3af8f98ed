#ifndef PEERMAP_DAEMON_OPTIONS_H_
#define PEERMAP_DAEMON_OPTIONS_H_

#include <optional>
#include <string>

#include "daemon/registry/registry.h"

namespace peermap::internal {

struct Options {
  std::string socket;
  std::string log_level = "info";
  int ready_fd = -1;
  bool detach = false;
  // In seconds.
  std::optional<double> idle_exit;
  Policy policy;
};

// What `options` has is the default. Gives an exit status if the daemon is not to run, having
// printed the help or the mistake.
std::optional<int> ParseOptions(int argc, char** argv, Options* options);

}  // namespace peermap::internal

#endif  // PEERMAP_DAEMON_OPTIONS_H_
