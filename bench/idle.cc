// What a daemon and a client with many exports use while nothing happens.
#include <unistd.h>

#include <algorithm>
#include <array>
#include <thread>

#include "bench/machine.h"
#include "bench/subjects.h"
#include "cli/private_daemon.h"
#include "cli/stopwatch.h"
#include "cli/text.h"

namespace peermap::bench {
namespace {

constexpr size_t kExports = 10'000;

}  // namespace

std::vector<Row> MeasureIdle(const Setup& setup) {
  // The host's allocations take descriptors.
  const size_t room = setup.on_gpu() ? kExports : RaiseDescriptorLimit() / 3;
  const size_t count = setup.quick ? 10 : std::min(kExports, room);
  const cli::SocketFolder folder;
  const cli::Child daemon = cli::StartDaemon(folder.socket());
  const Rank rank({setup.device, folder.socket()});
  std::vector<std::shared_ptr<void>> allocations(count);
  for (auto& allocation : allocations) allocation = Allocate(setup, 512);

  // Of the daemon and of this process, in each second.
  const auto measure = [&] {
    const std::chrono::milliseconds time(setup.quick ? 10 : 3000);
    std::this_thread::sleep_for(time / 4);
    const auto read = [&] {
      return std::array{ReadCpuTime(daemon.pid()).value_or(0), ReadCpuTime(getpid()).value_or(0)};
    };
    const std::array before = read();
    const double seconds = cli::Nanoseconds([&] { std::this_thread::sleep_for(time); }) / 1e9;
    const std::array after = read();
    return std::pair((after[0] - before[0]) / seconds, (after[1] - before[1]) / seconds);
  };
  const double unexported = measure().second;
  for (const auto& allocation : allocations) rank.client().Export(allocation.get());
  const auto [of_daemon, of_client] = measure();

  const bool full = count == kExports;
  return {{"idle: the daemon's CPU",
           {of_daemon, {}, full ? AtMost(0) : Target()},
           cli::Concat("in each second, with a client that has ", count, " exports",
                       full ? "" : "; scaled down, so no target applies")},
          {"idle: the client's CPU",
           {of_client, unexported, full ? Under(1e7) : Target()},
           "likewise, with the driver's threads; the floor is the same before any export"}};
}

}  // namespace peermap::bench
