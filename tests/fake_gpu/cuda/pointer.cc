// What libcuda says of a pointer.
#include <cstring>
#include <mutex>
#include <set>

#include "tests/fake_gpu/cuda/shim.h"

namespace gpu = peermap::fake_gpu;

namespace {

template <typename T>
CUresult Store(void* data, T value) {
  std::memcpy(data, &value, sizeof(T));
  return CUDA_SUCCESS;
}

// Remembers which buffers have CU_POINTER_ATTRIBUTE_SYNC_MEMOPS. Plain copies are synchronous here.
bool SyncsCopies(uint64_t buffer, bool set = false) {
  static std::mutex mutex;
  static auto* const kBuffers = new std::set<uint64_t>;
  const std::lock_guard lock(mutex);
  if (set) kBuffers->insert(buffer);
  return kBuffers->contains(buffer);
}

// An unknown pointer has an empty `info`, and so gets zeros.
CUresult Answer(void* data, CUpointer_attribute attribute, const gpu::PointerInfo& info) {
  const bool known = info.buffer_id != 0;
  const bool legacy = info.kind == gpu::MemoryKind::kLegacy;
  const bool reserved = info.reservation_size != 0;
  switch (attribute) {
    case CU_POINTER_ATTRIBUTE_CONTEXT:
      return Store(data, info.context);
    case CU_POINTER_ATTRIBUTE_MEMORY_TYPE:
      if (!known) return Store(data, 0U);
      return Store(data, info.kind == gpu::MemoryKind::kPinnedHost ? CU_MEMORYTYPE_HOST
                                                                   : CU_MEMORYTYPE_DEVICE);
    case CU_POINTER_ATTRIBUTE_BUFFER_ID:
      return Store(data, info.buffer_id);
    case CU_POINTER_ATTRIBUTE_SYNC_MEMOPS:
      return Store<unsigned>(data, SyncsCopies(info.buffer_id));
    case CU_POINTER_ATTRIBUTE_IS_MANAGED:
      return Store<unsigned>(data, info.kind == gpu::MemoryKind::kManaged);
    case CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL:
      return Store<int>(data, known ? info.device : CU_DEVICE_INVALID);
    case CU_POINTER_ATTRIBUTE_IS_LEGACY_CUDA_IPC_CAPABLE:
      return Store<unsigned>(data, legacy && info.exportable);
    case CU_POINTER_ATTRIBUTE_RANGE_START_ADDR:
      return Store(data, reserved ? info.reservation_base : info.base);
    case CU_POINTER_ATTRIBUTE_RANGE_SIZE:
      return Store(data, reserved ? info.reservation_size : info.size);
    case CU_POINTER_ATTRIBUTE_ALLOWED_HANDLE_TYPES:
      return Store<uint64_t>(
          data, !legacy && info.exportable ? CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR : 0);
    case CU_POINTER_ATTRIBUTE_MEMPOOL_HANDLE:
      return Store(data, info.pool);
    case CU_POINTER_ATTRIBUTE_MAPPING_BASE_ADDR:
      return Store(data, info.block_base);
    case CU_POINTER_ATTRIBUTE_MAPPING_SIZE:
      return Store(data, info.block_size);
    default:
      return CUDA_ERROR_INVALID_VALUE;
  }
}

}  // namespace

CUresult cuPointerGetAttribute(void* data, CUpointer_attribute attribute, CUdeviceptr address) {
  SHIM_ENTER();
  gpu::PointerInfo info;
  SHIM_TRY(gpu::PointerDescribe(&info, address));
  return Answer(data, attribute, info);
}

CUresult cuPointerSetAttribute(const void* value, CUpointer_attribute attribute,
                               CUdeviceptr address) {
  SHIM_ENTER();
  gpu::PointerInfo info;
  SHIM_TRY(gpu::PointerDescribe(&info, address));
  if (attribute != CU_POINTER_ATTRIBUTE_SYNC_MEMOPS) return CUDA_ERROR_INVALID_VALUE;
  if (info.reservation_size != 0) return CUDA_ERROR_NOT_SUPPORTED;
  SyncsCopies(info.buffer_id, *static_cast<const unsigned*>(value) != 0);
  return CUDA_SUCCESS;
}

CUresult cuPointerGetAttributes(unsigned count, CUpointer_attribute* attributes, void** data,
                                CUdeviceptr address) {
  SHIM_ENTER();
  gpu::PointerInfo info;
  gpu::PointerDescribe(&info, address);
  for (unsigned i = 0; i < count; ++i) SHIM_TRY(Answer(data[i], attributes[i], info));
  return CUDA_SUCCESS;
}

CUresult cuMemGetAddressRange(CUdeviceptr* base, size_t* size, CUdeviceptr address) {
  SHIM_ENTER();
  uint64_t context = 0;
  SHIM_TRY(gpu::ContextGetId(&context, nullptr));
  gpu::PointerInfo info;
  if (gpu::PointerDescribe(&info, address) != gpu::kOk) return CUDA_ERROR_NOT_FOUND;
  if (base != nullptr) *base = info.base;
  if (size != nullptr) *size = info.size;
  return CUDA_SUCCESS;
}
