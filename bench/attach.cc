// Attaching persistent memory whose owner has gone.
#include <array>

#include "bench/bare_vmm.h"
#include "bench/series.h"
#include "bench/subjects.h"

namespace peermap::bench {
namespace {

// The larger is the number of tensors in a model of 8 billion parameters.
constexpr std::array<size_t, 2> kCounts{1, 291};
constexpr double kImportsAllowed = 1.25;

std::string NameFor(size_t count) { return "peermap_bench " + std::to_string(count); }

void PublishAndLeave(const cli::Link& parent, const Setup& setup) {
  const Rank rank(setup);
  for (const size_t count : kCounts) {
    std::optional<ChunkRow> chunks;
    if (setup.on_gpu()) chunks.emplace(setup.device.ordinal, count);
    std::vector<std::shared_ptr<void>> on_host;
    std::vector<Range> ranges;
    for (size_t i = 0; i < count; ++i) {
      if (chunks) SendDescriptor(parent, cli::Own(chunks->Export(i)));
      ranges.push_back(
          {chunks ? chunks->chunk(i) : on_host.emplace_back(Allocate(setup)).get(), 0});
    }
    rank.client().Publish(NameFor(count), ranges,
                          {.persistent = true, .time_to_live = kPeerTimeout});
  }
  parent.Signal();
}

}  // namespace

std::vector<Row> MeasureAttach(const Setup& setup) {
  RaiseDescriptorLimit();
  std::vector<internal::Descriptor> descriptors;
  std::vector<int> numbers;
  {
    cli::Worker owner({"the owner", kPeerTimeout},
                      [&](const cli::Link& parent) { PublishAndLeave(parent, setup); });
    while (setup.on_gpu() && numbers.size() < kCounts[0] + kCounts[1]) {
      numbers.push_back(descriptors.emplace_back(ReceiveDescriptor(owner.link())).get());
    }
    owner.link().Await();
  }
  Rank rank(setup);
  std::vector<Row> rows;
  std::span<const int> rest = numbers;
  for (const size_t count : kCounts) {
    Rounds rounds(setup);
    Series& library = rounds.NewSeries();
    Series& driver = rounds.NewSeries();
    Series& ping = rounds.NewSeries();
    rounds.Add([&] {
      rank.Settle();
      Attachment attached;
      library.Add(Nanoseconds([&] { attached = rank.client().Attach(NameFor(count)); }));
      rank.ExpectImports(count);
    });
    rounds.AddOnGpu([&] {
      rank.Settle();
      std::optional<ChunkRow> chunks;
      driver.Add(Nanoseconds([&] { chunks.emplace(setup.device.ordinal, rest.first(count)); }));
    });
    rounds.Add([&] {
      rank.Settle();
      ping.Add(Nanoseconds([&] { rank.client().Ping(); }));
    });
    rounds.Run(100);
    rank.client().RemoveName(NameFor(count));
    std::optional<double> allowed;
    if (setup.on_gpu()) {
      allowed = (kImportsAllowed * driver.Median().value_or(0)) + (2 * ping.Median().value_or(0));
      rest = rest.subspan(count);
    }
    const std::string what = count == 1 ? "1 allocation" : std::to_string(count) + " allocations";
    rows.push_back(
        {"attach " + what,
         {library.Median(), allowed, TimesFloor(1)},
         count == 1
             ? "the floor is 1.25 times the driver's import, map and one set-access, plus two pings"
             : ""});
    rows.push_back({what + ": driver", {library.Median(), driver.Median()}});
  }
  return rows;
}

}  // namespace peermap::bench
