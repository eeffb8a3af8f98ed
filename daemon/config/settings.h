// The daemon's settings. Each has one name, which is used for its flag, its environment variable
// and its key in the file.
#ifndef PEERMAP_DAEMON_CONFIG_SETTINGS_H_
#define PEERMAP_DAEMON_CONFIG_SETTINGS_H_

#include <chrono>
#include <functional>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "daemon/registry/registry.h"

namespace peermap::internal {

struct TenantSettings {
  // Empty for the main socket.
  std::string name;
  std::string socket;
  Policy policy;
};

struct Settings {
  // The first entry is the main socket's.
  std::vector<TenantSettings> tenants;
  std::string log_level = "info";
  std::optional<std::chrono::nanoseconds> idle_exit;
  std::string instance;
  // Whether the daemon starts a keeper, and how long the keeper waits for the next daemon after a
  // stop. An empty time means no limit.
  bool keeper = true;
  std::optional<std::chrono::nanoseconds> keep_after_stop = std::chrono::seconds(60);
  // Whether a daemon that a Slurm step has started moves into a step of its own.
  bool outlast_step = true;
  // ADDRESS:PORT, or empty.
  std::string metrics_listen;
};

struct Setting {
  // Where the setting's value is stored. `tenant` is one of the tenants in `all`.
  struct Place {
    Settings& all;
    TenantSettings& tenant;
  };

  std::string key;
  const char* value_name;
  const char* help;
  bool per_tenant = false;
  std::function<Status(std::string_view text, Place place)> read;
  std::function<std::string(Place place)> show;
};

std::span<const Setting> AllSettings();
// Returns the key's environment variable, such as PEERMAP_LOG_LEVEL for log-level.
std::string VariableOf(const std::string& key);

struct Assignment {
  // Where the assignment came from: FILE:LINE, a variable or a flag.
  std::string origin;
  std::string tenant;
  // Empty if the assignment only declares the tenant.
  std::string key;
  std::string value;
};

// Later assignments override earlier ones. The default quotas divide `most_descriptors` among the
// tenants. An error has one line for each mistake, which starts with the mistake's origin.
Result<Settings> MakeSettings(const std::vector<Assignment>& assignments, size_t most_descriptors);

// A daemon's settings, and the inputs from which they were made.
struct Configuration {
  std::vector<Assignment> assignments;
  // Whether the daemon was given a settings file. If so, it inherits no settings from its
  // predecessor.
  bool has_file = false;
  size_t most_descriptors = 0;
  Settings settings;
};

}  // namespace peermap::internal

#endif  // PEERMAP_DAEMON_CONFIG_SETTINGS_H_
