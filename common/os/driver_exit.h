// A GPU driver shuts down in exit handlers, and can crash if another thread is inside it meanwhile.
#ifndef PEERMAP_COMMON_OS_DRIVER_EXIT_H_
#define PEERMAP_COMMON_OS_DRIVER_EXIT_H_

#include <atomic>
#include <chrono>

namespace peermap::internal {

// How long an exit waits for a driver call of the library's. A busy GPU can make one take seconds.
inline constexpr auto kExitPatience = std::chrono::seconds(30);
// How long it waits for what may never end, such as the application's callback.
inline constexpr auto kShortExitPatience = std::chrono::seconds(1);

// Exit handlers run latest first. So whoever starts a driver then registers this one, if it is set.
inline constinit std::atomic<void (*)()> before_driver_exit = nullptr;

}  // namespace peermap::internal

#endif  // PEERMAP_COMMON_OS_DRIVER_EXIT_H_
