// Tests the reports of top, why and watch on inputs that are hard to get from a real daemon.
#include <gtest/gtest.h>

#include <string>
#include <vector>

#include "cli/commands/top/format.h"
#include "cli/commands/watch/format.h"
#include "cli/commands/why/reasons.h"
#include "cli/commands/why/remedies.h"

namespace peermap::cli {
namespace {

constexpr uint64_t kGibibyte = 1 << 30;

// Two GPUs, and 30 processes that each retain an allocation.
Usage Crowd(const std::string& name) {
  Usage usage{.devices = {{"cuda:0", "GPU-1a2b3c4d-5e", 30, 0, 30 * kGibibyte, 0},
                          {"cuda:1", "GPU-9f8e7d6c-5b", 1, kGibibyte, 0, 0}},
              .pinned_count = 300,
              .viewer = 1000};
  for (uint64_t i = 1; i <= 30; ++i) {
    const Process process{i, static_cast<int32_t>(4194000 + i), 1000, name};
    usage.clients.push_back({process, true, {{0, 0, kGibibyte, 0, kGibibyte}}, {9999, 1}});
    usage.pinned.push_back({.id = i,
                            .kind = "vmm",
                            .state = "revoked",
                            .device = "cuda:0",
                            .device_uuid = usage.devices[0].device_uuid,
                            .size = kGibibyte,
                            .owner = process,
                            .holders = {3, Holder{process, 1}}});
  }
  return usage;
}

std::string Text(const std::vector<Line>& lines) {
  std::string text;
  for (const Line& line : lines) text += line.text + "\n";
  return text;
}

bool Tame(const std::string& line) { return Printable(line) == line; }

TEST(Top, FitsEveryFrameWhateverTheNames) {
  const std::string name = "\x1b[2J\n\xff\u2066\u2069模型模型模型模型模型模型模型模型模型模型";
  const Usage usage = Crowd(name);
  for (const size_t width : {1, 20, 61, 80, 200}) {
    for (const size_t height : {1, 5, 12, 13, 24, 200}) {
      const std::vector<Line> lines = UsageAsLines(usage, {width, height, "q quits", name});
      EXPECT_LE(lines.size(), height);
      for (const Line& line : lines) {
        ASSERT_LE(Columns(line.text), width) << line.text;
        ASSERT_TRUE(Tame(line.text)) << line.text;
      }
    }
  }
}

TEST(Top, AShortScreenKeepsEachSectionAndCountsWhatItLeavesOut) {
  const std::string text = Text(UsageAsLines(Crowd("serve"), {.height = 19}));
  EXPECT_EQ(text.substr(text.find('\n')), R"(

Retained: 30.0 GiB in 300 allocations, freed or orphaned but still held
  by 4194001 (serve) 1.0G, 4194002 (serve) 1.0G, 4194003 (serve) 1.0G +27
  ID                DEVICE  SIZE  OWNER            FOR  HELD BY
  0000000000000001  cuda:0  1.0G  4194001 revoked  0 s  4194001 (serve) +2
  0000000000000002  cuda:0  1.0G  4194002 revoked  0 s  4194002 (serve) +2
  and 298 more

Devices: 1.0 GiB shared, 0 B persistent; see `peermap why --device`
  DEVICE  SHARED  RETAINED  PERSISTENT  UUID
  cuda:0       -     30.0G           -  GPU-1a2b3c4d
  cuda:1    1.0G         -           -  GPU-9f8e7d6c

Processes: 30; cache hits 99.9% overall
      PID  DEVICE  EXPORTED  OPEN  IDLE  RETAINED   HITS  NOW  NAME
  4194001  cuda:0         -  1.0G     -      1.0G  99.9%    -  serve
  4194002  cuda:0         -  1.0G     -      1.0G  99.9%    -  serve
  and 28 more
)");
}

TEST(Top, AProcessThatTakesTwoLinesCountsOnceAmongTheOmitted) {
  const std::string name(30, 'x');
  const std::string text = Text(UsageAsLines(Crowd(name), {.height = 19}));
  EXPECT_TRUE(text.ends_with("\n           " + name + "\n  and 29 more\n")) << text;
}

TEST(Top, ATinyScreenStillListsPinnedMemory) {
  EXPECT_TRUE(
      UsageAsLines(Crowd("serve"), {.height = 8}).at(5).text.starts_with("  0000000000000001"));
}

TEST(Top, RecentOpensNeedAnEarlierCountThatIsNoLarger) {
  const Usage before = Crowd("serve");
  Usage usage = before;
  usage.clients[0].opens = {10002, 2};
  usage.clients[1].opens = {5, 1};
  usage.clients[2].process.client = 99;
  CountRecentOpens(before, &usage);
  EXPECT_EQ(usage.clients[0].recent_opens->HitRate(), 0.75);
  EXPECT_FALSE(usage.clients[1].recent_opens);
  EXPECT_FALSE(usage.clients[2].recent_opens);
  EXPECT_FALSE(usage.clients[3].recent_opens->HitRate());
}

TEST(Top, ThoseWhoPinComeBeforeThoseWhoHaveMore) {
  Usage usage{
      .devices = {{"host"}, {"cuda:0"}},
      .clients = {{.process = {.pid = 1}, .shares = {{.open_bytes = 1}}},
                  {.process = {.pid = 2}, .shares = {{.exported_bytes = 9}}},
                  {.process = {.pid = 3}, .shares = {{.idle_bytes = 1, .pinned_bytes = 1}}}}};
  SortUsage(&usage);
  EXPECT_EQ(usage.clients[0].process.pid, 3);
  EXPECT_EQ(usage.clients[1].process.pid, 2);
  EXPECT_EQ(usage.devices[0].device, "cuda:0");
  EXPECT_EQ(usage.devices[usage.clients[0].shares[0].device].device, "host");
}

TEST(Why, ADisconnectedHolderBlocksThoughItsMappingIsIdle) {
  const Evidence evidence{
      .object = {.state = "live", .holders = {{{.client = 1}, 0}, {{.client = 2}, 0}}},
      .disconnected = {2}};
  const std::vector<Reason> reasons = FindReasons(evidence);
  ASSERT_EQ(reasons.size(), 2U);
  EXPECT_EQ(reasons[0].type, "disconnected");
  EXPECT_TRUE(reasons[0].blocks);
  EXPECT_EQ(reasons[1].type, "idle");
  EXPECT_FALSE(reasons[1].blocks);
}

TEST(Why, NoCommandToPasteHasANameThatAShellWouldActOn) {
  for (const auto& [name, word] :
       std::map<std::string, std::string>{{"a;b", "'a;b'"},
                                          {"$(x)", "'$(x)'"},
                                          {"two words", "'two words'"},
                                          {"-f", "-- -f"},
                                          {"it's\n", R"($'it\047s\012')"}}) {
    const Evidence evidence{.object = {.names = {name}}, .persistent_names = {name}};
    EXPECT_EQ(FindReasons(evidence).at(0).advice, "Remove it: peermap rm --user 0 " + word);
  }
}

TEST(Why, ItListsEachKeeperAndAccountsForWhatItDoesNotShow) {
  const Process abroad{.identity = std::make_shared<Identity>(Identity{.own_pid = 7})};
  Occupancy occupancy{.other_daemons = {"/run/other.sock"}};
  occupancy.usage.devices = {{"cuda:0", "GPU-1a2b3c4d-5e", 0, 0, 3 * kGibibyte, 0}};
  occupancy.usage.devices[0].whole = {64 * kGibibyte, 8 * kGibibyte, 0, 5 * kGibibyte};
  occupancy.usage.causes = {{.bytes = 2 * kGibibyte, .processes = {{.pid = 41}, abroad}}};
  const std::string text = RemediesAsText(occupancy, {});
  for (const char* part : {"- 2.0 GiB, kept by each of these:\n", "its own PID 7", "$ kill 41\n",
                           "- 1.0 GiB in smaller parts", "5.0 GiB more is used", "/run/other.sock"})
    EXPECT_NE(text.find(part), std::string::npos) << part << "\n" << text;
}

TEST(Watch, ItSaysHowManyChangesItMissed) {
  EXPECT_TRUE(WatchFormat(false, {}).Missed(12).ends_with(
      " missed       12 changes, by reading too slowly\n"));
  EXPECT_TRUE(WatchFormat(true, {}).Missed(12).ends_with("\"type\": \"missed\", \"count\": 12}\n"));
}

TEST(Watch, AChangeIsOneLineWhateverTheNames) {
  const std::string name = "\x1b]0;x\a\n\r\xc2\x9b\xff\u2066\u2069";
  for (const bool json : {false, true}) {
    for (const Change& change : {Change{.process = {.name = name}}, Change{.name = name}}) {
      const std::string line = WatchFormat(json, {}).Of(change);
      EXPECT_TRUE(line.ends_with('\n') && Tame(line.substr(0, line.size() - 1))) << line;
    }
  }
}

}  // namespace
}  // namespace peermap::cli
