// The limits that an operator can set on names, on a clock that the test moves.
#include <gtest/gtest.h>

#include "common/base/status_testing.h"
#include "daemon/registry/registry.h"

namespace peermap::internal {
namespace {

class OperatorsLimits : public ::testing::Test {
 protected:
  static constexpr uint64_t kChunk = 2 << 20;
  // Each is also its own user.
  static constexpr ClientId kFirst = 1;
  static constexpr ClientId kSecond = 2;

  void Start(const Policy& policy) {
    registry_ = std::make_unique<Registry>(policy);
    for (const ClientId id : {kFirst, kSecond})
      ValueOf(registry_->Join(id, {.uid = id}, {.min_version = 1, .max_version = 1}));
  }

  Status Persist(ClientId owner, const std::string& name, uint8_t gpu = 1) {
    const Object chunk{.id = MakeObjectId(owner, ++serial_),
                       .secret = {{1, 1}},
                       .kind = Kind::kVmm,
                       .backend = BackendKind::kCuda,
                       .has_descriptor = true,
                       .device_uuid = {gpu},
                       .base = serial_ * kChunk,
                       .size = kChunk,
                       .reservation_size = 1000 * kChunk};
    descriptors_[chunk.id] = std::make_shared<Descriptor>();
    registry_->Stage(owner, chunk.id, descriptors_[chunk.id]);
    PEERMAP_TRY(registry_->Register(owner, {chunk}));
    return Serve(owner, Publish{.edition = MakeObjectId(owner, ++serial_),
                                .name = name,
                                .ranges = {{chunk.id, 0, kChunk}},
                                .persistent = true})
        .status();
  }

  Result<Named> Serve(ClientId client, NameRequest request) {
    return registry_->names().Serve(client, std::move(request));
  }

  Stake Attach(const std::string& name) {
    Stake stake{.id = MakeObjectId(kFirst, ++serial_),
                .kind = StakeKind::kAttachment,
                .name = {.text = name}};
    stake.edition = ValueOf(Serve(kFirst, stake)).names.at(0).edition;
    return stake;
  }

  // The clients survive it, and have not come back yet.
  void Restart(const Policy& policy, int64_t now) {
    std::vector<EditionRecord> records;
    for (const EditionRecord* record : registry_->names().ListRecords().saved)
      records.push_back(*record);
    const ClientRecord survivor = registry_->clients().RecordOf(kFirst);
    registry_ = std::make_unique<Registry>(policy);
    registry_->SetTime(now);
    registry_->Expect(survivor);
    registry_->names().Restore({}, std::move(records), descriptors_);
  }

  size_t CountNamesAt(int64_t now) {
    registry_->SetTime(now);
    return registry_->names().size();
  }

  std::unique_ptr<Registry> registry_;
  PersistentDescriptors descriptors_;
  uint64_t serial_ = 0;
};

TEST_F(OperatorsLimits, ANamesIdleTimeRunsOnlyWhileNobodyUsesIt) {
  Start({.lifetimes = {.longest_idle = std::chrono::nanoseconds(100)}});
  EXPECT_TRUE(Ok(Persist(kFirst, "used")));
  EXPECT_TRUE(Ok(Persist(kFirst, "forgotten")));
  EXPECT_EQ(CountNamesAt(100), 2U);
  const Stake reader = Attach("used");
  EXPECT_EQ(CountNamesAt(101), 1U);
  EXPECT_TRUE(registry_->names().TakeReports().at(0).text.ends_with("max-name-idle-time"));
  EXPECT_EQ(CountNamesAt(1000), 1U);
  registry_->names().DropStake(kFirst, reader.id, false);
  EXPECT_EQ(CountNamesAt(1099), 1U);
  EXPECT_EQ(ValueOf(Serve(kFirst, ListNames{.details = true})).details.at(0).idle, 99);
  EXPECT_EQ(CountNamesAt(1100), 0U);
}

TEST_F(OperatorsLimits, ARestartNeitherRenewsAnIdleNameNorEndsOneThatWasInUse) {
  const Policy policy{.lifetimes = {.longest_idle = std::chrono::nanoseconds(100)}};
  Start(policy);
  EXPECT_TRUE(Ok(Persist(kFirst, "used")));
  Attach("used");
  EXPECT_EQ(CountNamesAt(1000), 1U);
  EXPECT_TRUE(Ok(Persist(kFirst, "forgotten")));
  Restart(policy, 1050);
  EXPECT_EQ(CountNamesAt(1099), 2U);
  EXPECT_EQ(CountNamesAt(1100), 1U);
  // Its reader is paused, and then dies.
  EXPECT_EQ(CountNamesAt(5000), 1U);
  registry_->Leave(kFirst);
  EXPECT_EQ(CountNamesAt(5099), 1U);
  EXPECT_EQ(CountNamesAt(5100), 0U);
}

TEST_F(OperatorsLimits, ALifetimeEndsANameEvenInUseAndStartsAgainAtAPublish) {
  Start({.lifetimes = {.longest_life = std::chrono::nanoseconds(100)}});
  EXPECT_TRUE(Ok(Persist(kFirst, "w")));
  EXPECT_EQ(CountNamesAt(50), 1U);
  EXPECT_TRUE(Ok(Persist(kFirst, "w")));
  Attach("w");
  EXPECT_EQ(CountNamesAt(149), 1U);
  EXPECT_EQ(ValueOf(Serve(kFirst, GetName{{.text = "w"}})).names.at(0).time_to_live, 1);
  EXPECT_EQ(CountNamesAt(150), 0U);
  EXPECT_TRUE(registry_->names().TakeReports().back().text.ends_with("max-name-lifetime"));
}

TEST_F(OperatorsLimits, ARemovalOfOneEditionSparesItsSuccessor) {
  Start({});
  EXPECT_TRUE(Ok(Persist(kFirst, "a")));
  const uint64_t old = MakeObjectId(kFirst, serial_);
  EXPECT_TRUE(Ok(Persist(kFirst, "a")));
  EXPECT_EQ(Serve(kFirst, RemoveName{{.text = "a"}, 0, old}).status().code(), Code::kNotFound);
  ValueOf(Serve(kFirst, RemoveName{{.text = "a"}, 0, MakeObjectId(kFirst, serial_)}));
  EXPECT_EQ(registry_->names().size(), 0U);
}

TEST_F(OperatorsLimits, TheNodesAdminIsNoClientThatATenantCanSee) {
  Start({});
  ValueOf(registry_->Join(3, {.uid = kFirst, .is_node_admin = true},
                          {.min_version = 1, .max_version = 1}));
  EXPECT_EQ(registry_->ListClients({.uid = kFirst}, {}).size(), 1U);
}

TEST_F(OperatorsLimits, EachGpuHasItsOwnQuotaForAllUsersTogether) {
  Start({.totals = {.persistent_bytes_per_gpu = 2 * kChunk}});
  EXPECT_TRUE(Ok(Persist(kFirst, "a")));
  EXPECT_TRUE(Ok(Persist(kSecond, "b")));
  EXPECT_TRUE(Persist(kSecond, "c").message().ends_with("--max-persistent-bytes-per-gpu"));
  EXPECT_TRUE(Ok(Persist(kSecond, "c", 2)));
  // A replacement needs no more room, unless it moves the name to the full GPU.
  EXPECT_TRUE(Ok(Persist(kSecond, "b")));
  EXPECT_EQ(Persist(kSecond, "c").code(), Code::kExhausted);
  ValueOf(Serve(kFirst, RemoveName{{.text = "a"}}));
  EXPECT_TRUE(Ok(Persist(kSecond, "c")));
}

}  // namespace
}  // namespace peermap::internal
