// How the daemon repairs its files and replaces its keeper.
#include <unistd.h>

#include <algorithm>
#include <filesystem>

#include "common/os/socket_path.h"
#include "daemon/daemon.h"
#include "daemon/keeper/slurm_step.h"
#include "daemon/runtime/log.h"
#include "daemon/service/inherited_settings.h"
#include "daemon/store/doorbell.h"

namespace peermap::internal {
namespace {

constexpr auto kMoveAfter = std::chrono::milliseconds(500);

// Watches the socket's folder, in which only the socket and the files named after it matter.
FolderWatch::Watched AroundSocket(const std::filesystem::path& socket) {
  const std::string folder = socket.has_parent_path() ? socket.parent_path() : ".";
  return {folder, [own = socket.filename().string()](const std::string& name) {
            return name == own || name.starts_with(own + ".");
          }};
}

}  // namespace

Status Daemon::OpenKeepers() {
  // Under systemd the keeper gets no settings for a stand-in, because systemd restarts the daemon.
  Keepers::Terms terms{.main_socket = main_socket(),
                       .spawns = settings().keeper,
                       .needs_slurm_step = settings().outlast_step && options_.detach &&
                                           EndsWithSlurmStep(main_socket()),
                       .settings = manager_ == nullptr ? settings_file_ : nullptr,
                       .lifeline = store_.Lifeline()};
  return store_.WithKeepers([&](Keepers& keepers) { return keepers.Open(std::move(terms)); });
}

bool Daemon::HasNames() const {
  return std::ranges::any_of(tenants_, [](const auto& tenant) {
    return tenant->endpoint().broker.Read(
        [](const Registry& registry) { return registry.names().size() != 0; });
  });
}

Status Daemon::RepairTenants() {
  if (!IsLockInPlace(*lock_, main_socket())) {
    PEERMAP_LET(lock_, LockMainSocket(main_socket()));
    MarkStandIn(*lock_, options_.stand_in);
  }
  // One tenant's failure must not leave the others unrepaired.
  Status first;
  for (size_t i = 0; i < tenants_.size(); ++i) {
    Status repaired = tenants_[i]->Repair(main_socket(), settings().tenants[i].socket);
    if (first.ok()) first = std::move(repaired);
  }
  return first;
}

Status Daemon::RepairFiles() {
  Status tenants = RepairTenants();
  // Without the lock, the folder of keepers may be another daemon's.
  if (!IsLockInPlace(*lock_, main_socket())) return tenants;
  Status keepers = OpenKeepers();
  if (keepers.ok()) keepers = store_.WithKeepers([](Keepers& all) { return all.Repair(); });
  return tenants.ok() ? keepers : tenants;
}

Status Daemon::Repair() {
  Status status = RepairFiles();
  const RuntimeFolder& folder = tenants_.front()->folder();
  if (folder.IsSocketInPlace()) {
    move_at_.reset();
  } else if (!move_at_) {
    move_at_ = Deadline::In(kMoveAfter);
  } else if (move_at_->passed() && manager_ == nullptr) {
    // Without names, no memory becomes unreachable, so the daemon waits for its own path.
    if (!HasNames()) return status;
    status = MoveToLastingFolder().While(status.message(), ", and the daemon cannot move");
  }
  if (!doorbell_ && folder.IsSocketInPlace()) {
    // A failure is tolerable. It matters only if a second daemon starts just before a repair.
    auto doorbell = AnswerDoorbell(main_socket(), loop_, [this] { repairs_.RunNow(); });
    if (doorbell.ok()) doorbell_ = std::move(*doorbell);
  }
  // A daemon that is still starting logs to the standard error of the process that started it.
  if (options_.detach && serving_) static_cast<void>(LogTo(main_socket() + ".log"));
  const Status watched = WatchFolders();
  return status.ok() ? watched : status;
}

Status Daemon::MoveToLastingFolder() {
  // After a logout, clients look for the same file name in /tmp/peermap-UID/.
  std::string& socket = options_.configuration.settings.tenants.front().socket;
  const std::string old = socket;
  std::string path = LastingUserFolder() + std::filesystem::path(old).filename().string();
  Result<SharedDescriptor> lock = Fail(Code::kUnavailable, "");
  if (old.starts_with("/run/user/")) lock = LockMainSocket(path);
  if (!lock.ok()) {
    path = Concat(LastingUserFolder(), kMovedSocketPrefix, getpid(), ".sock");
    lock = LockMainSocket(path);
  }
  PEERMAP_TRY(lock.status());
  lock_ = *lock;
  socket = path;
  doorbell_ = nullptr;
  move_at_.reset();
  Log(Level::kWarning, "cannot listen on ", old, " again, and moves to ", path);
  PEERMAP_LET(settings_file_, WriteSettings(options_.configuration));
  return RepairFiles();
}

Status Daemon::WatchFolders() {
  std::vector<FolderWatch::Watched> folders;
  for (const auto& tenant : tenants_) {
    const RuntimeFolder& folder = tenant->folder();
    const auto is_missing = [&broker = tenant->endpoint().broker](const std::string& file) {
      return broker.IsMissing(file);
    };
    folders.push_back(AroundSocket(folder.socket_path()));
    folders.push_back({folder.names().path(), is_missing});
    folders.push_back({folder.clients().path(), is_missing});
  }
  folders.push_back({KeepersFolderOf(main_socket()), [this](const std::string& file) {
                       return store_.WithKeepers(
                           [&](const Keepers& keepers) { return keepers.Matters(file); });
                     }});
  if (tenants_.size() > 1) {
    folders.push_back({main_socket() + ".tenants", [](const std::string&) { return true; }});
  }
  return folder_watch_.Watch(folders);
}

}  // namespace peermap::internal
