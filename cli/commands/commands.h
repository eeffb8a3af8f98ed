// The subcommands. Each returns its exit code or throws. A thrown Failure carries its own exit
// code.
#ifndef PEERMAP_CLI_COMMANDS_COMMANDS_H_
#define PEERMAP_CLI_COMMANDS_COMMANDS_H_

#include <chrono>
#include <optional>
#include <string>
#include <vector>

#include "cli/rpc/daemon_calls.h"
#include "common/os/socket_path.h"

namespace peermap::cli {

struct CommonOptions {
  // Set only by --socket.
  std::optional<std::string> socket;
  // Applies to each wait for the daemon or for a worker.
  std::chrono::nanoseconds timeout{};
  bool json = false;
  // Set only by --tenant.
  std::optional<std::string> tenant;

  std::string Socket() const { return socket ? *socket : internal::DefaultSocketPath(); }
  DaemonAddress Address() const { return {Socket(), timeout, tenant}; }
};

struct NameSelection {
  std::optional<uint32_t> user;
  // The Slurm job of the publisher.
  std::optional<std::string> job;
};

int TopCommand(const CommonOptions& options, const Filter& filter,
               std::chrono::nanoseconds interval, bool once);
// It takes one id or name, a device, or both.
int WhyCommand(const CommonOptions& options, const std::vector<std::string>& subjects,
               const std::string& device);
int StatusCommand(const CommonOptions& options);
// An empty `types` selects all types.
int WatchCommand(const CommonOptions& options, const Filter& filter, std::optional<uint64_t> id,
                 const std::vector<std::string>& types);
int DumpCommand(const CommonOptions& options, const Filter& filter);
int RevokeCommand(const CommonOptions& options, uint64_t id);
int HealthCommand(const CommonOptions& options, bool own, bool alive);
int MetricsCommand(const CommonOptions& options);
// An empty `order` sorts by tenant, user and name.
int ListCommand(const CommonOptions& options, const NameSelection& selection,
                const std::string& order);
int RemoveCommand(const CommonOptions& options, const std::vector<std::string>& texts,
                  const NameSelection& selection, bool force);
// An empty `name` stands for the default.
int LoadCommand(const CommonOptions& options, const std::string& path, const std::string& name,
                const std::optional<std::string>& device);
int MoveCommand(const CommonOptions& options, const std::vector<std::string>& names, bool sleeps);
int RunCommand(const CommonOptions& options, const std::vector<std::string>& command, bool mpi);
int DemoCommand(const CommonOptions& options, const std::optional<std::string>& device);
int DoctorCommand(const CommonOptions& options, const std::optional<std::string>& device);

}  // namespace peermap::cli

#endif  // PEERMAP_CLI_COMMANDS_COMMANDS_H_
