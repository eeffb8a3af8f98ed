#include <unistd.h>

#include <algorithm>
#include <csignal>

#include "tests/cli/scene.h"

namespace peermap::testing {
namespace {

class WatchTest : public SceneTest {
 protected:
  static Json Next(Running& watch, const std::string& type) {
    EXPECT_TRUE(watch.Await("\"type\": \"" + type + "\""));
    return Json::Parse(watch.Line());
  }

  // Gives the object's id.
  std::string LiveOneLife(Peer& owner, const Client& client, const Token& token) const {
    View view = client.Open(token);
    std::string id = FirstId();
    Free(owner);
    view.Close();
    return id;
  }
};

TEST_F(WatchTest, JsonLinesTellAnObjectsLifeInOrder) {
  Running watch = Start({"watch", "--json"});
  EXPECT_EQ(Next(watch, "watching")["socket"].text(), daemon_.socket());
  Share(kHostileName, [&](Peer& owner, const Client& client, const Token& token) {
    const std::string id = LiveOneLife(owner, client, token);
    EXPECT_EQ(Next(watch, "joined")["process"]["pid"].integer(), owner.pid());
    const Json exported = Next(watch, "exported");
    EXPECT_EQ(exported["id"].text(), id);
    EXPECT_EQ(exported["kind"].text(), "host");
    EXPECT_EQ(exported["size"].integer(), kSize);
    EXPECT_TRUE(exported["time"].text().ends_with("Z"));
    EXPECT_EQ(Next(watch, "acquired")["process"]["name"].text(), kTamedName);
    for (const char* type : {"withdrawn", "released", "drained"}) {
      EXPECT_EQ(Next(watch, type)["id"].text(), id);
    }
    owner.Kill();
    EXPECT_EQ(Next(watch, "left")["process"]["name"].text(), "train");
  });
}

TEST_F(WatchTest, ANamesLinesShowItsPublisherOrItsUpdater) {
  Running text = Start({"watch"});
  Running json = Start({"watch", "--json"});
  ASSERT_TRUE(text.Await("TYPE"));
  Next(json, "watching");
  RunPair(
      [&](Peer& updater) {
        const Client client = Connect("load");
        const Buffer buffer = Buffer::Alloc(kSize, kHost);
        client.Publish("w", {{buffer.data(), 0}});
        updater.Sync();
        updater.Sync();
      },
      [&](Peer& publisher) {
        publisher.Sync();
        const Client client = Connect("train");
        client.BeginUpdate("w").Commit();
        client.BeginUpdate("w");
        publisher.Sync();
        for (const std::string type : {"published", "committed", "torn", "removed"}) {
          const bool updates = type == "committed" || type == "torn";
          const pid_t pid = updates ? getpid() : publisher.pid();
          EXPECT_EQ(Next(json, type)["process"]["pid"].integer(), pid);
          EXPECT_TRUE(text.Await(type));
          const std::string line = text.Line();
          EXPECT_TRUE(Says(line, type + " " + std::to_string(pid)));
          EXPECT_TRUE(Says(line, updates ? ") train" : ") load"));
        }
      });
}

TEST_F(WatchTest, NamesOfProcessesAndOfMemoryStayPlainText) {
  Running text = Start({"watch"});
  Running json = Start({"watch", "--json"});
  ASSERT_TRUE(text.Await("TIME"));
  Next(json, "watching");
  RunAlone([&] {
    const Client client = Connect(kHostileName);
    const Buffer buffer = Buffer::Alloc(kSize, kHost);
    // NOLINTNEXTLINE(misc-misleading-bidirectional): that is the input
    client.Publish("a\x1b[2J\n\u2067模", {{buffer.data(), 0}});
  });
  EXPECT_TRUE(text.Await("exported"));
  EXPECT_TRUE(Says(text.Line(), std::string("host 3.0M ") + kTamedName));
  EXPECT_TRUE(text.Await("published"));
  EXPECT_TRUE(Says(text.Line(), "3.0M a?[2J????模 (uid"));
  EXPECT_EQ(text.output().find('\x1b'), std::string::npos);
  EXPECT_TRUE(json.Await(R"("type": "published", "name": "a\u001b[2J\u000a\u2067模", "uid": )"));
}

TEST_F(WatchTest, FiltersLeaveTheRestOut) {
  Share("serve", [&](Peer& owner, const Client& client, const Token& token) {
    Running types = Start({"watch", "--json", "--type", "acquired,joined", "--type", "drained"});
    Running object = Start({"watch", "--json", "--id", FirstId()});
    Running device = Start({"watch", "--json", "--device", "cuda"});
    Running process = Start({"watch", "--json", "--pid", "1"});
    for (Running* watch : {&types, &object, &device, &process}) Next(*watch, "watching");
    const Buffer other = Buffer::Alloc(4096, kHost);
    client.Export(other);
    LiveOneLife(owner, client, token);
    for (Running* watch : {&types, &object}) {
      Next(*watch, "acquired");
      Next(*watch, "drained");
      EXPECT_FALSE(Says(watch->output(), "exported"));
    }
    EXPECT_FALSE(Says(types.output(), "withdrawn"));
    daemon_.Kill();
    for (Running* watch : {&device, &process}) {
      Next(*watch, "lost");
      EXPECT_EQ(std::ranges::count(watch->output(), '\n'), 2) << watch->output();
    }
  });
}

TEST_F(WatchTest, ItSaysThatTheDaemonWentAndCarriesOn) {
  Running watch = Start({"watch", "--json"});
  Next(watch, "watching");
  for (const int signal : {SIGKILL, SIGTERM}) {
    kill(daemon_.pid(), signal);
    EXPECT_TRUE(Says(Next(watch, "lost")["reason"].text(), daemon_.socket()));
    daemon_.Restart();
    Next(watch, "reconnected");
    RunAlone([&] { Connect("newcomer"); });
    EXPECT_EQ(Next(watch, "joined")["process"]["name"].text(), "newcomer");
  }
}

TEST_F(WatchTest, APausedWatcherIsToldHowManyChangesItMissed) {
  constexpr int kBuffers = 200;
  constexpr int kRounds = 150;
  Running watch = Start({"watch", "--json", "--type", "left"});
  Next(watch, "watching");
  PauseProcess(watch.pid());
  RunPair(
      [&](Peer& holder) {
        const Client client = Connect("train");
        std::vector<Buffer> buffers(kBuffers);
        std::vector<Token> tokens;
        tokens.reserve(kBuffers);
        for (Buffer& buffer : buffers)
          tokens.push_back(client.Export(buffer = Buffer::Alloc(4096, kHost)));
        holder.SendVector(tokens);
        holder.Sync();
      },
      [&](Peer& owner) {
        const Client client = Connect("serve");
        const auto tokens = owner.ReceiveVector<Token>();
        for (int round = 0; round < kRounds; ++round) {
          client.OpenBatch(tokens);
          client.Trim();
        }
        owner.Sync();
      });
  kill(watch.pid(), SIGCONT);
  const int64_t missed = Next(watch, "missed")["count"].integer();
  EXPECT_GT(missed, 0);
  EXPECT_LT(missed, 2 * kBuffers * kRounds);
  Next(watch, "left");
}

TEST_F(WatchTest, CtrlCAndAClosedPipeEndItCleanlyThoughNothingHappens) {
  Running interrupted = Start({"watch"}, TerminalSize{});
  ASSERT_TRUE(interrupted.Await("TIME"));
  interrupted.Type("\x03");
  EXPECT_EQ(interrupted.AwaitExit(), 0);

  Running unread = Start({"watch"});
  ASSERT_TRUE(unread.Await("TIME"));
  unread.ClosePipe();
  EXPECT_EQ(unread.AwaitExit(), 0);
}

}  // namespace
}  // namespace peermap::testing
