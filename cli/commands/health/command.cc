// `peermap health` and `peermap metrics`, which are meant for monitoring systems.
#include <cstdlib>
#include <optional>
#include <ranges>

#include "cli/commands/commands.h"
#include "cli/rpc/daemon_calls.h"
#include "cli/rpc/with_client.h"
#include "console/output/failure.h"
#include "console/output/json.h"
#include "console/output/text.h"

namespace peermap::cli {
namespace {

std::string OwnInstance() {
  const char* value = std::getenv("PEERMAP_INSTANCE");
  const std::string_view instance = internal::Strip(value != nullptr ? value : "", " \t\r\n");
  if (instance.empty()) {
    throw Failure(kExitUsage, "--own needs PEERMAP_INSTANCE, set as it is for the daemon");
  }
  return Printable(instance);
}

std::string HealthJson(const std::string& socket, const std::optional<DaemonInfo>& info,
                       std::string_view reason) {
  Json json = Json::Object();
  json.Set("ok", reason.empty())
      .Set("reason", Json::TextOrNull(reason))
      .Set("socket", socket)
      .Set("daemon", !info ? Json()
                           : Json::Object()
                                 .Set("version", info->version)
                                 .Set("pid", info->pid)
                                 .Set("instance", Json::TextOrNull(info->instance))
                                 .Set("tenant", Json::TextOrNull(info->tenant))
                                 .Set("admin", info->admin));
  return json.text() + "\n";
}

}  // namespace

int HealthCommand(const CommonOptions& options, bool own, bool alive) {
  const std::string instance = own ? OwnInstance() : "";
  const std::string socket = options.Socket();
  std::optional<DaemonInfo> info;
  try {
    info = DaemonConnection({socket, options.timeout}).GetInfo();
    if (own && Printable(info->instance) != instance) {
      throw Failure(kExitFailed, Concat("the daemon at ", socket, " is the instance \"",
                                        info->instance, "\", not \"", instance, "\""));
    }
    // A daemon may answer and still be unable to accept a client.
    if (!alive) WithClient(options, [](const Client&) { return kExitOk; });
  } catch (const Failure& failure) {
    if (!options.json) throw;
    Print(HealthJson(socket, info, failure.what()));
    return failure.code();
  }
  if (options.json) Print(HealthJson(socket, info, ""));
  return kExitOk;
}

int MetricsCommand(const CommonOptions& options) {
  const std::string metrics = DaemonConnection(options.Address()).GetMetrics();
  std::vector<std::string> lines;
  for (const auto line : std::views::split(metrics, '\n')) {
    lines.push_back(Printable({line.begin(), line.end()}));
  }
  Print(Join(lines, "\n"));
  return kExitOk;
}

}  // namespace peermap::cli
