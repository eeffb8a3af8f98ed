#include "bench/counters.h"

#include <linux/filter.h>
#include <linux/seccomp.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <array>
#include <atomic>
#include <chrono>
#include <csignal>
#include <cstddef>
#include <cstdint>
#include <cstdlib>
#include <cstring>
#include <thread>

namespace peermap::bench {
namespace {

thread_local uint64_t heap_allocations = 0;
std::atomic<uint64_t> system_calls = 0;

// For this thread and for good, every call but the two that it needs to return from the signal and
// to sleep raises SIGSYS.
bool TrapSystemCalls() {
  struct sigaction action{};
  action.sa_handler = [](int) { ++system_calls; };
  sigaction(SIGSYS, &action, nullptr);
  std::array<sock_filter, 5> code = {{
      BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(seccomp_data, nr)),
      BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_rt_sigreturn, 2, 0),
      BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_rt_sigsuspend, 1, 0),
      BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_TRAP),
      BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
  }};
  const sock_fprog program{code.size(), code.data()};
  if (prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) != 0 ||
      prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &program) != 0) {
    return false;
  }
  // A count of 0 is worth something only if one call counts as 1.
  system_calls = 0;
  syscall(SYS_getppid);
  return system_calls.exchange(0) == 1;
}

}  // namespace

std::optional<double> CountHeapAllocations(const std::function<void()>& work) {
  heap_allocations = 0;
  char* volatile sample = strdup("an allocation by another library");
  std::free(sample);
  if (heap_allocations == 0) return std::nullopt;
  heap_allocations = 0;
  work();
  return heap_allocations;
}

std::optional<double> CountSystemCalls(const std::function<void()>& prepare,
                                       const std::function<void()>& work) {
  std::optional<double> count;
  std::atomic<bool> done = false;
  std::thread([&] {
    prepare();
    if (TrapSystemCalls()) {
      work();
      count = system_calls.load();
    }
    sigset_t all;
    sigfillset(&all);
    done = true;
    while (true) sigsuspend(&all);
  }).detach();
  while (!done) std::this_thread::sleep_for(std::chrono::milliseconds(1));
  return count;
}

}  // namespace peermap::bench

#ifndef PEERMAP_BENCH_SANITIZED
// These stand in front of glibc's for every library in the process.
// NOLINTBEGIN(readability-identifier-naming)
extern "C" {

void* __libc_malloc(size_t size);
void* __libc_calloc(size_t count, size_t size);
void* __libc_realloc(void* old, size_t size);
void* __libc_memalign(size_t alignment, size_t size);

void* malloc(size_t size) noexcept {
  ++peermap::bench::heap_allocations;
  return __libc_malloc(size);
}

void* calloc(size_t count, size_t size) noexcept {
  ++peermap::bench::heap_allocations;
  return __libc_calloc(count, size);
}

void* realloc(void* old, size_t size) noexcept {
  ++peermap::bench::heap_allocations;
  return __libc_realloc(old, size);
}

void* aligned_alloc(size_t alignment, size_t size) noexcept {
  ++peermap::bench::heap_allocations;
  return __libc_memalign(alignment, size);
}
}
// NOLINTEND(readability-identifier-naming)
#endif
