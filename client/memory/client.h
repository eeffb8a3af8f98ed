#ifndef PEERMAP_CLIENT_MEMORY_CLIENT_H_
#define PEERMAP_CLIENT_MEMORY_CLIENT_H_

#include <map>
#include <memory>
#include <mutex>
#include <string>
#include <vector>

#include "client/connection/connection.h"
#include "client/memory/exporter.h"
#include "client/memory/importer.h"

namespace peermap::internal {

// This process, attached to one daemon. It lasts while it has a handle, a mapping, or an export
// that others still hold.
class Client {
 public:
  static Result<std::shared_ptr<Client>> Open(const std::string& path);
  Client(const Client&) = delete;
  Client& operator=(const Client&) = delete;
  ~Client() { connection_->SetListener(nullptr); }

  Connection& connection() const { return *connection_; }
  Exporter& exporter() { return exporter_; }
  Importer& importer() { return importer_; }

  Status Ping(Deadline deadline);
  Status Trim(Deadline deadline);

 private:
  friend class Clients;
  explicit Client(std::unique_ptr<Connection> connection);
  void OnNotice(const Notice& notice);

  std::weak_ptr<void> self_;
  std::unique_ptr<Connection> connection_;
  Exporter exporter_;
  Importer importer_;
  // Under the lock of Clients.
  size_t handles_ = 0;

  // A ping that timed out, which the next one waits for if nothing was sent in between.
  std::mutex ping_mutex_;
  std::shared_ptr<Call> ping_;
};

// The process's clients, one for each daemon. Thread-safe.
class Clients {
 public:
  // Each counts a handle.
  Result<std::shared_ptr<Client>> Connect(const std::string& path, Deadline deadline);
  void Disconnect(Client& client);

  std::vector<std::shared_ptr<Client>> All();

 private:
  struct Known {
    std::weak_ptr<Client> client;
    // Keeps a handshake going between the tries of a caller who polls.
    std::shared_ptr<Client> connecting;
  };

  std::mutex mutex_;
  // A socket has several if the older ones have lost their daemon.
  std::multimap<std::string, Known> by_socket_;
};

}  // namespace peermap::internal

#endif  // PEERMAP_CLIENT_MEMORY_CLIENT_H_
