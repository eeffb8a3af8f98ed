#include "daemon/config/options.h"

#include <unistd.h>

#include <CLI/CLI.hpp>
#include <iostream>

#include "common/base/version.h"
#include "common/os/environment.h"
#include "daemon/config/config_file.h"
#include "daemon/config/values.h"

namespace peermap::internal {
namespace {

constexpr int kUsageError = 2;

constexpr const char* kFooter =
    R"(Each setting and quota is also a variable, such as PEERMAP_LOG_LEVEL, and a key
of the file, which peermapd.conf(5) describes. A flag beats a variable, which
beats the file.

Examples:
  peermapd                                   serve until SIGTERM
  peermapd --config peermapd.conf --check-config
  peermapd --tenant team-a=/run/peermap/team-a/peermap.sock
  peermapd --take-over --detach              upgrade, keeping memory and settings

Exit codes: 0 stopped or taken over, 1 failed, 2 bad usage or settings.)";

// The parts of the command line that determine the settings.
struct Said {
  std::string config;
  bool config_may_be_missing = false;
  bool check = false;
  std::vector<Assignment> flags;
  std::vector<std::string> tenants;
};

// An environment file may have left spaces or a carriage return.
std::string_view Trimmed(std::string_view value) { return Strip(value, " \t\r\n"); }

void Describe(CLI::App& app, Said* said, Options* options) {
  app.get_formatter()->enable_footer_formatting(false);
  app.get_formatter()->right_column_width(50);
  app.footer(kFooter);
  app.allow_extras();
  app.set_version_flag("--version", Concat("peermapd ", kVersion));
  auto* config =
      app.add_option("--config", said->config, "The file of settings (default: $PEERMAP_CONFIG)")
          ->option_text("PATH");
  const auto if_exists = [said](const std::string& path) {
    said->config = path;
    said->config_may_be_missing = true;
  };
  app.add_option_function<std::string>("--config-if-exists", if_exists, "The same, if it is there")
      ->option_text("PATH")
      ->excludes(config);
  app.add_flag("--check-config", said->check, "Print the settings that would apply, and exit");
  auto* ready = app.add_option("--ready-fd", options->ready_fd,
                               "Once serving, write a newline to it and close it")
                    ->check(CLI::NonNegativeNumber)
                    ->option_text("FD");
  app.add_flag("--detach", options->detach,
               "Go into the background, logging to SOCKET.log; succeed if a daemon runs already")
      ->option_text(" ")
      ->excludes(ready);
  app.add_flag("--take-over", options->take_over,
               "Replace the daemon that runs, if one does, and keep its persistent memory");
  app.add_flag("--linger", options->linger,
               "Once taken over, idle until SIGTERM instead of exiting");
  app.add_flag("--as-keeper", options->as_keeper,
               "Be the keeper of that socket's daemon, as in a container of its own");
  app.add_flag("--stand-in", options->stand_in)->group("");
  for (const Setting& setting : AllSettings()) {
    const auto store = [said, &key = setting.key](const std::string& value) {
      said->flags.push_back({.origin = "--" + key, .key = key, .value = value});
    };
    app.add_option_function<std::string>("--" + setting.key, store, setting.help)
        ->option_text(setting.value_name)
        ->take_last()
        ->group(setting.key.starts_with("max-") ? "QUOTAS" : "SETTINGS");
  }
  app.add_option("--tenant", said->tenants,
                 "One more socket, with a world of its own; may be repeated")
      ->option_text("NAME=PATH")
      ->allow_extra_args(false)
      ->group("SETTINGS");
}

Status CheckExtras(const CLI::App& app) {
  const std::vector<std::string> extras = app.remaining();
  if (extras.empty()) return {};
  std::vector<std::string> flags;
  for (const CLI::Option* option : app.get_options()) {
    if (!option->get_group().empty()) flags.push_back(option->get_name());
  }
  const std::string flag = extras[0].substr(0, extras[0].find('='));
  return Misread(flag, "flag", Nearest(flag, flags));
}

Status AddTenants(const std::string& origin, const std::vector<std::string>& tenants,
                  std::vector<Assignment>* assignments) {
  for (const std::string& tenant : tenants) {
    const size_t equals = tenant.find('=');
    const std::string name(Trimmed(tenant.substr(0, equals)));
    if (equals == std::string::npos || name.empty()) {
      const bool is_path = tenant.find('/') != std::string::npos;
      return Misread(tenant, "tenant",
                     is_path ? Concat("NAME=", Strip(tenant, "=")) : name + "=PATH")
          .While(origin);
    }
    assignments->push_back(
        {origin, name, "socket", std::string(Trimmed(tenant.substr(equals + 1)))});
  }
  return {};
}

std::string ConfigPath(const Said& said) {
  return said.config.empty() ? std::string(Trimmed(Variable("PEERMAP_CONFIG"))) : said.config;
}

Result<std::vector<Assignment>> Gather(const Said& said) {
  std::vector<Assignment> assignments;
  const std::string config = ConfigPath(said);
  const bool excused =
      said.config_may_be_missing && access(config.c_str(), F_OK) != 0 && errno == ENOENT;
  if (!config.empty() && !excused) {
    PEERMAP_LET(assignments, ReadConfig(config));
  }
  for (const Setting& setting : AllSettings()) {
    const std::string name = VariableOf(setting.key);
    const std::string value = Variable(name);
    const bool overridden = std::ranges::count(said.flags, setting.key, &Assignment::key) != 0;
    if (value.empty() || overridden) continue;
    // Clients do not trim the socket's variable, so the daemon must not trim it either.
    assignments.push_back(
        {name, "", setting.key, setting.key == "socket" ? value : std::string(Trimmed(value))});
  }
  PEERMAP_TRY(AddTenants("PEERMAP_TENANTS", Split(Trimmed(Variable("PEERMAP_TENANTS")), ","),
                         &assignments));
  assignments.insert(assignments.end(), said.flags.begin(), said.flags.end());
  PEERMAP_TRY(AddTenants("--tenant", said.tenants, &assignments));
  return assignments;
}

Result<Configuration> Settle(const CLI::App& app, const Said& said, size_t most_descriptors) {
  PEERMAP_TRY(CheckExtras(app));
  Configuration made{.has_file = !ConfigPath(said).empty(), .most_descriptors = most_descriptors};
  PEERMAP_LET(made.assignments, Gather(said));
  PEERMAP_LET(made.settings, MakeSettings(made.assignments, most_descriptors));
  return made;
}

int Complain(const std::string& mistakes) {
  for (const std::string& line : Split(mistakes, "\n")) {
    std::cerr << "peermapd: " << Printable(line) << "\n";
  }
  return kUsageError;
}

}  // namespace

std::optional<int> ParseOptions(int argc, char** argv, size_t most_descriptors, Options* options) {
  CLI::App app("The per-node daemon through which processes share GPU memory.", "peermapd");
  Said said;
  Describe(app, &said, options);
  try {
    app.parse(argc, argv);
  } catch (const CLI::Success& help_or_version) {
    return app.exit(help_or_version);
  } catch (const CLI::ParseError& error) {
    return Complain(Concat(error.what(), "; see `peermapd --help`"));
  }
  Result<Configuration> settled = Settle(app, said, most_descriptors);
  if (!settled.ok()) return Complain(settled.status().message());
  options->configuration = std::move(*settled);
  if (!said.check) return std::nullopt;
  std::cout << ConfigText(options->configuration.settings) << std::flush;
  return std::cout ? 0 : 1;
}

}  // namespace peermap::internal
