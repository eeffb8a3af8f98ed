// The library's kernels. Each is compiled into a module of its own, so that the driver translates
// only those that a program uses. PEERMAP_ELEMENT selects a reduction's type.
#include "client/backend/kernels/reduction.h"
#include "client/backend/kernels/shape.h"

using namespace peermap::internal;

static uint64_t Thread() { return (uint64_t{blockIdx.x} * blockDim.x) + threadIdx.x; }
static uint64_t Threads() { return uint64_t{gridDim.x} * blockDim.x; }

// Whether the host has called the work off. The word is in host memory, so a block reads it once.
static bool CalledOff(const volatile uint64_t* guard) {
  return guard != nullptr && __syncthreads_or(threadIdx.x == 0 && *guard != 0) != 0;
}

#ifdef PEERMAP_ELEMENT

// `packed` says that every array is aligned to 16 bytes.
extern "C" __global__ void peermap_reduce(const __grid_constant__ Reduction job,
                                          const uint64_t* guard, bool packed) {
  if (CalledOff(guard)) return;
#define PEERMAP_RUN(name, ...)                                        \
  if constexpr (static_cast<int>(Element::name) == PEERMAP_ELEMENT) { \
    Reduce<__VA_ARGS__, 16>(job, packed, Thread(), Threads());        \
  }
  PEERMAP_ELEMENTS(PEERMAP_RUN)
}

#else

extern "C" __global__ void peermap_copy(const __grid_constant__ StridedCopy copy,
                                        const uint64_t* guard) {
  if (CalledOff(guard)) return;
  const uint64_t unit = copy.Unit();
  for (uint64_t byte = Thread() * unit; byte < copy.size; byte += Threads() * unit) {
    const uint64_t to = copy.to.AddressOf(byte);
    const uint64_t from = copy.from.AddressOf(byte);
    const auto move = [&](auto word) {
      *reinterpret_cast<decltype(word)*>(to) = *reinterpret_cast<decltype(word)*>(from);
    };
    if (unit == 16) move(uint4{});
    if (unit == 8) move(uint64_t{});
    if (unit == 4) move(uint32_t{});
    if (unit == 2) move(uint16_t{});
    if (unit == 1) move(uint8_t{});
  }
}

#endif
