// Registered host memory, and streams' waits on and writes to its words.
#include <linux/futex.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <climits>

#include "tests/fake_gpu/access.h"
#include "tests/fake_gpu/state.h"

namespace peermap::fake_gpu {
namespace {

// Futexes only make the waits quick; a plain store releases them too.
void Run(Lock& lock, const Stream& stream, const WordStep& step) {
  while (true) {
    const auto pieces = TranslateOrFault(stream, Engine::kCopy, Access::kReadWrite, step.address,
                                         sizeof step.value);
    if (!pieces) return;
    auto* address = reinterpret_cast<uint64_t*>(pieces->front().data.get());
    const std::atomic_ref word(*address);
    if (!step.waits) {
      if (step.narrow) {
        std::atomic_ref(*reinterpret_cast<uint32_t*>(address)) = step.value;
      } else {
        word = step.value;
      }
      syscall(SYS_futex, address, FUTEX_WAKE, INT_MAX);
      return;
    }
    const uint64_t seen = word;
    if (static_cast<int64_t>(seen - step.value) >= 0) return;
    constexpr timespec kNap{.tv_nsec = 1'000'000};
    lock.unlock();
    syscall(SYS_futex, address, FUTEX_WAIT, static_cast<uint32_t>(seen), &kNap);
    lock.lock();
  }
}

}  // namespace

Code StreamSteps(void* stream, const WordStep* steps, size_t count) {
  FAKE_GPU_LOCK();
  std::shared_ptr<Stream> on;
  FAKE_GPU_TRY(FindStream(&on, stream));
  std::vector batch(steps, steps + count);
  for (const WordStep& step : batch) {
    if (step.address % sizeof step.value != 0 ||
        FindRange(Gpu().mappings, step.address) == nullptr) {
      return kInvalidValue;
    }
  }
  const bool waits = std::ranges::any_of(batch, &WordStep::waits);
  Work work = [on = on.get(), batch = std::move(batch)](Lock& held) {
    for (const WordStep& step : batch) Run(held, *on, step);
  };
  return waits ? EnqueueWait(lock, on, std::move(work)) : Enqueue(lock, on, std::move(work));
}

Code HostRegister(uintptr_t base, size_t size) {
  FAKE_GPU_LOCK();
  Gpu().progress.wait(lock, [] { return Gpu().destroying_contexts == 0; });
  FAKE_GPU_TRY(CheckNoCapture());
  Context* context = nullptr;
  FAKE_GPU_TRY(CurrentContext(&context));
  if (size == 0 || FindRange(Gpu().mappings, base) != nullptr) return kInvalidValue;
  Mapping& mapping = Gpu().mappings[base];
  mapping = {.base = base,
             .size = size,
             .kind = MemoryKind::kPinnedHost,
             .device = context->device,
             .memory = {std::shared_ptr<void>(), reinterpret_cast<std::byte*>(base)},
             .context = context};
  AddAllocation(mapping, base, size);
  return kOk;
}

Code HostUnregister(uintptr_t base) { return MemFree(base); }

}  // namespace peermap::fake_gpu
