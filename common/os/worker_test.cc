#include "common/os/worker.h"

#include <gtest/gtest.h>

#include <atomic>
#include <chrono>
#include <list>
#include <stop_token>
#include <thread>

namespace peermap::internal {
namespace {

TEST(Worker, ABusyHelperDoesNotKeepCallbacksFromRunning) {
  Worker worker("test");
  ASSERT_TRUE(worker.HandOver().ok());
  std::atomic<bool> busy = false;
  const Worker::Task again = [&] {
    busy = true;
    std::this_thread::sleep_for(std::chrono::milliseconds(20));
    worker.Post(again);
  };
  worker.Post(again);
  const std::jthread helper([&](const std::stop_token& stop) {
    while (!stop.stop_requested()) worker.Help();
  });
  while (!busy) std::this_thread::yield();

  bool called = false;
  worker.PostCallback([&] { called = true; });
  for (int tries = 0; tries < 100 && !called; ++tries) worker.RunDue();
  EXPECT_TRUE(called);
}

TEST(Worker, AHaltWaitsForItsOwnTaskLongerThanForACallback) {
  for (const bool is_callback : {false, true}) {
    static std::atomic<int> phase;
    static std::atomic<bool> released;
    phase = 0;
    released = false;
    // A halted worker must outlive its thread.
    static auto& workers = *new std::list<Worker>;
    Worker& worker = workers.emplace_back("test");
    const Worker::Task slow = [is_callback] {
      phase = 1;
      std::this_thread::sleep_for(std::chrono::milliseconds(100));
      while (is_callback && !released) std::this_thread::yield();
      phase = 2;
    };
    is_callback ? worker.PostCallback(slow) : worker.Post(slow);
    while (phase == 0) std::this_thread::yield();
    worker.Halt(Deadline::Never(), Deadline::In({}));
    EXPECT_EQ(phase, is_callback ? 1 : 2);
    released = true;
    while (phase != 2) std::this_thread::yield();
  }
}

}  // namespace
}  // namespace peermap::internal
