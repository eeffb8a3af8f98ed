// The library's kernels. Each is compiled into a module of its own, so that the driver translates
// only those that a program uses. PEERMAP_ELEMENT selects a reduction's type.
#include "client/backend/kernels/guard_word.h"
#include "client/backend/kernels/reduction.h"
#include "client/backend/kernels/scatter.h"
#include "client/backend/kernels/shape.h"

using namespace peermap::internal;

static uint64_t Thread() { return (uint64_t{blockIdx.x} * blockDim.x) + threadIdx.x; }
static uint64_t Threads() { return uint64_t{gridDim.x} * blockDim.x; }

// Each is a guard's address, plus 1 if its word was set. Another guard may take its place, which
// is slow and so must be rare. The number is a prime, since the words lie at even distances.
constexpr uint64_t kRelays = 4093;
__device__ uint64_t relays[kRelays];

static bool IsSet(const GuardWord& guard) {
  volatile uint64_t& relay = relays[guard.address / 8 % kRelays];
  if (guard.step == GuardWord::Step::kReadRelayed) {
    if (const uint64_t relayed = relay; relayed - guard.address < 2) return relayed != guard.address;
  }
  const bool set = *reinterpret_cast<const volatile uint64_t*>(guard.address) != 0;
  if (guard.step == GuardWord::Step::kRelay) relay = guard.address + set;
  return set;
}

// Whether this launch is to leave its work undone.
static bool CalledOff(const GuardWord& guard) {
  if (guard.address == 0) return false;
  return __syncthreads_or(threadIdx.x == 0 && IsSet(guard)) != 0 ||
         guard.step == GuardWord::Step::kRelay;
}

#ifdef PEERMAP_ELEMENT

// `packed` says that every array is aligned to 16 bytes.
extern "C" __global__ void peermap_reduce(const __grid_constant__ Reduction job,
                                          GuardWord guard, bool packed) {
  if (CalledOff(guard)) return;
#define PEERMAP_RUN(name, ...)                                        \
  if constexpr (static_cast<int>(Element::name) == PEERMAP_ELEMENT) { \
    Reduce<__VA_ARGS__, 16>(job, packed, Thread(), Threads());        \
  }
  PEERMAP_ELEMENTS(PEERMAP_RUN)
}

#elif defined(PEERMAP_SCATTER)

// A block writes one piece.
extern "C" __global__ void peermap_scatter(const __grid_constant__ Scatter job) {
  auto* const to = reinterpret_cast<uint8_t*>(job.AddressOf(blockIdx.x));
  const uint64_t start = job.StartOf(blockIdx.x);
  const uint64_t size = job.EndOf(blockIdx.x) - start;
  for (uint64_t byte = threadIdx.x; byte < size; byte += blockDim.x) {
    to[byte] = job.bytes()[start + byte];
  }
}

#else

// A thread has several reads under way, since a guarded launch has too few threads to keep the
// memory busy otherwise. The bytes pass only once, so the caches are told to drop them first.
static void CopyPacks(uint4* to, const uint4* from, uint64_t count) {
  constexpr int kAtOnce = 4;
  const uint64_t step = uint64_t{blockDim.x} * kAtOnce;
  for (uint64_t first = (blockIdx.x * step) + threadIdx.x; first < count; first += gridDim.x * step) {
    uint4 packs[kAtOnce];
#pragma unroll
    for (int i = 0; i < kAtOnce; ++i) {
      if (const uint64_t index = first + (i * blockDim.x); index < count) {
        packs[i] = __ldcs(from + index);
      }
    }
#pragma unroll
    for (int i = 0; i < kAtOnce; ++i) {
      if (const uint64_t index = first + (i * blockDim.x); index < count) {
        __stcs(to + index, packs[i]);
      }
    }
  }
}

extern "C" __global__ void __launch_bounds__(kWideBlockThreads)
    peermap_copy(const __grid_constant__ StridedCopy copy, GuardWord guard) {
  if (CalledOff(guard)) return;
  const uint64_t unit = copy.Unit();
  if (unit == 16 && copy.to.shape.contiguous() && copy.from.shape.contiguous()) {
    return CopyPacks(reinterpret_cast<uint4*>(copy.to.AddressOf(0)),
                     reinterpret_cast<const uint4*>(copy.from.AddressOf(0)), copy.size / unit);
  }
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
