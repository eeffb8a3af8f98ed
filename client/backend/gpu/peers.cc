// Lets one GPU use memory that this process has on another.
#include "client/backend/gpu/parts.h"

namespace peermap::internal {
namespace {

// Any context's copies reach legacy memory, but these two kinds need access as they do for kernels.
bool NeedsAccessToCopy(const PointerFacts& facts) {
  return facts.origin == PointerFacts::Origin::kVmm || facts.origin == PointerFacts::Origin::kPool;
}

// Each chunk that the device has no access to gets the access that the chunk's own device has.
Status AdmitToChunks(Gpu& gpu, int device, uintptr_t address, size_t size) {
  for (const uintptr_t end = address + size; address < end;) {
    const PointerFacts chunk = gpu->describe(address);
    if (chunk.origin != PointerFacts::Origin::kVmm) break;
    if (gpu->vmm_get_access(chunk.base, device) == Permission::kNone) {
      PEERMAP_TRY(gpu.CheckDevice(chunk.device));
      PEERMAP_TRY(gpu.CheckPeerAccess({.device = device}, chunk.device));
      const Permission permission = gpu->vmm_get_access(chunk.base, chunk.device);
      PEERMAP_TRY(gpu.Check(gpu->vmm_set_access(chunk.base, chunk.size, device, permission),
                            "give the device access to a chunk"));
    }
    address = chunk.base + chunk.size;
  }
  return {};
}

Status Admit(Gpu& gpu, const DeviceContext& place, const PointerFacts& facts, uintptr_t address,
             size_t size) {
  const Gpu::Scope scope(gpu, place.context);
  // A borrowed stream's DeviceContext has no device set.
  int device = 0;
  PEERMAP_TRY(gpu.Check(gpu->context_device(&device), "find the context's device"));
  if (facts.device == device) return {};
  if (facts.origin == PointerFacts::Origin::kVmm) return AdmitToChunks(gpu, device, address, size);
  PEERMAP_TRY(gpu.CheckDevice(facts.device));
  PEERMAP_TRY(gpu.CheckPeerAccess({.device = device}, facts.device));
  const DriverCode code = facts.origin == PointerFacts::Origin::kPool
                              ? gpu->pool_set_access(facts.pool, device, Permission::kReadWrite)
                              : gpu->context_enable_peer(facts.context, facts.device);
  return code == kDriverPeerAlreadyEnabled ? Status() : gpu.Check(code, "enable peer access");
}

}  // namespace

Status AdmitToKernels(Gpu& gpu, const DeviceContext& place, uintptr_t address, size_t size) {
  if (!gpu.HasSeveralDevices()) return {};
  return Admit(gpu, place, gpu->describe(address), address, size);
}

Status AdmitToCopies(Gpu& gpu, const DeviceContext& place, uintptr_t address, size_t size) {
  if (!gpu.HasSeveralDevices()) return {};
  const PointerFacts facts = gpu->describe(address);
  return NeedsAccessToCopy(facts) ? Admit(gpu, place, facts, address, size) : Status();
}

bool LetKernelsReach(Gpu& gpu, const DeviceContext& place, uintptr_t address, size_t size) {
  using Origin = PointerFacts::Origin;
  const PointerFacts facts = gpu->describe(address);
  if (facts.origin == Origin::kUnknown) return false;
  if (facts.origin == Origin::kManaged || facts.origin == Origin::kPinnedHost) return true;
  if (facts.origin == Origin::kOther) return facts.context == place.context;
  return !gpu.HasSeveralDevices() || Admit(gpu, place, facts, address, size).ok();
}

Result<std::optional<PeerCopy>> PlanCopy(Gpu& gpu, const DeviceContext& place, uintptr_t to,
                                         uintptr_t from, size_t size) {
  Status admitted = AdmitToCopies(gpu, place, to, size);
  if (admitted.ok()) admitted = AdmitToCopies(gpu, place, from, size);
  if (admitted.ok()) return std::nullopt;
  const auto context_of = [&](uintptr_t address) -> Result<void*> {
    const PointerFacts facts = gpu->describe(address);
    if (facts.buffer_id == 0 || facts.origin == PointerFacts::Origin::kPinnedHost) return admitted;
    if (facts.context != nullptr) return facts.context;
    PEERMAP_TRY(gpu.CheckDevice(facts.device));
    PEERMAP_LET(const DeviceContext primary, gpu.Primary(facts.device));
    return primary.context;
  };
  PeerCopy contexts;
  PEERMAP_LET(contexts.to, context_of(to));
  PEERMAP_LET(contexts.from, context_of(from));
  return contexts;
}

}  // namespace peermap::internal
