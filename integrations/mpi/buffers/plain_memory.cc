#include "integrations/mpi/buffers/plain_memory.h"

#include <pthread.h>

#include <algorithm>
#include <atomic>
#include <bit>
#include <fstream>
#include <string>

// glibc's end of the heap. UCX replaces sbrk with a function that makes system calls.
// NOLINTNEXTLINE(bugprone-reserved-identifier,readability-identifier-naming)
extern "C" void* __curbrk;

namespace peermap::mpi {
namespace {

uintptr_t HeapEnd() {
  return std::bit_cast<uintptr_t>(std::atomic_ref(__curbrk).load(std::memory_order_relaxed));
}

uintptr_t FindHeapStart() {
  std::ifstream maps("/proc/self/maps");
  for (std::string line; std::getline(maps, line);) {
    if (line.ends_with(" [heap]")) return std::stoull(line, nullptr, 16);
  }
  return UINTPTR_MAX;
}

struct Stack {
  uintptr_t lowest = 0;
  size_t size = 0;
};

Stack FindStack() {
  pthread_attr_t attributes;
  if (pthread_getattr_np(pthread_self(), &attributes) != 0) return {};
  void* lowest = nullptr;
  size_t size = 0;
  pthread_attr_getstack(&attributes, &lowest, &size);
  pthread_attr_destroy(&attributes);
  // Without a limit, the main thread's stack is said to reach down to the next mapping.
  const size_t sure = std::min(size, size_t{64} << 20);
  return {std::bit_cast<uintptr_t>(lowest) + size - sure, sure};
}

}  // namespace

bool IsInHeapOrStack(uintptr_t address) {
  static const uintptr_t kHeapStart = FindHeapStart();
  if (address >= kHeapStart && address < HeapEnd()) return true;
  // Anything can be mapped where a stack has not yet grown to, and a coroutine has another stack.
  thread_local const Stack kStack = FindStack();
  const auto frame = std::bit_cast<uintptr_t>(__builtin_frame_address(0));
  return frame >= kStack.lowest && address >= frame && address < kStack.lowest + kStack.size;
}

}  // namespace peermap::mpi
