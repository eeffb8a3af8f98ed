// The library's own kernels. They run its host code on a copy of the device's memory, after the
// checks of access and alignment that a device would make.
#include <cstring>

#include "client/backend/kernels/guard_word.h"
#include "client/backend/kernels/on_host.h"
#include "client/backend/kernels/scatter.h"
#include "tests/fake_gpu/access.h"

namespace peermap::fake_gpu {
namespace {

using Bytes = std::vector<uint64_t>;

// Copies in the direction that `access` implies. False after a fault.
bool Exchange(const Stream& stream, Access access, uintptr_t address, size_t size, void* bytes) {
  const auto pieces = TranslateOrFault(stream, Engine::kKernel, access, address, size);
  if (!pieces) return false;
  auto* next = static_cast<std::byte*>(bytes);
  for (const Piece& piece : *pieces) {
    access == Access::kRead ? std::memcpy(next, piece.data.get(), piece.size)
                            : std::memcpy(piece.data.get(), next, piece.size);
    next += piece.size;
  }
  return true;
}

bool IsCalledOff(const Stream& stream, const internal::GuardWord& guard) {
  if (guard.address == 0) return false;
  const auto word =
      TranslateOrFault(stream, Engine::kKernel, Access::kRead, guard.address, sizeof(uint64_t));
  return !word || guard.step == internal::GuardWord::Step::kRelay ||
         std::atomic_ref(*reinterpret_cast<uint64_t*>(word->front().data.get())) != 0;
}

void RunReduction(const Stream& stream, const internal::Reduction& job, bool packed) {
  const size_t size = job.count * SizeOf(job.element);
  internal::Reduction copy = job;
  std::vector<Bytes> arrays(job.sources, Bytes((size + 7) / 8));
  for (int i = 0; i < job.sources + job.targets; ++i) {
    if (job.arrays[i] % (packed ? 16 : SizeOf(job.element)) != 0)
      stream.context->error = kIllegalAddress;
    if (i >= job.sources) continue;
    if (!Exchange(stream, Access::kRead, job.arrays[i], size, arrays[i].data())) return;
    copy.arrays[i] = reinterpret_cast<uintptr_t>(arrays[i].data());
  }
  copy.targets = 1;
  copy.arrays[job.sources] = copy.arrays[0];
  ReduceOnHost(copy);
  for (int i = 0; i < job.targets; ++i)
    Exchange(stream, Access::kReadWrite, job.arrays[job.sources + i], size, arrays[0].data());
}

void RunCopy(const Stream& stream, const internal::StridedCopy& copy) {
  ForEachRows(copy, [&](const internal::Rows& rows) {
    Bytes row((rows.bytes + 7) / 8);
    for (size_t i = 0; i < rows.count; ++i) {
      if (!Exchange(stream, Access::kRead, rows.from + (i * rows.from_stride), rows.bytes,
                    row.data()) ||
          !Exchange(stream, Access::kReadWrite, rows.to + (i * rows.to_stride), rows.bytes,
                    row.data())) {
        return false;
      }
    }
    return true;
  });
}

void RunScatter(const Stream& stream, const internal::Scatter& job) {
  for (uint64_t i = 0; i < job.count; ++i) {
    if (!Exchange(stream, Access::kReadWrite, job.AddressOf(i), job.EndOf(i) - job.StartOf(i),
                  const_cast<uint8_t*>(job.bytes() + job.StartOf(i)))) {
      return;
    }
  }
}

}  // namespace

Work LibraryKernel(std::string_view name, const Stream* stream, void** parameters) {
  if (name == "peermap_scatter") {
    return [=, job = *static_cast<internal::Scatter*>(parameters[0])](Lock& /*held*/) {
      RunScatter(*stream, job);
    };
  }
  const auto guard = *static_cast<internal::GuardWord*>(parameters[1]);
  if (name == "peermap_copy") {
    return [=, copy = *static_cast<internal::StridedCopy*>(parameters[0])](Lock& /*held*/) {
      if (!IsCalledOff(*stream, guard)) RunCopy(*stream, copy);
    };
  }
  return [=, job = *static_cast<internal::Reduction*>(parameters[0]),
          packed = *static_cast<bool*>(parameters[2])](Lock& /*held*/) {
    if (!IsCalledOff(*stream, guard)) RunReduction(*stream, job, packed);
  };
}

}  // namespace peermap::fake_gpu
