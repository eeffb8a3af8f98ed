#include "daemon/options.h"

#include <CLI/CLI.hpp>

#include "common/socket_path.h"
#include "common/version.h"

namespace peermap::internal {

std::optional<int> ParseOptions(int argc, char** argv, Options* options) {
  constexpr int kUsageError = 2;
  CLI::App app("The per-node daemon through which processes share GPU memory.", "peermapd");
  app.set_version_flag("--version", Concat("peermapd ", kVersion));
  options->socket = DefaultListenPath();
  app.add_option("--socket", options->socket,
                 "Where to listen. Default: $PEERMAP_SOCKET, else the node's socket for root, "
                 "else the user's")
      ->type_name("PATH");
  app.add_option("--log-level", options->log_level, "The least that is logged to standard error")
      ->transform(CLI::IsMember({"debug", "info", "warn", "warning", "error"}, CLI::ignore_case))
      ->envname("PEERMAP_LOG_LEVEL")
      ->capture_default_str();
  app.add_option("--ready-fd", options->ready_fd,
                 "Once serving, write a newline to this descriptor and close it")
      ->check(CLI::NonNegativeNumber);
  try {
    app.parse(argc, argv);
  } catch (const CLI::ParseError& error) {
    return app.exit(error) == 0 ? 0 : kUsageError;
  }
  return std::nullopt;
}

}  // namespace peermap::internal
