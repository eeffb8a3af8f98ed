#include "tests/chaos/crew.h"

#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <csignal>
#include <cstdio>
#include <stdexcept>
#include <string>
#include <utility>

#include "tests/chaos/worker.h"
#include "tests/support/process.h"

namespace peermap::chaos {
namespace {

using testing::CheckCall;

constexpr int kNoEnd = -1;
// The workers' hundred threads keep their pace on any machine. On a small one they would leave the
// daemon's one thread so little time that waiting for it looked like a hang.
constexpr int kWorkerNiceness = 10;

std::string Name(size_t index, pid_t pid) {
  return "worker " + std::to_string(index) + " (PID " + std::to_string(pid) + ")";
}

}  // namespace

Crew::Crew(Board& board, uint32_t seed) : board_(board), seed_(seed) {
  for (size_t index = 0; index < kSeats; ++index) Start(index);
}

Crew::~Crew() {
  // All are marked before any is killed, so that none reports another's death as a fault.
  for (Seat& seat : board_.seats) seat.life += seat.life % 2;
  for (const Member& member : members_) {
    if (member.pid != 0) kill(member.pid, SIGKILL);
  }
  for (const Member& member : members_) {
    if (member.pid != 0) waitpid(member.pid, nullptr, 0);
  }
}

void Crew::Start(size_t index) {
  Seat& seat = board_.seats[index];
  for (auto& claims : seat.claims) std::ranges::fill(claims, Claim{});
  std::ranges::fill(seat.steps, 0);
  ++seat.life;
  std::fflush(nullptr);
  const pid_t pid = CheckCall(fork(), "fork");
  if (pid == 0) {
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    setpriority(PRIO_PROCESS, 0, getpriority(PRIO_PROCESS, 0) + kWorkerNiceness);
    RunWorker(board_, index, seed_);
  }
  members_[index] = {.pid = pid};
  members_[index].threads.fill({.moved = Clock::now()});
}

uint64_t Crew::Steps(size_t index) const {
  uint64_t steps = UINT64_MAX;
  for (const Thread& thread : members_[index].threads) {
    steps = std::min(steps, thread.steps - thread.counted_from);
  }
  return steps;
}

void Crew::Recount() {
  for (Member& member : members_) {
    for (Thread& thread : member.threads) thread.counted_from = thread.steps;
  }
}

bool Crew::Lively(size_t index) const {
  const auto lately = Clock::now() - std::chrono::milliseconds(500);
  return std::ranges::all_of(members_[index].threads,
                             [&](const Thread& thread) { return thread.moved > lately; });
}

bool Crew::Kill(size_t index) {
  if (!board_.seats[index].alive()) return false;
  ++board_.seats[index].life;
  CheckCall(kill(pid(index), SIGKILL), "kill");
  return true;
}

bool Crew::Pause(size_t index, Clock::duration duration) {
  if (!board_.seats[index].alive() || members_[index].paused_until) return false;
  members_[index].paused_until = Clock::now() + duration;
  CheckCall(kill(pid(index), SIGSTOP), "kill");
  return true;
}

bool Crew::Whole() const {
  return std::ranges::all_of(board_.seats, &Seat::alive) &&
         std::ranges::none_of(members_, [](const Member& one) { return !!one.paused_until; });
}

bool Crew::Reap(size_t index, int expected) {
  int status = 0;
  if (CheckCall(waitpid(pid(index), &status, WNOHANG), "waitpid") == 0) return false;
  const pid_t ended = std::exchange(members_[index].pid, 0);
  if (status == expected) return true;
  throw std::runtime_error(Name(index, ended) + " ended with " + testing::DescribeEnd(status));
}

void Crew::WatchThreads(size_t index) {
  const Seat& seat = board_.seats[index];
  const Clock::time_point now = Clock::now();
  for (size_t role = 0; role < seat.steps.size(); ++role) {
    Thread& thread = members_[index].threads[role];
    const uint64_t steps = seat.steps[role];
    if (std::exchange(thread.steps, steps) != steps || seat.settled == board_.round) {
      thread.moved = now;
    }
    // Pauses are short beside this, and a worker's own report of a hang says more.
    if (now - thread.moved > kHang + kHang / 2) {
      throw std::runtime_error(std::string("hang: ") +
                               (role == kHolders ? "the owner" : "a holder") + " in " +
                               Name(index, pid(index)) + " makes no progress");
    }
  }
}

void Crew::Tend() {
  for (size_t index = 0; index < kSeats; ++index) {
    if (Reap(index, board_.seats[index].alive() ? kNoEnd : SIGKILL)) Start(index);
    Member& member = members_[index];
    if (member.paused_until && Clock::now() > *member.paused_until) {
      member.paused_until.reset();
      CheckCall(kill(member.pid, SIGCONT), "kill");
    }
    WatchThreads(index);
  }
  if (board_.failed) throw std::runtime_error("a worker found a fault");
}

void Crew::Dismiss() {
  board_.phase = Phase::kExit;
  for (size_t index = 0; index < kSeats; ++index) {
    if (!testing::Eventually([&] { return Reap(index, 0); }, kHang)) {
      throw std::runtime_error("hang: " + Name(index, pid(index)) + " does not exit");
    }
  }
}

}  // namespace peermap::chaos
