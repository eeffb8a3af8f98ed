#include <unistd.h>

#include <memory>

#include "tests/cli/scene.h"
#include "tests/support/raw_gpu.h"

namespace peermap::testing {
namespace {

class WhyTest : public SceneTest {
 protected:
  std::string Text() const {
    const ProgramResult result = Peermap({"why", FirstId()});
    EXPECT_TRUE(Exits(result, 0));
    EXPECT_TRUE(FitsTerminal(result.out));
    EXPECT_EQ(result.out.find('\x1b'), std::string::npos);
    return result.out;
  }

  // Such as "open! name": each reason's type, and whether it blocks.
  std::string Reasons(const std::string& id) const {
    const Json report = JsonOf({"why", id});
    std::string words;
    for (const Json& reason : report["reasons"].items()) {
      words += (words.empty() ? "" : " ") + reason["type"].text();
      if (reason["blocks"].boolean()) words += "!";
      EXPECT_NE(reason["advice"].text(), "");
    }
    EXPECT_EQ(report["blocked"].boolean(), words.find('!') != std::string::npos);
    return words;
  }

  // Caches the token that it is sent, and stays until it is killed.
  void Cache(Peer& owner) const {
    const Client client = Connect("serve");
    client.Open(owner.Receive<Token>());
    owner.Sync();
    owner.Receive<bool>();
  }
};

TEST_F(WhyTest, OnlyAnOpenViewBlocksAndOnceItIsClosedTheObjectGoes) {
  Share(kHostileName, [&](Peer& owner, const Client& client, const Token& token) {
    const std::string id = FirstId();
    EXPECT_EQ(Reasons(id), "");
    EXPECT_TRUE(Says(Text(), "Nothing blocks a retire."));
    client.Open(token);
    EXPECT_EQ(Reasons(id), "idle");
    EXPECT_TRUE(Says(Text(), "Nothing blocks a retire. Not in the way: - PID"));

    std::vector<View> views = client.OpenBatch({token, token});
    EXPECT_TRUE(Says(Text(), "A retire would wait for: - PID " + std::to_string(getpid()) + " (" +
                                 kTamedName + ")"));
    Free(owner);
    EXPECT_EQ(Reasons(id), "open!");
    EXPECT_TRUE(Says(Text(), "freed or retired it"));
    EXPECT_TRUE(Says(Text(), "has 2 open views. Only the holder unmaps"));
    const Json report = JsonOf({"why", id});
    EXPECT_EQ(report["object"]["state"].text(), "withdrawn");
    EXPECT_EQ(report["reasons"][0]["process"]["name"].text(), kTamedName);
    EXPECT_EQ(report["reasons"][0]["views"].integer(), 2);

    views.clear();
    EXPECT_TRUE(Eventually([&] { return Peermap({"why", id}).exit_status == 5; }));
    EXPECT_TRUE(Says(Peermap({"why", id}).err, "no object " + id));
  });
}

TEST_F(WhyTest, APausedHoldersIdleMappingBlocksARetireThatHasBegun) {
  const auto own = [&](Peer& holder) {
    const Client client = Connect("train");
    const Buffer buffer = Buffer::Alloc(kSize, kHost);
    holder.Send(client.Export(buffer));
    holder.Sync();
    holder.Pause();
    EXPECT_THROW(client.Retire(buffer.data(), std::chrono::milliseconds(10)), Error);
    client.Ping();
    EXPECT_EQ(Reasons(FirstId()), "idle!");
    EXPECT_TRUE(Says(Text(), "Continue it if it is paused"));
    holder.Kill();
  };
  RunPair(own, [&](Peer& owner) { Cache(owner); });
}

TEST_F(WhyTest, AClientThatHasNotReturnedSinceARestartBlocks) {
  const auto own = [&](Peer& holder) {
    const Client client = Connect("train");
    const Buffer buffer = Buffer::Alloc(kSize, kHost);
    holder.Send(client.Export(buffer));
    holder.Sync();
    holder.Pause();
    daemon_.Restart();
    client.Ping();
    EXPECT_EQ(Reasons(FirstId()), "absent!");
    EXPECT_TRUE(Says(Text(), "(serve) of user"));
    EXPECT_THROW(client.Retire(buffer.data(), std::chrono::milliseconds(10)), Error);
    client.Ping();
    EXPECT_EQ(daemon_.Dump()["allocations"][0]["absent"][0]["pid"].integer(), holder.pid());
    EXPECT_TRUE(Says(Peermap({"dump"}).out, "withdrawn " + std::to_string(holder.pid()) + ":?"));
    holder.Kill();
  };
  RunPair(own, [&](Peer& owner) { Cache(owner); });
}

TEST_F(WhyTest, APersistentNameBlocksAndAnotherDoesNot) {
  RunAlone([&] {
    const Client client = Connect("train");
    const Buffer buffer = Buffer::Alloc(kSize, kHost);
    client.Publish("$(x)\x1b[2J\n", {{buffer.data(), 0}});
    EXPECT_EQ(Reasons(FirstId()), "name");
    client.Publish("llama-8b", {{buffer.data(), 0}}, {.persistent = true});
    EXPECT_EQ(Reasons(FirstId()), "name! name");
    EXPECT_TRUE(Says(Text(), "peermap rm --user " + std::to_string(geteuid()) + " llama-8b"));
    EXPECT_TRUE(Says(Text(), "\"$(x)?[2J?\" points to it"));
    EXPECT_TRUE(
        Says(Peermap({"why", FirstId(), "--json"}).out, R"("name": "$(x)\u001b[2J\u000a")"));
  });
}

TEST_F(WhyTest, ALoanBlocksOnlyByItsTakenTickets) {
  RunAlone([&] {
    const Client client = Connect("train");
    const Buffer buffer = Buffer::Alloc(kSize, kHost);
    const Loan loan = client.Lend(buffer.data(), 4096, {.opens = 3});
    EXPECT_EQ(Reasons(FirstId()), "loans");
    const View view = client.Open(loan.token());
    EXPECT_TRUE(Reasons(FirstId()).ends_with("loans!"));
    EXPECT_TRUE(Says(Text(), "1 loan is out, with 1 ticket taken and 2 untaken."));
  });
}

TEST_F(WhyTest, AChunkIsHeldThroughItsRangeAndARangeThroughAnotherOverItsChunks) {
  if (!OnGpu()) GTEST_SKIP() << "the host backend has no VMM memory";
  const auto own = [&](Peer& holder) {
    const std::unique_ptr<RawGpu> gpu = OpenRawCuda();
    gpu->SetDevice(0);
    const size_t chunk = gpu->Granularity();
    auto* base = static_cast<char*>(gpu->Reserve(3 * chunk));
    for (size_t i = 0; i < 3; ++i) gpu->MapChunk(base + (i * chunk), chunk, /*exportable=*/true);
    const Client client = Connect("train");
    holder.Send(client.Export(base, 2 * chunk));
    client.Export(base + chunk, 2 * chunk);
    holder.Sync();

    const Json dump = daemon_.Dump();
    ASSERT_EQ(dump["ranges"].size(), 2U);
    for (const Json& object : {dump["allocations"][0], dump["ranges"][1]}) {
      EXPECT_EQ(Reasons(object["id"].text()), "open!");
      const Json reason = JsonOf({"why", object["id"].text()})["reasons"][0];
      EXPECT_EQ(reason["views"].integer(), 1);
      EXPECT_EQ(reason["through"][0].text(), dump["ranges"][0]["id"].text());
    }
    EXPECT_EQ(Reasons(dump["allocations"][2]["id"].text()), "");
    holder.Sync();
  };
  RunPair(own, [&](Peer& owner) {
    OpenRawCuda()->SetDevice(0);
    const Client client = Connect("serve");
    const View view = client.Open(owner.Receive<Token>());
    owner.Sync();
    owner.Sync();
  });
}

TEST_F(WhyTest, AGuestIsToldThatItSeesOnlyItsOwn) {
  const auto own = [&](Peer& guest) {
    const Client client = Connect("train");
    const Buffer buffer = Buffer::Alloc(kSize, kHost);
    guest.Send(client.Export(buffer, {.access = {.users = {kOtherUser}}}));
    EXPECT_FALSE(JsonOf({"why", FirstId()})["partial"].boolean());
    guest.AwaitExit();
  };
  const auto visit = [&](Peer& owner) {
    const Client client = Connect("serve");
    client.Open(owner.Receive<Token>());
    EXPECT_TRUE(JsonOf({"why", FirstId()})["partial"].boolean());
    EXPECT_EQ(JsonOf({"why", FirstId()})["unseen"].size(), 1U);
    EXPECT_TRUE(Says(Text(), "Nothing of yours blocks"));
    EXPECT_TRUE(Says(Text(), "This view is partial. It lacks other users' holders"));
  };
  RunPair(own, visit, {}, {.uid = kOtherUser, .reads_any_file = true});
}

}  // namespace
}  // namespace peermap::testing
