// Capabilities, pointers, flushes, raw handles and tracked buffers. A part of peermap.hpp.
#ifndef PEERMAP_RUNTIMES_HPP_
#define PEERMAP_RUNTIMES_HPP_

#include <exception>
#include <vector>

#include "memory.hpp"

namespace peermap {

using Capabilities = peermap_capabilities;
using PointerInfo = peermap_pointer_info;
using Policy = peermap_policy;
using Raw = peermap_raw;
using TrackedInfo = peermap_tracked_info;
using Use = peermap_use;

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

inline PointerInfo GetPointerInfo(const void* data) {
  auto info = detail::Sized<PointerInfo>();
  detail::Check(peermap_pointer_get_info(data, &info));
  return info;
}

inline bool NameTheSame(const Token& a, const Token& b) {
  int same = 0;
  detail::Check(peermap_token_compare(&a, &b, &same));
  return same != 0;
}

inline void Flush(Device device, peermap_scope scope) {
  detail::Check(peermap_flush(device, scope));
}
inline void Flush(StreamRef stream, Device device, peermap_scope scope) {
  detail::Check(peermap_stream_flush(stream.get(), device, scope));
}

// The caller is to close `raw.descriptor`, if it is not -1.
struct RawView {
  Raw raw;
  View view;
};

namespace detail {
inline peermap_status Close(const peermap_tracked& tracked) {
  return peermap_tracked_destroy(tracked, PEERMAP_FOREVER);
}
}  // namespace detail

class Tracked : public detail::Owner<peermap_tracked, detail::Close> {
 public:
  using Owner::Owner;
  Token Export(Timeout timeout = kDefaultTimeout) const {
    Token token{};
    detail::Check(peermap_tracked_export(get(), timeout.count(), &token));
    return token;
  }
  TrackedInfo GetInfo(Timeout timeout = kDefaultTimeout) const {
    auto info = detail::Sized<TrackedInfo>();
    detail::Check(peermap_tracked_get_info(get(), timeout.count(), &info));
    return info;
  }
  void Synchronize(Timeout timeout = kForever) const {
    detail::Check(peermap_tracked_synchronize(get(), timeout.count()));
  }
  Use Read() const noexcept { return {get(), PEERMAP_READ}; }
  Use Write() const noexcept { return {get(), PEERMAP_WRITE}; }
  Use Overwrite() const noexcept { return {get(), PEERMAP_OVERWRITE}; }
};

// `command` takes `void* const* pointers`. What it throws loses the buffers that it was to write,
// and is thrown on.
template <typename Command>
void EnqueueCommand(StreamRef stream, const std::vector<Use>& uses, Command command,
                    Timeout timeout = kDefaultTimeout) {
  struct Call {
    Command& command;
    std::exception_ptr thrown;
  } call{command, nullptr};
  const auto plain = [](peermap_stream /*stream*/, void* const* pointers, void* argument) {
    auto* own = static_cast<Call*>(argument);
    try {
      own->command(pointers);
    } catch (...) {
      own->thrown = std::current_exception();
    }
    return own->thrown ? PEERMAP_INTERNAL : PEERMAP_OK;
  };
  const peermap_status status = peermap_enqueue_command(stream.get(), uses.data(), uses.size(),
                                                        plain, &call, timeout.count());
  if (call.thrown) std::rethrow_exception(call.thrown);
  detail::Check(status);
}

}  // namespace peermap

#endif  // PEERMAP_RUNTIMES_HPP_
