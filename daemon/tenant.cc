#include "daemon/tenant.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include "common/os/socket_path.h"
#include "daemon/runtime/log.h"

namespace peermap::internal {
namespace {

// For kernels that report every caller as the daemon's own user. Only that user may then connect.
Status KeepOtherUsersOut(const std::string& socket) {
  constexpr const char* kWhy =
      "this kernel does not tell who a caller is, as gVisor before "
      "November 2025 does not";
  struct stat facts{};
  if (stat(socket.c_str(), &facts) != 0 || facts.st_uid != geteuid() ||
      chmod(socket.c_str(), 0600) != 0) {
    return Fail(Code::kDenied, kWhy, ", and ", socket,
                " cannot be closed to other users; give the ",
                "socket to the daemon's user, or upgrade the kernel");
  }
  Log(Level::kWarning, kWhy, "; only user ", geteuid(), " can connect to ", socket);
  return {};
}

}  // namespace

Tenant::Tenant(const TenantSettings& settings, EventLoop& loop, DescriptorStore& store,
               std::function<void()> needs_repair)
    : key_(KeyOfTenant(settings.name)),
      store_(store),
      broker_(folder_, loop, settings.name, settings.policy,
              {.check_lasting =
                   [this] { return store_.WithKeepers(std::mem_fn(&Keepers::CheckLasting)); },
               .update =
                   [this](const PersistentDescriptors& changes) {
                     return store_.Update(key_, changes);
                   }},
              std::move(needs_repair)),
      endpoint_{.broker = broker_, .tenant = settings.name},
      listener_(std::make_unique<Listener>(loop, endpoint_)) {}

Status Tenant::Listen() {
  PEERMAP_LET(Descriptor bound, folder_.Listen());
  socket_ = std::make_shared<Descriptor>(std::move(bound));
  return Accept();
}

Status Tenant::Accept() {
  if (!PeerCredentialsAreReal()) PEERMAP_TRY(KeepOtherUsersOut(folder_.socket_path()));
  // The listener accepts nothing before the loop runs.
  return listener_->Start(socket_->Duplicate());
}

Status Tenant::Prepare(const std::string& main_socket, const std::string& socket,
                       Inheritance* inheritance) {
  PEERMAP_TRY(folder_.Open(main_socket, endpoint_.tenant, socket));
  PEERMAP_LET(records_, broker_.ReadRecords(inheritance->kept.contains(key_)));
  PEERMAP_LET(const uint64_t realm, RealmOf(socket));
  const auto inherited = inheritance->sockets.extract(realm);
  // Nobody can reach an inherited socket whose file has been deleted or replaced.
  if (!inherited || ConnectSocket(socket).status().code() == Code::kUnavailable) return Listen();
  socket_ = inherited.mapped();
  fcntl(socket_->get(), F_SETFL, O_NONBLOCK);
  folder_.AdoptSocket();
  return Accept();
}

Status Tenant::Repair(const std::string& main_socket, const std::string& socket) {
  // If the socket moves, do not force clients to reconnect, because they would not find it.
  const bool stays = socket == folder_.socket_path();
  Status recorded =
      broker_.Repair([&] { return folder_.Open(main_socket, endpoint_.tenant, socket); }, stays);
  if (folder_.socket_path() == socket && !folder_.IsSocketInPlace()) {
    PEERMAP_TRY(Listen());
    Log(Level::kWarning, "the socket was gone; listening on ", socket, " again");
  }
  return recorded;
}

void Tenant::Start(Inheritance* inheritance, bool owns_socket) {
  if (owns_socket) folder_.OwnSocket();
  broker_.Restore(std::exchange(records_, {}), inheritance->kept[key_]);
  inheritance->kept.erase(key_);
}

std::unique_lock<std::mutex> Tenant::Bequeath(Inheritance* inheritance) {
  Broker::Frozen frozen = broker_.Freeze();
  if (const Result<uint64_t> realm = RealmOf(folder_.socket_path()); realm.ok()) {
    inheritance->sockets[*realm] = socket_;
  }
  if (!frozen.kept.empty()) inheritance->kept[key_] = std::move(frozen.kept);
  return std::move(frozen.lock);
}

MetricsSource Tenant::metrics() {
  return {endpoint_.tenant, &broker_, [this] {
            return store_.WithKeepers(
                [this](const Keepers& keepers) { return keepers.CountUnkept(key_); });
          }};
}

}  // namespace peermap::internal
