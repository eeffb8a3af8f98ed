#include "tests/support/rank_process.h"

#include <gtest/gtest-spi.h>
#include <gtest/gtest.h>
#include <sys/prctl.h>
#include <unistd.h>

#include <csignal>
#include <cstdlib>
#include <mutex>
#include <stdexcept>
#include <string>
#include <system_error>

#include "tests/support/isolation.h"

namespace peermap::testing {
namespace {

using Kind = RankMessage::Kind;

const Link* the_supervisor = nullptr;
int own_index = 0;
std::mutex telling;

void Tell(Kind kind, int number, std::string_view file = "", std::string_view text = "") {
  if (the_supervisor == nullptr) throw std::logic_error("only a rank may call this");
  const std::scoped_lock lock(telling);
  const RankMessage message{.kind = kind, .number = number};
  // In one piece, or the supervisor could pause the rank halfway, and wait for the rest for ever.
  std::string whole(reinterpret_cast<const char*>(&message), sizeof message);
  the_supervisor->SendText(whole.append(file).append(1, '\0').append(text));
}

pid_t Ask(Kind kind, int rank) {
  Tell(kind, rank);
  return the_supervisor->Receive<pid_t>();
}

class Forwarder : public ::testing::ScopedFakeTestPartResultReporter {
 public:
  Forwarder() : ScopedFakeTestPartResultReporter(INTERCEPT_ALL_THREADS, nullptr) {}

  void ReportTestPartResult(const ::testing::TestPartResult& result) override {
    if (result.passed()) return;
    Tell(result.skipped() ? Kind::kSkip : Kind::kFailure, result.line_number(),
         result.file_name() == nullptr ? "" : result.file_name(), result.message());
  }
};

void SkipIfForbidden(const std::function<void()>& step) {
  try {
    step();
  } catch (const std::system_error& error) {
    SkipTest(std::string("the kernel does not allow this test: ") + error.what());
  }
}

}  // namespace

void RankMain(const RankSpec& spec, Rank& rank, const Link& supervisor) {
  the_supervisor = &supervisor;
  own_index = rank.index();
  const Forwarder forwarder;
  try {
    CheckCall(write(supervisor.fd(), "", 1), "write");
    SetEnv(spec.options.environment);
    if (spec.options.container) SkipIfForbidden(MountPrivateFolders);
    if (spec.options.prepare) spec.options.prepare();
    SkipIfForbidden([&] { DropRights(spec.options); });
    prctl(PR_SET_PDEATHSIG, SIGKILL);  // A change of user clears it.
    spec.body(rank);
  } catch (const LinkClosed&) {
    Tell(Kind::kPeerGone, -1, "", "a rank that it was talking to has gone");
  } catch (const std::exception& error) {
    Tell(Kind::kFailure, -1, "", std::string("uncaught exception: ") + error.what());
  } catch (...) {
    Tell(Kind::kFailure, -1, "", "uncaught exception of an unknown type");
  }
  Tell(Kind::kFinished, 0);
  // The sanitizers give their verdicts in exit handlers.
  std::exit(0);
}

pid_t Peer::pid() const { return Ask(Kind::kPid, index_); }
void Peer::Kill() const { Ask(Kind::kKill, index_); }
void Peer::Pause() const { Ask(Kind::kPause, index_); }
void Peer::Resume() const { Ask(Kind::kResume, index_); }
void Peer::AwaitExit() const { Ask(Kind::kAwaitExit, index_); }

void Rank::Barrier() const {
  // All ranks go through their pairs in one order, so no two wait for each other in a ring.
  for (int other = 0; other < size(); ++other) {
    if (other != index_) peers_[other].Sync();
  }
}

// A container's PID 1 cannot signal itself, so both of these leave the killing to the supervisor.
void DieNow() {
  Tell(Kind::kKill, own_index);
  while (true) pause();
}

void SkipTest(const std::string& reason) {
  Tell(Kind::kSkip, -1, "", reason);
  while (true) pause();
}

}  // namespace peermap::testing
