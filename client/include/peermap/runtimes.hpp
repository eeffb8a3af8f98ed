// Capabilities, pointers, flushes and raw handles. A part of peermap.hpp.
#ifndef PEERMAP_RUNTIMES_HPP_
#define PEERMAP_RUNTIMES_HPP_

#include "memory.hpp"

namespace peermap {

using Capabilities = peermap_capabilities;
using PointerInfo = peermap_pointer_info;
using Policy = peermap_policy;
using Raw = peermap_raw;

inline Capabilities GetCapabilities(Device device = kDefaultDevice) {
  auto capabilities = detail::Sized<Capabilities>();
  detail::Check(peermap_device_get_capabilities(device, &capabilities));
  return capabilities;
}

inline bool CanAccessPeer(Device device, Device peer) {
  int can = 0;
  detail::Check(peermap_device_can_access_peer(device, peer, &can));
  return can != 0;
}

inline void SynchronizeDevice(Device device) { detail::Check(peermap_device_synchronize(device)); }

inline PointerInfo GetPointerInfo(const void* data) {
  auto info = detail::Sized<PointerInfo>();
  detail::Check(peermap_pointer_get_info(data, &info));
  return info;
}

inline void Flush(Device device, peermap_scope scope) {
  detail::Check(peermap_flush(device, scope));
}
inline void Flush(StreamRef stream, Device device, peermap_scope scope) {
  detail::Check(peermap_stream_flush(stream.get(), device, scope));
}

// The caller must close `raw.descriptor` unless it is -1.
struct RawView {
  Raw raw;
  View view;
};

}  // namespace peermap

#endif  // PEERMAP_RUNTIMES_HPP_
