// `peermap health` and `peermap metrics`.
#include <sstream>

#include "common/base/version.h"
#include "tests/cli/scene.h"

namespace peermap::testing {
namespace {

using HealthTest = SceneTest;

TEST_F(HealthTest, ItIsSilentWhileTheDaemonAnswers) {
  const ProgramResult result = Peermap({"health"});
  EXPECT_TRUE(Exits(result, 0));
  EXPECT_EQ(result.out + result.err, "");
  const Json report = JsonOf({"health"});
  EXPECT_TRUE(report["ok"].boolean());
  EXPECT_TRUE(report["reason"].is_null());
  EXPECT_EQ(report["socket"].text(), daemon_.socket());
  EXPECT_EQ(report["daemon"]["pid"].integer(), daemon_.pid());
  EXPECT_EQ(report["daemon"]["version"].text(), internal::kVersion);
}

TEST_F(HealthTest, APausedDaemonAndADeadOneHaveTheirOwnCodes) {
  daemon_.Pause();
  EXPECT_TRUE(Exits(Peermap({"health", "--timeout", "100ms"}), 4));
  daemon_.Kill();
  const ProgramResult result = Peermap({"health", "--json"});
  EXPECT_TRUE(Exits(result, 3));
  const Json report = Json::Parse(result.out);
  EXPECT_FALSE(report["ok"].boolean());
  EXPECT_TRUE(report["daemon"].is_null());
  EXPECT_TRUE(Says(report["reason"].text(), "no daemon"));
}

TEST_F(HealthTest, OwnRefusesAnotherInstanceAndNeedsItsOwnName) {
  const ProgramResult result = Peermap({"health", "--own"}, {{"PEERMAP_INSTANCE", "new\x1b[2J"}});
  EXPECT_TRUE(Exits(result, 1));
  EXPECT_TRUE(Says(result.err, "not \"new?[2J\""));
  EXPECT_TRUE(Exits(Peermap({"health", "--own"}, {{"PEERMAP_INSTANCE", ""}}), 2));
}

TEST_F(HealthTest, OwnAcceptsItsInstance) {
  const Daemon named({"--instance", "node-a"});
  const ProgramResult result = Peermap({"health", "--own", "--json", "--socket", named.socket()},
                                       {{"PEERMAP_INSTANCE", "node-a"}});
  EXPECT_TRUE(Exits(result, 0));
  EXPECT_EQ(Json::Parse(result.out)["daemon"]["instance"].text(), "node-a");
}

TEST_F(HealthTest, MetricsNameWhoPinsMemoryInPlainText) {
  Share(kHostileName, [&](Peer& owner, const Client& client, const Token& token) {
    const View view = client.Open(token);
    Free(owner);
    const ProgramResult result = Peermap({"metrics"});
    EXPECT_TRUE(Exits(result, 0));
    EXPECT_TRUE(Says(result.out, "# TYPE peermap_pinned_bytes gauge"));
    EXPECT_TRUE(Says(result.out, R"(process="?[2J?\"???????模型")"));
    EXPECT_TRUE(result.out.ends_with("\n"));
  });
}

TEST_F(HealthTest, MetricsHaveASeriesForAtMost64Holders) {
  constexpr int kHolders = 66;
  const auto owner = [&](Rank& rank) {
    const Client client = Connect("train");
    Buffer buffer = Buffer::Alloc(kSize, kHost);
    for (int i = 1; i <= kHolders; ++i) rank.peer(i).Send(client.Export(buffer));
    rank.Barrier();
    buffer.Close();
    client.Ping();
    std::istringstream lines(Peermap({"metrics"}).out);
    int series = 0;
    for (std::string line; std::getline(lines, line);) {
      series += line.starts_with("peermap_pinned_bytes{") ? 1 : 0;
    }
    EXPECT_EQ(series, 64);
    rank.Barrier();
  };
  const auto holder = [&](Rank& rank) {
    const Client client = Connect("serve");
    const View view = client.Open(rank.peer(0).Receive<Token>());
    rank.Barrier();
    rank.Barrier();
  };
  std::vector<RankSpec> ranks{{owner}};
  ranks.resize(1 + kHolders, {holder});
  RunRanks(ranks);
}

TEST_F(HealthTest, AnotherUserMayProbeButNotReadTheMetrics) {
  RunAlone(
      [&] {
        EXPECT_FALSE(JsonOf({"health"})["daemon"]["admin"].boolean());
        EXPECT_TRUE(Exits(Peermap({"metrics"}), 6));
      },
      {.uid = kOtherUser, .reads_any_file = true});
}

}  // namespace
}  // namespace peermap::testing
