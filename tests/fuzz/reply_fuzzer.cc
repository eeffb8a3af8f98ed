// Whatever listens on the socket may send anything. The first byte says where the rest goes in.
#include <endian.h>
#include <sys/socket.h>

#include <array>

#include "client/transport/grpc_stream.h"
#include "client/transport/messages.h"
#include "tests/fuzz/target.h"

namespace peermap::fuzz {
namespace {

using namespace internal;  // NOLINT(google-build-using-namespace)
using namespace std::string_literals;

// As one message; as the body of a well-begun call; or as all the bytes of the connection.
enum Layer : char { kMessage, kBody, kConnection, kLayers };
enum FrameType : char { kData, kHeaders, kReset = 3, kSettings, kPing = 6, kGoAway, kWindowUpdate };
constexpr char kEndStream = 1;
constexpr char kEndHeaders = 4;
constexpr size_t kFrameBytes = 16384;

std::string BigEndian(uint32_t value) { return std::string(AsBytes(htobe32(value))); }

std::string Http2Frame(FrameType type, char flags, uint32_t stream, std::string_view payload) {
  return BigEndian(payload.size()).substr(1) + std::string{type, flags} + BigEndian(stream) +
         std::string(payload);
}

// HPACK, neither indexed nor compressed.
std::string Header(const std::string& name, const std::string& value) {
  return "\0"s + static_cast<char>(name.size()) + name + static_cast<char>(value.size()) + value;
}

std::string Call(std::string_view body) {
  std::string bytes = Http2Frame(kSettings, 0, 0, "") +
                      Http2Frame(kHeaders, kEndHeaders, 1, Header(":status", "200"));
  for (Input rest(body); !rest.empty();) bytes += Http2Frame(kData, 0, 1, rest.Bytes(kFrameBytes));
  return bytes;
}

std::string Varint(uint64_t value) {
  std::string bytes;
  for (; value >= 0x80; value >>= 7) bytes += static_cast<char>(value | 0x80);
  return bytes + static_cast<char>(value);
}
std::string Field(int number, uint64_t value) { return Varint(number << 3) + Varint(value); }
std::string Field(int number, std::string_view bytes) {
  return Varint(number << 3 | 2) + Varint(bytes.size()) + std::string(bytes);
}
std::string Fixed(int number, uint64_t value) {
  return Varint(number << 3 | 1) + std::string(AsBytes(value));
}

// One SessionResponse of each sort.
std::vector<std::string> Messages() {
  const std::string bytes(16, 'k');
  const std::string refusal = Field(1, 2) + Field(2, "the token is stale");
  const std::string on_gpu = Field(4, 2) + Field(5, bytes) + Field(7, 4096) + Field(8, 4096);
  const std::string chunk = Fixed(1, 1) + Field(3, 3) + on_gpu + Field(10, 1 << 20) + Field(12, 1);
  const std::string range = Fixed(1, 3) + Field(3, 5) + on_gpu + Fixed(13, 1) + Fixed(13, 2);
  const std::string legacy = Fixed(1, 4) + Field(3, 2) + on_gpu + Field(11, bytes) + Field(14, 7);
  const std::string process = Field(1, 5) + Field(2, 100) + Field(3, 1000) + Field(4, "rank");
  const std::string info =
      Field(1, Field(1, "weights") + Field(2, 1000)) + Fixed(2, 7) + Field(3, 2);
  return {Field(1, 1),
          Field(1, 2) + Field(2, refusal),
          Field(1, 3) +
              Field(3, Field(1, 1) + Field(2, 5) + Fixed(3, 9) + Field(4, bytes) + Field(5, bytes)),
          Field(1, 4) + Field(4, Field(1, chunk) + Field(1, range) + Field(1, legacy) +
                                     Field(2, Field(1, 5) + Field(4, 1)) +
                                     Field(3, Fixed(1, 6) + Field(2, refusal))),
          Field(5, Field(1, 3) + Fixed(2, 1) + Fixed(2, 2)),
          Field(1, 5) + Field(6, Field(1, process) + Field(2, process)),
          Field(1, 6) + Field(8, Field(1, info) + Field(2, 1) + Field(3, chunk) + Fixed(4, 4096) +
                                     Field(5, 100) + Field(6, "metadata")),
          Field(9, Fixed(1, 7) + Field(2, info))};
}

// What the layers above rely on.
struct Checker {
  void operator()(const Status& status) const {
    if (!status.ok()) RequireClear(status);
  }
  void operator()(const Welcome& /*welcome*/) const {}
  void operator()(const Acquired& acquired) const {
    for (const Object& object : acquired.objects) {
      Require(CheckObject(object).ok() && object.kind <= Kind::kEvent);
      Require(static_cast<size_t>(object.backend) < kBackendKinds);
    }
    for (const Miss& miss : acquired.misses) RequireClear(miss.refusal);
  }
  void operator()(const Notice& notice) const {
    Require(notice.reason <= Notice::Reason::kClientGone);
  }
  void operator()(const Found& /*found*/) const {}
  void operator()(const NameNotice& notice) const {
    Require(notice.info.name.text.size() <= kMaxNameTextBytes &&
            notice.info.state <= NameState::kTorn);
  }
  void operator()(const Named& named) const {
    for (const NameInfo& info : named.names) (*this)(NameNotice{.info = info});
    Require((named.taken == StakeKind::kAttachment) == (named.contents && named.metadata));
    const auto extents = named.contents ? named.contents->Locate() : NoSuchName({});
    for (size_t i = 0; extents.ok() && i < extents->size(); ++i) {
      const auto [first, last] = (*extents)[i];
      Require(first <= last && last < named.contents->pieces.size());
    }
  }
  void operator()(const Holders& holders) const {
    for (const auto* list : {&holders.holders, &holders.absent}) {
      for (const Process& process : *list) Require(Printable(process.name) == process.name);
    }
  }
};

bool Decode(std::string_view message) {
  const Result<Response> response = DecodeResponse(message);
  if (response.ok()) {
    std::visit(Checker(), response->body);
  } else {
    RequireClear(response.status());
  }
  return response.ok();
}

// The messages that a stream makes of these bytes, when they come `piece` at a time.
std::vector<std::string> Receive(std::string_view bytes, size_t piece) {
  std::array<int, 2> ends{};
  Require(socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK, 0, ends.data()) == 0);
  const Descriptor daemon = Descriptor::From([&] { return ends[0]; });
  auto opened = GrpcStream::Open(Descriptor::From([&] { return ends[1]; }), kSessionMethod);
  Require(opened.ok());
  GrpcStream& stream = **opened;
  stream.Send(EncodeRequest(1, Ping{}));
  Status status = stream.Flush();
  Require(status.ok());

  std::vector<std::string> messages;
  for (Input rest(bytes); status.ok() && !rest.empty();) {
    const std::string_view some = rest.Bytes(piece);
    Require(
        std::cmp_equal(send(daemon.get(), some.data(), some.size(), MSG_NOSIGNAL), some.size()));
    status = stream.Read(&messages);
  }
  // It fails by the end of the connection at the latest, and for good.
  shutdown(daemon.get(), SHUT_WR);
  const size_t count = messages.size();
  const Status ended = stream.Read(&messages);
  RequireClear(ended);
  Require(messages.size() == count && (status.ok() || status.message() == ended.message()));
  stream.Send("more");
  Require(stream.Flush().message() == ended.message());
  return messages;
}

}  // namespace

std::vector<std::string> Seeds() {
  std::vector<std::string> seeds;
  std::string body;
  for (const std::string& message : Messages()) {
    seeds.push_back(std::string{kMessage} + message);
    body += '\0' + BigEndian(message.size()) + message;
  }
  seeds.push_back(std::string{kBody} + body);
  const std::string trailers = Header("grpc-status", "8") + Header("grpc-message", "too%20many");
  for (const std::string& end :
       {Http2Frame(kHeaders, kEndHeaders | kEndStream, 1, trailers),
        Http2Frame(kGoAway, 0, 0, BigEndian(0) + BigEndian(11) + "too many connections"),
        Http2Frame(kReset, 0, 1, BigEndian(8)),
        Http2Frame(kPing, 0, 0, "12345678") + Http2Frame(kWindowUpdate, 0, 1, BigEndian(100)) +
            Http2Frame(kGoAway, 0, 0, BigEndian(0) + BigEndian(0))}) {
    seeds.push_back(std::string{kConnection} + Call(body.substr(0, 7)) + end);
  }
  return seeds;
}

bool Run(std::string_view bytes) {
  Input input(bytes);
  const auto choice = input.Take<uint8_t>();
  const std::string_view rest = input.Bytes();
  const int layer = choice % kLayers;
  if (layer == kMessage) return Decode(rest);

  const std::string connection = layer == kBody ? Call(rest) : std::string(rest);
  const size_t piece = std::min(kFrameBytes, 1 + (connection.size() / (1 + (choice / 8))));
  const std::vector<std::string> messages = Receive(connection, piece);
  bool accepted = !messages.empty();
  std::string body;
  for (const std::string& message : messages) {
    accepted &= Decode(message);
    body += '\0' + BigEndian(message.size()) + message;
  }
  Require(layer != kBody || rest.starts_with(body));
  return accepted;
}

}  // namespace peermap::fuzz
