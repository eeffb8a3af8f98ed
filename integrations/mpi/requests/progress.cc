#include "integrations/mpi/requests/progress.h"

#include <utility>

namespace peermap::mpi {

void Progress::Make() {
  Copies copies;
  std::vector<std::shared_ptr<Task>> copying;
  // A step may add tasks.
  for (auto& task : std::exchange(tasks_, {})) {
    try {
      const Task::Next next = task->Step(copies);
      if (next == Task::Next::kEnded) {
        task->End(nullptr);
      } else {
        (next == Task::Next::kWaits ? tasks_ : copying).push_back(std::move(task));
      }
    } catch (const std::exception&) {
      task->End(std::current_exception());
    }
  }
  std::exception_ptr failure;
  try {
    copies.Wait();
  } catch (const Error&) {
    failure = std::current_exception();
  }
  for (const auto& task : copying) task->End(failure);
  left_ = tasks_.size();
  idle_ = tasks_.empty();
}

}  // namespace peermap::mpi
