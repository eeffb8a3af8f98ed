// The Poller keeps objects alive until a condition, which must be polled for, becomes true.
#ifndef PEERMAP_PYTHON_NATIVE_BINDING_POLLER_H_
#define PEERMAP_PYTHON_NATIVE_BINDING_POLLER_H_

#include <functional>

namespace peermap::python {

// Returns whether the task is done, and must not block. A task that is done is destroyed with the
// GIL held, together with everything that it has captured.
using PollTask = std::function<bool()>;

// The Poller's thread polls the task. That thread runs while there are tasks.
void AddPollTask(PollTask task);

// Polls every task now.
void PollAllTasks();

// Polls the oldest tasks until it finds an unfinished task, so that a busy caller does its own
// cleanup.
void PollOldestTasks();

// Whether the calling thread is polling or destroying a task.
bool IsPolling();

// From now on tasks are polled only by the two calls above.
void StopPollerThread();
bool IsPollerStopped();

}  // namespace peermap::python

#endif  // PEERMAP_PYTHON_NATIVE_BINDING_POLLER_H_
