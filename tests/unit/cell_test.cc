#include "client/backend/cell.h"

#include <gtest/gtest.h>
#include <sys/resource.h>

#include <chrono>
#include <thread>
#include <vector>

namespace peermap::internal {
namespace {

int64_t SleepsSoFar() {
  rusage usage{};
  getrusage(RUSAGE_SELF, &usage);
  return usage.ru_nvcsw;  // NOLINT(cppcoreguidelines-pro-type-union-access): glibc's layout
}

TEST(Cells, ACrowdOfWaitersPollsLessOftenThanEachWouldAlone) {
  constexpr size_t kWaiters = 300;
  Cell cell = 0;
  std::vector<std::jthread> waiters(kWaiters);
  for (std::jthread& waiter : waiters) {
    waiter = std::jthread(
        [&] { EXPECT_TRUE(AwaitCell(cell, 1, Deadline::In(std::chrono::seconds(60)))); });
  }
  const int64_t before = SleepsSoFar();
  const auto start = Deadline::Clock::now();
  std::this_thread::sleep_for(std::chrono::milliseconds(200));
  const int64_t sleeps = SleepsSoFar() - before;
  const int64_t milliseconds = (Deadline::Clock::now() - start) / std::chrono::milliseconds(1);
  StoreCell(cell, 1);
  EXPECT_LT(sleeps, milliseconds * 40);
}

}  // namespace
}  // namespace peermap::internal
