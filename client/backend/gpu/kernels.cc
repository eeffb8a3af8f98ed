#include "client/backend/gpu/kernels.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cstring>

#include "client/backend/gpu/parts.h"
#include "client/backend/kernels/guard_word.h"
#include "client/backend/kernels/on_host.h"
#include "client/backend/kernels/scatter.h"

namespace peermap::internal {
namespace {

constexpr size_t kBlockThreads = 256;
constexpr size_t kScatterThreads = 32;
constexpr size_t kMostBlocks = 16384;
// Relaying a guard takes as long as this many blocks take to read it.
constexpr size_t kMostBlocksWithoutRelay = 4;
// If another guard has displaced the relayed one, each block reads it across the bus after all.
constexpr size_t kMostGuardedBlocks = 512;
constexpr size_t kPackBytes = 16;
constexpr size_t kLargestUnsplit = 16 << 10;

const char* KernelNameIn(Module module) {
  if (module == Module::kScatter) return "peermap_scatter";
  return module == Module::kCopy ? "peermap_copy" : "peermap_reduce";
}

}  // namespace

bool Kernels::RunIn(const DeviceContext& place) {
  const Gpu::Scope scope(gpu_, place.context);
  int device = 0;
  return gpu_->context_device(&device) == kDriverOk && gpu_->device_facts(device).runs_kernels;
}

Result<void*> Kernels::Load(const DeviceContext& place, Module module) {
  MutexLock lock(mutex_);
  const std::pair key(place.id, module);
  if (const auto found = loaded_.find(key); found != loaded_.end()) return found->second;
  // The load can wait for work that needs another thread's launch.
  lock.unlock();
  void* kernel = nullptr;
  if (RunIn(place)) {
    const Gpu::Scope scope(gpu_, place.context);
    const char* name = KernelNameIn(module);
    PEERMAP_TRY(
        gpu_.Check(gpu_->kernel_load(&kernel, kModules.at(static_cast<size_t>(module)), name),
                   "load the library's kernel"));
  }
  lock.lock();
  return loaded_.emplace(key, kernel).first->second;
}

bool Kernels::Has(const DeviceContext& place, Module module) {
  const MutexLock lock(mutex_);
  const auto found = loaded_.find({place.id, module});
  return found != loaded_.end() && found->second != nullptr;
}

Status Kernels::Launch(void* kernel, void* stream, const void* job, size_t items, uintptr_t guard,
                       size_t threads, bool packed) {
  const auto launch = [&](size_t blocks, GuardWord::Step step) {
    GuardWord word{guard, step};
    std::array<void*, 3> parameters{const_cast<void*>(job), &word, &packed};
    return gpu_.Check(gpu_->kernel_launch(kernel, blocks, threads, stream, parameters.data()),
                      "launch the library's kernel");
  };
  const size_t blocks = std::clamp<size_t>((items + threads - 1) / threads, 1,
                                           guard != 0 ? kMostGuardedBlocks : kMostBlocks);
  if (guard == 0 || blocks <= kMostBlocksWithoutRelay)
    return launch(blocks, GuardWord::Step::kRead);
  PEERMAP_TRY(launch(1, GuardWord::Step::kRelay));
  return launch(blocks, GuardWord::Step::kReadRelayed);
}

Status Kernels::Copy(const DeviceContext& place, void* stream, StridedCopy copy, uintptr_t guard,
                     bool may_load) {
  const auto reaches = [&](const Strided& end) {
    const uintptr_t first = end.AddressOf(0);
    return LetKernelsReach(gpu_, place, first, end.AddressOf(copy.size - 1) + 1 - first);
  };
  void* kernel = nullptr;
  if (may_load || Has(place, Module::kCopy)) {
    PEERMAP_LET(kernel, Load(place, Module::kCopy));
  }
  if (kernel != nullptr && reaches(copy.to) && reaches(copy.from)) {
    const auto launch = [&](const StridedCopy& part) {
      const size_t items = part.size / part.Unit();
      const bool wide = guard != 0 && items >= kMostGuardedBlocks * kWideBlockThreads;
      return Launch(kernel, stream, &part, items, guard, wide ? kWideBlockThreads : kBlockThreads);
    };
    // An odd size would make the kernel move all of a large copy in single bytes.
    StridedCopy bulk = copy;
    bulk.size -= copy.size % kPackBytes;
    if (copy.size <= kLargestUnsplit || bulk.Unit() == copy.Unit()) return launch(copy);
    PEERMAP_TRY(launch(bulk));
    copy.to.first += bulk.size;
    copy.from.first += bulk.size;
    copy.size -= bulk.size;
    return launch(copy);
  }
  if (guard != 0 && kernel != nullptr)
    return Fail(Code::kUnsupported, "the stream's GPU has no access to the memory");
  DriverCode code = kDriverOk;
  ForEachRows(copy, [&](const Rows& rows) {
    auto* to = std::bit_cast<void*>(rows.to);
    const auto* from = std::bit_cast<void*>(rows.from);
    code = rows.count == 1 ? gpu_->stream_copy(stream, to, from, rows.bytes)
                           : gpu_->stream_copy_rows(stream, to, rows.to_stride, from,
                                                    rows.from_stride, rows.bytes, rows.count);
    return code == kDriverOk;
  });
  return gpu_.Check(code, "copy rows");
}

Status Kernels::ScatterSmall(const DeviceContext& place, void* stream, std::vector<Piece>* pieces) {
  PEERMAP_LET(void* kernel, Load(place, Module::kScatter));
  if (kernel == nullptr) return {};
  Scatter job;
  const auto launch = [&] {
    void* parameter = &job;
    const DriverCode code =
        gpu_->kernel_launch(kernel, job.count, kScatterThreads, stream, &parameter);
    job.count = 0;
    return gpu_.Check(code, "launch the library's kernel");
  };
  PointerFacts last;
  bool reached = false;
  std::vector<Piece> rest;
  for (const Piece& piece : *pieces) {
    if (piece.to - last.base >= last.size) {
      last = gpu_->describe(piece.to);
      reached = LetKernelsReach(gpu_, place, last.base, last.size);
    }
    if (!reached ||
        piece.size > std::min(Scatter::kLargestPiece, last.base + last.size - piece.to)) {
      rest.push_back(piece);
      continue;
    }
    if (!job.HasRoomFor(piece.size)) PEERMAP_TRY(launch());
    std::memcpy(job.Add(piece.to, piece.size), piece.from, piece.size);
  }
  *pieces = std::move(rest);
  return job.count != 0 ? launch() : Status();
}

Status Kernels::Reduce(const DeviceContext& place, void* stream, const Reduction& job,
                       uintptr_t guard) {
  PEERMAP_LET(void* kernel, Load(place, ModuleOf(job.element)));
  const bool packed = std::ranges::all_of(std::span(job.arrays).first(job.sources + job.targets),
                                          [](uintptr_t array) { return array % kPackBytes == 0; });
  const size_t items = packed ? job.count * SizeOf(job.element) / kPackBytes : job.count;
  return Launch(kernel, stream, &job, items, guard, kBlockThreads, packed);
}

}  // namespace peermap::internal
