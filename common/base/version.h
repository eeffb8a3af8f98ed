#ifndef PEERMAP_COMMON_BASE_VERSION_H_
#define PEERMAP_COMMON_BASE_VERSION_H_

#include <cstdint>

namespace peermap::internal {

inline constexpr const char* kVersion = "0.2.0";

// The protocol versions that this release speaks.
inline constexpr uint32_t kMinProtocolVersion = 1;
inline constexpr uint32_t kMaxProtocolVersion = 1;

}  // namespace peermap::internal

#endif  // PEERMAP_COMMON_BASE_VERSION_H_
