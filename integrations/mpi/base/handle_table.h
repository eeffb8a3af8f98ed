// The layer's own state for the host's handles of one kind.
#ifndef PEERMAP_INTEGRATIONS_MPI_BASE_HANDLE_TABLE_H_
#define PEERMAP_INTEGRATIONS_MPI_BASE_HANDLE_TABLE_H_

#include <map>
#include <memory>
#include <utility>

#include "common/os/mutex.h"
#include "integrations/mpi/base/process.h"

namespace peermap::mpi {

// Thread-safe. Find and Take give null for a handle that has no state.
template <typename Handle, typename State>
class HandleTable {
 public:
  using Pointer = std::shared_ptr<State>;

  Pointer Find(Handle handle) {
    const internal::MutexLock lock(mutex_);
    const auto found = states_.find(handle);
    return found != states_.end() ? found->second : nullptr;
  }

  Pointer FindOrAdd(Handle handle, const Pointer& state) {
    const internal::MutexLock lock(mutex_);
    return states_.try_emplace(handle, state).first->second;
  }

  void Set(Handle handle, Pointer state) {
    const internal::MutexLock lock(mutex_);
    states_[handle].swap(state);
  }

  // With `only`, it leaves any other state in place: the host may have used the handle again.
  Pointer Take(Handle handle, const State* only = nullptr) {
    const internal::MutexLock lock(mutex_);
    const auto found = states_.find(handle);
    if (found == states_.end() || (only != nullptr && found->second.get() != only)) return nullptr;
    return std::move(states_.extract(found).mapped());
  }

  std::map<Handle, Pointer> TakeAll() {
    const internal::MutexLock lock(mutex_);
    return std::exchange(states_, {});
  }

 private:
  internal::Mutex mutex_;
  std::map<Handle, Pointer> states_ PEERMAP_GUARDED_BY(mutex_);
};

}  // namespace peermap::mpi

#endif  // PEERMAP_INTEGRATIONS_MPI_BASE_HANDLE_TABLE_H_
