#include "daemon/daemon.h"

#include <sys/epoll.h>
#include <sys/eventfd.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>

#include "common/os/socket_path.h"
#include "daemon/config/values.h"
#include "daemon/runtime/log.h"
#include "daemon/service/inherited_settings.h"
#include "daemon/service/takeover.h"
#include "daemon/store/doorbell.h"

namespace peermap::internal {
namespace {

Result<std::string> PathOfListener(const PassedDescriptor& passed) {
  const auto has = [&](int option, int wanted) {
    int value = 0;
    socklen_t size = sizeof value;
    return getsockopt(passed.descriptor.get(), SOL_SOCKET, option, &value, &size) == 0 &&
           value == wanted;
  };
  sockaddr_un address{};
  socklen_t size = sizeof address - 1;
  if (has(SO_DOMAIN, AF_UNIX) && has(SO_TYPE, SOCK_STREAM) && has(SO_ACCEPTCONN, 1) &&
      getsockname(passed.descriptor.get(), reinterpret_cast<sockaddr*>(&address), &size) == 0 &&
      address.sun_path[0] != '\0') {
    return address.sun_path;
  }
  return Fail(Code::kInvalidArgument, "the passed descriptor \"", passed.name,
              "\" is no listening Unix socket with a path; use ListenStream=PATH and Accept=no");
}

// Files that root left in the service's folder would keep the service from ever starting.
Status CheckNotTheServices(const std::string& socket) {
  struct stat folder{};
  if (socket != kNodeSocketPath || geteuid() != 0 ||
      stat(socket.substr(0, socket.rfind('/')).c_str(), &folder) != 0 || folder.st_uid == 0) {
    return {};
  }
  return Fail(Code::kDenied, socket, " is for the daemon of user ", folder.st_uid,
              ", who owns its folder; run `systemctl start peermap`, or give another --socket");
}

}  // namespace

Daemon::Daemon(Options options, EventLoop& loop, ServiceManager* manager,
               std::function<void()> leave)
    : options_(std::move(options)),
      loop_(loop),
      manager_(manager),
      leave_(std::move(leave)),
      repairs_(loop, [this] { return Repair(); }),
      store_(manager, loop, [this] { repairs_.Request(); }),
      folder_watch_(loop, [this] { repairs_.Request(); }) {}

Daemon::~Daemon() {
  // Stop all tenants before destroying any, because the main socket's metrics read every tenant.
  for (const auto& tenant : tenants_) tenant->Stop();
}

Status Daemon::Start(std::vector<PassedDescriptor> passed) {
  PEERMAP_TRY(CheckNotTheServices(main_socket()));
  PEERMAP_TRY(repairs_.Start());
  Inheritance inheritance;
  PEERMAP_TRY(AcceptPassed(std::move(passed), &inheritance));
  if (!FileIdentity::At(main_socket())) PEERMAP_TRY(RingDoorbell(main_socket()));
  PEERMAP_LET(std::optional<Takeover> takeover, BeginTakeover(&inheritance));

  const bool has_lock = inheritance.lock && IsLockInPlace(*inheritance.lock, main_socket());
  PEERMAP_LET(lock_, has_lock ? inheritance.lock : LockMainSocketOnceFree(main_socket()));
  PEERMAP_TRY(OpenKeepers());
  std::string remedy = "remove its names first";
  if (!takeover) {
    const auto recover = [&](Keepers& keepers) { return keepers.Recover(&inheritance); };
    PEERMAP_LET(const pid_t keeper, store_.WithKeepers(recover));
    remedy = Concat("end their keeper, PID ", keeper, ", to free all that it holds");
  }
  PEERMAP_TRY(SettleSettings(inheritance, takeover ? &*takeover : nullptr));
  PEERMAP_TRY(CheckLeftOver(inheritance, remedy));
  for (const TenantSettings& tenant : settings().tenants)
    PEERMAP_TRY(AddTenant(tenant, &inheritance));
  if (manager_ != nullptr && manager_->watchdog())
    PEERMAP_TRY(StartWatchdog(*manager_->watchdog()));
  if (!settings().metrics_listen.empty())
    PEERMAP_TRY(takeover ? ServeMetricsOnceFree() : ServeMetrics());
  if (settings().idle_exit) PEERMAP_TRY(QuitWhenIdle(*settings().idle_exit));

  if (takeover) PEERMAP_TRY(CommitTakeover(*takeover, inheritance));

  // From here on nothing may fail.
  MarkStandIn(*lock_, options_.stand_in);
  for (const auto& tenant : tenants_) tenant->Start(&inheritance, takeover.has_value());
  store_.WithKeepers([](Keepers& keepers) { keepers.Activate(); });
  repairs_.RunNow();
  serving_ = true;
  return {};
}

Result<std::optional<Takeover>> Daemon::BeginTakeover(Inheritance* inheritance) {
  const bool relieves = !options_.stand_in && IsMarkedStandIn(main_socket());
  if (has_passed_sockets_ || (!options_.take_over && !relieves)) return std::nullopt;
  return Takeover::Begin(main_socket(), inheritance);
}

Status Daemon::SettleSettings(const Inheritance& inheritance, const Takeover* takeover) {
  Configuration& configuration = options_.configuration;
  // A client that starts a daemon after a crash knows nothing of the operator's settings.
  if (inheritance.settings && (options_.take_over || options_.detach)) {
    PEERMAP_TRY(InheritSettings(*inheritance.settings, &configuration));
  } else if (!inheritance.settings && takeover != nullptr) {
    PEERMAP_TRY(CheckNoSettingIsLost(takeover->giver_pid(), configuration));
  }
  SetLogLevel(settings().log_level);
  PEERMAP_LET(settings_file_, WriteSettings(configuration));
  return OpenKeepers();
}

Status Daemon::CommitTakeover(Takeover& takeover, const Inheritance& inheritance) {
  // A daemon of the first release has no keeper and exits at the commit, so a keeper must get the
  // memory before the commit.
  const Status committed = store_.WithKeepers([&](Keepers& keepers) {
    Status status;
    if (!inheritance.settings) {
      keepers.Activate();
      for (const auto& [tenant, kept] : inheritance.kept) {
        if (status.ok()) status = keepers.Put(tenant, kept);
      }
    }
    if (status.ok()) status = takeover.Commit();
    if (!status.ok()) keepers.DismissAll();
    return status;
  });
  if (committed.ok()) Log(Level::kInfo, "took over from the daemon on ", main_socket());
  return committed;
}

void Daemon::Stop(const std::string& who) {
  Log(Level::kInfo, "stopping", who.empty() ? "" : " for ", who);
  // A record or a keeper may have been lost a moment ago, and not yet been replaced.
  if (HasNames()) {
    if (const Status repaired = RepairFiles(); !repaired.ok())
      Log(Level::kError, repaired.message());
  }
  for (const auto& tenant : tenants_) tenant->Stop();
  // systemd keeps the memory over a restart, and frees it when the service is stopped.
  const bool has_store = store_.Lifeline() != nullptr;
  const auto wait = has_store ? std::nullopt : settings().keep_after_stop;
  const bool kept = store_.WithKeepers([&](Keepers& keepers) { return keepers.Stop(wait); });
  std::string fate = "is freed";
  if (has_store) {
    fate += " unless systemd starts the daemon again";
  } else if (kept && !wait) {
    fate = "waits for the next daemon";
  } else if (kept && wait->count() != 0) {
    fate += Concat(" unless a daemon starts within ", ShowWait(wait));
  }
  for (const auto& tenant : tenants_) {
    tenant->endpoint().broker.Read([&](const Registry& registry) {
      for (const auto& [id, edition] : registry.names().editions()) {
        if (edition.listed() && edition.persistent) Log(Level::kInfo, Describe(edition), " ", fate);
      }
    });
  }
}

Status Daemon::AcceptPassed(std::vector<PassedDescriptor> passed, Inheritance* inheritance) {
  inheritance->kept = store_.Recover(&passed);
  for (PassedDescriptor& each : passed) {
    PEERMAP_LET(const std::string path, PathOfListener(each));
    const Result<uint64_t> realm = RealmOf(path);
    const auto names_it = [&](const TenantSettings& tenant) {
      const Result<uint64_t> other = RealmOf(tenant.socket);
      return other.ok() && *other == *realm;
    };
    if (!realm.ok() || std::ranges::none_of(settings().tenants, names_it)) {
      return Fail(Code::kInvalidArgument, "the socket ", path,
                  " was passed, but no setting names it; ",
                  "make it the daemon's socket or a tenant's");
    }
    inheritance->sockets[*realm] = std::make_shared<Descriptor>(std::move(each.descriptor));
    has_passed_sockets_ = true;
  }
  return {};
}

Status Daemon::AddTenant(const TenantSettings& tenant_settings, Inheritance* inheritance) {
  Tenant& tenant = *tenants_.emplace_back(
      std::make_unique<Tenant>(tenant_settings, loop_, store_, [this] { repairs_.Request(); }));
  Endpoint& endpoint = tenant.endpoint();
  endpoint.instance = settings().instance;
  if (tenant_settings.name.empty()) {
    endpoint.metrics = [this] { return MetricsText(MetricsSources()); };
    endpoint.hand_over = std::bind_front(&Daemon::AnswerTakeover, this);
  } else {
    tenants_.front()->endpoint().tenants.push_back(&endpoint);
    endpoint.metrics = [&tenant] { return MetricsText({tenant.metrics()}); };
    endpoint.hand_over = [](const Descriptor& socket, const Credentials&, const Frame&) {
      RefuseTakeover(socket, TakeoverRefusal::kTenant);
    };
  }
  return tenant.Prepare(main_socket(), tenant_settings.socket, inheritance);
}

Status Daemon::CheckLeftOver(const Inheritance& inheritance, const std::string& remedy) const {
  const auto key_of = [](const TenantSettings& tenant) { return KeyOfTenant(tenant.name); };
  for (const auto& [key, kept] : inheritance.kept) {
    if (std::ranges::count(settings().tenants, key, key_of) != 0) continue;
    const std::string what =
        Concat(kept.size(), " persistent allocations belong to a tenant that these settings lack");
    if (manager_ == nullptr)
      return Fail(Code::kInvalidArgument, what, "; add the tenant, or ", remedy);
    Log(Level::kWarning, what, "; they are kept until it is back or the service is stopped");
  }
  return {};
}

std::vector<MetricsSource> Daemon::MetricsSources() const {
  std::vector<MetricsSource> sources;
  sources.reserve(tenants_.size());
  for (const auto& tenant : tenants_) sources.push_back(tenant->metrics());
  return sources;
}

Status Daemon::ServeMetrics() {
  PEERMAP_LET(metrics_, MetricsServer::Start(settings().metrics_listen, MetricsSources()));
  Log(Level::kInfo, "serving metrics on http://", settings().metrics_listen, "/metrics");
  return {};
}

Status Daemon::ServeMetricsOnceFree() {
  // The daemon that is being taken over keeps the port until it exits.
  constexpr auto kInterval = std::chrono::milliseconds(100);
  const Deadline give_up = Deadline::In(std::chrono::seconds(30));
  PEERMAP_LET(metrics_retry_, loop_.Repeat(kInterval, [this, give_up] {
    const Status status = ServeMetrics();
    if (!status.ok() && !give_up.passed()) return;
    if (!status.ok()) Log(Level::kError, status.message());
    metrics_retry_ = nullptr;
  }));
  return {};
}

Status Daemon::StartWatchdog(Deadline::Duration time) {
  PEERMAP_LET(watchdog_, loop_.Repeat(time / 2, [this] {
    // The daemon is healthy if the loop runs and every broker's lock can be taken.
    for (const auto& tenant : tenants_) tenant->endpoint().broker.IsIdle();
    manager_->NotifyFirst("WATCHDOG=1");
  }));
  return {};
}

Status Daemon::QuitWhenIdle(Deadline::Duration time) {
  Descriptor bell = Descriptor::From([] { return eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK); });
  const int number = bell.get();
  PEERMAP_LET(idle_, loop_.Add(std::move(bell), EPOLLIN, [this, number] {
    eventfd_t rings = 0;
    eventfd_read(number, &rings);
    const auto idle = [](const auto& tenant) { return tenant->endpoint().broker.IsIdle(); };
    if (std::ranges::all_of(tenants_, idle)) loop_.Quit();
  }));
  for (const auto& tenant : tenants_) {
    tenant->endpoint().broker.CallWhenIdle(time, [number] { eventfd_write(number, 1); });
  }
  return {};
}

void Daemon::AnswerTakeover(const Descriptor& socket, const Credentials& caller,
                            const Frame& first) {
  // Root is refused too, because the daemon's own user could not read root's records afterwards.
  if (caller.uid != geteuid()) return RefuseTakeover(socket, TakeoverRefusal::kOtherUser);
  // systemd would start this daemon again.
  if (manager_ != nullptr || has_passed_sockets_)
    return RefuseTakeover(socket, TakeoverRefusal::kManaged);
  // The successor would free the memory of a name whose record has been deleted.
  if (const Status recorded = RepairTenants(); !recorded.ok()) {
    Log(Level::kError, "cannot be taken over: ", recorded.message());
    return RefuseTakeover(socket, TakeoverRefusal::kRecords);
  }
  Inheritance inheritance{.lock = lock_, .settings = settings_file_};
  std::vector<std::unique_lock<std::mutex>> locks;
  locks.reserve(tenants_.size());
  for (const auto& tenant : tenants_) locks.push_back(tenant->Bequeath(&inheritance));
  const Status status = HandOver(socket, first, inheritance);
  if (status.ok()) {
    Log(Level::kInfo, "PID ", caller.pid, " has taken over");
    store_.WithKeepers([](Keepers& keepers) { keepers.StopAskingSlurm(); });
    leave_();
  }
  Log(Level::kWarning, "PID ", caller.pid,
      " did not take over, so this daemon carries on: ", status.message());
}

}  // namespace peermap::internal
