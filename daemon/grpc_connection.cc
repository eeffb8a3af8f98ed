#include "daemon/grpc_connection.h"

#include <absl/log/globals.h>
#include <absl/log/initialize.h>
#include <grpc/event_engine/event_engine.h>
#include <grpcpp/ext/proto_server_reflection_plugin.h>
#include <grpcpp/grpcpp.h>
#include <grpcpp/server_posix.h>
#include <unistd.h>

#include <deque>
#include <mutex>

#include "common/version.h"
#include "daemon/dump.h"
#include "daemon/wire.h"
#include "peermap/v1/peermap.grpc.pb.h"

namespace peermap::internal {
namespace {

// A client that does not read its replies is not read either, once this many wait.
constexpr size_t kMaxUnsent = 8;
constexpr int kMaxCallsPerConnection = 16;

grpc::Status ToGrpc(const Status& status) {
  switch (status.code()) {
    case Code::kOk:
      return grpc::Status::OK;
    case Code::kInvalidArgument:
      return {grpc::StatusCode::INVALID_ARGUMENT, status.message()};
    case Code::kStale:
      return {grpc::StatusCode::NOT_FOUND, status.message()};
    case Code::kDenied:
      return {grpc::StatusCode::PERMISSION_DENIED, status.message()};
    default:
      return {grpc::StatusCode::INTERNAL, status.message()};
  }
}

grpc::ServerUnaryReactor* Finished(grpc::CallbackServerContext* context, const Status& status) {
  grpc::ServerUnaryReactor* reactor = context->DefaultReactor();
  reactor->Finish(ToGrpc(status));
  return reactor;
}

class AttachReactor final : public grpc::ServerBidiReactor<v1::AttachRequest, v1::AttachResponse>,
                            public Attachment {
 public:
  AttachReactor(Broker& broker, const Credentials& credentials)
      : Attachment(credentials), broker_(broker) {
    StartRead(&request_);
  }

  void Send(Response response, Charge charge) override {
    std::unique_lock lock(mutex_);
    if (ending_) return;
    unsent_.emplace_back(std::move(response), std::move(charge));
    Advance(std::move(lock));
  }

  void Hangup() override {
    std::unique_lock lock(mutex_);
    ending_ = true;
    Advance(std::move(lock));
  }

 private:
  void OnReadDone(bool ok) override {
    if (!ok) {
      broker_.Detach(*this);
      Hangup();
      return;
    }
    if (Result<Request> request = FromWire(request_); request.ok()) {
      broker_.Handle(*this, request_.serial(), std::move(*request));
    } else {
      Send({.serial = request_.serial(), .body = request.status()}, {});
    }
    // Clearing it would keep its memory.
    v1::AttachRequest().Swap(&request_);
    std::unique_lock lock(mutex_);
    reading_ = false;
    Advance(std::move(lock));
  }

  void OnWriteDone(bool ok) override {
    std::unique_lock lock(mutex_);
    writing_ = false;
    being_written_ = {};
    // It may have megabytes of metadata.
    if (response_.has_named()) response_.clear_named();
    if (!ok) {
      ending_ = true;
      unsent_.clear();
    }
    Advance(std::move(lock));
  }

  void OnDone() override {
    broker_.Detach(*this);
    delete this;
  }

  // Starts whatever can start. gRPC runs no reaction from inside these calls, so the lock can stay
  // held, which keeps another thread's Finish from overtaking them.
  void Advance(std::unique_lock<std::mutex> lock) {
    if (finished_) return;
    if (!writing_ && !unsent_.empty()) {
      writing_ = true;
      ToWire(unsent_.front().first, &response_);
      being_written_ = std::move(unsent_.front().second);
      unsent_.pop_front();
      StartWrite(&response_);
    }
    if (!reading_ && !ending_ && unsent_.size() < kMaxUnsent) {
      reading_ = true;
      StartRead(&request_);
    }
    if (ending_ && !writing_) {
      finished_ = true;
      lock.unlock();
      Finish(grpc::Status::OK);
    }
  }

  Broker& broker_;
  v1::AttachRequest request_;
  std::mutex mutex_;
  v1::AttachResponse response_;
  std::deque<std::pair<Response, Charge>> unsent_;
  Charge being_written_;
  bool reading_ = true;
  bool writing_ = false;
  bool ending_ = false;
  bool finished_ = false;
};

class DumpReactor final : public grpc::ServerWriteReactor<v1::DumpResponse> {
 public:
  DumpReactor(Broker& broker, const Credentials& viewer, const v1::DumpRequest& request) {
    const Result<Filter> filter = Filter::Parse(request.device(), request.pid());
    if (!filter.ok()) {
      Finish(ToGrpc(filter.status()));
      return;
    }
    dump_ = std::make_unique<Dump>(broker, viewer, *filter);
    OnWriteDone(true);
  }

 private:
  void OnWriteDone(bool ok) override {
    if (const auto piece = ok ? dump_->Next() : std::nullopt) {
      ToWire(*piece, &response_);
      StartWrite(&response_);
    } else {
      Finish(grpc::Status::OK);
    }
  }

  void OnDone() override { delete this; }

  std::unique_ptr<Dump> dump_;
  v1::DumpResponse response_;
};

class Server final : public GrpcConnection, public v1::PeermapService::CallbackService {
 public:
  Server(Descriptor socket, Credentials credentials, Broker& broker)
      : credentials_(std::move(credentials)), broker_(broker) {
    grpc::ServerBuilder builder;
    builder.RegisterService(this);
    builder.SetMaxReceiveMessageSize(kMaxRequestBytes);
    builder.AddChannelArgument(GRPC_ARG_MAX_CONCURRENT_STREAMS, kMaxCallsPerConnection);
    // No pings of any sort: a paused client answers none, and keeps its connection all the same.
    builder.AddChannelArgument(GRPC_ARG_HTTP2_BDP_PROBE, 0);
    builder.AddChannelArgument(GRPC_ARG_KEEPALIVE_TIME_MS, INT_MAX);
    builder.AddChannelArgument("grpc.http2.settings_timeout", INT_MAX);
    builder.AddChannelArgument(GRPC_ARG_HTTP2_STREAM_LOOKAHEAD_BYTES, 1 << 20);
    builder.AddChannelArgument(GRPC_ARG_ENABLE_CHANNELZ, 0);
    // Reflection is a synchronous service, with a thread that would otherwise wake to no purpose.
    builder.SetSyncServerOption(grpc::ServerBuilder::MAX_POLLERS, 1);
    builder.SetSyncServerOption(grpc::ServerBuilder::CQ_TIMEOUT_MSEC, 3'600'000);
    server_ = builder.BuildAndStart();
    if (server_) grpc::AddInsecureChannelFromFd(server_.get(), socket.Release());
  }
  Server(const Server&) = delete;
  Server& operator=(const Server&) = delete;
  ~Server() override {
    if (server_) server_->Shutdown(std::chrono::system_clock::now());
  }

  grpc::ServerBidiReactor<v1::AttachRequest, v1::AttachResponse>* Attach(
      grpc::CallbackServerContext* /*context*/) override {
    return new AttachReactor(broker_, credentials_);
  }

  grpc::ServerWriteReactor<v1::DumpResponse>* Dump(grpc::CallbackServerContext* /*context*/,
                                                   const v1::DumpRequest* request) override {
    return new DumpReactor(broker_, credentials_, *request);
  }

  grpc::ServerUnaryReactor* Revoke(grpc::CallbackServerContext* context,
                                   const v1::RevokeRequest* request,
                                   v1::RevokeResponse* response) override {
    const Result<std::vector<Process>> holders = broker_.Revoke(credentials_, request->id());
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
    return Finished(context, {});
  }

 private:
  Credentials credentials_;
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
  // Held for good, or gRPC's threads would stop and start with each lone connection.
  grpc_init();
  static const auto* const kEngine =
      new auto(grpc_event_engine::experimental::GetDefaultEventEngine());
  static_cast<void>(kEngine);
}

std::unique_ptr<GrpcConnection> GrpcConnection::Serve(Descriptor socket,
                                                      const Credentials& credentials,
                                                      Broker& broker) {
  return std::make_unique<Server>(std::move(socket), credentials, broker);
}

}  // namespace peermap::internal
