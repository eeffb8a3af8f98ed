// A harness that lost a failure would make every test that uses it worthless.
#include <gmock/gmock.h>
#include <gtest/gtest-spi.h>
#include <gtest/gtest.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <csignal>
#include <cstdlib>
#include <filesystem>
#include <stdexcept>

#include "tests/support/json.h"
#include "tests/support/ranks.h"

namespace peermap::testing {
namespace {

using ::testing::AllOf;
using ::testing::ElementsAre;
using ::testing::HasSubstr;
using ::testing::StartsWith;

// What would have been reported of a pair whose second rank waits for a message from the first.
std::vector<std::string> Verdicts(const std::function<void()>& body,
                                  std::chrono::milliseconds deadline = kRanksDeadline) {
  using Reporter = ::testing::ScopedFakeTestPartResultReporter;
  ::testing::TestPartResultArray results;
  {
    const Reporter reporter(Reporter::INTERCEPT_ALL_THREADS, &results);
    RunRanks({{[&](Rank&) { body(); }}, {[](Rank& rank) { rank.peer(0).Receive<int>(); }}},
             deadline);
  }
  std::vector<std::string> verdicts(results.size());
  for (int i = 0; i < results.size(); ++i) {
    const auto& result = results.GetTestPartResult(i);
    verdicts[i] = (result.skipped() ? "skip " : "failure ") + std::string(result.message());
  }
  return verdicts;
}

auto OneFailure(const char* text) {
  return ElementsAre(AllOf(StartsWith("failure"), HasSubstr(text)));
}

TEST(Ranks, ReportEveryWayToFail) {
  EXPECT_THAT(Verdicts([] { FAIL() << "wrong bytes"; }), OneFailure("wrong bytes"));
  EXPECT_THAT(Verdicts([] { throw std::runtime_error("no driver"); }), OneFailure("no driver"));
  EXPECT_THAT(Verdicts([] { raise(SIGKILL); }), OneFailure("signal 9"));
  EXPECT_THAT(Verdicts([] { _exit(0); }), OneFailure("ended early"));
  EXPECT_THAT(Verdicts([] { std::atexit([] { _exit(23); }); }), OneFailure("exit status 23"));
  EXPECT_THAT(Verdicts([] {}), OneFailure("has gone"));
  EXPECT_THAT(Verdicts([] { pause(); }, std::chrono::milliseconds(50)),
              ElementsAre(HasSubstr("rank 0: still running"), HasSubstr("rank 1: still running")));
}

TEST(Ranks, ReportASkipAndNothingElse) {
  EXPECT_THAT(Verdicts([] { GTEST_SKIP() << "no GPU"; }), ElementsAre(StartsWith("skip no GPU")));
  EXPECT_THAT(Verdicts([] { SkipTest("no GPU"); }), ElementsAre(StartsWith("skip no GPU")));
}

TEST(Ranks, ExchangeValuesAndDescriptors) {
  const std::vector<int> many(1 << 20, 7);
  RunPair(
      [&](Peer& reader) {
        const Descriptor file(memfd_create("test", 0));
        ASSERT_EQ(ftruncate(file.get(), 42), 0);
        reader.SendVector(many);
        reader.SendDescriptor(file.get());
        reader.Send(getpid());
      },
      [&](Peer& writer) {
        EXPECT_TRUE(writer.ReceiveVector<int>() == many);
        EXPECT_EQ(lseek(writer.ReceiveDescriptor().get(), 0, SEEK_END), 42);
        EXPECT_EQ(writer.Receive<pid_t>(), writer.pid());
      });
}

TEST(Ranks, PauseAndKillEachOther) {
  RunPair([](Peer& master) { master.AwaitExit(); },
          [](Peer& victim) {
            const std::string stat = "/proc/" + std::to_string(victim.pid()) + "/stat";
            victim.Pause();
            EXPECT_THAT(ReadFile(stat), HasSubstr(") T "));
            victim.Kill();
            EXPECT_THROW(victim.Sync(), LinkClosed);
          });
}

TEST(Ranks, LeaveNoProcessBehind) {
  auto [near, far] = Link::MakePair();
  RunAlone([] {
    if (fork() == 0) pause();
  });
  far = Link();
  EXPECT_THROW(near.Receive<int>(), LinkClosed);
}

TEST(Ranks, LeaveTheTestsFolderInPlace) {
  RunAlone([] {});
  EXPECT_TRUE(std::filesystem::is_directory(GetEnv("FAKE_GPU_DIR")));
}

TEST(Ranks, RunInContainers) {
  const auto identity = [](const char* path) {
    struct stat status{};
    CheckCall(stat(path, &status), path);
    return std::pair(status.st_dev, status.st_ino);
  };
  const auto shm = identity("/dev/shm");
  const auto network = identity("/proc/self/ns/net");
  RunPair(
      [&](Peer& other) {
        EXPECT_EQ(std::filesystem::read_symlink("/proc/self"), "1");
        EXPECT_NE(identity("/dev/shm"), shm);
        EXPECT_NE(identity("/proc/self/ns/net"), network);
        other.Sync();
        DieNow();
      },
      [](Peer& other) {
        EXPECT_GE(getpid(), 9);
        EXPECT_THAT(ReadFile("/proc/self/status"), HasSubstr("CapEff:\t0000000000000000"));
        other.Sync();
        other.AwaitExit();
      },
      {.container = Container{}}, {.container = Container{.pid = 9, .unprivileged = true}});
}

TEST(Ranks, TakeAnEnvironmentAndAUser) {
  RunAlone(
      [] {
        EXPECT_EQ(GetEnv("COLOUR"), "green");
        EXPECT_EQ(getuid(), kOtherUser);
        EXPECT_EQ(access(GetEnv("FAKE_GPU_DIR").c_str(), W_OK), 0);
      },
      {.environment = {{"COLOUR", "green"}}, .uid = kOtherUser});
}

TEST(Json, ReadsNestedValues) {
  const Json json = Json::Parse(R"( {"a": [-1, 2.5, true, null], "b": "\"\n\u00e9\ud83d\ude00"} )");
  EXPECT_EQ(json["a"][0].integer(), -1);
  EXPECT_EQ(json["a"][1].number(), 2.5);
  EXPECT_TRUE(json["a"][2].boolean());
  EXPECT_TRUE(json["a"][3].is_null());
  EXPECT_EQ(json["b"].text(), "\"\n\xc3\xa9\xf0\x9f\x98\x80");
  EXPECT_THROW(json["c"], std::runtime_error);
}

TEST(Json, RefusesBadText) {
  for (const char* text : {"", "[1,]", "{\"a\" 1}", "\"\x1b\"", "\"\\x\"", "nan", "1 2", "[1"}) {
    EXPECT_THROW(Json::Parse(text), std::runtime_error) << text;
  }
}

}  // namespace
}  // namespace peermap::testing
