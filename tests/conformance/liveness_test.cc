// The kernel decides who is alive: no PID, connection or heartbeat does.
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <sys/un.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <csignal>
#include <fstream>

#include "tests/conformance/holding.h"

namespace peermap::testing {
namespace {

using Liveness = DaemonTest;

// Longer than the daemon takes to find an exec.
constexpr std::chrono::seconds kWhile(1);

// Makes the calling process a Witness's subject for life: it borrows from it, and exports to it.
void Entangle(const Link& witness, Device device = FirstDevice()) {
  const auto token = witness.Receive<Token>();
  Client client = device.backend == PEERMAP_BACKEND_HOST ? Client::Connect() : Attach();
  client.Open(token).TakeHandle();
  witness.Send(client.Export(detail::Address(Buffer::Alloc(kChunk, device).TakeHandle())));
  client.TakeHandle();
  witness.Sync();
}

void Subject(Peer& witness) {
  Entangle(witness);
  witness.AwaitExit();
}

// Sees another process in each of its roles: as a holder, a borrower and an owner.
class Witness {
 public:
  explicit Witness(const Link& subject, Device device = FirstDevice())
      : client_(Attach()),
        buffer_(Buffer::Alloc(kChunk, device)),
        loan_(client_.Lend(buffer_.data())) {
    subject.Send(loan_.token());
    token_ = subject.Receive<Token>();
    view_ = client_.Open(token_);
    subject.Sync();
  }

  void ExpectAlive(Timeout during = kMoment) const {
    client_.Ping(kPatience);
    EXPECT_REFUSED(TIMEOUT, "", client_.Retire(buffer_.data(), during));
    EXPECT_FALSE(loan_.Returned());
    EXPECT_EQ(view_.GetReason(), PEERMAP_REASON_NONE);
    EXPECT_EQ(TryOpen(client_, token_), PEERMAP_OK);
  }

  void ExpectGone() const {
    client_.Retire(buffer_.data(), kPatience);
    loan_.Wait(kPatience);
    EXPECT_EVENTUALLY(view_.GetReason() == PEERMAP_REASON_ORPHANED);
    EXPECT_EQ(TryOpen(client_, token_), PEERMAP_STALE);
  }

 private:
  Client client_;
  Buffer buffer_;
  Loan loan_;
  Token token_{};
  View view_;
};

TEST_F(Liveness, APausedClientKeepsAllThatItHasUntilItIsKilled) {
  RunPair(Subject, [](Peer& subject) {
    const Witness witness(subject);
    subject.Pause();
    witness.ExpectAlive(kWhile);
    subject.Kill();
    witness.ExpectGone();
  });
}

// The daemon sees both as PID 0, and each sees itself as PID 1.
TEST_F(Liveness, ClientsInOtherPidNamespacesAreToldApart) {
  const auto watch = [](Rank& rank) {
    Daemon daemon;
    SetEnv({{"PEERMAP_SOCKET", daemon.socket()}});
    for (const int peer : {1, 2}) rank.peer(peer).SendText(daemon.socket());
    const Witness first(rank.peer(1));
    const Witness second(rank.peer(2));
    rank.peer(1).Kill();
    first.ExpectGone();
    second.ExpectAlive();
    rank.peer(2).Pause();
    daemon.Restart();
    second.ExpectAlive();
    rank.peer(2).Kill();
    second.ExpectGone();
  };
  const auto subject = [](Rank& rank) {
    SetEnv({{"PEERMAP_SOCKET", rank.peer(0).ReceiveText()}});
    Subject(rank.peer(0));
  };
  const RankOptions contained{.container = Container{.unprivileged = true}};
  RunRanks(
      {{watch, {.container = Container{.pid = 20}}}, {subject, contained}, {subject, contained}});
}

// No GPU driver works in a forked child, so this uses host memory on every platform.
TEST_F(Liveness, AProcessThatGetsADeadClientsPidDoesNotKeepItAlive) {
  const auto watch = [] {
    Daemon daemon;
    SetEnv({{"PEERMAP_SOCKET", daemon.socket()}});
    for (const bool restart : {false, true}) {
      const auto links = Link::MakePair();
      const pid_t subject = InChild([&] {
        Entangle(links.second, kHost);
        while (true) pause();
      });
      const Witness witness(links.first, kHost);
      // The daemon gets to look only when the number is in use again.
      restart ? daemon.Kill() : daemon.Pause();
      KillProcess(subject);
      waitpid(subject, nullptr, 0);
      if (!(std::ofstream("/proc/sys/kernel/ns_last_pid") << subject - 1 << std::flush)) {
        SkipTest("the kernel does not let this test choose a PID");
      }
      ASSERT_EQ(InChild([] { pause(); }), subject);
      restart ? daemon.Restart() : daemon.Resume();
      witness.ExpectGone();
    }
  };
  RunAlone(watch, {.container = Container{}});
}

// On the host, since a GPU's driver has a child keep its dead parent's work running.
TEST_F(Liveness, AChildNeitherEndsItsParentsHoldsNorProlongsThem) {
  RunPair(
      [](Peer& witness) {
        Entangle(witness, kHost);
        waitpid(InChild([] {}), nullptr, 0);
        InChild([] { pause(); });
        // No fork handler runs for this one, so it keeps its parent's sockets open.
        if (syscall(SYS_clone, SIGCHLD, 0, 0, 0, 0) == 0) {
          while (true) syscall(SYS_ppoll, nullptr, 0, nullptr, nullptr, 0);
        }
        witness.Sync();
        witness.AwaitExit();
      },
      [](Peer& subject) {
        const Witness witness(subject, kHost);
        subject.Sync();
        witness.ExpectAlive(kWhile);
        subject.Kill();
        witness.ExpectGone();
      });
}

TEST_F(Liveness, AnExecEndsAClientThoughItsProcessLives) {
  RunPair(
      [](Peer& witness) {
        Entangle(witness);
        witness.Sync();
        CheckCall(execl("/bin/sleep", "sleep", "1000", nullptr), "exec");
      },
      [](Peer& subject) {
        const Witness witness(subject);
        witness.ExpectAlive();
        const auto before_exec = std::chrono::steady_clock::now();
        subject.Sync();
        witness.ExpectGone();
        // The driver's time to finish with it. A slow machine only makes this longer.
        EXPECT_GE(std::chrono::steady_clock::now() - before_exec, std::chrono::milliseconds(500));
        EXPECT_EQ(CountThreads(subject.pid()), 1);
        subject.Kill();
      });
}

// As on a kernel before 5.3, or under an old container profile.
void ForbidPidfds() {
  constexpr uint32_t kPidfdOpen = 434;
  std::array<sock_filter, 4> rules = {{
      BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(seccomp_data, nr)),
      BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, kPidfdOpen, 0, 1),
      BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ERRNO | ENOSYS),
      BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
  }};
  FilterSystemCalls(rules);
  ASSERT_LT(syscall(kPidfdOpen, getpid(), 0), 0);
}

TEST_F(Liveness, WithoutPidfdsAPauseAndASurvivingChildAreStillToldFromADeath) {
  RunPair(
      [](Peer& witness) {
        Entangle(witness, kHost);
        InChild([] { pause(); });
        witness.Sync();
        witness.AwaitExit();
      },
      [&](Peer& subject) {
        const Witness witness(subject, kHost);
        subject.Sync();
        subject.Pause();
        daemon_.Restart();
        witness.ExpectAlive(kWhile);
        subject.Resume();
        EXPECT_EVENTUALLY(CountConnected(daemon_) == 2);
        subject.Kill();
        witness.ExpectGone();
      },
      {.prepare = ForbidPidfds}, {.prepare = ForbidPidfds});
}

// The calling process's connections to that path.
std::vector<int> SocketsTo(const std::string& path) {
  std::vector<int> sockets;
  for (int fd = 0; fd < FD_SETSIZE; ++fd) {
    sockaddr_un address{};
    socklen_t size = sizeof address;
    if (getpeername(fd, reinterpret_cast<sockaddr*>(&address), &size) == 0 &&
        address.sun_family == AF_UNIX && path == address.sun_path) {
      sockets.push_back(fd);
    }
  }
  return sockets;
}

TEST_F(Liveness, ALostConnectionIsNoDeathAndIsMadeAgain) {
  RunPair(
      [&](Peer& witness) {
        Entangle(witness);
        const std::vector<int> sockets = SocketsTo(daemon_.socket());
        witness.Send(sockets.size());
        for (const int socket : sockets) witness.SendDescriptor(socket);
        witness.AwaitExit();
      },
      [&](Peer& subject) {
        const Witness witness(subject);
        std::vector<Descriptor> sockets(subject.Receive<size_t>());
        for (Descriptor& socket : sockets) socket = subject.ReceiveDescriptor();
        subject.Pause();
        for (const Descriptor& socket : sockets) shutdown(socket.get(), SHUT_RDWR);
        EXPECT_EVENTUALLY(CountConnected(daemon_) == 1);
        witness.ExpectAlive(kWhile);
        subject.Resume();
        EXPECT_EVENTUALLY(CountConnected(daemon_) == 2);
        witness.ExpectAlive();
        subject.Kill();
        witness.ExpectGone();
      });
}

}  // namespace
}  // namespace peermap::testing
