// Records as the first release wrote them, which every later release must read. Never change these
// texts.
#include <gtest/gtest.h>

#include "common/base/status_testing.h"
#include "daemon/store/client_record.h"
#include "daemon/store/name_store.h"

namespace peermap::internal {
namespace {

constexpr const char* kName =
    "peermap-name 1\n"
    "edition 00000000000003e8 0000000000000003 0000000000000007 0000000000000001 "
    "0000000000001234 0000020000000005 0000020000000004\n"
    "name 61 20 c3 a9\n"
    "users 3e9 3ea\n"
    "groups 64\n"
    "piece 10000000001 a1 a2 3 2 1 1 200000000000000 7f0000000000 200000 9\n"
    "range 7f0000000100 1000\n"
    "end\n";

constexpr const char* kClient =
    "peermap-client 1\nkey b1 b2\nuser 1000\npid 42\ngroups 100 27\nname train er\n"
    "revoked 10000000001\n";

TEST(Records, OneOfANameOpensWhole) {
  const EditionRecord record = ValueOf(ParseEdition(5, kName)).record;
  EXPECT_EQ(record.name.text, "a \u00e9");
  EXPECT_EQ(record.name.user, 1000);
  EXPECT_EQ(record.state, NameState::kUpdating);
  EXPECT_EQ(record.generation, 7);
  EXPECT_TRUE(record.persistent);
  EXPECT_EQ(record.expires_at, 0x1234);
  EXPECT_EQ(record.writer, MakeObjectId(2, 5));
  EXPECT_EQ(record.committer, MakeObjectId(2, 4));
  EXPECT_EQ(record.access.users, (std::vector<uint32_t>{1001, 1002}));
  EXPECT_EQ(record.access.groups, std::vector<uint32_t>{100});
  ASSERT_EQ(record.contents.pieces.size(), 1);
  const Object& piece = record.contents.pieces[0];
  EXPECT_EQ(piece.id, MakeObjectId(1, 1));
  EXPECT_EQ(piece.secret, (Secret{{0xa1, 0xa2}}));
  EXPECT_EQ(piece.kind, Kind::kVmm);
  EXPECT_EQ(piece.backend, BackendKind::kCuda);
  EXPECT_EQ(piece.device_ordinal, 1);
  EXPECT_EQ(piece.device_uuid, (Uuid{1, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 2}));
  EXPECT_EQ(piece.base, 0x7f0000000000);
  EXPECT_EQ(piece.size, 2 << 20);
  EXPECT_EQ(piece.slot, 9);
  ASSERT_EQ(record.contents.ranges.size(), 1);
  EXPECT_EQ(record.contents.ranges[0].address, piece.base + 256);
  EXPECT_EQ(record.contents.ranges[0].length, 4096);
  EXPECT_FALSE(record.mixed);
  EXPECT_TRUE(std::string(kName).ends_with(RecordBody(record)));
}

TEST(Records, OneOfANameKeepsItsPublisherAndItsTimes) {
  EditionRecord record = ValueOf(ParseEdition(5, kName)).record;
  EXPECT_EQ(record.publisher, nullptr);
  Process publisher{.client = 1, .pid = 42, .name = "pythön 3", .own_pid = 7};
  publisher.facts.Set("script", "-m a b", true);
  publisher.facts.Set("job", "9", false);
  record.publisher = std::make_shared<Process>(publisher);
  record.published_at = 11;
  record.idle_since = 12;
  const std::string body = RecordBody(record);
  const EditionRecord read =
      ValueOf(ParseEdition(5, RecordHead(record, {.body = Seal::Of(body)}) + body)).record;
  ASSERT_NE(read.publisher, nullptr);
  EXPECT_EQ(Describe(*read.publisher), "PID 42 (pythön 3 -m a b) of user 1000 [job 9]");
  EXPECT_EQ(std::pair(read.published_at, read.idle_since), std::pair(11L, 12L));
}

TEST(Records, OneOfAClientOpensWhole) {
  const ClientRecord record = ParseRecord(1, kClient).value_or(ClientRecord());
  EXPECT_EQ(record.key, (Secret{{0xb1, 0xb2}}));
  EXPECT_EQ(record.credentials.uid, 1000);
  EXPECT_EQ(record.credentials.pid, 42);
  EXPECT_EQ(record.credentials.groups, (std::vector<uint32_t>{100, 27}));
  EXPECT_EQ(record.name, "train er");
  EXPECT_EQ(record.revoked, std::vector{MakeObjectId(1, 1)});
  EXPECT_EQ(RecordText(ParseRecord(1, RecordText(record)).value_or(ClientRecord())),
            RecordText(record));
}

}  // namespace
}  // namespace peermap::internal
