// Random histories of the registry, each checked after every step against a reference.
#include <gtest/gtest.h>

#include <cstdlib>

#include "daemon/registry/simulation_testing.h"

namespace peermap::internal::model {
namespace {

constexpr int kSteps = 300;

// PEERMAP_TEST_HISTORIES asks for more.
Tally RunHistories(bool tight) {
  const char* wanted = std::getenv("PEERMAP_TEST_HISTORIES");
  const uint32_t histories = wanted == nullptr ? 40 : std::stoul(wanted);
  Tally tally;
  int failures = 0;
  for (uint32_t seed = 1; seed <= histories; ++seed) {
    Simulation simulation(seed, tight, &tally);
    try {
      for (int step = 0; step < kSteps; ++step) simulation.Step();
      simulation.Finish();
    } catch (const std::exception& broken) {
      ADD_FAILURE() << simulation.history() << "seed " << seed << ": " << broken.what();
      if (++failures == 3) break;
    }
  }
  return tally;
}

void ExpectAllHappened(const Tally& tally, std::initializer_list<std::string> things) {
  if (::testing::Test::HasFailure()) return;
  for (const std::string& thing : things) EXPECT_TRUE(tally.contains(thing)) << thing;
}

TEST(RegistryModel, KeepsTheGuaranteesThroughLossesDeathsAndRestarts) {
  ExpectAllHappened(
      RunHistories(false),
      {"hold", "guest's hold", "hold with parts", "holder awaited", "early claim", "false claim",
       "orphan", "revoked object declared", "spoilt batch", "stale", "denied", "owner not back",
       "withdrawn", "owner lost", "drained", "revoked", "client gone"});
}

TEST(RegistryModel, KeepsThemAtEveryQuota) {
  ExpectAllHappened(RunHistories(true), {"--max-connections", "--max-objects", "--max-holds",
                                         "--max-descriptors", "--max-notices"});
}

}  // namespace
}  // namespace peermap::internal::model
