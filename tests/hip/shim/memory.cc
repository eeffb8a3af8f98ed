// The HIP shims' plain allocations, legacy handles and pointer queries.
#include <bit>
#include <cstdint>
#include <limits>

#include "tests/hip/shim/shim.h"

namespace peermap::fake_gpu::hip {
namespace {

Code Allocate(void** data, size_t size, MemoryKind kind) {
  return AsPointer(data, [=](uintptr_t* base) { return MemAlloc(base, size, kind); });
}

bool Find(PointerInfo* info, const void* pointer) {
  if (PointerDescribe(info, Address(pointer)) == kOk) return true;
  if (!IsSet("FAKE_HIP_XNACK")) return false;
  *info = {.device = 0,
           .buffer_id = std::numeric_limits<uint32_t>::max(),
           .base = 0x100,
           .size = std::numeric_limits<size_t>::max()};
  return true;
}

// Each attribute is as wide as the runtime makes it, which is not always as its header says.
void WriteAttribute(void* value, int attribute, const PointerInfo& info) {
  const bool on_host = info.kind == MemoryKind::kPinnedHost || info.kind == MemoryKind::kManaged;
  switch (attribute) {
    case HIP_POINTER_ATTRIBUTE_MEMORY_TYPE:
      // ROCm 6 put "unregistered" before host and device.
      *static_cast<uint32_t*>(value) = (on_host ? 0 : 1) + (Before(6, 0) ? 0 : 1);
      break;
    case HIP_POINTER_ATTRIBUTE_BUFFER_ID:
      *static_cast<uint32_t*>(value) = static_cast<uint32_t>(info.buffer_id);
      break;
    case HIP_POINTER_ATTRIBUTE_IS_MANAGED:
      *static_cast<bool*>(value) = info.kind == MemoryKind::kManaged;
      break;
    case HIP_POINTER_ATTRIBUTE_DEVICE_ORDINAL:
      *static_cast<int*>(value) = info.device;
      break;
    default:  // The pool, the handle types and the context are among those that HIP leaves out.
      break;
  }
}

}  // namespace

extern "C" {

int hipMemGetInfo(size_t* free, size_t* total) { HIP_FORWARD(MemGetInfo(free, total)); }

int hipMalloc(void** data, size_t size) { HIP_FORWARD(Allocate(data, size, MemoryKind::kLegacy)); }

int hipMallocManaged(void** data, size_t size, unsigned /*flags*/) {
  HIP_FORWARD(Allocate(data, size, MemoryKind::kManaged));
}

int hipHostMalloc(void** data, size_t size, unsigned /*flags*/) {
  HIP_FORWARD(Allocate(data, size, MemoryKind::kPinnedHost));
}

int hipFree(void* data) { HIP_FORWARD(MemFree(Address(data))); }

int hipHostRegister(void* data, size_t size, unsigned /*flags*/) {
  HIP_FORWARD(HostRegister(Address(data), size));
}

int hipHostGetDevicePointer(void** address, void* data, unsigned /*flags*/) {
  *address = data;
  PointerInfo info;
  HIP_FORWARD(PointerDescribe(&info, Address(data)));
}

int hipHostUnregister(void* data) { HIP_FORWARD(HostUnregister(Address(data))); }

int hipHostFree(void* data) { HIP_FORWARD(MemFree(Address(data))); }

int hipIpcGetMemHandle(hipIpcHandle* handle, void* data) {
  HIP_FORWARD(
      AsIpcHandle(handle, [=](Handle* bytes) { return LegacyExport(bytes, Address(data)); }));
}

int hipIpcOpenMemHandle(void** data, hipIpcHandle handle, unsigned flags) {
  HIP_ENTER();
  // ROCm 6 renumbered hipIpcMemLazyEnablePeerAccess, the only flag.
  HIP_TRY(flags == (Before(6, 0) ? 0 : 1) ? kOk : kInvalidValue);
  return Finish(AsPointer(data, [&](uintptr_t* base) {
    return LegacyOpen(base, std::bit_cast<Handle>(handle), /*enable_peer_access=*/true);
  }));
}

int hipIpcCloseMemHandle(void* data) { HIP_FORWARD(LegacyClose(Address(data))); }

int hipMemGetAddressRange(void** base, size_t* size, void* pointer) {
  HIP_ENTER();
  PointerInfo info;
  HIP_TRY(Find(&info, pointer) ? kOk : kNotFound);
  if (base == nullptr || size == nullptr) Crash("hipMemGetAddressRange writes both outputs");
  *base = std::bit_cast<void*>(info.base);
  *size = info.size;
  return Finish(kOk);
}

int hipDrvPointerGetAttributes(unsigned count, int* attributes, void** values, void* pointer) {
  HIP_ENTER();
  HIP_TRY(pointer != nullptr ? kOk : kInvalidValue);
  PointerInfo info;
  Find(&info, pointer);
  for (unsigned i = 0; i < count; ++i) WriteAttribute(values[i], attributes[i], info);
  return Finish(kOk);
}

}  // extern "C"
}  // namespace peermap::fake_gpu::hip
