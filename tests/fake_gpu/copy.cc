// Copies between any two kinds of memory.
#include <algorithm>
#include <cstring>

#include "tests/fake_gpu/access.h"
#include "tests/fake_gpu/state.h"

namespace peermap::fake_gpu {
namespace {

// Host memory that the driver does not know.
bool IsPageable(uintptr_t address) {
  return address - Gpu().arena.base >= Gpu().arena.size &&
         FindRange(Gpu().mappings, address) == nullptr;
}

// The driver's check before it enqueues. It goes by its records of allocations, so it refuses what
// a kernel could still reach in the same block.
Code CheckRange(const Context& context, Engine engine, Access need, uintptr_t address,
                size_t size) {
  if (IsPageable(address)) return address != 0 ? kOk : kInvalidValue;
  Mapping* mapping = nullptr;
  const Allocation* allocation = FindAllocation(address, &mapping);
  if (allocation == nullptr) return kInvalidValue;
  if (mapping->kind == MemoryKind::kVmm) {
    return Translate(context, engine, need, address, size) ? kOk : kInvalidValue;
  }
  return size <= allocation->base + allocation->size - address ? kOk : kInvalidValue;
}

void CopyPieces(const Pieces& to, const Pieces& from) {
  auto target = to.begin();
  size_t written = 0;
  for (const Piece& source : from) {
    for (size_t read = 0; read < source.size;) {
      const size_t length = std::min(source.size - read, target->size - written);
      std::memmove(target->data.get() + written, source.data.get() + read, length);
      read += length;
      written += length;
      if (written < target->size) continue;
      ++target;
      written = 0;
    }
  }
}

Pieces Borrow(uintptr_t address, size_t size) {
  return {{{std::shared_ptr<void>(), reinterpret_cast<std::byte*>(address)}, size}};
}

Pieces Stage(uintptr_t address, size_t size) {
  const auto* bytes = reinterpret_cast<const std::byte*>(address);
  const auto staged = std::make_shared<std::vector<std::byte>>(bytes, bytes + size);
  return {{{staged, staged->data()}, size}};
}

}  // namespace

// A pageable source is free again, and a pageable target is filled, when the call returns.
Code StreamCopy(void* stream, uintptr_t to, uintptr_t from, size_t size, bool peer_form) {
  FAKE_GPU_LOCK();
  const Engine engine = peer_form ? Engine::kPeerCopy : Engine::kCopy;
  std::shared_ptr<Stream> on;
  FAKE_GPU_TRY(FindStream(&on, stream));
  if (size == 0) return kOk;
  FAKE_GPU_TRY(CheckRange(*on->context, engine, Access::kReadWrite, to, size));
  FAKE_GPU_TRY(CheckRange(*on->context, engine, Access::kRead, from, size));
  const auto host_to = IsPageable(to) ? std::optional(Borrow(to, size)) : std::nullopt;
  const auto host_from = IsPageable(from) ? std::optional(Stage(from, size)) : std::nullopt;
  FAKE_GPU_TRY(Enqueue(lock, on, [=, on = on.get()](Lock& held) {
    const auto target =
        host_to ? host_to : TranslateOrFault(*on, engine, Access::kReadWrite, to, size);
    const auto source =
        host_from ? host_from : TranslateOrFault(*on, engine, Access::kRead, from, size);
    if (!target || !source) return;
    held.unlock();
    CopyPieces(*target, *source);
    held.lock();
  }));
  if (!host_to) return kOk;
  const uint64_t copy = on->enqueued;
  Gpu().progress.wait(lock, [&] { return on->finished >= copy; });
  return CheckContext(*on->context);
}

Code StreamCopyRows(void* stream, uintptr_t to, size_t to_stride, uintptr_t from,
                    size_t from_stride, size_t bytes, size_t rows) {
  if (to_stride < bytes || from_stride < bytes) return kInvalidValue;
  for (size_t row = 0; row < rows; ++row) {
    FAKE_GPU_TRY(StreamCopy(stream, to + (row * to_stride), from + (row * from_stride), bytes));
  }
  return kOk;
}

Code Copy(uintptr_t to, uintptr_t from, size_t size) {
  FAKE_GPU_TRY(StreamCopy(nullptr, to, from, size));
  return StreamSynchronize(nullptr);
}

}  // namespace peermap::fake_gpu
