// Tracked buffers, and native commands on them.
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <random>
#include <thread>

#include "tests/conformance/ordering.h"

namespace peermap::testing {
namespace {

using Commands = DaemonTest;
using GpuCommands = GpuTest;
using std::chrono_literals::operator""ms;

// Too large for a copy on the host to be taken instead of a peer's.
constexpr size_t kSize = size_t{128} << 10;

// A stream of one device, with a kernel or a host function to add a number to every word.
class Worker {
 public:
  explicit Worker(Device device) : device_(device) {
    Select();
    stream_ = Stream::Create(device);
    log_ = Buffer::Alloc(kLogged * kSize, device);
    // The kernel is loaded now, since that would wait behind a held stream.
    Add(log_.data(), 0);
    stream_.Synchronize();
  }

  const Stream& stream() const { return stream_; }

  void Add(void* data, uint32_t amount) const {
    if (device_.backend != PEERMAP_BACKEND_HOST) {
      Select();
      return Gpu().LaunchAdd(stream_.native(), data, kSize / 4, amount);
    }
    using Job = std::pair<void*, uint32_t>;
    stream_.Call(
        [](void* argument) {
          const std::unique_ptr<Job> job(static_cast<Job*>(argument));
          for (uint32_t& word : std::span(static_cast<uint32_t*>(job->first), kSize / 4))
            word += job->second;
        },
        new Job(data, amount));
  }
  void Add(const Tracked& buffer, uint32_t amount) const {
    EnqueueCommand(stream_, {buffer.Write()},
                   [&](void* const* pointers) { Add(pointers[0], amount); });
  }

  // Keeps what the stream sees there, and gives its number.
  size_t Log(const void* data) {
    stream_.Copy(At(log_.data(), logged_ % kLogged * kSize), data, kSize);
    return logged_++;
  }
  size_t Log(const Tracked& buffer) {
    size_t entry = 0;
    EnqueueCommand(stream_, {buffer.Read()},
                   [&](void* const* pointers) { entry = Log(pointers[0]); });
    return entry;
  }
  // The value of all of that entry's words, or -1 if they differ.
  int64_t Seen(size_t entry) const {
    std::vector<uint32_t> words(kSize / 4);
    stream_.Synchronize(kPatience);
    stream_.Copy(words.data(), At(log_.data(), entry % kLogged * kSize), kSize);
    stream_.Synchronize(kPatience);
    return std::ranges::count(words, words[0]) == std::ssize(words) ? int64_t{words[0]} : -1;
  }
  int64_t Read(const Tracked& buffer) { return Seen(Log(buffer)); }

 private:
  static constexpr size_t kLogged = 128;

  void Select() const {
    if (device_.backend != PEERMAP_BACKEND_HOST) Driver().SetDevice(device_.ordinal);
  }

  Device device_;
  Stream stream_;
  Buffer log_;
  size_t logged_ = 0;
};

// The host, and up to two GPUs.
std::vector<Worker> AllWorkers() {
  std::vector<Worker> workers;
  workers.emplace_back(kHost);
  for (int device = 0; !OnHost() && device < std::min(Driver().DeviceCount(), 2); ++device) {
    workers.emplace_back(Device{Backend(), device});
  }
  return workers;
}

// Rank 0 makes them, and the others open them.
std::vector<Tracked> ShareBuffers(Rank& rank, const Client& client, size_t count) {
  std::vector<Tracked> buffers;
  for (size_t i = 0; i < count; ++i) {
    buffers.push_back(rank.index() == 0 ? client.CreateTracked(kSize)
                                        : client.OpenTracked(rank.peer(0).Receive<Token>()));
    for (int peer = 1; rank.index() == 0 && peer < rank.size(); ++peer)
      rank.peer(peer).Send(buffers.back().Export());
  }
  rank.Barrier();
  return buffers;
}

// The first makes a buffer. Each has a worker of the platform's device.
using Side = std::function<void(Peer&, Tracked&, Worker&)>;
void RunSides(const Side& first, const Side& second, const RankOptions& second_options = {}) {
  const auto side = [](const Side& body, bool creates) {
    return [&body, creates](Peer& peer) {
      const Client client = Attach();
      Worker worker(FirstDevice());
      Tracked buffer = creates ? client.CreateTracked(kSize, {.users = {kOtherUser}})
                               : client.OpenTracked(peer.Receive<Token>());
      if (creates) peer.Send(buffer.Export());
      peer.Sync();
      body(peer, buffer, worker);
    };
  };
  RunPair(side(first, true), side(second, false), {}, second_options);
}

class SerialModel : public DaemonTest, public ::testing::WithParamInterface<const char*> {};

TEST_P(SerialModel, RandomCommandsOfSeveralProcessesAndDevicesGiveItsResults) {
  constexpr size_t kBuffers = 3;
  struct Model {
    std::atomic<bool> busy;
    std::array<uint32_t, kBuffers> values;
    // A bit for each device without a valid copy. The host has the zeros.
    std::array<uint32_t, kBuffers> outdated;
    std::array<uint64_t, kBuffers> migrations;
  };
  auto& model = *static_cast<Model*>(
      mmap(nullptr, sizeof(Model), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0));
  model.outdated.fill(~1U);
  const bool staged = std::string(GetParam()) == "disabled";
  const auto use = [&](size_t buffer, size_t device, peermap_mode mode) {
    uint32_t& outdated = model.outdated.at(buffer);
    for (const uint32_t bit : {staged ? 1U : 1U << device, 1U << device}) {
      if (mode == PEERMAP_OVERWRITE || (outdated & 1U << device) == 0 || (outdated & bit) == 0)
        continue;
      ++model.migrations.at(buffer);
      outdated &= ~bit;
    }
    if (mode != PEERMAP_READ) outdated = ~(1U << device);
  };
  const auto body = [&](Rank& rank) {
    const Client client = Attach();
    std::vector<Worker> workers = AllWorkers();
    const std::vector<Tracked> buffers = ShareBuffers(rank, client, kBuffers);
    std::mt19937 random(rank.index() + 1);
    std::vector<std::tuple<size_t, size_t, uint32_t>> expected;
    for (int step = 0; step < 100; ++step) {
      const size_t device = random() % workers.size();
      const size_t a = random() % kBuffers;
      const size_t b = (a + 1 + (random() % (kBuffers - 1))) % kBuffers;
      Worker& worker = workers[device];
      // This orders the calls alone. Their work runs when the library lets it.
      while (model.busy.exchange(true)) std::this_thread::sleep_for(std::chrono::microseconds(100));
      if (const size_t choice = random() % 4; choice == 0) {
        worker.Add(buffers[a], step + 1);
        model.values.at(a) += step + 1;
        use(a, device, PEERMAP_WRITE);
      } else if (choice == 1) {
        EnqueueCommand(
            worker.stream(), {buffers[a].Read(), buffers[b].Overwrite()},
            [&](void* const* pointers) { worker.stream().Copy(pointers[1], pointers[0], kSize); });
        model.values.at(b) = model.values.at(a);
        use(a, device, PEERMAP_READ);
        use(b, device, PEERMAP_OVERWRITE);
      } else {
        expected.emplace_back(device, worker.Log(buffers[a]), model.values.at(a));
        use(a, device, PEERMAP_READ);
      }
      model.busy = false;
      std::this_thread::sleep_for(std::chrono::microseconds(random() % 300));
    }
    for (const auto& [device, entry, value] : expected)
      EXPECT_EQ(workers[device].Seen(entry), value);
    rank.Barrier();
    for (size_t i = 0; i < kBuffers; ++i) {
      buffers[i].Synchronize(kPatience);
      EXPECT_EQ(buffers[i].GetInfo().migrations, model.migrations.at(i));
    }
    rank.Barrier();
  };
  RunRanks(
      std::vector<RankSpec>(3, {body, {.environment = {{"PEERMAP_PEER_TO_PEER", GetParam()}}}}));
  munmap(&model, sizeof model);
}
INSTANTIATE_TEST_SUITE_P(PeerToPeer, SerialModel, ::testing::Values("enabled", "disabled"));

TEST_F(Commands, ThoseOnSeveralBuffersTakeOneOrderWithoutAnyHelp) {
  constexpr int kSteps = 40;
  const auto body = [](Rank& rank) {
    const Client client = Attach();
    std::vector<Worker> workers = AllWorkers();
    const std::vector<Tracked> buffers = ShareBuffers(rank, client, 2);
    std::vector<std::pair<Worker*, size_t>> pairs;
    for (int step = 0; step < kSteps; ++step) {
      Worker& worker = workers[(step + rank.index()) % workers.size()];
      const Tracked& one = buffers[rank.index() % 2];
      const Tracked& other = buffers[1 - (rank.index() % 2)];
      EnqueueCommand(worker.stream(), {one.Write(), other.Write(), one.Read()},
                     [&](void* const* pointers) {
                       EXPECT_EQ(pointers[0], pointers[2]);
                       for (int i = 0; i < 2; ++i) worker.Add(pointers[i], 1);
                       pairs.emplace_back(&worker, worker.Log(pointers[0]));
                       worker.Log(pointers[1]);
                     });
    }
    for (const auto& [worker, entry] : pairs)
      EXPECT_EQ(worker->Seen(entry), worker->Seen(entry + 1));
    rank.Barrier();
    EXPECT_EQ(workers.back().Read(buffers[0]), kSteps * rank.size());
    rank.Barrier();
  };
  RunRanks(std::vector<RankSpec>(3, {body}));
}

TEST_F(Commands, ReadersOverlapAndAWriterWaitsForThemWithoutAHostSync) {
  RunSides(
      [](Peer& peer, Tracked& buffer, Worker& worker) {
        worker.Add(buffer, 5);
        worker.stream().Synchronize();
        peer.Sync();
        peer.Sync();
        Gate gate(worker.stream());
        const size_t entry = worker.Log(buffer);
        peer.Sync();
        peer.Sync();
        gate.Open();
        EXPECT_EQ(worker.Seen(entry), 5);
        peer.Sync();
      },
      [](Peer& peer, Tracked& buffer, Worker& worker) {
        peer.Sync();
        EXPECT_EQ(worker.Read(buffer), 5);
        peer.Sync();
        peer.Sync();
        EXPECT_EQ(worker.Read(buffer), 5);
        EXPECT_EQ(buffer.GetInfo().readers, 1);
        worker.Add(buffer, 1);
        EXPECT_REFUSED(TIMEOUT, "not ended", worker.stream().Synchronize(100ms));
        peer.Sync();
        EXPECT_EQ(worker.Read(buffer), 6);
        const TrackedInfo info = buffer.GetInfo();
        EXPECT_EQ(info.writes, 2);
        EXPECT_EQ(info.writer_pid, getpid());
        EXPECT_EQ(info.valid_copies, 1);
        EXPECT_EQ(info.migrations, OnHost() ? 0 : 1);
        peer.Sync();
      });
}

// Queues a command that never runs.
Side Stuck(peermap_mode mode) {
  return [mode](Peer& peer, Tracked& buffer, Worker& worker) {
    peer.Sync();
    worker.Read(buffer);
    const Gate gate(worker.stream());
    EnqueueCommand(worker.stream(), {{buffer.get(), mode}}, [](void* const*) {});
    peer.Sync();
    peer.AwaitExit();
  };
}

TEST_F(Commands, AWritersDeathLosesTheBufferAndAllThatWasToBeMadeOfIt) {
  RunSides(
      [](Peer& writer, Tracked& buffer, Worker& worker) {
        const Client client = Attach();
        const Tracked derived = client.CreateTracked(kSize);
        worker.Add(buffer, 1);
        worker.Read(derived);
        writer.Sync();
        writer.Sync();
        EnqueueCommand(worker.stream(), {buffer.Read(), derived.Write()}, [](void* const*) {});
        writer.Kill();
        EXPECT_REFUSED(PEER_LOST, "tracked buffer is lost", worker.stream().Synchronize(kPatience));
        EXPECT_REFUSED(PEER_LOST, "lost", buffer.Synchronize(kPatience));
        EXPECT_REFUSED(PEER_LOST, "lost", derived.Synchronize(kPatience));
        EXPECT_REFUSED(
            PEER_LOST, "lost",
            EnqueueCommand(worker.stream(), {buffer.Read()}, [](void* const*) { ADD_FAILURE(); }));
      },
      Stuck(PEERMAP_WRITE));
}

TEST_F(Commands, AReadersDeathLosesNothing) {
  RunSides(
      [](Peer& reader, Tracked& buffer, Worker& worker) {
        worker.Add(buffer, 1);
        reader.Sync();
        reader.Sync();
        worker.Add(buffer, 1);
        reader.Kill();
        EXPECT_EQ(worker.Read(buffer), 2);
      },
      Stuck(PEERMAP_READ));
}

TEST_F(GpuCommands, AReaderThatDiesWhileItFillsItsOwnCopyLosesNothing) {
  RunSides(
      [](Peer& reader, Tracked& buffer, Worker& worker) {
        Worker host(kHost);
        reader.Sync();
        host.Add(buffer, 4);
        reader.Sync();
        reader.Sync();
        reader.Kill();
        buffer.Synchronize(kPatience);
        EXPECT_EQ(worker.Read(buffer), 4);
      },
      [](Peer& peer, Tracked& buffer, Worker& worker) {
        worker.Read(buffer);
        peer.Sync();
        peer.Sync();
        const Gate gate(worker.stream());
        worker.Log(buffer);
        peer.Sync();
        peer.AwaitExit();
      });
}

TEST_F(Commands, WhatAGuestWroteOutlivesItsOrderlyExit) {
  RunSides(
      [](Peer& guest, Tracked& buffer, Worker& worker) {
        guest.AwaitExit();
        worker.Add(buffer, 1);
        EXPECT_EQ(worker.Read(buffer), 8);
      },
      [](Peer& /*creator*/, Tracked& buffer, Worker& worker) {
        worker.Add(buffer, 7);
        buffer.Synchronize(kPatience);
      },
      AsOtherUser());
}

TEST_F(GpuCommands, TheOnlyCopyGoesWithItsKilledOwner) {
  RunSides(
      [](Peer& writer, Tracked& buffer, Worker& worker) {
        writer.AwaitExit();
        EXPECT_REFUSED(PEER_LOST, "only valid copy", worker.Log(buffer));
      },
      [](Peer& /*creator*/, Tracked& buffer, Worker& worker) {
        worker.Add(buffer, 7);
        buffer.Synchronize(kPatience);
        DieNow();
      });
}

TEST_F(GpuCommands, WithoutPeerAccessTheBytesGoThroughTheHost) {
  RunAlone(
      [] {
        RequireFakeGpu();
        const Client client = Attach();
        std::vector<Worker> workers = AllWorkers();
        const Tracked buffer = client.CreateTracked(kSize);
        workers.at(1).Add(buffer, 3);
        EXPECT_EQ(workers.at(2).Read(buffer), 3);
        const uint64_t migrations = buffer.GetInfo().migrations;
        EXPECT_EQ(migrations, 3);
        EXPECT_EQ(workers.at(0).Read(buffer), 3);
        EXPECT_EQ(buffer.GetInfo().migrations, migrations);
      },
      {.environment = {{"FAKE_GPU_NO_PEER", "1"}}});
}

TEST_F(Commands, BadInputIsRefusedAndAFunctionThatFailsLosesWhatItWrites) {
  RunAlone([] {
    const Client client = Attach();
    Worker worker(FirstDevice());
    const Stream& stream = worker.stream();
    const Tracked read = client.CreateTracked(kSize);
    const Tracked written = client.CreateTracked(kSize);
    const auto nothing = [](void* const*) {};
    EXPECT_REFUSED(INVALID_ARGUMENT, "size is 0", client.CreateTracked(0));
    EXPECT_REFUSED(INVALID_ARGUMENT, "tracked buffer", client.Open(read.Export()));
    EXPECT_REFUSED(INVALID_ARGUMENT, "no mode", EnqueueCommand(stream, {{read.get()}}, nothing));
    EXPECT_REFUSED(INVALID_ARGUMENT, "not valid",
                   EnqueueCommand(stream, {{{1}, PEERMAP_READ}}, nothing));
    EXPECT_REFUSED(INVALID_ARGUMENT, "may not enqueue",
                   EnqueueCommand(stream, {read.Read(), written.Write()},
                                  [&](void* const*) { worker.Log(read); }));
    EXPECT_REFUSED(PEER_LOST, "lost", written.Synchronize(kPatience));
    // It may have been told of the loss.
    peermap_stream_synchronize(stream.get(), kPatient);
    Worker other(FirstDevice());
    for (int i = 0; i < 1200; ++i) EnqueueCommand(other.stream(), {read.Read()}, nothing);
    EXPECT_EQ(other.Read(read), 0);
  });
}

}  // namespace
}  // namespace peermap::testing
