#include "client/transport/grpc_stream.h"

#include <endian.h>
#include <nghttp2/nghttp2.h>
#include <sys/socket.h>

#include <array>
#include <charconv>
#include <cstring>

#include "common/protocol.h"

namespace peermap::internal {
namespace {

// A compression flag and a big-endian length.
constexpr size_t kPrefixBytes = 5;
constexpr int32_t kWindowBytes = 16 << 20;
constexpr size_t kSocketBytes = size_t{64} << 10;
constexpr size_t kLongestReason = 1024;

nghttp2_nv Header(std::string_view name, std::string_view value) {
  // nghttp2 copies both, although its pointers are not const.
  const auto bytes = [](std::string_view text) {
    return reinterpret_cast<uint8_t*>(const_cast<char*>(text.data()));
  };
  return {bytes(name), bytes(value), name.size(), value.size(), NGHTTP2_NV_FLAG_NONE};
}

std::string PercentDecoded(std::string_view text) {
  std::string decoded;
  for (size_t i = 0; i < text.size(); ++i) {
    uint8_t byte = text[i];
    if (byte == '%' && i + 2 < text.size()) {
      const char* digits = &text[i + 1];
      uint8_t escaped = 0;
      if (std::from_chars(digits, digits + 2, escaped, 16).ptr == digits + 2) {
        byte = escaped;
        i += 2;
      }
    }
    decoded += static_cast<char>(byte);
  }
  return decoded;
}

Code CodeOfGrpcStatus(std::string_view status) {
  if (status == "3") return Code::kInvalidArgument;
  if (status == "4") return Code::kTimeout;
  if (status == "7" || status == "16") return Code::kDenied;
  if (status == "8") return Code::kExhausted;
  if (status == "12") return Code::kUnsupported;
  return Code::kUnavailable;
}

Status Garbled(std::string_view detail) {
  return Fail(Code::kUnavailable, "what listens on the socket does not speak peermap's gRPC (",
              detail, ")");
}

}  // namespace

struct GrpcStream::Callbacks {
  static GrpcStream& Of(void* self) { return *static_cast<GrpcStream*>(self); }

  static nghttp2_ssize TakeQueued(nghttp2_session* /*session*/, int32_t /*stream*/, uint8_t* buffer,
                                  size_t room, uint32_t* /*flags*/, nghttp2_data_source* /*source*/,
                                  void* self) {
    GrpcStream& stream = Of(self);
    const size_t count =
        stream.queued_.copy(reinterpret_cast<char*>(buffer), room, stream.queued_taken_);
    stream.queued_taken_ += count;
    if (stream.queued_taken_ > stream.queued_.size() / 2) {
      stream.queued_.erase(0, std::exchange(stream.queued_taken_, 0));
    }
    return count == 0 ? nghttp2_ssize{NGHTTP2_ERR_DEFERRED} : static_cast<nghttp2_ssize>(count);
  }

  static int OnHeader(nghttp2_session* /*session*/, const nghttp2_frame* /*frame*/,
                      const uint8_t* name_bytes, size_t name_size, const uint8_t* value_bytes,
                      size_t value_size, uint8_t /*flags*/, void* self) {
    const std::string_view name(reinterpret_cast<const char*>(name_bytes), name_size);
    const std::string_view value(reinterpret_cast<const char*>(value_bytes),
                                 std::min(value_size, kLongestReason));
    if (name == ":status") Of(self).http_status_ = Printable(value);
    if (name == "grpc-status") Of(self).grpc_status_ = Printable(value);
    if (name == "grpc-message") Of(self).grpc_message_ = Printable(PercentDecoded(value));
    return 0;
  }

  static int OnData(nghttp2_session* /*session*/, uint8_t /*flags*/, int32_t /*stream*/,
                    const uint8_t* data, size_t size, void* self) {
    if (Of(self).http_status_ == "200") {
      Of(self).received_.append(reinterpret_cast<const char*>(data), size);
    }
    return 0;
  }

  static int OnFrame(nghttp2_session* /*session*/, const nghttp2_frame* frame, void* self) {
    GrpcStream& stream = Of(self);
    // A GOAWAY that covers this call lets it go on. nghttp2 closes one that it does not cover.
    if (frame->hd.type == NGHTTP2_GOAWAY) {
      stream.going_away_ = true;
      const nghttp2_goaway& goaway = frame->goaway;
      if (goaway.error_code == NGHTTP2_ENHANCE_YOUR_CALM) {
        const std::string_view why(reinterpret_cast<const char*>(goaway.opaque_data),
                                   std::min(goaway.opaque_data_len, kLongestReason));
        stream.End(
            Fail(Code::kExhausted, "the daemon turned the connection away: ", Printable(why)));
      }
    }
    const bool of_call = frame->hd.type == NGHTTP2_HEADERS || frame->hd.type == NGHTTP2_DATA;
    const bool last = (frame->hd.flags & NGHTTP2_FLAG_END_STREAM) != 0;
    // The body of an HTTP error need not end while the request goes on.
    if (of_call && (last || stream.http_status_ != "200")) stream.End(stream.Verdict(0));
    return 0;
  }

  static int OnClose(nghttp2_session* /*session*/, int32_t /*stream*/, uint32_t code, void* self) {
    Of(self).End(Of(self).Verdict(code));
    return 0;
  }
};

Result<std::unique_ptr<GrpcStream>> GrpcStream::Open(Descriptor socket, std::string_view method) {
  std::unique_ptr<GrpcStream> stream(new GrpcStream(std::move(socket)));
  stream->read_buffer_.resize(kSocketBytes);
  const Status no_memory = SystemFailure("cannot start HTTP/2", ENOMEM);
  nghttp2_session_callbacks* callbacks = nullptr;
  if (nghttp2_session_callbacks_new(&callbacks) != 0) return no_memory;
  nghttp2_session_callbacks_set_on_header_callback(callbacks, Callbacks::OnHeader);
  nghttp2_session_callbacks_set_on_data_chunk_recv_callback(callbacks, Callbacks::OnData);
  nghttp2_session_callbacks_set_on_frame_recv_callback(callbacks, Callbacks::OnFrame);
  nghttp2_session_callbacks_set_on_stream_close_callback(callbacks, Callbacks::OnClose);
  const int made = nghttp2_session_client_new(&stream->session_, callbacks, stream.get());
  nghttp2_session_callbacks_del(callbacks);
  if (made != 0) return no_memory;

  const std::array<nghttp2_settings_entry, 2> settings{
      {{NGHTTP2_SETTINGS_ENABLE_PUSH, 0}, {NGHTTP2_SETTINGS_INITIAL_WINDOW_SIZE, kWindowBytes}}};
  nghttp2_session* session = stream->session_;
  if (nghttp2_submit_settings(session, 0, settings.data(), settings.size()) != 0 ||
      nghttp2_session_set_local_window_size(session, 0, 0, kWindowBytes) != 0) {
    return no_memory;
  }
  const std::array headers{Header(":method", "POST"), Header(":scheme", "http"),
                           Header(":path", method),   Header(":authority", "localhost"),
                           Header("te", "trailers"),  Header("content-type", "application/grpc")};
  const nghttp2_data_provider2 body{.read_callback = Callbacks::TakeQueued};
  stream->stream_id_ =
      nghttp2_submit_request2(session, nullptr, headers.data(), headers.size(), &body, nullptr);
  if (stream->stream_id_ < 0) return no_memory;
  return stream;
}

GrpcStream::~GrpcStream() { nghttp2_session_del(session_); }

void GrpcStream::Send(std::string_view message) {
  if (!ended_.ok()) return;
  queued_ += '\0';
  queued_ += AsBytes(htobe32(message.size()));
  queued_ += message;
  // It fails harmlessly if the stream was not waiting for data.
  nghttp2_session_resume_data(session_, stream_id_);
}

Status GrpcStream::Flush() {
  while (ended_.ok()) {
    while (unwritten_.size() < kSocketBytes) {
      const uint8_t* frames = nullptr;
      const nghttp2_ssize size = nghttp2_session_mem_send2(session_, &frames);
      if (size < 0) End(Garbled(nghttp2_strerror(static_cast<int>(size))));
      if (size <= 0) break;
      unwritten_.append(reinterpret_cast<const char*>(frames), size);
    }
    if (unwritten_.empty()) break;
    const ssize_t sent = send(socket_.get(), unwritten_.data(), unwritten_.size(), MSG_NOSIGNAL);
    if (sent >= 0) {
      unwritten_.erase(0, sent);
    } else if (errno == EAGAIN) {
      break;
    } else if (errno != EINTR) {
      // The peer has hung up. Reading will find that out, after what it said last.
      unwritten_.clear();
      shutdown(socket_.get(), SHUT_RDWR);
      break;
    }
  }
  return ended_;
}

Status GrpcStream::Read(std::vector<std::string>* messages) {
  // One bufferful at a time, so that a flood cannot keep a caller past its deadline.
  const ssize_t count =
      ended_.ok() ? recv(socket_.get(), read_buffer_.data(), read_buffer_.size(), 0) : 0;
  if (count < 0 && (errno == EAGAIN || errno == EINTR)) return {};
  if (count <= 0) {
    End(Fail(Code::kUnavailable,
             going_away_ ? "the daemon is shutting down" : "the daemon closed the connection"));
    return ended_;
  }
  const nghttp2_ssize used =
      nghttp2_session_mem_recv2(session_, reinterpret_cast<uint8_t*>(read_buffer_.data()), count);
  if (used < 0) End(Garbled(nghttp2_strerror(static_cast<int>(used))));
  if (const Status split = SplitMessages(messages); !split.ok()) End(split);
  PEERMAP_TRY(Flush());
  // That is how nghttp2 gives up on a peer that breaks the protocol.
  if (nghttp2_session_want_read(session_) == 0) End(Garbled("an HTTP/2 protocol error"));
  return ended_;
}

Status GrpcStream::SplitMessages(std::vector<std::string>* messages) {
  std::string_view rest = received_;
  while (rest.size() >= kPrefixBytes) {
    const size_t size = be32toh(FromBytes<uint32_t>(rest.substr(1, sizeof(uint32_t))));
    if (rest[0] != 0) return Garbled("a compressed message");
    if (size > kMaxResponseBytes) return Garbled(Concat("a message of ", HumanSize(size)));
    if (rest.size() < kPrefixBytes + size) break;
    messages->emplace_back(rest.substr(kPrefixBytes, size));
    rest.remove_prefix(kPrefixBytes + size);
  }
  received_.erase(0, received_.size() - rest.size());
  return {};
}

Status GrpcStream::Verdict(uint32_t reset_code) const {
  if (!grpc_status_.empty() && grpc_status_ != "0") {
    return Fail(CodeOfGrpcStatus(grpc_status_), "the daemon ended the call with gRPC status ",
                grpc_status_, grpc_message_.empty() ? "" : ": ", grpc_message_);
  }
  if (!http_status_.empty() && http_status_ != "200") {
    return Garbled(Concat("HTTP status ", http_status_));
  }
  if (going_away_) return Fail(Code::kUnavailable, "the daemon is shutting down");
  if (reset_code == NGHTTP2_NO_ERROR) return Fail(Code::kUnavailable, "the daemon ended the call");
  return Fail(Code::kUnavailable,
              "the daemon reset the call: ", nghttp2_http2_strerror(reset_code));
}

void GrpcStream::End(Status why) {
  if (ended_.ok()) ended_ = std::move(why);
}

}  // namespace peermap::internal
