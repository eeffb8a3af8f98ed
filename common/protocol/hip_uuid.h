// The identity of an AMD GPU. The library makes it from HIP, and the command from ROCm SMI.
#ifndef PEERMAP_COMMON_PROTOCOL_HIP_UUID_H_
#define PEERMAP_COMMON_PROTOCOL_HIP_UUID_H_

#include <algorithm>
#include <array>
#include <cstdint>

namespace peermap::internal {

using HipUuid = std::array<uint8_t, 16>;

// `digits` is the GPU's unique id in 16 hexadecimal digits, and `bus` is like "0000:c1:00.0".
inline HipUuid IdentifyHipDevice(HipUuid digits, const HipUuid& bus) {
  // All devices that have no unique id give "XX", or nothing.
  if (digits[0] == 'X' || digits[0] == 0) return bus;
  // The partitions of one GPU can have the same id, and differ in the digit that ends their PCI
  // address. Its three bits go into the top bits of the first characters, which are free.
  const auto* dot = std::ranges::find(bus.begin(), bus.end() - 1, '.');
  const unsigned function = *dot == '.' ? dot[1] - '0' : 0;
  for (unsigned bit = 0; bit < 3; ++bit) digits.at(bit) |= ((function >> bit) & 1U) << 7U;
  return digits;
}

}  // namespace peermap::internal

#endif  // PEERMAP_COMMON_PROTOCOL_HIP_UUID_H_
