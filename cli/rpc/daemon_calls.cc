// The command's only file that includes gRPC, which is slow to compile.
#include "cli/rpc/daemon_calls.h"

#include <grpcpp/create_channel_posix.h>
#include <unistd.h>

#include <algorithm>
#include <utility>

#include "cli/node/processes.h"
#include "cli/node/whole_gpu.h"
#include "cli/rpc/wire.h"
#include "common/base/version.h"
#include "console/output/failure.h"
#include "console/output/text.h"
#include "console/process/daemon_socket.h"
#include "console/process/worker.h"
#include "peermap/v1/peermap.grpc.pb.h"

namespace peermap::cli {

using internal::Deadline;
using Stub = v1::PeermapService::Stub;

struct DaemonConnection::Channel {
  std::string daemon;
  std::chrono::nanoseconds timeout;
  std::function<void()> while_waiting;
  std::unique_ptr<Stub> stub;
  std::optional<std::string> tenant;
  LocalNames local;
  // The latest that the daemon has given.
  std::optional<DaemonInfo> info;
};

// One gRPC call. It has at most one operation in progress at a time.
class DaemonConnection::Call {
 public:
  explicit Call(const Channel& channel) : Call(channel, channel.tenant.value_or("*")) {}
  Call(const Channel& channel, const std::string& tenant) : channel_(channel) {
    if (!tenant.empty()) context_.AddMetadata("peermap-tenant", tenant);
  }
  Call(const Call&) = delete;
  Call& operator=(const Call&) = delete;
  ~Call() {
    queue_.Shutdown();
    void* tag = nullptr;
    for (bool ok = false; queue_.Next(&tag, &ok);) {
    }
  }

  template <typename Response, typename Start, typename Request>
  Response Ask(Start start, const Request& request) {
    const auto reader = (*channel_.stub.*start)(&context_, request, &queue_);
    Response response;
    grpc::Status status;
    reader->Finish(&response, &status, this);
    Await(Soon());
    Check(status);
    return response;
  }

  // If `endless` is set, only the first response has a deadline.
  template <typename Response, typename Start, typename Request, typename Take>
  void Stream(Start start, const Request& request, bool endless, const Take& take) {
    const auto reader = (*channel_.stub.*start)(&context_, request, &queue_, this);
    Response response;
    Deadline deadline = Soon();
    for (bool open = Await(deadline); open; deadline = endless ? Deadline::Never() : Soon()) {
      reader->Read(&response, this);
      open = Await(deadline);
      if (open) take(response);
    }
    grpc::Status status;
    reader->Finish(&status, this);
    Await(Soon());
    Check(status);
  }

  using Asker = std::function<v1::Named(v1::SessionRequest)>;

  // Joins as a client, for as long as `talk` runs. A refusal becomes a Failure.
  void Converse(const std::function<void(const Asker&)>& talk) {
    const auto stream = channel_.stub->AsyncSession(&context_, &queue_, this);
    bool open = Await(Soon());
    const auto finish = [&] {
      grpc::Status status;
      stream->Finish(&status, this);
      Await(Soon());
      Check(status);
    };
    const Asker ask = [&](v1::SessionRequest request) {
      request.set_serial(1);
      v1::SessionResponse response;
      if (open) stream->Write(request, this);
      open = open && Await(Soon());
      if (open) stream->Read(&response, this);
      open = open && Await(Soon());
      if (!open) finish();
      if (!open) throw Failure(kExitNoDaemon, channel_.daemon + " has stopped");
      if (response.has_refusal())
        throw Failure(ExitCodeOfStatus(response.refusal().code()), response.refusal().message());
      return response.named();
    };
    v1::SessionRequest greeting;
    greeting.mutable_hello()->set_min_version(internal::kMinProtocolVersion);
    greeting.mutable_hello()->set_max_version(internal::kMaxProtocolVersion);
    greeting.mutable_hello()->set_name("peermap");
    ask(greeting);
    talk(ask);
    stream->WritesDone(this);
    Await(Soon());
    finish();
  }

 private:
  Deadline Soon() const { return Deadline::In(channel_.timeout); }

  // Returns whether the operation succeeded. The operation has ended even if this function throws.
  bool Await(Deadline deadline) {
    constexpr Deadline::Duration kSlice = std::chrono::milliseconds(100);
    void* tag = nullptr;
    bool ok = false;
    try {
      while (true) {
        // Wait one more slice after the deadline. Otherwise, if this process was suspended, the
        // daemon would be blamed for the timeout.
        const bool late = deadline.passed();
        const auto slice = std::clamp(deadline.remaining(), kSlice / 10, kSlice);
        const auto until = gpr_time_from_nanos(slice.count(), GPR_TIMESPAN);
        if (queue_.AsyncNext(&tag, &ok, until) == grpc::CompletionQueue::GOT_EVENT) return ok;
        if (late) break;
        if (channel_.while_waiting) channel_.while_waiting();
      }
      throw Failure(kExitTimeout, channel_.daemon + " did not answer within " +
                                      HumanDuration(static_cast<double>(channel_.timeout.count())) +
                                      "; it may be paused. --timeout allows longer");
    } catch (...) {
      context_.TryCancel();
      queue_.Next(&tag, &ok);
      throw;
    }
  }

  void Check(const grpc::Status& status) const {
    const std::string& daemon = channel_.daemon;
    switch (status.error_code()) {
      case grpc::OK:
        return;
      case grpc::INVALID_ARGUMENT:
        throw Failure(kExitUsage, status.error_message());
      case grpc::NOT_FOUND:
        throw Failure(kExitNoObject, status.error_message() + "; `peermap dump` lists the ids");
      case grpc::PERMISSION_DENIED:
        throw Failure(kExitDenied, status.error_message());
      case grpc::UNAVAILABLE:
        // libgrpc reports a GOAWAY's ENHANCE_YOUR_CALM code only in the error message.
        if (status.error_message().find("Error code: 11") != std::string::npos) {
          throw Failure(kExitFailed, daemon + " refused: " + status.error_message());
        }
        [[fallthrough]];
      case grpc::CANCELLED:
        throw Failure(kExitNoDaemon,
                      daemon + " hung up, or is not peermapd: " + status.error_message());
      case grpc::UNIMPLEMENTED:
        throw Failure(kExitFailed, daemon + " is too old for this command; upgrade and restart it");
      default:
        throw Failure(kExitFailed, daemon + " refused: " + status.error_message());
    }
  }

  const Channel& channel_;
  grpc::CompletionQueue queue_;
  grpc::ClientContext context_;
};

DaemonConnection::DaemonConnection(const DaemonAddress& address,
                                   std::function<void()> while_waiting) {
  // Connect directly, not through gRPC, to distinguish a missing daemon from a permission error and
  // to accept any path.
  const int fd = ConnectToDaemon(address.socket).Release();
  grpc::ChannelArguments arguments;
  arguments.SetMaxReceiveMessageSize(-1);
  // A fixed window bounds what a slow reader has in memory.
  arguments.SetInt(GRPC_ARG_HTTP2_BDP_PROBE, 0);
  arguments.SetInt(GRPC_ARG_HTTP2_STREAM_LOOKAHEAD_BYTES, 1 << 20);
  channel_ = std::make_unique<Channel>(
      "the daemon at " + address.socket, address.timeout, std::move(while_waiting),
      v1::PeermapService::NewStub(
          grpc::CreateCustomInsecureChannelFromFd("localhost", fd, arguments)),
      address.tenant, LocalNames(address.timeout));
}

DaemonConnection::~DaemonConnection() = default;

DaemonInfo DaemonConnection::GetInfo() const {
  const auto info =
      Call(*channel_).Ask<v1::GetInfoResponse>(&Stub::AsyncGetInfo, v1::GetInfoRequest());
  channel_->local.SetDaemonsPidNamespace(info.pid_namespace());
  DaemonInfo& made =
      channel_->info.emplace(DaemonInfo{info.version(),
                                        info.pid(),
                                        info.instance(),
                                        info.tenant(),
                                        info.admin(),
                                        {info.tenants().begin(), info.tenants().end()}});
  made.hides_tenants = info.hides_sockets();
  made.explains = info.explains();
  if (info.hides_users())
    made.unseen.emplace_back("other users, whom only the socket's admins see");
  if (info.hides_sockets())
    made.unseen.emplace_back(
        "other tenants, which only the admins of the daemon's main socket see");
  return made;
}

DaemonInfo DaemonConnection::KnownInfo() const {
  return channel_->info ? *channel_->info : GetInfo();
}

std::vector<std::string> DaemonConnection::UnseenThrough(const Filter& filter) const {
  std::vector<std::string> unseen = KnownInfo().unseen;
  if (channel_->local.IsOwnersNumber(filter.device)) {
    unseen.emplace_back(
        "memory whose owner has another number for that GPU; without NVML or ROCm SMI, give "
        "--device the start of the UUID");
  }
  return unseen;
}

void DaemonConnection::RequireRecent(const std::string& what) const {
  if (KnownInfo().explains) return;
  throw Failure(kExitFailed,
                Concat(channel_->daemon, " is too old for ", what, "; upgrade and restart it"));
}

LocalNames& DaemonConnection::Orient() const {
  if (!channel_->info) GetInfo();
  if (!channel_->tenant.value_or("").empty()) RequireRecent("--tenant");
  channel_->local.ForgetProcesses();
  return channel_->local;
}

Usage DaemonConnection::GetUsage(const UsageQuery& query) const {
  const DaemonInfo info = GetInfo();
  LocalNames& local = Orient();
  if (query.explain) RequireRecent("`why` with a name or a device");
  const bool is_whole = query.filter.pid == 0 && query.name.empty();
  if (is_whole) local.monitor().Refresh();
  const v1::GetUsageRequest request = ToWire(query, local);
  Usage usage =
      FromWire(Call(*channel_).Ask<v1::GetUsageResponse>(&Stub::AsyncGetUsage, request), local);
  usage.viewer = geteuid();
  usage.unseen = UnseenThrough(query.filter);
  if (is_whole) {
    GpuSurvey survey = local.monitor().Latest();
    const bool lacks_tenants = info.hides_tenants || (channel_->tenant && !info.tenants.empty());
    if (lacks_tenants || !info.unseen.empty()) {
      const auto is_known_whole = [&](int32_t pid) {
        return !lacks_tenants && LocalProcess(pid).uid == usage.viewer;
      };
      KeepListedProcesses(usage, is_known_whole, &survey);
    }
    AddWholeGpus(survey, request.device(), LocalProcess, &usage);
  }
  SortUsage(&usage);
  return usage;
}

std::vector<NameEntry> DaemonConnection::ListNames() const {
  // A daemon's tenants never change, so an earlier answer will do.
  const DaemonInfo info = KnownInfo();
  LocalNames& local = Orient();
  std::vector<std::string> tenants = info.tenants;
  tenants.push_back(info.tenant);
  std::ranges::sort(tenants);
  if (channel_->tenant) tenants = {channel_->tenant->empty() ? info.tenant : *channel_->tenant};
  std::vector<NameEntry> names;
  for (const std::string& tenant : tenants) {
    Call(*channel_, tenant).Converse([&](const Call::Asker& ask) {
      v1::SessionRequest request;
      request.mutable_list_names()->set_details(true);
      for (v1::Named page; !(page = ask(request)).names().empty();) {
        std::ranges::move(FromWire(page, tenant, local), std::back_inserter(names));
        *request.mutable_list_names()->mutable_after() = page.names().rbegin()->name();
      }
    });
  }
  return names;
}

void DaemonConnection::RemoveName(const NameKey& name) const {
  Orient();
  v1::SessionRequest request;
  request.mutable_remove_name()->set_edition(name.edition);
  request.mutable_remove_name()->mutable_name()->set_text(name.text);
  request.mutable_remove_name()->mutable_name()->set_user(name.uid);
  Call(*channel_, name.tenant).Converse([&](const Call::Asker& ask) { ask(request); });
}

std::string DaemonConnection::GetMetrics() const {
  return Call(*channel_)
      .Ask<v1::GetMetricsResponse>(&Stub::AsyncGetMetrics, v1::GetMetricsRequest())
      .text();
}

void DaemonConnection::Dump(const DumpQuery& query,
                            const std::function<void(DumpPiece)>& take) const {
  LocalNames& local = Orient();
  Call(*channel_).Stream<v1::DumpResponse>(
      &Stub::AsyncDump, ToWire(query, local), /*endless=*/false,
      [&](const v1::DumpResponse& response) { take(FromWire(response, local)); });
}

std::vector<Process> DaemonConnection::Revoke(uint64_t id) const {
  v1::RevokeRequest request;
  request.set_id(id);
  LocalNames& local = Orient();
  return FromWire(Call(*channel_).Ask<v1::RevokeResponse>(&Stub::AsyncRevoke, request), local);
}

void DaemonConnection::WatchChanges(const Filter& filter,
                                    const std::function<void(const Changes&)>& take) const {
  const v1::WatchChangesRequest request = ToWire(filter, Orient());
  Call(*channel_).Stream<v1::WatchChangesResponse>(
      &Stub::AsyncWatchChanges, request, /*endless=*/true,
      [&](const v1::WatchChangesResponse& response) { take(FromWire(response, Orient())); });
  throw Failure(kExitNoDaemon, channel_->daemon + " has stopped");
}

DaemonInfo FetchInfoApart(const std::string& socket, std::chrono::nanoseconds timeout) {
  constexpr std::chrono::seconds kStartUp{30};
  Worker caller({"the call to the daemon", timeout + kStartUp}, [&](const Link& parent) {
    const DaemonInfo info = DaemonConnection({socket, timeout}).GetInfo();
    parent.SendText(info.version);
    parent.Send(info.pid);
  });
  return {caller.ReceiveText(), caller.Receive<int32_t>()};
}

}  // namespace peermap::cli
