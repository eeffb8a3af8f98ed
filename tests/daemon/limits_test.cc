// A daemon that runs out of something refuses one caller, logs that, and serves on.
#include <fcntl.h>
#include <gtest/gtest.h>
#include <sys/resource.h>
#include <sys/sysinfo.h>
#include <sys/wait.h>

#include <fstream>

#include "tests/daemon/caller.h"
#include "tests/daemon/scenes.h"
#include "tests/support/isolation.h"

namespace peermap::testing {
namespace {

// Lowers a limit of a running process for as long as this lasts.
class Lowered {
 public:
  Lowered(pid_t pid, __rlimit_resource resource, rlim_t value) : pid_(pid), resource_(resource) {
    CheckCall(prlimit(pid, resource, nullptr, &old_), "prlimit");
    const rlimit low{value, old_.rlim_max};
    CheckCall(prlimit(pid, resource, &low, nullptr), "prlimit");
  }
  Lowered(const Lowered&) = delete;
  Lowered& operator=(const Lowered&) = delete;
  ~Lowered() { prlimit(pid_, resource_, &old_, nullptr); }

 private:
  pid_t pid_;
  __rlimit_resource resource_;
  rlimit old_{};
};

// Health must fail with those words, and then pass again.
void ExpectRefusedUnder(const Daemon& daemon, __rlimit_resource resource, rlim_t value,
                        std::string_view words) {
  {
    const Lowered lowered(daemon.pid(), resource, value);
    const ProgramResult health = Cli(daemon.socket(), {"health"});
    EXPECT_NE(health.exit_status, 0);
    EXPECT_TRUE(Contains(health.err, words)) << health.err;
  }
  EXPECT_EQ(DaemonAt(daemon.socket()), daemon.pid());
}

rlim_t AddressSpaceOf(pid_t pid) {
  return std::stoull(ReadFile("/proc/" + std::to_string(pid) + "/statm")) * kPage;
}

TEST(Limits, OfThreadsRefuseACallerThatNeedsOne) {
  // Root has no such limit.
  RunAlone(
      [] {
        const Daemon daemon;
        ExpectRefusedUnder(daemon, RLIMIT_NPROC, 1, "cannot start more threads");
        EXPECT_TRUE(Contains(daemon.Log(), "refused a connection to PID "));

        const Lowered lowered(daemon.pid(), RLIMIT_NPROC, 1);
        const Client client = Client::Connect({.socket = daemon.socket()});
        const Buffer buffer = HostBuffer();
        const std::vector<Range> ranges{{buffer.data(), kPage}};
        client.Publish("w", ranges, {.metadata = "old"});
        EXPECT_TRUE(Contains(ErrorOf([&] { client.Publish("w", ranges, {.persistent = true}); }),
                             "no second process can keep the memory"));
        EXPECT_EQ(client.Attach("w").GetMetadata(), "old");
      },
      {.uid = kOtherUser, .reads_any_file = true});
}

TEST(Limits, OfMemoryRefuseWhatWouldGrow) {
  const Daemon daemon;
  for (const rlim_t spare : {0, 1 << 20, 40 << 20}) {
    ExpectRefusedUnder(daemon, RLIMIT_AS, AddressSpaceOf(daemon.pid()) + spare, "the daemon");
  }
  RunAlone([&] {
    const Client client = Client::Connect({.socket = daemon.socket()});
    const Lowered lowered(daemon.pid(), RLIMIT_AS, AddressSpaceOf(daemon.pid()) + (200 << 20));
    const std::string metadata(8 << 20, 'm');
    int published = 0;
    const auto publish = [&] {
      client.Publish(std::to_string(published), {}, {.metadata = metadata});
    };
    std::string error;
    while (published < 100 && (error = ErrorOf(publish)).empty()) ++published;
    EXPECT_GT(published, 0);
    EXPECT_TRUE(Contains(error, "out of memory")) << error;
    while (published > 1) client.RemoveName(std::to_string(--published));
    EXPECT_EQ(client.Attach("0").GetMetadata(), metadata);
  });
}

TEST(Limits, OfDescriptorsRefuseAtEveryStep) {
  const Daemon daemon;
  const size_t used = daemon.CountDescriptors();
  for (size_t spare = 0; spare < 24; ++spare) {
    const Lowered lowered(daemon.pid(), RLIMIT_NOFILE, used + spare);
    Cli(daemon.socket(), {"health", "--timeout", "5"});
    ASSERT_FALSE(daemon.Ended()) << spare;
  }
  EXPECT_EQ(DaemonAt(daemon.socket()), daemon.pid());
}

TEST(Limits, OfFileSizeLeaveANameAsItWas) {
  Daemon daemon;
  ExpectRefusedUnder(daemon, RLIMIT_FSIZE, 0, "File too large");
  RunAlone([&] {
    const Client client = Client::Connect({.socket = daemon.socket()});
    const Buffer buffer = HostBuffer();
    const std::vector<Range> ranges{{buffer.data(), kPage}};
    const uint64_t generation =
        client.Publish("w", ranges, {.metadata = "old", .persistent = true});
    for (const rlim_t size : {0, 100, 8000}) {
      const Lowered lowered(daemon.pid(), RLIMIT_FSIZE, size);
      const std::string metadata(9000, 'm');
      EXPECT_EQ(StatusOf([&] {
                  client.Publish("w", ranges, {.metadata = metadata, .persistent = true});
                }),
                PEERMAP_EXHAUSTED);
      if (size < 8000) {
        EXPECT_EQ(StatusOf([&] { client.BeginUpdate("w"); }), PEERMAP_EXHAUSTED);
      }
    }
    daemon.Restart();
    const Attachment attached = client.Attach("w");
    EXPECT_EQ(attached.GetMetadata(), "old");
    EXPECT_EQ(attached.GetInfo().generation, generation);
  });
}

TEST(Limits, OfDiskSpaceRefuseAPublishButNotARemoval) {
  RunAlone(
      [] {
        const Daemon daemon;
        const Client client = Client::Connect({.socket = daemon.socket()});
        client.Publish("w", {}, {.metadata = "old"});
        client.Publish("large", {}, {.metadata = std::string(2 << 20, 'm')});
        std::ofstream("/tmp/filler") << std::string(8 << 20, 'f');
        EXPECT_EQ(StatusOf([&] { client.Publish("w", {}, {.metadata = "new"}); }),
                  PEERMAP_EXHAUSTED);
        EXPECT_EQ(client.Attach("w").GetMetadata(), "old");
        EXPECT_TRUE(Contains(Cli(daemon.socket(), {"health"}).err, "No space left"));

        client.RemoveName("large");
        EXPECT_EQ(DaemonAt(daemon.socket()), daemon.pid());
        client.Publish("w", {}, {.metadata = "new"});
      },
      {.environment = {{"TMPDIR", ""}}, .container = Container{.pid = 2}, .prepare = [] {
         ReplaceTmp("size=6m");
       }});
}

TEST(Limits, OfPersistentHostMemoryFitTheMachineAndCountEachAllocationOnce) {
  const Daemon daemon;
  RunAlone([&] {
    struct sysinfo machine{};
    sysinfo(&machine);
    const size_t third = machine.totalram * machine.mem_unit / 3;
    const Client client = Client::Connect({.socket = daemon.socket()});
    const Buffer first = HostBuffer(third);
    const Buffer second = HostBuffer(third);
    for (const char* name : {"a", "b", "c"})
      client.Publish(name, {{first.data(), 1}}, {.persistent = true});
    EXPECT_TRUE(
        Contains(ErrorOf([&] { client.Publish("a", {{second.data(), 1}}, {.persistent = true}); }),
                 "--max-persistent-host-bytes-per-user"));
    EXPECT_TRUE(Contains(daemon.Log(), "refused a publish of the name \"a\" (1 B) to PID " +
                                           std::to_string(getpid())));
  });
}

TEST(Log, NamesEveryEndOfANameWithItsSizeAndCause) {
  const Daemon daemon;
  RunAlone([&] {
    const Client client = Client::Connect({.socket = daemon.socket()});
    const std::string self = "PID " + std::to_string(getpid());
    const auto expect = [&](const std::string& name, const std::string& what) {
      const std::string line =
          "the name \"" + name + "\" of user " + std::to_string(getuid()) + " (4.0 KiB) " + what;
      EXPECT_TRUE(Eventually([&] { return Contains(daemon.Log(), line); })) << line;
    };
    Buffer buffer = HostBuffer();
    const std::vector<Range> ranges{{buffer.data(), kPage}};
    client.Publish("a", ranges, {.persistent = true});
    client.BeginUpdate("a");
    expect("a", "is torn: " + self);
    client.RemoveName("a");
    expect("a", "was removed by " + self);
    client.Publish("b", ranges, {.time_to_live = std::chrono::milliseconds(1)});
    expect("b", "has reached the end of its time to live");
    client.Publish("c", ranges);
    buffer = HostBuffer();
    expect("c", "has ended with its memory, which " + self);
    client.Publish("d", {{buffer.data(), kPage}}, {.persistent = true});
    ASSERT_EQ(
        Cli(daemon.socket(), {"revoke", daemon.Dump()["allocations"][0]["id"].text()}).exit_status,
        0);
    expect("d", "was removed: PID ");
  });
}

TEST(Log, ThatNobodyReadsHoldsNothingUp) {
  const TempFolder folder;
  const std::string socket = folder.path() + "/peermap.sock";
  std::array<int, 2> ends{};
  CheckCall(pipe2(ends.data(), O_CLOEXEC), "pipe2");
  const Descriptor unread(ends[0]);
  const Descriptor log(ends[1]);
  CheckCall(fcntl(ends[1], F_SETPIPE_SZ, kPage), "fcntl");
  const pid_t daemon = StartProgram({DaemonProgram(), "--socket", socket}, {}, ends[1], ends[1]);
  ASSERT_TRUE(Eventually([&] { return DaemonAt(socket) != 0; }));
  RunAlone([&] {
    const Client client = Client::Connect({.socket = socket});
    for (int i = 0; i < 100; ++i) {
      client.Publish("w", {});
      client.RemoveName("w");
    }
    EXPECT_TRUE(client.ListNames().empty());
  });
  KillProcess(daemon);
  waitpid(daemon, nullptr, 0);
}

}  // namespace

}  // namespace peermap::testing
