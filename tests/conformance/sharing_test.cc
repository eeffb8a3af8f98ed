// Exporting and opening: the right bytes, at the right place, for the least work.
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <cstring>

#include "tests/conformance/fixture.h"

namespace peermap::testing {
namespace {

using Sharing = DaemonTest;

TEST_F(Sharing, PeersWaitForTheEventThenReadAndWriteFromKernels) {
  constexpr size_t kHalf = kChunk / 2;
  const auto owner = [](Rank& rank) {
    const Client client = Attach();
    const Memory memory;
    Fill(memory.data(), kChunk, 0);
    const Stream stream = Stream::Create(FirstDevice());
    const Event filled = Event::Create(FirstDevice());
    Gate gate(stream);
    EnqueueDelay(stream);
    EnqueueFill(stream, memory.data(), kChunk, 100);
    if (!EventsCanBePending()) gate.Open();
    filled.Record(stream);
    const std::array tokens = {client.Export(memory.data()), client.Export(filled)};
    for (const int peer : {1, 2}) rank.peer(peer).Send(tokens);
    rank.Barrier();
    gate.Open();
    rank.Barrier();
    EXPECT_TRUE(Holds(memory.data(), kHalf, 101));
    EXPECT_TRUE(Holds(At(memory.data(), kHalf), kHalf, SeedAt(102, kHalf)));
  };
  const auto peer = [](Rank& rank) {
    const Client client = Attach();
    const auto tokens = rank.peer(0).Receive<std::array<Token, 2>>();
    View view = client.Open(tokens[0]);
    const Event filled = client.OpenEvent(tokens[1]);
    const Stream stream = Stream::Create(FirstDevice());
    const size_t offset = (rank.index() - 1) * kHalf;
    EXPECT_EQ(Holds(At(view.data(), offset), kHalf, SeedAt(0, offset)), EventsCanBePending());
    filled.Wait(stream);
    EnqueueAdd(stream, At(view.data(), offset), kHalf, rank.index());
    rank.Barrier();
    stream.Synchronize(kPatience);
    EXPECT_TRUE(Holds(At(view.data(), offset), kHalf, SeedAt(100 + rank.index(), offset)));
    view.Close();
    rank.Barrier();
  };
  RunRanks({{owner}, {peer}, {peer}});
}

TEST_F(Sharing, EveryKindOfMemoryIsRecognisedAndSharedBothWays) {
  RunForEachKind(
      [](Peer& importer, const Client& client, peermap_memory_kind kind) {
        const Memory memory(kChunk, kind);
        importer.Send(ExportFilled(client, memory, 1));
        importer.Sync();
        EXPECT_TRUE(Holds(memory.data(), kChunk, 2));
      },
      [&](Peer& owner, const Client& client, peermap_memory_kind kind) {
        View view = client.Open(owner.Receive<Token>());
        EXPECT_EQ(view.size(), kChunk);
        EXPECT_EQ(view.kind(), kind);
        EXPECT_EQ(view.device().backend, Backend());
        EXPECT_EQ(view.device().ordinal, 0);
        EXPECT_FALSE(view.write_protected());
        EXPECT_TRUE(Holds(view, 1));
        Fill(view.data(), kChunk, 2);

        const Json entry = Entry();
        EXPECT_EQ(entry["kind"].text(), (std::array{"", "host", "legacy", "vmm", "pool"}[kind]));
        EXPECT_EQ(entry["state"].text(), "live");
        EXPECT_EQ(entry["size"].integer(), kChunk);
        EXPECT_EQ(entry["owner"]["pid"].integer(), owner.pid());
        EXPECT_EQ(entry["holders"][0]["pid"].integer(), getpid());
        view.Close();
        owner.Sync();
      });
}

TEST_F(Sharing, SlicesOfOneAllocationShareOneExportAndOneMapping) {
  static constexpr std::array<size_t, 4> kOffsets = {kChunk - kPage, 0, 4, (kChunk / 2) + 12};
  RunForEachKind(
      [](Peer& importer, const Client& client, peermap_memory_kind kind) {
        const Memory memory(kChunk, kind);
        Fill(memory.data(), kChunk, 7);
        const uint64_t round_trips = client.GetStats().round_trips;
        for (const size_t at : kOffsets) importer.Send(client.Export(At(memory.data(), at), kPage));
        importer.Send(client.Export(At(memory.data(), 40)));
        EXPECT_EQ(client.GetStats().round_trips, round_trips + 1);
        importer.Sync();
      },
      [](Peer& owner, const Client& client, peermap_memory_kind /*kind*/) {
        const Stats before = client.GetStats();
        std::vector<View> views;
        for (const size_t offset : kOffsets) {
          const View& view = views.emplace_back(client.Open(owner.Receive<Token>()));
          EXPECT_EQ(view.size(), kPage);
          EXPECT_TRUE(Holds(view, SeedAt(7, offset)));
          EXPECT_EQ(At(view.data(), kOffsets[0] - offset), views[0].data());
        }
        EXPECT_EQ(client.Open(owner.Receive<Token>()).size(), kChunk - 40);
        const Stats after = client.GetStats();
        EXPECT_EQ(after.mappings, 1);
        EXPECT_EQ(after.imports, before.imports + 1);
        EXPECT_EQ(after.round_trips, before.round_trips + 1);
        views.clear();
        owner.Sync();
      });
}

TEST_F(Sharing, SmallNeighboursOpenAndCloseApart) {
  RunPair(Serve(3, 5000), [](Peer& owner) {
    const Client client = Attach();
    std::vector<View> views = client.OpenBatch(owner.ReceiveVector<Token>());
    views[1].Close();
    client.Trim();
    EXPECT_EQ(client.GetStats().mappings, 2);
    EXPECT_EQ(views[0].size(), 5000);
    EXPECT_TRUE(Holds(views[0], 0));
    EXPECT_TRUE(Holds(views[2], 2));
  });
}

TEST_F(Sharing, ATokenOpenedInItsOwnProcessGivesTheOriginalPointer) {
  RunAlone([] {
    const Client client = Attach();
    for (const peermap_memory_kind kind : Kinds()) {
      const Memory memory(kChunk, kind);
      const Token token = client.Export(At(memory.data(), 256), kPage);
      View view = client.Open(token, {.read_only = true});
      EXPECT_EQ(view.data(), At(memory.data(), 256));
      EXPECT_EQ(view.size(), kPage);
      EXPECT_EQ(view.kind(), kind);
      EXPECT_FALSE(view.write_protected());
      view.Close();
      client.Trim();
      Fill(memory.data(), kChunk, 3);
      EXPECT_TRUE(Holds(memory.data(), kChunk, 3));
    }
    EXPECT_EQ(client.GetStats().imports, 0);
  });
}

TEST_F(Sharing, ARangeInAViewCanBePassedOnAndOutlivesTheMiddleman) {
  const auto owner = [](Rank& rank) {
    const Client client = Attach();
    Buffer buffer = Buffer::Alloc(kChunk, FirstDevice(), PlainKind());
    Fill(buffer.data(), kChunk, 5);
    rank.peer(1).Send(client.Export(At(buffer.data(), kPage), 4 * kPage));
    rank.peer(2).Sync();
    buffer.Close();
    rank.peer(2).Sync();
    rank.peer(2).AwaitExit();
  };
  const auto middleman = [](Rank& rank) {
    const Client client = Attach();
    const View view = client.Open(rank.peer(0).Receive<Token>());
    rank.peer(2).Send(client.Export(At(view.data(), kPage), kPage));
  };
  const auto reader = [](Rank& rank) {
    const Client client = Attach();
    const auto token = rank.peer(1).Receive<Token>();
    rank.peer(1).AwaitExit();
    EXPECT_EQ(client.Open(token).size(), kPage);
    EXPECT_TRUE(Holds(client.Open(token), SeedAt(5, 2 * kPage)));
    rank.peer(0).Sync();
    rank.peer(0).Sync();
    EXPECT_EQ(TryOpen(client, token), PEERMAP_STALE);
  };
  RunRanks({{owner}, {middleman}, {reader}});
}

TEST_F(Sharing, AModelsTensorsCostOneRoundTripAndOneImportPerAllocation) {
  constexpr size_t kAllocations = 300;
  constexpr size_t kTensors = 19'500;
  constexpr size_t kTensorSize = 256;
  constexpr size_t kSize = kTensors / kAllocations * kTensorSize;
  // Neighbours in the batch lie in different allocations.
  const auto offset = [](size_t tensor) { return tensor / kAllocations * kTensorSize; };
  RunPair(
      [&](Peer& importer) {
        const Client client = Attach();
        std::vector<Memory> memory;
        for (size_t i = 0; i < kAllocations; ++i) Fill(memory.emplace_back(kSize).data(), kSize, i);
        std::vector<Range> ranges(kTensors);
        for (size_t i = 0; i < kTensors; ++i) {
          ranges[i] = {At(memory[i % kAllocations].data(), offset(i)), kTensorSize};
        }
        const uint64_t round_trips = client.GetStats().round_trips;
        importer.SendVector(client.ExportBatch(ranges));
        EXPECT_EQ(client.GetStats().round_trips, round_trips + 1);
        EXPECT_EQ(client.GetStats().exports, kAllocations);
        importer.AwaitExit();
      },
      [&](Peer& owner) {
        const Client client = Attach();
        const uint64_t round_trips = client.GetStats().round_trips;
        const std::vector<View> views = client.OpenBatch(owner.ReceiveVector<Token>());
        EXPECT_EQ(client.GetStats().round_trips, round_trips + 1);
        EXPECT_EQ(client.GetStats().imports, kAllocations);
        EXPECT_EQ(client.GetStats().views, kTensors);
        for (size_t i = 0; i < kTensors; ++i) {
          ASSERT_EQ(views[i].data(), At(views[i % kAllocations].data(), offset(i)));
        }
        for (size_t i = 0; i < kAllocations; ++i) ASSERT_TRUE(Holds(views[i].data(), kSize, i));
      });
}

TEST_F(Sharing, ABatchGivesAllOrNone) {
  RunPair(
      [](Peer& importer) {
        const Client client = Attach();
        const Memory good;
        Buffer doomed = Buffer::Alloc(kChunk, FirstDevice());
        const std::array<Range, 2> ranges = {{{good.data(), kPage}, {doomed.data(), kChunk + 1}}};
        std::array<Token, 2> tokens{};
        EXPECT_EQ(
            peermap_export_batch(client.get(), ranges.data(), 2, nullptr, kPatient, tokens.data()),
            PEERMAP_INVALID_ARGUMENT);
        EXPECT_TRUE(tokens[0] == Token{});
        tokens = {ExportFilled(client, good, 4), client.Export(doomed)};
        doomed.Close();
        importer.Send(tokens);
        importer.AwaitExit();
      },
      [](Peer& owner) {
        const Client client = Attach();
        const auto tokens = owner.Receive<std::array<Token, 2>>();
        for (const char* cache : {"cold", "warm"}) {
          SCOPED_TRACE(cache);
          std::array<peermap_view, 2> views{};
          EXPECT_EQ(
              peermap_open_batch(client.get(), tokens.data(), 2, nullptr, kPatient, views.data()),
              PEERMAP_STALE);
          EXPECT_EQ(views[0].data, nullptr);
          EXPECT_EQ(client.GetStats().views, 0);
          EXPECT_TRUE(Holds(client.Open(tokens[0]), 4));
        }
      });
}

TEST_F(Sharing, ATokenTravelsAsTextOrBytes) {
  RunPair(Serve(1), [](Peer& owner) {
    const Token token = owner.ReceiveVector<Token>()[0];
    const std::string text = token.ToText();
    EXPECT_TRUE(std::ranges::all_of(text, [](char letter) {
      return std::isalnum(letter) != 0 || std::strchr("-_.~:", letter) != nullptr;
    })) << text;
    EXPECT_NE(text.at(0), '-');
    EXPECT_TRUE(Token::FromBytes(token.bytes, sizeof token) == token);
    EXPECT_TRUE(Token::FromText("'" + text + "'") == token);
    EXPECT_TRUE(Holds(Attach().Open(Token::FromText(" \"" + text + "\"\r\n")), 0));
  });
}

TEST_F(Sharing, HostMemoryStartsAsZerosAndAReadOnlyViewOfItCannotBeWritten) {
  RunPair(
      [](Peer& importer) {
        const Client client = Client::Connect();
        std::memset(Buffer::Alloc(kPage, kHost).data(), 'x', kPage);
        const Buffer buffer = Buffer::Alloc(kPage, kHost);
        EXPECT_EQ(std::count(At(buffer.data(), 0), At(buffer.data(), kPage), 0), kPage);
        importer.Send(client.Export(buffer));
        importer.AwaitExit();
      },
      [](Peer& owner) {
        const Client client = Client::Connect();
        const auto token = owner.Receive<Token>();
        const View writable = client.Open(token);
        const View read_only = client.Open(token, {.read_only = true});
        EXPECT_TRUE(read_only.write_protected());
        *At(writable.data(), 0) = 'w';
        EXPECT_EQ(*At(read_only.data(), 0), 'w');
        // The kernel takes the fault on our behalf.
        EXPECT_EQ(getcwd(At(read_only.data(), 0), kPage), nullptr);
        EXPECT_EQ(errno, EFAULT);
      });
}

extern "C" int FirstFailingLineFromC(peermap_backend backend);

TEST_F(Sharing, WorksFromC99) {
  RunAlone([] { EXPECT_EQ(FirstFailingLineFromC(Backend()), 0) << peermap_last_error(); });
}

}  // namespace
}  // namespace peermap::testing
