// That the benchmarks run and report. What they measure is no business of a test.
#include <string>

#include "tests/cli/command.h"

namespace peermap::testing {
namespace {

class BenchTest : public CommandTest {
 protected:
  ProgramResult Bench(std::vector<std::string> arguments) const {
    arguments.insert(arguments.begin(), {"run", "--", GetEnv("PEERMAP_TEST_BENCH"), "--quick"});
    return Peermap(arguments);
  }
};

TEST_F(BenchTest, EveryRatioTargetHasAFloorOnAGpuAndNoneOnTheHost) {
  const ProgramResult result = Bench({"--json"});
  ASSERT_TRUE(Exits(result, 0));
  const Json report = Json::Parse(result.out);
  EXPECT_EQ(report["hardware"]["device"].text(), TestDevice());
  int speed_targets = 0;
  for (const Json& row : report["rows"].items()) {
    if (row["unit"].text() != "ns" || row["target"].is_null()) continue;
    if (row["target"].text().ends_with("s")) continue;  // A time.
    // These floors are not the driver's.
    const std::string work = row["work"].text();
    if (work.starts_with("8 threads") || work.starts_with("publish")) continue;
    ++speed_targets;
    EXPECT_EQ(row["floor"].is_null(), !OnGpu()) << row["work"].text();
    EXPECT_EQ(row["result"].text() == "n/a", !OnGpu()) << row["work"].text();
  }
  EXPECT_EQ(speed_targets, OnGpu() ? 18 : 14);
}

TEST_F(BenchTest, ItTimesLoansReclaimingAndARestartOfItsOwnDaemon) {
  const ProgramResult result =
      Bench({"--json", "--filter", "loan", "--filter", "reclaim", "--filter", "restart"});
  ASSERT_TRUE(Exits(result, 0));
  const Json report = Json::Parse(result.out);
  const Json& rows = report["rows"];
  ASSERT_EQ(rows.size(), 5U);
  for (const Json& row : rows.items()) EXPECT_FALSE(row["measured"].is_null());
  EXPECT_EQ(rows[0]["target"].text(), "<= 1.00 us");
  EXPECT_FALSE(rows[0]["floor"].is_null());
  EXPECT_EQ(rows[1]["target"].text(), "<= 2.00 ms");
  EXPECT_EQ(rows[1]["floor"].is_null(), !OnGpu());
  EXPECT_EQ(rows[3]["target"].text(), "<= 20.0 ms");
  EXPECT_EQ(rows[3]["floor"].is_null(), !OnGpu());
  // A smaller load must not pass for the real one.
  EXPECT_TRUE(rows[4]["result"].is_null());
  EXPECT_TRUE(Says(rows[4]["note"].text(), "scaled down"));
  EXPECT_TRUE(Says(rows[4]["note"].text(), OnGpu() ? "legacy allocations" : "host allocations"));
  EXPECT_TRUE(LeftNothing());
}

TEST_F(BenchTest, ItMeasuresADumpAndHoldsASmallOneToNoTarget) {
  const ProgramResult result = Bench({"--json", "--filter", "dump"});
  ASSERT_TRUE(Exits(result, 0));
  const Json rows = Json::Parse(result.out)["rows"];
  ASSERT_EQ(rows.size(), 5U);
  for (const Json& row : rows.items()) EXPECT_TRUE(row["target"].is_null());
  EXPECT_TRUE(Says(rows[0]["note"].text(), "scaled down"));
  EXPECT_FALSE(rows[1]["measured"].is_null());
  EXPECT_FALSE(rows[4]["floor"].is_null());
  EXPECT_TRUE(LeftNothing());
}

TEST_F(BenchTest, ItMeasuresThreadsScaleAStartAndIdling) {
  const ProgramResult result = Bench({"--json", "--filter", "threads", "--filter", "scale",
                                      "--filter", "startup", "--filter", "idle"});
  ASSERT_TRUE(Exits(result, 0));
  const Json rows = Json::Parse(result.out)["rows"];
  ASSERT_EQ(rows.size(), 13U);
  for (const Json& row : rows.items()) EXPECT_FALSE(row["measured"].is_null());
  EXPECT_TRUE(LeftNothing());
}

TEST_F(BenchTest, ItRepeatsTheColdOpensBesideBusyProcessesAndEndsThose) {
  const ProgramResult result = Bench({"--json", "--filter", "busy"});
  ASSERT_TRUE(Exits(result, 0));
  const Json rows = Json::Parse(result.out)["rows"];
  ASSERT_GE(rows.size(), 4U);
  for (const Json& row : rows.items()) EXPECT_FALSE(row["measured"].is_null());
  EXPECT_TRUE(LeftNothing());
}

TEST_F(BenchTest, AFilterPicksSubjects) {
  const ProgramResult result = Bench({"--filter", "export", "--device", "host"});
  EXPECT_TRUE(Exits(result, 0));
  EXPECT_TRUE(Says(result.out, "do not apply"));
  EXPECT_TRUE(Says(result.out, "warm export"));
  EXPECT_FALSE(Says(result.out, "open"));
  EXPECT_TRUE(Exits(Bench({"--filter", "nothing"}), 2));
}

TEST_F(BenchTest, AGpuCanBeRequired) {
  EXPECT_TRUE(Exits(Bench({"--filter", "export", "--require-gpu"}), OnGpu() ? 0 : 1));
  EXPECT_TRUE(Exits(Bench({"--device", "cuda:99"}), 1));
}

TEST_F(BenchTest, ItNeedsADaemonToBeNamed) {
  const ProgramResult result = RunProgram({GetEnv("PEERMAP_TEST_BENCH")}, environment_);
  EXPECT_TRUE(Exits(result, 3));
  EXPECT_TRUE(Says(result.err, "peermap run -- peermap_bench"));
}

}  // namespace
}  // namespace peermap::testing
