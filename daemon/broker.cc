// Requests and notices on the Attach stream.
#include "daemon/broker.h"

#include "common/random.h"
#include "daemon/log.h"

namespace peermap::internal {
namespace {

template <typename T>
Response Reply(Result<T> result) {
  if (result.ok()) return {.body = std::move(*result)};
  return {.body = result.status()};
}

}  // namespace

void Broker::Handle(Attachment& attachment, uint64_t serial, Request request) {
  const std::scoped_lock lock(mutex_);
  std::optional<Response> response;
  const auto* hello = std::get_if<Hello>(&request);
  if ((hello != nullptr) != (attachment.client_ == 0)) {
    response = {.body = Fail(Code::kInvalidArgument, "a stream starts with one Hello")};
  } else if (hello != nullptr) {
    response = Greet(attachment, *hello);
  } else {
    response = Serve(attachment.client_, std::move(request));
  }
  // Notices go first, so that a reply also says that the request's consequences are on their way.
  Deliver();
  if (!response) return;
  response->serial = serial;
  attachment.Send(std::move(*response));
}

Response Broker::Greet(Attachment& attachment, const Hello& hello) {
  // Random, so that ids from different daemons and from dead clients do not meet in an importer.
  ClientId client = 0;
  while (client == 0 || registry_.InUse(client)) client = Random<ClientId>() & kMaxClientId;
  const Result<uint32_t> version = registry_.Join(client, attachment.credentials_, hello);
  if (!version.ok()) return {.body = version.status()};

  const auto ticket = Random<Secret>();
  ties_[client] = {
      .credentials = attachment.credentials_, .attachment = &attachment, .ticket = ticket};
  attachment.client_ = client;
  Log(Level::kDebug, "client ", Hex(client, 6), " joined: PID ", attachment.credentials_.pid,
      ", user ", attachment.credentials_.uid);
  return {.body = Welcome{
              .version = *version, .client = client, .realm = folder_.realm(), .ticket = ticket}};
}

std::optional<Response> Broker::Serve(ClientId client, Request request) {
  if (const auto* acquire = std::get_if<Acquire>(&request)) {
    return Reply(registry_.Acquire(client, acquire->keys));
  }
  if (auto* batch = std::get_if<Register>(&request)) {
    // The client does not wait for the answer to its last Put, so that may still be unread.
    ServeDescriptors(client);
    return Response{.body = registry_.Register(client, std::move(batch->objects))};
  }
  if (const auto* withdraw = std::get_if<Withdraw>(&request)) {
    ServeDescriptors(client);
    registry_.Withdraw(client, withdraw->ids);
  } else if (const auto* release = std::get_if<Release>(&request)) {
    registry_.Release(client, release->ids);
  } else if (std::holds_alternative<Goodbye>(request)) {
    Remove(client, "said goodbye");
  } else {
    return Response{};
  }
  return std::nullopt;
}

void Broker::Deliver() {
  for (auto& [client, notice] : registry_.TakeNotices()) {
    const auto found = ties_.find(client);
    if (found == ties_.end() || found->second.attachment == nullptr) continue;
    found->second.attachment->Send({.body = std::move(notice)});
  }
}

}  // namespace peermap::internal
