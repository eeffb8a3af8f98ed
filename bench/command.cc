// Native commands, migration and flushes.
#include "bench/series.h"
#include "bench/subjects.h"

namespace peermap::bench {
namespace {

// Few enough for the driver's queue to take them without blocking.
constexpr size_t kCommands = 100;

peermap_status Nothing(peermap_stream /*stream*/, void* const* /*pointers*/, void* /*argument*/) {
  return PEERMAP_OK;
}

void Enqueue(const peermap_stream& stream, const Use& use) {
  detail::Check(peermap_enqueue_command(stream, &use, 1, Nothing, nullptr, PEERMAP_FOREVER));
}

Row MeasureOverhead(const Setup& setup, const Client& client, const Stream& stream) {
  const Tracked buffer = client.CreateTracked(kAllocationSize);
  // As an application passes its own.
  const peermap_stream own =
      setup.on_gpu() ? peermap_native_stream(setup.device.backend, stream.native()) : stream.get();
  Enqueue(own, buffer.Write());
  Rounds rounds(setup);
  Series& each = rounds.NewSeries();
  rounds.Add([&] {
    stream.Synchronize();
    each.Add(Nanoseconds([&] {
               for (size_t i = 0; i < kCommands; ++i) Enqueue(own, buffer.Write());
             }) /
             kCommands);
  });
  rounds.Run(200);
  stream.Synchronize();
  return {
      "native command",
      {each.Median(), std::nullopt, AtMost(5e3)},
      "the caller's time for one that writes a buffer, needs no wait or copy, and does nothing"};
}

std::vector<Row> MeasureMigration(const Setup& setup, const Client& client, const Stream& stream) {
  constexpr Target kTarget = TimesFloor(1 / 0.9);
  if (!setup.on_gpu())
    return {{"migration to the GPU", {.target = kTarget}, "the host has one copy"}};
  const size_t size = setup.quick ? kAllocationSize : size_t{256} << 20;
  const Tracked buffer = client.CreateTracked(size);
  const Stream host = Stream::Create(kHost);
  const std::shared_ptr<void> device = Allocate(setup, size);
  void* pinned = nullptr;
  CheckCuda(Driver().cuMemAllocHost(&pinned, size));
  std::vector<Row> rows;
  for (const bool to_gpu : {true, false}) {
    const Stream& writer = to_gpu ? host : stream;
    const Stream& reader = to_gpu ? stream : host;
    Rounds rounds(setup);
    Series& library = rounds.NewSeries();
    Series& driver = rounds.NewSeries();
    rounds.Add([&] {
      Enqueue(writer.get(), buffer.Overwrite());
      writer.Synchronize();
      library.Add(Nanoseconds([&] {
        Enqueue(reader.get(), buffer.Read());
        reader.Synchronize();
      }));
    });
    rounds.Add([&] {
      auto* const native = static_cast<CUstream>(stream.native());
      driver.Add(Nanoseconds([&] {
        CheckCuda(Driver().cuMemcpyAsync(DevicePointer(to_gpu ? device.get() : pinned),
                                         DevicePointer(to_gpu ? pinned : device.get()), size,
                                         native));
        CheckCuda(Driver().cuStreamSynchronize(native));
      }));
    });
    rounds.Run(20);
    rows.push_back(
        {to_gpu ? "migration to the GPU" : "migration to the host",
         {library.Median(), driver.Median(), kTarget},
         to_gpu ? "256 MiB; the floor is a copy of the driver's own pinned memory" : ""});
  }
  CheckCuda(Driver().cuMemFreeHost(pinned));
  return rows;
}

}  // namespace

std::vector<Row> MeasureCommand(const Setup& setup) {
  const Rank rank(setup);
  const Stream stream = Stream::Create(setup.device);
  std::vector<Row> rows = MeasureMigration(setup, rank.client(), stream);
  rows.insert(rows.begin(), MeasureOverhead(setup, rank.client(), stream));
  const Capabilities has = GetCapabilities(setup.device);
  for (const peermap_scope scope : {PEERMAP_SCOPE_OWNER, PEERMAP_SCOPE_ALL_DEVICES}) {
    const bool owner = scope == PEERMAP_SCOPE_OWNER;
    const bool needed =
        (owner ? has.flush_needed_for_owner : has.flush_needed_for_all_devices) != 0;
    if (needed && has.can_flush == 0) continue;
    constexpr size_t kFlushes = 1000;
    const double time = Nanoseconds([&] {
      for (size_t i = 0; i < kFlushes; ++i) Flush(setup.device, scope);
    });
    rows.push_back({owner ? "flush for the owner" : "flush for all devices",
                    {time / kFlushes},
                    needed ? "the device needs it" : "the device does not need it"});
  }
  return rows;
}

}  // namespace peermap::bench
