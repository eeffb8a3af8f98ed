#include "common/os/descriptor.h"

#include <fcntl.h>
#include <poll.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <cerrno>
#include <vector>

namespace peermap::internal {
namespace {

// By number. Never destroyed, since threads may outlive static destructors.
std::vector<bool>* ledger PEERMAP_GUARDED_BY(Descriptor::fork_mutex) = nullptr;

}  // namespace

constinit Mutex Descriptor::fork_mutex;
constinit Mutex Descriptor::slow_open_mutex;

Descriptor::ForkGuard::ForkGuard() : lock_(fork_mutex) {}

Descriptor::Descriptor(int number, const ForkGuard& /*guard*/) : number_(number < 0 ? -1 : number) {
  if (number < 0) return;
  if (ledger == nullptr) ledger = new std::vector<bool>;
  if (std::cmp_less_equal(ledger->size(), number)) ledger->resize(size_t{2} * (number + 1));
  (*ledger)[number] = true;
}

Descriptor::~Descriptor() {
  if (number_ < 0) return;
  const ForkGuard guard;
  (*ledger)[number_] = false;
  close(number_);
}

Descriptor Descriptor::Duplicate() const {
  return From([this] { return fcntl(number_, F_DUPFD_CLOEXEC, 0); });
}

int Descriptor::Release() {
  const ForkGuard guard;
  if (number_ >= 0) (*ledger)[number_] = false;
  return std::exchange(number_, -1);
}

bool Descriptor::Await(int events, Deadline deadline) const {
  pollfd watched{.fd = number_, .events = static_cast<int16_t>(events)};
  while (true) {
    const timespec left = deadline.remaining_timespec();
    const int ready = ppoll(&watched, 1, deadline.never() ? nullptr : &left, nullptr);
    if (ready >= 0 || errno != EINTR) return ready != 0;
  }
}

void Descriptor::BeforeFork() {
  slow_open_mutex.lock();
  fork_mutex.lock();
}

void Descriptor::AfterForkInParent() {
  fork_mutex.unlock();
  slow_open_mutex.unlock();
}

void Descriptor::CloseAllInChild() {
  for (int number = 0; ledger != nullptr && std::cmp_less(number, ledger->size()); ++number) {
    if ((*ledger)[number]) close(number);
    (*ledger)[number] = false;
  }
  fork_mutex.unlock();
  slow_open_mutex.unlock();
}

Descriptor OpenPidfd(pid_t pid) {
  // The same on every architecture. Old headers lack it.
  constexpr int kPidfdOpen = 434;
  return Descriptor::From([pid] { return static_cast<int>(syscall(kPidfdOpen, pid, 0)); });
}

}  // namespace peermap::internal
