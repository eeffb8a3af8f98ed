// Runs the parts of a test in processes of their own.
//
//   TEST(Example, PassesAValue) {
//     RunPair([](Peer& reader) { reader.Send(7); },
//             [](Peer& writer) { EXPECT_EQ(writer.Receive<int>(), 7); });
//   }
//
// Ranks are forked, so the test's own process must not start a thread or touch a GPU. A rank's
// failure, exception, crash, sanitizer report, skip or hang becomes the test's, and ends the other
// ranks. Nothing that a rank started outlives the call.
//
// Linking this also gives each test a fresh FAKE_GPU_DIR, and a PEERMAP_SOCKET that nobody serves.
#ifndef PEERMAP_TESTS_SUPPORT_RANKS_H_
#define PEERMAP_TESTS_SUPPORT_RANKS_H_

#include <sys/types.h>

#include <chrono>
#include <functional>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "tests/support/link.h"
#include "tests/support/process.h"

namespace peermap::testing {

inline constexpr uid_t kOtherUser = 65534;
inline constexpr std::chrono::seconds kRanksDeadline = 4 * kPatience;

// PID, mount, IPC and network namespaces of the rank's own, with its own /proc and /dev/shm.
struct Container {
  // The rank's PID in there: exactly 1, or else at least this.
  pid_t pid = 1;
  // Gives up every capability.
  bool unprivileged = false;
};

// The test is skipped where the kernel forbids one of these.
struct RankOptions {
  Environment environment;
  // Also its primary group.
  std::optional<uid_t> uid;
  // With `uid`: its supplementary groups, and whether it may run programs wherever they lie.
  std::vector<gid_t> groups;
  bool reads_any_file = false;
  std::optional<Container> container;
  // Runs in the rank before it gives up any right; to load a library that `uid` cannot read, say.
  std::function<void()> prepare;
};

// Another rank. All of this works across containers and users.
class Peer : public Link {
 public:
  Peer(Link link, int index) : Link(std::move(link)), index_(index) {}

  // As the test's own process sees it.
  pid_t pid() const;
  // Each returns once it has taken effect. Being killed does not fail the test.
  void Kill() const;
  void Pause() const;
  void Resume() const;
  void AwaitExit() const;

 private:
  int index_;
};

class Rank {
 public:
  Rank(int index, std::vector<Peer> peers) : index_(index), peers_(std::move(peers)) {}

  int index() const { return index_; }
  int size() const { return static_cast<int>(peers_.size()); }
  Peer& peer(int index) { return peers_.at(index); }
  // Returns once every rank has called it.
  void Barrier() const;

 private:
  int index_;
  std::vector<Peer> peers_;
};

struct RankSpec {
  std::function<void(Rank&)> body;
  RankOptions options;
};

// Ranks are numbered from 0 in this order.
void RunRanks(const std::vector<RankSpec>& ranks,
              std::chrono::milliseconds deadline = kRanksDeadline);

// Each body is given the other rank.
void RunPair(const std::function<void(Peer&)>& first, const std::function<void(Peer&)>& second,
             const RankOptions& first_options = {}, const RankOptions& second_options = {});

void RunAlone(const std::function<void()>& body, const RankOptions& options = {});

// For a rank: ends it by SIGKILL, without failing the test.
[[noreturn]] void DieNow();

// For a rank: GTEST_SKIP that works from any depth of calls.
[[noreturn]] void SkipTest(const std::string& reason);

}  // namespace peermap::testing

#endif  // PEERMAP_TESTS_SUPPORT_RANKS_H_
