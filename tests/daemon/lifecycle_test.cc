// How the daemon starts and stops, and what it keeps to itself meanwhile.
#include <fcntl.h>
#include <gtest/gtest.h>
#include <sys/socket.h>
#include <sys/wait.h>

#include <csignal>
#include <filesystem>
#include <fstream>
#include <thread>

#include "common/base/status_testing.h"
#include "common/os/socket_path.h"
#include "common/protocol/token.h"
#include "peermap.hpp"
#include "tests/daemon/caller.h"

namespace peermap::testing {
namespace {

using internal::Concat;

void ExpectRefusal(const std::string& path, std::string_view words, int exit_status = 1) {
  const ProgramResult result = RunProgram({DaemonProgram(), "--socket", path}, {}, kPatience);
  EXPECT_EQ(result.exit_status, exit_status);
  EXPECT_TRUE(Contains(result.err, path) && Contains(result.err, words)) << result.err;
}

TEST(Start, ReplacesADeadDaemonsSocket) {
  Daemon daemon;
  daemon.Kill();
  ASSERT_TRUE(std::filesystem::is_socket(daemon.socket()));
  daemon.Restart();
  EXPECT_NO_THROW(Client::Connect({.socket = daemon.socket()}).Ping());
}

// The test holds the socket and the lock, as a keeper does if its daemon dies while starting it.
TEST(Start, WaitsForWhatADeadDaemonHasLeftOpen) {
  const TempFolder folder;
  const std::string path = folder.path() + "/peermap.sock";
  const sockaddr_un address = ValueOf(internal::SocketAddress(path));
  std::array left{Descriptor(socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0)),
                  Descriptor(open((path + ".lock").c_str(), O_RDWR | O_CREAT | O_CLOEXEC, 0600))};
  CheckCall(bind(left[0].get(), reinterpret_cast<const sockaddr*>(&address), sizeof address),
            "bind");
  CheckCall(listen(left[0].get(), 8), "listen");
  struct flock whole{.l_type = F_WRLCK, .l_whence = SEEK_SET};
  CheckCall(fcntl(left[1].get(), F_OFD_SETLK, &whole), "locking");
  const std::jthread holder([&] {
    for (Descriptor& one : left) {
      std::this_thread::sleep_for(std::chrono::milliseconds(200));
      one = {};
    }
  });
  const char* script = R"("$0" --socket "$2" --detach --idle-exit 2 && "$1" health --socket "$2")";
  const ProgramResult result =
      RunProgram({"/bin/sh", "-c", script, DaemonProgram(), CliProgram(), path});
  EXPECT_EQ(result.exit_status, 0) << result.err;
  EXPECT_TRUE(Eventually([&] { return !std::filesystem::exists(path); }));
}

TEST(Start, LeavesALivingDaemonServing) {
  const Daemon daemon;
  const Client client = Client::Connect({.socket = daemon.socket()});
  ExpectRefusal(daemon.socket(), "already running");
  daemon.Pause();
  ExpectRefusal(daemon.socket(), "already running");
  ASSERT_TRUE(std::filesystem::remove(daemon.socket() + ".lock"));
  ExpectRefusal(daemon.socket(), "already listening");
  daemon.Resume();
  client.Ping();
  EXPECT_EQ(daemon.Dump()["clients"].size(), 1);
}

TEST(Start, LeavesAnotherProgramsSocketOfAnyType) {
  for (const int type : {SOCK_STREAM, SOCK_SEQPACKET, SOCK_DGRAM}) {
    const TempFolder folder;
    const std::string path = folder.path() + "/other.sock";
    const sockaddr_un address = ValueOf(internal::SocketAddress(path));
    const auto* name = reinterpret_cast<const sockaddr*>(&address);
    const Descriptor other(socket(AF_UNIX, type | SOCK_CLOEXEC, 0));
    CheckCall(bind(other.get(), name, sizeof address), "bind");
    if (type != SOCK_DGRAM) CheckCall(listen(other.get(), 8), "listen");
    ExpectRefusal(path, "already listening");
    EXPECT_EQ(connect(Descriptor(socket(AF_UNIX, type, 0)).get(), name, sizeof address), 0);
  }
}

TEST(Start, RefusesAPathThatCannotBeItsSocket) {
  const TempFolder folder;
  const std::string file = folder.path() + "/notes";
  std::ofstream(file) << "precious";
  ExpectRefusal(file, "not a socket");
  ExpectRefusal(folder.path(), "not a socket");
  ExpectRefusal(folder.path() + "/new/" + std::string(108, 'x'), "too long", 2);
  EXPECT_EQ(ReadFile(file), "precious");
  EXPECT_EQ(std::distance(std::filesystem::directory_iterator(folder.path()), {}), 1);
}

TEST(Start, NeedsNoStandardStreams) {
  const TempFolder folder;
  const std::string path = folder.path() + "/peermap.sock";
  const char* script = R"("$0" --socket "$2" --detach --idle-exit 2 <&- >&- 2>&- &&
      "$1" health --socket "$2")";
  const ProgramResult result =
      RunProgram({"/bin/sh", "-c", script, DaemonProgram(), CliProgram(), path});
  EXPECT_EQ(result.exit_status, 0) << result.err;
  EXPECT_TRUE(Eventually([&] { return !std::filesystem::exists(path); }));
}

TEST(Threads, TheConnectionsThatNeedOneAreBoundedAndTheLibrarysAreNot) {
  const Daemon daemon;
  std::vector<internal::Descriptor> callers;
  for (int i = 0; i < 256; ++i) ASSERT_TRUE(Answers(callers.emplace_back(Call(daemon, kPreface))));
  EXPECT_TRUE(HangsUp(Call(daemon, kPreface)));
  EXPECT_NO_THROW(Client::Connect({.socket = daemon.socket()}).Ping());
}

TEST(Stop, NoCallerHoldsItUp) {
  for (const int signal : {SIGTERM, SIGINT}) {
    const Daemon daemon;
    const Client client = Client::Connect({.socket = daemon.socket()});
    const Buffer buffer = Buffer::Alloc(4096, {PEERMAP_BACKEND_HOST, 0});
    client.Export(buffer);
    // gRPC would wait 20 s for each of those that never answer its farewell.
    std::vector<internal::Descriptor> mute;
    for (const char* start : {"", "PR", "PMFD"}) mute.push_back(Call(daemon, start));
    for (int i = 0; i < 3; ++i) ASSERT_TRUE(Answers(mute.emplace_back(Call(daemon, kPreface))));

    CheckCall(kill(daemon.pid(), signal), "kill");
    siginfo_t end{};
    ASSERT_TRUE(Eventually([&] {
      return waitid(P_PID, daemon.pid(), &end, WEXITED | WNOHANG | WNOWAIT) == 0 && end.si_pid != 0;
    }));
    EXPECT_EQ(end.si_code, CLD_EXITED);
    EXPECT_EQ(end.si_status, 0);
    EXPECT_FALSE(std::filesystem::exists(daemon.socket()));
    EXPECT_TRUE(Eventually([&] { return peermap_ping(client.get(), 0) == PEERMAP_UNAVAILABLE; }));
  }
}

TEST(Log, HoldsNoTokenOrSecret) {
  const Daemon daemon({"--log-level", "debug"});
  Token token{};
  {
    const Client client = Client::Connect({.socket = daemon.socket()});
    const Buffer buffer = Buffer::Alloc(4096, {PEERMAP_BACKEND_HOST, 0});
    token = client.Export(buffer);
    EXPECT_TRUE(HangsUp(Call(daemon, token.ToText())));
    EXPECT_EQ(daemon.Dump()["allocations"].size(), 1);
  }
  ASSERT_TRUE(Eventually([&] { return daemon.Dump()["clients"].size() == 0; }));
  const std::string log = daemon.Log();
  EXPECT_TRUE(Contains(log, "joined"));
  EXPECT_FALSE(Contains(log, token.ToText().substr(8)));
  for (const uint64_t word : ValueOf(internal::Token::FromText(token.ToText())).secret.words) {
    for (const std::string& form : {internal::Hex(word), internal::Hex(__builtin_bswap64(word)),
                                    Concat(word), internal::Printable(internal::AsBytes(word))}) {
      EXPECT_FALSE(Contains(log, form)) << form;
    }
  }
}

}  // namespace
}  // namespace peermap::testing
