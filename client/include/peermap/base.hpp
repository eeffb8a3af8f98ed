// Errors, devices, tokens, and the RAII owner of a handle. A part of peermap.hpp.
#ifndef PEERMAP_BASE_HPP_
#define PEERMAP_BASE_HPP_

#include <array>
#include <chrono>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <functional>
#include <memory>
#include <stdexcept>
#include <string>
#include <utility>

#include "../peermap.h"

namespace peermap {

using Device = peermap_device;
using Layout = peermap_layout;
using Notice = peermap_notice;
using Range = peermap_range;
using Stats = peermap_stats;
using TransferInfo = peermap_transfer_info;
using Timeout = std::chrono::nanoseconds;

inline constexpr Timeout kForever{PEERMAP_FOREVER};
inline constexpr Timeout kDefaultTimeout = std::chrono::seconds(30);

inline constexpr int32_t kAnyTag = PEERMAP_ANY_TAG;

inline constexpr Device kDefaultDevice{PEERMAP_BACKEND_DEFAULT, 0};
inline constexpr Device kHost{PEERMAP_BACKEND_HOST, 0};
constexpr Device Cuda(int32_t ordinal) { return {PEERMAP_BACKEND_CUDA, ordinal}; }
constexpr Device Hip(int32_t ordinal) { return {PEERMAP_BACKEND_HIP, ordinal}; }

class Error : public std::runtime_error {
 public:
  Error(peermap_status code, const char* message) : std::runtime_error(message), code_(code) {}
  peermap_status code() const noexcept { return code_; }

 private:
  peermap_status code_;
};

namespace detail {

inline void Check(peermap_status status) {
  if (status != PEERMAP_OK) throw Error(status, peermap_last_error());
}

// Returns a zeroed struct with its `struct_size` set.
template <typename Struct>
Struct Sized() {
  Struct value{};
  value.struct_size = sizeof value;
  return value;
}

// Owns a C handle. An `id` of 0 means that there is no handle.
template <typename Handle, peermap_status (*kClose)(const Handle&)>
class Owner {
 public:
  Owner() = default;
  explicit Owner(Handle handle) : handle_(std::move(handle)) {}
  Owner(Owner&& other) noexcept : handle_(other.TakeHandle()) {}
  Owner& operator=(Owner&& other) noexcept {
    const Owner old(std::exchange(handle_, other.TakeHandle()));
    return *this;
  }
  ~Owner() {
    if (*this) kClose(handle_);
  }

  explicit operator bool() const noexcept { return handle_.id != 0; }
  // Returns the handle, for use with the C API.
  const Handle& get() const noexcept { return handle_; }
  // Gives up ownership. The caller must close the returned handle.
  Handle TakeHandle() noexcept { return std::exchange(handle_, Handle{}); }
  // Closes the handle. Unlike the destructor, it throws on failure.
  void Close() { Check(kClose(TakeHandle())); }

 private:
  Handle handle_{};
};

struct Allocation {
  uintptr_t id;  // The address.
  size_t size;
};

inline void* Address(const Allocation& allocation) {
  return reinterpret_cast<void*>(allocation.id);  // NOLINT(performance-no-int-to-ptr)
}
inline peermap_status Close(const Allocation& allocation) {
  return peermap_free(Address(allocation));
}
struct Connection {
  // NOLINTNEXTLINE(google-explicit-constructor): so that get() serves for the C calls
  operator peermap_client() const { return {id}; }

  uint64_t id;
  // Keeps alive the function that the C callback's argument points to.
  std::shared_ptr<const std::function<void(const Notice&)>> on_notice;
};

inline peermap_status Close(const Connection& client) { return peermap_disconnect(client); }
inline peermap_status Close(const peermap_loan& loan) { return peermap_loan_destroy(loan); }
inline peermap_status Close(const peermap_event& event) { return peermap_event_destroy(event); }
inline peermap_status Close(const peermap_stream& stream) { return peermap_stream_destroy(stream); }
inline peermap_status Close(const peermap_timeline& timeline) {
  return peermap_timeline_destroy(timeline);
}
inline peermap_status Close(const peermap_channel& channel) {
  return peermap_channel_destroy(channel);
}
inline peermap_status Close(const peermap_request& request) {
  return peermap_request_destroy(request);
}
inline peermap_status Close(const peermap_group& group) { return peermap_group_destroy(group); }
inline peermap_status Close(const peermap_view& view) { return peermap_close(&view); }

}  // namespace detail

inline int32_t DeviceCount(peermap_backend backend) {
  int32_t count = 0;
  detail::Check(peermap_device_count(backend, &count));
  return count;
}

inline peermap_device_info GetDeviceInfo(Device device = kDefaultDevice) {
  auto info = detail::Sized<peermap_device_info>();
  detail::Check(peermap_device_get_info(device, &info));
  return info;
}

// Returns a file descriptor to poll. Call Progress whenever it is readable.
inline int TakeProgress() {
  int descriptor = -1;
  detail::Check(peermap_take_progress(&descriptor));
  return descriptor;
}

inline void Progress() { detail::Check(peermap_progress()); }

// 64 plain bytes; trivially copyable.
struct Token : peermap_token {
  static Token FromText(const std::string& text) {
    Token token{};
    detail::Check(peermap_token_from_text(text.c_str(), &token));
    return token;
  }
  static Token FromBytes(const void* data, size_t size) {
    Token token{};
    detail::Check(peermap_token_from_bytes(data, size, &token));
    return token;
  }
  std::string ToText() const {
    std::array<char, PEERMAP_TOKEN_TEXT_SIZE> text{};
    detail::Check(peermap_token_to_text(this, text.data()));
    return text.data();
  }
  // Whether both tokens refer to the same allocation or event. See peermap_token_compare.
  bool SameObject(const Token& other) const {
    int same = 0;
    detail::Check(peermap_token_compare(this, &other, &same));
    return same != 0;
  }
  friend bool operator==(const Token& a, const Token& b) {
    return std::memcmp(a.bytes, b.bytes, sizeof a.bytes) == 0;
  }
  friend bool operator!=(const Token& a, const Token& b) { return !(a == b); }
};
static_assert(sizeof(Token) == sizeof(peermap_token));

}  // namespace peermap

#endif  // PEERMAP_BASE_HPP_
