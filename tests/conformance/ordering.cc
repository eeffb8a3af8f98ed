#include "tests/conformance/ordering.h"

namespace peermap::testing {

Stream MakeStream() {
  Stream stream = Stream::Create(FirstDevice());
  if (!OnHost()) Gpu().LaunchDelay(stream.native(), {});
  return stream;
}

LostWordReading::LostWordReading(const Stream& stream) {
  stream.Copy(copy_.data(), const_cast<const uint64_t*>(stream.GetLostWord()), sizeof(uint64_t));
}

uint64_t LostWordReading::value() const {
  uint64_t value = 0;
  const Stream stream = Stream::Create(FirstDevice());
  stream.Copy(&value, copy_.data(), sizeof value);
  stream.Synchronize(kPatience);
  return value;
}

End::End(const Link& peer, bool creates, const ExportOptions& options, Device device)
    : stream(device.backend == Backend() ? MakeStream() : Stream::Create(device)) {
  if (creates) {
    channel = client.CreateChannel({.device = device});
    peer.Send(channel.Export(options));
  } else {
    channel = client.OpenChannel(peer.Receive<Token>(), {.device = device});
  }
  peer.Sync();
}

Party::Party(const Rank& rank, Device device)
    : stream(device.backend == Backend() ? MakeStream() : Stream::Create(device)),
      group(client.JoinGroup("world", {.rank = rank.index(),
                                       .size = rank.size(),
                                       .job = "test",
                                       .device = device,
                                       .timeout = kPatience})) {}

void RunParties(int ranks, const std::function<void(Rank&, Party&)>& body,
                const RankOptions& options) {
  const auto member = [&](Rank& rank) {
    Party party(rank);
    body(rank, party);
  };
  RunRanks(std::vector<RankSpec>(ranks, {member, options}));
}

void Put(void* to, const void* from, size_t size) {
  if (size == 0) return;
  OnHost() ? static_cast<void>(std::memcpy(to, from, size)) : Gpu().Copy(to, from, size);
}

void RunEnds(const std::function<void(Peer&, End&)>& first,
             const std::function<void(Peer&, End&)>& second, const RankOptions& first_options,
             const RankOptions& second_options) {
  ExportOptions options;
  if (second_options.uid) options.access.users = {*second_options.uid};
  const auto rank = [&](const auto& body, bool creates) {
    return [&body, &options, creates](Peer& peer) {
      End end(peer, creates, options);
      body(peer, end);
    };
  };
  RunPair(rank(first, true), rank(second, false), first_options, second_options);
}

}  // namespace peermap::testing
