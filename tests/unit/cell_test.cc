#include "client/backend/cell.h"

#include <gtest/gtest.h>
#include <sys/resource.h>

#include <bit>
#include <chrono>
#include <future>
#include <thread>
#include <vector>

#include "client/backend/host/host_queue.h"
#include "common/os/futex.h"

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

TEST(Cells, AHostStreamWakesAWaiterThatHasSetTheFlag) {
  Cell cell = 0;
  SleepFlag sleep = 0;
  EXPECT_FALSE(AwaitCell(cell, 1, Deadline::In({}), &sleep));
  EXPECT_EQ(sleep, 0);
  while (sleep == 0) AwaitCell(cell, 1, Deadline::In(std::chrono::milliseconds(5)), &sleep);
  // Unlike AwaitCell, this does not look again by itself.
  auto waiter = std::async(std::launch::async, [&] {
    const auto& low_half = reinterpret_cast<const std::atomic<uint32_t>&>(cell);
    AwaitChange(low_half, 0, Deadline::In(std::chrono::seconds(60)));
  });
  EXPECT_EQ(waiter.wait_for(std::chrono::milliseconds(20)), std::future_status::timeout);
  const CellStep write{.address = std::bit_cast<uintptr_t>(&cell), .value = 1, .sleep = &sleep};
  std::make_shared<HostQueue>()->Add({&write, 1});
  EXPECT_EQ(waiter.wait_for(std::chrono::seconds(30)), std::future_status::ready);
}

}  // namespace
}  // namespace peermap::internal
