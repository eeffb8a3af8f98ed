#include "daemon/options.h"

#include <grp.h>

#include <CLI/CLI.hpp>
#include <tuple>

#include "common/socket_path.h"
#include "common/version.h"

namespace peermap::internal {

namespace {

uint32_t ReadGroup(const std::string& text) {
  // NOLINTNEXTLINE(concurrency-mt-unsafe): there is no other thread yet
  if (const group* named = getgrnam(text.c_str())) return named->gr_gid;
  if (uint32_t number = 0; CLI::detail::lexical_cast(text, number)) return number;
  throw CLI::ValidationError("--admin-group", Concat("there is no group ", Printable(text)));
}

}  // namespace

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
  app.add_flag("--detach", options->detach,
               "Go into the background, logging to SOCKET.log; succeed if a daemon runs already")
      ->excludes("--ready-fd");
  app.add_option("--idle-exit", options->idle_exit,
                 "Exit after this long with no client and no name")
      ->check(CLI::Range(0.001, 1e6).description(""))
      ->type_name("SECONDS");
  app.add_option_function<std::string>(
         "--admin-group",
         [options](const std::string& text) { options->policy.admin_group = ReadGroup(text); },
         "Its members see and revoke everyone's objects, as root does")
      ->type_name("NAME|GID");
  Limits& limits = options->policy.limits;
  for (const auto& [name, limit, what] :
       {std::tuple("connections", &limits.connections, "Connections, and clients"),
        std::tuple("objects", &limits.objects, "Exported allocations, ranges and events"),
        std::tuple("holds", &limits.holds, "Objects held, summed over clients"),
        std::tuple("descriptors", &limits.descriptors, "Descriptors of exported objects"),
        std::tuple("notices", &limits.notices, "Notices that clients have not read")}) {
    app.add_option(Concat("--max-", name, "-per-user"), *limit, what)
        ->check(CLI::PositiveNumber.description(""))
        ->capture_default_str()
        ->group("QUOTAS");
  }
  for (const auto& [name, limit, what] :
       {std::tuple("persistent", &limits.persistent_bytes, "Memory that persistent names keep"),
        std::tuple("metadata", &limits.metadata_bytes, "The metadata of names")}) {
    const std::string flag = Concat("--max-", name, "-bytes-per-user");
    const auto store = [flag, limit](const std::string& text) {
      const std::optional<uint64_t> size = ParseSize(text);
      if (!size) throw CLI::ValidationError(flag, "give a size, such as 4096 or 80GiB");
      *limit = *size;
    };
    app.add_option_function<std::string>(flag, store, what)
        ->type_name("SIZE")
        ->default_str(HumanSize(*limit))
        ->group("QUOTAS");
  }
  try {
    app.parse(argc, argv);
  } catch (const CLI::ParseError& error) {
    return app.exit(error) == 0 ? 0 : kUsageError;
  }
  return std::nullopt;
}

}  // namespace peermap::internal
