#include "client/models/copy_job.h"

#include "client/memory/export/buffers.h"

namespace peermap::internal {
namespace {

constexpr auto kLeastFinishingTime = std::chrono::seconds(30);
constexpr auto kFreeingTime = std::chrono::seconds(2);

}  // namespace

CopyJob CopyJob::Committed() const {
  CopyJob later = *this;
  later.deadline = std::max(deadline, Deadline::In(kLeastFinishingTime));
  return later;
}

Result<uintptr_t> FreshMemory::Alloc(Backends::Device device, size_t size) {
  const BackendKind backend = device.backend->kind();
  PEERMAP_TRY(job_.policy.Permit(backend));
  const Result<uintptr_t> base = PerProcess<Buffers>().Alloc(
      device, size, backend == BackendKind::kHost ? Kind::kHost : Kind::kVmm);
  PEERMAP_TRY(base.status().While("cannot allocate ", HumanSize(size), " on ",
                                  DeviceName(backend, device.ordinal)));
  return bases_.emplace_back(*base);
}

// A sleep that follows must find the memory freed, both in the daemon's books and in the driver.
FreshMemory::~FreshMemory() {
  for (const uintptr_t base : bases_) {
    const auto memory = PerProcess<Buffers>().Free(base);
    job_.client->exporter().WithdrawAllocation(base);
  }
  const Deadline soon = Deadline::In(kFreeingTime);
  static_cast<void>(job_.client->Ping(soon));
  Background().Flush(soon);
}

}  // namespace peermap::internal
