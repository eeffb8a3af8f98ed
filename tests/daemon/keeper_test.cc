// Persistent memory outlives any one process, and is freed when that is wanted.
#include <fcntl.h>
#include <gtest/gtest.h>
#include <sys/wait.h>

#include <fstream>
#include <thread>

#include "tests/daemon/caller.h"
#include "tests/daemon/scenes.h"

namespace peermap::testing {
namespace {

using std::chrono_literals::operator""ms;

TEST(Keeper, IsStartedOnlyForPersistentMemory) {
  const Daemon daemon;
  RunAlone([&] {
    const Buffer buffer = HostBuffer();
    Client::Connect({.socket = daemon.socket()}).Publish("fleeting", {{buffer.data(), kPage}});
  });
  EXPECT_TRUE(KeepersOf(daemon.socket()).empty());
  Persist(daemon.socket(), "w", 3);
  const pid_t keeper = OnlyKeeperOf(daemon.socket());
  EXPECT_EQ(ReadFile("/proc/" + std::to_string(keeper) + "/comm"), "peermap-keeper\n");
  EXPECT_EQ(CountAllocations(keeper), 3);

  EXPECT_EQ(Cli(daemon.socket(), {"rm", "w"}).exit_status, 0);
  EXPECT_TRUE(Eventually([&] { return CountAllocations(keeper) == 0; }));
  daemon.Kill();
  EXPECT_TRUE(Eventually([&] { return !IsRunning(keeper); }));
}

TEST(Keeper, HoldsEveryTenantsMemoryAcrossKillsAndStops) {
  const TempFolder pods;
  const std::string tenant = pods.path() + "/peermap.sock";
  Daemon daemon({"--tenant", "pods=" + tenant});
  Persist(daemon.socket(), "w", 200);
  Persist(tenant, "w", 2, 7);
  const pid_t keeper = OnlyKeeperOf(daemon.socket());
  for (const bool stops : {false, true, false}) {
    if (stops) daemon.Stop();
    daemon.Restart();
    ExpectPersisted(daemon.socket(), "w", 200);
    ExpectPersisted(tenant, "w", 2, 7);
  }
  EXPECT_EQ(OnlyKeeperOf(daemon.socket()), keeper);

  daemon.Stop();
  const ProgramResult lacking = RunProgram({DaemonProgram(), "--socket", daemon.socket()});
  EXPECT_EQ(lacking.exit_status, 1);
  EXPECT_TRUE(Contains(lacking.err, "their keeper, PID " + std::to_string(keeper))) << lacking.err;
  EXPECT_EQ(CountAllocations(keeper), 202);
}

TEST(Keeper, IsReplacedWhenItDiesOrStalls) {
  Daemon daemon;
  Persist(daemon.socket(), "w");
  const pid_t first = OnlyKeeperOf(daemon.socket());
  KillProcess(first);
  const pid_t second = OnlyKeeperOf(daemon.socket());
  EXPECT_TRUE(Eventually([&] { return CountAllocations(second) == 1; }));

  PauseProcess(second);
  Persist(daemon.socket(), "later", 1, 9);
  daemon.Restart();
  ExpectPersisted(daemon.socket(), "w");
  ExpectPersisted(daemon.socket(), "later", 1, 9);
  CheckCall(kill(second, SIGCONT), "kill");
  EXPECT_TRUE(Eventually([&] { return !IsRunning(second); }));
}

TEST(Keeper, ThatADeadDaemonWasAboutToDismissDoesNotStay) {
  Daemon daemon;
  Persist(daemon.socket(), "w");
  const pid_t first = OnlyKeeperOf(daemon.socket());
  const std::filesystem::path socket =
      *std::filesystem::directory_iterator(daemon.socket() + ".keepers");
  const std::string hidden = std::filesystem::path(daemon.socket()).parent_path() / "hidden";
  PauseProcess(first);
  daemon.Kill();
  std::filesystem::rename(socket, hidden);
  daemon.Restart();
  Persist(daemon.socket(), "later", 1, 9);
  daemon.Kill();
  std::filesystem::rename(hidden, socket);
  CheckCall(kill(first, SIGCONT), "kill");
  ASSERT_EQ(KeepersOf(daemon.socket()).size(), 2);
  daemon.Restart();
  OnlyKeeperOf(daemon.socket());
  daemon.Restart();
  ExpectPersisted(daemon.socket(), "later", 1, 9);
}

TEST(Keeper, ThatIsPausedOrHasJustDiedAtAStopLosesNothing) {
  Daemon daemon;
  Persist(daemon.socket(), "w");
  const pid_t keeper = OnlyKeeperOf(daemon.socket());
  PauseProcess(keeper);
  daemon.Stop();
  CheckCall(kill(keeper, SIGCONT), "kill");
  daemon.Restart();
  ExpectPersisted(daemon.socket(), "w");

  KillProcess(keeper);
  RemoveAsACleanerWould(daemon.socket() + ".names");
  daemon.Stop();
  daemon.Restart();
  ExpectPersisted(daemon.socket(), "w");

  RemoveAsACleanerWould(daemon.socket() + ".names");
  daemon.TakeOver();
  ExpectPersisted(daemon.socket(), "w");
}

TEST(Keeper, GivesTheSettingsOfADeadDaemonToOneThatAClientStarts) {
  const Daemon daemon({"--instance", "configured"});
  const Detached detached(daemon.socket());
  Persist(daemon.socket(), "w");
  daemon.Kill();
  ASSERT_EQ(
      RunProgram({DaemonProgram(), "--socket", daemon.socket(), "--detach", "--idle-exit", "60"})
          .exit_status,
      0);
  EXPECT_EQ(RunProgram({CliProgram(), "health", "--own", "--socket", daemon.socket()},
                       {{"PEERMAP_INSTANCE", "configured"}})
                .exit_status,
            0);
  ExpectPersisted(daemon.socket(), "w");
}

TEST(Keeper, WaitsAsLongAsItIsToldAfterAStopAndCanBeFoundMeanwhile) {
  Daemon daemon({"--keep-after-stop", "3s"});
  Persist(daemon.socket(), "w");
  const pid_t keeper = OnlyKeeperOf(daemon.socket());
  daemon.Stop();
  EXPECT_TRUE(Contains(Cli(daemon.socket(), {"ls"}).err,
                       "PID " + std::to_string(keeper) + " keeps its persistent memory"));
  EXPECT_TRUE(Contains(daemon.Log(), "stopping for PID " + std::to_string(getpid())));
  EXPECT_TRUE(Contains(daemon.Log(), "(4.0 KiB) is freed unless a daemon starts within 3s"));

  EXPECT_TRUE(Eventually([&] { return !IsRunning(keeper); }));
  EXPECT_FALSE(std::filesystem::exists(daemon.socket()));
  daemon.Restart();
  EXPECT_TRUE(Contains(daemon.Log(), "(4.0 KiB) is lost"));
  EXPECT_TRUE(Contains(Cli(daemon.socket(), {"rm", "w"}).err, "does not exist"));
}

TEST(Keeper, StartsAStandInWithTheSameSettingsThatGivesWayToTheNextDaemon) {
  const TempFolder pods;
  const std::string tenant = pods.path() + "/peermap.sock";
  Daemon daemon({"--tenant", "pods=" + tenant});
  Persist(tenant, "w");
  pid_t stand_in = daemon.pid();
  for (int deaths = 0; deaths < 2; ++deaths) {
    KillProcess(stand_in);
    ASSERT_TRUE(Eventually([&] { return (stand_in = DaemonAt(tenant)) != 0; }));
    ExpectPersisted(tenant, "w");
  }
  EXPECT_EQ(ReadFile("/proc/" + std::to_string(stand_in) + "/comm"), "peermapd\n");

  daemon.Restart();
  EXPECT_TRUE(Eventually([&] { return !IsRunning(stand_in); }));
  ExpectPersisted(tenant, "w");
  EXPECT_TRUE(
      Contains(RunProgram({DaemonProgram(), "--socket", daemon.socket()}).err, "already running"));
}

TEST(Keeper, EndsIfTheDaemonAndItsRecordsAreBothGone) {
  const Daemon daemon;
  Persist(daemon.socket(), "w");
  const pid_t keeper = OnlyKeeperOf(daemon.socket());
  daemon.Kill();
  for (const char* folder : {".names", ".keepers"})
    std::filesystem::remove_all(daemon.socket() + folder);
  EXPECT_TRUE(Eventually([&] { return !IsRunning(keeper); }));
}

TEST(Keeper, OfItsOwnIsUsedInPlaceOfANewOne) {
  Daemon daemon;
  const Descriptor null(open("/dev/null", O_WRONLY | O_CLOEXEC));
  const pid_t keeper = StartProgram({DaemonProgram(), "--as-keeper", "--socket", daemon.socket()},
                                    {}, null.get(), null.get());
  ASSERT_EQ(OnlyKeeperOf(daemon.socket()), keeper);
  Persist(daemon.socket(), "w");
  EXPECT_EQ(OnlyKeeperOf(daemon.socket()), keeper);

  // The first signal starts its wait for a successor, and the second ends it.
  CheckCall(kill(keeper, SIGTERM), "kill");
  daemon.Restart();
  ExpectPersisted(daemon.socket(), "w");
  CheckCall(kill(keeper, SIGTERM), "kill");
  int status = -1;
  waitpid(keeper, &status, 0);
  EXPECT_EQ(status, 0);
  const pid_t next = OnlyKeeperOf(daemon.socket());
  EXPECT_TRUE(Eventually([&] { return CountAllocations(next) == 1; }));
}

TEST(Keeper, IsNotLeftBehindByPeermapRun) {
  const TempFolder folder;
  const std::string socket = folder.path() + "/peermap.sock";
  const Descriptor null(open("/dev/null", O_WRONLY | O_CLOEXEC));
  const pid_t run =
      StartProgram({CliProgram(), "run", "--socket", socket, "--", "sleep", "600"},
                   {{"PATH", std::filesystem::absolute(DaemonProgram()).parent_path().string() +
                                 ":" + GetEnv("PATH")}},
                   null.get(), null.get());
  ASSERT_TRUE(Eventually([&] { return DaemonAt(socket) != 0; }));
  const pid_t daemon = DaemonAt(socket);
  Persist(socket, "w");
  CheckCall(kill(run, SIGTERM), "kill");
  waitpid(run, nullptr, 0);
  EXPECT_FALSE(IsRunning(daemon));
  EXPECT_TRUE(KeepersOf(socket).empty());
}

TEST(LostName, ElectsALoaderThoughAnUnrelatedClientIsPaused) {
  Daemon daemon;
  Persist(daemon.socket(), "w");
  RunPair(
      [&](Peer& loader) {
        const Client client = Client::Connect({.socket = daemon.socket()});
        loader.Sync();
        loader.AwaitExit();
      },
      [&](Peer& unrelated) {
        unrelated.Sync();
        unrelated.Pause();
        daemon.RestartWithoutKeeper();
        const Client client = Client::Connect({.socket = daemon.socket()});
        const uint64_t lost = client.GetNameInfo("w").generation;
        const std::string pid = "PID " + std::to_string(unrelated.pid());
        EXPECT_TRUE(Contains(ErrorOf([&] { client.Attach("w", {.timeout = 100ms}); }), pid));

        const auto [attached, claim] = client.AttachOrClaim("w", {.timeout = kPatience});
        ASSERT_TRUE(claim);
        EXPECT_EQ(client.GetNameInfo("w").state, PEERMAP_NAME_FILLING);
        EXPECT_TRUE(Contains(daemon.Log(), "is lost, unless " + pid));
        const Buffer buffer = HostBuffer();
        EXPECT_GT(client.Publish("w", {{buffer.data(), kPage}}), lost);
        unrelated.Resume();
      });
}

TEST(LostName, ComesBackWithThePausedClientThatMapsIt) {
  Daemon daemon;
  Persist(daemon.socket(), "w");
  RunPair(
      [&](Peer& reader) {
        const Attachment attached = Client::Connect({.socket = daemon.socket()}).Attach("w");
        reader.Sync();
        reader.AwaitExit();
      },
      [&](Peer& holder) {
        holder.Sync();
        holder.Pause();
        daemon.RestartWithoutKeeper();
        const Client client = Client::Connect({.socket = daemon.socket()});
        EXPECT_EQ(StatusOf([&] { client.Attach("w", {.timeout = kPatience}); }), PEERMAP_NOT_FOUND);
        EXPECT_TRUE(Contains(ErrorOf([&] { client.GetNameInfo("w"); }),
                             "PID " + std::to_string(holder.pid())));
        EXPECT_TRUE(client.ListNames().empty());
        holder.Resume();
        const Attachment attached = client.Attach("w", {.wait = true, .timeout = kPatience});
        EXPECT_EQ(*static_cast<const char*>(attached.GetRanges()[0].data), 1);
      });
}

}  // namespace

}  // namespace peermap::testing
