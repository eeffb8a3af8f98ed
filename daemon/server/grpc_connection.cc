#include "daemon/server/grpc_connection.h"

#include <absl/log/globals.h>
#include <absl/log/initialize.h>
#include <grpcpp/ext/proto_server_reflection_plugin.h>
#include <grpcpp/grpcpp.h>
#include <grpcpp/server_posix.h>
#include <unistd.h>

#include "common/base/version.h"
#include "common/os/process_facts.h"
#include "daemon/server/grpc_streams.h"
#include "daemon/server/wire.h"
#include "peermap/v1/peermap.grpc.pb.h"

namespace peermap::internal {
namespace {

constexpr int kMaxCallsPerConnection = 16;

grpc::ServerUnaryReactor* Finished(grpc::CallbackServerContext* context, const Status& status) {
  grpc::ServerUnaryReactor* reactor = context->DefaultReactor();
  reactor->Finish(ToGrpc(status));
  return reactor;
}

class Server final : public GrpcConnection, public v1::PeermapService::CallbackService {
 public:
  Server(Descriptor socket, Credentials credentials, Endpoint& endpoint)
      : credentials_(std::move(credentials)), endpoint_(endpoint), broker_(endpoint.broker) {
    grpc::ServerBuilder builder;
    builder.RegisterService(this);
    builder.SetMaxReceiveMessageSize(kMaxRequestBytes);
    builder.AddChannelArgument(GRPC_ARG_MAX_CONCURRENT_STREAMS, kMaxCallsPerConnection);
    // Disable all pings, because a paused client cannot answer them but must keep its connection.
    builder.AddChannelArgument(GRPC_ARG_HTTP2_BDP_PROBE, 0);
    builder.AddChannelArgument(GRPC_ARG_KEEPALIVE_TIME_MS, INT_MAX);
    builder.AddChannelArgument("grpc.http2.settings_timeout", INT_MAX);
    builder.AddChannelArgument(GRPC_ARG_HTTP2_STREAM_LOOKAHEAD_BYTES, 1 << 20);
    builder.AddChannelArgument(GRPC_ARG_ENABLE_CHANNELZ, 0);
    // Reflection is a synchronous service, whose thread would otherwise wake up needlessly.
    builder.SetSyncServerOption(grpc::ServerBuilder::MAX_POLLERS, 1);
    builder.SetSyncServerOption(grpc::ServerBuilder::CQ_TIMEOUT_MSEC, 3'600'000);
    server_ = builder.BuildAndStart();
    if (!server_) return;
    server_->GetHealthCheckService()->SetServingStatus(v1::PeermapService::service_full_name(),
                                                       true);
    grpc::AddInsecureChannelFromFd(server_.get(), socket.Release());
  }
  Server(const Server&) = delete;
  Server& operator=(const Server&) = delete;
  ~Server() override {
    if (server_) server_->Shutdown(std::chrono::system_clock::now());
  }

  grpc::ServerBidiReactor<v1::SessionRequest, v1::SessionResponse>* Session(
      grpc::CallbackServerContext* context) override {
    return StartSession(Reach(*context));
  }

  grpc::ServerWriteReactor<v1::DumpResponse>* Dump(grpc::CallbackServerContext* context,
                                                   const v1::DumpRequest* request) override {
    return StartDump(Reach(*context), *request);
  }

  grpc::ServerWriteReactor<v1::WatchChangesResponse>* WatchChanges(
      grpc::CallbackServerContext* context, const v1::WatchChangesRequest* request) override {
    return StartWatch(Reach(*context), broker_.Admit(credentials_, Resource::kReports), *request);
  }

  grpc::ServerUnaryReactor* GetUsage(grpc::CallbackServerContext* context,
                                     const v1::GetUsageRequest* request,
                                     v1::GetUsageResponse* response) override {
    const Reached sights = Reach(*context);
    const Result<Filter> filter = FilterOf(*request);
    if (!sights.ok()) return Finished(context, sights.status());
    if (!filter.ok()) return Finished(context, filter.status());
    const UsageQuery query{*filter, request->explain(), request->name()};
    return Report(context, [=] { ToWire(MeasureUsage(*sights, query), response); });
  }

  grpc::ServerUnaryReactor* GetMetrics(grpc::CallbackServerContext* context,
                                       const v1::GetMetricsRequest* /*request*/,
                                       v1::GetMetricsResponse* response) override {
    // A tenant's pods may run as the daemon's user.
    const bool own = endpoint_.tenant.empty() && credentials_.uid == geteuid();
    if (!own && !broker_.IsAdmin(credentials_)) {
      return Finished(context, Fail(Code::kDenied, "metrics show every user's memory, and user ",
                                    credentials_.uid,
                                    " is no admin of this socket; see peermapd's --admin-users"));
    }
    return Report(context, [=, this] { response->set_text(endpoint_.metrics()); });
  }

  grpc::ServerUnaryReactor* Revoke(grpc::CallbackServerContext* context,
                                   const v1::RevokeRequest* request,
                                   v1::RevokeResponse* response) override {
    const Reached sights = Reach(*context);
    if (!sights.ok()) return Finished(context, sights.status());
    Result<std::vector<Process>> holders = Fail(Code::kStale, "");
    for (const Sight& sight : *sights) {
      if (holders.status().code() == Code::kStale)
        holders = sight.broker->Revoke(sight.viewer, request->id());
    }
    if (holders.ok()) ToWire(*holders, response);
    return Finished(context, holders.status());
  }

  grpc::ServerUnaryReactor* GetInfo(grpc::CallbackServerContext* context,
                                    const v1::GetInfoRequest* /*request*/,
                                    v1::GetInfoResponse* response) override {
    response->set_version(kVersion);
    response->set_min_protocol_version(kMinProtocolVersion);
    response->set_max_protocol_version(kMaxProtocolVersion);
    response->set_pid(getpid());
    response->set_instance(endpoint_.instance);
    response->set_tenant(endpoint_.tenant);
    // IsAdmin takes the broker's lock, so an answer shows that clients' requests can be served too.
    response->set_admin(broker_.IsAdmin(credentials_));
    response->set_pid_namespace(OwnPidNamespace());
    response->set_explains(true);
    for (const Endpoint* tenant : endpoint_.tenants) {
      if (response->admin()) response->add_tenants(tenant->tenant);
    }
    response->set_hides_sockets(!endpoint_.tenant.empty() ||
                                (!response->admin() && !endpoint_.tenants.empty()));
    response->set_hides_users(broker_.Read(
        [this](const Registry& registry) { return registry.HidesUsersFrom(credentials_); }));
    return Finished(context, {});
  }

 private:
  Reached Reach(const grpc::CallbackServerContext& context) const {
    const auto wanted = context.client_metadata().find("peermap-tenant");
    if (wanted == context.client_metadata().end()) return endpoint_.Reach(credentials_, "");
    return endpoint_.Reach(credentials_, {wanted->second.data(), wanted->second.size()});
  }

  grpc::ServerUnaryReactor* Report(grpc::CallbackServerContext* context,
                                   std::function<void()> fill) {
    Result<Charge> charge = broker_.Admit(credentials_, Resource::kReports);
    if (!charge.ok()) return Finished(context, charge.status());
    grpc::ServerUnaryReactor* reactor = context->DefaultReactor();
    endpoint_.reports.Post([=, charge = std::make_shared<Charge>(std::move(*charge))] {
      if (!context->IsCancelled()) fill();
      *charge = {};
      reactor->Finish(grpc::Status::OK);
    });
    return reactor;
  }

  Credentials credentials_;
  Endpoint& endpoint_;
  Broker& broker_;
  std::unique_ptr<grpc::Server> server_;
};

}  // namespace

void GrpcConnection::Initialize() {
  absl::InitializeLog();
  // gRPC would log every caller's mistakes.
  absl::SetStderrThreshold(absl::LogSeverityAtLeast::kFatal);
  grpc::EnableDefaultHealthCheckService(true);
  grpc::reflection::InitProtoReflectionServerBuilderPlugin();
}

std::unique_ptr<GrpcConnection> GrpcConnection::Serve(Descriptor socket,
                                                      const Credentials& credentials,
                                                      Endpoint& endpoint) {
  return std::make_unique<Server>(std::move(socket), credentials, endpoint);
}

}  // namespace peermap::internal
