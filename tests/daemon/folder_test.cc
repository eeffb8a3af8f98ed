// The daemon looks after its folder.
#include <gtest/gtest.h>
#include <sched.h>
#include <sys/mount.h>
#include <sys/socket.h>

#include <fstream>
#include <set>
#include <thread>

#include "common/os/socket_path.h"
#include "tests/daemon/caller.h"
#include "tests/daemon/scenes.h"
#include "tests/support/isolation.h"

namespace peermap::testing {
namespace {

namespace fs = std::filesystem;

// All but the test's own log.
void RemoveFilesBeside(const std::string& socket) {
  for (const auto& entry : fs::directory_iterator(fs::path(socket).parent_path())) {
    if (entry.path().string().starts_with(socket)) RemoveAsACleanerWould(entry.path());
  }
}

// Once it has a healthy daemon, whose keeper has `allocations`.
void AwaitRepair(const std::string& socket, size_t allocations) {
  ASSERT_TRUE(Eventually([&] { return DaemonAt(socket) != 0; }));
  const pid_t keeper = OnlyKeeperOf(socket);
  ASSERT_TRUE(Eventually([&] { return CountAllocations(keeper) == allocations; }));
}

TEST(Folder, EachFileThatIsRemovedComesBack) {
  Daemon daemon;
  RunAlone([&] {
    const Client client = Client::Connect({.socket = daemon.socket()});
    const Buffer buffer = HostBuffer();
    client.Publish("gone", {});
    client.RemoveName("gone");
    client.Publish("w", {{buffer.data(), kPage}}, {.metadata = "index", .persistent = true});
    std::set<std::string> files;
    for (const auto& entry :
         fs::recursive_directory_iterator(fs::path(daemon.socket()).parent_path())) {
      const std::string path = entry.path();
      // A keeper's socket comes back under another name, and the log is the keeper's.
      if (path.starts_with(daemon.socket()) && !Contains(path, ".keepers/") &&
          !path.ends_with(".log"))
        files.insert(path);
    }
    // The socket, the lock, three folders, a name's two files, a floor, a client and its receipts.
    EXPECT_EQ(files.size(), 10);
    for (const std::string& file : files) {
      RemoveAsACleanerWould(file);
      const auto exists = [](const std::string& path) { return fs::exists(path); };
      ASSERT_TRUE(Eventually([&] { return std::ranges::all_of(files, exists); })) << file;
      EXPECT_EQ(client.Attach("w").GetMetadata(), "index");
    }
  });
  AwaitRepair(daemon.socket(), 1);
  daemon.Restart();
  RunAlone([&] {
    EXPECT_EQ(Client::Connect({.socket = daemon.socket()}).Attach("w").GetMetadata(), "index");
  });
}

TEST(Folder, HealthFailsUntilItIsBackAndNoSecondDaemonStarts) {
  const Daemon daemon;
  Persist(daemon.socket(), "w");
  daemon.Pause();
  RemoveFilesBeside(daemon.socket());
  EXPECT_NE(Cli(daemon.socket(), {"health"}).exit_status, 0);
  const ProgramResult second = RunProgram({DaemonProgram(), "--socket", daemon.socket()});
  EXPECT_TRUE(Contains(second.err, "PID " + std::to_string(daemon.pid()))) << second.err;
  daemon.Resume();
  AwaitRepair(daemon.socket(), 1);

  RemoveFilesBeside(daemon.socket());
  // As a client would start one, before the daemon has acted by itself.
  EXPECT_EQ(RunProgram({DaemonProgram(), "--socket", daemon.socket(), "--detach"}).exit_status, 0);
  EXPECT_EQ(DaemonAt(daemon.socket()), daemon.pid());
  ExpectPersisted(daemon.socket(), "w");
}

// Whether the holder is paused before it can lock its new record.
class FolderLoss : public ::testing::TestWithParam<bool> {};

TEST_P(FolderLoss, TokensAndSafeToFreeOutlastItAndARestart) {
  const bool paused_throughout = GetParam();
  const TempFolder above;
  const std::string socket = above.path() + "/run/peermap/peermap.sock";
  const Detached detached(socket);
  const auto start = [&] {
    ASSERT_EQ(RunProgram({DaemonProgram(), "--socket", socket, "--detach"}).exit_status, 0);
  };
  start();
  RunPair(
      [&](Peer& owner) {
        const Client client = Client::Connect({.socket = socket});
        const View view = client.Open(owner.Receive<Token>());
        owner.Sync();
        if (!paused_throughout) {
          owner.Sync();
          client.Ping(kPatience);
          owner.Sync();
        }
        owner.Sync();
      },
      [&](Peer& holder) {
        const Client client = Client::Connect({.socket = socket});
        const Buffer buffer = HostBuffer();
        const Token token = client.Export(buffer);
        holder.Send(token);
        holder.Sync();
        if (paused_throughout) holder.Pause();
        // Moving it keeps the inode in use, so the new folder has another.
        fs::rename(above.path() + "/run", above.path() + "/old");
        ASSERT_TRUE(Eventually([&] { return DaemonAt(socket) != 0; }));
        if (!paused_throughout) {
          holder.Sync();
          holder.Sync();
          holder.Pause();
        }
        client.Ping(kPatience);
        KillProcess(DaemonAt(socket));
        start();

        EXPECT_NO_THROW(Client::Connect({.socket = socket}).Open(token, {.timeout = kPatience}));
        // Longer than a client without a life lock is awaited.
        EXPECT_EQ(StatusOf([&] { client.Retire(buffer.data(), std::chrono::milliseconds(1500)); }),
                  PEERMAP_TIMEOUT);
        holder.Resume();
        holder.Sync();
        holder.AwaitExit();
        client.Retire(buffer.data(), kPatience);
      });
}

INSTANTIATE_TEST_SUITE_P(PausedOrNot, FolderLoss, ::testing::Bool());

TEST(Folder, OnlyTheDaemonsOwnFilesAreDeleted) {
  Daemon daemon;
  std::vector<std::string> notes;
  for (const char* folder : {".names", ".clients", ".keepers"}) {
    std::ofstream(notes.emplace_back(daemon.socket() + folder + "/notes.metadata")) << "precious";
  }
  daemon.Restart();
  std::ofstream(notes.emplace_back(daemon.socket() + "2")) << "precious";
  fs::rename(notes.back(), daemon.socket());
  notes.back() = daemon.socket();
  ASSERT_TRUE(Eventually([&] { return Contains(daemon.Log(), "exists and is not a socket"); }));
  daemon.Stop();
  for (const std::string& path : notes) EXPECT_EQ(ReadFile(path), "precious") << path;
}

// In namespaces with a /tmp and a /run of their own, as a user with a login.
class Logout : public ::testing::Test {
 protected:
  static void Run(const std::function<void()>& body) {
    const auto log_in = [] {
      ReplaceTmp(nullptr);
      CheckCall(mount("tmpfs", "/run", "tmpfs", 0, nullptr), "mount");
      // Root gives the user a folder in a parent that the user cannot write to.
      fs::create_directories(kRuntime);
      fs::permissions("/run/user", fs::perms(0755));
      CheckCall(chown(kRuntime, kOtherUser, kOtherUser), "chown");
    };
    RunAlone(body, {.environment = {{"XDG_RUNTIME_DIR", kRuntime}, {"PEERMAP_SOCKET", ""}},
                    .uid = kOtherUser,
                    .reads_any_file = true,
                    .container = Container{.pid = 2},
                    .prepare = log_in});
  }

  // The user cannot remove the folder itself, but can make it useless in the same way.
  static void LogOut() {
    fs::remove_all(std::string(kRuntime) + "/peermap");
    fs::permissions(kRuntime, fs::perms(0500));
  }

  static void Publish(const Client& client) {
    const Buffer buffer = HostBuffer();
    client.Publish("w", {{buffer.data(), kPage}}, {.persistent = true});
  }

  static bool IsListed(const Environment& environment = {}) {
    return Contains(RunProgram({CliProgram(), "ls", "--json"}, environment).out, "\"w\"");
  }

  static constexpr const char* kRuntime = "/run/user/65534";
};

TEST_F(Logout, AnAutostartedDaemonIsFoundBeforeAndAfter) {
  Run([] {
    Publish(Client::Connect({.autostart = true, .daemon = fs::absolute(DaemonProgram())}));
    EXPECT_TRUE(IsListed());
    LogOut();
    EXPECT_TRUE(IsListed());
    EXPECT_TRUE(IsListed({{"XDG_RUNTIME_DIR", ""}}));
  });
}

TEST_F(Logout, ADaemonInTheLoginsFolderMovesToWhereClientsLookNext) {
  Run([] {
    const std::string socket = std::string(kRuntime) + "/peermap/peermap.sock";
    ASSERT_EQ(RunProgram({DaemonProgram(), "--socket", socket, "--detach"}).exit_status, 0);
    Publish(Client::Connect());
    // Or it might put files back while they are being removed.
    const pid_t daemon = DaemonAt(socket);
    PauseProcess(daemon);
    LogOut();
    CheckCall(kill(daemon, SIGCONT), "kill");
    EXPECT_TRUE(Eventually([] { return IsListed(); }));
    EXPECT_EQ(DaemonAt(socket), 0);
    EXPECT_NO_THROW(Client::Connect().Attach("w"));
  });
}

TEST_F(Logout, ADaemonInTheLoginsFolderIsSucceededThereWhileItsKeeperWaits) {
  Run([] {
    const std::string socket = std::string(kRuntime) + "/peermap/peermap.sock";
    ASSERT_EQ(RunProgram({DaemonProgram(), "--socket", socket, "--detach"}).exit_status, 0);
    Publish(Client::Connect());
    const pid_t first = DaemonAt(socket);
    CheckCall(kill(first, SIGTERM), "kill");
    ASSERT_TRUE(Eventually([&] { return !IsRunning(first); }));
    ASSERT_EQ(RunProgram({DaemonProgram(), "--detach"}).exit_status, 0);
    EXPECT_TRUE(IsListed());
  });
}

TEST_F(Logout, ALaterDaemonInTheLoginsFolderDoesNotHidePersistentNames) {
  Run([] {
    Publish(Client::Connect({.autostart = true, .daemon = fs::absolute(DaemonProgram())}));
    const std::string socket = std::string(kRuntime) + "/peermap/peermap.sock";
    ASSERT_EQ(RunProgram({DaemonProgram(), "--socket", socket, "--detach"}).exit_status, 0);
    EXPECT_TRUE(IsListed());
  });
}

TEST_F(Logout, TheLoginsFolderIsUsedIfTheLastingPathIsTaken) {
  Run([] {
    fs::create_symlink("/nowhere", "/tmp/peermap-65534");
    Publish(Client::Connect({.autostart = true, .daemon = fs::absolute(DaemonProgram())}));
    EXPECT_NE(DaemonAt(std::string(kRuntime) + "/peermap/peermap.sock"), 0);
  });
}

TEST_F(Logout, ADaemonWhosePathIsTakenMovesAsideAndIsNamedByLs) {
  Run([] {
    const std::string socket = "/tmp/mine/peermap.sock";
    ASSERT_EQ(RunProgram({DaemonProgram(), "--socket", socket, "--detach"}).exit_status, 0);
    Publish(Client::Connect({.socket = socket}));
    const std::string moved =
        "/tmp/peermap-65534/moved-" + std::to_string(DaemonAt(socket)) + ".sock";
    std::ofstream("/tmp/mine/file") << "precious";
    fs::rename("/tmp/mine/file", socket);
    EXPECT_TRUE(Eventually([&] { return Contains(Cli(socket, {"ls"}).err, moved); }));
    EXPECT_TRUE(IsListed({{"PEERMAP_SOCKET", moved}}));
    EXPECT_EQ(ReadFile(socket), "precious");
  });
}

}  // namespace

}  // namespace peermap::testing
