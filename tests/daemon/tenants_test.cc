// Several sockets of one daemon, all of whose callers are the same user.
#include <sys/wait.h>
#include <unistd.h>

#include <filesystem>
#include <fstream>

#include "tests/daemon/scenes.h"

namespace peermap::testing {
namespace {

class Tenants : public ::testing::Test {
 protected:
  std::string WriteConfig() const {
    const std::string path = folder_.path() + "/peermapd.conf";
    std::ofstream(path) << "[tenant a]\nsocket = " << a_ << "\nmax-objects-per-user = 20\n"
                        << "[tenant b]\nsocket = " << b_ << "\nadmin-users = " << getuid() << "\n";
    return path;
  }

  static size_t Listed(const std::string& socket, const char* list) {
    return Json::Parse(Cli(socket, {"dump", "--json"}).out)[list].size();
  }

  TempFolder folder_;
  std::string a_ = folder_.path() + "/a/peermap.sock";
  std::string b_ = folder_.path() + "/b/peermap.sock";
  Daemon daemon_{{"--config", WriteConfig()}};
};

TEST_F(Tenants, DoNotSeeOpenOrRevokeEachOthersObjects) {
  RunAlone([&] {
    const Client a = Client::Connect({.socket = a_});
    const Buffer buffer = HostBuffer();
    const Token token = a.Export(buffer);
    const std::string id =
        Json::Parse(Cli(a_, {"dump", "--json"}).out)["allocations"][0]["id"].text();
    EXPECT_EQ(Listed(b_, "allocations") + Listed(b_, "clients"), 0);
    EXPECT_EQ(Cli(b_, {"revoke", id}).exit_status, 5);
    for (const std::string& other : {b_, daemon_.socket()}) {
      EXPECT_EQ(StatusOf([&] { Client::Connect({.socket = other}).Open(token); }),
                PEERMAP_UNREACHABLE);
    }
    EXPECT_EQ(a.Open(token).size(), kPage);
  });
}

TEST_F(Tenants, HaveNamesOfTheirOwnAndNoRecordInTheirFolder) {
  Persist(a_, "w", 1, 3);
  Persist(b_, "w", 1, 4);
  EXPECT_EQ(Cli(daemon_.socket(), {"rm", "w"}).exit_status, 5);
  ExpectPersisted(a_, "w", 1, 3);
  ExpectPersisted(b_, "w", 1, 4);
  EXPECT_EQ(std::distance(std::filesystem::directory_iterator(folder_.path() + "/a"), {}), 1);
}

TEST_F(Tenants, HaveQuotasOfTheirOwn) {
  RunAlone([&] {
    const Client a = Client::Connect({.socket = a_});
    const Client b = Client::Connect({.socket = b_});
    std::vector<Buffer> buffers;
    for (int i = 0; i < 20; ++i) a.Export(buffers.emplace_back(HostBuffer()));
    EXPECT_EQ(StatusOf([&] { a.Export(buffers.emplace_back(HostBuffer())); }), PEERMAP_EXHAUSTED);
    for (int i = 0; i < 30; ++i) b.Export(buffers.emplace_back(HostBuffer()));
    const std::string metrics = Cli(daemon_.socket(), {"metrics"}).out;
    EXPECT_TRUE(
        Contains(metrics, "peermap_quota_usage_ratio{resource=\"objects\",tenant=\"a\"} 1\n"))
        << metrics;
    EXPECT_FALSE(
        Contains(metrics, "peermap_quota_refusals_total{resource=\"objects\",tenant=\"a\"} 0\n"));
    EXPECT_TRUE(
        Contains(metrics, "peermap_quota_refusals_total{resource=\"objects\",tenant=\"b\"} 0\n"));
  });
}

TEST_F(Tenants, HaveATotalThatAnotherUserCannotGetRound) {
  RunPair(
      [&](Peer& second) {
        const Client client = Client::Connect({.socket = a_});
        std::vector<Buffer> buffers;
        for (int i = 0; i < 15; ++i) client.Export(buffers.emplace_back(HostBuffer()));
        second.Sync();
        second.Sync();
      },
      [&](Peer& first) {
        first.Sync();
        const Client client = Client::Connect({.socket = a_});
        std::vector<Buffer> buffers;
        for (int i = 0; i < 5; ++i) client.Export(buffers.emplace_back(HostBuffer()));
        const Buffer last = HostBuffer();
        EXPECT_TRUE(Contains(ErrorOf([&] { client.Export(last); }), "--max-objects-per-tenant"));
        first.Sync();
        EXPECT_TRUE(Eventually([&] { return ErrorOf([&] { client.Export(last); }).empty(); }));
      },
      {.uid = kOtherUser});
}

TEST_F(Tenants, ResumeWithTheirTokensAfterARestart) {
  RunPair(
      [&](Peer& importer) {
        const Client client = Client::Connect({.socket = a_});
        const Buffer buffer = HostBuffer();
        importer.Send(client.Export(buffer));
        importer.Sync();
      },
      [&](Peer& owner) {
        const auto token = owner.Receive<Token>();
        daemon_.Restart();
        EXPECT_EQ(Client::Connect({.socket = a_}).Open(token, {.timeout = kPatience}).size(),
                  kPage);
        owner.Sync();
      });
}

TEST_F(Tenants, HaveOnlyTheAdminsThatTheirSocketLists) {
  EXPECT_EQ(Cli(a_, {"metrics"}).exit_status, 6);
  EXPECT_FALSE(Contains(Cli(b_, {"metrics"}).out, "tenant=\"a\""));
  EXPECT_TRUE(Contains(Cli(b_, {"metrics"}).out, "tenant=\"b\""));
  RunPair(
      [&](Peer& root) {
        const Client a = Client::Connect({.socket = a_});
        const Client b = Client::Connect({.socket = b_});
        root.Sync();
        root.Sync();
      },
      [&](Peer& user) {
        user.Sync();
        EXPECT_EQ(Listed(a_, "clients"), 0);
        EXPECT_EQ(Listed(b_, "clients"), 1);
        user.Sync();
      },
      {.uid = kOtherUser});
}

TEST(IdleExit, WaitsForEveryTenant) {
  const TempFolder pods;
  const std::string tenant = pods.path() + "/peermap.sock";
  const Daemon daemon({"--tenant", "pods=" + tenant, "--idle-exit", "3s"});
  RunAlone([&] {
    const Client client = Client::Connect({.socket = tenant});
    EXPECT_FALSE(
        Eventually([&] { return !std::filesystem::exists(tenant); }, std::chrono::seconds(4)));
    client.Ping();
  });
  // The daemon must have exited before it is destroyed, or a signal could disturb LeakSanitizer.
  EXPECT_TRUE(Eventually([&] {
    siginfo_t end{};
    return waitid(P_PID, daemon.pid(), &end, WEXITED | WNOHANG | WNOWAIT) == 0 && end.si_pid != 0;
  }));
  EXPECT_FALSE(std::filesystem::exists(tenant));
}

}  // namespace
}  // namespace peermap::testing
