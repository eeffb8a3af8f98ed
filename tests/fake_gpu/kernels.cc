// The tests' kernels, run on a stream's thread.
#include <array>
#include <chrono>
#include <cstring>
#include <string_view>

#include "tests/fake_gpu/access.h"
#include "tests/fake_gpu/state.h"

// A race between a device's accesses is no race between the host's threads. Checks of each word
// would also add nothing to Translate's, at many times the cost.
#define FAKE_GPU_DEVICE_CODE \
  __attribute__((noinline, no_sanitize("address", "thread", "undefined")))

namespace peermap::fake_gpu {
namespace {

using Clock = std::chrono::steady_clock;
using Arguments = std::array<uint64_t, 4>;

struct Kernel {
  std::string_view name;
  // Of each parameter in bytes; 0 after the last.
  std::array<size_t, 4> sizes;
  void (*run)(Lock& lock, const Stream& stream, const Arguments& arguments);
};

FAKE_GPU_DEVICE_CODE void FillWords(uint32_t* words, size_t count, uint32_t first) {
  for (size_t i = 0; i < count; ++i) words[i] = first + i;
}

FAKE_GPU_DEVICE_CODE void AddToWords(uint32_t* words, size_t count, uint32_t amount) {
  for (size_t i = 0; i < count; ++i) words[i] += amount;
}

FAKE_GPU_DEVICE_CODE uint64_t CountInWords(const uint32_t* words, size_t count, uint32_t first) {
  uint64_t mismatches = 0;
  for (size_t i = 0; i < count; ++i) mismatches += words[i] != static_cast<uint32_t>(first + i);
  return mismatches;
}

// Calls visit(words, count, index of the first) for each piece of a range, without the mutex.
template <typename Visit>
void ForWords(Lock& lock, const Stream& stream, Access need, uintptr_t data, size_t words,
              Visit visit) {
  const auto pieces = TranslateOrFault(stream, Engine::kKernel, need, data, words * 4);
  if (!pieces) return;
  lock.unlock();
  size_t index = 0;
  for (const Piece& piece : *pieces) {
    visit(reinterpret_cast<uint32_t*>(piece.data.get()), piece.size / 4, index);
    index += piece.size / 4;
  }
  lock.lock();
}

void Fill(Lock& lock, const Stream& stream, const Arguments& arguments) {
  ForWords(lock, stream, Access::kReadWrite, arguments[0], arguments[1],
           [&](uint32_t* words, size_t count, size_t index) {
             FillWords(words, count, arguments[2] + index);
           });
}

void Add(Lock& lock, const Stream& stream, const Arguments& arguments) {
  ForWords(lock, stream, Access::kReadWrite, arguments[0], arguments[1],
           [&](uint32_t* words, size_t count, size_t) { AddToWords(words, count, arguments[2]); });
}

void CountMismatches(Lock& lock, const Stream& stream, const Arguments& arguments) {
  uint64_t mismatches = 0;
  ForWords(lock, stream, Access::kRead, arguments[0], arguments[1],
           [&](const uint32_t* words, size_t count, size_t index) {
             mismatches += CountInWords(words, count, arguments[2] + index);
           });
  const auto total =
      TranslateOrFault(stream, Engine::kKernel, Access::kReadWrite, arguments[3], sizeof(uint64_t));
  if (total) *reinterpret_cast<uint64_t*>(total->front().data.get()) += mismatches;
}

void Delay(Lock& lock, const Stream& stream, const Arguments& arguments) {
  Gpu().progress.wait_for(lock, std::chrono::nanoseconds(arguments[0]),
                          [&] { return stream.abandoned(); });
}

// Looks the word up for each write, so that an unmap in the meantime faults.
void Scribble(Lock& lock, const Stream& stream, const Arguments& arguments) {
  constexpr uint64_t kPauseNanoseconds = 50'000;
  const auto end = Clock::now() + std::chrono::nanoseconds(arguments[1]);
  do {
    Add(lock, stream, {arguments[0], 1, 1});
    Delay(lock, stream, {kPauseNanoseconds});
  } while (Clock::now() < end && !stream.abandoned());
}

constexpr std::array kKernels{
    Kernel{"fill", {8, 8, 4}, Fill},
    Kernel{"add", {8, 8, 4}, Add},
    Kernel{"count_mismatches", {8, 8, 4, 8}, CountMismatches},
    Kernel{"delay", {8}, Delay},
    Kernel{"scribble", {8, 8}, Scribble},
    Kernel{"peermap_reduce"},
    Kernel{"peermap_copy"},
    Kernel{"peermap_scatter"},
};

}  // namespace

Code ModuleLoad() {
  FAKE_GPU_LOCK();
  Context* context = nullptr;
  FAKE_GPU_TRY(CurrentContext(&context));
  Drain(lock, *context, *context);
  return kOk;
}

Code KernelFind(const void** kernel, std::string_view name) {
  FAKE_GPU_TRY(CheckInitialized());
  for (const Kernel& candidate : kKernels) {
    if (candidate.name != name) continue;
    *kernel = &candidate;
    return kOk;
  }
  return kNotFound;
}

Code KernelLaunch(const void* kernel, void* stream, void** parameters) {
  FAKE_GPU_LOCK();
  std::shared_ptr<Stream> on;
  FAKE_GPU_TRY(FindStream(&on, stream));
  if (kernel == nullptr || parameters == nullptr) return kInvalidValue;
  const auto* found = static_cast<const Kernel*>(kernel);
  if (found->run == nullptr) {
    return Enqueue(lock, on, LibraryKernel(found->name, on.get(), parameters));
  }
  Arguments arguments{};
  for (size_t i = 0; i < arguments.size() && found->sizes[i] != 0; ++i) {
    std::memcpy(&arguments[i], parameters[i], found->sizes[i]);
  }
  return Enqueue(lock, on, [found, arguments, on = on.get()](Lock& held) {
    found->run(held, *on, arguments);
  });
}

}  // namespace peermap::fake_gpu
