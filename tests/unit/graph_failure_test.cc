// The order in which a failure reaches the operations of a context's graphs and streams.
#include "client/sync/replay.h"
#include "client/sync/timeline.h"
#include "tests/unit/library_test.h"

namespace peermap::internal {
namespace {

// It runs nothing. Its context is not the host's, since a graph's failure stays with a context.
struct IdleStream final : Stream {
  BackendKind backend() const override { return BackendKind::kHost; }
  void* native() const override { return nullptr; }
  Status Copy(void* /*to*/, const void* /*from*/, size_t /*size*/) override { return {}; }
  Status Call(void (* /*function*/)(void*), void* /*argument*/) override { return {}; }
  Status Record(Event& /*event*/) override { return {}; }
  Status Wait(Event& /*event*/, LivenessCheck /*is_alive*/) override { return {}; }
  Result<std::unique_ptr<Marker>> Mark() override { return std::unique_ptr<Marker>(); }
  Status Synchronize(Deadline /*deadline*/) override { return {}; }
  Status Apply(std::span<const CellStep> /*steps*/) override { return {}; }
  Status ApplyStrided(const StridedCopy& /*copy*/, uintptr_t /*guard*/, bool /*load*/) override {
    return {};
  }
  Status ApplyReduction(const Reduction& /*job*/, uintptr_t /*guard*/) override { return {}; }
  Status Flush() override { return {}; }
  DeviceContext place() const override { return {.id = context}; }
  Result<uint64_t> Identify() override { return 1; }
  Status KeepWithGraph(std::shared_ptr<void> kept) override {
    graph.push_back(std::move(kept));
    return {};
  }
  size_t queues() const override { return 8; }

  uint64_t context = Random<uint64_t>();
  std::vector<std::shared_ptr<void>> graph;
};

struct QueuedSignal final : Operation {
  Status Failure() const override { return {}; }
  void Spoil() override { on_spoil(); }
  void Abandon() override {}

  std::function<void()> on_spoil;
};

using GraphFailureTest = LibraryTest;

// The receive's stream waits for nothing after its copy, so it could run any of the three at once.
TEST_F(GraphFailureTest, ACopyIsCalledOffOnlyWhenNothingBehindItCanReportSuccess) {
  // It makes the client patrol.
  const auto timeline = ValueOf(Timeline::Create(owner_.client, {}, true));
  IdleStream stream;
  StreamBatch batch = ValueOf(StreamBatch::For(stream));
  const auto begin = [&](std::function<void()> on_failure) {
    return ValueOf(Replay::Begin(
        batch, {.loss = [] { return Status(); }, .on_failure = std::move(on_failure)}));
  };
  std::array<Cell, 6> cells{};
  const Link from_peer{cells.data(), &cells[1], &cells[2]};
  const Link to_peer{&cells[3], &cells[4], &cells[5]};
  const auto receive = begin({});
  receive->AwaitOffers(batch, {&from_peer, 1});
  begin({})->Offer(batch, {&to_peer, 1}, false);

  std::vector<std::string> stopped_in_time;
  const auto note = [&](const char* what) {
    if (!receive->failed()) stopped_in_time.emplace_back(what);
  };
  begin([&] {
    if (*to_peer.ready != 0) note("captured send");
    note("captured signal");
  });
  const auto signal = std::make_shared<QueuedSignal>();
  signal->on_spoil = [&] { note("signal"); };
  Cell passed = 0;
  PerProcess<StreamMonitor>().Add(
      batch.key(), stream.place(),
      {.operation = signal, .vouches = true, .end = &passed, .end_value = 1});

  *from_peer.state |= Link::kFailed;
  owner_.connection.Tick();
  EXPECT_TRUE(receive->failed());
  EXPECT_EQ(stopped_in_time,
            (std::vector<std::string>{"captured send", "captured signal", "signal"}));
  passed = 1;
  stream.graph.clear();
  owner_.connection.Tick();
  timeline->Close();
}

}  // namespace
}  // namespace peermap::internal
