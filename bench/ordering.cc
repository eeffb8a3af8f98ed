// Messages on a channel, and hops on timelines, between two processes on one device.
#include <map>

#include "bench/open_mpi.h"
#include "bench/ping_pong.h"
#include "bench/series.h"
#include "bench/subjects.h"
#include "bench/ucx.h"
#include "console/output/text.h"

namespace peermap::bench {
namespace {

constexpr size_t kMiB = size_t{1} << 20;
constexpr std::array<size_t, 3> kSizes{8, 4096, kMiB};

// The piece through peermap, beside `floor` through the bare driver.
Figures Compare(const Setup& setup, PingPong& ping_pong, Piece piece, Piece floor, Target target) {
  if (setup.quick) piece.count = floor.count = 2;
  floor.bare = true;
  Rounds rounds(setup);
  Series& library = rounds.NewSeries();
  Series& driver = rounds.NewSeries();
  rounds.Add([&] { library.Add(ping_pong.Time(piece)); });
  rounds.AddOnGpu([&] { driver.Add(ping_pong.Time(floor)); });
  rounds.Run(15);
  return {library.Median(), driver.Median(), target};
}

Figures Compare(const Setup& setup, PingPong& ping_pong, const Piece& piece, Target target = {}) {
  return Compare(setup, ping_pong, piece, piece, target);
}

Figures TimeAlone(const Setup& setup, PingPong& ping_pong, Piece piece, Target target = {}) {
  if (setup.quick) piece.count = 2;
  Rounds rounds(setup);
  Series& library = rounds.NewSeries();
  rounds.Add([&] { library.Add(ping_pong.Time(piece)); });
  rounds.Run(15);
  return {library.Median(), std::nullopt, target};
}

}  // namespace

std::vector<Row> MeasureChannel(const Setup& setup) {
  std::map<size_t, std::optional<double>> ucx;
  for (const size_t size : kSizes) {
    if (setup.on_gpu() && !setup.quick) ucx[size] = UcxLatency(size);
  }
  const std::optional<MpiTimes> mpi = setup.on_gpu() || setup.quick ? std::nullopt : TimeOpenMpi();
  const size_t largest = setup.quick ? kMiB : 64 * kMiB;
  PingPong ping_pong(setup, largest);
  std::vector<Row> rows;
  for (const size_t size : kSizes) {
    const Target target = setup.on_gpu() ? TimesFloor(1.1) : Under(2000);
    const Figures synced =
        Compare(setup, ping_pong, {.then = Piece::kSynchronize, .size = size, .count = 200},
                size == kSizes[0] ? target : Target());
    rows.push_back({"synced ping-pong, " + cli::HumanSize(size), synced});
    if (mpi && size == kSizes[0])
      rows.push_back({"  beside Open MPI", {synced.measured, mpi->message}});
    if (ucx[size])
      rows.push_back({"  beside UCX", {synced.measured, ucx[size], TimesFloor(1.0 / 7)}});
  }
  rows.front().note =
      "the time for one message, with a host sync after each. In all the bare driver's floors one "
      "process makes every copy. UCX is `ucx_perftest -m cuda -t tag_lat`, if that is on PATH";
  const Figures barrier = TimeAlone(
      setup, ping_pong, {.work = Piece::kBarrier, .then = Piece::kSynchronize, .count = 400},
      setup.on_gpu() ? Target() : Under(2000));
  rows.push_back({"synced barrier", barrier});
  if (mpi) {
    rows.push_back({"  beside Open MPI",
                    {barrier.measured, mpi->barrier},
                    "MPI_Send, MPI_Recv and MPI_Barrier over shared memory, if mpicc is on PATH"});
  }
  for (const size_t size : kSizes) {
    rows.push_back({"ping-pong ahead, " + cli::HumanSize(size),
                    Compare(setup, ping_pong, {.size = size, .count = 1000}, TimesFloor(1.5))});
  }
  if (setup.on_gpu()) {
    rows.push_back(
        {"ping-pong with kernels",
         Compare(setup, ping_pong, {.then = Piece::kKernel, .size = 8, .count = 50},
                 TimesFloor(1.1)),
         "each process launches a kernel after each message, so the GPU switches contexts"});
  }
  const Piece stream{.work = Piece::kStream, .size = largest, .count = setup.on_gpu() ? 200 : 7};
  for (const int window : {32, stream.count}) {
    const Piece windowed{
        .work = Piece::kWindowed, .size = largest, .count = stream.count, .window = window};
    rows.push_back({cli::Concat(cli::HumanSize(largest), ", ", window, " in flight"),
                    Compare(setup, ping_pong, windowed, stream, TimesFloor(1 / 0.95)),
                    "the time for one message; the floor is bare copies from a peer mapping, back "
                    "to back on one stream"});
    if (setup.on_gpu()) {
      rows.push_back({"  beside a bare handshake", Compare(setup, ping_pong, windowed),
                      "the floor is the same copies, each between a bare wait and write, with as "
                      "many in flight"});
    }
  }
  const Piece single{.work = Piece::kWindowed, .size = largest, .count = stream.count, .window = 1};
  rows.push_back(
      {cli::HumanSize(largest) + ", one at a time", Compare(setup, ping_pong, stream, single, {})});
  return rows;
}

std::vector<Row> MeasureGraph(const Setup& setup) {
  if (!setup.on_gpu()) return {};
  PingPong ping_pong(setup, kMiB);
  const auto in_graph = [](Piece::Work work) {
    return Piece{.work = work, .size = 8, .count = 20, .in_graph = true};
  };
  return {{"ping-pong in a graph, 8 B",
           Compare(setup, ping_pong, in_graph(Piece::kPingPong), TimesFloor(1.5)),
           "the time for one message; the floor is a graph of bare waits, writes and copies"},
          {"barrier in a graph", TimeAlone(setup, ping_pong, in_graph(Piece::kBarrier))},
          {"exchange in a graph, 8 B", TimeAlone(setup, ping_pong, in_graph(Piece::kExchange)),
           "each rank starts a send and a receive, and then waits for both"},
          {"  without a graph",
           TimeAlone(setup, ping_pong, {.work = Piece::kExchange, .size = 8, .count = 20})}};
}

std::vector<Row> MeasureTimeline(const Setup& setup) {
  PingPong ping_pong(setup, kMiB);
  return {{"timeline hop",
           Compare(setup, ping_pong, {.work = Piece::kHops, .count = 2000}, TimesFloor(1.25)),
           "from stream to stream, enqueued ahead; the floor is a bare wait and write"}};
}

}  // namespace peermap::bench
