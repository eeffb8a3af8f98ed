#include "client/memory/client.h"

#include <chrono>

#include "common/socket_path.h"

namespace peermap::internal {
namespace {

constexpr auto kConnectingTime = std::chrono::seconds(2);

}  // namespace

Client::Client(std::unique_ptr<Connection> connection)
    : connection_(std::move(connection)),
      exporter_(*connection_, self_,
                [this](const Range& range) { return importer_.TokenFor(range); }),
      importer_(*connection_, exporter_, self_) {}

Result<std::shared_ptr<Client>> Client::Open(const std::string& path) {
  PEERMAP_LET(auto connection, Connection::Open(path));
  const std::shared_ptr<Client> client(new Client(std::move(connection)));
  client->self_ = client;
  client->connection_->SetListener(
      [self = client.get()](const Notice& notice) { self->OnNotice(notice); });
  return client;
}

void Client::OnNotice(const Notice& notice) {
  switch (notice.reason) {
    case Notice::Reason::kWithdrawn:
    case Notice::Reason::kOwnerLost:
      importer_.OnGone(notice.ids);
      break;
    case Notice::Reason::kDrained:
      exporter_.OnDrained(notice.ids);
      break;
    case Notice::Reason::kNone:
      break;
  }
}

Status Client::Ping(Deadline deadline) {
  std::unique_lock lock(ping_mutex_);
  if (!ping_ || !connection_->IsLatest(*ping_)) ping_ = connection_->Start(internal::Ping{});
  const std::shared_ptr<Call> call = std::move(ping_);
  lock.unlock();
  const Status status = connection_->Wait(*call, deadline);
  lock.lock();
  if (status.code() == Code::kTimeout) ping_ = call;
  return status;
}

Status Client::Trim(Deadline deadline) {
  exporter_.WithdrawFreed();
  importer_.DropIdle(false);
  const auto flush = [&] {
    // A close can lead to a free, which is queued behind it.
    return Background().Flush(deadline) && Background().Flush(deadline)
               ? Status()
               : Fail(Code::kTimeout,
                      "closing is still waiting for this process's queued GPU work");
  };
  PEERMAP_TRY(flush());
  importer_.SendReleases();
  // Without a daemon nothing is pinned there.
  if (const Status heard = Ping(deadline); heard.code() == Code::kTimeout) return heard;
  return flush();
}

Result<std::shared_ptr<Client>> Clients::Connect(const std::string& path, Deadline deadline) {
  PEERMAP_LET(const std::string socket, SocketIdentity(path));
  std::shared_ptr<Client> client;
  std::unique_lock lock(mutex_);
  std::erase_if(by_socket_, [](const auto& known) { return known.second.client.expired(); });
  auto [known, end] = by_socket_.equal_range(socket);
  for (; known != end && !client; ++known) {
    client = known->second.client.lock();
    // An attempt that failed between two polls has yet to be reported.
    if (client && client->connection().lost() && !known->second.connecting) client = nullptr;
  }
  const bool joined = client != nullptr;
  if (!joined) {
    PEERMAP_LET(client, Client::Open(path));
    by_socket_.emplace(socket, Known{.client = client});
  }
  lock.unlock();
  const Status ready = client->connection().AwaitReady(deadline);
  lock.lock();
  for (auto& [name, entry] : by_socket_) {
    if (entry.client.lock() != client) continue;
    const bool first_timeout = ready.code() == Code::kTimeout && !entry.connecting;
    if (ready.code() != Code::kTimeout) entry.connecting = nullptr;
    if (!first_timeout) continue;
    entry.connecting = client;
    Background().PostAfter(kConnectingTime, [this, weak = entry.client] {
      const std::shared_ptr<Client> expired = weak.lock();
      const std::scoped_lock relock(mutex_);
      for (auto& other : by_socket_) {
        if (other.second.connecting == expired) other.second.connecting = nullptr;
      }
    });
  }
  // An earlier call's failure may be old news, so a caller with time left tries for itself.
  if (joined && !ready.ok() && !deadline.passed()) {
    lock.unlock();
    return Connect(path, deadline);
  }
  PEERMAP_TRY(ready);
  ++client->handles_;
  return client;
}

void Clients::Disconnect(Client& client) {
  const std::scoped_lock lock(mutex_);
  if (--client.handles_ > 0) return;
  client.exporter().WithdrawAll();
  client.importer().DropIdle(true);
}

std::vector<std::shared_ptr<Client>> Clients::All() {
  std::vector<std::shared_ptr<Client>> all;
  const std::scoped_lock lock(mutex_);
  for (const auto& [socket, known] : by_socket_) {
    if (auto client = known.client.lock()) all.push_back(std::move(client));
  }
  return all;
}

}  // namespace peermap::internal
