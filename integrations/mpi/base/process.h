// What all parts of the layer share.
#ifndef PEERMAP_INTEGRATIONS_MPI_BASE_PROCESS_H_
#define PEERMAP_INTEGRATIONS_MPI_BASE_PROCESS_H_

#include <atomic>
#include <chrono>
#include <cstdint>
#include <mutex>

namespace peermap::mpi {

using Clock = std::chrono::steady_clock;

// It is never destroyed, since a program may call MPI from its own destructors.
template <typename T>
T& PerProcess() {
  static T* const kOnly = new T();
  return *kOnly;
}

// Guards the requests, and the order in which sends and receives reach the host. It is never held
// during a call of the host that can block. An error handler may call MPI, so it is recursive.
class Lock {
 public:
  Lock() : held_(PerProcess<std::recursive_mutex>()) {}

 private:
  std::lock_guard<std::recursive_mutex> held_;
};

// Whether the program's threads may call MPI at the same time.
inline std::atomic<bool> has_threads = false;

// The bytes that this process has sent from GPU buffers, by their path.
struct Traffic {
  std::atomic<uint64_t> direct = 0;
  std::atomic<uint64_t> spilled = 0;
  std::atomic<uint64_t> staged = 0;
  std::atomic<uint64_t> passed = 0;
  std::atomic<uint64_t> enqueued = 0;
  // These two count the bytes of every GPU buffer of a call.
  std::atomic<uint64_t> own_collectives = 0;
  std::atomic<uint64_t> staged_calls = 0;
};

}  // namespace peermap::mpi

#endif  // PEERMAP_INTEGRATIONS_MPI_BASE_PROCESS_H_
