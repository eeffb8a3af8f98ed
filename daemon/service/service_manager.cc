#include "daemon/service/service_manager.h"

#include <fcntl.h>
#include <unistd.h>

#include <array>
#include <charconv>

#include "common/os/environment.h"
#include "common/os/rights.h"
#include "common/os/socket_path.h"
#include "daemon/runtime/log.h"

namespace peermap::internal {
namespace {

constexpr auto kRetry = std::chrono::milliseconds(2);
constexpr auto kLastWait = std::chrono::seconds(20);

// Returns 0 if the variable is not set.
uint64_t Number(const char* variable) {
  const std::string text = Variable(variable);
  uint64_t number = 0;
  std::from_chars(text.data(), text.data() + text.size(), number);
  return number;
}

// A service's children inherit its variables.
bool NamesAnotherProcess(const char* variable) {
  return Number(variable) != 0 && std::cmp_not_equal(Number(variable), getpid());
}

}  // namespace

Result<std::vector<PassedDescriptor>> TakePassedDescriptors() {
  std::vector<PassedDescriptor> passed;
  if (std::cmp_not_equal(Number("LISTEN_PID"), getpid())) return passed;
  const std::string all_names = Variable("LISTEN_FDNAMES");
  std::string_view names = all_names;
  for (uint64_t count = Number("LISTEN_FDS"); passed.size() < count;) {
    const int number = STDERR_FILENO + 1 + static_cast<int>(passed.size());
    if (fcntl(number, F_SETFD, FD_CLOEXEC) != 0) {
      return SystemFailure(Concat("LISTEN_FDS names descriptor ", number));
    }
    const std::string_view name = names.substr(0, names.find(':'));
    passed.push_back({std::string(name), Descriptor::From([=] { return number; })});
    names.remove_prefix(std::min(name.size() + 1, names.size()));
  }
  return passed;
}

Result<std::unique_ptr<ServiceManager>> ServiceManager::Find() {
  const std::string path = Variable("NOTIFY_SOCKET");
  if (path.empty() || NamesAnotherProcess("SYSTEMD_EXEC_PID")) return nullptr;
  if (path[0] != '/' && path[0] != '@') {
    return Fail(Code::kUnsupported, "NOTIFY_SOCKET is ", Printable(path),
                ", which is no Unix socket");
  }
  std::unique_ptr<ServiceManager> manager(new ServiceManager);
  PEERMAP_LET(manager->address_, SocketAddress(path));
  if (path[0] == '@') manager->address_.sun_path[0] = '\0';
  manager->address_size_ = offsetof(sockaddr_un, sun_path) + path.size();
  manager->socket_ = Descriptor::From([] { return socket(AF_UNIX, SOCK_DGRAM | SOCK_CLOEXEC, 0); });
  if (!manager->socket_) return SystemFailure("cannot make a socket");
  // Enlarge the send buffer, so that only systemd's queue of 512 messages limits a burst.
  const int room = 8 << 20;
  setsockopt(manager->socket_.get(), SOL_SOCKET, SO_SNDBUF, &room, sizeof room);
  manager->retries_.Start();
  manager->store_size_ = Number("FDSTORE");
  if (Number("WATCHDOG_USEC") != 0 && !NamesAnotherProcess("WATCHDOG_PID")) {
    constexpr uint64_t kLongest = std::chrono::microseconds(std::chrono::hours(1)).count();
    manager->watchdog_ = std::chrono::microseconds(std::min(Number("WATCHDOG_USEC"), kLongest));
  }
  return manager;
}

ServiceManager::~ServiceManager() {
  MutexLock lock(mutex_);
  const auto all_sent = [this] {
    mutex_.AssertHeld();
    return unsent_.empty();
  };
  if (Deadline::In(kLastWait).Await(drained_, lock, all_sent)) return;
  Log(Level::kError, "systemd has not taken the last ", unsent_.size(), " messages");
  unsent_.clear();
}

void ServiceManager::Notify(std::string message) {
  const MutexLock lock(mutex_);
  unsent_.push_back(std::move(message));
  if (!retrying_) Drain();
}

void ServiceManager::NotifyFirst(std::string message) {
  const MutexLock lock(mutex_);
  unsent_.push_front(std::move(message));
  Drain();
}

bool ServiceManager::TryStore(const std::string& name, const Descriptor& descriptor) {
  const MutexLock lock(mutex_);
  // Without FDPOLL=0, systemd would drop a driver's descriptor that polls as failed.
  return unsent_.empty() &&
         Send(Concat("FDSTORE=1\nFDPOLL=0\nFDNAME=", name), std::array{descriptor.get()}) == 0;
}

int ServiceManager::Send(std::string text, std::span<const int> descriptors) {
  iovec data{.iov_base = text.data(), .iov_len = text.size()};
  msghdr header{
      .msg_name = &address_, .msg_namelen = address_size_, .msg_iov = &data, .msg_iovlen = 1};
  Rights rights;
  if (!descriptors.empty()) rights.Attach(descriptors, &header);
  return sendmsg(socket_.get(), &header, MSG_DONTWAIT | MSG_NOSIGNAL) >= 0 ? 0 : errno;
}

void ServiceManager::Drain() {
  for (; !unsent_.empty(); unsent_.pop_front()) {
    const int error = Send(unsent_.front());
    if (error == EAGAIN || error == ENOBUFS) break;
    if (error != 0) Log(Level::kError, SystemFailure("cannot notify systemd", error).message());
  }
  if (unsent_.empty()) {
    drained_.notify_all();
  } else if (!std::exchange(retrying_, true)) {
    retries_.PostAfter(kRetry, [this] {
      const MutexLock lock(mutex_);
      retrying_ = false;
      Drain();
    });
  }
}

}  // namespace peermap::internal
