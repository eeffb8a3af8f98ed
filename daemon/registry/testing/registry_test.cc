#include "daemon/registry/registry.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <set>

#include "common/base/status_testing.h"
#include "common/base/version.h"
#include "common/protocol/page.h"

namespace peermap::internal {
namespace {

using enum Notice::Reason;
using Ids = std::vector<ObjectId>;
using Notices = std::multiset<std::tuple<ClientId, Notice::Reason, ObjectId>>;

// A client's PID is 100 more than its number. All clients but kStranger belong to one user.
constexpr ClientId kOwner = 1;
constexpr ClientId kA = 2;
constexpr ClientId kB = 3;
constexpr ClientId kStranger = 4;
constexpr uint32_t kUser = 1000;
constexpr uint64_t kSize = 2 << 20;

class RegistryTest : public ::testing::Test {
 protected:
  RegistryTest() {
    for (const ClientId id : {kOwner, kA, kB, kStranger}) {
      const Credentials credentials{.uid = id == kStranger ? kUser + 1 : kUser,
                                    .pid = static_cast<int32_t>(100 + id)};
      ValueOf(registry_.Join(id, credentials, {.min_version = 1, .max_version = 1}));
    }
  }

  // The allocation at the `place`th address of cuda:0.
  Object Legacy(uint64_t place, ClientId owner = kOwner) {
    ++serial_;
    return {.id = MakeObjectId(owner, serial_),
            .secret = {{serial_, ~serial_}},
            .kind = Kind::kLegacy,
            .backend = BackendKind::kCuda,
            .device_uuid = {0xab, 0xcd},
            .base = place * kSize,
            .size = kSize,
            .reservation_size = 100 * kSize,
            .handle = "handle"};
  }

  // Returns a VMM chunk, and stages its descriptor.
  Object Chunk(uint64_t place) {
    Object chunk = Legacy(place);
    chunk.kind = Kind::kVmm;
    chunk.handle = "";
    chunk.has_descriptor = true;
    const auto descriptor = std::make_shared<Descriptor>();
    descriptors_[chunk.id] = descriptor;
    registry_.Stage(kOwner, chunk.id, descriptor);
    return chunk;
  }

  Object Range(const Object& first, const Object& second) {
    Object range = Legacy(first.base / kSize);
    range.kind = Kind::kRange;
    range.handle = "";
    range.size = 2 * kSize;
    range.parts = {first.id, second.id};
    return range;
  }

  Object Add(Object object) {
    EXPECT_TRUE(Ok(registry_.Register(OwnerOf(object.id), {object})));
    return object;
  }
  Acquired Acquire(ClientId holder, const Object& object) {
    return ValueOf(registry_.Acquire(holder, std::array{Key{object.id, object.secret}}));
  }
  Status Hold(ClientId holder, const Object& object) {
    const Acquired acquired = Acquire(holder, object);
    return acquired.misses.empty() ? Status() : acquired.misses[0].refusal;
  }
  void Release(ClientId holder, const Object& object) { registry_.Release(holder, Ids{object.id}); }
  void Withdraw(const Object& object) { registry_.Withdraw(OwnerOf(object.id), Ids{object.id}); }
  bool KeepsDescriptor(const Object& object) { return !descriptors_.at(object.id).expired(); }

  Notices Told() {
    Notices told;
    for (const auto& [client, notice, charge] : registry_.TakeNotices()) {
      for (const ObjectId id : notice.ids) told.emplace(client, notice.reason, id);
    }
    return told;
  }

  // Lists two objects at a time, so that every test also resumes a listing.
  std::vector<ObjectListing> List(const Filter& filter = {}, uint32_t viewer = kUser) {
    std::vector<ObjectListing> all;
    ObjectId cursor = 0;
    do {
      std::ranges::move(registry_.ListObjects({.uid = viewer}, filter, &cursor, 2),
                        std::back_inserter(all));
    } while (cursor != 0);
    return all;
  }
  Ids Listed(std::string_view device = "", int32_t pid = 0, uint32_t viewer = kUser) {
    Ids ids;
    for (const ObjectListing& listing : List(ValueOf(Filter::Parse(device, pid)), viewer)) {
      ids.push_back(listing.object.id);
    }
    return ids;
  }

  Registry registry_;
  uint64_t serial_ = 0;
  std::map<ObjectId, std::weak_ptr<const Descriptor>> descriptors_;
};

TEST_F(RegistryTest, JoiningPicksAVersionAndTamesTheName) {
  constexpr uint32_t kLater = kMaxProtocolVersion + 1;
  EXPECT_TRUE(Refused(registry_.Join(9, {}, {kLater, kLater}), Code::kUnsupported, "upgrade"));
  EXPECT_FALSE(registry_.InUse(9));
  EXPECT_EQ(ValueOf(registry_.Join(9, {}, {1, kLater, "\x1b" + std::string(99, 'x')})),
            kMaxProtocolVersion);
  EXPECT_EQ(registry_.ListClients({}, {}).at(0).process->name, "?" + std::string(63, 'x'));
}

TEST_F(RegistryTest, AnAllocationReplacesOnlyThatOfTheSameDeviceOwnerAndBase) {
  const Object old = Add(Legacy(1));
  Object other_device = Legacy(1);
  other_device.device_uuid[15] = 1;
  Add(other_device);
  const Object other_base = Add(Legacy(2));
  const Object other_owner = Add(Legacy(1, kB));
  EXPECT_TRUE(Ok(Hold(kA, old)));
  EXPECT_EQ(Told(), Notices());

  const Object fresh = Add(Legacy(1));
  EXPECT_EQ(Told(), (Notices{{kA, kWithdrawn, old.id}}));
  EXPECT_TRUE(Refused(Hold(kB, old), Code::kStale, "replaced"));
  Release(kA, old);
  EXPECT_EQ(Listed(), (Ids{other_device.id, other_base.id, fresh.id, other_owner.id}));
}

TEST_F(RegistryTest, ARefusedBatchChangesNothing) {
  const Object old = Add(Legacy(1));
  const std::vector<std::pair<const char*, void (*)(Object&)>> faults = {
      {"your number", [](Object& o) { o.id = MakeObjectId(kA, 1); }},
      {"twice", [](Object& o) { --o.id; }},
      {"is taken", [](Object& o) { o.id = MakeObjectId(kOwner, 1); }},
      {"secret", [](Object& o) { o.secret = {}; }},
      {"size is 0", [](Object& o) { o.size = 0; }},
      {"wraps", [](Object& o) { o.size = UINT64_MAX; }},
      {"kind is unknown", [](Object& o) { o.kind = Kind::kNone; }},
      {"one handle", [](Object& o) { o.handle = ""; }},
      {"too long", [](Object& o) { o.handle.resize(kMaxHandleBytes + 1); }},
      {"slot", [](Object& o) { o.slot = kPageSlots; }}};
  for (const auto& [words, spoil] : faults) {
    std::vector batch{Chunk(1), Legacy(2)};
    spoil(batch[1]);
    EXPECT_TRUE(Refused(registry_.Register(kOwner, batch), Code::kInvalidArgument, words));
    EXPECT_FALSE(KeepsDescriptor(batch[0]));
  }
  EXPECT_TRUE(Refused(registry_.Register(kOwner, std::vector(kMaxBatch + 1, Legacy(1))),
                      Code::kExhausted, "at most"));
  EXPECT_EQ(Listed(), Ids{old.id});
  EXPECT_EQ(Told(), Notices());
}

TEST_F(RegistryTest, EveryRequestCanBeRepeated) {
  const Object chunk = Add(Add(Chunk(1)));
  const Object range = Add(Add(Range(chunk, Add(Chunk(2)))));
  EXPECT_TRUE(KeepsDescriptor(chunk));
  for (int i = 0; i < 2; ++i) EXPECT_EQ(Acquire(kA, range).objects.size(), 3);
  EXPECT_EQ(registry_.ListClients({}, {}).at(0).exports, 3);
  for (int i = 0; i < 2; ++i) Withdraw(range);
  EXPECT_EQ(Told(), (Notices{{kA, kWithdrawn, range.id}}));
  EXPECT_TRUE(Refused(registry_.Register(kOwner, {range}), Code::kStale, "withdrawn"));
  for (int i = 0; i < 2; ++i) {
    Release(kA, range);
    EXPECT_EQ(registry_.DescriptorOf(kA, chunk.id), nullptr);
  }
  EXPECT_EQ(Told(), (Notices{{kOwner, kDrained, range.id}}));
}

TEST_F(RegistryTest, ABatchIsChargedForAndGivenEachObjectOnce) {
  Registry tight({.limits = {.holds = 2}});
  for (const ClientId id : {kOwner, kA}) {
    ValueOf(tight.Join(id, {.uid = kUser}, {.min_version = 1, .max_version = 1}));
  }
  const std::vector objects{Legacy(1), Legacy(2), Legacy(3)};
  ASSERT_TRUE(Ok(tight.Register(kOwner, objects)));
  const auto key = [&](size_t index) { return Key{objects[index].id, objects[index].secret}; };
  EXPECT_EQ(tight.Acquire(kA, std::array{key(0), key(1), key(2)}).status().code(),
            Code::kExhausted);

  const Acquired acquired = ValueOf(tight.Acquire(kA, std::array{key(0), key(1), key(0)}));
  Ids granted;
  for (const Object& object : acquired.objects) granted.push_back(object.id);
  EXPECT_EQ(granted, (Ids{objects[0].id, objects[1].id}));
  EXPECT_EQ(acquired.owners.size(), 1);
}

TEST_F(RegistryTest, AHoldOnARangeHoldsItsParts) {
  const std::array chunks{Add(Chunk(1)), Add(Chunk(2)), Add(Chunk(3))};
  const Object left = Add(Range(chunks[0], chunks[1]));
  const Object right = Add(Range(chunks[1], chunks[2]));
  Ids granted;
  for (const Object& object : Acquire(kA, left).objects) granted.push_back(object.id);
  EXPECT_EQ(granted, (Ids{chunks[0].id, chunks[1].id, left.id}));
  EXPECT_EQ(registry_.DescriptorOf(kA, chunks[2].id), nullptr);
  Acquire(kA, right);
  Release(kA, chunks[1]);
  Release(kA, left);
  EXPECT_EQ(registry_.DescriptorOf(kA, chunks[0].id), nullptr);
  EXPECT_NE(registry_.DescriptorOf(kA, chunks[1].id), nullptr);

  Withdraw(chunks[1]);
  EXPECT_EQ(Told(), (Notices{{kOwner, kDrained, left.id}, {kA, kWithdrawn, right.id}}));
  Release(kA, right);
  EXPECT_EQ(Told(), (Notices{{kOwner, kDrained, chunks[1].id}, {kOwner, kDrained, right.id}}));
  EXPECT_EQ(Listed(), (Ids{chunks[0].id, chunks[2].id}));
}

TEST_F(RegistryTest, PartsMustBeLiveAdjacentChunks) {
  const Object first = Add(Chunk(1));
  const auto range_to = [&](const Object& second) {
    return registry_.Register(kOwner, {Range(first, second)});
  };
  EXPECT_TRUE(Refused(range_to(Add(Chunk(3))), Code::kInvalidArgument, "adjacent"));
  EXPECT_TRUE(Refused(range_to(Add(Legacy(2))), Code::kInvalidArgument, "wrong kind"));
  EXPECT_TRUE(Refused(range_to(Add(Legacy(2, kA))), Code::kStale, "of yours"));
  const Object second = Chunk(2);
  EXPECT_TRUE(Refused(range_to(second), Code::kStale, "live"));
  EXPECT_TRUE(Ok(registry_.Register(kOwner, {second, Range(first, second)})));
}

TEST_F(RegistryTest, AWrongSecretLearnsNoMoreThanAnUnknownId) {
  Object guess = Add(Legacy(1));
  guess.secret.words[1] ^= 1;
  const Status unknown = Hold(kA, Legacy(2));
  for (const ClientId client : {kA, kStranger}) {
    EXPECT_TRUE(Refused(Hold(client, guess), Code::kStale, unknown.message()));
  }
  EXPECT_TRUE(List().at(0).holders.empty());
}

TEST_F(RegistryTest, OnlyTheOwnersUserGetsAnything) {
  registry_.SetFile(kOwner, ClientFile::kPage, std::make_shared<Descriptor>());
  const Object chunk = Add(Chunk(1));
  EXPECT_TRUE(Refused(Hold(kStranger, chunk), Code::kDenied, "user 1000"));
  EXPECT_EQ(registry_.DescriptorOf(kStranger, chunk.id), nullptr);
  EXPECT_EQ(registry_.FileOf(kStranger, kOwner, ClientFile::kPage), nullptr);
  EXPECT_EQ(Listed("", 0, kUser + 1), Ids());
  EXPECT_EQ(registry_.ListClients({.uid = kUser + 1}, {}).size(), 1);
  EXPECT_EQ(Listed("", 0, 0), Ids{chunk.id});

  registry_.Withdraw(kA, Ids{chunk.id});
  EXPECT_EQ(registry_.FileOf(kA, kOwner, ClientFile::kPage), nullptr);
  EXPECT_TRUE(Ok(Hold(kA, chunk)));
  EXPECT_NE(registry_.FileOf(kA, kOwner, ClientFile::kPage), nullptr);
}

TEST_F(RegistryTest, AClientResumesOnlyWithItsKey) {
  constexpr ClientId kAbsent = 9;
  const Secret key{{1, 2}};
  registry_.Expect({.client = kAbsent, .key = key, .credentials = {.uid = kUser}});
  const auto resume = [&](const Secret& offered) {
    return registry_.Resume(
        {.uid = kUser}, {.min_version = 1, .max_version = 1, .client = kAbsent, .key = offered});
  };
  for (const Secret& wrong : {Secret{}, Secret{{1, 3}}, Secret{{3, 2}}}) {
    EXPECT_TRUE(Refused(resume(wrong), Code::kStale, "no record"));
  }
  EXPECT_EQ(ValueOf(resume(key)), 1);
}

TEST_F(RegistryTest, AHoldIsReclaimedOnlyWithTheSecretAndTheCredentials) {
  const Object chunk = Add(Chunk(1));
  Object guess = chunk;
  guess.secret.words[0] ^= 1;
  ClientId client = 10;
  const auto gets_in = [&](uint32_t uid, const Object& claimed) {
    const Secret key{{1, 2}};
    registry_.Expect({.client = ++client, .key = key, .credentials = {.uid = uid}});
    ValueOf(registry_.Resume({.uid = uid},
                             {.min_version = 1, .max_version = 1, .client = client, .key = key}));
    EXPECT_TRUE(Ok(registry_.Reclaim(client, {claimed})));
    registry_.Resumed(client);
    return registry_.DescriptorOf(client, chunk.id) != nullptr;
  };
  EXPECT_FALSE(gets_in(kUser, guess));
  EXPECT_FALSE(gets_in(kUser + 1, chunk));
  EXPECT_TRUE(gets_in(kUser, chunk));
}

TEST_F(RegistryTest, SecretsNeverComeOutAndHandlesOnlyToHolders) {
  Object object = Add(Legacy(1));
  const Acquired acquired = Acquire(kA, object);
  object.secret = {};
  EXPECT_TRUE(acquired.objects.at(0) == object);
  object.handle = "";
  EXPECT_TRUE(List().at(0).object == object.Outline());
}

TEST_F(RegistryTest, AWithdrawnObjectDrainsWithItsLastHolder) {
  const Object chunk = Add(Chunk(1));
  for (const ClientId holder : {kA, kB}) Acquire(holder, chunk);
  Withdraw(chunk);
  EXPECT_FALSE(KeepsDescriptor(chunk));
  EXPECT_EQ(Told(), (Notices{{kA, kWithdrawn, chunk.id}, {kB, kWithdrawn, chunk.id}}));
  EXPECT_EQ(List().at(0).state, State::kWithdrawn);
  Release(kA, chunk);
  registry_.Disconnect(kB);
  EXPECT_EQ(Told(), Notices());
  registry_.Leave(kB);
  EXPECT_EQ(Told(), (Notices{{kOwner, kDrained, chunk.id}}));
  EXPECT_EQ(Listed(), Ids());
}

TEST_F(RegistryTest, WhatNobodyHoldsDrainsAtOnce) {
  for (const Object& chunk : {Add(Chunk(1)), Chunk(2)}) {
    Withdraw(chunk);
    EXPECT_FALSE(KeepsDescriptor(chunk));
    EXPECT_EQ(Told(), (Notices{{kOwner, kDrained, chunk.id}}));
  }
}

TEST_F(RegistryTest, AnOwnersDeathOrphansWhatIsHeldAndDropsTheRest) {
  const std::array chunks{Add(Chunk(1)), Add(Chunk(2)), Add(Chunk(3)), Chunk(4)};
  const Object range = Add(Range(chunks[0], chunks[1]));
  registry_.Disconnect(kOwner);
  EXPECT_TRUE(Ok(Hold(kA, range)));
  registry_.Leave(kOwner);
  for (const Object& chunk : chunks) EXPECT_FALSE(KeepsDescriptor(chunk));
  EXPECT_EQ(Told(), (Notices{{kA, kOrphaned, range.id}}));
  EXPECT_EQ(Listed(), (Ids{chunks[0].id, chunks[1].id, range.id}));
  EXPECT_EQ(List().at(0).state, State::kOrphaned);
  EXPECT_TRUE(Refused(Hold(kB, range), Code::kStale, "exited"));

  EXPECT_TRUE(registry_.InUse(kOwner));
  Release(kA, range);
  EXPECT_FALSE(registry_.InUse(kOwner));
  EXPECT_EQ(Told(), Notices());
}

TEST_F(RegistryTest, ListingsAreFilteredByDeviceAndPid) {
  const Object first = Add(Legacy(1));
  Object second = Legacy(1, kB);
  second.device_ordinal = 1;
  second.device_uuid = {0x12, 0x34};
  Acquire(kA, Add(second));
  EXPECT_EQ(Listed("cuda"), (Ids{first.id, second.id}));
  for (const char* device : {"cuda:1", " CUDA:1 ", "1234", "GPU-12340000-00"}) {
    EXPECT_EQ(Listed(device), Ids{second.id}) << device;
  }
  for (const char* device : {"host", "hip", "cuda:2", "ffff"}) EXPECT_EQ(Listed(device), Ids());
  EXPECT_EQ(Listed("", 100 + kOwner), Ids{first.id});
  EXPECT_EQ(Listed("", 100 + kA), Ids{second.id});
  EXPECT_EQ(Listed("cuda:0", 100 + kA), Ids());

  for (const char* device :
       {"0", "gpu", "tpu:0", "cuda:", "cuda:-1", "cuda:1x", "cuda:9999999999"}) {
    EXPECT_TRUE(Refused(Filter::Parse(device, 0), Code::kInvalidArgument, "no device")) << device;
  }
  EXPECT_TRUE(Refused(Filter::Parse("", -1), Code::kInvalidArgument, "PID"));
}

TEST_F(RegistryTest, ARendezvousIsOneLiveObjectsAndOnlyItsUserFindsIt) {
  const auto card = [&](ClientId owner) {
    Object object = Legacy(serial_, owner);
    object.kind = Kind::kHost;
    object.backend = BackendKind::kHost;
    object.device_uuid = {};
    object.handle = "";
    object.has_descriptor = true;
    object.rendezvous = "here";
    registry_.Stage(owner, object.id, std::make_shared<Descriptor>());
    return object;
  };
  const Object first = Add(card(kOwner));
  EXPECT_EQ(ValueOf(registry_.Find(kA, "here")).key.secret, first.secret);
  EXPECT_EQ(
      ValueOf(registry_.Acquire(kA, std::array{Key{first.id, first.secret}})).objects[0].rendezvous,
      "");
  EXPECT_TRUE(Refused(registry_.Find(kStranger, "here"), Code::kStale, "nobody"));
  EXPECT_TRUE(Refused(registry_.Register(kB, {card(kB)}), Code::kInvalidArgument, "PID 101"));
  Add(card(kStranger));
  EXPECT_EQ(ValueOf(registry_.Find(kA, "here")).key.id, first.id);

  registry_.Leave(kOwner);
  EXPECT_TRUE(Refused(registry_.Find(kA, "here"), Code::kStale, "nobody"));
  const Object second = Add(card(kB));
  EXPECT_EQ(ValueOf(registry_.Find(kA, "here")).key.id, second.id);
}

TEST_F(RegistryTest, AClaimCanBeRepeatedAfterItsNameWasRemovedWhileAClientIsAway) {
  registry_.Expect({.client = 9, .key = {{1, 2}}, .credentials = {.uid = kUser}});
  const Stake claim{.id = MakeObjectId(kA, 1), .kind = StakeKind::kFill, .name = {.text = "w"}};
  EXPECT_EQ(ValueOf(registry_.names().Serve(kA, claim)).taken, StakeKind::kFill);
  ValueOf(registry_.names().Serve(kB, RemoveName{.name = claim.name}));
  EXPECT_EQ(ValueOf(registry_.names().Serve(kA, claim)).taken, StakeKind::kFill);
}

}  // namespace
}  // namespace peermap::internal
