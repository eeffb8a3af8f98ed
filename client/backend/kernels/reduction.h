// Combines arrays element by element. The GPU's kernels and the host compile this same code, so
// they give the same bits. NVRTC has no standard library, so only <cstdint> may be included.
#ifndef PEERMAP_CLIENT_BACKEND_KERNELS_REDUCTION_H_
#define PEERMAP_CLIENT_BACKEND_KERNELS_REDUCTION_H_

#include <cstdint>

namespace peermap::internal {

// X(enumerator, stored type, type in which the elements are combined, type of an average's sum)
#define PEERMAP_ELEMENTS(X)                   \
  X(kInt8, int8_t, int32_t, int32_t)          \
  X(kUint8, uint8_t, uint32_t, uint32_t)      \
  X(kInt16, int16_t, int32_t, int32_t)        \
  X(kUint16, uint16_t, uint32_t, uint32_t)    \
  X(kInt32, int32_t, int32_t, int64_t)        \
  X(kUint32, uint32_t, uint32_t, uint64_t)    \
  X(kInt64, int64_t, int64_t, __int128_t)     \
  X(kUint64, uint64_t, uint64_t, __uint128_t) \
  X(kFloat16, Float16, float, float)          \
  X(kBfloat16, Bfloat16, float, float)        \
  X(kFloat32, float, float, float)            \
  X(kFloat64, double, double, double)

#define PEERMAP_NAME(name, ...) name,
enum class Element : uint8_t { PEERMAP_ELEMENTS(PEERMAP_NAME) kCount };
#undef PEERMAP_NAME

enum class Operator : uint8_t { kSum, kProduct, kMin, kMax, kAverage, kAnd, kOr, kXor };

// The type that computes the operation. Most give the same bits for signed and unsigned integers.
constexpr Element ElementFor(Element element, Operator operation) {
  const bool by_sign = operation >= Operator::kMin && operation <= Operator::kAverage;
  if (by_sign || element > Element::kUint64) return element;
  return static_cast<Element>(static_cast<unsigned>(element) | 1U);
}

// Every target gets the sources' elements, combined in the order of the sources. A target may be
// one of the sources.
struct Reduction {
  // A kernel's parameters may take 4 KiB.
  static constexpr uint32_t kMostArrays = 500;

  uint64_t count;
  uint16_t sources;
  uint16_t targets;
  // From ElementFor.
  Element element;
  Operator operation;
  // The sources, and then the targets. Each is aligned for its elements.
  uint64_t arrays[kMostArrays];
};

template <typename To, typename From>
To Bits(From from) {
  union {
    From from;
    To to;
  } both{from};
  return both.to;
}

struct Float16 {
  Float16() = default;
#ifdef __CUDACC__
  explicit Float16(float value) { asm("cvt.rn.f16.f32 %0, %1;" : "=h"(bits) : "f"(value)); }
  explicit operator float() const {
    float value;
    asm("cvt.f32.f16 %0, %1;" : "=f"(value) : "h"(bits));
    return value;
  }
#else
  explicit Float16(float value) : bits(Bits<uint16_t>(static_cast<_Float16>(value))) {}
  explicit operator float() const { return Bits<_Float16>(bits); }
#endif
  uint16_t bits;
};

struct Bfloat16 {
  Bfloat16() = default;
  // Rounds to the nearest, and ties to even.
  explicit Bfloat16(float value) {
    const auto all = Bits<uint32_t>(value);
    bits = value != value ? 0x7fffU : (all + 0x7fffU + ((all >> 16U) & 1U)) >> 16U;
  }
  explicit operator float() const { return Bits<float>(uint32_t{bits} << 16U); }
  uint16_t bits;
};

template <typename T>
inline constexpr bool kIsInteger = static_cast<T>(1) / 2 == 0;

template <typename T>
bool IsNan(T value) {
  if constexpr (kIsInteger<T>) {
    return false;
  } else {
    return value != value;  // NOLINT(misc-redundant-expression): NVRTC has no <cmath>
  }
}

// Integers wrap round, and a NaN wins every comparison.
template <Operator kOperator, typename T>
T Combine(T a, T b) {
  if constexpr (kOperator == Operator::kMin) {
    return a < b || IsNan(a) ? a : b;
  } else if constexpr (kOperator == Operator::kMax) {
    return a > b || IsNan(a) ? a : b;
  } else if constexpr (kOperator == Operator::kAverage) {
    return a + b;
  } else if constexpr (!kIsInteger<T>) {
    return kOperator == Operator::kProduct ? a * b : a + b;
  } else {
    const auto x = static_cast<uint64_t>(a);
    const auto y = static_cast<uint64_t>(b);
    if (kOperator == Operator::kSum) return static_cast<T>(x + y);
    if (kOperator == Operator::kProduct) return static_cast<T>(x * y);
    if (kOperator == Operator::kAnd) return static_cast<T>(x & y);
    return static_cast<T>(kOperator == Operator::kOr ? x | y : x ^ y);
  }
}

// Elements that are loaded and stored together. A GPU does that in one access, if it is aligned.
template <typename T, int kLanes>
struct
#ifdef __CUDACC__
    alignas(sizeof(T) * kLanes)
#endif
        Pack {
  T lanes[kLanes];
};

// Reduces the elements from `first`, which is a multiple of kLanes.
template <typename T, typename Sum, Operator kOperator, int kLanes>
void ReducePack(const Reduction& job, uint64_t first) {
  const auto at = [&](int array) {
    return reinterpret_cast<Pack<T, kLanes>*>(job.arrays[array] + (first * sizeof(T)));
  };
  Pack<T, kLanes> pack = *at(0);
  Sum sums[kLanes];
  // NOLINTNEXTLINE(bugprone-signed-char-misuse): an int8_t is a number
  for (int i = 0; i < kLanes; ++i) sums[i] = static_cast<Sum>(pack.lanes[i]);
#ifdef __CUDACC__
#pragma unroll 1
#endif
  for (int source = 1; source < job.sources; ++source) {
    pack = *at(source);
    for (int i = 0; i < kLanes; ++i) {
      sums[i] = Combine<kOperator>(sums[i], static_cast<Sum>(pack.lanes[i]));
    }
  }
  for (int i = 0; i < kLanes; ++i) {
    if constexpr (kOperator == Operator::kAverage) sums[i] /= static_cast<Sum>(job.sources);
    pack.lanes[i] = static_cast<T>(sums[i]);
  }
#ifdef __CUDACC__
#pragma unroll 1
#endif
  for (int target = 0; target < job.targets; ++target) *at(job.sources + target) = pack;
}

// Does the part of the job that falls to one of `threads` threads.
template <typename T, typename Sum, Operator kOperator, int kLanes>
void ReducePart(const Reduction& job, bool packed, uint64_t thread, uint64_t threads) {
  const uint64_t packs = packed ? job.count / kLanes : 0;
  for (uint64_t i = thread; i < packs; i += threads) {
    ReducePack<T, Sum, kOperator, kLanes>(job, i * kLanes);
  }
  for (uint64_t i = (packs * kLanes) + thread; i < job.count; i += threads) {
    ReducePack<T, Sum, kOperator, 1>(job, i);
  }
}

// A signed type has only the operations that depend on the sign. See ElementFor.
template <typename T, typename Sum, typename Total, int kPackBytes>
void Reduce(const Reduction& job, bool packed, uint64_t thread, uint64_t threads) {
#define PEERMAP_CASE(name, Type)       \
  if (job.operation == Operator::name) \
  return ReducePart<T, Type, Operator::name, kPackBytes / sizeof(T)>(job, packed, thread, threads)
  constexpr bool kUnsigned = static_cast<Sum>(-1) > 0;
  if constexpr (kUnsigned || !kIsInteger<Sum>) {
    PEERMAP_CASE(kSum, Sum);
    PEERMAP_CASE(kProduct, Sum);
  }
  PEERMAP_CASE(kAverage, Total);
  PEERMAP_CASE(kMin, Sum);
  PEERMAP_CASE(kMax, Sum);
  if constexpr (kUnsigned) {
    PEERMAP_CASE(kAnd, Sum);
    PEERMAP_CASE(kOr, Sum);
    PEERMAP_CASE(kXor, Sum);
  }
#undef PEERMAP_CASE
}

}  // namespace peermap::internal

#endif  // PEERMAP_CLIENT_BACKEND_KERNELS_REDUCTION_H_
