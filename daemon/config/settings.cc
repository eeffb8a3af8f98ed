#include "daemon/config/settings.h"

#include <sys/sysinfo.h>

#include <algorithm>
#include <filesystem>

#include "common/os/socket_path.h"
#include "daemon/config/values.h"

namespace peermap::internal {
namespace {

using Place = Setting::Place;

// `field` returns a reference to the value in a Place.
template <typename Field, typename Read, typename Show>
Setting Define(Setting setting, Field field, Read read, Show show) {
  setting.read = [=](std::string_view text, Place place) -> Status {
    PEERMAP_LET(field(place), read(text));
    return {};
  };
  setting.show = [=](Place place) { return show(field(place)); };
  return setting;
}

std::string AsItIs(const std::string& text) { return text; }

// A limit that may be "none".
template <typename Field>
Setting DefineLimit(const std::string& key, const char* help, Field field) {
  const bool size = key.find("-bytes-") != std::string::npos;
  const auto read = [size](std::string_view text) -> Result<std::optional<size_t>> {
    if (MeansNone(text)) return std::nullopt;
    PEERMAP_LET(const size_t limit, size ? ReadSize(text) : ReadCount(text));
    return limit;
  };
  const auto show = [size](std::optional<size_t> limit) -> std::string {
    if (!limit) return "none";
    return size ? ShowSize(*limit) : ShowCount(*limit);
  };
  return Define({key, size ? "SIZE" : "N", help, true}, field, read, show);
}

std::string KeyOfTotal(const Quota& quota) { return Concat("max-", quota.name, "-per-tenant"); }

void AddQuotas(std::vector<Setting>& settings) {
  for (const auto& [limit, name, help] : kQuotas) {
    const bool size = std::string_view(name).ends_with("bytes");
    settings.push_back(Define(
        {Concat("max-", name, "-per-user"), size ? "SIZE" : "N", help, true},
        [limit](Place place) -> auto& { return place.tenant.policy.limits.*limit; },
        size ? ReadSize : ReadCount, size ? ShowSize : ShowCount));
  }
  for (size_t i = 0; i < kQuotas.size(); ++i) {
    settings.push_back(
        DefineLimit(KeyOfTotal(kQuotas.at(i)), "The total of all users",
                    [i](Place place) -> auto& { return place.tenant.policy.totals.limits.at(i); }));
  }
  settings.push_back(DefineLimit(
      "max-persistent-bytes-per-gpu", "A tenant's persistent memory on each GPU",
      [](Place place) -> auto& { return place.tenant.policy.totals.persistent_bytes_per_gpu; }));
  settings.push_back(Define(
      {"max-name-idle-time", "TIME", "Remove a persistent name that is unused this long", true},
      [](Place place) -> auto& { return place.tenant.policy.lifetimes.longest_idle; },
      ReadTimeOrNever, ShowTimeOrNever));
  settings.push_back(Define(
      {"max-name-lifetime", "TIME", "Remove a persistent name this long after its publish", true},
      [](Place place) -> auto& { return place.tenant.policy.lifetimes.longest_life; },
      ReadTimeOrNever, ShowTimeOrNever));
}

// A pod can choose its user, so by default a whole tenant gets no more than one of its users.
void SetDefaultTotals(const std::vector<Assignment>& assignments, TenantSettings& tenant) {
  for (size_t i = 0; i < kQuotas.size(); ++i) {
    const auto sets_it = [&, key = KeyOfTotal(kQuotas.at(i))](const Assignment& one) {
      return one.key == key && (one.tenant.empty() || one.tenant == tenant.name);
    };
    if (std::ranges::any_of(assignments, sets_it)) continue;
    tenant.policy.totals.limits.at(i) = tenant.policy.limits.*kQuotas.at(i).limit;
  }
}

std::vector<Setting> DefineAll() {
  std::vector<Setting> settings{
      Define(
          {"socket", "PATH", "Where to listen (default: the node's for root, else the user's)",
           true},
          [](Place place) -> auto& { return place.tenant.socket; }, ReadSocketPath, AsItIs),
      Define(
          {"log-level", "LEVEL", "debug, info (the default), warn or error"},
          [](Place place) -> auto& { return place.all.log_level; }, ReadLogLevel, AsItIs),
      Define(
          {"idle-exit", "TIME", "Exit after this long with no client and no name"},
          [](Place place) -> auto& { return place.all.idle_exit; }, ReadTimeOrNever,
          ShowTimeOrNever),
      Define(
          {"keeper", "on|off", "Start a second process that holds persistent memory (default: on)"},
          [](Place place) -> auto& { return place.all.keeper; }, ReadOnOrOff, ShowOnOrOff),
      Define(
          {"keep-after-stop", "TIME",
           "How long that memory waits for the next daemon (default: 60s)"},
          [](Place place) -> auto& { return place.all.keep_after_stop; }, ReadWait, ShowWait),
      Define(
          {"outlast-step", "on|off", "Keep a Slurm job's names from step to step (default: on)"},
          [](Place place) -> auto& { return place.all.outlast_step; }, ReadOnOrOff, ShowOnOrOff),
      Define(
          {"instance", "TEXT", "What `peermap health --own` knows this daemon by"},
          [](Place place) -> auto& { return place.all.instance; }, ReadText, AsItIs),
      Define(
          {"metrics-listen", "ADDRESS:PORT", "Serve Prometheus's /metrics there (default: off)"},
          [](Place place) -> auto& { return place.all.metrics_listen; }, ReadAddressOrOff,
          [](const std::string& address) { return address.empty() ? "off" : address; }),
      Define(
          {"admin-users", "USERS", "Who sees, revokes and removes all (default: root)", true},
          [](Place place) -> auto& { return place.tenant.policy.admins.users; }, ReadUsers,
          ShowIds),
      Define(
          {"admin-groups", "GROUPS", "The same, by group (default: none)", true},
          [](Place place) -> auto& { return place.tenant.policy.admins.groups; }, ReadGroups,
          ShowIds)};
  AddQuotas(settings);
  return settings;
}

// Returns quotas that keep a single user from taking all of these file descriptors.
Limits DefaultLimits(size_t descriptors) {
  // A client needs two sockets, a pidfd, its record and its files, plus one socket while it
  // connects.
  constexpr size_t kPerConnection = 5 + kClientFiles;
  Limits limits;
  limits.descriptors = std::clamp<size_t>(descriptors / 2, 1, limits.descriptors);
  limits.connections = std::clamp<size_t>(descriptors / 3 / kPerConnection, 1, limits.connections);
  // Half the RAM is also the default size of /dev/shm.
  if (struct sysinfo machine{}; sysinfo(&machine) == 0) {
    limits.persistent_host_bytes = machine.totalram * machine.mem_unit / 2 >> 20 << 20;
  }
  return limits;
}

Status Assign(const Assignment& assignment, Place place) {
  if (assignment.key.empty()) return {};
  std::vector<std::string> keys;
  for (const Setting& setting : AllSettings()) {
    keys.push_back(setting.key);
    if (setting.key != assignment.key) continue;
    if (!setting.per_tenant && !assignment.tenant.empty()) {
      return Fail(Code::kInvalidArgument, setting.key,
                  " is for the whole daemon; move it above the first [tenant NAME]");
    }
    return setting.read(assignment.value, place);
  }
  return Misread(assignment.key, "setting", Nearest(assignment.key, keys));
}

Status CheckTenantName(const std::string& name) {
  constexpr size_t kLongest = 63;
  if (name.size() <= kLongest &&
      name.find_first_not_of("abcdefghijklmnopqrstuvwxyz0123456789-_") == std::string::npos) {
    return {};
  }
  return Fail(Code::kInvalidArgument, "\"", Printable(name),
              "\" is no name for a tenant; use up to ", kLongest, " of a-z, 0-9, - and _");
}

Status CheckSocket(const Settings& settings, const TenantSettings& tenant) {
  if (tenant.socket.empty()) {
    return Fail(Code::kInvalidArgument, "tenant ", tenant.name,
                " has no socket; add socket = PATH");
  }
  for (const TenantSettings& other : settings.tenants) {
    if (&other == &tenant) break;
    if (other.socket != tenant.socket) continue;
    return Fail(Code::kInvalidArgument, "tenant ", tenant.name, " has the socket of ",
                other.name.empty() ? "the daemon itself" : "tenant " + other.name,
                "; give each its own");
  }
  return {};
}

}  // namespace

std::span<const Setting> AllSettings() {
  static const auto* const kSettings = new auto(DefineAll());
  return *kSettings;
}

std::string VariableOf(const std::string& key) {
  std::string name = "PEERMAP_" + key;
  for (char& c : name) c = c == '-' ? '_' : static_cast<char>(std::toupper(c));
  return name;
}

Result<Settings> MakeSettings(const std::vector<Assignment>& assignments, size_t most_descriptors) {
  std::string mistakes;
  const auto note = [&](const std::string& origin, const Status& status) {
    if (!status.ok())
      mistakes += Concat(mistakes.empty() ? "" : "\n", origin, ": ", status.message());
    return status.ok();
  };
  Settings settings{.tenants = {{}}};
  std::vector<std::string> origins{"the default socket"};
  for (const Assignment& assignment : assignments) {
    if (std::ranges::count(settings.tenants, assignment.tenant, &TenantSettings::name) != 0)
      continue;
    settings.tenants.push_back({.name = assignment.tenant, .policy = {.admins = {}}});
    origins.push_back(assignment.origin);
    note(assignment.origin, CheckTenantName(assignment.tenant));
  }
  TenantSettings& main = settings.tenants.front();
  main.socket = std::filesystem::absolute(DefaultListenPath());
  main.policy.limits = DefaultLimits(most_descriptors / settings.tenants.size());
  for (size_t i = 0; i < settings.tenants.size(); ++i) {
    TenantSettings& tenant = settings.tenants[i];
    tenant.policy.limits = main.policy.limits;
    tenant.policy.totals = main.policy.totals;
    tenant.policy.lifetimes = main.policy.lifetimes;
    bool read = true;
    for (const Assignment& assignment : assignments) {
      if (assignment.tenant != tenant.name) continue;
      read &= note(assignment.origin, Assign(assignment, {settings, tenant}));
    }
    if (!tenant.name.empty()) SetDefaultTotals(assignments, tenant);
    if (read) note(origins[i], CheckSocket(settings, tenant));
  }
  if (!mistakes.empty()) return Fail(Code::kInvalidArgument, mistakes);
  return settings;
}

}  // namespace peermap::internal
