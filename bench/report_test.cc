#include "bench/report.h"

#include <gtest/gtest.h>

#include "tests/support/json.h"

namespace peermap::bench {
namespace {

TEST(Report, JudgesEachKindOfTargetAtItsEdge) {
  EXPECT_FALSE(MissesTarget({"", {125, 100, TimesFloor(1.25)}}));
  EXPECT_TRUE(MissesTarget({"", {126, 100, TimesFloor(1.25)}}));
  EXPECT_FALSE(MissesTarget({"", {2, {}, AtMost(2)}}));
  EXPECT_TRUE(MissesTarget({"", {3, {}, AtMost(2)}}));
  EXPECT_TRUE(MissesTarget({"", {2, {}, Under(2)}}));
}

TEST(Report, WhatWasNotMeasuredIsNeverMet) {
  const Report report{.rows = {{"no floor", {50, {}, TimesFloor(2)}},
                               {"no figure", {{}, {}, AtMost(0), Unit::kCount}}}};
  const auto json = testing::Json::Parse(ReportAsJson(report));
  EXPECT_EQ(json["rows"][0]["result"].text(), "n/a");
  EXPECT_EQ(json["rows"][1]["result"].text(), "n/a");
}

TEST(Report, TheTableNamesTheHardware) {
  const Report report{{"cuda:0", "A GPU", "", "a driver", "A CPU", "Linux"},
                      {{"warm", {35, 70000, TimesFloor(0.001)}},
                       {"cold", {3e6, 2e6, TimesFloor(1.25)}, "a note"},
                       {"size", {1024, {}, Under(2048), Unit::kBytes}}}};
  EXPECT_EQ(ReportAsTable(report), R"(On cuda:0: A GPU, a driver. A CPU, Linux.

WORK  MEASURED    FLOOR   RATIO     TARGET  RESULT
warm   35.0 ns  70.0 us  1/2000  <= 1/1000  met
cold   3.00 ms  2.00 ms   1.50x   <= 1.25x  missed
size   1.0 KiB        -       -  < 2.0 KiB  met

Times are medians, interleaved with their floors.
cold: a note.
)");
}

}  // namespace
}  // namespace peermap::bench
