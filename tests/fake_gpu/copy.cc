// Copies between any two kinds of memory.
#include <algorithm>
#include <cstring>
#include <ranges>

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
  if (allocation != nullptr && mapping->kind == MemoryKind::kVmm) {
    return Translate(context, engine, need, address, size) ? kOk : kInvalidValue;
  }
  const auto covers = [&](const Allocation& one) {
    return address - one.base < one.size && size <= one.base + one.size - address;
  };
  if (allocation != nullptr && covers(*allocation)) return kOk;
  // An opened allocation can overlap one that its owner has freed.
  const bool overlapped = mapping != nullptr && mapping->imported &&
                          std::ranges::any_of(std::views::values(mapping->allocations), covers);
  return overlapped ? kOk : kInvalidValue;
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

struct Row {
  uintptr_t to;
  uintptr_t from;
  std::optional<Pieces> host_to = std::nullopt;
  std::optional<Pieces> host_from = std::nullopt;
};

// All rows are one operation. A pageable source is free again, and a pageable target is filled,
// when the call returns.
Code CopyRows(void* stream, Engine engine, std::vector<Row> rows, size_t size) {
  FAKE_GPU_LOCK();
  std::shared_ptr<Stream> on;
  FAKE_GPU_TRY(FindStream(&on, stream));
  if (size == 0 || rows.empty()) return kOk;
  for (auto& [to, from, host_to, host_from] : rows) {
    FAKE_GPU_TRY(CheckRange(*on->context, engine, Access::kReadWrite, to, size));
    FAKE_GPU_TRY(CheckRange(*on->context, engine, Access::kRead, from, size));
    if (IsPageable(to)) host_to = Borrow(to, size);
    if (IsPageable(from)) host_from = Stage(from, size);
  }
  const bool waits = rows.front().host_to.has_value();
  FAKE_GPU_TRY(Enqueue(lock, on, [=, rows = std::move(rows), on = on.get()](Lock& held) {
    for (const auto& [to, from, host_to, host_from] : rows) {
      const auto target =
          host_to ? host_to : TranslateOrFault(*on, engine, Access::kReadWrite, to, size);
      const auto source =
          host_from ? host_from : TranslateOrFault(*on, engine, Access::kRead, from, size);
      if (!target || !source) return;
      held.unlock();
      CopyPieces(*target, *source);
      held.lock();
    }
  }));
  if (!waits) return kOk;
  const uint64_t copy = on->enqueued;
  Gpu().progress.wait(lock, [&] { return on->finished >= copy; });
  return CheckContext(*on->context);
}

}  // namespace

Code StreamCopy(void* stream, uintptr_t to, uintptr_t from, size_t size, bool peer_form) {
  return CopyRows(stream, peer_form ? Engine::kPeerCopy : Engine::kCopy, {{to, from}}, size);
}

Code StreamCopyRows(void* stream, uintptr_t to, size_t to_stride, uintptr_t from,
                    size_t from_stride, size_t bytes, size_t rows) {
  if (to_stride < bytes || from_stride < bytes) return kInvalidValue;
  std::vector<Row> all;
  all.reserve(rows);
  for (size_t row = 0; row < rows; ++row) {
    all.push_back({to + (row * to_stride), from + (row * from_stride)});
  }
  return CopyRows(stream, Engine::kCopy, std::move(all), bytes);
}

Code Copy(uintptr_t to, uintptr_t from, size_t size) {
  FAKE_GPU_TRY(StreamCopy(nullptr, to, from, size));
  return StreamSynchronize(nullptr);
}

}  // namespace peermap::fake_gpu
