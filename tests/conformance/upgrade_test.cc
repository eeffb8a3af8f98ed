// A daemon is replaced, and the memory that only it kept stays.
#include <csignal>
#include <filesystem>

#include "tests/conformance/naming.h"
#include "tests/support/service.h"

namespace peermap::testing {
namespace {

using Upgrade = DaemonTest;

TEST_F(Upgrade, ATakeoverKeepsPersistentMemoryThatNoClientMaps) {
  PersistAndDie("w", 4);
  if (IsSkipped()) return;
  ASSERT_TRUE(Eventually([&] { return Listed("clients") == 0; }));
  daemon_.TakeOver();
  daemon_.TakeOver();
  EXPECT_EQ(daemon_.Dump()["allocations"][0]["state"].text(), "persistent");
  RunAlone([] {
    const Client client = Attach();
    EXPECT_TRUE(Holds(client.Attach("w"), 4));
    client.RemoveName("w");
  });
  EXPECT_EVENTUALLY(Listed() == 0);
}

TEST_F(Upgrade, ViewsTokensAndRetireCarryOnAcrossATakeover) {
  RunPair(
      [](Peer& importer) {
        const Client client = Attach();
        const Memory held;
        const Memory unopened;
        importer.SendVector(
            std::vector{ExportFilled(client, held, 1), ExportFilled(client, unopened, 2)});
        importer.Sync();
        EXPECT_REFUSED(TIMEOUT, "", client.Retire(held.data(), std::chrono::milliseconds(200)));
        importer.Sync();
        client.Retire(held.data(), kPatience);
        importer.Sync();
      },
      [&](Peer& owner) {
        const Client client = Attach();
        const auto tokens = owner.ReceiveVector<Token>();
        {
          const View view = client.Open(tokens[0]);
          daemon_.TakeOver();
          const View later = client.Open(tokens[1], {.timeout = kPatience});
          EXPECT_TRUE(Holds(later.data(), later.size(), 2));
          owner.Sync();
          owner.Sync();
          EXPECT_TRUE(Holds(view.data(), view.size(), 1));
        }
        owner.Sync();
      });
}

TEST(DescriptorStore, KeepsPersistentMemoryAcrossAStopAndAKill) {
  // The fake GPU's descriptors are files, which pass for memory only in a tmpfs.
  std::string folder = "/dev/shm/peermap-test-XXXXXX";
  ASSERT_NE(mkdtemp(folder.data()), nullptr);
  const std::shared_ptr<void> removal(nullptr, [&](void*) { std::filesystem::remove_all(folder); });
  Service service;
  SetEnv({{"PEERMAP_SOCKET", service.socket()}, {"FAKE_GPU_DIR", folder}});
  service.Start();
  PersistAndDie("w", 4);
  if (::testing::Test::IsSkipped()) return;
  const auto has_no_clients = [] {
    return Json::Parse(RunProgram({CliProgram(), "dump", "--json"}).out)["clients"].size() == 0;
  };
  for (const int signal : {SIGKILL, SIGTERM}) {
    ASSERT_TRUE(Eventually(has_no_clients));
    EXPECT_EQ(service.Store().size(), 3);
    service.Stop(signal);
    service.Start();
    RunAlone([] { EXPECT_TRUE(Holds(Attach().Attach("w"), 4)); });
  }
  EXPECT_EQ(RunProgram({CliProgram(), "rm", "w"}).exit_status, 0);
  EXPECT_EVENTUALLY(service.Store().empty());
}

}  // namespace
}  // namespace peermap::testing
