#include <unistd.h>

#include <csignal>

#include "tests/cli/scene.h"

namespace peermap::testing {
namespace {

constexpr const char* kEnter = "\x1b[?1049h";
constexpr const char* kLeave = "\x1b[?7h\x1b[?25h\x1b[?1049l";

using TopTest = SceneTest;

const Json& Own(const Json& report) {
  for (const Json& client : report["clients"].items()) {
    if (client["pid"].integer() == getpid()) return client;
  }
  throw std::runtime_error("this process is not in the report");
}

TEST_F(TopTest, ItCountsLiveBytesByDeviceAndProcess) {
  Share("serve", [&](Peer& owner, const Client& client, const Token& token) {
    View view = client.Open(token);
    const Json report = JsonOf({"top", "--once", "--device", "host"});
    EXPECT_EQ(report["pinned"]["count"].integer(), 0);
    EXPECT_TRUE(report["interval"].is_null());
    ASSERT_EQ(report["devices"].size(), 1U);
    EXPECT_EQ(report["devices"][0]["live_bytes"].integer(), kSize);
    EXPECT_EQ(Own(report)["devices"][0]["open_bytes"].integer(), kSize);
    view.Close();
    EXPECT_EQ(Own(JsonOf({"top", "--once"}))["devices"][0]["idle_bytes"].integer(), kSize);

    const std::string text = Peermap({"top", "--once", "--device", "host"}).out;
    EXPECT_TRUE(Says(text, "Retained: nothing Devices: 3.0 MiB shared"));
    EXPECT_TRUE(Says(text, std::to_string(owner.pid()) + " host 3.0M - - - - - train"));
    EXPECT_TRUE(Says(text, std::to_string(getpid()) + " host - - 3.0M - 0.0% - serve"));
    EXPECT_EQ(JsonOf({"top", "--once", "--device", "hip"})["devices"].size(), 0U);
    EXPECT_EQ(JsonOf({"top", "--once", "--pid", "1"})["clients"].size(), 0U);
    EXPECT_TRUE(Exits(Peermap({"top", "--device", "toaster"}), 2));
  });
}

TEST_F(TopTest, PinnedMemoryComesFirstWithItsHolderAsPlainText) {
  Share(kHostileName, [&](Peer& owner, const Client& client, const Token& token) {
    const View view = client.Open(token);
    Free(owner);
    const std::string holder = std::to_string(getpid()) + " (" + kTamedName + ")";
    const std::string text = Peermap({"top", "--once"}).out;
    EXPECT_LT(text.find("Retained: 3.0 MiB in 1 allocation"), text.find("Devices"));
    EXPECT_TRUE(Says(text, "by " + holder + " 3.0M"));
    EXPECT_TRUE(Says(text, FirstId() + " host 3.0M " + std::to_string(owner.pid()) + " freed"));
    EXPECT_EQ(text.find('\x1b'), std::string::npos);

    const Json report = JsonOf({"top", "--once"});
    EXPECT_EQ(report["pinned"]["bytes"].integer(), kSize);
    EXPECT_EQ(report["pinned"]["allocations"][0]["holders"][0]["name"].text(), kTamedName);
    EXPECT_GT(report["pinned"]["allocations"][0]["ended_ago"].number(), 0);
    EXPECT_EQ(Own(report)["devices"][0]["pinned_bytes"].integer(), kSize);
    owner.Kill();
    EXPECT_TRUE(Eventually([&] { return Says(Peermap({"top", "--once"}).out, " gone "); }));
  });
}

TEST_F(TopTest, HitsAreCountedOverallAndSinceTheReportBefore) {
  Share("serve", [&](Peer&, const Client& client, const Token& token) {
    client.Open(token);
    Running top = Start({"top", "--json", "--interval", "20ms"});
    ASSERT_TRUE(top.Await("\n"));
    for (int i = 0; i < 3; ++i) client.Open(token);
    int64_t recent_hits = 0;
    for (bool all = false; !all;) {
      ASSERT_TRUE(top.Await("{"));
      const Json report = Json::Parse(top.Line());
      EXPECT_GT(report["interval"].number(), 0);
      EXPECT_EQ(Own(report)["recent_opens"]["misses"].integer(), 0);
      recent_hits += Own(report)["recent_opens"]["hits"].integer();
      all = Own(report)["opens"]["hit_rate"].number() == 0.75;
      ASSERT_FALSE(HasFailure());
    }
    EXPECT_EQ(recent_hits, 3);
  });
}

TEST_F(TopTest, OnAPipeItIsPlainOutlastsTheDaemonAndEndsWithItsReader) {
  Running top = Start({"top", "--interval", "20ms", "--device", "host"});
  ASSERT_TRUE(top.Await("Processes: 0"));
  daemon_.Restart();
  EXPECT_TRUE(top.Await("the daemon is back"));
  EXPECT_TRUE(top.Await("Processes: 0"));
  EXPECT_EQ(top.output().find('\x1b'), std::string::npos);
  top.ClosePipe();
  EXPECT_EQ(top.AwaitExit(), 0);
}

TEST_F(TopTest, EveryWayOutRestoresTheTerminal) {
  for (const std::string keys : {"q", "\x03", ""}) {
    Running top = Start({"top", "--interval", "1h"}, TerminalSize{});
    ASSERT_TRUE(top.Await(kEnter));
    EXPECT_FALSE(top.Echoes());
    if (keys.empty()) kill(top.pid(), SIGTERM);
    top.Type(keys);
    EXPECT_EQ(top.AwaitExit(), 0);
    EXPECT_TRUE(top.output().ends_with(kLeave));
    EXPECT_TRUE(top.Echoes());
  }
}

TEST_F(TopTest, CtrlZGivesTheTerminalBackUntilItIsContinued) {
  Running shell(
      {"bash", "-c", R"(set -m; "$0" top --interval 1h; echo stopped; read; fg)", CliProgram()},
      environment_, TerminalSize{});
  ASSERT_TRUE(shell.Await("Processes"));
  shell.Type("\x1a");
  EXPECT_TRUE(shell.Await(kLeave));
  ASSERT_TRUE(shell.Await("stopped"));
  EXPECT_TRUE(shell.Echoes());
  shell.Type("\n");
  ASSERT_TRUE(shell.Await(kEnter));
  EXPECT_TRUE(shell.Await("Processes"));
  EXPECT_FALSE(shell.Echoes());
  shell.Type("q");
  EXPECT_EQ(shell.AwaitExit(), 0);
  EXPECT_TRUE(shell.Echoes());
}

TEST_F(TopTest, AResizeRedrawsAtOnce) {
  Running top = Start({"top", "--interval", "1h"}, TerminalSize{80, 10});
  ASSERT_TRUE(top.Await("\x1b[10H"));
  EXPECT_EQ(top.output().find("\x1b[11H"), std::string::npos);
  top.Resize({16, 12});
  EXPECT_TRUE(top.Await("Devices: 0 B ..."));
  EXPECT_TRUE(top.Await("\x1b[12H"));
}

TEST_F(TopTest, TheScreenRidesOutARestartAndQuitsWhileTheDaemonIsPaused) {
  Running top =
      Start({"top", "--interval", "20ms", "--timeout", "1h", "--device", "host"}, TerminalSize{});
  ASSERT_TRUE(top.Await("Processes: 0"));
  daemon_.Kill();
  EXPECT_TRUE(top.Await("Waiting for the daemon"));
  daemon_.Restart();
  RunAlone([&] {
    const Client client = Connect("newcomer");
    EXPECT_TRUE(top.Await("newcomer"));
  });
  daemon_.Pause();
  top.Type("q");
  EXPECT_EQ(top.AwaitExit(), 0);
}

TEST_F(TopTest, ColourIsOnlyForATerminalThatWantsIt) {
  const auto escapes = [&](const Environment& environment) {
    Running top = Start({"top", "--once"}, TerminalSize{}, environment);
    EXPECT_EQ(top.AwaitExit(), 0);
    return top.output().find('\x1b') != std::string::npos;
  };
  EXPECT_TRUE(escapes({}));
  EXPECT_FALSE(escapes({{"NO_COLOR", "1"}}));
  EXPECT_FALSE(escapes({{"TERM", "dumb"}}));

  Running dumb = Start({"top"}, TerminalSize{}, {{"TERM", "dumb"}});
  EXPECT_TRUE(dumb.Await("Processes"));
  EXPECT_EQ(dumb.output().find('\x1b'), std::string::npos);
}

}  // namespace
}  // namespace peermap::testing
