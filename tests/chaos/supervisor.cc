// A run is a calm round that warms everything up, and then rounds of a storm, a calm and a check
// for leaks. Short rounds leave a stuck client little time to be cured by the next kill.
#include "tests/chaos/supervisor.h"

#include <sys/wait.h>

#include <algorithm>
#include <chrono>
#include <csignal>
#include <filesystem>
#include <functional>
#include <iostream>
#include <optional>
#include <stdexcept>
#include <string>
#include <vector>

#include "tests/chaos/crew.h"
#include "tests/chaos/dice.h"
#include "tests/chaos/footprint.h"
#include "tests/chaos/worker.h"
#include "tests/support/daemon.h"
#include "tests/support/file_faults.h"

namespace peermap::chaos {
namespace {

using std::chrono_literals::operator""ms;

// So many workers are never killed, so that their leaks add up.
constexpr size_t kSurvivors = 4;
constexpr uint32_t kKillsPerRound = 100;
// A worker has views, exports and loans after so many steps.
constexpr uint64_t kBusySteps = 4;
constexpr uint64_t kWarmUpSteps = 16;

struct Tally {
  uint64_t opens = 0;
  uint64_t retires = 0;
  uint64_t kills = 0;
  uint64_t restarts = 0;
};

// How much of the way from `start` to `goal` has been done.
double Fraction(uint64_t start, uint64_t now, uint64_t goal) {
  return now >= goal ? 1 : static_cast<double>(now - start) / static_cast<double>(goal - start);
}

class Supervisor {
 public:
  explicit Supervisor(const Plan& plan) : plan_(plan) {
    testing::SetEnv({{"PEERMAP_SOCKET", daemon_.socket()}, {"FAKE_GPU_DIR", fake_gpu_.path()}});
  }

  void Run() {
    faults_.orders().spare_clients = true;
    StartKeeper();
    const Footprint empty = MeasureDaemon(daemon_);
    board_.round = 1;
    board_.phase = Phase::kCalm;
    crew_.emplace(board_, plan_.seed);
    CalmAndSettle(kWarmUpSteps);
    const Footprint warm = MeasureAtRest();

    const uint64_t rounds = std::max<uint32_t>(2, plan_.kills / kKillsPerRound);
    std::string comparison;
    for (uint64_t round = 1; round <= rounds; ++round) {
      // Traffic between storms does not count towards the plan. The last round has no restart, so
      // that the daemon's own leaks add up.
      Storm({.opens = board_.counts.opens + ((plan_.opens + rounds - 1) / rounds),
             .retires = board_.counts.retires + ((plan_.retires + rounds - 1) / rounds),
             .kills = plan_.kills * round / rounds,
             .restarts = plan_.restarts * std::min(round, rounds - 1) / (rounds - 1)});
      CalmAndSettle(kBusySteps);
      comparison = AwaitFootprint(warm, [&] { return Measure(); });
      std::cout << "round " << round << " of " << rounds << " done at " << Elapsed().count()
                << " s\n"
                << std::flush;
    }
    std::cout << "After the warm-up -> at the end:\n" << comparison;
    crew_->Dismiss();
    std::cout << "Before the first worker -> after the last:\n"
              << AwaitFootprint(empty, [&] { return MeasureDaemon(daemon_); });
  }

  void PrintCounts() const {
    const Counts& counts = board_.counts;
    std::cout << counts.opens << " checked opens, " << counts.retires << " retires, " << kills_
              << " kills, " << restarts_ << " daemon restarts, " << pauses_ << " pauses in "
              << Elapsed().count() << " s\n"
              << counts.loans << " loans returned, " << counts.unretired_frees
              << " frees without a retire, " << counts.batches << " batches, " << counts.passes
              << " passed on, " << counts.stream_closes << " closes after a stream, "
              << counts.notices << " notices, " << counts.stale << " opens stale, "
              << counts.timeouts << " timed out\n"
              << counts.messages << " checked messages, " << counts.staged_messages
              << " of them staged, " << counts.collectives << " checked collectives, "
              << counts.lost_talks << " conversations ended by a death\n"
              << counts.attachments << " checked attachments, " << counts.updates
              << " updates in place, " << counts.torn_names << " torn names met\n"
              << counts.shelf_checks << " checks of unattached names, " << counts.shelf_changes
              << " changes of them, " << counts.shelf_refusals << " refused; " << file_faults_
              << " faults ordered at file operations, " << keeper_kills_ << " keepers killed, "
              << removals_ << " folders removed\n";
  }

  void PrintLogTail() const {
    const std::string log = daemon_.Log();
    std::cout << "The end of peermapd's log:\n"
              << log.substr(log.size() - std::min<size_t>(log.size(), 2000));
  }

 private:
  std::chrono::seconds Elapsed() const {
    return std::chrono::duration_cast<std::chrono::seconds>(Clock::now() - started_);
  }

  // The signal or status that has ended the daemon, which stays unreaped.
  std::optional<int> DaemonEnd() const {
    siginfo_t end{};
    testing::CheckCall(waitid(P_PID, daemon_.pid(), &end, WEXITED | WNOHANG | WNOWAIT), "waitid");
    return end.si_pid == 0 ? std::nullopt : std::optional(end.si_status);
  }

  void Tick() {
    dice_.SleepUpTo(10ms);
    if (doomed_ && DaemonEnd() == SIGKILL) {
      doomed_ = false;
      daemon_dead_ = true;
      daemon_back_ = Clock::now();
    }
    if (const std::optional<int> end = DaemonEnd();
        end && ((!daemon_dead_ && !doomed_) || *end != SIGKILL)) {
      throw std::runtime_error("peermapd ended with signal or status " + std::to_string(*end));
    }
    if (daemon_back_ && Clock::now() > *daemon_back_) {
      daemon_back_.reset();
      if (std::exchange(daemon_dead_, false)) {
        daemon_.Restart();
        ++restarts_;
        // While its clients are declaring what they have.
        kill_daemon_again_ = dice_.OneIn(4);
      } else {
        daemon_.Resume();
      }
    }
    crew_->Tend();
  }

  void Storm(const Tally& goal) {
    const Tally start = {board_.counts.opens, board_.counts.retires, kills_, restarts_};
    ++board_.round;
    board_.phase = Phase::kStorm;
    while (true) {
      Tick();
      // Kills keep pace with the traffic, and restarts with the kills.
      const double traffic = std::min(Fraction(start.opens, board_.counts.opens, goal.opens),
                                      Fraction(start.retires, board_.counts.retires, goal.retires));
      const double kills = Fraction(start.kills, kills_, goal.kills);
      const double restarts = Fraction(start.restarts, restarts_, goal.restarts);
      if (std::min({traffic, kills, restarts}) == 1) break;
      if (Elapsed().count() > plan_.seconds) throw std::runtime_error("out of time");
      if (kills < 1 && kills <= traffic && dice_.OneIn(2)) KillWorker();
      if (dice_.OneIn(32) && crew_->Pause(dice_.Below(kSeats), dice_.UpTo(200ms))) ++pauses_;
      const bool again = std::exchange(kill_daemon_again_, false);
      if (daemon_back_ || doomed_) continue;
      const bool kill = restarts < 1 && (again || (restarts <= kills && dice_.OneIn(4)));
      if (!HarmFiles(kill)) HarmDaemon(kill);
    }
    while (daemon_back_ || doomed_ || !crew_->Whole()) Tick();
    faults_.Disarm();
  }

  void KillWorker() {
    const size_t index = kSurvivors + dice_.Below(kSeats - kSurvivors);
    // Some die while they start or connect, but most have something to lose.
    const bool ripe = crew_->Steps(index) >= kBusySteps || dice_.OneIn(64);
    if (ripe && crew_->Lively(index) && crew_->Kill(index)) ++kills_;
  }

  // The keeper stays once it has been started, and must not count as a leak.
  void StartKeeper() const {
    const pid_t child = testing::CheckCall(fork(), "fork");
    if (child == 0) {
      const Client client = Client::Connect();
      const Buffer buffer = Buffer::Alloc(1, kHost);
      client.Publish("first", {{buffer.data(), 1}}, {.persistent = true});
      client.RemoveName("first");
      _exit(0);
    }
    waitpid(child, nullptr, 0);
    if (!testing::Eventually([&] { return daemon_.Dump()["clients"].size() == 0; })) {
      throw std::runtime_error("the first client stays");
    }
    std::this_thread::sleep_for(200ms);
  }

  // Whether it has done anything. With `kill`, the daemon then dies at a file operation.
  bool HarmFiles(bool kill) {
    using testing::FileFault;
    if (testing::FileFaults::Available() && dice_.OneIn(kill ? 2 : 32)) {
      const std::array choice = kill ? std::array{FileFault::kKillBefore, FileFault::kKillAfter}
                                     : std::array{FileFault::kFail, FileFault::kFillUp};
      faults_.Arm(choice.at(dice_.Below(2)), static_cast<int>(1 + dice_.Below(12)));
      doomed_ = kill;
      ++file_faults_;
      return true;
    }
    if (kill || !dice_.OneIn(256)) return false;
    // One loss at a time is promised, so each is mended before the next harm.
    faults_.Disarm();
    const std::string records = daemon_.socket() + ".names";
    if (dice_.OneIn(2)) {
      for (const pid_t keeper : testing::KeepersOf(daemon_.socket())) testing::KillProcess(keeper);
      ++keeper_kills_;
    } else {
      std::filesystem::rename(records, records + ".old");
      ++removals_;
    }
    // The daemon repairs in one step of its loop, which a dump has to wait for.
    const auto begun = [&] {
      return std::filesystem::exists(records) && !testing::KeepersOf(daemon_.socket()).empty();
    };
    if (!testing::Eventually(begun)) throw std::runtime_error("the daemon has not repaired a loss");
    daemon_.Dump();
    std::filesystem::remove_all(records + ".old");
    return true;
  }

  void HarmDaemon(bool kill) {
    if (!kill && !dice_.OneIn(256)) return;
    faults_.Disarm();
    // Half of the killed die with unread requests.
    if (!kill || dice_.OneIn(2)) {
      daemon_.Pause();
      ++pauses_;
      dice_.SleepUpTo(5ms);
    }
    if (kill) daemon_.Kill();
    daemon_dead_ = kill;
    daemon_back_ = Clock::now() + dice_.UpTo(dice_.OneIn(2) ? 0ms : 150ms);
  }

  void TickUntilAll(const std::function<bool(size_t)>& done) {
    for (size_t index = 0; index < kSeats; ++index) {
      while (!done(index)) Tick();
    }
  }

  void CalmAndSettle(uint64_t steps) {
    board_.phase = Phase::kCalm;
    crew_->Recount();
    TickUntilAll([&](size_t index) { return crew_->Steps(index) >= steps; });
    while (board_.counts.collectives == 0 || board_.counts.attachments == 0) {
      if (Elapsed().count() > plan_.seconds)
        throw std::runtime_error("no collective or no name gets through");
      Tick();
    }
    board_.phase = Phase::kSettle;
    TickUntilAll([&](size_t index) { return board_.seats[index].settled == board_.round; });
  }

  Footprint Measure() {
    Tick();
    std::vector<pid_t> survivors(kSurvivors);
    for (size_t index = 0; index < kSurvivors; ++index) survivors[index] = crew_->pid(index);
    return MeasureAll(daemon_, survivors, board_);
  }

  // Some frees end in the background. Measuring too early would only make the checks lenient.
  Footprint MeasureAtRest() {
    std::this_thread::sleep_for(200ms);
    return Measure();
  }

  std::string AwaitFootprint(const Footprint& before,
                             const std::function<Footprint()>& measure) const {
    Footprint after;
    const bool back = testing::Eventually([&] {
      std::this_thread::sleep_for(50ms);
      after = measure();
      return WithinTolerance(before, after);
    });
    if (back) return Compare(before, after);
    std::string files;
    const auto folder = std::filesystem::path(daemon_.socket()).parent_path();
    for (const auto& file : std::filesystem::recursive_directory_iterator(folder))
      files += " " + file.path().lexically_relative(folder).string();
    throw std::runtime_error("a leak:\n" + Compare(before, after) + "The daemon's files:" + files);
  }

  Plan plan_;
  Clock::time_point started_ = Clock::now();
  Dice dice_{plan_.seed};
  Board& board_ = Board::Create();
  testing::TempFolder fake_gpu_;
  testing::FileFaults faults_;
  testing::Daemon daemon_{{}, faults_.environment()};
  std::optional<Crew> crew_;
  // When the daemon is to be restarted if it is dead, and otherwise resumed.
  std::optional<Clock::time_point> daemon_back_;
  bool daemon_dead_ = false;
  bool kill_daemon_again_ = false;
  uint64_t kills_ = 0;
  uint64_t restarts_ = 0;
  uint64_t pauses_ = 0;
  // Whether the daemon has been told to die at a file operation.
  bool doomed_ = false;
  uint64_t file_faults_ = 0;
  uint64_t keeper_kills_ = 0;
  uint64_t removals_ = 0;
};

}  // namespace

bool Supervise(const Plan& plan) {
  Supervisor supervisor(plan);
  bool passed = true;
  try {
    supervisor.Run();
  } catch (const std::exception& error) {
    supervisor.PrintLogTail();
    std::cout << "chaos: " << error.what() << "\n";
    passed = false;
  }
  supervisor.PrintCounts();
  return passed;
}

}  // namespace peermap::chaos
