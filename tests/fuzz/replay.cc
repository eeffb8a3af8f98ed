// Runs a target as an ordinary test, on the same inputs every time.
#include <gtest/gtest.h>

#include <random>

#include "tests/fuzz/target.h"

namespace peermap::fuzz {
namespace {

constexpr int kRounds = 3000;

std::string Noise(std::mt19937& random, size_t size) {
  std::string bytes(size, '\0');
  // Small numbers make lengths, kinds and ids that mean something.
  for (char& byte : bytes) byte = static_cast<char>(random() % (random() % 2 == 0 ? 8 : 256));
  return bytes;
}

// Overwrites, inserts or erases a few bytes in a few places.
std::string Mutated(std::mt19937& random, std::string bytes) {
  for (size_t edits = 1 + (random() % 4); edits > 0; --edits) {
    const size_t place = random() % (bytes.size() + 1);
    const size_t erased = random() % 4;
    const size_t inserted = random() % 4 == 0 ? random() % 4 : erased;
    bytes.replace(place, erased, Noise(random, inserted));
  }
  return bytes;
}

TEST(FuzzTarget, AcceptsItsSeeds) {
  const std::vector<std::string> seeds = Seeds();
  ASSERT_FALSE(seeds.empty());
  for (const std::string& seed : seeds) {
    EXPECT_TRUE(fuzz::Run(seed)) << ::testing::PrintToString(seed);
  }
}

TEST(FuzzTarget, FindsNothingInDamagedSeedsOrNoise) {
  const std::vector<std::string> seeds = Seeds();
  std::mt19937 random(1);
  int refused = 0;
  for (int round = 0; round < kRounds; ++round) {
    const std::string input = round % 4 == 0 ? Noise(random, random() % 512)
                                             : Mutated(random, seeds[random() % seeds.size()]);
    ASSERT_NO_THROW(refused += fuzz::Run(input) ? 0 : 1) << ::testing::PrintToString(input);
  }
  EXPECT_GT(refused, 0);
  EXPECT_LT(refused, kRounds);
}

}  // namespace
}  // namespace peermap::fuzz
