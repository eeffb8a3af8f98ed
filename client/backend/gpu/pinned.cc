// Shared host memory that a context's streams can reach.
#include "client/backend/gpu/parts.h"
#include "common/os/shared_memory.h"

namespace peermap::internal {
namespace {

// Each context registers its own alias of the memory. So the driver never treats the original
// address as registered, and unregistering waits only for that context's work.
class GpuPinned final : public Pinned {
 public:
  GpuPinned(Gpu& gpu, const DeviceContext& place, FileMapping alias, uintptr_t address)
      : Pinned(address), gpu_(gpu), place_(place), alias_(std::move(alias)) {}
  GpuPinned(const GpuPinned&) = delete;
  GpuPinned& operator=(const GpuPinned&) = delete;
  ~GpuPinned() override {
    gpu_.ReleaseAt(place_, [this] { gpu_->host_unpin(alias_.As<void>()); });
  }

 private:
  Gpu& gpu_;
  DeviceContext place_;
  FileMapping alias_;
};

}  // namespace

Result<std::unique_ptr<Pinned>> PinForGpu(Gpu& gpu, const DeviceContext& place, uintptr_t memory,
                                          size_t size) {
  PEERMAP_LET(FileMapping alias, FileMapping::Alias(memory, size));
  const Gpu::Scope scope(gpu, place.context);
  uintptr_t address = 0;
  PEERMAP_TRY(gpu.Check(gpu->host_pin(&address, alias.As<void>(), size), "pin host memory"));
  return std::make_unique<GpuPinned>(gpu, place, std::move(alias), address);
}

Status DrainByUnpinning(Gpu& gpu, const DeviceContext& place) {
  struct alignas(4096) Page {};
  const auto page = std::make_unique<Page>();
  const Gpu::Scope scope(gpu, place.context);
  uintptr_t address = 0;
  PEERMAP_TRY(gpu.Check(gpu->host_pin(&address, page.get(), sizeof *page), "pin host memory"));
  return gpu.Check(gpu->host_unpin(page.get()), "wait for the queued work");
}

}  // namespace peermap::internal
