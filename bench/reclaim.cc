// How soon importers drop idle mappings unprompted: after a retire, and after their owner's death.
#include <poll.h>

#include <algorithm>
#include <csignal>
#include <deque>
#include <stdexcept>
#include <thread>

#include "bench/owner.h"
#include "bench/series.h"
#include "bench/subjects.h"
#include "console/output/text.h"

namespace peermap::bench {
namespace {

constexpr int kImporters = 8;
// Each takes an owner, and so a GPU context, of its own.
constexpr int kDeaths = 5;
constexpr int kFirstRetires = 3;
constexpr std::chrono::microseconds kPollInterval{100};

enum class Step : uint8_t { kCache, kAwaitDrop, kTrim, kOpenBare, kCloseBare };

struct ImporterOrder {
  Step step;
  Offer offer;
};

// A mapping leaves the count before the driver has closed it.
void AwaitDrop(const Setup& setup, const Client& client, const void* mapped) {
  while (client.GetStats().mappings > 0 ||
         (setup.on_gpu() && GetPointerInfo(mapped).buffer_id != 0)) {
    std::this_thread::sleep_for(kPollInterval);
  }
  setup.on_gpu() ? client.Ping() : client.Trim();
}

// Answers each order with the time at which it was done.
void Import(const cli::Link& parent, const Setup& setup) {
  Rank rank(setup);
  std::optional<BareMapping> bare;
  const void* mapped = nullptr;
  while (true) {
    const auto [step, offer] = parent.Receive<ImporterOrder>();
    if (step == Step::kCache) {
      mapped = rank.client().Open(offer.token).data();
      rank.ExpectImports(1);
      if (rank.client().GetStats().idle_mappings != 1) {
        throw std::runtime_error("an importer does not have exactly one idle mapping");
      }
    }
    if (step == Step::kAwaitDrop) AwaitDrop(setup, rank.client(), mapped);
    if (step == Step::kTrim) rank.client().Trim();
    if (step == Step::kOpenBare) bare.emplace(offer.handle);
    if (step == Step::kCloseBare) bare.reset();
    parent.Send(Clock::now());
  }
}

class Importers {
 public:
  explicit Importers(const Setup& setup) {
    for (int i = 0; i < kImporters; ++i) {
      workers_.emplace_back(cli::Worker::Options{"an importer", kPeerTimeout},
                            [&](const cli::Link& parent) { Import(parent, setup); });
    }
  }

  void Start(Step step, const Offer& offer = {}) const {
    for (const cli::Worker& worker : workers_) worker.link().Send(ImporterOrder{step, offer});
  }

  // When the last of them was done.
  Clock::time_point Finish() {
    Clock::time_point last;
    for (cli::Worker& worker : workers_) last = std::max(last, worker.Receive<Clock::time_point>());
    return last;
  }

  void Do(Step step, const Offer& offer = {}) {
    Start(step, offer);
    Finish();
  }

 private:
  std::deque<cli::Worker> workers_;
};

// Gives the time at which the kernel reported the death.
Clock::time_point Kill(const Owner& owner) {
  const internal::Descriptor pidfd = internal::OpenPidfd(owner.pid());
  if (!pidfd || kill(owner.pid(), SIGKILL) != 0 ||
      !pidfd.Await(POLLIN, internal::Deadline::In(kPeerTimeout))) {
    throw std::runtime_error("cannot watch the owner die through a pidfd");
  }
  return Clock::now();
}

}  // namespace

std::vector<Row> MeasureReclaim(const Setup& setup) {
  Importers importers(setup);
  std::deque<Owner> owners;
  for (int i = 0; i < (setup.quick ? 1 : kDeaths); ++i) owners.emplace_back(setup, 1);
  // Once all have answered, nobody is still making a context.
  for (Owner& owner : owners) owner.Export();

  // A trim ends the importers' contexts for closing, as a pause would.
  Series first;
  for (int i = 0; i < (setup.quick ? 1 : kFirstRetires); ++i) {
    importers.Do(Step::kTrim);
    importers.Do(Step::kCache, owners.front().Export().front());
    first.Add(owners.front().RetireFirst());
  }

  Rounds rounds(setup);
  Series& retire = rounds.NewSeries();
  Series& driver = rounds.NewSeries();
  rounds.Add([&] {
    importers.Do(Step::kCache, owners.front().Export().front());
    retire.Add(owners.front().RetireFirst());
  });
  rounds.AddOnGpu([&] {
    importers.Do(Step::kOpenBare, owners.front().Export().front());
    driver.Add(Nanoseconds([&] { importers.Do(Step::kCloseBare); }));
  });
  rounds.Run(100);

  Series death;
  for (Owner& owner : owners) {
    importers.Do(Step::kCache, owner.Export().front());
    importers.Start(Step::kAwaitDrop);
    const Clock::time_point died = Kill(owner);
    // On a busy machine the importers may be done before this process wakes.
    death.Add(std::max(0.0, NanosecondsBetween(died, importers.Finish())));
  }

  const std::string floor = setup.on_gpu() ? "; the floor is their closing a living owner's "
                                             "allocation at once, with the bare driver"
                                           : "";
  return {{"retire to safe, 8 importers",
           {retire.Median(), driver.Median(), AtMost(2e6)},
           "each importer has an idle mapping" + floor},
          {"  the first after a pause",
           {first.Median(), driver.Median()},
           setup.on_gpu() ? "each importer first makes its context for closing" : ""},
          {"owner's death to closed",
           {death.Median(), driver.Median(), AtMost(20e6)},
           cli::Concat("from the pidfd being ready until ", kImporters,
                       " importers have closed their idle mappings and made a round trip", floor)}};
}

}  // namespace peermap::bench
