// Channels. A part of peermap.hpp.
#ifndef PEERMAP_CHANNELS_HPP_
#define PEERMAP_CHANNELS_HPP_

#include <vector>

#include "memory.hpp"

namespace peermap {

struct ChannelOptions {
  Device device = kDefaultDevice;
  Timeout timeout = kDefaultTimeout;
};

namespace detail {

inline peermap_channel_options Plain(const ChannelOptions& options) {
  auto plain = Sized<peermap_channel_options>();
  plain.device = options.device;
  return plain;
}

}  // namespace detail

// A posted send, receive or collective. Destroying the request does not stop the operation.
class Request : public detail::Owner<peermap_request, detail::Close> {
 public:
  using Owner::Owner;
  // Makes the stream wait for the transfer.
  void Wait(StreamRef stream) const {
    detail::Check(peermap_stream_wait_request(stream.get(), get()));
  }
  TransferInfo Synchronize(Timeout timeout = kForever) const {
    auto info = detail::Sized<TransferInfo>();
    detail::Check(peermap_request_synchronize(get(), timeout.count(), &info));
    return info;
  }
};

namespace detail {

inline std::vector<peermap_request> Plain(const std::vector<Request>& requests) {
  std::vector<peermap_request> plain;
  plain.reserve(requests.size());
  for (const Request& request : requests) plain.push_back(request.get());
  return plain;
}

}  // namespace detail

// Makes the stream wait for all the requests.
inline void WaitAll(StreamRef stream, const std::vector<Request>& requests) {
  const auto plain = detail::Plain(requests);
  detail::Check(peermap_stream_wait_all(stream.get(), plain.data(), plain.size()));
}

// Waits on the host, and returns the index of the first request that is complete or has failed.
inline size_t WaitAny(const std::vector<Request>& requests, Timeout timeout = kForever) {
  const auto plain = detail::Plain(requests);
  size_t index = 0;
  detail::Check(peermap_request_wait_any(plain.data(), plain.size(), timeout.count(), &index));
  return index;
}

class Channel : public detail::Owner<peermap_channel, detail::Close> {
 public:
  using Owner::Owner;
  Token Export(const ExportOptions& options = {}) const {
    const auto plain = detail::Plain(options);
    Token token{};
    detail::Check(peermap_channel_export(get(), &plain, options.timeout.count(), &token));
    return token;
  }
  Request Send(const void* data, size_t size, int32_t tag, StreamRef stream,
               Timeout timeout = kDefaultTimeout) const {
    return Post(peermap_send, data, size, tag, stream, timeout);
  }
  Request Receive(void* data, size_t size, int32_t tag, StreamRef stream,
                  Timeout timeout = kDefaultTimeout) const {
    return Post(peermap_receive, data, size, tag, stream, timeout);
  }
  [[nodiscard]] Request StartSend(const void* data, size_t size, int32_t tag, StreamRef stream,
                                  Timeout timeout = kDefaultTimeout) const {
    return Post(peermap_start_send, data, size, tag, stream, timeout);
  }
  [[nodiscard]] Request StartReceive(void* data, size_t size, int32_t tag, StreamRef stream,
                                     Timeout timeout = kDefaultTimeout) const {
    return Post(peermap_start_receive, data, size, tag, stream, timeout);
  }

  // The same four for a block of a larger array.
  Request SendStrided(const void* data, const Layout& layout, int32_t tag, StreamRef stream,
                      Timeout timeout = kDefaultTimeout) const {
    return Post(peermap_send_strided, data, layout, tag, 0, stream, timeout);
  }
  Request ReceiveStrided(void* data, const Layout& layout, int32_t tag, StreamRef stream,
                         Timeout timeout = kDefaultTimeout) const {
    return Post(peermap_receive_strided, data, layout, tag, 0, stream, timeout);
  }
  [[nodiscard]] Request StartSendStrided(const void* data, const Layout& layout, int32_t tag,
                                         StreamRef stream,
                                         Timeout timeout = kDefaultTimeout) const {
    return Post(peermap_send_strided, data, layout, tag, PEERMAP_START, stream, timeout);
  }
  [[nodiscard]] Request StartReceiveStrided(void* data, const Layout& layout, int32_t tag,
                                            StreamRef stream,
                                            Timeout timeout = kDefaultTimeout) const {
    return Post(peermap_receive_strided, data, layout, tag, PEERMAP_START, stream, timeout);
  }

  TransferInfo Probe(int32_t tag, Timeout timeout = kForever) const {
    auto info = detail::Sized<TransferInfo>();
    detail::Check(peermap_channel_probe(get(), tag, timeout.count(), &info));
    return info;
  }

 private:
  template <typename Call, typename Data>
  Request Post(Call call, Data data, size_t size, int32_t tag, StreamRef stream,
               Timeout timeout) const {
    peermap_request request{};
    detail::Check(call(get(), data, size, tag, stream.get(), timeout.count(), &request));
    return Request(request);
  }
  template <typename Call, typename Data>
  Request Post(Call call, Data data, const Layout& layout, int32_t tag, uint32_t flags,
               StreamRef stream, Timeout timeout) const {
    peermap_request request{};
    detail::Check(call(get(), data, &layout, tag, flags, stream.get(), timeout.count(), &request));
    return Request(request);
  }
};

}  // namespace peermap

#endif  // PEERMAP_CHANNELS_HPP_
