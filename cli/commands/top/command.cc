#include <optional>
#include <utility>

#include "cli/commands/commands.h"
#include "cli/commands/top/format.h"
#include "cli/output/endless.h"
#include "cli/output/screen.h"
#include "cli/rpc/daemon_calls.h"
#include "console/output/text.h"

namespace peermap::cli {
namespace {

using internal::Deadline;

// Fetches the usage repeatedly. After the first successful sample, it tolerates daemon outages.
class Sampler {
 public:
  Sampler(const CommonOptions& options, Filter filter, std::function<void()> while_waiting)
      : address_(options.Address()),
        filter_(std::move(filter)),
        while_waiting_(std::move(while_waiting)) {}

  void Sample() {
    try {
      const bool unbroken = daemon_.has_value();
      if (!unbroken) daemon_.emplace(address_, while_waiting_);
      Usage usage = daemon_->GetUsage({filter_});
      const Deadline::Clock::time_point now = Deadline::Clock::now();
      if (unbroken) {
        usage.interval = now - sampled_;
        CountRecentOpens(*usage_, &usage);
      }
      usage_ = std::move(usage);
      sampled_ = now;
      outage_.clear();
    } catch (const Failure& failure) {
      if (!usage_ || !IsOutage(failure)) throw;
      daemon_.reset();
      outage_ = failure.what();
    }
  }

  // The latest successful sample.
  const Usage& usage() const { return *usage_; }
  // Why the last sample failed; empty if it did not.
  const std::string& outage() const { return outage_; }

 private:
  const DaemonAddress address_;
  const Filter filter_;
  const std::function<void()> while_waiting_;
  std::optional<DaemonConnection> daemon_;
  std::optional<Usage> usage_;
  Deadline::Clock::time_point sampled_;
  std::string outage_;
};

void FillScreen(const CommonOptions& options, const Filter& filter,
                std::chrono::nanoseconds interval) {
  Screen screen;
  Sampler sampler(options, filter, [&] { screen.Serve(Deadline::In({})); });
  while (true) {
    sampler.Sample();
    screen.Show([&](size_t width, size_t height) {
      return UsageAsLines(sampler.usage(), {width, height, "q quits", sampler.outage()});
    });
    screen.Serve(Deadline::In(sampler.outage().empty() ? interval : kReconnectInterval));
  }
}

std::string Report(const Usage& usage, bool json) {
  if (json) return UsageAsJson(usage);
  const Palette palette = Palette::ForOutput();
  std::string text;
  for (const Line& line : UsageAsLines(usage, {.width = OutputWidth()})) {
    text += palette.Paint(line.style, line.text) + "\n";
  }
  return text;
}

void PrintReports(const CommonOptions& options, const Filter& filter,
                  std::chrono::nanoseconds interval) {
  ExitQuietlyWhenStopped();
  Sampler sampler(options, filter, nullptr);
  for (bool lost = false;; SleepWhileRead(lost ? kReconnectInterval : interval)) {
    sampler.Sample();
    const bool was_lost = std::exchange(lost, !sampler.outage().empty());
    if (lost != was_lost) {
      PrintError("peermap",
                 lost ? "waiting for the daemon: " + sampler.outage() : "the daemon is back");
    }
    if (!lost) Print(Report(sampler.usage(), options.json) + (options.json ? "" : "\n"));
  }
}

}  // namespace

int TopCommand(const CommonOptions& options, const Filter& filter,
               std::chrono::nanoseconds interval, bool once) {
  if (once) {
    Sampler sampler(options, filter, nullptr);
    sampler.Sample();
    Print(Report(sampler.usage(), options.json));
  } else if (options.json || !OnCapableTerminal()) {
    PrintReports(options, filter, interval);
  } else {
    try {
      FillScreen(options, filter, interval);
    } catch (const Screen::Quit&) {
      // Apart from a failure, this is the only way to leave the loop.
    }
  }
  return kExitOk;
}

}  // namespace peermap::cli
