// Pointers, copies and flushes.
#include <dlfcn.h>

#include <algorithm>
#include <numeric>

#include "tests/conformance/open_mpi.h"
#include "tests/conformance/ordering.h"

namespace peermap::testing {
namespace {

using Runtimes = DaemonTest;
using GpuRuntimes = GpuTest;

TEST_F(Runtimes, EveryOperationOfOpenMpisHasItsCounterpart) {
  using Handles = std::array<unsigned char, 4 * sizeof(Token)>;
  RunPair(
      [](Peer& receiver) {
        static const Peer* peer = nullptr;
        peer = &receiver;
        if (!OnHost()) Gpu();
        const auto send = [](const void* handles, size_t /*size*/) {
          peer->Send(*static_cast<const Handles*>(handles));
          peer->Sync();
        };
        EXPECT_EQ(SendAsOpenMpi(Backend(), send), 0) << peermap_last_error();
      },
      [](Peer& sender) {
        EXPECT_EQ(ReceiveAsOpenMpi(Backend(), sender.Receive<Handles>().data()), 0)
            << peermap_last_error();
        sender.Sync();
      });
}

TEST_F(Runtimes, APointerIsDescribedWhateverItsKind) {
  RunAlone([] {
    for (const peermap_memory_kind kind : Kinds()) {
      std::optional<Memory> memory(std::in_place, kChunk, kind);
      const PointerInfo info = GetPointerInfo(At(memory->data(), 5));
      EXPECT_EQ(info.kind, kind);
      EXPECT_EQ(info.base, memory->data());
      EXPECT_EQ(info.size, kChunk);
      memory.emplace(kChunk, kind);
      EXPECT_NE(GetPointerInfo(memory->data()).buffer_id, info.buffer_id);
    }
    EXPECT_EQ(GetPointerInfo(nullptr).kind, PEERMAP_MEMORY_UNKNOWN);
    if (OnHost()) return;
    EXPECT_EQ(GetPointerInfo(Gpu().MallocManaged(kPage)).kind, PEERMAP_MEMORY_MANAGED);
    const PointerInfo pinned = GetPointerInfo(Gpu().MallocHost(kPage));
    EXPECT_EQ(pinned.kind, PEERMAP_MEMORY_PAGE_LOCKED);
    EXPECT_EQ(pinned.device.backend, PEERMAP_BACKEND_HOST);
  });
}

TEST_F(Runtimes, ACopyGoesAnyWayAndMayOverlap) {
  RunAlone([] {
    const Client client = Attach();
    const Memory first;
    const Memory second;
    std::vector<uint32_t> words(kChunk / 4);
    std::iota(words.begin(), words.end(), 7);
    client.Copy(first.data(), words.data(), kChunk);
    client.Copy(second.data(), first.data(), kChunk);
    client.Copy(At(second.data(), kPage), second.data(), kChunk - kPage);
    EXPECT_TRUE(Holds(At(second.data(), kPage), kChunk - kPage, 7));
    client.Copy(words.data(), At(first.data(), 8), 4);
    EXPECT_EQ(words[0], 9);
    EXPECT_REFUSED(INVALID_ARGUMENT, "past the end",
                   client.Copy(At(first.data(), 1), words.data(), kChunk));
    EXPECT_REFUSED(INVALID_ARGUMENT, "null", client.Copy(nullptr, words.data(), 1));
  });
}

TEST_F(GpuRuntimes, WithoutGdrCopyADemandFailsAndTheDriverCopies) {
  RunAlone([] {
    const Client client = Attach();
    if (GetCapabilities(FirstDevice()).small_copies)
      SkipTest("GDRCopy is here; its absence needs the fake GPU");
    EXPECT_REFUSED(UNSUPPORTED, "small copies are demanded: GDRCopy",
                   Attach({.policy = {.small_copies = PEERMAP_CHOICE_YES}}));
    const uint32_t word = 7;
    const Memory memory;
    client.Copy(memory.data(), &word, sizeof word);
    EXPECT_TRUE(Holds(memory.data(), sizeof word, 7));
    EXPECT_EQ(client.GetStats().small_copies, 0);
  });
}

// Gives the double's count of pins.
int (*LoadGdrCopy())() {
  RequireFakeCuda();
  void* library = dlopen("tests/fake_gpu/gdrcopy/libgdrapi.so.2", RTLD_NOW);
  if (library == nullptr) throw std::runtime_error("the double of GDRCopy does not load");
  return reinterpret_cast<int (*)()>(dlsym(library, "fake_gdr_pins"));
}

TEST_F(GpuRuntimes, SmallCopiesGoThroughGdrCopyUpToTheLimit) {
  RunAlone([] {
    const auto pins = LoadGdrCopy();
    const Client client =
        Attach({.policy = {.small_copies = PEERMAP_CHOICE_YES, .small_copy_limit = 64}});
    Memory memory;
    std::array<uint32_t, 17> words{};
    std::iota(words.begin(), words.end(), 3);
    // Over the border of two of its pages.
    char* place = At(memory.data(), (size_t{64} << 10) - 8);
    client.Copy(place, words.data(), 64);
    EXPECT_TRUE(Holds(place, 64, 3));
    Fill(place, 64, 50);
    client.Copy(words.data(), place, 64);
    EXPECT_EQ(words[15], 65);
    EXPECT_EQ(client.GetStats().small_copies, 2);
    EXPECT_EQ(pins(), 1);
    client.Copy(place, words.data(), 68);
    Attach({.policy = {.small_copies = PEERMAP_CHOICE_NO}}).Copy(place, words.data(), 4);
    EXPECT_EQ(client.GetStats().small_copies, 2);
    memory.Free();
    EXPECT_EVENTUALLY(pins() == 0);
  });
  RunAlone(
      [] {
        LoadGdrCopy();
        EXPECT_REFUSED(UNSUPPORTED, "kernel module",
                       Attach({.policy = {.small_copies = PEERMAP_CHOICE_YES}}));
      },
      {.environment = {{"FAKE_GDR_NO_MODULE", "1"}}});
  RunAlone(
      [] {
        LoadGdrCopy();
        const uint32_t word = 7;
        const Memory memory;
        Attach().Copy(memory.data(), &word, sizeof word);
        EXPECT_TRUE(Holds(memory.data(), sizeof word, 7));
      },
      {.environment = {{"FAKE_GDR_NO_PIN", "1"}}});
}

TEST_F(Runtimes, AFlushDoesWhatTheCapabilitiesSay) {
  RunAlone([] {
    const Stream stream = MakeStream();
    const Capabilities has = GetCapabilities(FirstDevice());
    for (const peermap_scope scope : {PEERMAP_SCOPE_OWNER, PEERMAP_SCOPE_ALL_DEVICES}) {
      const bool owner = scope == PEERMAP_SCOPE_OWNER;
      const bool needed =
          (owner ? has.flush_needed_for_owner : has.flush_needed_for_all_devices) != 0;
      EXPECT_EQ(peermap_flush(FirstDevice(), scope),
                needed && !has.can_flush ? PEERMAP_UNSUPPORTED : PEERMAP_OK);
      EXPECT_EQ(peermap_stream_flush(stream.get(), FirstDevice(), scope),
                needed && !(owner && has.can_flush_in_stream) ? PEERMAP_UNSUPPORTED : PEERMAP_OK);
    }
    stream.Synchronize();
  });
}

void ExpectFlushes(int ordering, int options) {
  RequireFakeCuda();
  const Stream stream = MakeStream();
  const Capabilities has = GetCapabilities(FirstDevice());
  EXPECT_EQ(has.flush_needed_for_owner, ordering < 100);
  EXPECT_EQ(has.flush_needed_for_all_devices, ordering < 200);
  EXPECT_EQ(has.can_flush + (2 * has.can_flush_in_stream), options);
  for (const peermap_scope scope : {PEERMAP_SCOPE_OWNER, PEERMAP_SCOPE_ALL_DEVICES}) {
    const bool needed = ordering < 100 * scope;
    const std::optional<uint64_t> calls = DriverCalls();
    const uint64_t before = DriverCalls("cuFlushGPUDirectRDMAWrites").value_or(0);
    const bool on_host = needed && (options & 1) != 0;
    const bool in_stream = needed && (options & 2) != 0 && scope == PEERMAP_SCOPE_OWNER;
    EXPECT_EQ(peermap_flush(FirstDevice(), scope),
              needed && !on_host ? PEERMAP_UNSUPPORTED : PEERMAP_OK);
    EXPECT_EQ(peermap_stream_flush(stream.get(), FirstDevice(), scope),
              needed && !in_stream ? PEERMAP_UNSUPPORTED : PEERMAP_OK);
    EXPECT_EQ(DriverCalls("cuFlushGPUDirectRDMAWrites"), before + (on_host ? 1 : 0));
    EXPECT_EQ(DriverCalls() != calls, on_host || in_stream);
  }
  EXPECT_EQ(DriverCalls("a flush in a stream"), ordering == 0 && options >= 2 ? 1 : 0);
  EXPECT_EQ(DriverCalls("a flush for all devices"), ordering < 200 && options % 2 == 1 ? 1 : 0);
}

RankOptions WithAttributes(int ordering, int options) {
  return {.environment = {{"FAKE_GPU_WRITES_ORDERING", std::to_string(ordering)},
                          {"FAKE_GPU_FLUSH_OPTIONS", std::to_string(options)}}};
}

TEST_F(GpuRuntimes, EachCombinationOfAttributesFlushesOnlyWhenItMust) {
  for (const int ordering : {0, 100, 200}) {
    for (int options = 0; options < 4 && !IsSkipped(); ++options) {
      SCOPED_TRACE(std::to_string(ordering) + " " + std::to_string(options));
      RunAlone([&] { ExpectFlushes(ordering, options); }, WithAttributes(ordering, options));
    }
  }
}

TEST_F(GpuRuntimes, WaitsOnAnRdmaTargetFlush) {
  const auto flushes = [] { return DriverCalls("cuFlushGPUDirectRDMAWrites"); };
  RunPair(
      [&](Peer& waiter) {
        RequireFakeCuda();
        const Client client = Attach();
        const Memory plain;
        const Memory target;
        client.Export(target.data(), 0, {.rdma_target = PEERMAP_SCOPE_OWNER});
        for (const Memory* memory : {&plain, &target}) {
          const Loan loan = client.Lend(memory->data(), kPage);
          client.Open(loan.token());
          loan.Wait();
          EXPECT_EQ(flushes(), memory == &target ? 1 : 0);
        }
        const Timeline timeline = client.CreateTimeline();
        timeline.Signal(1);
        waiter.Send(timeline.Export({.rdma_target = PEERMAP_SCOPE_OWNER}));
        waiter.Sync();
        timeline.Export({.rdma_target = PEERMAP_SCOPE_ALL_DEVICES});
        EXPECT_REFUSED(INVALID_ARGUMENT, "RDMA target",
                       client.Export(Event::Create(), {.rdma_target = PEERMAP_SCOPE_OWNER}));
        waiter.Sync();
        waiter.AwaitExit();
      },
      [&](Peer& owner) {
        const Client client = Attach();
        const Stream stream = MakeStream();
        const Timeline timeline = client.OpenTimeline(owner.Receive<Token>());
        timeline.Wait(1);
        timeline.Wait(stream, 1);
        EXPECT_EQ(flushes(), 1);
        EXPECT_EQ(DriverCalls("a flush in a stream"), 1);
        owner.Sync();
        owner.Sync();
        EXPECT_REFUSED(UNSUPPORTED, "flush on the host", timeline.Wait(stream, 1));
      },
      WithAttributes(0, 3), WithAttributes(0, 3));
}

}  // namespace
}  // namespace peermap::testing
