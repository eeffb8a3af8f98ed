// The daemon's files: its socket, and beside it <socket>.lock and the folders <socket>.clients and
// <socket>.names.
#ifndef PEERMAP_DAEMON_RUNTIME_FOLDER_H_
#define PEERMAP_DAEMON_RUNTIME_FOLDER_H_

#include <cstdint>
#include <memory>
#include <string>
#include <vector>

#include "common/descriptor.h"
#include "common/protocol.h"
#include "common/status.h"
#include "daemon/registry/registry.h"

namespace peermap::internal {

class RuntimeFolder {
 public:
  // Makes the folder if need be, and becomes the one daemon of this socket path.
  static Result<std::unique_ptr<RuntimeFolder>> Claim(const std::string& socket_path);
  RuntimeFolder(const RuntimeFolder&) = delete;
  RuntimeFolder& operator=(const RuntimeFolder&) = delete;
  // Removes the socket.
  ~RuntimeFolder();

  // Replaces a dead daemon's socket, and nothing else.
  Result<Descriptor> Listen();

  // Which boot and socket this is. A restart does not change it.
  uint64_t realm() const { return realm_; }
  std::string names_path() const { return socket_path_ + ".names"; }

  // A client's life lock is an OFD lock on a file of its own, taken here and handed over. The
  // client keeps it through a mapping that neither fork nor exec carries on, so the kernel drops it
  // when the process's memory goes, in whatever namespace.
  // The file holds the client's record.
  Result<Descriptor> IssueLifeLock(const ClientRecord& record);
  // With `alone`, the earlier revocations of that owner's objects are forgotten.
  Status RecordRevoked(ObjectId id, bool alone);
  // The clients of earlier daemons that live, or may have died only just now.
  Result<std::vector<ClientRecord>> ReadSurvivors();
  bool IsLifeLockHeld(ClientId client) const;
  void RemoveLifeLock(ClientId client);

 private:
  RuntimeFolder() = default;
  Status TakeLock();
  Status OpenClients();
  std::string ReadRecord(const std::string& name) const;

  std::string socket_path_;
  uint64_t realm_ = 0;
  bool listening_ = false;
  Descriptor lock_;
  Descriptor clients_;
};

}  // namespace peermap::internal

#endif  // PEERMAP_DAEMON_RUNTIME_FOLDER_H_
