// The command's only file that includes gRPC, which is slow to compile.
#include "cli/daemon_calls.h"

#include <grpcpp/create_channel_posix.h>

#include <algorithm>
#include <cctype>
#include <memory>
#include <tuple>

#include "cli/daemon_socket.h"
#include "cli/failure.h"
#include "cli/text.h"
#include "cli/worker.h"
#include "peermap/v1/peermap.grpc.pb.h"

namespace peermap::cli {
namespace {

// One call on a connection of its own.
class Call {
 public:
  // Connecting by hand tells a missing daemon from a forbidden one, and takes any path.
  Call(const std::string& socket, std::chrono::nanoseconds timeout)
      : socket_(socket), timeout_(timeout) {
    const int fd = ConnectToDaemon(socket).Release();
    grpc::ChannelArguments arguments;
    arguments.SetMaxReceiveMessageSize(-1);
    stub_ = v1::PeermapService::NewStub(
        grpc::CreateCustomInsecureChannelFromFd("localhost", fd, arguments));
    context_ = std::make_unique<grpc::ClientContext>();
    context_->set_deadline(std::chrono::system_clock::now() + timeout);
  }

  v1::PeermapService::Stub& stub() { return *stub_; }
  grpc::ClientContext* context() { return context_.get(); }

  void Check(const grpc::Status& status) const {
    const std::string daemon = "the daemon at " + socket_;
    switch (status.error_code()) {
      case grpc::OK:
        return;
      case grpc::INVALID_ARGUMENT:
        throw Failure(kExitUsage, status.error_message());
      case grpc::NOT_FOUND:
        throw Failure(kExitNoObject, status.error_message() + "; `peermap dump` lists the ids");
      case grpc::PERMISSION_DENIED:
        throw Failure(kExitDenied, status.error_message());
      case grpc::DEADLINE_EXCEEDED:
        throw Failure(kExitTimeout, daemon + " did not answer within " +
                                        HumanDuration(static_cast<double>(timeout_.count())) +
                                        "; it may be paused. --timeout allows longer");
      case grpc::UNAVAILABLE:
        throw Failure(kExitNoDaemon,
                      daemon + " hung up, or is not peermapd: " + status.error_message());
      default:
        throw Failure(kExitFailed, daemon + " refused: " + status.error_message());
    }
  }

 private:
  std::string socket_;
  std::chrono::nanoseconds timeout_;
  std::unique_ptr<v1::PeermapService::Stub> stub_;
  std::unique_ptr<grpc::ClientContext> context_;
};

// "legacy" for "KIND_LEGACY". A value that this release does not know has an empty name.
std::string EnumWord(std::string_view name) {
  if (name.empty()) return "unknown";
  std::string word(name.substr(name.rfind('_') + 1));
  for (char& c : word) c = static_cast<char>(std::tolower(c));
  return word;
}

Process ToProcess(const v1::Process& process) {
  return {process.client(), process.pid(), process.uid(), process.name()};
}

Object ToObject(const v1::DumpResponse::ObjectEntry& entry) {
  Object object{.id = entry.id(),
                .kind = EnumWord(v1::Kind_Name(entry.kind())),
                .state = EnumWord(v1::State_Name(entry.state())),
                .device = entry.device(),
                .device_uuid = entry.device_uuid(),
                .base = entry.base(),
                .size = entry.size(),
                .owner = ToProcess(entry.owner()),
                .parts = {entry.parts().begin(), entry.parts().end()},
                .names = {entry.names().begin(), entry.names().end()}};
  for (const auto& loan : entry.loans()) {
    object.loans.push_back({loan.offset(), loan.size(), loan.untaken(), loan.taken()});
  }
  for (const auto& holder : entry.holders()) {
    object.holders.push_back({ToProcess(holder.process()), holder.views()});
  }
  std::ranges::sort(object.holders, {}, [](const Holder& holder) { return holder.process.pid; });
  return object;
}

void Append(const v1::DumpResponse& response, Dump* dump) {
  for (const auto& entry : response.objects()) {
    if (entry.kind() == v1::KIND_EVENT) {
      dump->events.push_back(ToObject(entry));
    } else if (entry.kind() == v1::KIND_RANGE) {
      dump->ranges.push_back(ToObject(entry));
    } else if (entry.kind() != v1::KIND_POOL_ROOT) {
      dump->allocations.push_back(ToObject(entry));
    }
  }
  for (const auto& entry : response.clients()) {
    dump->clients.push_back(
        {ToProcess(entry.process()), entry.connected(), entry.exports(), entry.holds()});
    for (const v1::Policy& policy : entry.policies()) {
      dump->clients.back().policies.push_back(
          {EnumWord(v1::Policy::PeerToPeer_Name(policy.peer_to_peer())),
           EnumWord(v1::Policy::Choice_Name(policy.device_api())),
           EnumWord(v1::Policy::Choice_Name(policy.small_copies())), policy.small_copy_limit()});
    }
  }
}

void Sort(Dump* dump) {
  for (auto* objects : {&dump->allocations, &dump->ranges, &dump->events}) {
    std::ranges::sort(*objects, {}, [](const Object& object) {
      return std::tie(object.device, object.owner.pid, object.owner.client, object.base, object.id);
    });
  }
  std::ranges::sort(dump->clients, {}, [](const ClientEntry& entry) {
    return std::tie(entry.process.pid, entry.process.client);
  });
}

}  // namespace

DaemonInfo FetchInfoApart(const std::string& socket, std::chrono::nanoseconds timeout) {
  constexpr std::chrono::seconds kStartUp{30};
  Worker caller({"the call to the daemon", timeout + kStartUp}, [&](const Link& parent) {
    Call call(socket, timeout);
    v1::GetInfoResponse response;
    call.Check(call.stub().GetInfo(call.context(), v1::GetInfoRequest(), &response));
    parent.SendText(response.version());
    parent.Send(response.pid());
  });
  return {caller.ReceiveText(), caller.Receive<int32_t>()};
}

Dump FetchDump(const std::string& socket, std::chrono::nanoseconds timeout,
               const DumpFilter& filter) {
  v1::DumpRequest request;
  // The protocol carries only UTF-8.
  request.set_device(Printable(filter.device));
  request.set_pid(filter.pid);

  Call call(socket, timeout);
  const auto reader = call.stub().Dump(call.context(), request);
  Dump dump;
  for (v1::DumpResponse response; reader->Read(&response);) Append(response, &dump);
  call.Check(reader->Finish());
  Sort(&dump);
  return dump;
}

std::vector<Process> Revoke(const std::string& socket, std::chrono::nanoseconds timeout,
                            uint64_t id) {
  v1::RevokeRequest request;
  request.set_id(id);
  Call call(socket, timeout);
  v1::RevokeResponse response;
  call.Check(call.stub().Revoke(call.context(), request, &response));
  std::vector<Process> holders;
  for (const v1::Process& holder : response.holders()) holders.push_back(ToProcess(holder));
  std::ranges::sort(holders, {}, &Process::pid);
  return holders;
}

}  // namespace peermap::cli
