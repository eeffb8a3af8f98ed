// The property structs that VMM and pool calls take.
#ifndef PEERMAP_TESTS_GPU_CUDA_PROPERTIES_H_
#define PEERMAP_TESTS_GPU_CUDA_PROPERTIES_H_

#include <cuda.h>

namespace peermap::testing {

inline constexpr CUmemAllocationHandleType kDescriptorType =
    CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR;

inline CUmemAllocationProp ChunkProperties(int device, bool exportable) {
  CUmemAllocationProp properties{};
  properties.type = CU_MEM_ALLOCATION_TYPE_PINNED;
  properties.requestedHandleTypes = exportable ? kDescriptorType : CU_MEM_HANDLE_TYPE_NONE;
  properties.location = {CU_MEM_LOCATION_TYPE_DEVICE, device};
  return properties;
}

inline CUmemAccessDesc AccessFrom(int device,
                                  CUmemAccess_flags flags = CU_MEM_ACCESS_FLAGS_PROT_READWRITE) {
  return {{CU_MEM_LOCATION_TYPE_DEVICE, device}, flags};
}

}  // namespace peermap::testing

#endif  // PEERMAP_TESTS_GPU_CUDA_PROPERTIES_H_
