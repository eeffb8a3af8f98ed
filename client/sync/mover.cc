#include "client/sync/mover.h"

#include <bit>

#include "client/backend/kernels/on_host.h"

namespace peermap::internal {

Result<size_t> ExtentOf(const Shape& shape, size_t size) {
  // More than a token can name.
  constexpr __uint128_t kTooLarge = size_t{1} << 47;
  const auto too_large = [] { return Fail(Code::kInvalidArgument, "no buffer is that large"); };
  if (size >= kTooLarge) return too_large();
  if (shape.contiguous() || size == 0) return size;
  const __uint128_t plane =
      (__uint128_t{shape.plane_rows - 1} * shape.row_stride) + shape.row_bytes;
  if (shape.plane_rows == 0 || shape.row_stride < shape.row_bytes || shape.plane_stride < plane) {
    return Fail(Code::kInvalidArgument, "the layout's rows or planes overlap; a stride counts the ",
                "bytes from the start of one row or plane to the start of the next");
  }
  const size_t planes_before_last = (size - 1) / shape.row_bytes / shape.plane_rows;
  if ((__uint128_t{planes_before_last} * shape.plane_stride) + plane >= kTooLarge)
    return too_large();
  return shape.OffsetOf(size - 1) + 1;
}

// A driver's copy to or from pageable memory would block the call, so those are the host's job.
void Mover::Copy(StreamBatch& batch, const Block& to, const Block& from, size_t size) {
  if (size == 0) return;
  const auto by = [&](uintptr_t Location::* address) {
    return StridedCopy{
        {to.base.*address, to.shape, to.first}, {from.base.*address, from.shape, from.first}, size};
  };
  if (to.base.device == 0 || from.base.device == 0) {
    return Call(batch, [copy = by(&Location::host)] { CopyOnHost(copy); });
  }
  if (to.shape.contiguous() && from.shape.contiguous() && guard_.device == 0) {
    return batch.Copy(to.base.device + to.first, from.base.device + from.first, size);
  }
  batch.Copy(by(&Location::device), guard_.device);
}

void Mover::Reduce(StreamBatch& batch, const Reduction& job, bool by_call) {
  if (by_call) return Call(batch, [job] { ReduceOnHost(job); });
  batch.Reduce(job, guard_.device);
}

void Mover::Call(StreamBatch& batch, std::function<void()> work) {
  const auto run = [](void* erased) {
    HostCall& call = *static_cast<HostCall*>(erased);
    if (call.guard == nullptr || *call.guard == 0) call.work();
    call.has_run.store(true, std::memory_order_release);
  };
  batch.Call(run, &calls_.emplace_front(std::move(work), std::bit_cast<const Cell*>(guard_.host)));
}

}  // namespace peermap::internal
