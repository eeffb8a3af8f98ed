// The daemon's files. Beside the main socket are <socket>.lock and the folders <socket>.clients and
// <socket>.names. Each tenant has the same two folders in <socket>.tenants. A tenant's own folder
// has only its socket, so that pods which run as the daemon's user cannot reach any record.
#ifndef PEERMAP_DAEMON_STORE_RUNTIME_FOLDER_H_
#define PEERMAP_DAEMON_STORE_RUNTIME_FOLDER_H_

#include <cstdint>
#include <string>

#include "daemon/store/folder.h"
#include "daemon/store/inheritance.h"

namespace peermap::internal {

// Creates the socket's folder if it is missing, and checks that the path is valid for a socket.
Status PrepareSocketPath(const std::string& socket_path);

// Makes this the only daemon for the socket path, for as long as the result stays open. Returns
// kUnavailable if another daemon has the lock.
Result<SharedDescriptor> LockMainSocket(const std::string& socket_path);
// The same, but waits a moment for a holder that does not serve. A killed daemon has the lock until
// it has exited, and a keeper that it was starting has it until the keeper's program has loaded.
Result<SharedDescriptor> LockMainSocketOnceFree(const std::string& socket_path);
// Whether the lock's file is still at its path.
bool IsLockInPlace(const Descriptor& lock, const std::string& socket_path);
// The lock's file says whether its holder is a stand-in: a daemon that a keeper has started, and
// that the next daemon takes over automatically.
void MarkStandIn(const Descriptor& lock, bool stands_in);
bool IsMarkedStandIn(const std::string& socket_path);

// Returns the realm, which identifies this boot and this socket. A restart does not change it.
Result<uint64_t> RealmOf(const std::string& socket_path);
TenantKey KeyOfTenant(const std::string& name);

// The files of one socket.
class RuntimeFolder {
 public:
  RuntimeFolder() = default;
  RuntimeFolder(const RuntimeFolder&) = delete;
  RuntimeFolder& operator=(const RuntimeFolder&) = delete;
  // Removes the socket, if it is this daemon's.
  ~RuntimeFolder();

  // Creates the folders that are missing. `tenant` is empty for the main socket. It may be called
  // again, even with other paths, and the realm does not change then.
  Status Open(const std::string& main_socket, const std::string& tenant,
              const std::string& socket_path);
  // Stores the realm so that the next daemon can keep it. Tokens contain the realm, which would
  // otherwise change when the socket's folder is recreated.
  Status StoreRealm() const;

  // Listens on the socket's path. It replaces a dead daemon's socket, but no other file.
  Result<Descriptor> Listen();
  // Notes that the file at the socket's path belongs to this daemon's listening socket.
  void AdoptSocket() { socket_file_ = FileIdentity::At(socket_path_); }
  // From now on the destructor removes the socket.
  void OwnSocket() { owns_socket_ = true; }
  // Whether the path still leads to this daemon.
  bool IsSocketInPlace() const {
    return socket_file_ && FileIdentity::At(socket_path_) == socket_file_;
  }

  const std::string& socket_path() const { return socket_path_; }
  uint64_t realm() const { return realm_; }
  // A hash of the boot's id.
  uint32_t boot() const { return realm_ >> 32; }
  const Folder& names() const { return names_; }
  const Folder& clients() const { return clients_; }

 private:
  std::string socket_path_;
  uint64_t realm_ = 0;
  FileIdentity socket_file_;
  bool owns_socket_ = false;
  Folder names_;
  Folder clients_;
};

}  // namespace peermap::internal

#endif  // PEERMAP_DAEMON_STORE_RUNTIME_FOLDER_H_
