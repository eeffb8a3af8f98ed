#include "daemon/store/runtime_folder.h"

#include <fcntl.h>
#include <poll.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <unistd.h>

#include <charconv>
#include <filesystem>
#include <fstream>
#include <thread>

#include "common/os/socket_path.h"

namespace peermap::internal {
namespace {

constexpr const char* kRealmFile = "realm";
constexpr std::string_view kStandInMark = "stand-in";

// FNV-1a. Tokens and stored descriptors outlive releases, so this may not change.
uint32_t Hash(std::string_view text) {
  uint32_t hash = 0x811c9dc5;
  for (const char c : text) hash = (hash ^ static_cast<uint8_t>(c)) * 0x01000193;
  return hash;
}

Status MakeFolder(const std::string& socket_path) {
  const std::filesystem::path folder = std::filesystem::path(socket_path).parent_path();
  if (folder.empty()) return {};
  const bool personal = InUserFolder(socket_path);
  std::error_code error;
  if (std::filesystem::create_directories(folder, error)) {
    chmod(folder.c_str(), personal ? 0700 : 0755);
  }
  if (error)
    return SystemFailure(Concat("cannot make the folder ", folder.string()), error.value());
  return personal ? MakeOwnFolder(folder) : Status();
}

std::string LockPathOf(const std::string& socket_path) { return socket_path + ".lock"; }

// A daemon that serves hangs up on a caller with nothing to say. A socket that is closed without
// having accepted the caller resets the connection instead.
bool IsServed(const std::string& socket_path, Deadline deadline) {
  const Result<Descriptor> caller = ConnectSocket(socket_path);
  char byte = 0;
  return caller.ok() && shutdown(caller->get(), SHUT_WR) == 0 && caller->Await(POLLIN, deadline) &&
         read(caller->get(), &byte, 1) >= 0;
}

}  // namespace

Status PrepareSocketPath(const std::string& socket_path) {
  PEERMAP_TRY(SocketAddress(socket_path).status());
  PEERMAP_TRY(MakeFolder(socket_path));
  struct stat facts{};
  if (lstat(socket_path.c_str(), &facts) != 0 || S_ISSOCK(facts.st_mode)) return {};
  return Fail(Code::kInvalidArgument, socket_path,
              " exists and is not a socket; remove it or choose another path");
}

Result<SharedDescriptor> LockMainSocket(const std::string& socket_path) {
  PEERMAP_TRY(PrepareSocketPath(socket_path));
  const std::string path = LockPathOf(socket_path);
  Descriptor lock = Descriptor::From(
      [&] { return open(path.c_str(), O_RDWR | O_CREAT | O_CLOEXEC | O_NOFOLLOW, 0600); });
  if (!lock) return SystemFailure(Concat("cannot open ", path));
  struct flock whole{.l_type = F_WRLCK, .l_whence = SEEK_SET};
  if (fcntl(lock.get(), F_OFD_SETLK, &whole) == 0)
    return std::make_shared<Descriptor>(std::move(lock));
  if (errno != EAGAIN && errno != EACCES) return SystemFailure(Concat("cannot lock ", path));
  return Fail(Code::kUnavailable, "another daemon is already running on ", socket_path,
              "; stop it first, replace it with --take-over, or choose another socket path");
}

Result<SharedDescriptor> LockMainSocketOnceFree(const std::string& socket_path) {
  const Deadline patience = Deadline::In(std::chrono::seconds(2));
  for (;; std::this_thread::sleep_for(std::chrono::milliseconds(5))) {
    Result<SharedDescriptor> lock = LockMainSocket(socket_path);
    const bool held = lock.status().code() == Code::kUnavailable;
    if (!held || patience.passed() || IsServed(socket_path, patience)) return lock;
  }
}

bool IsLockInPlace(const Descriptor& lock, const std::string& socket_path) {
  return FileIdentity::Of(lock) == FileIdentity::At(LockPathOf(socket_path));
}

void MarkStandIn(const Descriptor& lock, bool stands_in) {
  // Without the mark, a stand-in is replaced only by --take-over.
  if (ftruncate(lock.get(), 0) != 0 || !stands_in) return;
  [[maybe_unused]] const ssize_t size =
      pwrite(lock.get(), kStandInMark.data(), kStandInMark.size(), 0);
}

bool IsMarkedStandIn(const std::string& socket_path) {
  std::string mark;
  std::ifstream(LockPathOf(socket_path)) >> mark;
  return mark == kStandInMark;
}

Result<uint64_t> RealmOf(const std::string& socket_path) {
  constexpr const char* kBootId = "/proc/sys/kernel/random/boot_id";
  std::string boot;
  if (!(std::ifstream(kBootId) >> boot)) {
    return Fail(Code::kUnsupported, "cannot read ", kBootId, "; mount /proc");
  }
  PEERMAP_LET(const std::string socket, SocketIdentity(socket_path));
  return uint64_t{Hash(boot)} << 32 | Hash(socket);
}

TenantKey KeyOfTenant(const std::string& name) { return Hash(name); }

RuntimeFolder::~RuntimeFolder() {
  if (owns_socket_ && IsSocketInPlace()) unlink(socket_path_.c_str());
}

Status RuntimeFolder::Open(const std::string& main_socket, const std::string& tenant,
                           const std::string& socket_path) {
  PEERMAP_TRY(PrepareSocketPath(socket_path));
  socket_path_ = socket_path;
  const std::string records =
      tenant.empty() ? main_socket : Concat(main_socket, ".tenants/", tenant);
  if (!tenant.empty()) PEERMAP_TRY(MakeOwnFolder(main_socket + ".tenants"));
  PEERMAP_TRY(clients_.Open(records + ".clients"));
  PEERMAP_TRY(names_.Open(records + ".names"));
  if (realm_ != 0) return {};

  PEERMAP_LET(realm_, RealmOf(socket_path));
  const Result<std::string> text = names_.Read(kRealmFile);
  if (!text.ok()) return text.status().code() == Code::kNotFound ? Status() : text.status();
  uint64_t stored = 0;
  std::from_chars(text->data(), text->data() + text->size(), stored, 16);
  // The high half identifies the boot.
  if (stored >> 32 == realm_ >> 32) realm_ = stored;
  return {};
}

Status RuntimeFolder::StoreRealm() const {
  PEERMAP_LET(const uint64_t present, RealmOf(socket_path_));
  if (present == realm_) return names_.Has(kRealmFile) ? names_.Remove(kRealmFile) : Status();
  return names_.Replace(kRealmFile, Hex(realm_, 16) + "\n");
}

Result<Descriptor> RuntimeFolder::Listen() {
  PEERMAP_TRY(PrepareSocketPath(socket_path_));
  // Check for a listener first. The lock does not exclude other programs, or a peermapd whose lock
  // file was deleted.
  PEERMAP_LET(const sockaddr_un address, SocketAddress(socket_path_));
  const auto* name = reinterpret_cast<const sockaddr*>(&address);
  Descriptor listener = MakeStreamSocket();
  if (!listener) return SystemFailure("cannot make a socket");
  // A full backlog, or a socket of another type, also means that the socket is in use.
  if (connect(listener.get(), name, sizeof address) == 0 || errno == EAGAIN ||
      errno == EPROTOTYPE) {
    return Fail(Code::kUnavailable, "another daemon is already listening on ", socket_path_,
                "; stop it first, or choose another socket path");
  }
  if (errno == ECONNREFUSED) unlink(socket_path_.c_str());
  const bool bound = bind(listener.get(), name, sizeof address) == 0;
  if (bound) {
    AdoptSocket();
    OwnSocket();
  }
  // Anyone who can reach the folder may connect. Their credentials decide what they may do.
  const mode_t mode = PeerCredentialsAreReal() ? 0666 : 0600;
  if (!bound || chmod(socket_path_.c_str(), mode) != 0 || listen(listener.get(), SOMAXCONN) != 0) {
    return SystemFailure(Concat("cannot listen on ", socket_path_));
  }
  return listener;
}

}  // namespace peermap::internal
