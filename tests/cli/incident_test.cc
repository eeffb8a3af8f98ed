// "The GPU is full: who has it?" The daemon has a PID namespace of its own, and two tenants. In
// one, a pod holds the memory of an owner that was killed. In the other, a model has been
// forgotten.
#include <fcntl.h>
#include <unistd.h>

#include <cstdio>

#include "tests/cli/scene.h"

namespace peermap::testing {
namespace {

constexpr int64_t kModelBytes = 96 << 20;
constexpr int64_t kRetainedBytes = 64 << 20;
constexpr int64_t kPrivateBytes = 32 << 20;

enum Role : uint8_t { kDaemon, kOwner, kHolder, kLoader, kBystander, kOperator };

class IncidentTest : public CommandTest {
 protected:
  IncidentTest() { environment_["PEERMAP_SOCKET"] = Path("main/peermap.sock"); }

  static Device Place() { return OnGpu() ? Cuda(0) : kHost; }

  Client Connect(const char* program, const std::string& tenant) const {
    program_invocation_short_name = const_cast<char*>(program);
    return Client::Connect({.socket = Path(tenant + "/peermap.sock")});
  }

  void RunDaemon(Rank& rank) const {
    const Descriptor log(open(Path("log").c_str(), O_WRONLY | O_CREAT | O_CLOEXEC, 0644));
    StartProgram({DaemonProgram(), "--socket", Path("main/peermap.sock"), "--tenant",
                  "a=" + Path("a/peermap.sock"), "--tenant", "b=" + Path("b/peermap.sock"),
                  "--admin-users", std::to_string(geteuid())},
                 {}, log.get(), log.get());
    ASSERT_TRUE(Eventually([&] { return Peermap({"health"}).exit_status == 0; }));
    rank.Barrier();
    rank.peer(kOperator).AwaitExit();
  }

  void RunOwner(Rank& rank) const {
    rank.Barrier();
    const Client client = Connect("train", "a");
    const Buffer buffer = Buffer::Alloc(kRetainedBytes, Place());
    rank.peer(kHolder).Send(client.Export(buffer));
    rank.peer(kHolder).Sync();
    DieNow();
  }

  void RunHolder(Rank& rank) const {
    rank.Barrier();
    const Client client = Connect("serve", "a");
    const View view = client.Open(rank.peer(kOwner).Receive<Token>(), {.device = Place()});
    rank.peer(kOwner).Sync();
    rank.peer(kOperator).AwaitExit();
  }

  void RunLoader(Rank& rank) const {
    rank.Barrier();
    const Buffer buffer = Buffer::Alloc(kModelBytes, Place());
    Connect("load", "b").Publish("llama-8b", {{buffer.data(), 0}}, {.persistent = true});
  }

  // It never connects to the daemon.
  static void RunBystander(Rank& rank) {
    rank.Barrier();
    const Buffer buffer = Buffer::Alloc(kPrivateBytes, Place());
    rank.peer(kOperator).Sync();
    rank.peer(kOperator).AwaitExit();
  }

  Json Ask(std::vector<std::string> arguments) const {
    arguments.insert(arguments.end(), {"--device", TestDevice(), "--json"});
    const ProgramResult result = Peermap(arguments);
    EXPECT_TRUE(Exits(result, 0));
    return Json::Parse(result.out);
  }

  int64_t Bytes(const char* kind) const {
    const Json top = Ask({"top", "--once"});
    return top["devices"].size() == 0 ? 0 : top["devices"][0][kind].integer();
  }

  std::string Look(const std::vector<std::string>& arguments) const {
    const ProgramResult result = Peermap(arguments);
    EXPECT_TRUE(FitsTerminal(result.out));
    std::fputs(result.out.c_str(), stdout);
    return result.out;
  }

  void CheckReports(pid_t holder) const {
    const std::string pid = std::to_string(holder);
    const std::string top = Look({"top", "--once", "--device", TestDevice()});
    EXPECT_TRUE(Says(top, "by " + pid + " (serve) 64.0M"));
    EXPECT_TRUE(Says(top, "serve, tenant a,"));
    EXPECT_TRUE(Says(top, "claims pod team-a/serve-0"));
    if (GetEnv("PEERMAP_TEST_REAL_GPU").empty()) {
      EXPECT_FALSE(Says(top, "partial"));
    }
    EXPECT_TRUE(Says(Look({"why", "--device", TestDevice()}), "$ kill " + pid));
    EXPECT_TRUE(Says(Look({"why", "llama-8b"}), "$ peermap rm --tenant=b --user"));
    EXPECT_TRUE(Says(Look({"ls"}), "(load) of user"));
    EXPECT_TRUE(Says(Look({"dump", "--pid", pid}), pid + ":1"));
    EXPECT_EQ(Ask({"dump", "--pid", std::to_string(getpid())})["allocations"].size(), 0U);
    EXPECT_TRUE(Says(Peermap({"metrics"}).out, R"(holder_pod="serve-0",own_pid=")"));
  }

  void CheckWholeGpu(pid_t bystander) const {
    const Json top = Ask({"top", "--once"});
    const Json& gpu = top["devices"][0];
    EXPECT_EQ(gpu["used_bytes"].integer(), kModelBytes + kRetainedBytes +
                                               gpu["private_bytes"].integer() +
                                               gpu["other_bytes"].integer());
    // A sandbox's kernel may give NVML other PIDs than it gives the processes.
    if (!GetEnv("PEERMAP_TEST_REAL_GPU").empty()) return;
    EXPECT_EQ(gpu["other_bytes"].integer(), 0);
    ASSERT_EQ(top["other_processes"].size(), 1U);
    EXPECT_EQ(top["other_processes"][0]["pid"].integer(), bystander);
    EXPECT_EQ(top["other_processes"][0]["devices"][0]["private_bytes"].integer(),
              kPrivateBytes + top["clients"][0]["devices"][0]["private_bytes"].integer());
  }

  void RunOperator(Rank& rank) const {
    rank.Barrier();
    rank.peer(kBystander).Sync();
    ASSERT_TRUE(Eventually([&] {
      return Bytes("pinned_bytes") == kRetainedBytes && Bytes("persistent_bytes") == kModelBytes;
    }));
    CheckReports(rank.peer(kHolder).pid());
    if (OnGpu()) CheckWholeGpu(rank.peer(kBystander).pid());
    const int64_t used = OnGpu() ? Bytes("used_bytes") : 0;

    // The operator knows only what `why` says.
    const Json why = Ask({"why"});
    int64_t larger = INT64_MAX;
    for (const Json& cause : why["causes"].items()) {
      EXPECT_LE(cause["bytes"].integer(), std::exchange(larger, cause["bytes"].integer()));
      if (cause["names"].size() != 0) {
        const std::string command = "peermap() { \"$0\" \"$@\"; }; " + cause["commands"][0].text();
        EXPECT_TRUE(Exits(RunProgram({"/bin/sh", "-c", command, CliProgram()}, environment_), 0));
      } else if (cause["pinned_bytes"].integer() != 0) {
        ASSERT_EQ(cause["commands"][0].text(), "kill " + std::to_string(rank.peer(kHolder).pid()));
        rank.peer(kHolder).Kill();
      }
    }
    EXPECT_TRUE(Eventually([&] { return Bytes("pinned_bytes") + Bytes("persistent_bytes") == 0; }));
    EXPECT_TRUE(!OnGpu() || Eventually([&] {
      return Bytes("used_bytes") <= used - kModelBytes - kRetainedBytes;
    }));
    EXPECT_TRUE(Says(ReadFile(Path("log")), "was removed by a process (peermap) of user"));
  }
};

TEST_F(IncidentTest, TopAndWhyAloneGetTheMemoryBack) {
  const RankOptions pod{.environment = {{"KUBERNETES_SERVICE_HOST", "127.0.0.1"},
                                        {"POD_NAME", "serve-0"},
                                        {"POD_NAMESPACE", "team-a"}},
                        .container = Container{.pid = 50}};
  RunRanks({{[&](Rank& rank) { RunDaemon(rank); }, {.container = Container{}}},
            {[&](Rank& rank) { RunOwner(rank); }},
            {[&](Rank& rank) { RunHolder(rank); }, pod},
            {[&](Rank& rank) { RunLoader(rank); }},
            {RunBystander},
            {[&](Rank& rank) { RunOperator(rank); }}});
}

}  // namespace
}  // namespace peermap::testing
