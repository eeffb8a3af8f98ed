#include "cli/commands/dump/format.h"

#include <gtest/gtest.h>

#include <cstdint>
#include <limits>
#include <string>
#include <vector>

#include "cli/commands/doctor/diagnosis.h"
#include "console/output/json.h"
#include "console/output/table.h"
#include "console/output/text.h"

namespace peermap::cli {
namespace {

using Lines = std::vector<std::string>;

TEST(Text, DurationsKeepThreeDigits) {
  EXPECT_EQ(HumanDuration(7), "7.00 ns");
  EXPECT_EQ(HumanDuration(68.24), "68.2 ns");
  EXPECT_EQ(HumanDuration(999.4), "999 ns");
  EXPECT_EQ(HumanDuration(999.6), "1.00 us");
  EXPECT_EQ(HumanDuration(99.96e6), "100 ms");
  EXPECT_EQ(HumanDuration(3600e9), "3600 s");
}

TEST(Text, ShortenCountsCharacters) {
  EXPECT_EQ(Shorten("abcde", 5), "abcde");
  EXPECT_EQ(Shorten("abcdef", 5), "ab...");
  EXPECT_EQ(Shorten("äöüäö", 5), "äöüäö");
  EXPECT_EQ(Shorten("äöüäöü", 5), "äö...");
}

TEST(Text, AWideCharacterTakesTwoColumns) {
  EXPECT_EQ(Columns("a模😀é"), 6U);
  EXPECT_EQ(Shorten("模型模", 6), "模型模");
  EXPECT_EQ(Shorten("模型模型", 6), "模...");
  EXPECT_EQ(Shorten("模型", 2), "..");
  EXPECT_EQ(Shorten("a", 0), "");
}

TEST(Text, ShortSizesAgesAndTimes) {
  EXPECT_EQ(ShortSize(1023), "1023B");
  EXPECT_EQ(ShortSize(24 << 20), "24.0M");
  EXPECT_EQ(ShortSize((100 << 20) - 1), "100M");
  EXPECT_EQ(ShortSize((1 << 30) - 1), "1.0G");
  EXPECT_EQ(ShortSize(std::numeric_limits<uint64_t>::max()), "16.0E");
  EXPECT_EQ(HumanAge(std::chrono::milliseconds(119'999)), "119 s");
  EXPECT_EQ(HumanAge(std::chrono::hours(49)), "2 d");
  EXPECT_EQ(Timestamp(std::chrono::system_clock::time_point(
                std::chrono::nanoseconds(86'401'000'042'999))),
            "1970-01-02T00:00:01.000042Z");
}

TEST(Text, WrapBreaksBetweenWordsOnly) {
  EXPECT_EQ(Wrap("", 5), Lines{""});
  EXPECT_EQ(Wrap("ab cd ef", 5), (Lines{"ab cd", "ef"}));
  EXPECT_EQ(Wrap("a /long/path b", 5), (Lines{"a", "/long/path", "b"}));
}

TEST(Table, AlignsAndWrapsTheLastColumn) {
  Table table({{"A"}, {"B", Table::kRight}, {"C"}});
  table.AddRow({"one", "1", "a few words that wrap"});
  table.AddRow({"x", "100", ""});
  EXPECT_EQ(table.Render(1, 24),
            " A      B  C\n"
            " one    1  a few words\n"
            "           that wrap\n"
            " x    100\n");
}

TEST(Json, NumbersAreExact) {
  EXPECT_EQ(Json(std::numeric_limits<uint64_t>::max()).text(), "18446744073709551615");
  EXPECT_EQ(Json(0.1).text(), "0.1");
  EXPECT_EQ(Json(std::numeric_limits<double>::infinity()).text(), "null");
}

TEST(Json, AnyBytesMakeAValidString) {
  EXPECT_EQ(Json("a\"b\\c\n\x1b\xff é").text(), R"("a\"b\\c??? é")");
}

std::string Written(const DumpPiece& dump, bool json) {
  const DumpSource source = [&](std::optional<Sort>, const auto& take) { take(dump); };
  std::string text;
  const TextSink write = [&](std::string_view piece) { text += piece; };
  json ? WriteDumpAsJson(source, {}, write) : WriteDumpAsTable(source, {}, kLineWidth, write);
  return text;
}
std::string DumpAsTable(const DumpPiece& dump) { return Written(dump, false); }
std::string DumpAsJson(const DumpPiece& dump) { return Written(dump, true); }

DumpPiece Example() {
  const Process owner{.client = 1, .pid = 4194301, .uid = 1000, .name = "train"};
  const Object chunk{.id = 0x10000000001,
                     .kind = "vmm",
                     .state = "live",
                     .device = "cuda:0",
                     .device_uuid = "GPU-01",
                     .base = 0x7f0000000000,
                     .size = 2 << 20,
                     .owner = owner,
                     .holders = {{{.client = 2, .pid = 7, .uid = 0, .name = "serve"}, 3}}};
  DumpPiece dump{.objects = {chunk}, .clients = {{owner, true, 3, 0}}};
  Object& range = dump.objects.emplace_back(chunk);
  range.id += 1;
  range.kind = "range";
  range.holders.clear();
  range.parts = {chunk.id};
  dump.objects.push_back(
      {.id = chunk.id + 2, .kind = "event", .state = "live", .device = "host", .owner = owner});
  return dump;
}

TEST(Dump, TableGroupsByOwnerAndCountsNoByteTwice) {
  EXPECT_EQ(DumpAsTable(Example()), R"(cuda:0, owner 4194301 (train): 1 allocation, 2.0 MiB
  ID                BASE               SIZE  KIND   STATE  HOLDER:VIEWS
  0000010000000001  0x7f0000000000  2.0 MiB  vmm    live   7:3
  0000010000000002  0x7f0000000000  2.0 MiB  range  live   -

host, owner 4194301 (train)
  ID                BASE  SIZE  KIND   STATE  HOLDER:VIEWS
  0000010000000003  -        -  event  live   -

clients
      PID   UID  EXPORTS  HOLDS  CONNECTED  NAME
  4194301  1000        3      0  yes        train

1 allocation (2.0 MiB), 1 range, 1 event, 1 client
)");
}

TEST(Dump, TheWidestTableFitsATerminalAndCarriesNoEscape) {
  DumpPiece dump = Example();
  Object& object = dump.objects[0];
  object.kind = "legacy";
  object.state = "withdrawn";
  object.size = 1023 << 20;
  object.owner.name = "\x1b]0;title\a\n" + std::string(200, 'x');
  object.holders.assign(20, {object.owner, 9999});
  dump.clients[0].process = object.owner;
  dump.clients[0].process.uid = std::numeric_limits<uint32_t>::max();
  size_t column = 0;
  for (const char c : DumpAsTable(dump)) {
    column = c == '\n' ? 0 : column + 1;
    ASSERT_LE(column, kLineWidth) << DumpAsTable(dump);
    ASSERT_TRUE(c == '\n' || c >= ' ');
  }
}

TEST(Dump, JsonKeepsItsShape) {
  const std::string who = R"(, "identity": {"tenant": "", "own_pid": 0, "claimed": []})";
  const std::string owner = R"({"pid": 4194301, "uid": 1000, "name": "train", "client": 1)" + who;
  const std::string head =
      R"(", "device": "cuda:0", "device_uuid": "GPU-01", "state": "live", "ended_ago": null, "owner": )" +
      owner;
  const std::string place = R"("base": 139637976727552, "size": 2097152, )";
  EXPECT_EQ(DumpAsJson(Example()),
            R"({"allocations": [{"id": "0000010000000001)" + head +
                R"(}, "holders": [{"pid": 7, "uid": 0, "name": "serve", "client": 2)" + who +
                R"(, "views": 3}], "absent": [], )" + place +
                R"("kind": "vmm", "names": [], "loans": []}], )" +
                R"("ranges": [{"id": "0000010000000002)" + head +
                R"(}, "holders": [], "absent": [], )" + place +
                R"("kind": "range", "names": [], "loans": [], "parts": ["0000010000000001"]}], )" +
                R"("events": [{"id": "0000010000000003", "device": "host", "device_uuid": "", )" +
                R"("state": "live", "ended_ago": null, "owner": )" + owner +
                R"(}, "holders": [], "absent": []}], "clients": [)" + owner +
                R"(, "connected": true, "exports": 3, "holds": 0, "policies": []}], )" +
                R"("partial": false, "unseen": []})" + "\n");
}

TEST(Dump, OnlyAChunkIsEverUnwritten) {
  for (const bool json : {false, true}) {
    size_t given = 0;
    size_t written = 0;
    const DumpSource source = [&](std::optional<Sort> sort, const auto& take) {
      for (; sort.value_or(Sort::kAllocation) == Sort::kAllocation && given < 3 * kObjectsPerChunk;
           ++given) {
        ASSERT_LE(given - written, kObjectsPerChunk + 256);
        take(DumpPiece{.objects = {Example().objects[0]}});
      }
    };
    const TextSink write = [&](std::string_view text) {
      for (size_t at = 0; (at = text.find("vmm", at + 1)) != std::string_view::npos;) ++written;
    };
    json ? WriteDumpAsJson(source, {}, write) : WriteDumpAsTable(source, {}, kLineWidth, write);
    EXPECT_EQ(written, 3 * kObjectsPerChunk);
  }
}

TEST(Diagnosis, OnlyAFailureOrTheDaemonSpoilsTheExitCode) {
  Diagnosis diagnosis{.drivers = {{.verdict = Verdict::kUnsupported}},
                      .devices = {{.probes = {{.verdict = Verdict::kUnsupported}}}}};
  EXPECT_EQ(ExitCodeOf(diagnosis), kExitOk);
  diagnosis.devices[0].probes[0].verdict = Verdict::kFailed;
  EXPECT_EQ(ExitCodeOf(diagnosis), kExitFailed);
  diagnosis.daemon.code = kExitNoDaemon;
  EXPECT_EQ(ExitCodeOf(diagnosis), kExitNoDaemon);
}

}  // namespace
}  // namespace peermap::cli
