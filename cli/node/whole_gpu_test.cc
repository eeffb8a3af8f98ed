#include "cli/node/whole_gpu.h"

#include <gtest/gtest.h>

namespace peermap::cli {
namespace {

// PID 1 exports 30, PID 2 maps that and retains 20 more, a name keeps 10, and PID 3 is no client.
Usage Accounted(const std::map<int32_t, uint64_t>& drivers_figures,
                const std::string& filter = "") {
  const Process owner{.client = 1, .pid = 1};
  const Process holder{.client = 2, .pid = 2};
  Usage usage{.devices = {{"cuda:1", "GPU-bbbb", 3, 30, 20, 10}},
              .clients = {{owner, true, {{.exported_bytes = 30}}},
                          {holder, true, {{.open_bytes = 50, .pinned_bytes = 20}}}},
              .causes = {{.bytes = 30, .processes = {owner, holder}},
                         {.bytes = 20, .pinned_bytes = 20, .processes = {holder}}}};
  const GpuSurvey survey{
      {{"cuda:0", "GPU-aaaa", 100}, {"cuda:1", "GPU-bbbb", 100, 72, drivers_figures}}};
  AddWholeGpus(survey, filter, [](int32_t pid) { return Process{.pid = pid}; }, &usage);
  return usage;
}

TEST(WholeGpu, EachByteCountsOnceForWhomeverTheDriverCountsSharedMemory) {
  // For its owner only; retained memory for its only holder too; and for everyone who maps it.
  for (const uint64_t holders : {4, 24, 54}) {
    const Usage usage = Accounted({{1, 33}, {2, holders}, {3, 5}});
    ASSERT_EQ(usage.clients.size(), 3U);
    EXPECT_EQ(usage.clients[0].Sum(&Share::private_bytes), 3U);
    EXPECT_EQ(usage.clients[1].Sum(&Share::private_bytes), 4U);
    EXPECT_EQ(usage.clients[2].Sum(&Share::private_bytes), 5U);
    EXPECT_EQ(usage.devices[0].whole.value_or(WholeGpu()).private_bytes, 12U);
    EXPECT_EQ(usage.causes[1].bytes, 24U);
    EXPECT_EQ(usage.causes.size(), 4U);
  }
}

TEST(WholeGpu, RevokedMemoryIsTakenFromItsOwnersFigure) {
  const Process owner{.client = 1, .pid = 2};
  Usage usage{.devices = {{"cuda:0", "GPU-aaaa", 1, 0, 10}}};
  Object& revoked = usage.pinned.emplace_back();
  revoked.device_uuid = "GPU-aaaa";
  revoked.state = "revoked";
  revoked.owner = owner;
  revoked.size = 10;
  AddWholeGpus(
      {{{"cuda:0", "GPU-aaaa", 100, 31, {{1, 20}, {2, 11}}}}}, "",
      [](int32_t pid) { return Process{.pid = pid}; }, &usage);
  EXPECT_EQ(usage.clients.at(0).Sum(&Share::private_bytes), 20U);
  EXPECT_EQ(usage.clients.at(1).Sum(&Share::private_bytes), 1U);
}

TEST(WholeGpu, WhatNoProcessHasIsOther) {
  EXPECT_EQ(Accounted({{1, 33}}).devices[0].whole.value_or(WholeGpu()).other_bytes, 9U);
}

TEST(WholeGpu, AGpuWithoutSharedMemoryIsListedUnlessFilteredOut) {
  EXPECT_EQ(Accounted({}).devices.size(), 2U);
  EXPECT_EQ(Accounted({}, "CUDA").devices.size(), 2U);
  EXPECT_EQ(Accounted({}, "bbbb").devices.size(), 1U);
}

TEST(WholeGpu, AGpuThatNoLibraryShowsMakesTheViewPartial) {
  Usage usage{.devices = {{"host"}}};
  AddWholeGpus({}, "", nullptr, &usage);
  EXPECT_TRUE(usage.unseen.empty());
  usage.devices.push_back({"GPU-aaaa", "GPU-aaaa"});
  AddWholeGpus({}, "", nullptr, &usage);
  EXPECT_EQ(usage.unseen.size(), 1U);
}

}  // namespace
}  // namespace peermap::cli
