// peermap for C++17 and later: RAII over peermap.h, which documents each call. Failures throw
// peermap::Error.
//
//   auto client = peermap::Client::Connect();
//   peermap::Token token = client.Export(ptr, bytes);  // send its 64 bytes to a peer
//   peermap::View view = client.Open(token);           // on the peer
#ifndef PEERMAP_HPP_
#define PEERMAP_HPP_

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
#include <vector>

#include "peermap.h"

// What cudaStream_t and hipStream_t point to.
struct CUstream_st;   // NOLINT(readability-identifier-naming)
struct ihipStream_t;  // NOLINT(readability-identifier-naming)

namespace peermap {

using Device = peermap_device;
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

// A zeroed struct that starts with its size.
template <typename Struct>
Struct Sized() {
  Struct value{};
  value.struct_size = sizeof value;
  return value;
}

// Owns a C handle, whose `id` is 0 when there is none.
template <typename Handle, peermap_status (*kClose)(const Handle&)>
class Owner {
 public:
  Owner() = default;
  explicit Owner(Handle handle) : handle_(std::move(handle)) {}
  Owner(Owner&& other) noexcept : handle_(other.Release()) {}
  Owner& operator=(Owner&& other) noexcept {
    const Owner old(std::exchange(handle_, other.Release()));
    return *this;
  }
  ~Owner() {
    if (*this) kClose(handle_);
  }

  explicit operator bool() const noexcept { return handle_.id != 0; }
  // For the C calls.
  const Handle& get() const noexcept { return handle_; }
  // Leaves the closing to the caller.
  Handle Release() noexcept { return std::exchange(handle_, Handle{}); }
  // Unlike the destructor, reports a failure.
  void Close() { Check(kClose(Release())); }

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
  // What the library's callback points to.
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

// Gives the descriptor to poll, for Progress.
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
  friend bool operator==(const Token& a, const Token& b) {
    return std::memcmp(a.bytes, b.bytes, sizeof a.bytes) == 0;
  }
  friend bool operator!=(const Token& a, const Token& b) { return !(a == b); }
};
static_assert(sizeof(Token) == sizeof(peermap_token));

class Stream;

// Any stream, borrowed: a peermap::Stream, a cudaStream_t or a hipStream_t.
// NOLINTBEGIN(google-explicit-constructor)
class StreamRef {
 public:
  StreamRef(const peermap_stream& stream) : stream_(stream) {}
  StreamRef(const Stream& stream);
  StreamRef(CUstream_st* stream) : stream_(peermap_native_stream(PEERMAP_BACKEND_CUDA, stream)) {}
  StreamRef(ihipStream_t* stream) : stream_(peermap_native_stream(PEERMAP_BACKEND_HIP, stream)) {}
  const peermap_stream& get() const noexcept { return stream_; }

  void Synchronize(Timeout timeout = kForever) const {
    detail::Check(peermap_stream_synchronize(stream_, timeout.count()));
  }
  // For the stream's kernels to read.
  const volatile uint64_t* GetLostWord() const {
    const volatile uint64_t* word = nullptr;
    detail::Check(peermap_stream_get_lost_word(stream_, &word));
    return word;
  }

 private:
  peermap_stream stream_;
};
// NOLINTEND(google-explicit-constructor)

class Stream : public detail::Owner<peermap_stream, detail::Close> {
 public:
  using Owner::Owner;
  static Stream Create(Device device = kDefaultDevice) {
    peermap_stream stream{};
    detail::Check(peermap_stream_create(device, &stream));
    return Stream(stream);
  }
  // The cudaStream_t or hipStream_t.
  void* native() const noexcept { return get().native; }
  void Copy(void* to, const void* from, size_t size) const {
    detail::Check(peermap_stream_copy(get(), to, from, size));
  }
  void Call(void (*function)(void*), void* argument) const {
    detail::Check(peermap_stream_call(get(), function, argument));
  }
  void Synchronize(Timeout timeout = kForever) const { StreamRef(get()).Synchronize(timeout); }
  const volatile uint64_t* GetLostWord() const { return StreamRef(get()).GetLostWord(); }
};

inline StreamRef::StreamRef(const Stream& stream) : stream_(stream.get()) {}

class Event : public detail::Owner<peermap_event, detail::Close> {
 public:
  using Owner::Owner;
  static Event Create(Device device = kDefaultDevice) {
    peermap_event event{};
    detail::Check(peermap_event_create(device, &event));
    return Event(event);
  }
  void Record(StreamRef stream) const { detail::Check(peermap_event_record(get(), stream.get())); }
  // Makes the stream wait for the event.
  void Wait(StreamRef stream) const {
    detail::Check(peermap_stream_wait_event(stream.get(), get()));
  }
  bool Query() const {
    int complete = 0;
    detail::Check(peermap_event_query(get(), &complete));
    return complete != 0;
  }
  void Synchronize(Timeout timeout = kForever) const {
    detail::Check(peermap_event_synchronize(get(), timeout.count()));
  }
};

// Memory from peermap_alloc. Close() frees it.
class Buffer : public detail::Owner<detail::Allocation, detail::Close> {
 public:
  using Owner::Owner;
  static Buffer Alloc(size_t size, Device device = kDefaultDevice,
                      peermap_memory_kind kind = PEERMAP_MEMORY_DEFAULT) {
    auto options = detail::Sized<peermap_alloc_options>();
    options.kind = kind;
    void* data = nullptr;
    detail::Check(peermap_alloc(device, size, &options, &data));
    return Buffer({reinterpret_cast<uintptr_t>(data), size});
  }
  void* data() const noexcept { return detail::Address(get()); }
  size_t size() const noexcept { return get().size; }
};

class View : public detail::Owner<peermap_view, detail::Close> {
 public:
  using Owner::Owner;
  void* data() const noexcept { return get().data; }
  size_t size() const noexcept { return get().size; }
  Device device() const noexcept { return get().device; }
  peermap_memory_kind kind() const noexcept { return get().kind; }
  bool write_protected() const noexcept { return (get().flags & PEERMAP_READ_ONLY) != 0; }
  // If this throws, the view is still open.
  void CloseAfter(StreamRef stream) {
    detail::Check(peermap_close_after(&get(), stream.get()));
    Release();
  }
  peermap_reason GetReason() const {
    peermap_reason reason = PEERMAP_REASON_NONE;
    detail::Check(peermap_view_get_reason(&get(), &reason));
    return reason;
  }
  Token PassOn() const {
    Token token{};
    detail::Check(peermap_pass_on(&get(), &token));
    return token;
  }
};

class Loan : public detail::Owner<peermap_loan, detail::Close> {
 public:
  Loan() = default;
  Loan(peermap_loan loan, const Token& token) : Owner(loan), token_(token) {}
  const Token& token() const noexcept { return token_; }
  bool Returned() const {
    const peermap_status status = peermap_loan_wait(get(), 0);
    if (status != PEERMAP_TIMEOUT) detail::Check(status);
    return status == PEERMAP_OK;
  }
  void Wait(Timeout timeout = kForever) const {
    detail::Check(peermap_loan_wait(get(), timeout.count()));
  }
  void Withdraw() const { detail::Check(peermap_loan_withdraw(get())); }

 private:
  Token token_{};
};

struct ConnectOptions {
  std::string socket;
  int64_t cache_max_count = 0;
  int64_t cache_max_bytes = 0;
  Timeout timeout = kDefaultTimeout;
  // It must not throw.
  std::function<void(const Notice&)> on_notice;
};

struct Access {
  std::vector<uint32_t> users;
  std::vector<uint32_t> groups;
};

struct LendOptions {
  uint32_t opens = 1;
  // Zero for never.
  Timeout take_within{};
  Access access;
  Timeout timeout = kDefaultTimeout;
};

struct ExportOptions {
  Access access;
  Timeout timeout = kDefaultTimeout;
};

struct OpenOptions {
  Device device = kDefaultDevice;
  bool read_only = false;
  Timeout timeout = kDefaultTimeout;
};

struct ChannelOptions {
  Device device = kDefaultDevice;
  Timeout timeout = kDefaultTimeout;
};

struct GroupOptions {
  // With a size of 0, as the launcher says.
  int32_t rank = 0;
  int32_t size = 0;
  std::string job;
  Device device = kDefaultDevice;
  Timeout timeout = kDefaultTimeout;
};

namespace detail {

inline peermap_access Plain(const Access& access) {
  return {access.users.data(), access.users.size(), access.groups.data(), access.groups.size()};
}
inline peermap_export_options Plain(const ExportOptions& options) {
  auto plain = Sized<peermap_export_options>();
  plain.access = Plain(options.access);
  return plain;
}
inline peermap_open_options Plain(const OpenOptions& options) {
  auto plain = Sized<peermap_open_options>();
  plain.device = options.device;
  plain.flags = options.read_only ? PEERMAP_READ_ONLY : 0;
  return plain;
}
inline peermap_channel_options Plain(const ChannelOptions& options) {
  auto plain = Sized<peermap_channel_options>();
  plain.device = options.device;
  return plain;
}

}  // namespace detail

class Timeline : public detail::Owner<peermap_timeline, detail::Close> {
 public:
  using Owner::Owner;
  Token Export(const ExportOptions& options = {}) const {
    const auto plain = detail::Plain(options);
    Token token{};
    detail::Check(peermap_timeline_export(get(), &plain, options.timeout.count(), &token));
    return token;
  }
  uint64_t GetValue() const {
    uint64_t value = 0;
    detail::Check(peermap_timeline_get_value(get(), &value));
    return value;
  }
  void Signal(uint64_t value) const { detail::Check(peermap_timeline_signal(get(), value)); }
  void Signal(StreamRef stream, uint64_t value) const {
    detail::Check(peermap_stream_signal(stream.get(), get(), value));
  }
  void Wait(uint64_t value, Timeout timeout = kForever) const {
    detail::Check(peermap_timeline_wait(get(), value, timeout.count()));
  }
  // Makes the stream wait.
  void Wait(StreamRef stream, uint64_t value) const {
    detail::Check(peermap_stream_wait_timeline(stream.get(), get(), value));
  }
};

// Dropping it does not stop the transfer.
class Request : public detail::Owner<peermap_request, detail::Close> {
 public:
  using Owner::Owner;
  // Makes the stream wait.
  void Wait(StreamRef stream) const {
    detail::Check(peermap_stream_wait_request(stream.get(), get()));
  }
  TransferInfo Synchronize(Timeout timeout = kForever) const {
    auto info = detail::Sized<TransferInfo>();
    detail::Check(peermap_request_synchronize(get(), timeout.count(), &info));
    return info;
  }
};

// Makes the stream wait.
inline void WaitAll(StreamRef stream, const std::vector<Request>& requests) {
  std::vector<peermap_request> plain;
  plain.reserve(requests.size());
  for (const Request& request : requests) plain.push_back(request.get());
  detail::Check(peermap_stream_wait_all(stream.get(), plain.data(), plain.size()));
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

 private:
  template <typename Call, typename Data>
  Request Post(Call call, Data data, size_t size, int32_t tag, StreamRef stream,
               Timeout timeout) const {
    peermap_request request{};
    detail::Check(call(get(), data, size, tag, stream.get(), timeout.count(), &request));
    return Request(request);
  }
};

class Group : public detail::Owner<peermap_group, detail::Close> {
 public:
  using Owner::Owner;
  int32_t rank() const { return GetInfo().rank; }
  int32_t size() const { return GetInfo().size; }
  Channel GetChannel(int32_t rank) const {
    peermap_channel channel{};
    detail::Check(peermap_group_get_channel(get(), rank, &channel));
    return Channel(channel);
  }
  void Barrier(StreamRef stream) const {
    detail::Check(peermap_group_barrier(get(), stream.get()));
  }

 private:
  peermap_group_info GetInfo() const {
    auto info = detail::Sized<peermap_group_info>();
    detail::Check(peermap_group_get_info(get(), &info));
    return info;
  }
};

class Client : public detail::Owner<detail::Connection, detail::Close> {
 public:
  using Owner::Owner;

  static Client Connect(const ConnectOptions& options = {}) {
    auto plain = detail::Sized<peermap_connect_options>();
    plain.socket = options.socket.empty() ? nullptr : options.socket.c_str();
    plain.cache_max_count = options.cache_max_count;
    plain.cache_max_bytes = options.cache_max_bytes;
    detail::Connection client{};
    if (options.on_notice) {
      using Callback = std::function<void(const Notice&)>;
      const auto callback = std::make_shared<Callback>(options.on_notice);
      client.on_notice = callback;
      plain.notice_argument = callback.get();
      plain.on_notice = [](const Notice* notice, void* argument) {
        // A copy, since it may close its own client.
        const Callback call = *static_cast<const Callback*>(argument);
        call(*notice);
      };
    }
    peermap_client handle{};
    detail::Check(peermap_connect(&plain, options.timeout.count(), &handle));
    client.id = handle.id;
    return Client(client);
  }

  Token Export(const void* data, size_t size = 0, const ExportOptions& options = {}) const {
    const auto plain = detail::Plain(options);
    Token token{};
    detail::Check(peermap_export(get(), data, size, &plain, options.timeout.count(), &token));
    return token;
  }
  Token Export(const Buffer& buffer, const ExportOptions& options = {}) const {
    return Export(buffer.data(), buffer.size(), options);
  }
  Token Export(const Event& event, const ExportOptions& options = {}) const {
    const auto plain = detail::Plain(options);
    Token token{};
    detail::Check(
        peermap_event_export(get(), event.get(), &plain, options.timeout.count(), &token));
    return token;
  }
  std::vector<Token> ExportBatch(const std::vector<Range>& ranges,
                                 const ExportOptions& options = {}) const {
    const auto plain = detail::Plain(options);
    std::vector<Token> tokens(ranges.size());
    detail::Check(peermap_export_batch(get(), ranges.data(), ranges.size(), &plain,
                                       options.timeout.count(), tokens.data()));
    return tokens;
  }

  Loan Lend(const void* data, size_t size = 0, const LendOptions& options = {}) const {
    auto plain = detail::Sized<peermap_lend_options>();
    plain.opens = options.opens;
    plain.take_within = options.take_within.count();
    plain.access = detail::Plain(options.access);
    Token token{};
    peermap_loan loan{};
    detail::Check(peermap_lend(get(), data, size, &plain, options.timeout.count(), &token, &loan));
    return {loan, token};
  }

  void Retire(const void* data, Timeout timeout = kDefaultTimeout) const {
    Retire(Range{data, 0}, timeout);
  }
  void Retire(const Range& range, Timeout timeout = kDefaultTimeout) const {
    detail::Check(peermap_retire(get(), range.data, range.size, timeout.count()));
  }
  // `on_safe` must not throw.
  void RetireAsync(const Range& range, std::function<void()> on_safe) const {
    using Callback = std::function<void()>;
    auto* callback = new Callback(std::move(on_safe));
    const auto call = [](void* argument) {
      (*std::unique_ptr<Callback>(static_cast<Callback*>(argument)))();
    };
    const peermap_status status =
        peermap_retire_async(get(), range.data, range.size, call, callback);
    if (status != PEERMAP_OK) delete callback;
    detail::Check(status);
  }

  View Open(const Token& token, const OpenOptions& options = {}) const {
    const auto plain = detail::Plain(options);
    peermap_view view;
    detail::Check(peermap_open(get(), &token, &plain, options.timeout.count(), &view));
    return View(view);
  }
  std::vector<View> OpenBatch(const std::vector<Token>& tokens,
                              const OpenOptions& options = {}) const {
    const auto plain = detail::Plain(options);
    std::vector<peermap_view> opened(tokens.size());
    std::vector<View> views;
    views.reserve(tokens.size());  // Nothing may throw between the open and its owners.
    detail::Check(peermap_open_batch(get(), tokens.data(), tokens.size(), &plain,
                                     options.timeout.count(), opened.data()));
    for (const peermap_view& view : opened) views.emplace_back(view);
    return views;
  }
  Event OpenEvent(const Token& token, const OpenOptions& options = {}) const {
    const auto plain = detail::Plain(options);
    peermap_event event{};
    detail::Check(peermap_event_open(get(), &token, &plain, options.timeout.count(), &event));
    return Event(event);
  }

  Timeline CreateTimeline(peermap_role role = PEERMAP_SIGNALLER) const {
    peermap_timeline timeline{};
    detail::Check(peermap_timeline_create(get(), role, &timeline));
    return Timeline(timeline);
  }
  Timeline OpenTimeline(const Token& token, peermap_role role = PEERMAP_WAITER,
                        Timeout timeout = kDefaultTimeout) const {
    peermap_timeline timeline{};
    detail::Check(peermap_timeline_open(get(), &token, role, timeout.count(), &timeline));
    return Timeline(timeline);
  }

  Channel CreateChannel(const ChannelOptions& options = {}) const {
    const auto plain = detail::Plain(options);
    peermap_channel channel{};
    detail::Check(peermap_channel_create(get(), &plain, &channel));
    return Channel(channel);
  }
  Channel OpenChannel(const Token& token, const ChannelOptions& options = {}) const {
    const auto plain = detail::Plain(options);
    peermap_channel channel{};
    detail::Check(peermap_channel_open(get(), &token, &plain, options.timeout.count(), &channel));
    return Channel(channel);
  }
  Group JoinGroup(const std::string& name, const GroupOptions& options = {}) const {
    auto plain = detail::Sized<peermap_group_options>();
    plain.rank = options.rank;
    plain.size = options.size;
    plain.job = options.job.empty() ? nullptr : options.job.c_str();
    plain.device = options.device;
    peermap_group group{};
    detail::Check(peermap_group_join(get(), name.c_str(), &plain, options.timeout.count(), &group));
    return Group(group);
  }

  void Trim(Timeout timeout = kDefaultTimeout) const {
    detail::Check(peermap_trim(get(), timeout.count()));
  }
  void Ping(Timeout timeout = kDefaultTimeout) const {
    detail::Check(peermap_ping(get(), timeout.count()));
  }
  Stats GetStats() const {
    auto stats = detail::Sized<Stats>();
    detail::Check(peermap_get_stats(get(), &stats));
    return stats;
  }
};

}  // namespace peermap

#endif  // PEERMAP_HPP_
