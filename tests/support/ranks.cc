// The test's side: starts the ranks, serves their requests and reports how they fared.
#include "tests/support/ranks.h"

#include <gtest/gtest.h>
#include <poll.h>
#include <sys/socket.h>
#include <sys/wait.h>

#include <algorithm>
#include <array>
#include <csignal>
#include <cstdio>
#include <cstring>
#include <system_error>

#include "tests/support/isolation.h"
#include "tests/support/rank_process.h"

namespace peermap::testing {
namespace {

using Kind = RankMessage::Kind;

struct Child {
  Link link;
  // Leads the rank's process group. It is reaped last of all, so that its number stays ours.
  pid_t leader = 0;
  pid_t pid = 0;
  bool link_open = true;
  bool finished = false;
  bool killed = false;
  bool ended = false;
  // The rank for whose end it waits.
  std::optional<int> awaits;
};

// The kernel translates the sender's PID out of its namespace.
pid_t ReceivePid(const Link& link) {
  char byte = 0;
  iovec data{.iov_base = &byte, .iov_len = 1};
  alignas(cmsghdr) std::array<char, CMSG_SPACE(sizeof(ucred))> control{};
  msghdr header{.msg_iov = &data,
                .msg_iovlen = 1,
                .msg_control = control.data(),
                .msg_controllen = control.size()};
  if (recvmsg(link.fd(), &header, 0) != 1) throw std::runtime_error("a rank did not start");
  ucred sender{};
  std::memcpy(&sender, &control[CMSG_LEN(0)], sizeof sender);
  return sender.pid;
}

class Supervisor {
 public:
  Supervisor() = default;
  Supervisor(const Supervisor&) = delete;
  Supervisor& operator=(const Supervisor&) = delete;
  ~Supervisor() {
    for (const Child& child : children_) kill(-child.leader, SIGKILL);
    for (const Child& child : children_) {
      // A container's leader may go before the rank in it has.
      if (!child.ended && child.pid != child.leader && child.pid != 0) {
        EXPECT_TRUE(Eventually([&] { return CountThreads(child.pid) <= 1; }));
      }
      waitpid(child.leader, nullptr, 0);
    }
  }

  void Start(const std::vector<RankSpec>& specs) {
    const int count = static_cast<int>(specs.size());
    std::vector<std::vector<Link>> mesh(count);
    for (std::vector<Link>& row : mesh) row.resize(count);
    for (int index = 0; index < count; ++index) {
      for (int later = index + 1; later < count; ++later) {
        std::tie(mesh[index][later], mesh[later][index]) = Link::MakePair();
      }
      StartRank(specs[index], index, mesh);
      mesh[index].clear();
    }
  }

  void Serve(std::chrono::milliseconds allowed) {
    const auto deadline = std::chrono::steady_clock::now() + allowed;
    while (!give_up_ && !std::ranges::all_of(children_, &Child::ended)) {
      std::vector<pollfd> links;
      for (const Child& child : children_) {
        if (child.link_open) links.push_back({.fd = child.link.fd(), .events = POLLIN});
      }
      poll(links.data(), links.size(), /*timeout=*/2);
      for (size_t index = 0; index < children_.size(); ++index) Attend(index);
      AnswerWaiters();
      if (std::chrono::steady_clock::now() > deadline) ReportHangs(allowed);
    }
    if (!failed_ && !skipped_ && !echo_.empty()) ADD_FAILURE() << echo_;
  }

 private:
  void StartRank(const RankSpec& spec, int index, std::vector<std::vector<Link>>& mesh) {
    auto [near, far] = Link::MakePair();
    const int on = 1;
    CheckCall(setsockopt(near.fd(), SOL_SOCKET, SO_PASSCRED, &on, sizeof on), "setsockopt");
    static_cast<void>(std::fflush(nullptr));
    const pid_t leader = ForkRank(spec.options.container);
    if (leader == 0) {
      std::vector<Peer> peers;
      for (Link& link : mesh[index]) peers.emplace_back(std::move(link), peers.size());
      // A rank learns that a peer has gone only if nobody else holds that peer's ends.
      mesh.clear();
      children_.clear();
      near = Link();
      Rank rank(index, std::move(peers));
      RankMain(spec, rank, far);
    }
    far = Link();
    Child& child = children_.emplace_back(Child{.link = std::move(near), .leader = leader});
    child.pid = ReceivePid(child.link);
  }

  void Attend(size_t index) {
    Child& child = children_[index];
    if (child.ended) return;
    // Looked at first, so that all that it said before its end is read below.
    siginfo_t end{};
    CheckCall(waitid(P_PID, child.leader, &end, WEXITED | WNOHANG | WNOWAIT), "waitid");
    try {
      pollfd link{.fd = child.link.fd(), .events = POLLIN};
      while (child.link_open && poll(&link, 1, 0) > 0) Handle(index);
    } catch (const LinkClosed&) {
      child.link_open = false;
    }
    if (end.si_pid == 0) return;
    child.ended = true;
    child.link_open = false;
    const bool exited = end.si_code == CLD_EXITED;
    if (!child.killed && !(child.finished && exited && end.si_status == 0)) {
      Fail(index, std::string(child.finished ? "ended with " : "ended early with ") +
                      (exited ? "exit status " : "signal ") + std::to_string(end.si_status));
    }
    give_up_ |= failed_;
  }

  void Handle(size_t index) {
    Child& child = children_[index];
    const std::string whole = child.link.ReceiveText();
    RankMessage message{};
    whole.copy(reinterpret_cast<char*>(&message), sizeof message);
    const size_t file_end = whole.find('\0', sizeof message);
    const std::string file = whole.substr(sizeof message, file_end - sizeof message);
    const std::string text = whole.substr(file_end + 1);
    switch (message.kind) {
      case Kind::kFailure:
        Fail(index, text, file, message.number);
        break;
      case Kind::kSkip:
        if (!std::exchange(skipped_, true)) [&] { GTEST_SKIP() << text; }();
        give_up_ = true;
        break;
      case Kind::kPeerGone:
        if (echo_.empty()) echo_ = Name(index) + text;
        break;
      case Kind::kFinished:
        child.finished = true;
        break;
      default:
        Grant(child, message);
    }
  }

  void Grant(Child& asker, const RankMessage& request) {
    Child& target = children_.at(request.number);
    if (!target.ended) {
      if (request.kind == Kind::kPause) PauseProcess(target.pid);
      if (request.kind == Kind::kResume) kill(target.pid, SIGCONT);
      if (request.kind == Kind::kKill) {
        target.killed = true;
        kill(target.pid, SIGKILL);
      }
    }
    if (request.kind == Kind::kKill || request.kind == Kind::kAwaitExit) {
      asker.awaits = request.number;
    } else {
      asker.link.Send(target.pid);
    }
  }

  void AnswerWaiters() {
    for (Child& child : children_) {
      if (!child.awaits || !children_[*child.awaits].ended) continue;
      try {
        child.link.Send(children_[*child.awaits].pid);
      } catch (const LinkClosed&) {
        child.link_open = false;
      }
      child.awaits.reset();
    }
  }

  void ReportHangs(std::chrono::milliseconds allowed) {
    for (size_t index = 0; index < children_.size(); ++index) {
      if (children_[index].ended) continue;
      Fail(index, "still running after " + std::to_string(allowed.count()) + " ms");
    }
    give_up_ = true;
  }

  static std::string Name(size_t index) { return "rank " + std::to_string(index) + ": "; }

  void Fail(size_t index, const std::string& text, const std::string& file = "", int line = -1) {
    failed_ = true;
    ADD_FAILURE_AT(file.empty() ? nullptr : file.c_str(), line) << Name(index) << text;
  }

  std::vector<Child> children_;
  std::string echo_;
  bool failed_ = false;
  bool skipped_ = false;
  bool give_up_ = false;
};

class FreshSurroundings : public ::testing::EmptyTestEventListener {
  void OnTestStart(const ::testing::TestInfo& /*test*/) override {
    const std::string& path = Folder().emplace().path();
    SetEnv({{"FAKE_GPU_DIR", path}, {"PEERMAP_SOCKET", path + "/unserved.sock"}});
  }
  void OnTestEnd(const ::testing::TestInfo& /*test*/) override { Folder().reset(); }

  // Never destroyed, or the first rank to exit would remove it from under the others.
  static std::optional<TempFolder>& Folder() {
    static auto* folder = new std::optional<TempFolder>;
    return *folder;
  }
};

[[maybe_unused]] const bool kListening = [] {
  ::testing::UnitTest::GetInstance()->listeners().Append(new FreshSurroundings);
  return true;
}();

}  // namespace

void RunRanks(const std::vector<RankSpec>& ranks, std::chrono::milliseconds deadline) {
  Supervisor supervisor;
  try {
    supervisor.Start(ranks);
  } catch (const std::system_error& error) {
    if (std::ranges::none_of(ranks,
                             [](const RankSpec& r) { return r.options.container.has_value(); }))
      throw;
    GTEST_SKIP() << "the kernel does not allow this test: " << error.what();
  }
  supervisor.Serve(deadline);
}

void RunPair(const std::function<void(Peer&)>& first, const std::function<void(Peer&)>& second,
             const RankOptions& first_options, const RankOptions& second_options) {
  RunRanks({{.body = [&](Rank& rank) { first(rank.peer(1)); }, .options = first_options},
            {.body = [&](Rank& rank) { second(rank.peer(0)); }, .options = second_options}});
}

void RunAlone(const std::function<void()>& body, const RankOptions& options) {
  RunRanks({{.body = [&](Rank& /*rank*/) { body(); }, .options = options}});
}

}  // namespace peermap::testing
