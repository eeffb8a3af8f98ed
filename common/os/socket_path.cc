#include "common/os/socket_path.h"

#include <fcntl.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cstdlib>
#include <filesystem>
#include <optional>

#include "common/os/environment.h"

namespace peermap::internal {
namespace {

bool Exists(const std::string& path) { return access(path.c_str(), F_OK) == 0; }

bool HasKeeper(const std::string& socket) {
  std::error_code error;
  return !std::filesystem::is_empty(KeepersFolderOf(socket), error) && !error;
}

// Empty unless some process listens there.
Descriptor Probe(const std::string& socket) {
  const Result<sockaddr_un> address = SocketAddress(socket);
  Descriptor probe = MakeStreamSocket();
  if (!address.ok()) return {};
  const auto* generic = reinterpret_cast<const sockaddr*>(&*address);
  if (connect(probe.get(), generic, sizeof *address) != 0 && errno != EAGAIN) return {};
  return probe;
}

std::string UserFolder() {
  std::string lasting = LastingUserFolder();
  // A batch job inherits the variable from a login on another node.
  const std::string runtime = Variable("XDG_RUNTIME_DIR");
  if (!Exists(runtime)) return lasting;
  std::string folder = runtime + "/peermap/";
  if (!runtime.starts_with("/run/user/")) return folder;

  // A logout removes /run/user/UID. That folder is used only if a daemon or its keeper is there
  // already, as the user's systemd unit is, or if another user has taken the lasting folder's path.
  const std::string socket = folder + "peermap.sock";
  struct stat facts{};
  const bool taken = lstat(lasting.substr(0, lasting.size() - 1).c_str(), &facts) == 0 &&
                     (facts.st_uid != geteuid() || !S_ISDIR(facts.st_mode));
  if (taken) return folder;
  if (!Exists(socket) && !HasKeeper(socket)) return lasting;
  // A library of the first release starts its daemon there, which must not hide persistent names.
  const std::string lasting_socket = lasting + "peermap.sock";
  return HasKeeper(lasting_socket) && Probe(lasting_socket) ? lasting : folder;
}

// Slurm ends a job's processes with it, so jobs do not share a daemon that one of them started.
std::optional<std::string> JobSocketPath() {
  const std::string job = Variable("SLURM_JOB_ID");
  if (job.empty() || job.find_first_not_of("0123456789") != std::string::npos) return std::nullopt;
  return Concat(UserFolder(), "job-", job, ".sock");
}

Status NoDaemon(const std::string& path, int error) {
  const std::string shown = Printable(path);
  if (error == ENOENT || error == ECONNREFUSED || error == ENOTDIR) {
    return Fail(Code::kUnavailable, "no daemon is listening on ", shown, DescribeKeeper(path),
                "; start peermapd (`systemctl start peermap.socket`), run the job under "
                "`peermap run --`, or set PEERMAP_SOCKET");
  }
  return SystemFailure(Concat("cannot reach the daemon's socket ", shown), error,
                       error == EACCES ? Code::kDenied : Code::kUnavailable);
}

}  // namespace

std::string LastingUserFolder() { return Concat("/tmp/peermap-", geteuid(), "/"); }

std::string UserSocketPath() { return UserFolder() + "peermap.sock"; }

bool InUserFolder(const std::string& path) {
  const std::string folder = path.substr(0, path.rfind('/') + 1);
  return folder == UserFolder() || folder == LastingUserFolder();
}

std::string DefaultSocketPath() {
  if (std::string path = Variable("PEERMAP_SOCKET"); !path.empty()) return path;
  if (Exists(kNodeSocketPath)) return kNodeSocketPath;
  if (const auto job = JobSocketPath(); job && Exists(*job)) return *job;
  // With none there, name the one on which this user's daemon would listen.
  return Exists(UserSocketPath()) ? UserSocketPath() : DefaultListenPath();
}

std::optional<std::string> AutostartSocketPath() {
  if (!Variable("PEERMAP_SOCKET").empty() || Exists(kNodeSocketPath)) return std::nullopt;
  const std::optional<std::string> job = JobSocketPath();
  return job && (Exists(*job) || !ConnectSocket(UserSocketPath()).ok()) ? job : UserSocketPath();
}

std::string DefaultListenPath() {
  if (std::string path = Variable("PEERMAP_SOCKET"); !path.empty()) return path;
  return geteuid() == 0 ? kNodeSocketPath : UserSocketPath();
}

Result<sockaddr_un> SocketAddress(const std::string& path) {
  sockaddr_un address{.sun_family = AF_UNIX};
  if (path.empty()) return Fail(Code::kInvalidArgument, "the socket path is empty");
  if (path.size() >= sizeof address.sun_path) {
    return Fail(Code::kInvalidArgument, "the socket path is too long: ", Printable(path), " has ",
                path.size(), " bytes, and a Unix socket's may have ", sizeof address.sun_path - 1,
                "; choose a shorter one");
  }
  path.copy(address.sun_path, path.size());
  return address;
}

Descriptor MakeStreamSocket() {
  return Descriptor::From(
      [] { return socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0); });
}

ucred PeerOf(const Descriptor& socket) {
  ucred peer{.uid = static_cast<uid_t>(-1)};
  socklen_t size = sizeof peer;
  getsockopt(socket.get(), SOL_SOCKET, SO_PEERCRED, &peer, &size);
  return peer;
}

bool PeerCredentialsAreReal() {
  // A socket that is not connected has no peer.
  const Descriptor lone =
      Descriptor::From([] { return socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0); });
  ucred peer{};
  socklen_t size = sizeof peer;
  return getsockopt(lone.get(), SOL_SOCKET, SO_PEERCRED, &peer, &size) != 0 || peer.pid == 0;
}

Result<Descriptor> ConnectSocket(const std::string& path) {
  PEERMAP_LET(const sockaddr_un address, SocketAddress(path));
  Descriptor connection = MakeStreamSocket();
  if (!connection) return SystemFailure("cannot make a socket");
  if (connect(connection.get(), reinterpret_cast<const sockaddr*>(&address), sizeof address) != 0) {
    if (errno == EAGAIN) return Fail(Code::kTimeout, "the daemon is not accepting connections");
    return NoDaemon(path, errno);
  }
  if (!path.starts_with("/tmp/") || !InUserFolder(path)) return connection;
  ucred listener{.uid = static_cast<uid_t>(-1)};
  if (PeerCredentialsAreReal()) {
    listener = PeerOf(connection);
  } else if (struct stat facts{}; stat(path.c_str(), &facts) == 0) {
    listener.uid = facts.st_uid;
  }
  if (listener.uid != geteuid() && listener.uid != 0) {
    return Fail(Code::kDenied, "the daemon on ", Printable(path), " is run by user ", listener.uid,
                ", not by you; set PEERMAP_SOCKET to a path of your own");
  }
  return connection;
}

Result<std::string> SocketIdentity(const std::string& path) {
  PEERMAP_TRY(SocketAddress(path).status());
  const size_t name = path.rfind('/') + 1;
  const std::string folder = name == 0 ? "." : path.substr(0, name);
  struct stat facts{};
  if (stat(folder.c_str(), &facts) != 0) return NoDaemon(path, errno);
  return Concat(facts.st_dev, ":", facts.st_ino, ":", path.substr(name));
}

std::string DescribeKeeper(const std::string& path) {
  std::error_code error;
  for (std::filesystem::directory_iterator next(KeepersFolderOf(path), error), end;
       !error && next != end; next.increment(error)) {
    // The path itself may be too long for a socket's address.
    const Descriptor file =
        Descriptor::From([&] { return open(next->path().c_str(), O_PATH | O_CLOEXEC); });
    if (const Descriptor probe = Probe(Concat("/proc/self/fd/", file.get()))) {
      return Concat(", but PID ", PeerOf(probe).pid,
                    " keeps its persistent memory for the next one");
    }
  }
  return "";
}

std::vector<std::string> FindMovedSockets() {
  std::vector<std::string> sockets;
  std::error_code error;
  for (std::filesystem::directory_iterator next(LastingUserFolder(), error), end;
       !error && next != end; next.increment(error)) {
    const std::string name = next->path().filename();
    if (name.starts_with(kMovedSocketPrefix) && name.ends_with(".sock") &&
        ConnectSocket(next->path()).ok()) {
      sockets.push_back(next->path());
    }
  }
  return sockets;
}

}  // namespace peermap::internal
