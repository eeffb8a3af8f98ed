#include "python/native/tensors/write_faults.h"

#include <unistd.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <csignal>
#include <cstdint>

namespace peermap::python {
namespace {

// The handler can take no lock, so the table never moves. Further attachments go unexplained.
struct Explained {
  std::atomic<uintptr_t> start = 0;
  std::atomic<size_t> size = 0;
  std::array<char, 640> message{};
};

std::array<Explained, 64> explained;
struct sigaction earlier_action;

void OnFault(int number, siginfo_t* fault, void* context) {
  const auto address = reinterpret_cast<uintptr_t>(fault->si_addr);
  for (const Explained& one : explained) {
    if (fault->si_code <= 0 || address - one.start >= one.size) continue;
    const size_t length = std::ranges::find(one.message, 0) - one.message.begin();
    if (write(STDERR_FILENO, one.message.data(), length) < 0) break;
  }
  if ((earlier_action.sa_flags & SA_SIGINFO) != 0) {
    return earlier_action.sa_sigaction(number, fault, context);
  }
  sigaction(number, &earlier_action, nullptr);
  // A fault comes again by itself, but a signal from `kill` does not.
  if (fault->si_code <= 0) static_cast<void>(raise(number));
}

}  // namespace

std::shared_ptr<void> ExplainFaults(const void* data, size_t size, const std::string& name) {
  static const int kInstalled = [] {
    struct sigaction action{};
    action.sa_sigaction = OnFault;
    action.sa_flags = SA_SIGINFO | SA_ONSTACK;
    return sigaction(SIGSEGV, &action, &earlier_action);
  }();
  auto* free = std::ranges::find(explained, 0U, [](const auto& one) { return one.size.load(); });
  if (kInstalled != 0 || free == explained.end()) return nullptr;
  free->message = {};
  const std::string message =
      "peermap: the program has written to a read-only tensor of the name \"" + name +
      "\", or used one while it was released or asleep. Ask for `private` copies of the tensors "
      "that it writes, or change the name in `update_state_dict`.\n";
  message.copy(free->message.data(), free->message.size() - 1);
  free->start = reinterpret_cast<uintptr_t>(data);
  free->size = size;
  return {free, [](Explained* one) { one->size = 0; }};
}

}  // namespace peermap::python
