// The daemon may die: what is open or cached carries on, and its successor learns all from clients.
#include <algorithm>
#include <atomic>
#include <thread>

#include "tests/conformance/holding.h"

namespace peermap::testing {
namespace {

using Restart = DaemonTest;

TEST_F(Restart, OldTokensOfEveryKindWorkAgain) {
  RunPair(
      [](Peer& importer) {
        const Client client = Attach();
        const std::vector<Memory> memory = OneOfEachKind();
        std::vector<Token> tokens = ExportAll(client, memory);
        const Memory lent;
        Fill(lent.data(), kChunk, tokens.size());
        const Loan loan = client.Lend(lent.data(), kChunk);
        tokens.push_back(loan.token());
        std::optional<Segment> segment;
        if (!OnHost() && Gpu().HasVmm()) {
          Fill(segment.emplace(2, 2).chunk(0), 2 * kChunk, tokens.size());
          tokens.push_back(client.Export(segment->chunk(0), 2 * kChunk));
        }
        const Event event = Event::Create(FirstDevice());
        const Memory retired;
        const Token stale = client.Export(retired.data());
        client.Retire(retired.data(), kPatience);
        importer.SendVector<Token>({client.Export(event), stale});
        importer.SendVector(tokens);
        // It makes no call that would prompt it to reconnect.
        importer.Sync();
        loan.Wait(kPatience);
      },
      [&](Peer& owner) {
        const auto others = owner.ReceiveVector<Token>();
        const auto tokens = owner.ReceiveVector<Token>();
        daemon_.Restart();
        daemon_.Restart();
        const Client client = Attach();
        EXPECT_TRUE(HoldTheirPatterns(client.OpenBatch(tokens)));
        EXPECT_TRUE(client.OpenEvent(others[0]).Query());
        EXPECT_EQ(TryOpen(client, others[1]), PEERMAP_STALE);
        owner.Sync();
        owner.AwaitExit();
      });
}

TEST_F(Restart, CachedOpensNeverPauseAndHoldsAreDeclaredAgain) {
  RunPair(
      [](Peer& importer) {
        const Client client = Attach();
        const std::vector<Memory> memory = OneOfEachKind();
        importer.SendVector(ExportAll(client, memory));
        importer.Sync();
        for (const Memory& one : memory) ExpectHeldBy(client, {one.data(), 0}, importer.pid());
        importer.Sync();
        for (const Memory& one : memory) client.Retire(one.data(), kPatience);
        importer.Sync();
      },
      [&](Peer& owner) {
        Inbox inbox;
        const Client client = Attach(inbox.options());
        const auto tokens = owner.ReceiveVector<Token>();
        std::vector<View> views = client.OpenBatch(tokens);
        {
          const std::jthread opener([&](const std::stop_token& stop) {
            for (; !stop.stop_requested(); std::this_thread::yield()) {
              ASSERT_NO_THROW(client.OpenBatch(tokens, {.timeout = {}}));
            }
          });
          daemon_.Restart();
          EXPECT_EVENTUALLY(CountConnected(daemon_) == 2);
        }
        EXPECT_EVENTUALLY(
            std::ranges::count_if(daemon_.Dump()["allocations"].items(), [](const Json& entry) {
              return entry["state"].text() == "live" && entry["holders"].size() == 1 &&
                     entry["holders"][0]["views"].integer() == 1;
            }) == std::ssize(tokens));
        EXPECT_EQ(inbox.size(), 0);
        owner.Sync();
        owner.Sync();
        for (const View& view : views) inbox.Expect(view, PEERMAP_REASON_WITHDRAWN);
        EXPECT_TRUE(HoldTheirPatterns(views));
        views.clear();
        owner.Sync();
      });
}

TEST_F(Restart, ABatchThatMetAnOutageIsAskedForAgainAsOne) {
  constexpr size_t kCount = 50;
  RunPair(Serve(kCount, kChunk), [&](Peer& owner) {
    const Client client = Attach();
    const auto tokens = owner.ReceiveVector<Token>();
    daemon_.Kill();
    EXPECT_REFUSED(UNAVAILABLE, "", client.OpenBatch(tokens, {.timeout = kMoment}));
    daemon_.Restart();
    const View first = client.Open(tokens[0]);
    const uint64_t resumed = client.GetStats().round_trips;
    EXPECT_EVENTUALLY(Listed() == kCount);
    EXPECT_EQ(client.OpenBatch(tokens).size(), kCount);
    EXPECT_LT(client.GetStats().round_trips, resumed + (kCount / 2));
  });
}

TEST_F(Restart, ColdCallsWaitForTheNextDaemonAlsoInMidRequest) {
  RunPair(
      [](Peer& importer) {
        const Client client = Attach();
        for (int round = 0; round < 2; ++round) {
          const std::vector<Memory> memory = OneOfEachKind();
          importer.SendVector(ExportAll(client, memory));
          EXPECT_TRUE(HoldTheirPatterns(client.OpenBatch(importer.ReceiveVector<Token>())));
          importer.Sync();
        }
      },
      [&](Peer& peer) {
        const Client client = Attach();
        for (const bool mid_request : {false, true}) {
          const std::vector<Memory> memory = OneOfEachKind();
          const auto tokens = peer.ReceiveVector<Token>();
          mid_request ? daemon_.Pause() : daemon_.Kill();
          auto opened = std::async(std::launch::async, [&] { return client.OpenBatch(tokens); });
          auto exported = std::async(std::launch::async, [&] { return ExportAll(client, memory); });
          EXPECT_EQ(opened.wait_for(kMoment), std::future_status::timeout);
          EXPECT_EQ(exported.wait_for(kMoment), std::future_status::timeout);
          daemon_.Restart();
          EXPECT_TRUE(HoldTheirPatterns(opened.get()));
          peer.SendVector(exported.get());
          peer.Sync();
        }
        peer.AwaitExit();
      });
}

TEST_F(Restart, TrafficSurvivesKillsAtAnyPoint) {
  const auto owner = [](Rank& rank) {
    const Client client = Attach();
    const std::vector<peermap_memory_kind> kinds = Kinds();
    uint32_t round = 0;
    for (bool more = true; more; ++round) {
      const Memory memory(kChunk, kinds[round % kinds.size()]);
      Fill(memory.data(), kPage, round);
      rank.peer(1).Send(client.Export(memory.data(), kPage));
      more = rank.peer(1).Receive<bool>();
      client.Retire(memory.data(), kPatience);
      // A view that is still open would see this.
      Fill(memory.data(), kPage, ~round);
    }
  };
  const auto importer = [](Rank& rank) {
    const Client client = Attach();
    bool more = true;
    for (uint32_t round = 0; more; ++round) {
      const View view = client.Open(rank.peer(0).Receive<Token>());
      if (round == 0) rank.peer(2).Sync();
      more = !Readable(rank.peer(2).fd());
      rank.peer(0).Send(more);
      EXPECT_TRUE(Holds(view, round));
    }
    rank.peer(0).AwaitExit();
  };
  const auto killer = [&](Rank& rank) {
    rank.peer(1).Sync();
    for (int kill = 0; kill < 10; ++kill) {
      std::this_thread::sleep_for(kMoment * kill / 5);
      daemon_.Restart();
    }
    rank.peer(1).Send(true);
    rank.peer(1).AwaitExit();
    EXPECT_EVENTUALLY(Listed() == 0 && Listed("clients") == 0);
  };
  RunRanks({{owner}, {importer}, {killer}});
}

TEST_F(Restart, RetireWaitsForAPausedHolderThatTheNewDaemonHasNeverSeen) {
  RunPair(
      [&](Peer& importer) {
        const Client client = Attach();
        for (const bool dies : {false, true}) {
          const std::vector<Memory> memory = OneOfEachKind();
          importer.SendVector(ExportAll(client, memory));
          importer.Sync();
          importer.Pause();
          // One retire is under way already.
          ExpectHeldBy(client, {memory[0].data(), 0}, importer.pid());
          daemon_.Restart();
          client.Ping(kPatience);
          for (const Memory& one : memory) ExpectHeldBy(client, {one.data(), 0}, importer.pid());
          dies ? importer.Kill() : importer.Resume();
          for (const Memory& one : memory) client.Retire(one.data(), kPatience);
        }
      },
      [](Peer& owner) {
        const Client client = Attach();
        while (true) {
          client.OpenBatch(owner.ReceiveVector<Token>());
          owner.Sync();
        }
      });
}

// Ranks are forked from one process, so the newcomer's memory is likely at the owner's addresses.
TEST_F(Restart, APausedOwnersTokensWaitForItAndNameNoNewcomersMemory) {
  RunPair(ServeEachKind, [&](Peer& owner) {
    const auto tokens = owner.ReceiveVector<Token>();
    owner.Pause();
    daemon_.Restart();
    const Client client = Attach();
    const std::vector<Memory> own = OneOfEachKind();
    for (const Memory& one : own) ExportFilled(client, one, 100);
    for (const Token& token : tokens) {
      EXPECT_REFUSED(TIMEOUT, "", client.Open(token, {.timeout = kMoment}));
    }
    owner.Resume();
    EXPECT_TRUE(HoldTheirPatterns(client.OpenBatch(tokens)));
    EXPECT_EQ(Listed(), 2 * tokens.size());
  });
}

TEST_F(Restart, HoldsOnAnOwnerThatDiedMeanwhileAreOrphans) {
  RunPair(Serve(2), [&](Peer& owner) {
    Inbox inbox;
    const Client client = Attach(inbox.options());
    const auto tokens = owner.ReceiveVector<Token>();
    View view = client.Open(tokens[0]);
    daemon_.Kill();
    owner.Kill();
    inbox.Expect(view, PEERMAP_REASON_ORPHANED);
    daemon_.Restart();
    EXPECT_EVENTUALLY(Listed() == 1 && Entry()["state"].text() == "orphaned");
    EXPECT_EQ(Entry()["size"].integer(), kChunk);
    for (const Token& token : tokens) EXPECT_EQ(TryOpen(client, token), PEERMAP_STALE);
    EXPECT_TRUE(Holds(view, 0));
    view.Close();
    EXPECT_EVENTUALLY(Listed() == 0 && Listed("clients") == 1);
    EXPECT_EQ(inbox.size(), 0);
  });
}

TEST_F(Restart, WhatWasRevokedStaysRevokedWhileItsOwnerIsPaused) {
  RunPair(
      [](Peer& importer) {
        const Client client = Attach();
        const Memory memory;
        const Token token = ExportFilled(client, memory, 1);
        importer.Send(token);
        importer.Sync();
        EXPECT_TRUE(GoesStale(client, token));
        importer.Send(client.Export(memory.data()));
        importer.AwaitExit();
      },
      [&](Peer& owner) {
        const auto token = owner.Receive<Token>();
        owner.Pause();
        const std::string id = Entry()["id"].text();
        EXPECT_EQ(Revoke(id).exit_status, 0);
        daemon_.Restart();
        daemon_.Restart();
        const Client client = Attach();
        EXPECT_EQ(TryOpen(client, token), PEERMAP_STALE);
        owner.Resume();
        owner.Sync();
        EXPECT_TRUE(Holds(client.Open(owner.Receive<Token>()), 1));
        EXPECT_EQ(TryOpen(client, token), PEERMAP_STALE);
        EXPECT_NE(Entry()["id"].text(), id);
      });
}

TEST_F(Restart, WithoutADaemonRetireStalesAndReclaimsButIsSafeOnlyWithOne) {
  RunPair(
      [&](Peer& importer) {
        const Client client = Attach();
        const std::vector<Memory> memory = OneOfEachKind();
        importer.SendVector(ExportAll(client, memory));
        importer.Sync();
        daemon_.Kill();
        std::atomic<size_t> safe = 0;
        for (const Memory& one : memory) client.RetireAsync({one.data(), 0}, [&] { ++safe; });
        importer.Sync();
        importer.Sync();
        EXPECT_NE(peermap_retire(client.get(), memory[0].data(), 0, Timeout(kMoment).count()),
                  PEERMAP_OK);
        EXPECT_EQ(safe, 0);
        daemon_.Restart();
        EXPECT_EVENTUALLY(safe == memory.size());
      },
      [](Peer& owner) {
        Inbox inbox;
        const Client client = Attach(inbox.options());
        const auto tokens = owner.ReceiveVector<Token>();
        client.OpenBatch(tokens);
        View view = client.Open(tokens[0]);
        owner.Sync();
        owner.Sync();
        inbox.Expect(view, PEERMAP_REASON_WITHDRAWN);
        view.Close();
        EXPECT_EVENTUALLY(client.GetStats().mappings == 0);
        for (const Token& token : tokens) EXPECT_EQ(TryOpen(client, token), PEERMAP_STALE);
        owner.Sync();
        owner.AwaitExit();
      });
}

TEST_F(Restart, LoansGoOnWithoutADaemonAndTheNextReturnsADeadBorrowersTickets) {
  RunPair(
      [&](Peer& borrower) {
        const Client client = Attach();
        const std::vector<Memory> memory = OneOfEachKind();
        borrower.SendVector(ExportAll(client, memory));
        borrower.Sync();
        daemon_.Kill();
        for (const Memory& one : memory) {
          const Loan loan = client.Lend(one.data(), kChunk);
          borrower.Send(loan.token());
          loan.Wait(kPatience);
        }
        const Loan kept = client.Lend(memory[0].data());
        borrower.Send(kept.token());
        borrower.Sync();
        EXPECT_FALSE(kept.Returned());
        borrower.Kill();
        daemon_.Restart();
        kept.Wait(kPatience);
      },
      [](Peer& owner) {
        const Client client = Attach();
        const size_t kinds = client.OpenBatch(owner.ReceiveVector<Token>()).size();
        owner.Sync();
        for (size_t i = 0; i < kinds; ++i)
          EXPECT_TRUE(Holds(client.Open(owner.Receive<Token>()), i));
        const View kept = client.Open(owner.Receive<Token>());
        owner.Sync();
        owner.AwaitExit();
      });
}

}  // namespace
}  // namespace peermap::testing
