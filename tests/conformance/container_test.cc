// Ranks in real namespaces, and of other users.
#include <sys/mount.h>
#include <unistd.h>

#include <fstream>

#include "tests/conformance/fixture.h"

namespace peermap::testing {
namespace {

using Containers = DaemonTest;
using GpuContainers = GpuTest;
using Users = DaemonTest;

RankOptions Contained(pid_t pid = 1) {
  return {.container = Container{.pid = pid, .unprivileged = true}};
}

TEST_F(GpuContainers, ExpandableSegmentsNeedOnlyTheSocket) {
  RunPair(
      [](Peer& importer) {
        const Client client = Attach();
        Segment segment(/*chunks=*/4, /*mapped=*/1);
        for (size_t chunks = 2; chunks <= 4; ++chunks) {
          segment.Map(chunks - 1);
          Fill(segment.chunk(0), chunks * kChunk, chunks);
          importer.Send(client.Export(segment.chunk(0), chunks * kChunk));
          importer.Sync();
          EXPECT_TRUE(Holds(segment.chunk(0), chunks * kChunk, 100));
        }
      },
      [](Peer& owner) {
        const Client client = Attach();
        for (size_t chunks = 2; chunks <= 4; ++chunks) {
          const View view = client.Open(owner.Receive<Token>());
          EXPECT_TRUE(Holds(view, chunks));
          Fill(view.data(), view.size(), 100);
          owner.Sync();
        }
      },
      Contained(), Contained());
}

TEST_F(GpuContainers, LegacyMemoryBetweenTwoPid1sNamesTheClashAndTheWaysOut) {
  RunPair(
      Serve(1),
      [](Peer& owner) {
        const Client client = Attach();
        const Token token = owner.ReceiveVector<Token>()[0];
        EXPECT_REFUSED(UNSUPPORTED, "PID 1.*PID namespace.*peermap_alloc", client.Open(token));
        EXPECT_EQ(client.GetStats().mappings, 0);
      },
      Contained(), Contained());
}

TEST_F(GpuContainers, LegacyMemoryCrossesWhenThePidsDiffer) {
  RunPair(
      Serve(1),
      [](Peer& owner) { EXPECT_TRUE(Holds(Attach().Open(owner.ReceiveVector<Token>()[0]), 0)); },
      Contained(), Contained(/*pid=*/20));
}

TEST_F(GpuContainers, AnEventIsRefusedAcrossDevShmRatherThanReadAsComplete) {
  RunPair(
      [](Peer& importer) {
        const Client client = Attach();
        const Event event = Event::Create(FirstDevice());
        importer.Send(client.Export(event));
        importer.AwaitExit();
      },
      [](Peer& creator) {
        const Client client = Attach();
        EXPECT_REFUSED(UNSUPPORTED, "/dev/shm", client.OpenEvent(creator.Receive<Token>()));
      },
      Contained(), Contained(/*pid=*/20));
}

TEST_F(Containers, AllocatedMemoryCrossesBetweenPid1sAndADeathIsSeen) {
  RunPair(
      [](Peer& importer) {
        if (!OnHost()) RequireVmm();
        const Client client = Attach();
        const Buffer buffer = Buffer::Alloc(kChunk, FirstDevice());
        importer.Send(ExportFilled(client, buffer, 1));
        importer.AwaitExit();
      },
      [](Peer& owner) {
        const Client client = Attach();
        const auto token = owner.Receive<Token>();
        const View view = client.Open(token);
        EXPECT_TRUE(Holds(view, 1));
        owner.Kill();
        EXPECT_TRUE(GoesStale(client, token));
        EXPECT_TRUE(Holds(view, 1));
      },
      Contained(), Contained());
}

TEST_F(Containers, AHostEventCrossesBetweenPid1s) {
  RunPair(
      [](Peer& importer) {
        const Client client = Attach();
        const Stream stream = Stream::Create(kHost);
        const Event event = Event::Create(kHost);
        Gate gate(stream);
        event.Record(stream);
        importer.Send(client.Export(event));
        importer.Sync();
        gate.Open();
        importer.AwaitExit();
      },
      [](Peer& creator) {
        const Client client = Client::Connect();
        const Event event = client.OpenEvent(creator.Receive<Token>());
        EXPECT_FALSE(event.Query());
        creator.Sync();
        event.Synchronize(kPatience);
      },
      Contained(), Contained());
}

TEST_F(Containers, ATokenFromAnotherBootIsUnreachable) {
  const TempFolder folder;
  const std::string boot_id = folder.path() + "/boot_id";
  std::ofstream(boot_id) << "00000000-1111-2222-3333-444444444444\n";
  RunPair(
      [&](Peer& successor) {
        const Client client = Client::Connect();
        const Buffer buffer = Buffer::Alloc(kPage, kHost);
        const Token token = client.Export(buffer);
        daemon_.Kill();
        successor.Send(token);
      },
      [&](Peer& predecessor) {
        const auto token = predecessor.Receive<Token>();
        predecessor.AwaitExit();
        // Only this container sees the mount, and its end takes the new daemon with it.
        CheckCall(
            mount(boot_id.c_str(), "/proc/sys/kernel/random/boot_id", nullptr, MS_BIND, nullptr),
            "mount");
        const auto [ready, daemon_end] = Link::MakePair();
        StartProgram({DaemonProgram(), "--ready-fd", "3", "--log-level", "error"}, {},
                     STDOUT_FILENO, STDERR_FILENO, daemon_end.fd());
        char newline = 0;
        ASSERT_EQ(read(ready.fd(), &newline, 1), 1);
        EXPECT_REFUSED(UNREACHABLE, "boot", Client::Connect().Open(token));
      },
      {}, {.container = Container{}});
}

TEST_F(Users, OnlyTheOwnersUserMayOpenEvenWithTheToken) {
  const auto offer_and_try = [](Device device) {
    return [device](Peer& stranger) {
      const Client client = Client::Connect();
      const Buffer buffer = Buffer::Alloc(kChunk, device);
      const Event event = Event::Create(device);
      stranger.SendVector<Token>({client.Export(buffer), client.Export(event)});
      const auto tokens = stranger.ReceiveVector<Token>();
      EXPECT_REFUSED(DENIED, "user", client.Open(tokens[0]));
      EXPECT_REFUSED(DENIED, "user", client.OpenEvent(tokens[1]));
      EXPECT_EQ(client.GetStats().imports, 0);
      stranger.Sync();
    };
  };
  RunPair(offer_and_try(FirstDevice()), offer_and_try(kHost), {}, AsOtherUser());
}

TEST_F(Users, TwoProcessesOfAUserOtherThanTheDaemonsShare) {
  RunPair(
      [](Peer& importer) {
        const Client client = Client::Connect();
        const Buffer buffer = Buffer::Alloc(kPage, kHost);
        *At(buffer.data(), 9) = 'u';
        importer.Send(client.Export(buffer));
        importer.AwaitExit();
      },
      [](Peer& owner) {
        EXPECT_EQ(*At(Client::Connect().Open(owner.Receive<Token>()).data(), 9), 'u');
      },
      AsOtherUser(), AsOtherUser());
}

}  // namespace
}  // namespace peermap::testing
